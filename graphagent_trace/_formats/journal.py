"""Reads journals: JSON Lines, a header and then a line for each start, end and log."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec

from .._assembly import AnyStepRecord, Count, RunBuilder
from .._run import Run

FORMAT = "graphagent-journal"
VERSION = 1


class Header(msgspec.Struct):
    format: str
    version: int
    service: str | None = None


class LogRecord(msgspec.Struct, tag_field="kind", tag="log", gc=False):
    run: str | None
    parent: Count | None
    time: Annotated[float, msgspec.Meta(ge=0, le=9e9)]
    text: str
    attributes: dict[str, Any] = {}


_decode = msgspec.json.Decoder(AnyStepRecord | LogRecord).decode


class JournalReader:
    """Holds only the open runs. One reader takes all files, since a run may span several."""

    def __init__(self) -> None:
        self._open: dict[str, RunBuilder] = {}

    def read(self, name: str, lines: Iterable[bytes]) -> Iterator[Run]:
        """Yield each run as it ends. Raises ValueError, naming the file and the line."""
        header = None
        for number, line in enumerate(lines, 1):
            try:
                if line.isspace():
                    continue
                if header is None:
                    header = _read_header(line)
                elif run := self._add(_decode(line), header.service):
                    yield run
            except (ValueError, RecursionError) as error:
                if line.endswith(b"\n"):
                    raise ValueError(f"{name}:{number}: {error}") from None
                warnings.warn(f"{name}:{number}: skipped a torn last line", stacklevel=2)

    def unfinished(self) -> Iterator[Run]:
        """The runs whose end was in no file."""
        while self._open:
            yield self._open.pop(next(iter(self._open))).build()

    def _add(self, record: AnyStepRecord | LogRecord, service: str | None) -> Run | None:
        if record.run is None:  # logged outside any run
            return None
        builder = self._open.get(record.run)
        if builder is None:
            builder = self._open[record.run] = RunBuilder(record.run)
        if isinstance(record, LogRecord):
            builder.add_log(record.time, record.text, record.parent or 0, record.attributes)
            return None
        builder.add_step(record, service)
        if record.parent is None and record.duration is not None:
            return self._open.pop(record.run).build()
        return None


def _read_header(line: bytes) -> Header:
    header = msgspec.json.decode(line, type=Header)
    if header.format != FORMAT:
        raise ValueError("not a journal")
    if header.version != VERSION:
        raise ValueError(f"journal version {header.version} is unknown; upgrade graphagent")
    return header
