"""Packs spans into requests that any collector takes, so that no span costs another its place."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util import BoundedList

from ._records import encode

REQUEST_BYTES = 7 * 2**19  # gRPC's 4 MiB, less room for the resources

_MEASURE_ABOVE_BYTES = 2**16
_PROTOBUF_PER_JSON_BYTE = 5  # the worst is a list of -1: 13 bytes for 3
_SPAN_BYTES = 128
_LINK_OR_EVENT_BYTES = 48


class OnLoss(Protocol):
    def __call__(self, cause: str, *, steps: int = 0, logs: int = 0) -> None: ...


def requests_of(spans: Iterable[ReadableSpan], on_loss: OnLoss) -> Iterator[list[ReadableSpan]]:
    request: list[ReadableSpan] = []
    room = REQUEST_BYTES
    for span in spans:
        try:
            size = _size(span)
        except (TypeError, ValueError) as error:
            on_loss(f"a span cannot be encoded: {error}", steps=1)
            continue
        while size > REQUEST_BYTES and (span.links or span.events):
            span = _halved(span)
            size = _size(span)
        if size > REQUEST_BYTES:
            on_loss(f"the span {span.name[:80]!r} is too large for a request", steps=1)
            continue
        if span.dropped_events:
            on_loss(f"the span {span.name[:80]!r} has too many logs", logs=span.dropped_events)
        if size > room:
            yield request
            request, room = [], REQUEST_BYTES
        request.append(span)
        room -= size
    if request:
        yield request


def _size(span: ReadableSpan) -> int:
    """An upper bound, from JSON, which is far quicker to write. Raises for broken text."""
    events = [(event.name, event.attributes) for event in span.events]
    text = encode((span.name, span.status.description, dict(span.attributes), events))
    size = _SPAN_BYTES + _PROTOBUF_PER_JSON_BYTE * len(text)
    size += _LINK_OR_EVENT_BYTES * (len(span.links) + len(events))
    return size if size < _MEASURE_ABOVE_BYTES else int(encode_spans([span]).ByteSize())


def _halved(span: ReadableSpan) -> ReadableSpan:
    """With the later half of its events, or of its links, which an attribute repeats anyway."""
    events = BoundedList.from_seq(len(span.events), span.events)
    links = BoundedList.from_seq(len(span.links), span.links)
    if len(links) * _LINK_OR_EVENT_BYTES > REQUEST_BYTES // 2 or not events:
        links = BoundedList.from_seq(len(links) // 2, span.links)
    else:
        events = BoundedList.from_seq(len(events) // 2, span.events)
    events.dropped += span.dropped_events
    links.dropped += span.dropped_links
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        span.attributes,
        events,
        links,
        status=span.status,
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
