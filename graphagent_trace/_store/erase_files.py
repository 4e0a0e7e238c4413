"""Erases runs from the files of folders.

What is to go is noted in the first folder, and that note is removed last. Each file is replaced in
one step. So after a kill the other runs are whole, and the note says what is left to do.
"""

import os
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from enum import Enum, auto
from pathlib import Path

import msgspec

from .._files import owner_only, replace_file
from .._journal.budget import INDEX_NAME, remove_index
from .._journal.erased_lines import ErasedLines, JournalLines, ReceivedLines, ScoreLines
from .._journal.erasure import Erasure
from .._journal.lines import is_journal
from .._journal.received import holds_received, trace_from, trace_of_line
from .._journal.rewriting import DRAFTS, lines_of, rewrite
from .._journal.scores import is_score_file
from .._model.run import Run
from .._readers.files import find_files, is_trace_name, open_trace_file
from .._readers.foreign import foreign_run_id
from .._readers.span_files import span_runs
from .._schema.ids import otel_ids_of
from .copies import other_services
from .store import ignore

_NOTE, _LOCK = ".erasing", ".erase-lock"
_MOST_NAMED = 5


class _Kind(Enum):
    JOURNAL, RECEIVED, SCORES, OTHER = auto(), auto(), auto(), auto()


class _Note(msgspec.Struct):
    """``spans`` are the received spans that go, in each trace that has runs which stay.

    They are noted since half a trace no longer shows which run a span is of.
    """

    erasure: Erasure
    spans: dict[str, set[str]]


def noted_erasure(folder: Path) -> Erasure | None:
    note = _read_note(folder)
    return None if note is None else note.erasure


def erase_from_folders(folders: Sequence[Path], erasure: Erasure) -> None:
    """Raises ValueError, with nothing erased, if another system's file holds some of the runs."""
    with _alone(folders[0]):
        if (note := _read_note(folders[0])) is not None:
            _carry_out(note, folders)
        if note is None or note.erasure != erasure:
            files = _files_in(folders)
            _refuse_other_files(files, erasure)
            note = _Note(erasure, _spans_to_erase(files, erasure))
            replace_file(folders[0] / _NOTE, [msgspec.json.encode(note)])
            _carry_out(note, folders)


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    """Two at once would undo each other's work. SQLite's lock is portable, and ends with a kill."""
    os.close(owner_only(str(folder / _LOCK), os.O_CREAT | os.O_WRONLY))
    with closing(sqlite3.connect(folder / _LOCK, timeout=0, isolation_level=None)) as db:
        try:
            db.execute("PRAGMA journal_mode = OFF")
            db.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            raise OSError(f"{folder}: is another command erasing runs there? ({error})") from None
        yield


def _read_note(folder: Path) -> _Note | None:
    try:
        return msgspec.json.decode((folder / _NOTE).read_bytes(), type=_Note)
    except FileNotFoundError:
        return None
    except ValueError:
        raise ValueError(f"{folder / _NOTE}: is damaged; remove it, and erase again") from None


def _carry_out(note: _Note, folders: Sequence[Path]) -> None:
    by_kind: dict[_Kind, ErasedLines] = {
        _Kind.JOURNAL: JournalLines(note.erasure),
        _Kind.RECEIVED: ReceivedLines(note.erasure, note.spans),
        _Kind.SCORES: ScoreLines(note.erasure),
    }
    for draft in _under(folders, DRAFTS):
        draft.unlink(missing_ok=True)
    while not _rewrite_all(folders, by_kind):
        pass
    # Last, so that no other command builds it again from a file that still has the runs.
    for index in _under(folders, f"{INDEX_NAME}*"):
        remove_index(index.with_name(INDEX_NAME))
    (folders[0] / _NOTE).unlink()
    _warn_of_unread_files(folders)


