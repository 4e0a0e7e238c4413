"""What the trace layer's adapters need of the engine. It is no promise to users."""

from collections.abc import Callable

from ._calls import Begin, Call, CallRecorder, Inside
from ._checks import MAX_TIME_NS
from ._content import plain_content
from ._current import (
    check_tasks,
    current,
    current_step,
    defer_steps,
    follow_spans,
    leave_runs,
    rejoin_runs,
    runs_left,
    working_step,
)
from ._declared import Declared, FunctionCall, Tracer, tracers
from ._idle import IdleEnding
from ._names import (
    CONTENT_CUT,
    CONTENT_FIELDS,
    CONTENT_SHED,
    CONVERTED_FROM,
    DROPPED_KEYS,
    DROPPED_WAITS,
    FUNCTION_NAME,
    HIDDEN_SPANS,
    INTERRUPT,
    IS_TASK,
    MAP_CONCURRENCY,
    MAP_FAILED,
    MAP_ITEMS,
    MIRRORS_SPAN,
    ROUTER_CHOICES,
    SECRET,
    SESSION_ID,
    TOOL_INFERRED,
    UNPLACED_CALLS,
    UNWIRED_ACTION,
    USER_ID,
)
from ._observers import call_unobserved, logger, subscriptions
from ._open_step import WayBack, begin_step, leave, restore_current
from ._plain import CUT, plain_error, plain_text
from ._quotes import without_quoted_input
from ._run import finish_runs, keep_all_content, set_watcher, tag_all_runs
from ._signals import reraise_if_from_signal
from ._state import State, read_traceparent, read_tracestate
from ._step import Ids, RunningStep
from ._values import capture_value, named_arguments

__all__ = [
    "CONTENT_CUT",
    "CONTENT_FIELDS",
    "CONTENT_SHED",
    "CONVERTED_FROM",
    "CUT",
    "DROPPED_KEYS",
    "DROPPED_WAITS",
    "FUNCTION_NAME",
    "HIDDEN_SPANS",
    "INTERRUPT",
    "IS_TASK",
    "MAP_CONCURRENCY",
    "MAP_FAILED",
    "MAP_ITEMS",
    "MAX_TIME_NS",
    "MIRRORS_SPAN",
    "ROUTER_CHOICES",
    "SECRET",
    "SESSION_ID",
    "TOOL_INFERRED",
    "UNPLACED_CALLS",
    "UNWIRED_ACTION",
    "USER_ID",
    "Begin",
    "Call",
    "CallRecorder",
    "Declared",
    "FunctionCall",
    "IdleEnding",
    "Ids",
    "Inside",
    "RunningStep",
    "Tracer",
    "asks_for_content",
    "begin_step",
    "call_unobserved",
    "capture_value",
    "check_tasks",
    "continue_trace",
    "current_step",
    "defer_steps",
    "finish_runs",
    "follow_spans",
    "keep_all_content",
    "leave",
    "leave_runs",
    "logger",
    "make_current",
    "named_arguments",
    "open_root",
    "plain_content",
    "plain_error",
    "plain_text",
    "read_traceparent",
    "rejoin_runs",
    "reraise_if_from_signal",
    "restore_current",
    "runs_left",
    "set_watcher",
    "tag_all_runs",
    "tracers",
    "without_quoted_input",
    "working_step",
]

make_current: Callable[[RunningStep | None], WayBack] = current.set


def asks_for_content(observer: object) -> bool:
    return id(observer) in subscriptions.observers.content_readers


def continue_trace(
    state: State, trace_id: str | None, traceparent: str | None, tracestate: str | None = None
) -> None:
    """Give a new State the ids of another tracer, unless the program chose its id."""
    if trace_id is not None and state._trace.id_is_random:
        state._trace.id, state._trace.traceparent = trace_id, traceparent
        state._trace.tracestate = traceparent and read_tracestate(tracestate)
        state._trace.id_is_random = False


def open_root(state: State, run_id: str) -> RunningStep | None:
    """The root of that run, unless the run has ended."""
    run = state._trace.runs.get(run_id)
    return None if run is None else run.root
