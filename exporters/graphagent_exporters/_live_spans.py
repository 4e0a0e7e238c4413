"""Steps as spans of an application's own tracer, current while they run."""

from contextvars import ContextVar

from opentelemetry import context, trace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Link, Span, SpanContext, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from graphagent import State
from graphagent_trace import Run, to_spans

from ._records import Entry, Metadata
from ._redaction import Redact, Redactor

_STEP_SPAN = context.create_key("graphagent.step_span")
_entered: ContextVar[None] = ContextVar("graphagent.entered")


class _OpenSpan:
    """A step's span, which is current from this object's creation until `leave`."""

    def __init__(self, span: Span, metadata: Metadata) -> None:
        self.span = span
        self.metadata = metadata
        self.children: dict[int, SpanContext] = {}  # for their siblings' links
        inside = context.set_value(_STEP_SPAN, span, trace.set_span_in_context(span))
        self._token = context.attach(inside)
        self._entered = _entered.set(None)

    def leave(self) -> None:
        try:
            _entered.reset(self._entered)
        except ValueError:
            # It was closed from another task, where detaching would fail and log an error.
            return
        context.detach(self._token)


class LiveSpans:
    """An observer for an application that has OpenTelemetry set up.

    A run nests under the current span, and the application's spans under the step that made them.
    The provider's ids, sampler, limits and processors apply.

    Args:
        tracer_provider: By default, the global one.
        redact: Rewrites error messages and stacks, logs, and the text in attributes and tags.
    """

    def __init__(
        self, tracer_provider: TracerProvider | None = None, *, redact: Redact | None = None
    ) -> None:
        self._tracer = trace.get_tracer("graphagent", tracer_provider=tracer_provider)
        self._redactor = None if redact is None else Redactor(redact)
        self._open: dict[tuple[str, int], _OpenSpan] = {}

    def on_start(self, state: State, metadata: Metadata) -> None:
        run, step = metadata["run"], metadata["id"]
        parent = self._open.get((run, metadata["parent"]))
        name = metadata["node"] if step else to_spans(Run.from_entries([], [metadata])[0])[0].name
        span = self._tracer.start_span(
            name,
            _parent_context(parent, metadata),
            links=[Link(cause) for cause in self._causes(parent, metadata)],
            start_time=metadata["start_ns"],
        )
        if parent is not None:
            parent.children[step] = span.get_span_context()
        self._open[run, step] = _OpenSpan(span, metadata)

    def on_entry(self, state: State, entry: Entry) -> None:
        metadata = entry[2]
        run = metadata["run"]
        if metadata["kind"] == "log":
            carrier = self._open.get((run, metadata["parent"])) or self._open.get((run, 0))
            if carrier is not None and carrier.span.is_recording():
                _add_events(carrier.span, self._model(state, entry, carrier.metadata))
            return
        ended = self._open.pop((run, metadata["id"]))
        ended.leave()
        if ended.span.is_recording():
            model = self._model(state, entry)
            ended.span.set_attributes(model.attributes)
            _add_events(ended.span, model)
            if not model.status.is_unset:
                ended.span.set_status(model.status)
            ended.span.end(model.end_time)

    def _causes(self, parent: _OpenSpan | None, metadata: Metadata) -> list[SpanContext]:
        if parent is not None:
            return [parent.children[i] for i in metadata["after"] if i in parent.children]
        caller = metadata.get("caller")
        calling = None if caller is None else self._open.get((caller["run"], caller["id"]))
        return [] if calling is None else [calling.span.get_span_context()]

    def _model(self, state: State, entry: Entry, *open_steps: Metadata) -> ReadableSpan:
        """The span that any other export makes of this one step or log."""
        [run] = Run.from_entries([entry], open_steps, trace_id=state.trace_id)
        run = run if self._redactor is None else self._redactor.run(run)
        return to_spans(run, step_count=entry[2].get("step_count"))[-1]


def _parent_context(parent: _OpenSpan | None, metadata: Metadata) -> context.Context | None:
    """None stands for the current span, which may be one that the application opened in a step."""
    current = trace.get_current_span()
    valid = current.get_span_context().is_valid
    if parent is not None and (not valid or current is context.get_value(_STEP_SPAN)):
        # An abandoned generator can leave the span of the wrong step current.
        return trace.set_span_in_context(parent.span)
    if not valid and "traceparent" in metadata:
        header = {"traceparent": metadata["traceparent"]}
        return TraceContextTextMapPropagator().extract(header, context.get_current())
    return None


def _add_events(span: Span, model: ReadableSpan) -> None:
    for event in model.events:
        span.add_event(event.name, event.attributes, event.timestamp)
