"""Reads parts of journals: what a file has gained, and one run from where it is known to lie.

Offsets count a file's bytes once it is decompressed and in UTF-8.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from io import BytesIO
from pathlib import Path

from .._model.run import Run
from .._readers.files import TraceFile, Warn, open_trace_file, warn_skipped
from .lines import MAX_LINE_BYTES, encode_line
from .reading import JournalFile, OpenRuns, Place, PlacedRun, Position
from .values import number_given, numbers_used

_BLOCK_BYTES = 2**18


class Tail:
    """A place in a growing file. No file stays open, since a folder may hold thousands.

    Args:
        position: Where an earlier Tail stopped. A run that began before it comes in part.
        named: Whether damage raises ValueError, instead of going to ``warn``.
        content: As for `JournalFile`.
    """

    def __init__(
        self,
        path: Path,
        open_runs: OpenRuns,
        position: Sequence[int] = Position(),
        *,
        named: bool = False,
        warn: Warn = warn_skipped,
        content: bool = True,
    ) -> None:
        self.path = path
        self._start = Position(*position)
        self._open = partial(open_trace_file, named=named, warn=warn)
        self._new_journal = partial(JournalFile, open_runs=open_runs, content=content)
        self._journal: JournalFile | None = None

    @property
    def position(self) -> Position:
        """Where to go on from, once `read` is exhausted."""
        return self._start if self._journal is None else self._journal.position

    @property
    def bytes_read(self) -> int:
        return self._start.offset if self._journal is None else self._journal.bytes_fed

    def read(self, *, to_end: bool = False) -> Iterator[PlacedRun]:
        """The runs that end in the new whole lines.

        With ``to_end``, or if the file is compressed, a last line needs no newline.
        """
        with self._open(self.path) as file:
            journal = self._journal = self._journal or self._resumed(file)
            journal.file = file
            blocks = _blocks_from(file, journal.bytes_fed)
            if to_end or file.compressed:
                yield from journal.read_to_end(blocks)
            else:
                for block in blocks:
                    yield from journal.feed(block)

    def _resumed(self, file: TraceFile) -> JournalFile:
        journal, start = self._new_journal(file), self._start
        if start.offset:
            with self._open(self.path) as again:
                lines = _Lines(again).between(start.header, start.offset)
            journal.resume(start, next(lines, b""))
            for line in lines if journal.values is not None else ():
                if number_given(line) is not None:
                    journal.add_value(line)
        return journal


class RunReader:
    """Reads runs back from their places. Runs of one file, read in a row, share its content.

    Args:
        content: As for `JournalFile`.
    """

    def __init__(self, *, warn: Warn = warn_skipped, content: bool = True) -> None:
        self._warn = warn
        self._open_runs = OpenRuns()
        self._new_journal = partial(
            JournalFile, open_runs=self._open_runs, content=content, lazy=True
        )
        self._section: _Section | None = None

    def read(self, run_id: str, places: Iterable[Sequence[str | int]]) -> Run:
        """Raises OSError or ValueError if the files no longer hold the run there."""
        self._open_runs.clear()
        name = encode_line(run_id)
        for place in map(Place._make, places):
            section = self._section
            if section is None or section.where != place[:2]:
                with open_trace_file(Path(place.file), named=False, warn=self._warn) as file:
                    section = self._section = _Section(self._new_journal(file), place)
            for line in section.lines(place.start, place.end):
                if name in line and number_given(line) is None:
                    for run, _ in section.feed(line, place.end):
                        if run.id == run_id:
                            return run
        if run_id not in self._open_runs:
            raise ValueError(f"the run {run_id} is no longer where it was; its file has changed")
        return self._open_runs[run_id].build()


class _Section:
    """The part of a file that follows one header. Values are decoded only when needed."""

    def __init__(self, journal: JournalFile, place: Place) -> None:
        self.where = place[:2]
        self.lines, self._journal = _Lines(journal.file).between, journal
        self._scanned = place.header
        header = next(self.lines(place.header, place.header + 1), b"")
        journal.resume(Position(header=place.header), header)

    def feed(self, line: bytes, end: int) -> list[PlacedRun]:
        if self._journal.values is not None and end > self._scanned and [*numbers_used(line)]:
            for earlier in self.lines(self._scanned, end):
                if number_given(earlier) is not None:
                    self._journal.add_value(earlier)
            self._scanned = end
        return list(self._journal.feed(line + b"\n"))


class _Lines:
    """Any lines of a file. One that is compressed allows no seeking, so it is held in memory."""

    def __init__(self, file: TraceFile) -> None:
        self._path = Path(file.name)
        self._whole = None if file.plain else b"".join(file.byte_blocks())

    def between(self, start: int, end: int) -> Iterator[bytes]:
        with self._path.open("rb") if self._whole is None else BytesIO(self._whole) as stored:
            stored.seek(start)
            while start < end and (line := stored.readline(MAX_LINE_BYTES + 1)):
                start += len(line)
                yield line.removesuffix(b"\n")


def _blocks_from(file: TraceFile, offset: int) -> Iterator[bytes]:
    if file.plain and offset:
        with Path(file.name).open("rb") as stored:
            stored.seek(offset)
            yield from iter(partial(stored.read, _BLOCK_BYTES), b"")
        return
    for block in file.byte_blocks():
        yield block[offset:]
        offset = max(0, offset - len(block))
