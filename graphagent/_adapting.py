"""What the trace layer's adapters need of the engine. It is no promise to users."""

from collections.abc import Callable

from ._checks import MAX_TIME_NS
from ._content import plain_content
from ._current import (
    check_tasks,
    current,
    current_step,
    follow_spans,
    leave_runs,
    rejoin_runs,
    runs_left,
)
from ._names import (
    CONTENT_CUT,
    CONTENT_FIELDS,
    CONTENT_SHED,
    DROPPED_KEYS,
    DROPPED_WAITS,
    HIDDEN_SPANS,
    INTERRUPT,
    MAP_CONCURRENCY,
    MAP_FAILED,
    MAP_ITEMS,
    MIRRORS_SPAN,
    ROUTER_CHOICES,
    SECRET,
    SESSION_ID,
    UNPLACED_CALLS,
    UNWIRED_ACTION,
    USER_ID,
)
from ._observers import Metadata, call_unobserved, logger, subscriptions
from ._open_step import WayBack, begin, leave, restore_current
from ._plain import plain_error, plain_text
from ._quotes import without_quoted_input
from ._run import finish_runs, keep_all_content, set_watcher, tag_all_runs
from ._signals import reraise_if_from_signal
from ._state import State, read_traceparent, read_tracestate
from ._step import Ids, RunningStep, make_label

__all__ = [
    "CONTENT_CUT",
    "CONTENT_FIELDS",
    "CONTENT_SHED",
    "DROPPED_KEYS",
    "DROPPED_WAITS",
    "HIDDEN_SPANS",
    "INTERRUPT",
    "MAP_CONCURRENCY",
    "MAP_FAILED",
    "MAP_ITEMS",
    "MAX_TIME_NS",
    "MIRRORS_SPAN",
    "ROUTER_CHOICES",
    "SECRET",
    "SESSION_ID",
    "UNPLACED_CALLS",
    "UNWIRED_ACTION",
    "USER_ID",
    "Ids",
    "RunningStep",
    "asks_for_content",
    "begin_step",
    "call_unobserved",
    "check_tasks",
    "continue_trace",
    "current_step",
    "finish_runs",
    "follow_spans",
    "keep_all_content",
    "leave",
    "leave_runs",
    "logger",
    "make_current",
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
    "without_quoted_input",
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


def begin_step(
    name: str,
    parent: RunningStep | None,
    new_state: Callable[[], State],
    *,
    kind: str = "step",
    after: Ids | None = None,
    via: str | None = None,
    attempt: int = 1,
    start_ns: int | None = None,
    caller: Metadata | None = None,
    fields: Metadata | None = None,
    outlasts: bool = False,
    becomes_current: bool = False,
    on_first_use: Callable[[], None] | None = None,
) -> RunningStep:
    """Start a step in ``parent``. If that cannot take it, start a run on ``new_state()``.

    Args:
        after: None leaves the causes to the run's watcher.
        caller: The address to record if this step starts a run, in place of ``parent``'s.
        fields: More keys for its metadata.
        outlasts: Whether it stays open when its parent ends, and may start after that.
    """
    fields = dict(fields or ())
    if parent is not None and (not parent.run.is_open or parent.run.id in runs_left()):
        parent = parent if parent.run.inherited else None
    if parent is not None and (parent.run.is_open if outlasts else parent.is_open):
        state = parent.state
    else:
        state = new_state()
        if caller is not None:
            fields["caller"] = caller
    trace = state._trace
    return begin(
        trace,
        state,
        make_label(kind, plain_text(name) or "(unnamed)"),
        fields,
        caller=parent,
        parent=parent if parent is not None and parent.run.trace is trace else None,
        after=after,
        via=via,
        attempt=attempt,
        start_ns=start_ns,
        outlasts=outlasts,
        becomes_current=becomes_current,
        on_first_use=on_first_use,
    )
