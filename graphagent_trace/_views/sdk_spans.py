"""Span fields as the SDK's ``ReadableSpan``, which any span exporter takes."""

from collections.abc import Iterable
from functools import cache, cached_property, partial

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    Link,
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    TraceState,
)

from graphagent import State

from .._model.assembly import as_run
from .._model.run import Run
from .._schema.conventions import SCOPE, with_service
from .._schema.spans import SpanAddress, SpanFields
from .span_fields import run_spans

_SCOPE = InstrumentationScope(SCOPE)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)  # without it, span processors ignore a span
_UNSET = Status(StatusCode.UNSET)


def to_spans(run: Run | State, *, resource: Resource | None = None) -> list[ReadableSpan]:
    """A span for each of ``run.steps``, in that order, ready for any span exporter.

    An unfinished step's span ends at the run's last known moment.

    Args:
        resource: What the spans say of their program. A step's own ``service`` wins.
    """
    return readable_spans(run_spans(as_run(run)), resource or Resource.get_empty())


def readable_spans(spans: Iterable[SpanFields], resource: Resource) -> list[ReadableSpan]:
    resource_of = cache(partial(_resource, resource))
    return [_readable(span, resource_of(span.service)) for span in spans]


def _readable(span: SpanFields, resource: Resource) -> ReadableSpan:
    state = TraceState.from_header([span.tracestate]) if span.tracestate else None
    events = [Event(event.name, event.attributes, event.time_ns) for event in span.events]
    links = [Link(_context(link)) for link in span.links]
    return ReadableSpan(
        span.name,
        _context(span.address, state),
        None if span.parent is None else _context(span.parent, state),
        resource,
        span.attributes,
        _with_dropped(events, span.dropped_events) if span.dropped_events else events,
        _with_dropped(links, span.dropped_links) if span.dropped_links else links,
        kind=SpanKind[span.kind.upper()],
        status=_UNSET if span.error is None else Status(StatusCode.ERROR, span.error or None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=_SCOPE,
    )


def _context(address: SpanAddress, state: TraceState | None = None) -> SpanContext:
    remote = address.remote_flags is not None
    flags = TraceFlags(address.remote_flags or 0) if remote else _SAMPLED
    return SpanContext(address.trace_id, address.span_id, remote, flags, state)


def _with_dropped(kept: list[Event] | list[Link], dropped: int) -> BoundedList:  # type: ignore[type-arg]
    """A ReadableSpan learns how many were dropped only from a list of this type."""
    bounded = BoundedList.from_seq(None, kept)
    bounded.dropped = dropped
    return bounded


def _resource(base: Resource, service: str | None) -> Resource:
    return _HashedOnce(with_service(base.attributes, service), base.schema_url)


class _HashedOnce(Resource):
    """The OTLP encoder hashes every span's resource, and Resource does that by writing JSON."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash
