"""What waits in a destination's queue: ends and logs, as the lines of a journal.

Bytes take a third of a dict's memory, have a known size, and give the garbage collector no work.
Content stays beside its line as plain data, so that steps can share the messages that they repeat.
"""

from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from sys import getsizeof
from time import monotonic
from typing import Any, TypeVar

import msgspec

from graphagent._adapting import CONTENT_SHED, without_quoted_input
from graphagent_trace._journal import encode_line, fingerprint
from graphagent_trace._schema import CONTENT_FIELDS

T = TypeVar("T")

Metadata = dict[str, Any]
Entry = tuple[float, str, Metadata]

Record = tuple[str | None, str, bool, bytes]
"""The run's id, its trace id, whether this is a step rather than a log, and the line."""

OpenSteps = dict[tuple[str, int], Metadata]
"""What `on_start` was told, by run and step id, in start order."""

RECORD_OVERHEAD_BYTES = 128
TICK_SECONDS = 0.25

encode = encode_line
decode = msgspec.json.Decoder(Metadata).decode


class LineWithContent(bytes):
    """A step's line, with the content fields that its JSON leaves out."""

    content: Metadata


def with_content(line: bytes, content: Metadata) -> bytes:
    carrier = LineWithContent(line)
    carrier.content = content
    return carrier


def content_of(line: bytes) -> Metadata:
    return line.content if type(line) is LineWithContent else {}


def split_off_content(metadata: Mapping[str, Any]) -> tuple[Metadata, Metadata]:
    """A step's metadata without its content, and the content."""
    rest = dict(metadata)
    return rest, {name: rest.pop(name) for name in CONTENT_FIELDS if name in rest}


def marked_as_shed(metadata: Metadata) -> Metadata:
    if "error" in metadata:
        metadata = metadata | {"error": without_quoted_input(metadata["error"])}
    return metadata | {"attributes": {**metadata.get("attributes", {}), CONTENT_SHED: True}}


def entry_of(line: bytes) -> Entry:
    """The entry again, as far as `Run.from_entries` reads it."""
    fields = decode(line)
    if fields["kind"] != "log":
        if type(line) is LineWithContent:
            fields |= line.content
        return 0.0, "", fields
    time, text, attributes = fields.pop("time"), fields.pop("text"), fields.pop("attributes")
    return time, text, attributes | fields


class ContentPool:
    """Holds each message and each text once, however many steps repeat it.

    Attributes:
        size: About the bytes of memory that it has handed out.
    """

    def __init__(self) -> None:
        self.size = 0
        self._held: dict[object, Any] = {}

    def hold(self, value: Any) -> Any:
        """An equal value, made of what the pool has wherever that is possible."""
        if isinstance(value, str):
            if value in self._held:
                return self._held[value]
            self._held[value] = value
        elif isinstance(value, dict):
            value = {self.hold(key): self.hold(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            value = [
                self._message(item) if type(item) is dict else self.hold(item) for item in value
            ]
        size = getsizeof(value)
        self.size += size
        return value

    def _message(self, message: Metadata) -> Any:
        key = fingerprint(message)
        if key not in self._held:
            self._held[key] = self.hold(message)
            self.size += RECORD_OVERHEAD_BYTES
        return self._held[key]


def count_steps(records: Iterable[Record]) -> int:
    return sum(map(itemgetter(2), records))


def chunks(records: list[Record], max_bytes: int) -> Iterator[list[Record]]:
    """Slices whose lines, without content, take at most ``max_bytes``, or that hold one line."""
    first = size = 0
    for index, (_, _, _, line) in enumerate(records):
        size += len(line) + 1
        if size > max_bytes and index > first:
            yield records[first:index]
            first, size = index, len(line) + 1
    if records:
        yield records[first:]


def batches_in_time(items: Iterable[T]) -> Iterator[list[T]]:
    """What is ready after each tick, so that a slow ``redact`` or ``sample`` holds back little.

    There is always a last batch, which may be empty.
    """
    batch: list[T] = []
    due = monotonic() + TICK_SECONDS
    for item in items:
        batch.append(item)
        if monotonic() > due:
            yield batch
            batch, due = [], monotonic() + TICK_SECONDS
    yield batch
