"""Steps as spans of an application's own tracer, current while they run."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from graphagent import State
from graphagent._adapting import MIRRORS_SPAN, RunningStep, call_unobserved, current_step, open_root
from graphagent_trace._model import Redact, Redactor
from graphagent_trace._schema import (
    HTTP_METHOD,
    ID,
    LIVE_TRACE_ID,
    RUN,
    SCOPE,
    SPAN_ID,
    closing_events,
    error_description,
    event_of_entry,
    header_of,
    hide_credentials,
    linked_waits,
    otel_trace_number,
    span_attributes,
    span_kind,
    span_name,
    step_of,
)

from .._delivery.records import Entry, Metadata
from .._delivery.shared_target import SharedTarget, shared_target

LINKABLE_CHILDREN = 1024
"""How many of a step's ended children can still be linked to. The latest to end are kept."""

# The span that a step last made current. Any other current span is the application's own.
_entered: ContextVar[Span | None] = ContextVar("graphagent.entered", default=None)


class LiveSpans:
    """An observer for an application that has OpenTelemetry set up.

    A run nests under the current span, and the application's spans under the step that made them.
    The provider's ids, sampler, limits and processors apply.

    Args:
        tracer_provider: By default, the global one.
        redact: Rewrites content, errors, logs, and the text in attributes and tags.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, *, redact: Redact | None = None
    ) -> None:
        self._tracer = trace.get_tracer(SCOPE, tracer_provider=tracer_provider)
        self.redactor = Redactor(redact)
        self._provider = (
            tracer_provider or trace.get_tracer_provider()
        )  # held, since its id is used
        self._shared: SharedTarget[LiveSpans] = shared_target((LiveSpans, id(self._provider)))
        self._shared.add(self)
        self._open: dict[tuple[str, int], _OpenSpan] = {}
        # Open steps that `instrument` made of the application's spans, and the steps inside those.
        self._among_apps_spans: set[tuple[str, int]] = set()

    def on_start(self, state: State, metadata: Metadata) -> None:
        if self._shared.is_shared and not self._shared.takes_first(self, metadata):
            return
        run, step_id, parent_id = metadata["run"], metadata["id"], metadata["parent"]
        if MIRRORS_SPAN in metadata or (run, parent_id) in self._among_apps_spans:
            self._among_apps_spans.add((run, step_id))
            self._count_among_apps_spans(run)
            if MIRRORS_SPAN in metadata:  # the application has that span already
                return
        parent = self._open.get((run, parent_id))
        attributes = metadata.get("attributes", {})
        start_span = partial(
            self._tracer.start_span,
            span_name(hide_credentials(metadata["node"]), parent_id),
            self._parent_context(parent, metadata),
            kind=SpanKind[span_kind(attributes).upper()],
            links=self._links(parent, metadata) or None,
            start_time=metadata["start_ns"],
        )
        opened = self._open[run, step_id] = _OpenSpan(start_span, parent)
        if (
            parent_id is not None
            and HTTP_METHOD in attributes
            and span_kind(attributes) == "client"
        ):
            return  # the application's HTTP instrumentation may yet make a span of this request
        span = opened.span
        if parent_id is None and (root_step := open_root(state, run)):
            _note_trace_id(root_step, span.get_span_context(), metadata["trace_id"])
        step = current_step()
        if step is None or step.id != step_id or step.run.id != run:
            return  # it came from `start_step`, which changes nothing that is current
        if step.generator is None:
            opened.enter()
        else:
            opened.enter_in_generator(self._span_of_current_step)

    def on_entry(self, state: State, entry: Entry) -> None:
        metadata = entry[2]
        if metadata["kind"] == "log":
            self._add_log(entry)
            return
        key = metadata["run"], metadata["id"]
        self._shared.recorders.pop(key, None)
        in_run = key not in self._among_apps_spans
        self._among_apps_spans.discard(key)
        if ended := self._open.pop(key, None):
            if not ended.has_started and SPAN_ID in metadata.get("attributes", ()):
                if in_run:
                    self._count_among_apps_spans(metadata["run"])
                return
            ended.leave(metadata["id"])
            if ended.span.is_recording():
                self._end(ended, metadata, state.trace_id, in_run)

    def _count_among_apps_spans(self, run: str) -> None:
        if root := self._open.get((run, 0)):
            root.steps_among_apps_spans += 1

    def _redacted(self, fields: Mapping[str, Any]) -> Metadata:
        return call_unobserved(self.redactor.changes, fields)

    def _add_log(self, entry: Entry) -> None:
        run, made_in = entry[2]["run"], entry[2]["parent"]
        carrier_id = made_in if (run, made_in) in self._open else 0
        carrier = self._open.get((run, carrier_id))
        if carrier is not None and carrier.span.is_recording():
            event = event_of_entry(entry, carrier_id, self._redacted)
            carrier.span.add_event(event.name, event.attributes, event.time_ns)

    def _end(self, ended: _OpenSpan, metadata: Metadata, trace_id: str, in_run: bool) -> None:
        metadata = metadata | self._redacted(metadata)
        step, span = step_of(metadata), ended.span
        run = header_of(metadata, trace_id, metadata.get("tracestate"))
        if run.step_count is not None:
            run.step_count -= ended.steps_among_apps_spans
        attributes = span_attributes(run, step)
        if not in_run:  # a reader is to place it by its parent span, as it does the application's
            del attributes[RUN], attributes[ID]
        span.set_attributes(attributes)
        for event in closing_events(run, step, step.end_ns or 0):
            span.add_event(event.name, event.attributes, event.time_ns)
        for awaited in linked_waits(step):
            if address := self._address(run.id, awaited, ended.parent):
                span.add_link(address)
        if (description := error_description(step)) is not None:
            span.set_status(Status(StatusCode.ERROR, description or None))
        span.end(step.end_ns)

    def _parent_context(self, parent: _OpenSpan | None, metadata: Metadata) -> context.Context:
        """The parent's span, unless the application has opened one of its own inside that."""
        now = context.get_current()
        if parent is not None and now is parent.inside:
            return now
        current = trace.get_current_span(now)
        if parent is not None:
            entered = _entered.get()
            is_apps = current is not entered and current.get_span_context().is_valid
            if is_apps and parent.is_entered_as(entered):
                return now
            return trace.set_span_in_context(parent.span, now)
        run, parent_id = metadata["run"], metadata["parent"]
        if parent_id is not None:
            # The parent has ended, or else it is the application's span, or one we never saw.
            address = self._address(run, parent_id, self._open.get((run, 0)))
            return trace.set_span_in_context(NonRecordingSpan(address), now) if address else now
        if current.get_span_context().is_valid:
            return now
        headers = {key: metadata[key] for key in ("traceparent", "tracestate") if key in metadata}
        return TraceContextTextMapPropagator().extract(headers, now) if headers else now

    def _links(self, parent: _OpenSpan | None, metadata: Metadata) -> list[Link]:
        run, causes = metadata["run"], metadata["after"]
        if caller := metadata.get("caller"):
            run, causes = caller["run"], (caller["id"],)
        return [Link(found) for cause in causes if (found := self._address(run, cause, parent))]

    def _address(self, run: str, step_id: int, near: _OpenSpan | None) -> SpanContext | None:
        """The span of an open step, or of one that ended in ``near`` or a step around that."""
        while near is not None:
            if step_id in near.ended_children:
                return near.ended_children[step_id]
            near = near.parent
        found = self._open.get((run, step_id))
        return None if found is None else found.span.get_span_context()

    def _span_of_current_step(self) -> Span | None:
        """The span of the generator's block that the caller is in, if it is in one."""
        step = current_step()
        if step is None or step.generator is None:
            return None
        found = self._open.get((step.run.id, step.id))
        return None if found is None else found.span


