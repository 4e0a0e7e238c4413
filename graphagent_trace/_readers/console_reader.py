"""Reads what the console exporters of OpenTelemetry's Python SDK print: spans and log records."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from .._schema.raw_span import (
    EPOCH,
    Event,
    RawLog,
    RawSpan,
    Record,
    link_to,
    log_event,
    plain_float,
    time_ns_of,
    usual_id,
)
from .files import TraceFile, cause_of
from .json_text import LineNumbers

_ID = re.compile(rb'"trace_id"\s*:\s*"0x')
_KEYS = re.compile(rb'"(?:kind"\s*:\s*"SpanKind\.|severity_number"\s*:)')
_START = re.compile(
    rb'{(?<!": {)\s*"(?:body"\s*:|name"\s*:\s*"(?:[^"\\]++|\\.)*+"\s*,\s*"context")'
)


class Context(Struct):
    trace_id: str
    span_id: str


class Link(Struct):
    context: Context


class Status(Struct):
    status_code: str = "UNSET"
    description: str | None = None


class SpanEvent(Struct):
    name: str
    timestamp: datetime
    attributes: dict[str, Any] | None = None


class Resource(Struct):
    attributes: dict[str, Any] | None = None


class Span(Struct):
    name: str
    context: Context
    start_time: datetime
    end_time: datetime | None = None
    parent_id: str | None = None
    kind: str = ""
    status: Status | None = None
    attributes: dict[str, Any] | None = None
    events: list[SpanEvent] = []
    links: list[Link] = []
    resource: Resource | None = None


class LogRecord(Struct):
    body: Any
    trace_id: str
    span_id: str
    timestamp: datetime | None = None
    observed_timestamp: datetime | None = None
    severity_text: str | None = None
    event_name: str | None = None
    attributes: dict[str, Any] | None = None


def is_console_output(content: bytes) -> bool:
    # The first test only saves time, being far quicker than the others.
    return b'"0x' in content and bool(_ID.search(content) and _KEYS.search(content))


def console_records(file: TraceFile, content: bytes) -> Iterator[Record]:
    """All else that the program printed is left out, even on the line where a span starts."""
    lines = LineNumbers(content)
    # A span ends where the next starts, at the latest, so that damage costs linear time.
    starts = [found.start() for found in _START.finditer(content)]
    for start, end in pairwise([0, *starts, len(content)]):
        text = content[start:end]
        try:
            if _START.match(text):
                record, text = _first_record(text)
                if record is not None:
                    yield record
            if _ID.search(text) and _KEYS.search(text):
                raise ValueError("a span's start is missing")
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else cause_of(error)
            file.damaged(f"a printed span is not whole: {cause}", lines.at(start))


def _first_record(text: bytes) -> tuple[Record | None, bytes]:
    """The record with which the text starts, unless that is other JSON, and what follows."""
    decoded = text.decode()
    printed, end = _decoder.raw_decode(decoded)
    rest = text[len(decoded[:end].encode()) :]
    if "context" in printed:
        return _span(msgspec.convert(printed, Span)), rest
    if "severity_number" in printed:
        return _log(msgspec.convert(printed, LogRecord)), rest
    return None, text


def _as_text(constant: str) -> str:
    """The SDK prints NaN and Infinity, which JSON does not have."""
    return repr(float(constant))


def _float(text: str) -> float | str:
    return plain_float(float(text))


_decoder = json.JSONDecoder(parse_constant=_as_text, parse_float=_float)


def _span(span: Span) -> RawSpan:
    resource = (span.resource.attributes if span.resource else None) or {}
    service, status = resource.pop("service.name", None), span.status
    return RawSpan(
        trace_id=_id(span.context.trace_id, 32),
        span_id=_id(span.context.span_id, 16),
        parent_id=_id(span.parent_id or "", 16) or None,
        name=span.name,
        start_ns=time_ns_of(span.start_time),
        end_ns=None if span.end_time is None else time_ns_of(span.end_time),
        service=None if service is None else str(service),
        resource=resource,
        attributes=span.attributes or {},
        kind=span.kind.removeprefix("SpanKind.").lower() or None,
        error=(status.description or "") if status and status.status_code == "ERROR" else None,
        events=tuple(
            Event(time_ns_of(e.timestamp), e.name, e.attributes or {}) for e in span.events
        ),
        links=tuple(
            link_to(_id(link.context.trace_id, 32), _id(link.context.span_id, 16))
            for link in span.links
        ),
    )


def _log(record: LogRecord) -> RawLog:
    time_ns = time_ns_of(record.timestamp or record.observed_timestamp or EPOCH)
    attributes = record.attributes or {}
    event = log_event(time_ns, record.event_name, record.body, record.severity_text, attributes)
    return RawLog(_id(record.trace_id, 32), _id(record.span_id, 16), event)


def _id(text: str, digits: int) -> str:
    return usual_id(text.removeprefix("0x"), digits)
