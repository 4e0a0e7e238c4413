"""Score files, both ways: JSON Lines beside a journal, in which each line stands alone."""

import math
import os
import re
import time
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Annotated, cast

import msgspec

from .._model.run import Run
from .._readers.files import Warn, cause_of, open_trace_file, skipping_bad_file, warn_skipped
from .._schema.ids import otel_ids_meant_by, otel_ids_of
from .._schema.step import Count

SCORES_FORMAT = "graphagent-scores"
SCORES_VERSION = 1
MAX_SCORE_CHARACTERS = 2**16

ScoreValue = bool | int | float | str
_Name = Annotated[str, msgspec.Meta(min_length=1)]

# scores-<day>-<process id>-<random>.jsonl, and whatever rotation or compression adds.
_FILE_NAME = re.compile(r"scores-\d{8}-\d+-[0-9a-f]{8}\.jsonl")


class Score(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One line. Each states the format, so that lines need no header and threads no lock."""

    format: str
    version: int
    time_ns: Count
    trace_id: _Name
    name: _Name
    value: ScoreValue
    run: _Name | None = None
    comment: str | None = None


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
        _checked("value", value, empty=True) if isinstance(value, str) else value,
        None if run is None else _checked("run", run),
        None if comment is None else _checked("comment", comment, empty=True),
    )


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


def append_scores(directory: Path, scores: Iterable[Score]) -> None:
    """Add to this process's file for today. They are on disk when it returns."""
    lines = memoryview(msgspec.json.Encoder().encode_lines(scores))
    directory.mkdir(parents=True, exist_ok=True)
    path = (
        directory / f"scores-{time.strftime('%Y%m%d', time.gmtime())}-{_writer(os.getpid())}.jsonl"
    )
    try:
        with path.open("ab", buffering=0) as file:
            while lines:
                lines = lines[file.write(lines) :]
            os.fsync(file.fileno())
    except OSError:
        _writer.cache_clear()  # the file may end in a torn line, which would spoil the next one
        raise


@cache
def _writer(process: int) -> str:
    return f"{process}-{os.urandom(4).hex()}"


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
    if stated.version != SCORES_VERSION:
        raise ValueError(f"scores version {stated.version} is unknown; upgrade graphagent")
    return msgspec.json.decode(line, type=Score)


def latest_scores(scores: Iterable[Score], run_id: str) -> dict[str, ScoreValue]:
    """A run's values among its trace's scores. A score may name a run by the start of its id."""
    ordered = sorted(scores, key=lambda score: score.time_ns)
    return {score.name: score.value for score in ordered if run_id.startswith(score.run or "")}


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
        return [score for trace in traces for score in self._by_trace.get(trace, ())]

    def attach(self, run: Run) -> Run:
        """The run with its scores, which replace any of those names that came with it."""
        if self._by_trace and (given := latest_scores(self.about(run), run.id)):
            return msgspec.structs.replace(run, scores={**run.scores, **given})
        return run
