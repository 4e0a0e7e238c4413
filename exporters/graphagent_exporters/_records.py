"""What waits in a destination's queue: ends and logs, as the lines of a journal.

Bytes take a third of a dict's memory, have a known size, and give the garbage collector no work.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

Metadata = dict[str, Any]
Entry = tuple[float, str, Metadata]

Record = tuple[str | None, str, bool, bytes]
"""The run's id, its trace id, whether this is a step rather than a log, and the line."""

OpenSteps = dict[tuple[str, int], Metadata]
"""What `on_start` was told, by run and step id, in start order."""

RECORD_OVERHEAD_BYTES = 128

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Metadata).decode


def log_line(entry: Entry) -> bytes:
    time, text, metadata = entry
    attributes = dict(metadata)
    line = {key: attributes.pop(key) for key in ("kind", "run", "parent")}
    return encode({**line, "time": time, "text": text, "attributes": attributes})


def entry_of(line: bytes) -> Entry:
    """The entry again, as far as `Run.from_entries` reads it."""
    fields = decode(line)
    if fields["kind"] != "log":
        return 0.0, "", fields
    time, text, attributes = fields.pop("time"), fields.pop("text"), fields.pop("attributes")
    return time, text, attributes | fields


def count_steps(records: Iterable[Record]) -> int:
    return sum(is_step for _, _, is_step, _ in records)


def chunks(records: list[Record], max_bytes: int) -> Iterator[list[Record]]:
    """Slices whose lines take at most ``max_bytes``, or that hold one line."""
    first = size = 0
    for index, (_, _, _, line) in enumerate(records):
        size += len(line) + 1
        if size > max_bytes and index > first:
            yield records[first:index]
            first, size = index, len(line) + 1
    if records:
        yield records[first:]
