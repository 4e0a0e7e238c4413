"""Score files, both ways: JSON Lines beside a journal, in which each line stands alone."""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from numbers import Real
from pathlib import Path
from typing import Annotated, cast

import msgspec

from .._files import make_folder, owner_only, replace_file
from .._model.run import Run
from .._readers.files import Warn, cause_of, open_trace_file, skipping_bad_file, warn_skipped
from .._schema.credentials import hide_credentials
from .._schema.ids import otel_ids_meant_by, otel_ids_of
from .._schema.step import Count
from .rewriting import may_be_lost

SCORES_FORMAT = "graphagent-scores"
SCORES_VERSION = 1
REMOVAL_VERSION = 2
"""That of a line whose value is null. Only such lines have it, so older releases read the rest."""

MAX_SCORE_CHARACTERS = 2**16

ScoreValue = bool | int | float | str
_Name = Annotated[str, msgspec.Meta(min_length=1)]

# scores-<day>-<process id>-<random>.jsonl, and whatever rotation or compression adds.
_FILE_NAME = re.compile(r"scores-\d{8}-\d+-[0-9a-f]{8}\.jsonl")
_TIME_NS = re.compile(rb'"time_ns": ?([1-8]?\d{1,18}),')
_MOST_LINE_BYTES = 2**21


