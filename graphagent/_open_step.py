"""Steps that users' code opens: a ``flow.run``, a ``state.step`` block, or a `start_step`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import Token
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, Self

from ._checks import check_count, check_name, check_time
from ._current import GeneratorTie, current, generator_entering, runs_left, working_step
from ._keys import running_task
from ._observers import NOBODY, Metadata, Observers, subscriptions
from ._plain import plain_log, plain_text
from ._run import OpenRun
from ._step import Ids, Label, RunningStep, make_label, new_step
from ._trace import Trace

if TYPE_CHECKING:
    from ._state import State

REASONS = ("next", "success", "failure", "loop", "retry", "route")
_NOT_GIVEN: Any = object()

WayBack = Token[RunningStep | None]
"""Makes current again the step that was current before."""


def innermost(trace: Trace, step: RunningStep | None) -> RunningStep | None:
    """``step`` if it belongs to ``trace``, or else the nearest of its callers that does."""
    while step is not None and step.run.trace is not trace:
        step = step.run.caller
    return step


def begin(
    trace: Trace,
    state: object,
    label: Label,
    fields: Metadata,
    *,
    caller: RunningStep | None,
    parent: RunningStep | None = None,
    observers: Observers = NOBODY,
    after: Ids | None = None,
    via: str | None = None,
    attempt: int = 1,
    start_ns: int | None = None,
    outlasts: bool = False,
    becomes_current: bool = False,
    generator: FrameType | None = None,
    on_first_use: Callable[[], None] | None = None,
) -> RunningStep:
    """Start a step in ``parent``, or in the step of ``trace`` around ``caller``, or as a new run.

    Args:
        after: None leaves the causes to the run's watcher.
        outlasts: Whether it stays open when its parent ends.
        generator: The frame of the generator in which it is a block.
        on_first_use: For a new run; see `OpenRun`.
    """
    if trace.track_keys:
        fields["task"] = running_task()
    with trace.lock:
        if parent is None or not (parent.run.is_open if outlasts else parent.is_open):
            caller = parent or caller
            parent = innermost(trace, caller)
            parent = parent if parent is not None and parent.is_open else None
        if parent is None:
            step = _new_root(trace, state, label, fields, caller, observers)
            step.run.on_first_use = on_first_use
        else:
            # While a generator awaits, a task of its consumer's looks like one of its own.
            in_doubt = parent.generator is not None and not parent.generator.is_running()
            outlasts = outlasts or in_doubt
            holder = parent.run if outlasts else parent
            step = new_step(parent.run, holder, parent, label, after or (), via, attempt)
            step.prepare(parent.observers | observers, fields)
            step.state, step.outlasts = state, outlasts
            step.causes_given = after is not None
            step.check_causes()
        if start_ns is not None:
            step.start_ns = start_ns
        if generator is not None:
            step.generator = GeneratorTie(step, generator)
        if becomes_current:
            current.set(step)
        try:
            step.announce()
        except BaseException as interruption:  # such as Ctrl-C; nobody else can end this step
            step.finish(error=interruption)
            if step.generator is not None:
                step.generator.release(step)
            elif becomes_current:
                current.set(caller)
            raise
    return step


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
    generator: FrameType | None = None,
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
        generator=generator,
        on_first_use=on_first_use,
    )


def _new_root(
    trace: Trace,
    state: object,
    label: Label,
    fields: Metadata,
    caller: RunningStep | None,
    observers: Observers,
) -> RunningStep:
    if caller is not None and not caller.run.is_open:
        if caller.run.trace is not trace:
            caller = None  # a worker or a forked process goes on to serve other requests
        elif caller.run.inherited:
            observers |= caller.observers
    if caller is not None and caller.run.becomes_caller_of(trace):
        fields.setdefault("caller", caller.address())
    run = OpenRun(trace, caller, subscriptions.observers | observers, state)
    if run.observers.content_readers or run.keeps_content:
        trace.watches_data = True
    run.root = new_step(run, run, None, label, (), None, 1)
    run.root.prepare(run.observers, fields)
    return run.root


def leave(
    step: RunningStep, way_back: WayBack, result: object, error: BaseException | None
) -> None:
    """End a step that was made current, and make the outer one current again."""
    # A coroutine may be finalized long after its step was closed, in the midst of another.
    restore = step.is_open or ((inner := current.get()) is not None and inner.is_inside(step))
    try:
        if isinstance(error, GeneratorExit):
            step.run.trace.without_deadlock(step.end, "CANCELLED", False)
        else:
            step.finish(result, error)
    finally:
        if step.generator is not None:
            step.generator.release(step)
        elif restore or step.has_follow_up:
            restore_current(way_back)


def restore_current(way_back: Token[Any]) -> None:
    try:  # noqa: SIM105
        way_back.var.reset(way_back)
    except (ValueError, RuntimeError):  # we are in another context, which never changed
        pass


class CurrentStep:
    """What `current` gives: a way to add to a step. With no step, it takes all and does nothing."""

    def __init__(self, running: RunningStep | None) -> None:
        self._running = running

    @property
    def trace_id(self) -> str | None:
        return None if self._running is None else self._running.run.trace.id

    @property
    def tags(self) -> dict[str, Any]:
        """Labels for this step's run, which has those that stand when it ends."""
        return {} if self._running is None else self._running.run.tags

    def annotate(self, mapping: Mapping[str, object] | None = None, **attributes: object) -> None:
        """Add attributes to this step. No value can make this raise."""
        if step := self._target():
            annotate(step.run.trace, step, mapping, attributes)

    def log(self, entry: object, metadata: Mapping[str, object] | None = None) -> None:
        """Add a custom entry under this step. No value can make this raise."""
        if step := self._target():
            log(step.run.trace, step.state, step, entry, metadata)

    def capture(self, *, input: object = None, output: object = None) -> None:
        """Record what went into this step, or what came out. No value can make this raise."""
        if step := self._target():
            capture(step.run.trace, step, input, output)

    def _target(self) -> RunningStep | None:
        return self._running