class _OpenSpan:
    """A step's span, and the way back to the context that was current before it."""

    steps_among_apps_spans = 0
    inside: context.Context | None = None
    _token: Any = None
    _stand_in: _GeneratorSpan | None = None
    _span: Span | None = None

    def __init__(self, start_span: Callable[[], Span], parent: _OpenSpan | None) -> None:
        self._start_span = start_span
        self.parent = parent
        self.ended_children: OrderedDict[int, SpanContext] = OrderedDict()

    @property
    def span(self) -> Span:
        """It is started when it is first needed, with its step's time and context."""
        if self._span is None:
            self._span = self._start_span()
        return self._span

    @property
    def has_started(self) -> bool:
        return self._span is not None

    def is_entered_as(self, span: object) -> bool:
        """Whether a context that was made for ``span`` lies inside this step."""
        return span is self.span or (span is not None and span is self._stand_in)

    def enter(self) -> None:
        self.inside = trace.set_span_in_context(self.span)
        self._token = context.attach(self.inside)
        self._entered = _entered.set(self.span)

    def enter_in_generator(self, span_inside: Callable[[], Span | None]) -> None:
        outer = context.get_current()
        if isinstance(earlier := trace.get_current_span(outer), _GeneratorSpan):
            earlier.users += 1  # it stands for every generator's block that shares this context
            self._stand_in = earlier
            return
        self._stand_in = _GeneratorSpan(span_inside, outer)
        context.attach(trace.set_span_in_context(self._stand_in, outer))
        _entered.set(self._stand_in)

    def leave(self, step_id: int) -> None:
        if self.parent is not None:
            siblings = self.parent.ended_children
            siblings[step_id] = self.span.get_span_context()
            if len(siblings) > LINKABLE_CHILDREN:
                siblings.popitem(last=False)
        if self._stand_in is not None:
            self._stand_in.release()
        elif self._token is not None:
            try:
                _entered.reset(self._entered)
            except ValueError:
                # It was closed from another task, where detaching would fail and log an error.
                return
            context.detach(self._token)


class _GeneratorSpan(NonRecordingSpan):
    """Is current in place of the span of a block in a generator.

    A generator shares its context with its consumer, so no one span is right for both. This passes
    each call to the block's span inside the generator, and to the earlier span outside it.
    """

    def __init__(self, span_inside: Callable[[], Span | None], outer: context.Context) -> None:
        self.users = 1
        self._span_inside = span_inside
        self._outer = outer
        self._entered_before = _entered.get()

    def __getattribute__(self, name: str) -> Any:
        if name not in Span.__dict__ or name.startswith("_"):
            return super().__getattribute__(name)
        return getattr(self._span_inside() or trace.get_current_span(self._outer), name)

    def release(self) -> None:
        # Generators end in any order and any context, so there is no token to detach with.
        self.users -= 1
        if not self.users and trace.get_current_span() is self:
            context.attach(self._outer)
            _entered.set(self._entered_before)


def _note_trace_id(root: RunningStep, span: SpanContext, trace_id: str) -> None:
    """Record the provider's trace id with the run, so that a journal can name the same trace."""
    if span.trace_flags.sampled and span.trace_id != otel_trace_number(trace_id):
        root.annotate({LIVE_TRACE_ID: f"{span.trace_id:032x}"})
