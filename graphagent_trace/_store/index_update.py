"""Brings the index up to date with the files: reads what they gained, and forgets what is gone.

A file is taken in whole or not at all, together with the record of how far it was read. So a
command that is killed leaves a true index of fewer files, and the next one goes on from there.
"""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs
from msgspec.json import decode

from .._analysis.usage.prices import Prices
from .._journal.places import Tail
from .._journal.reading import OpenRuns, PlacedRun, is_journal
from .._journal.received import holds_received, received_pieces
from .._journal.scores import Score, is_score_file, read_scores, scores_after
from .._model.redaction import with_safe_labels
from .._model.run import Run
from .._query.fields import SCORE, TRACE, score_facts
from .._readers.compression import GZIP, ZSTD
from .._readers.files import Warn, find_files, open_trace_file, skipping_bad_file
from .._schema.ids import otel_ids_meant_by, otel_ids_of, otel_trace_id
from .copies import Original, new_parts
from .index_places import LocationReader, SourcePaths, runs_in_span_files
from .index_tables import (
    JOURNAL,
    RECEIVED,
    SPANS,
    NewRun,
    drop_unshared,
    encode,
    fact_rows,
    insert_facts,
    insert_runs,
    stored_summary,
    transaction,
)
from .store import Progress

SCORES = 3  # a kind of file, beside the origins of runs
_ALL_SPANS = SPANS, ""
_COMMIT_SECONDS = 1.0
_BATCH_STEPS = 1000
_END_BYTES = 512
_TORN = "skipped a torn last line"


class _Known(NamedTuple):
    """A row of ``files``.

    Attributes:
        stamp: The file's inode, size and time of change, when it was last read.
        ends: A checksum of its first and last bytes then, which tells growth from replacement.
        unreadable: Whether the system refused to read it, which can change while the stamp stays.
    """

    id: int
    path: bytes
    kind: int
    stamp: bytes
    ends: int
    position: bytes
    warnings: bytes
    unreadable: bool


class FileChange(NamedTuple):
    """A file that is new, has changed or, if it has no ``stamp``, is gone."""

    path: Path
    named: bool
    stamp: tuple[int, int, int] | None
    known: _Known | None

    @property
    def new_bytes(self) -> int:
        size = self.stamp[1] if self.stamp else 0
        before: int = decode(self.known.stamp)[1] if self.known else 0
        return size - before if size >= before else size


