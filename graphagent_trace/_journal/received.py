"""The files in which the receiver keeps the spans and log records that it is sent.

They are JSON Lines: a header, and then a line for what one request held of one trace. A line
starts with its trace's id, so that a trace's lines can be found without decoding any.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from .._model.run import Run
from .._readers.files import TraceFile, Warn, cause_of, warn_skipped
from .._readers.span_runs import Trace, warn_of_stray_logs
from .._schema.conventions import RUN
from .._schema.raw_span import Event, Nanoseconds, RawLog, RawSpan, Record
from .rewriting import split_lines

RECEIVED_VERSION = 2
"""Version 1 is the same, but for spans' links."""
RECEIVED_HEADER = b'{"format":"graphagent-received","version":%d}\n' % RECEIVED_VERSION

_NAME = re.compile(r"received-\d{8}T\d{6}Z-\d+-[0-9a-f]{8}-\d{8,}\.jsonl")
_HEADER = re.compile(rb'\s*{\s*"format"\s*:\s*"graphagent-received"\s*,\s*"version"\s*:\s*(\d+)')
_IDS = re.compile("[0-9a-f]{32}-[0-9a-f]{16}")
_TRACE_ID = re.compile(rb'{"trace": ?"([0-9a-f]{32})"')


class _Span(Struct, array_like=True, gc=False):
    span_id: str
    parent_id: str | None
    name: str
    start_ns: Nanoseconds
    end_ns: Nanoseconds | None
    kind: str | None
    error: str | None
    attributes: dict[str, Any]
    events: tuple[Event, ...]
    links: tuple[str, ...] = ()


class _Program(Struct, gc=False):
    service: str | None
    resource: dict[str, Any]
    spans: list[_Span]


class _Line(Struct, omit_defaults=True, gc=False):
    trace: str
    programs: list[_Program] = []
    logs: list[tuple[str, Event]] = []


class Piece(NamedTuple):
    """Where a file holds some of one trace."""

    trace_id: str
    offset: int
    length: int


_stored_fields = attrgetter(*_Span.__struct_fields__)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Line).decode


def why_not_stored(record: Record) -> str | None:
    """What would keep a record from being read back into a run, if anything."""
    if not record.trace_id or not record.span_id:
        return "a log record that was made outside any span is not kept"
    if not _IDS.fullmatch(f"{record.trace_id}-{record.span_id}"):
        ids = f"{record.trace_id[:40]!r} and {record.span_id[:40]!r}"
        return f"the ids {ids} do not have 32 and 16 hex digits"
    causes: list[str] = []
    if isinstance(record, RawSpan) and RUN in record.attributes:
        Trace().add(record, causes.append)
    return causes[0] if causes else None


def received_lines(records: Iterable[Record]) -> Iterator[bytes]:
    """What a file holds of these, in none of which `why_not_stored` finds a fault."""
    lines: dict[str, _Line] = {}
    for record in records:
        line = lines.get(record.trace_id) or lines.setdefault(
            record.trace_id, _Line(record.trace_id)
        )
        if isinstance(record, RawLog):
            line.logs.append((record.span_id, record.event))
            continue
        if not line.programs or line.programs[-1].resource is not record.resource:
            line.programs.append(_Program(record.service, record.resource, []))
        line.programs[-1].spans.append(_Span(*_stored_fields(record)))
    return (_encode(line) + b"\n" for line in lines.values())


def is_received(path: Path) -> bool:
    """Whether the file has a name that the receiver gives."""
    return _NAME.fullmatch(path.name) is not None


def holds_received(file: TraceFile) -> bool:
    """Whether an open file is the receiver's, even if it was renamed or lost its header."""
    head = file.head.encode(errors="replace").lstrip(b"\0")
    return is_received(Path(file.name)) or bool(_HEADER.match(head) or _TRACE_ID.match(head))


def received_pieces(path: Path, offset: int = 0, warn: Warn = warn_skipped) -> Iterator[Piece]:
    """The whole lines from ``offset`` on. Raises ValueError for a version that is not known."""
    with path.open("rb") as file:
        file.seek(offset)
        for trace_id, start, line in _lines(file, str(path), partial(_skipped, warn, str(path))):
            yield Piece(trace_id, offset + start, len(line))


