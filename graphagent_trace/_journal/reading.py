"""Turns the lines of journals into runs, and notes where in which file each run lies."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import msgspec

from graphagent._adapting import CONTENT_SHED

from .._model.run import Run, RunBuilder
from .._readers.files import TraceFile, cause_of
from .._schema.records import CONTENT_FIELDS, StepRecord
from .lines import (
    JOURNAL_FORMAT,
    KNOWN_KINDS,
    MAX_LINE_BYTES,
    PLAIN_VERSION,
    VALUE_LINE_START,
    VERSION,
    Header,
    LogRecord,
    OtherRecord,
    ValueRecord,
    decode_line,
    encode_line,
    header_of,
)
from .lines import is_journal as is_journal
from .values import LazyValueReader, LineSearch, ValueReader

_KNOWN_VERSIONS = range(PLAIN_VERSION, VERSION + 1)
_ASSUMED_HEADER = Header(JOURNAL_FORMAT, VERSION)
_MOST_UNKNOWN_KINDS = 8


class Place(NamedTuple):
    """The bytes of one file that hold a run's lines, among others', and where their header is."""

    file: str
    header: int
    start: int
    end: int


class Position(NamedTuple):
    """How far a file was read: in bytes and in lines, and where the latest header is."""

    offset: int = 0
    line: int = 0
    header: int = 0


PlacedRun = tuple[Run, list[Place]]


class _OpenRun(RunBuilder):
    """Its latest stretch of lines is from ``start`` to ``end``, in the file ``section``."""

    section: tuple[str, int] | None = None
    start = end = 0
    earlier: tuple[Place, ...] = ()
    # In a search, the content is filled in only if some line of the run may hold the text.
    may_match = False
    fillers: list[Callable[[], None]] | None = None

    def build(self) -> Run:
        fillers, self.fillers = self.fillers or [], None
        for fill in fillers if self.may_match else ():
            fill()
        if self.earlier:  # a file and a copy of it may both hold the run's start
            self.logs = list(
                {(log.time_ns, log.text, log.parent): log for log in self.logs}.values()
            )
        return super().build()

    def places(self) -> list[Place]:
        latest = [] if self.section is None else [Place(*self.section, self.start, self.end)]
        return [*self.earlier, *latest]


class OpenRuns(dict[str, _OpenRun]):
    """The runs whose end has not been read. Files share it, since a run may span several."""

    def peek(self) -> Iterator[PlacedRun]:
        """Each as far as it is known."""
        return ((run.build(), run.places()) for run in list(self.values()))

    def unfinished(self) -> Iterator[Run]:
        """Take out the runs whose end was in no file."""
        for run_id in list(self):
            yield self.pop(run_id).build()


class JournalFile:
    """Turns one file's bytes, in pieces of any size, into runs as they end.

    Damage goes to ``file.damaged``, which raises ValueError or warns.

    Args:
        content: If false, content is passed over unread.
        lazy: Whether few of the file's steps will be read, so most values need no decoding.
        search: Runs that cannot hold this text come without their content, and so far sooner.
    """

    def __init__(
        self,
        file: TraceFile,
        open_runs: OpenRuns,
        *,
        content: bool = True,
        lazy: bool = False,
        search: str | None = None,
    ) -> None:
        self.file = file
        self._open_runs = open_runs
        self._wants_content, self._text = content, search
        self._new_values = LazyValueReader if lazy or search else ValueReader
        self._offset = self._line_number = 0
        self._line_start = b""
        self._skipping_line = False
        self._unknown_kinds: set[str] = set()
        self._begin_section(None, 0)

    @property
    def position(self) -> Position:
        """The end of the last whole line that was read."""
        return Position(self._offset, self._line_number, self._section[1])

    @property
    def bytes_fed(self) -> int:
        return self._offset + len(self._line_start)

    def resume(self, position: Position, header: bytes) -> None:
        """Go on from ``position``, given the line that is at ``position.header``."""
        self._offset, self._line_number, self._line_start = position.offset, position.line, b""
        try:
            found = header_of(header)
        except (ValueError, RecursionError):
            found = None
        self._begin_section(found or _ASSUMED_HEADER, position.header)

    def read(self) -> Iterator[Run]:
        """Read the whole file."""
        return (run for run, _ in self.read_to_end(self.file.byte_blocks()))

    def read_to_end(self, blocks: Iterable[bytes]) -> Iterator[PlacedRun]:
        """Read the rest of a file that will not grow."""
        for block in blocks:
            yield from self.feed(block)
        if self._line_start.strip():
            try:
                msgspec.json.decode(self._line_start)
            except (ValueError, RecursionError):
                place = f"{self.file.name}:{self._line_number + 1}"
                self.file.warn(f"{place}: skipped a torn last line")
            else:
                yield from self.feed(b"\n")

    def feed(self, block: bytes) -> Iterator[PlacedRun]:
        """Read the lines that ``block`` completes."""
        open_runs, head = self._open_runs, slice(len(VALUE_LINE_START))
        for line in self._whole_lines(block):
            self._line_number += 1
            start = self._offset
            self._offset = end = start + len(line)
            if line[head] == VALUE_LINE_START and self._has_content:  # quicker than startswith
                self.add_value(line)
                continue
            try:
                record = decode_line(line)
            except (ValueError, RecursionError) as error:
                self._read_other(line, start, error)
                continue
            if self._header is None:
                self._damaged("the journal's first line, its header, is missing")
                self._begin_section(_ASSUMED_HEADER, 0)
            if type(record) is ValueRecord:  # spelt otherwise than we write it
                self.add_value(encode_line(record))
                continue
            if record.run is None or self._too_new:  # the first was logged outside any run
                continue
            run = open_runs.get(record.run) or _OpenRun(record.run)
            if type(record) is LogRecord:
                run.add_log(record.time, record.text, record.parent or 0, record.attributes)
            else:
                has_content = record.input is not None or record.output is not None
                stored = _take_content(record) if has_content and self._has_content else None
                try:
                    run.add_step(record, self._service)
                except ValueError as error:
                    self._damaged(cause_of(error))
                    continue
                if stored and self.values is not None:
                    self._add_content(run, record.id, stored, self.values)
                if record.trace_id is not None:  # an inner flow has it too, for a missing root
                    run.trace_id = record.trace_id
            if self._search is not None and not run.may_match:
                run.may_match = self._search.may_hold(line)
            if run.section is not self._section:
                run.earlier, run.section, run.start = tuple(run.places()), self._section, start
                open_runs[record.run] = run
            run.end = end
            if (
                record.parent is None
                and type(record) is not LogRecord
                and record.duration is not None
            ):
                del open_runs[record.run]
                yield run.build(), run.places()

    def add_value(self, line: bytes) -> None:
        if self._search is not None:
            self._search.may_hold(line)
        if self.values is not None:
            try:
                self.values.add(line)
            except (ValueError, RecursionError) as error:
                self._damaged(cause_of(error))

    def _whole_lines(self, block: bytes) -> list[bytes]:
        """With their newlines. What follows the last waits for the next block."""
        lines = list(BytesIO(block))  # far quicker than split, if they are long
        if not lines or lines[-1].endswith(b"\n"):
            lines.append(b"")
        lines[0] = self._line_start + lines[0]
        has_ended = len(lines) > 1
        if len(lines[0]) - has_ended > MAX_LINE_BYTES and not self._skipping_line:
            limit = f"{MAX_LINE_BYTES // 2**20} MiB, the limit for a journal's line"
            self.file.damaged(f"longer than {limit}", self._line_number + 1)
            self._skipping_line = True
        if self._skipping_line:
            self._offset += len(lines[0]) - has_ended
            lines[0], self._skipping_line = b"\n" * has_ended, not has_ended
        self._line_start = lines.pop()
        return lines

    def _begin_section(self, header: Header | None, offset: int) -> None:
        """A header starts the values afresh. A file has several if ``cat`` joined it."""
        self._header, self._section = header, (self.file.name, offset)
        self._service = None if header is None else header.service
        self._has_content = header is not None and header.version in _KNOWN_VERSIONS[1:]
        self._too_new = header is not None and header.version not in _KNOWN_VERSIONS
        self.values = self._new_values() if self._has_content and self._wants_content else None
        self._search = LineSearch(self._text) if self._text else None

    def _add_content(
        self, run: _OpenRun, step_id: int, stored: dict[str, Any], values: ValueReader
    ) -> None:
        """A step whose content is damaged is kept without it, and says so."""
        damaged = partial(self.file.damaged, line=self._line_number)

        def fill() -> None:
            step, fields = run.steps[step_id], {}
            for name, value in stored.items():
                try:
                    fields[name] = values.resolve(value)
                except (ValueError, RecursionError) as error:
                    damaged(cause_of(error))
                    fields["attributes"] = {**step.attributes, CONTENT_SHED: True}
            run.steps[step_id] = msgspec.structs.replace(step, **fields)

        if self._search is None:
            fill()
        else:
            run.fillers = run.fillers or []
            run.fillers.append(fill)

    def _read_other(self, line: bytes, offset: int, error: Exception) -> None:
        """A line that is no record is blank, a header, of a later release, or damaged."""
        if not line.strip():
            return
        try:
            header = header_of(line)
        except (ValueError, RecursionError) as header_error:
            self._damaged(cause_of(header_error))
            header = _ASSUMED_HEADER
        if header is not None:
            self._begin_section(header, offset)
            if self._too_new:
                self._damaged(f"journal version {header.version} is unknown; upgrade graphagent")
        elif not self._too_new and not self._skip_unknown_kind(line):
            is_utf8 = line.decode(errors="ignore").encode() == line
            self._damaged(cause_of(error) if is_utf8 else "not UTF-8")

    def _skip_unknown_kind(self, line: bytes) -> bool:
        try:
            other = msgspec.json.decode(line, type=OtherRecord)
        except (ValueError, RecursionError):
            return False
        if other.kind in KNOWN_KINDS or not other.kind.isprintable():
            return False
        if len(self._unknown_kinds) < _MOST_UNKNOWN_KINDS:
            note = f"skipped lines of the kind {other.kind[:40]!r}; upgrade graphagent to read them"
            if other.kind not in self._unknown_kinds:
                self._unknown_kinds.add(other.kind)
                self.file.warn(f"{self.file.name}:{self._line_number}: {note}")
            run = self._open_runs.get(other.run) if isinstance(other.run, str) else None
            if run is not None and note not in run.notes:
                run.notes += (note,)
        return True

    def _damaged(self, cause: str) -> None:
        self.file.damaged(cause, self._line_number)


def _take_content(record: StepRecord) -> dict[str, Any]:
    """Remove the content fields, as they are stored, from a record."""
    stored = {}
    for name in CONTENT_FIELDS:
        if (value := getattr(record, name)) is not None:
            stored[name] = value
            setattr(record, name, None)
    return stored
