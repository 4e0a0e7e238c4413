"""A live span's step: where it goes, and what it takes from the span as that ends."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ClassVar, ParamSpec
from weakref import WeakKeyDictionary, proxy, ref

from opentelemetry import trace
from opentelemetry.context import Context

from graphagent._adapting import (
    CONTENT_CUT,
    HIDDEN_SPANS,
    MAX_TIME_NS,
    MIRRORS_SPAN,
    RunningStep,
    current_step,
    follow_spans,
    logger,
    plain_error,
    plain_text,
    reraise_if_from_signal,
)

from ..._schema.conventions import EXCEPTION, EXCEPTION_EVENT, SCOPE
from ..._schema.foreign_spans import log_of, span_meaning
from ..._schema.genai import RESPONSE_ID, session_tags
from ..._schema.raw_span import Event, link_to
from ..support.setup import Setup, ignored_scopes
from ..tools.calls import failure_of
from ..tools.spans import begin_tool_span
from ..web.request import current_request, server_spans
from ..wire.reports import Report, is_recorded, note_call, step_holding
from .repeats import (
    HTTP_METHODS,
    is_declared_call,
    is_redundant,
    is_setup,
    others_than_the_calls,
    outgoing_id,
    report_of,
)

P = ParamSpec("P")

_SLOT = "_graphagent_step"  # on the span, so that wrappers of it lead here too
_ABANDONED = "abandoned stream"  # the error that an instrumentation gives a stream that was dropped
_said: set[str] = set()
_requests: WeakKeyDictionary[object, ref[RunningStep]] = WeakKeyDictionary()


def _say_once(text: str, exc_info: bool = False) -> None:
    if text not in _said:
        _said.add(text)
        logger.warning(text, exc_info=exc_info)


def never_raising(function: Callable[P, None]) -> Callable[P, None]:
    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            function(*args, **kwargs)
        except Exception as error:
            reraise_if_from_signal(error)
            _say_once("A span could not be recorded as a step", exc_info=True)

    return guarded


def step_of_current_span() -> RunningStep | None:
    return SpanStep.step_of(trace.get_current_span())


def count_hidden_span() -> None:
    _say_once("The app's OpenTelemetry sampler drops spans, so they are missing from our runs too")
    if (step := current_step()) is not None:
        step.annotate({HIDDEN_SPANS: step.fields.get("attributes", {}).get(HIDDEN_SPANS, 0) + 1})


class SpanStep:
    """Ties a span to its step, or to its report if the wire may record the same call."""

    setup: ClassVar[Setup]

    def __init__(self, target: RunningStep | Report) -> None:
        self._target = target
        self._ended = False
        self._exception_at_start = id(sys.exception())  # clean-up code is not itself cancelled
        # Only from the first span on, since many programs import OpenTelemetry and make none.
        follow_spans(step_of_current_span)

    @staticmethod
    def step_of(span: object) -> RunningStep | None:
        """A span that has no step of its own stands for the step around it."""
        tie: SpanStep | None = getattr(span, _SLOT, None)
        target = None if tie is None else tie._target
        return target.own_step or target.parent if isinstance(target, Report) else target

    @staticmethod
    @never_raising
    def start(span: Any, scope: str, context: Context | None, start_ns: int | None) -> None:
        setup = SpanStep.setup
        if scope == SCOPE or scope.startswith(tuple(ignored_scopes)) or not setup.is_on:
            return
        if _repeats_request(span, scope) or is_redundant(span, scope):
            return
        task, start_ns = _task_serving(span), _valid_time(start_ns)
        parent = _parent_step(context) or _request_served_by(task)
        # The span refers to its tie, and a cycle would delay the end of a span that is dropped.
        weak_span = proxy(span)
        begin = partial(
            setup.begin,
            span.name,
            fields={MIRRORS_SPAN: True},
            continues=lambda: _trace_of(weak_span, context),
        )
        if report := report_of(span, scope, setup, parent, start_ns, begin):
            setattr(span, _SLOT, SpanStep(report))
            return
        parent = step_holding(parent)
        if tool := begin_tool_span(setup, span, parent, start_ns=start_ns, **begin.keywords):
            tie = SpanStep(tool.step)
            tie._ended = not tool.owns_step  # whoever made that step ends it
            setattr(span, _SLOT, tie)
            return
        # Making an agent is no task, so it opens a run only if something is recorded inside it.
        on_first_use = (lambda: None) if is_setup(span) else None
        step = begin(parent=parent, start_ns=start_ns, outlasts=True, on_first_use=on_first_use)
        setattr(span, _SLOT, SpanStep(step))
        if _is_server_span(span):
            server_spans.add(step)
        if task is not None:
            _requests[task] = ref(step)

    @staticmethod
    @never_raising
    def add_event(span: Any, event: Any) -> None:
        """Only what the end needs is kept, so that a long-lived span does not grow."""
        log = None if event.name == EXCEPTION_EVENT else log_of(_event(event))
        tie: SpanStep | None = getattr(span, _SLOT, None)
        if log is None or (tie is not None and isinstance(tie._target, Report)):
            span.events.append(event)
        elif (step := SpanStep.step_of(span)) is not None:
            _log(step, log)

    @staticmethod
    def record_exception(span: Any, exception: BaseException) -> None:
        parts = plain_error(exception).items()
        span.add_event(EXCEPTION_EVENT, {EXCEPTION[part]: text for part, text in parts})

    @staticmethod
    @never_raising
    def end(span: Any, end_ns: int | None) -> None:
        tie: SpanStep | None = getattr(span, _SLOT, None)
        if tie is None or tie._ended:
            return
        tie._ended = True
        if (step := tie._step_to_end(span)) is None:
            return
        error = None
        try:
            error = _copy(span, step)
        finally:
            tie._end_step(span, step, error, _valid_time(end_ns))

    def _step_to_end(self, span: Any) -> RunningStep | None:
        report = self._target
        if not isinstance(report, Report):
            return report
        try:
            if report.seen_as is None or report.own_step is not None:
                return report.step()
            _add_to_the_call(span, report.seen_as)
            return None
        finally:
            report.close()

    def _end_step(
        self, span: Any, step: RunningStep, error: dict[str, str] | None, end_ns: int | None
    ) -> None:
        passing = sys.exception()
        step.rename(span.name)
        step.fields.pop(MIRRORS_SPAN, None)
        if id(passing) == self._exception_at_start:
            passing = None
        failed = span.status.status_code is trace.StatusCode.ERROR
        if passing is not None and (failed or not isinstance(passing, Exception)):
            step.finish(error=passing, end_ns=end_ns)
        elif failed and span.status.description == _ABANDONED:
            step.end("CANCELLED", False, None, end_ns)
        elif not failed and (failure := failure_of(step)):
            step.finish(error=failure, end_ns=end_ns)
        else:
            step.end("ERR" if failed else "OK", not failed, error, end_ns)


def _copy(span: Any, step: RunningStep) -> dict[str, str] | None:
    """Give the step what its span says, and return the span's error."""
    attributes, status, wants_content = dict(span.attributes), span.status, step.wants_content
    if is_declared_call(attributes) and is_recorded(step, attributes.get(RESPONSE_ID)):
        note_call(step)
        step.tag(session_tags(attributes))
        attributes, wants_content = others_than_the_calls(attributes), False
    failed = status.status_code is trace.StatusCode.ERROR
    meaning = span_meaning(
        attributes,
        list(map(_event, span.events)),
        kind=None if span.kind is trace.SpanKind.INTERNAL else span.kind.name.lower(),
        links=[_link(link.context) for link in span.links if link.context.is_valid],
        failure=(status.description or "") if failed else None,
        end_ns=step.run.now_ns(),
        content=wants_content,
    )
    step.capture_if_asked(input=meaning.input, output=meaning.output)
    if span.dropped_attributes and meaning.input is not None:
        meaning.attributes[CONTENT_CUT] = True  # by the limits of the app's provider
    step.annotate(meaning.attributes | outgoing_id(span) | step.fields.get("attributes", {}))
    step.tag(meaning.tags)
    for log in meaning.logs:
        _log(step, log)
    return meaning.error and {part: plain_text(text) for part, text in meaning.error.items()}