class Updater:
    """Works on ``db``, and holds ``committing`` while that shuts readers out."""

    def __init__(
        self,
        db: sqlite3.Connection,
        paths: SourcePaths,
        prices: Prices | None,
        committing: AbstractContextManager[object],
    ) -> None:
        self._db, self._paths, self._prices, self._committing = db, paths, prices, committing
        self._stale: set[tuple[int, str]] = set()  # the origin and unit of runs to read again
        self._rescored: set[str] = set()
        self._changed_traces: set[str] = set()  # of runs that came or went
        self._has_forgotten = False
        self._batch: dict[str, NewRun] = {}
        self._batch_steps = 0
        self._has_scores = False
        self._advance: Callable[[int], None] = lambda _: None

    def changes(self) -> list[FileChange]:
        """The files that are gone, and then the rest in the order of reading."""
        known = {row[1]: _Known(*row) for row in self._db.execute("SELECT * FROM files")}
        changes = []
        for path, named in find_files(self._paths.existing_sources(), (0, 1)).items():
            with suppress(FileNotFoundError):
                status = path.stat()
                stamp = status.st_ino, status.st_size, status.st_mtime_ns
                before = known.pop(self._paths.key_of(path), None)
                if (
                    before is None
                    or before.stamp != encode(stamp)
                    or (before.unreadable and _is_readable(path))
                ):
                    changes.append(FileChange(path, named, stamp, before))
        gone = [
            FileChange(self._paths.path_of(key), False, None, was) for key, was in known.items()
        ]
        return gone + changes

    def update(self, progress: Progress, skipped: Iterable[Path] = ()) -> None:
        """Raises sqlite3.OperationalError if another is at it."""
        done, read = set(skipped), 0
        changes = [change for change in self.changes() if change.path not in done]
        total = sum(change.new_bytes for change in changes)
        self._advance = lambda part: progress(min(read + part, total), total)
        while changes:
            with transaction(self._db, "IMMEDIATE", self._committing):
                # Listed again, since another command may have come first.
                changes = [change for change in self.changes() if change.path not in done][::-1]
                self._stale, self._rescored, self._changed_traces = set(), set(), set()
                self._has_scores = bool(self._db.execute("SELECT 1 FROM scores").fetchone())
                until = time.monotonic() + _COMMIT_SECONDS
                # Files of spans are read all together, which is not worth doing twice.
                while changes and (time.monotonic() < until or _ALL_SPANS in self._stale):
                    change = changes.pop()
                    self._take(change)
                    done.add(change.path)
                    read += change.new_bytes
                    self._advance(0)
                self._settle()

    def _take(self, change: FileChange) -> None:
        path, named, stamp, known = change
        if known is not None and not (stamp and _has_only_grown(path, stamp, known)):
            self._forget(known)
            known = None
        if stamp is None:
            return
        if known is None:
            key = self._paths.key_of(path)
            file_id = self._db.execute("INSERT INTO files (path) VALUES (?)", (key,)).lastrowid
            kind, position, warnings = _kind_of(path), None, []
        else:
            file_id, kind, position = known.id, known.kind, decode(known.position)
            # A torn line is read again, and so is all of a file of scores.
            warnings = [w for w in decode(known.warnings) if kind != SCORES and _TORN not in w]
        assert file_id is not None
        ends, unreadable = None, True
        with skipping_bad_file(path, named, warnings.append):
            checksum, unreadable = _checksum_of_ends(path, stamp[1]), False
            if kind != SPANS:
                readers = {JOURNAL: self._journal, RECEIVED: self._received, SCORES: self._scores}
                position = readers[kind](change, file_id, position, warnings.append)
                ends = checksum  # only now, since a reading that failed cannot be resumed
        texts = _encoded_texts(warnings)
        self._db.execute(
            "UPDATE files SET (kind, stamp, ends, position, warnings, unreadable)"
            " = (?, ?, ?, ?, ?, ?) WHERE id = ?",
            (kind, encode(stamp), ends, encode(position), texts, unreadable, file_id),
        )
        if kind == SPANS:
            self._stale.add(_ALL_SPANS)

    def _forget(self, file: _Known) -> None:
        db, file_id, self._has_forgotten = self._db, (file.id,), True
        for unit in set(db.execute("SELECT origin, unit FROM places WHERE file = ?", file_id)):
            self._stale.add(unit)
            self._remove(*unit)  # now, so that the runs that come next can have its room
        db.execute("DELETE FROM places WHERE file = ?", file_id)
        if file.kind == SCORES:
            traces = db.execute("SELECT trace FROM scores WHERE file = ?", file_id)
            self._rescored.update(trace for (trace,) in traces)
            db.execute("DELETE FROM scores WHERE file = ?", file_id)
        if file.kind == SPANS:
            self._stale.add(_ALL_SPANS)
        db.execute("DELETE FROM files WHERE id = ?", file_id)

    def _journal(self, change: FileChange, file_id: int, position: Any, warn: Warn) -> object:
        open_runs = OpenRuns()
        tail = Tail(
            change.path, open_runs, position or (), named=change.named, warn=warn, content=False
        )
        began, ended, steps = tail.bytes_read, [], 0
        try:
            for run, places in tail.read(to_end=True):
                ended.append((run, places))
                if (steps := steps + len(run.steps)) >= _BATCH_STEPS:
                    batch, ended, steps = ended, [], 0
                    self._add_parts(batch, file_id)
                    self._advance(tail.bytes_read - began)
        finally:
            self._add_parts(ended, file_id)
            self._add_parts(list(open_runs.peek()), file_id)
        return tail.position

    def _add_parts(self, parts: Sequence[PlacedRun], file_id: int) -> None:
        """Indexes these runs. One that has lines elsewhere too is marked to be read again."""
        query = "SELECT 1 FROM places WHERE unit = ?1 UNION ALL SELECT 1 FROM runs WHERE run = ?1"
        known = {run.id for run, _ in parts if self._db.execute(query, (run.id,)).fetchone()}
        rows = []
        for run, places in parts:
            unit = JOURNAL, run.id
            if run.id in known or unit in self._stale:
                self._stale.add(unit)
            else:
                known.add(run.id)
                self._add_run(*unit, run)
            rows += [(*unit, file_id, encode(place[1:])) for place in places]
        self._db.executemany("INSERT INTO places VALUES (?, ?, ?, ?)", rows)

    def _received(self, change: FileChange, file_id: int, position: Any, warn: Warn) -> object:
        for trace_id, offset, length in received_pieces(change.path, position or 0, warn):
            row = RECEIVED, trace_id, file_id, encode((offset, length))
            self._db.execute("INSERT INTO places VALUES (?, ?, ?, ?)", row)
            self._stale.add((RECEIVED, trace_id))
            position = offset + length
        return position

    def _scores(self, change: FileChange, file_id: int, position: Any, warn: Warn) -> object:
        scores = read_scores(change.path, change.named, warn)
        for score in scores[position:]:
            stored = encode((score.time_ns, score.name, score.value, score.run))
            for trace in otel_ids_meant_by(score.trace_id):
                self._db.execute("INSERT INTO scores VALUES (?, ?, ?)", (trace, file_id, stored))
                self._rescored.add(trace)
                self._has_scores = True
        return len(scores)

    def _settle(self) -> None:
        """Reads again the runs whose places changed, and gives runs their changed scores."""
        db = self._db
        self._insert_batch()
        reader = LocationReader(self._note, content=False)
        for origin in (JOURNAL, SPANS, RECEIVED):
            # Whether spans repeat a run depends on the runs of the origins before theirs.
            units = sorted({u for o, u in self._stale if o == origin} | self._affected(origin))
            for unit in units:
                self._remove(origin, unit)
            for unit in units:
                for run in self._runs_of(reader, origin, unit):
                    self._add_run(origin, unit, run)
            self._insert_batch()
        if self._has_forgotten:
            drop_unshared(db)
            self._has_forgotten = False
        for trace in self._rescored:
            query = "SELECT id FROM facts WHERE field = ? AND value = ?"
            for (row_id,) in db.execute(query, (TRACE, trace)).fetchall():
                self._score(row_id)
        db.execute("PRAGMA incremental_vacuum").fetchall()

    def _affected(self, origin: int) -> set[str]:
        """The units of spans that have a trace in common with a run that came or went."""
        db, traces = self._db, self._changed_traces
        if (
            origin == JOURNAL
            or not db.execute("SELECT 1 FROM files WHERE kind = ?", (origin,)).fetchone()
        ):
            return set()
        if origin == SPANS:
            query = "SELECT '' FROM span_traces WHERE trace = ?"
        else:
            query = f"SELECT unit FROM places WHERE unit = ? AND origin = {RECEIVED}"
        return {unit for trace in traces for (unit,) in db.execute(query, (trace,))}

    def _remove(self, origin: int, unit: str) -> None:
        rows = (
            "run = ?"
            if origin == JOURNAL
            else f"origin != {JOURNAL} AND origin = {origin} AND unit = ?"
        )
        self._remove_rows(rows, unit)

    def _remove_rows(self, rows: str, key: str) -> None:
        facts = f"SELECT value FROM runs CROSS JOIN facts USING (id) WHERE {rows} AND +field = ?"
        self._changed_traces.update(trace for (trace,) in self._db.execute(facts, (key, TRACE)))
        self._db.execute(f"DELETE FROM runs WHERE {rows}", (key,))

    def _runs_of(self, reader: LocationReader, origin: int, unit: str) -> Iterator[Run]:
        # If a file went meanwhile, the next update finds it gone and comes back to this unit.
        runs = (
            self._span_runs()
            if origin == SPANS
            else reader.read(self._paths.locate(self._db, origin, unit))
        )
        if origin == JOURNAL:
            yield from runs
            return
        for run in runs:
            for part in new_parts(run, partial(self._find_original, origin)):
                if part.id not in self._batch:
                    self._remove_rows("run = ?", part.id)  # a received copy gives way
                    yield part

    def _span_runs(self) -> Iterator[Run]:
        db = self._db
        db.execute("UPDATE files SET warnings = ? WHERE kind = ?", (b"[]", SPANS))
        db.execute("DELETE FROM span_traces")
        files = self._paths.span_files(db)
        for run in runs_in_span_files(files, lambda text: self._note(next(iter(files)), text)):
            traces = otel_ids_of(run.trace_id, run.root.attributes)
            db.executemany("INSERT OR IGNORE INTO span_traces VALUES (?)", zip(traces))
            yield run

    def _find_original(
        self, origin: int, run_id: str, root: tuple[str, str] | None
    ) -> Original | None:
        columns = f"SELECT run, origin = {JOURNAL} AND one_service"
        query = f"{columns} FROM runs WHERE run = ? AND origin <= ?"
        found = self._db.execute(query, (run_id, origin)).fetchone()
        if found is None and root is not None:
            found = self._db.execute(
                f"{columns} FROM facts CROSS JOIN runs USING (id) CROSS JOIN figures USING (id)"
                f" WHERE field = ? AND value = ? AND origin = {JOURNAL}"
                " AND trace_id = ? AND name = ? ORDER BY run",
                (TRACE, otel_trace_id(root[0]), *root),
            ).fetchone()
        return None if found is None else Original(*found)

    def _note(self, path: Path, text: str) -> None:
        """Keeps a warning with its file, for every command that answers from the index."""
        key = self._paths.key_of(path)
        (kept,) = self._db.execute("SELECT warnings FROM files WHERE path = ?", (key,)).fetchone()
        texts = _encoded_texts(dict.fromkeys([*decode(kept), text]))
        self._db.execute("UPDATE files SET warnings = ? WHERE path = ?", (texts, key))

    def _add_run(self, origin: int, unit: str, run: Run) -> None:
        if self._prices is not None:
            run = structs.replace(run, prices=self._prices)
        self._batch[run.id] = NewRun(origin, unit, with_safe_labels(run))
        self._batch_steps += len(run.steps)
        self._changed_traces.update(otel_ids_of(run.trace_id, run.root.attributes))
        if self._batch_steps >= _BATCH_STEPS:
            self._insert_batch()

    def _insert_batch(self) -> None:
        batch, self._batch, self._batch_steps = list(self._batch.values()), {}, 0
        if batch:
            for row_id, new in zip(insert_runs(self._db, batch), batch, strict=True):
                if new.run.scores or self._has_scores:
                    self._score(row_id)

    def _score(self, row_id: int) -> None:
        db = self._db
        stored = db.execute("SELECT summary, checksum, NULL FROM summaries WHERE id = ?", (row_id,))
        summary = stored_summary(*stored.fetchone())
        given = db.execute(
            "SELECT score FROM facts CROSS JOIN scores ON trace = value"
            " JOIN files ON files.id = file WHERE facts.id = ? AND +field = ?"
            " ORDER BY path, scores.rowid",
            (row_id, TRACE),
        )
        records = (decode(score) for (score,) in given)
        later = [Score("", 0, at, "", name, value, run) for at, name, value, run in records]
        scores = scores_after(later, summary.run, summary.scores)
        db.execute(
            "UPDATE runs SET scores = ? WHERE id = ?",
            (encode(scores) if scores or summary.scores else None, row_id),
        )
        db.execute("DELETE FROM facts WHERE id = ? AND +field GLOB ?", (row_id, f"{SCORE}*"))
        insert_facts(db, fact_rows(row_id, score_facts(scores)))