class OpenStep(CurrentStep):
    """A step that the program opened. Its methods work from any task or thread.

    `step`, `State.step` and `State.start_step` make these.

    Attributes:
        id: The step's id, from its start on, for a later step's ``after``.
        result: What to record if nothing goes wrong: True, False or an action's name.
    """

    id: int
    _running: RunningStep | None = None
    _outer: RunningStep | None = None
    _way_back: WayBack | None = None
    _is_block = True

    def __init__(
        self,
        trace: Trace,
        state: object,
        name: str,
        after: Iterable[int],
        via: str | None,
        attempt: int,
    ) -> None:
        causes = tuple(dict.fromkeys(after)) if isinstance(after, Iterable) else (None,)
        self._after = tuple(cause for cause in causes if type(cause) is int)
        if len(self._after) < len(causes):
            raise TypeError("after must hold step ids, as in after=[earlier.id]")
        if via is not None and via not in REASONS:
            raise ValueError(f"via must be one of {', '.join(REASONS)}, not {via!r}")
        check_count("attempt", attempt, least=1)
        self._label = make_label("step", check_name("name", name))
        self._trace = trace
        self._state = state
        self._via = None if via is None else plain_text(via)
        self._attempt = min(int(attempt), 2**63 - 1)  # as every format can hold it
        self.result: object = True

    def _begin(self, **options: Any) -> None:
        self._running = begin(
            self._trace,
            self._state,
            self._label,
            {},
            caller=working_step(),
            after=self._after or None,
            via=self._via,
            attempt=self._attempt,
            **options,
        )
        self.id = self._running.id

    def _start_without_context(self, parent: OpenStep | None, start_ns: int | None) -> None:
        if parent is not None and not isinstance(parent, OpenStep):
            raise TypeError(f"parent must be an OpenStep, not {type(parent).__name__}")
        if parent is not None and parent._trace is not self._trace:
            raise ValueError("parent must be a step of this State's trace")
        check_time("start_ns", start_ns)
        self._is_block = False
        self._begin(parent=parent and parent._step, start_ns=start_ns, outlasts=True)

    @property
    def _step(self) -> RunningStep:
        if self._running is None:
            raise RuntimeError("this step has not started: use `with`, or state.start_step")
        return self._running

    def _target(self) -> RunningStep:
        return self._step

    def end(
        self,
        result: object = _NOT_GIVEN,
        *,
        error: BaseException | None = None,
        end_ns: int | None = None,
    ) -> None:
        """End this step, as failed or cancelled if there is an ``error``. Only the first counts."""
        if error is not None and not isinstance(error, BaseException):
            raise TypeError(f"error must be an exception, not {type(error).__name__}")
        check_time("end_ns", end_ns)
        step, result = self._step, self.result if result is _NOT_GIVEN else result
        try:
            step.run.trace.without_deadlock(step.finish, result, error, end_ns)
        finally:  # the rest of a block that ends early belongs to the step around it
            if step.generator is not None:
                step.generator.release(step)
            elif self._way_back is not None and current.get() is step:
                current.set(self._outer)

    def __enter__(self) -> Self:
        if self._is_block:
            self._outer = current.get()
            self._way_back = current.set(self._outer)
            self._begin(becomes_current=True, generator=generator_entering(sys._getframe(1)))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        way_back, self._way_back = self._way_back, None
        if way_back is None:
            self.end(error=error)
        else:
            leave(self._step, way_back, self.result, error)


def annotate(
    trace: Trace, step: RunningStep | None, mapping: object, attributes: Mapping[str, object]
) -> None:
    if step is None or not step.is_open:
        trace.count_unplaced("annotate")
        return
    if mapping is not None:
        step.annotate(mapping)
    if attributes:
        step.annotate(attributes)


def log(
    trace: Trace, state: object, step: RunningStep | None, entry: object, metadata: object
) -> None:
    if step is None or not step.log(entry, metadata):
        trace.count_unplaced("log")
        trace.without_deadlock(trace.log_outside_runs, state, *plain_log(entry, metadata))


def capture(trace: Trace, step: RunningStep | None, input: object, output: object) -> None:
    if step is None or not step.is_open:
        trace.count_unplaced("capture")
    else:
        step.capture(input=input, output=output)