def received_runs(places: Iterable[tuple[Path, int, int]], warn: Warn = warn_skipped) -> list[Run]:
    """The runs of one trace, given the file, offset and length of each of its pieces."""
    trace = Trace()
    for path, pieces in groupby(places, key=lambda place: place[0]):
        with path.open("rb", buffering=0) as file:
            for _, offset, length in pieces:
                file.seek(offset)
                _add(trace, file.read(length), partial(_skipped, warn, str(path)))
    return list(trace.runs())


def trace_of_line(line: bytes) -> str | None:
    found = _TRACE_ID.match(line)
    return None if found is None else found[1].decode()


def trace_from(lines: Iterable[bytes]) -> Trace:
    """Damage is passed over."""
    trace = Trace()
    for line in lines:
        _add(trace, line, lambda _: None)
    return trace


def without_spans(line: bytes, span_ids: Container[str]) -> bytes:
    """A trace's line without those spans and their log records. Empty if it is damaged."""
    try:
        records = list(_records(_decode(line)))
    except (ValueError, RecursionError):
        return b""
    kept = [record for record in records if record.span_id not in span_ids]
    return line if len(kept) == len(records) else b"".join(received_lines(kept))


class Received:
    """Holds received lines as they are, and decodes a trace's only when it makes its runs."""

    def __init__(self) -> None:
        self._lines: dict[str, list[tuple[bytes, Callable[[str], None]]]] = {}

    def add(self, file: TraceFile) -> None:
        damaged = file.damaged if file.named else partial(_skipped, file.warn, file.name)
        for trace_id, _, line in _lines(split_lines(file.byte_blocks()), file.name, file.damaged):
            self._lines.setdefault(trace_id, []).append((line, damaged))

    def runs(self) -> Iterator[Run]:
        stray_logs = 0
        for trace_id in list(self._lines):
            trace = Trace()
            for line, damaged in self._lines.pop(trace_id):
                _add(trace, line, damaged)
            stray_logs += trace.stray_logs()
            yield from trace.runs()
        warn_of_stray_logs(stray_logs)


def _skipped(warn: Warn, name: str, cause: str) -> None:
    warn(f"{name}: skipped a damaged part: {cause}")


def _lines(
    lines: Iterable[bytes], name: str, damaged: Callable[[str], None]
) -> Iterator[tuple[str, int, bytes]]:
    """Each line of a trace, with that trace's id and the line's offset."""
    offset = 0
    for line in lines:
        if found := _TRACE_ID.match(line):
            # A line with no end is being written, or was when its request failed.
            if line.endswith(b"\n"):
                yield found[1].decode(), offset, line
        elif header := _HEADER.match(line):
            if header[1] not in (b"1", b"%d" % RECEIVED_VERSION):
                version = header[1][:20].decode()
                raise ValueError(
                    f"{name}: version {version} of received spans is unknown; upgrade graphagent"
                )
        elif line.strip() and line.endswith(b"\n"):
            damaged(f"the line {line[:30]!r} is of no trace")
        offset += len(line)


def _add(trace: Trace, text: bytes, damaged: Callable[[str], None]) -> None:
    try:
        records = list(_records(_decode(text)))
    except (ValueError, RecursionError) as error:
        damaged(f"a line of the trace {text[10:42].decode(errors='replace')}: {cause_of(error)}")
        return
    for record in records:
        trace.add(record, damaged)


def _records(line: _Line) -> Iterator[Record]:
    for program in line.programs:
        for span in program.spans:
            yield RawSpan(
                trace_id=line.trace,
                span_id=span.span_id,
                parent_id=span.parent_id,
                name=span.name,
                start_ns=span.start_ns,
                end_ns=span.end_ns,
                service=program.service,
                resource=program.resource,
                attributes=span.attributes,
                kind=span.kind,
                error=span.error,
                events=span.events,
                links=span.links,
            )
    for span_id, event in line.logs:
        yield RawLog(line.trace, span_id, event)
