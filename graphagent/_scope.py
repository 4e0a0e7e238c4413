"""Steps that users' code opens: a ``flow.run``, or a ``with state.step(...)`` block."""

from bisect import bisect_left
from collections.abc import Iterable
from contextvars import Token
from types import TracebackType
from typing import Self

from ._checks import check_count, check_name
from ._keys import running_task
from ._observers import NOBODY, Audience, subscriptions
from ._plain import plain_error, plain_text
from ._record import (
    ID,
    OUTER,
    Frame,
    Ids,
    Label,
    Metadata,
    Step,
    Trace,
    announce,
    calling_frame,
    current,
    end,
    make_label,
    start_run,
)

REASONS = ("next", "success", "failure", "loop", "retry", "route")
SIBLINGS_REMEMBERED = 100_000  # so that a step that loops for ever has bounded memory

Scope = tuple[Step, Frame, Token[Step | Frame | None]]
"""A step, its frame, and the way back to what was current before it."""


def enter(
    trace: Trace,
    state: object,
    label: Label,
    extra: Metadata,
    audience: Audience,
    after: Ids = (),
    via: str | None = None,
    attempt: int = 1,
) -> Scope:
    """Open a step under the current one of ``trace`` or, if none is open, as a new run."""
    if trace.track_keys:
        extra["task"] = running_task()
    caller = calling_frame()
    parent = caller and trace.innermost()
    token = current.set(caller)
    trace.lock.acquire()
    try:
        if parent is None or parent.ended:
            audience = subscriptions.audience | audience
            step, frame = start_run(trace, caller, audience, state, label, extra)
        else:
            causes = tuple(cause for cause in after if _is_ended_child(parent, cause))
            if len(causes) < len(after):
                extra["attributes"] = {"dropped_after": len(after) - len(causes)}
            step = parent.start(label, causes, (via or "next") if causes else None, attempt)
            frame = announce(step, parent.audience | audience, state, extra, guarded=True)
            parent.opened.append(step[ID])
            if len(parent.opened) == 2 * SIBLINGS_REMEMBERED:
                del parent.opened[:SIBLINGS_REMEMBERED]
    finally:
        trace.lock.release()
    current.set(frame)
    return step, frame, token


def _is_ended_child(frame: Frame, step_id: int) -> bool:
    position = bisect_left(frame.opened, step_id)
    return frame.opened[position : position + 1] == [step_id] and step_id not in frame.open


def leave(scope: Scope, result: bool | str, error: BaseException | None = None) -> None:
    """End the step, and make the outer one current again. Never raises."""
    step, frame, token = scope
    # A generator may be finalized long after its step was closed, in the midst of another.
    restore = not frame.ended or frame.sequel is not None or _runs_inside(frame)
    if error is None:
        end(step, "OK", result)
    elif isinstance(error, Exception):
        end(step, "ERR", False, plain_error(error))
    else:
        end(step, "CANCELLED", False)
    if restore:
        try:
            current.reset(token)
        except ValueError:
            # A generator was finalized in another task; its consumer still has this as current.
            frame.abandoned = True
    outer = step[OUTER]
    while outer.abandoned and outer.step is not None and not outer.open and not outer.ended:
        end(outer.step, "CANCELLED", False)  # it was only waiting for this one
        outer = outer.step[OUTER]


def _runs_inside(frame: Frame) -> bool:
    inner = calling_frame()
    while inner is not None and inner is not frame:
        inner = inner.outer
    return inner is frame


class StepBlock:
    """Records a ``with`` block as a step.

    Attributes:
        id: The step's id, from the start of the block on, for a later step's ``after``.
        result: What to record if the block does not raise: True, False or an action's name.
    """

    id: int
    _scope: Scope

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
        self._attempt = attempt
        self.result: object = True

    def __enter__(self) -> Self:
        self._scope = enter(
            self._trace, self._state, self._label, {}, NOBODY, self._after, self._via, self._attempt
        )
        step, self._frame, _ = self._scope
        self.id = step[ID]
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, GeneratorExit) and self._frame.open:
            # The generator's consumer opened those children, and they must not be cut short.
            self._frame.abandoned = True
        else:
            leave(self._scope, _plain_result(self.result), error)


def _plain_result(result: object) -> bool | str:
    try:
        return plain_text(result) if isinstance(result, str) and result else bool(result)
    except Exception:
        return True  # a value with no truth, such as an array, is still a result