def _encoded_texts(texts: Iterable[str]) -> bytes:
    """A file's name need not be UTF-8."""
    return encode([os.fsencode(text).decode(errors="replace") for text in texts])


def _is_readable(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        file.read(1)
        return True
    return False


def _kind_of(path: Path) -> int:
    """As `load` tells them. Whatever cannot be read in parts is among the files of spans."""
    if is_score_file(path):
        return SCORES
    with suppress(OSError, ValueError), open_trace_file(path, False, lambda _: None) as file:
        if holds_received(file):
            return RECEIVED if file.plain else SPANS
        if is_journal(file.head):
            return JOURNAL
    return SPANS


def _has_only_grown(path: Path, stamp: tuple[int, int, int], known: _Known) -> bool:
    inode, size, _ = decode(known.stamp)
    # The kind of a file that had hardly begun may have been mistaken.
    if stamp[0] != inode or not _END_BYTES <= size < stamp[1]:
        return False
    try:
        return known.ends is not None and _checksum_of_ends(path, size) == known.ends
    except OSError:
        return False


def _checksum_of_ends(path: Path, size: int) -> int | None:
    """Of the first ``size`` bytes. None for a compressed file, which is read again whole."""
    with path.open("rb") as file:
        head = file.read(min(size, _END_BYTES))
        file.seek(max(size - _END_BYTES, 0))
        checksum = zlib.crc32(head + file.read(min(size, _END_BYTES)))
    return None if head.startswith((GZIP, ZSTD)) else checksum