def _add_to_the_call(span: Any, step: RunningStep) -> None:
    """The wire's step has most likely ended, so what the app added to its span since is logged."""
    step.tag(session_tags(span.attributes))
    for event in span.events:
        if event.name != EXCEPTION_EVENT and (log := log_of(_event(event))):
            _log(step, log)
    known = step.fields.get("attributes", {})
    added = others_than_the_calls(span.attributes).items()
    if late := {name: value for name, value in added if name not in known}:
        step.log(span.name, late)


def _parent_step(context: Context | None) -> RunningStep | None:
    """The step of the span's own parent, unless a node or a block lies between the two."""
    current = current_step()
    if context is None:
        return current
    named = SpanStep.step_of(trace.get_current_span(context))
    if current is None or not current.is_open or MIRRORS_SPAN in current.fields:
        return named
    return current if named is None or current.is_inside(named) else named


def _is_server_span(span: Any) -> bool:
    return span.kind is trace.SpanKind.SERVER and not HTTP_METHODS.isdisjoint(span.attributes)


def _repeats_request(span: Any, scope: str) -> bool:
    request = current_request()
    if request is None or not request.is_described_by(scope, _is_server_span(span)):
        return False
    if span.kind is trace.SpanKind.SERVER and (ids := span.get_span_context()).is_valid:
        request.share_trace(f"{ids.trace_id:032x}")
    return True


def _task_serving(span: Any) -> object:
    """If this is the span of an HTTP request, its task. An ASGI server makes one for each."""
    if not _is_server_span(span):
        return None
    return asyncio._get_running_loop() and asyncio.current_task()


def _request_served_by(task: object) -> RunningStep | None:
    """A middleware and a framework may each start a trace for one request, which is one run."""
    step = _requests[task]() if task is not None and task in _requests else None
    return step if step is not None and step.is_open else None


def _trace_of(span: Any, context: Context | None) -> tuple[str | None, str | None]:
    """The trace id for a run that the span opens, and the header of its remote parent."""
    if SpanStep.step_of(trace.get_current_span(context)) is not None:
        return None, None  # its parent's run has ended or was left, and may be another user's
    ids = span.get_span_context()
    trace_id = f"{ids.trace_id:032x}" if ids.is_valid else None
    if span.parent is None or not span.parent.is_remote:
        return trace_id, None
    return trace_id, f"00-{trace_id}-{span.parent.span_id:016x}-{span.parent.trace_flags:02x}"


def _event(event: Any) -> Event:
    return Event(event.timestamp, event.name, dict(event.attributes or ()))


def _link(context: trace.SpanContext) -> str:
    return link_to(f"{context.trace_id:032x}", f"{context.span_id:016x}")


def _log(step: RunningStep, log: Event) -> None:
    step.log(log.name, log.attributes, _valid_time(log.time_ns))


def _valid_time(time_ns: object) -> int | None:
    return time_ns if type(time_ns) is int and 0 <= time_ns <= MAX_TIME_NS else None
