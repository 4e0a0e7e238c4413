"""Span fields as an OTLP request in protobuf.

Each call into protobuf costs about a microsecond. So what recurs among spans is encoded once, as a
span with only those fields, and merged into each in one call.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status
from opentelemetry.sdk.resources import Resource

from graphagent_trace._schema import (
    AFTER,
    ID,
    KIND,
    PARENT,
    RUN,
    SCOPE,
    TRACE_ID,
    VIA,
    SpanAddress,
    SpanFields,
    with_service,
)

_RECURRING = {TRACE_ID, RUN, ID, KIND, PARENT, VIA}  # small, and the same in many spans
_LOCAL: int = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE: int = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


def protobuf_request(spans: Iterable[SpanFields], resource: Resource) -> bytes:
    """Raises ValueError or TypeError for a span that protobuf cannot hold."""
    request = ExportTraceServiceRequest()
    by_service: dict[str | None, Any] = {}
    for span in spans:
        if span.service not in by_service:
            group = request.resource_spans.add(schema_url=resource.schema_url)
            _fill_pairs(group.resource, with_service(resource.attributes, span.service))
            by_service[span.service] = group.scope_spans.add(scope={"name": SCOPE}).spans
        _fill_span(by_service[span.service].add(), span)
    body: bytes = request.SerializeToString()
    return body


def _fill_span(message: Span, span: SpanFields) -> None:
    ready = [_span_with_constants(span.address.trace_id, span.parent, span.tracestate, span.kind)]
    others: dict[str, Any] = {}
    for key, value in span.attributes.items():
        if not others and (key in _RECURRING or (key == AFTER and len(value) == 1)):
            ready.append(_span_with_attribute(key, value))
        else:
            others[key] = value
    message.MergeFromString(b"".join(ready))
    message.span_id = span.address.span_id.to_bytes(8)
    message.name = span.name
    message.start_time_unix_nano = span.start_ns
    message.end_time_unix_nano = span.end_ns
    if others:
        _fill_pairs(message, others)
    for event in span.events:
        added = message.events.add(time_unix_nano=event.time_ns, name=event.name)
        _fill_pairs(added, event.attributes)
    for address in span.links:
        link = message.links.add()
        link.trace_id = address.trace_id.to_bytes(16)
        link.span_id = address.span_id.to_bytes(8)
        link.flags = _flags(address)
    if span.dropped_events or span.dropped_links:
        message.dropped_events_count = span.dropped_events
        message.dropped_links_count = span.dropped_links
    if span.error is not None:
        message.status.code = Status.STATUS_CODE_ERROR
        message.status.message = span.error


@lru_cache(maxsize=256)
def _span_with_constants(
    trace_id: int, parent: SpanAddress | None, tracestate: str | None, kind: str
) -> bytes:
    """The fields that siblings share."""
    message = Span(
        trace_id=trace_id.to_bytes(16),
        trace_state=tracestate or "",
        parent_span_id=b"" if parent is None else parent.span_id.to_bytes(8),
        kind=Span.SpanKind.Value(f"SPAN_KIND_{kind.upper()}"),
        flags=_flags(parent),
        status=Status(),  # present though empty, as the SDK writes it
    )
    encoded: bytes = message.SerializeToString()
    return encoded


@lru_cache(maxsize=4096)
def _span_with_attribute(key: str, value: Any) -> bytes:
    message = Span()
    _fill_pairs(message, {key: value})
    encoded: bytes = message.SerializeToString()
    return encoded


def _flags(address: SpanAddress | None) -> int:
    return _LOCAL if address is None or address.remote_flags is None else _REMOTE


def _fill_pairs(message: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        _fill_value(message.attributes.add(key=key).value, value)


def _fill_value(message: AnyValue, value: Any) -> None:
    if isinstance(value, str):
        message.string_value = value
    elif isinstance(value, bool):
        message.bool_value = value
    elif isinstance(value, int):
        message.int_value = value
    elif isinstance(value, float):
        message.double_value = value
    else:
        add = message.array_value.values.add
        for item in value:
            _fill_value(add(), item)