def _rewrite_all(folders: Sequence[Path], by_kind: dict[_Kind, ErasedLines]) -> bool:
    """False if logrotate gave a file another name meanwhile, under which it was not read."""
    for path in (files := find_files(folders, (0, 1))):
        try:
            if (erased := by_kind.get(_kind_of(path))) and any(
                map(erased.concerns, lines_of(path))
            ):
                rewrite(path, erased.kept)
        except FileNotFoundError:
            if path.exists():
                raise
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    stems = {path.name.partition(".jsonl")[0] for path in files}
    new = find_files(folders, (0, 1)).keys() - files.keys()
    return not any(path.name.partition(".jsonl")[0] in stems for path in new)


def _files_in(folders: Sequence[Path]) -> dict[Path, _Kind]:
    """Raises OSError for a file that cannot be read, since it may hold the runs."""
    files = {}
    for path in find_files(folders, (0, 1)):
        try:
            files[path] = _kind_of(path)
        except FileNotFoundError:
            continue
    return files


def _kind_of(path: Path) -> _Kind:
    if is_score_file(path):
        return _Kind.SCORES
    with open_trace_file(path, False, ignore) as file:
        if holds_received(file):
            return _Kind.RECEIVED
        return _Kind.JOURNAL if is_journal(file.head) else _Kind.OTHER


def _under(folders: Sequence[Path], pattern: str) -> list[Path]:
    """In the folders that are read: none whose name starts with a dot."""
    found = ((path, path.relative_to(top)) for top in folders for path in top.rglob(pattern))
    return [path for path, inner in found if not any(p[0] == "." for p in inner.parent.parts)]


def _warn_of_unread_files(folders: Sequence[Path]) -> None:
    named = (path for path in _under(folders, "[!.]*") if not is_trace_name(path.name))
    if unread := sorted({str(path) for path in named if path.is_file()}):
        more = f" and {len(unread) - _MOST_NAMED:,} more" * (len(unread) > _MOST_NAMED)
        names = ", ".join(unread[:_MOST_NAMED]) + more
        warnings.warn(f"these are no journal's files, so were not searched: {names}", stacklevel=1)


def _refuse_other_files(files: dict[Path, _Kind], erasure: Erasure) -> None:
    for path in (path for path, kind in files.items() if kind is _Kind.OTHER):
        for run in span_runs({path: False}, ignore):
            for trace in erasure.runs.keys() & otel_ids_of(run.trace_id, run.root.attributes):
                parts = {part.id for part in _with_parts(run)}
                kept = erasure.kept.get(trace, ())
                if parts.isdisjoint(kept) or not parts.isdisjoint(erasure.runs[trace]):
                    raise ValueError(
                        f"{path}: holds spans of these runs, and only a journal's files are "
                        "rewritten. Nothing was erased. Copy its other runs with `graphagent send "
                        "FILE --journal FOLDER` if you want them, and remove it"
                    )


def _with_parts(run: Run) -> list[Run]:
    """What other services did inside a run counts as runs, if a journal has that run too."""
    parts = [run]
    for part in parts:
        parts += other_services(part, part.id)
    return parts


def _spans_to_erase(files: dict[Path, _Kind], erasure: Erasure) -> dict[str, set[str]]:
    lines: dict[str, list[bytes]] = {trace: [] for trace in erasure.kept}
    for path, kind in files.items():
        for line in lines_of(path) if kind is _Kind.RECEIVED and lines else ():
            if (trace := trace_of_line(line)) in lines:
                lines[trace].append(line)
    return {trace: _spans_of(trace, held, erasure) for trace, held in lines.items()}


def _spans_of(trace_id: str, lines: list[bytes], erasure: Erasure) -> set[str]:
    trace, erased, spans = trace_from(lines), set(erasure.runs[trace_id]), set[str]()
    for run in list(trace.runs()):
        parts = _with_parts(run)
        spans |= trace.spans_timed_as(s for p in parts[1:] if p.id in erased for s in p.steps)
        # Unless it is known as a run, this one repeats a journal's, which needs none of it.
        is_kept = any(part.id in erasure.kept[trace_id] for part in parts)
        if run.id == foreign_run_id(trace_id) and not is_kept:
            erased.add(run.id)
    return spans | {span for span, run in trace.runs_by_span().items() if not run or run in erased}
