"""The journal's format, both ways: JSON Lines, a header and then starts, ends, logs and values.

A step's line is its metadata as the engine made it. `values.py` has the lines of content.
"""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from .._schema.records import STEP_RECORDS, AnyStepRecord
from .._schema.step import Count

JOURNAL_FORMAT = "graphagent-journal"
PLAIN_VERSION = 1
VERSION = 3
"""The one that is written. Version 2 added the lines of content, and 3 their key ``then``."""

MAX_LINE_BYTES = 16 * 2**20

_HEADER_START = f'{{"format":"{JOURNAL_FORMAT}"'
_HEADER = re.compile(rf'\s*{{[^{{}}]*"format"\s*:\s*"{JOURNAL_FORMAT}"')
_RECORD = re.compile(r'\s*{(?=.*"kind": ?"(?:node|flow|step|log)")(?=.*"run":)(?=.*"parent":)')

encode_line = msgspec.json.Encoder().encode


class Header(msgspec.Struct, omit_defaults=True):
    format: str
    version: int
    service: str | None = None


class LogRecord(msgspec.Struct, tag_field="kind", tag="log", gc=False):
    run: str | None
    parent: Count | None
    time: Annotated[float, msgspec.Meta(ge=0, le=9e9)]
    text: str
    attributes: dict[str, Any] = {}


class ValueRecord(msgspec.Struct, tag_field="kind", tag="value", gc=False, omit_defaults=True):
    """A piece of content. A list is the earlier list ``extends``, its items, and ``then``."""

    id: Count
    value: Any = msgspec.field(name="is")
    extends: Count | None = None
    then: Count | None = None


class OtherRecord(msgspec.Struct):
    """As much as can be said of a line that a later release wrote."""

    kind: str
    run: Any = None


KNOWN_KINDS = frozenset({*STEP_RECORDS, "log", "value"})
VALUE_LINE_START = b'{"kind":"value","id":'

decode_line = msgspec.json.Decoder(AnyStepRecord | LogRecord | ValueRecord).decode


def is_journal(head: str) -> bool:
    """Whether a file starts like a journal, even an empty, torn or headless one."""
    head = head.lstrip("\0")  # what truncation leaves under a writer that does not append
    return bool(
        _HEADER_START.startswith(head.strip())
        or _HEADER.match(head)
        or _RECORD.match(head)
        or head.startswith(VALUE_LINE_START.decode())
    )


def header_line(service: str | None) -> bytes:
    return encode_line(Header(JOURNAL_FORMAT, VERSION, service))


def own_header_line() -> bytes:
    """That of the steps which this process records."""
    service = os.fsencode(os.environ.get("OTEL_SERVICE_NAME", "")).decode(errors="replace")
    return header_line(service or None)


def header_of(line: bytes) -> Header | None:
    """None if the line is no header. Raises ValueError if it is a damaged one."""
    if not _HEADER.match(line.decode(errors="replace")):
        return None
    return msgspec.json.decode(line, type=Header)


def log_line(entry: tuple[float, str, Mapping[str, Any]]) -> bytes:
    time, text, metadata = entry
    attributes = dict(metadata)
    line = {key: attributes.pop(key) for key in ("kind", "run", "parent")}
    return encode_line({**line, "time": time, "text": text, "attributes": attributes})


def fitting_line(fields: Mapping[str, Any]) -> bytes:
    """A step's line within the readers' limit. Raises ValueError if it cannot be made to fit.

    Its longest lists lose their ends, which attributes such as ``dropped_writes`` count.
    """
    fields = dict(fields)
    while len(line := encode_line(fields)) > MAX_LINE_BYTES:
        lists = [name for name, value in fields.items() if value and type(value) in (list, tuple)]
        if not lists:
            raise ValueError(f"a line is longer than {MAX_LINE_BYTES // 2**20} MiB")
        name = max(lists, key=lambda name: len(encode_line(fields[name])))
        items, attributes = fields[name], dict(fields.get("attributes", ()))
        fields[name] = items[: len(items) // 2]
        earlier = attributes.get(f"dropped_{name}")
        dropped = len(items) - len(fields[name]) + (earlier if isinstance(earlier, int) else 0)
        fields["attributes"] = attributes | {f"dropped_{name}": dropped}
    return line