class Score(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One line, which gives a score or, with no value, removes it. It needs no header."""

    format: str
    version: int
    time_ns: Count
    trace_id: _Name
    name: _Name
    value: ScoreValue | None
    run: _Name | None = None
    comment: str | None = None

    def rewritten(self, change: Callable[[str], str]) -> "Score":
        """With its free text changed, as for redaction."""
        texts = {"value": self.value, "comment": self.comment}
        changed = {name: change(text) for name, text in texts.items() if isinstance(text, str)}
        return msgspec.structs.replace(self, **changed)


class _Version(msgspec.Struct):
    format: str
    version: int


def new_score(
    trace_id: str, name: str, value: object, run: str | None = None, comment: str | None = None
) -> Score:
    """A score that is given now. Raises TypeError or ValueError for what could not be stored."""
    if hasattr(value, "item") and not isinstance(value, str):  # NumPy's and torch's scalars
        value = value.item()
    if not isinstance(value, bool | Real | str):
        raise TypeError(f"a score must be a bool, a number or text, not {type(value).__name__}")
    if not isinstance(value, bool | str):
        if not -1e308 < cast(float, value) < 1e308:
            raise ValueError("a score must be a finite number")
        value = int(value) if isinstance(value, int) and abs(value) < 2**63 else float(value)
    return Score(
        SCORES_FORMAT,
        SCORES_VERSION,
        time.time_ns(),
        _checked("trace_id", trace_id),
        _checked("name", name),
        hide_credentials(_checked("value", value, empty=True)) if isinstance(value, str) else value,
        None if run is None else _checked("run", run),
        None if comment is None else hide_credentials(_checked("comment", comment, empty=True)),
    )


def removed_score(trace_id: str, name: str, run: str | None = None) -> Score:
    """Takes back, now, whatever was given under that name."""
    given = new_score(trace_id, name, True, run)
    return msgspec.structs.replace(given, version=REMOVAL_VERSION, value=None)


def _checked(what: str, text: object, *, empty: bool = False) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a score's {what} must be text, not {type(text).__name__}")
    if not text and not empty:
        raise ValueError(f"a score's {what} must not be empty")
    if len(text) > MAX_SCORE_CHARACTERS:
        raise ValueError(f"a score's {what} may hold {MAX_SCORE_CHARACTERS:,} characters")
    return str.encode(text, errors="backslashreplace").decode()


def typed_score(text: str) -> ScoreValue:
    """What a person means by typing ``text``: true or false, else a number, else the text."""
    bare = text.strip()
    if bare.lower() in ("true", "false"):
        return bare.lower() == "true"
    if re.fullmatch(r"[+-]?[0-9]{1,18}", bare):
        return int(bare)
    is_number = re.fullmatch(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?", bare)
    return float(bare) if is_number and math.isfinite(float(bare)) else text


def append_scores(folder: Path, scores: Sequence[Score]) -> None:
    """Add scores that are given now, as `write_scores` does.

    They come after all that the folder has, even if the clock was set back or is another host's.
    """
    with _writer(os.getpid()).lock:
        first_ns = max([_latest_ns(folder) + 1, *(score.time_ns for score in scores[:1])])
        replace = msgspec.structs.replace
        write_scores(folder, [replace(s, time_ns=first_ns + n) for n, s in enumerate(scores)])


def write_scores(folder: Path, scores: Sequence[Score]) -> None:
    """When it returns they are all on disk. If it raises OSError, none is."""
    lines, writer = msgspec.json.Encoder().encode_lines(scores), _writer(os.getpid())
    make_folder(folder)
    name = f"scores-{time.strftime('%Y%m%d', time.gmtime())}-{os.getpid()}-{{}}.jsonl"
    if len(scores) > 1:  # a file of their own, so that not even a kill leaves only some
        replace_file(folder / name.format(os.urandom(4).hex()), [lines])
        return
    with writer.lock:
        try:
            while not _append(folder / name.format(writer.name), lines):
                writer.name = os.urandom(4).hex()
        except OSError:
            writer.name = os.urandom(4).hex()  # in case a torn line stays
            raise


def _append(path: Path, lines: bytes) -> bool:
    """False if the file is being rewritten, so that the lines must go to another."""
    with open(path, "ab", buffering=0, opener=owner_only) as file:
        size, rest = file.tell(), memoryview(lines)
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise
    return not may_be_lost(path, size + len(lines))


class _Writer:
    """One process, whose threads take turns at its file for the day."""

    def __init__(self) -> None:
        self.name, self.lock = os.urandom(4).hex(), threading.RLock()


@cache
def _writer(process: int) -> _Writer:
    return _Writer()


def _latest_ns(folder: Path) -> int:
    latest = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if _FILE_NAME.fullmatch(entry.name):
                with suppress(OSError):
                    latest = max(latest, _latest_in(entry.path, entry.stat().st_size))
    return latest


@lru_cache(maxsize=2**14)
def _latest_in(path: str, size: int) -> int:
    """Times rise within a file, so its last lines have the latest."""
    with Path(path).open("rb") as file:
        for length in (2**10, _MOST_LINE_BYTES):
            file.seek(max(size - length, 0))
            if times := _TIME_NS.findall(file.read(length)):
                return max(map(int, times))
    return 0


def is_score_file(path: Path) -> bool:
    """By its name, so that readers can take these first without opening the rest."""
    return _FILE_NAME.match(path.name) is not None


def read_scores(path: Path, named: bool = False, warn: Warn = warn_skipped) -> list[Score]:
    """A file's scores. Damage raises ValueError if the file was ``named``, and else warns."""
    scores = []
    with skipping_bad_file(path, named, warn), open_trace_file(path, named, warn) as file:
        lines = file.content().split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    scores.append(_score_of(line))
            except (ValueError, RecursionError) as error:
                if number == len(lines):
                    warn(f"{path}:{number}: skipped a torn last line")
                else:
                    file.damaged(cause_of(error), number)
    return scores


def _score_of(line: bytes) -> Score:
    stated = msgspec.json.decode(line, type=_Version)
    if stated.format != SCORES_FORMAT:
        raise ValueError("not a score")
    if stated.version not in (SCORES_VERSION, REMOVAL_VERSION):
        raise ValueError(f"scores version {stated.version} is unknown; upgrade graphagent")
    return msgspec.json.decode(line, type=Score)


def scores_after(
    scores: Iterable[Score], run_id: str, own: Mapping[str, ScoreValue]
) -> dict[str, ScoreValue]:
    """A run's values, given those that came with it and the scores of its trace.

    A score may name a run by the start of its id.
    """
    ordered = sorted(scores, key=lambda score: score.time_ns)
    given = {score.name: score.value for score in ordered if run_id.startswith(score.run or "")}
    return {name: value for name, value in {**own, **given}.items() if value is not None}


class Scores:
    """The scores in some files, by trace. A trace goes by our id, or by that of a back end."""

    def __init__(self, scores: Iterable[Score] = ()) -> None:
        self._by_trace: dict[str, list[Score]] = {}
        self._files: dict[Path, tuple[int, list[Score]]] = {}
        self._add(scores)

    @classmethod
    def read(cls, files: Mapping[Path, bool]) -> "Scores":
        """From the score files among those that `find_files` gave."""
        scores = cls()
        scores.update(files)
        return scores

    def update(self, files: Mapping[Path, bool]) -> bool:
        """Read the files that have changed, forget those that are gone, and say if any did."""
        before, self._files = self._files, {}
        for path in filter(is_score_file, files):
            with skipping_bad_file(path, files[path]):
                size, known = path.stat().st_size, before.get(path)
                unchanged = known is not None and known[0] == size
                self._files[path] = (
                    before[path] if unchanged else (size, read_scores(path, files[path]))
                )
        if self._files == before:
            return False
        self._by_trace = {}
        self._add(score for _, scores in self._files.values() for score in scores)
        return True

    def _add(self, scores: Iterable[Score]) -> None:
        for score in scores:
            for trace in otel_ids_meant_by(score.trace_id):
                self._by_trace.setdefault(trace, []).append(score)

    def about(self, run: Run) -> list[Score]:
        """Those given to the run's trace, for whichever of its runs."""
        traces = otel_ids_of(run.trace_id, run.root.attributes) if self._by_trace else ()
        return self.of_traces(traces)

    def of_traces(self, traces: Iterable[str]) -> list[Score]:
        return [score for trace in traces for score in self._by_trace.get(trace, ())]

    def records_of(self, run: Run) -> list[Score]:
        """The lines that give a copy of the run its scores, and those that came with it."""
        given = [score for score in self.about(run) if run.id.startswith(score.run or "")]
        names = {score.name for score in given}
        return given + [
            msgspec.structs.replace(new_score(run.trace_id, name, value, run.id), time_ns=0)
            for name, value in run.scores.items()
            if name not in names
        ]

    def attach(self, run: Run) -> Run:
        """The run with its scores, which replace any of those names that came with it."""
        if self._by_trace and (given := self.about(run)):
            return msgspec.structs.replace(run, scores=scores_after(given, run.id, run.scores))
        return run
