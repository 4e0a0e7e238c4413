"""A tracer whose spans only become steps. It has no limits, sampler or exporter.

It serves an app that has set no provider.
"""

from collections.abc import Iterator, Mapping
from time import time_ns
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags
from opentelemetry.util._decorator import _agnosticcontextmanager

from ..._schema.ids import otel_trace_id, span_id
from .steps import SpanStep


class PrivateContext(SpanContext):
    """Ids that the app's tracing does not know. They must reach no header, and no span of its."""


def without_private_span(context: Context | None) -> Context | None:
    if isinstance(trace.get_current_span(context).get_span_context(), PrivateContext):
        return trace.set_span_in_context(trace.INVALID_SPAN, context)
    return context


class SpanEvent(NamedTuple):
    name: str
    attributes: Mapping[str, Any]
    timestamp: int


class PrivateSpan(trace.Span):
    """Has the attributes of the SDK's span that `SpanStep` reads."""

    dropped_attributes = 0
    is_private = True

    def __init__(
        self, name: str, parent: SpanContext, kind: trace.SpanKind, attributes: Any
    ) -> None:
        self.name = name
        self.kind = kind
        self.parent = parent if parent.is_valid and not isinstance(parent, PrivateContext) else None
        self.attributes: dict[str, Any] = dict(attributes or ())
        self.events: list[SpanEvent] = []
        self.links: list[trace.Link] = []
        self.status = Status()
        self._ended = False

    def get_span_context(self) -> SpanContext:
        """Under a span of the app's it is that span's, so that the app's own tree has no gap."""
        if self.parent is not None:
            return self.parent
        if (step := SpanStep.step_of(self)) is None:
            return trace.INVALID_SPAN_CONTEXT
        trace_id = int(otel_trace_id(step.run.trace.id), 16)
        flags = TraceFlags(TraceFlags.SAMPLED)
        return PrivateContext(trace_id, span_id(step.run.id, step.id), False, flags)

    def is_recording(self) -> bool:
        return not self._ended

    def set_attribute(self, key: str, value: Any) -> None:
        self.attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.attributes.update(attributes)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        SpanStep.add_event(self, SpanEvent(name, dict(attributes or ()), timestamp or time_ns()))

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        self.links.append(trace.Link(context))

    def update_name(self, name: str) -> None:
        self.name = name

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if self.status.status_code is not StatusCode.OK:  # which is final, as in the SDK
            self.status = status if isinstance(status, Status) else Status(status, description)

    def record_exception(
        self,
        exception: BaseException,
        attributes: Any = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        SpanStep.record_exception(self, exception)

    def end(self, end_time: int | None = None) -> None:
        self._ended = True
        SpanStep.end(self, end_time)


class PrivateTracer(trace.Tracer):
    def __init__(self, scope: str) -> None:
        self.scope = scope

    def start_span(
        self,
        name: str,
        context: Context | None = None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        attributes: Any = None,
        links: Any = None,
        start_time: int | None = None,
        *_others: Any,
        **_options: Any,
    ) -> trace.Span:
        parent = trace.get_current_span(context).get_span_context()
        span = PrivateSpan(name, parent, kind, attributes)
        span.links += links or ()
        SpanStep.start(span, self.scope, context, start_time)
        return span

    @_agnosticcontextmanager
    def start_as_current_span(
        self,
        name: str,
        context: Context | None = None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        attributes: Any = None,
        links: Any = None,
        start_time: int | None = None,
        record_exception: bool = True,
        set_status_on_exception: bool = True,
        end_on_exit: bool = True,
        **_options: Any,
    ) -> Iterator[trace.Span]:
        span = self.start_span(name, context, kind, attributes, links, start_time)
        with trace.use_span(span, end_on_exit, record_exception, set_status_on_exception):
            yield span
