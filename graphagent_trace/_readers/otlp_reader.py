"""Reads OTLP/JSON, with the liberties that real files take: base64 ids, enum names, old keys.

The classes here have the field names of the protobuf messages, so `Encoding` reads those too.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from .._schema.conventions import RUN
from .._schema.raw_span import (
    LATEST_NS,
    Event,
    RawLog,
    RawSpan,
    Reject,
    link_to,
    log_event,
    plain_float,
    usual_id,
)

_KINDS: dict[int | str | None, str] = {
    spelling: kind
    for number, kind in enumerate(("internal", "server", "client", "producer", "consumer"), 1)
    for spelling in (number, str(number), f"SPAN_KIND_{kind.upper()}")
}
_SEVERITIES: dict[int | str | None, str] = {
    spelling: level
    for index, level in enumerate(("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"))
    for number, suffix in enumerate(("", "2", "3", "4"), 4 * index + 1)
    for spelling in (number, str(number), f"SEVERITY_NUMBER_{level}{suffix}")
}
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")


class Message(Struct, rename="camel", gc=False):
    """Protobuf's JSON mapping lets any field be absent or null."""


class Value(Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    bytes_value: str | None = None
    array_value: Values | None = None
    kvlist_value: Pairs | None = None


class Pair(Message):
    key: str = ""
    value: Value | None = None


class Values(Message):
    values: list[Value] | None = None


class Pairs(Message):
    values: list[Pair] | None = None


class SpanEvent(Message):
    time_unix_nano: int | None = None
    name: str | None = None
    attributes: list[Pair] | None = None


class Link(Message):
    trace_id: str | None = None
    span_id: str | None = None


class Status(Message):
    code: int | str | None = None
    message: str | None = None


class Span(Message):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    attributes: list[Pair] | None = None
    events: list[SpanEvent] | None = None
    links: list[Link] | None = None
    status: Status | None = None


class ScopeSpans(Message):
    spans: list[Span] | None = None


class Resource(Message):
    attributes: list[Pair] | None = None


class ResourceSpans(Message):
    resource: Resource | None = None
    scope_spans: list[ScopeSpans] | None = None
    instrumentation_library_spans: list[ScopeSpans] | None = None  # before OTLP 0.15; Tempo


class LogRecord(Message):
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    severity_number: int | str | None = None
    severity_text: str | None = None
    event_name: str | None = None
    body: Value | None = None
    attributes: list[Pair] | None = None
    trace_id: str | None = None
    span_id: str | None = None


class ScopeLogs(Message):
    log_records: list[LogRecord] | None = None


class ResourceLogs(Message):
    scope_logs: list[ScopeLogs] | None = None


class Encoding(NamedTuple):
    """Reads OTLP's messages, given all in which JSON and protobuf differ."""

    id: Callable[[Any, int], str]
    mapping: Callable[[Any], dict[str, Any]]
    plain: Callable[[Any], Any]

    def spans(self, group: ResourceSpans, reject: Reject) -> Iterator[RawSpan]:
        resource = self.mapping(group.resource.attributes) if group.resource else {}
        name = resource.pop("service.name", None)
        service = None if name is None else str(name)
        scopes = group.scope_spans or getattr(group, "instrumentation_library_spans", None)
        for scope in scopes or ():
            for span in scope.spans or ():
                try:
                    yield self._span(span, service, resource)
                except ValueError as error:
                    reject(str(error))

    def logs(self, group: ResourceLogs, reject: Reject) -> Iterator[RawLog]:
        for scope in group.scope_logs or ():
            for record in scope.log_records or ():
                try:
                    yield self._log(record)
                except ValueError as error:
                    reject(str(error))

    def _span(self, span: Span, service: str | None, resource: dict[str, Any]) -> RawSpan:
        name, status = span.name or "", span.status
        start_ns, end_ns = span.start_time_unix_nano, span.end_time_unix_nano
        attributes = self.mapping(span.attributes)
        # In protobuf, 0 is how a field is left out. We write it only for a trace that began at 0.
        absent = None if RUN in attributes else 0
        if start_ns is None or start_ns == absent:
            raise ValueError(f"the span {name[:80]!r} has no start time")
        events = [
            Event(_time(e.time_unix_nano or start_ns), e.name or "", self.mapping(e.attributes))
            for e in span.events or ()
        ]
        return RawSpan(
            trace_id=self.id(span.trace_id, 32),
            span_id=self.id(span.span_id, 16),
            parent_id=self.id(span.parent_span_id, 16) or None,
            name=name,
            start_ns=_time(start_ns),
            end_ns=None if end_ns is None or end_ns == absent else _time(end_ns),
            service=service,
            resource=resource,
            attributes=attributes,
            kind=_KINDS.get(span.kind),
            error=(status.message or "") if status and status.code in _ERROR_CODES else None,
            events=tuple(events),
            links=tuple(map(self._link, span.links)) if span.links else (),
        )

    def _link(self, link: Link) -> str:
        return link_to(self.id(link.trace_id, 32), self.id(link.span_id, 16))

    def _log(self, record: LogRecord) -> RawLog:
        # Converters write a time that they could not parse as a negative one.
        times = (record.time_unix_nano, record.observed_time_unix_nano)
        event = log_event(
            next((time_ns for time_ns in times if time_ns and 0 < time_ns <= LATEST_NS), 0),
            record.event_name,
            self.plain(record.body),
            record.severity_text or _SEVERITIES.get(record.severity_number),
            self.mapping(record.attributes),
        )
        return RawLog(self.id(record.trace_id, 32), self.id(record.span_id, 16), event)


def _time(time_ns: int) -> int:
    """Checked here, and not by the decoder, so that a bad time costs only its own span."""
    if not 0 <= time_ns <= LATEST_NS:
        raise ValueError(f"the time {time_ns!s:.40} is not in nanoseconds since 1970")
    return time_ns


def _id(text: str | None, digits: int) -> str:
    # Protobuf's own JSON writes bytes as base64, where 8 or 16 of them always need padding.
    if text and text.endswith("="):
        try:
            text = base64.b64decode(text, altchars="-_", validate=True).hex()
        except ValueError:
            raise ValueError(f"the id {text[:80]!r} is neither hex nor base64") from None
    return usual_id(text, digits)


def _mapping(pairs: list[Pair] | None) -> dict[str, Any]:
    return {pair.key: _plain(pair.value) for pair in pairs or ()}


def _plain(value: Value | None) -> Any:
    if value is None:
        return None
    if value.string_value is not None:
        return value.string_value
    if value.int_value is not None:
        return value.int_value
    if value.bool_value is not None:
        return value.bool_value
    if value.double_value is not None:
        return plain_float(value.double_value)
    if value.array_value is not None:
        return [_plain(item) for item in value.array_value.values or ()]
    if value.kvlist_value is not None:
        return _mapping(value.kvlist_value.values)
    return value.bytes_value


JSON = Encoding(_id, _mapping, _plain)
