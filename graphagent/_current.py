"""Which step the calling code runs in.

A context variable answers that for tasks and threads, but not for generators. A generator shares
its consumer's context, and may be resumed in another each time. So a block that is open inside a
generator is tied to that generator's Python frame instead.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, Token
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR, CO_ITERABLE_COROUTINE
from opcode import opmap
from types import CodeType, FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._step import RunningStep

# A node stays current after its end, until the next one starts or its flow is left.
current: ContextVar[RunningStep | None] = ContextVar("graphagent.step", default=None)

# The ids of the runs that the caller inherited and then left, as a worker that serves others does.
_left: ContextVar[frozenset[str]] = ContextVar("graphagent.left", default=frozenset())
runs_left = _left.get

# The functions that enter a context manager for their caller. The last starts pytest's fixtures.
_ENTERING = {"__enter__", "__aenter__", "enter_context", "enter_async_context", "call_fixture_func"}
_RESUME, _SEND, _CACHE = opmap["RESUME"], opmap["SEND"], opmap["CACHE"]
_AFTER_AWAIT = 3  # in the two low bits of RESUME's argument

_blocks_by_frame: dict[FrameType, list[RunningStep]] = {}
_step_of_current_span: Callable[[], RunningStep | None] | None = None
_task_checks: list[Callable[[RunningStep | None], bool]] = []
_begin_deferred: Callable[[RunningStep | None], RunningStep | None] | None = None


def follow_spans(step_of_current_span: Callable[[], RunningStep | None] | None) -> None:
    """Let another tracer's current span count as the current step."""
    global _step_of_current_span
    _step_of_current_span = step_of_current_span


def check_tasks(serves_other_runs: Callable[[RunningStep | None], bool]) -> Callable[[], None]:
    """Have each look-up of the current step ask whether the caller must leave that step's run.

    Returns what undoes this.
    """
    _task_checks.append(serves_other_runs)
    return lambda: _task_checks.remove(serves_other_runs)


def defer_steps(begin_deferred: Callable[[RunningStep | None], RunningStep | None] | None) -> None:
    """Let an adapter put off a step's start. Given the current step, this gives the true one."""
    global _begin_deferred
    _begin_deferred = begin_deferred


def working_step() -> RunningStep | None:
    """The current step, for a caller that will add to it. One that was put off begins now."""
    step = current_step()
    return step if _begin_deferred is None else _begin_deferred(step)


def current_step() -> RunningStep | None:
    """The innermost step around the caller. It may have ended."""
    step = current.get()
    while step is not None and step.generator is not None and step.generator.is_paused():
        step = step.generator.outer
    step = step and step.prepared()
    block = _block_on_the_stack() if _blocks_by_frame else None
    if block is not None and (step is None or not step.is_inside(block)):
        step = block
    span = _step_of_current_span and _step_of_current_span()
    if span is not None:
        step = _inner_of(step, span)
    if step is not None and step.run.id in runs_left():
        return None
    for serves_other_runs in _task_checks:
        if serves_other_runs(step):
            _leave(step)
            return None
    return step


def leave_runs() -> Token[frozenset[str]]:
    """From now on, this context is outside the current run, and outside those that called it."""
    return _leave(current_step())


def _leave(step: RunningStep | None) -> Token[frozenset[str]]:
    left = set(runs_left())
    for inner in (step, _step_of_current_span and _step_of_current_span()):
        while inner is not None:
            left.add(inner.run.id)
            inner = inner.run.caller
    return _left.set(frozenset(left))


def rejoin_runs(token: Token[frozenset[str]]) -> None:
    with suppress(ValueError):  # that context has gone, and took the change with it
        _left.reset(token)


def _inner_of(step: RunningStep | None, other: RunningStep) -> RunningStep:
    if step is None or other.is_inside(step):
        return other
    return step if step.is_inside(other) or step.start_ns > other.start_ns else other


def _block_on_the_stack() -> RunningStep | None:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if blocks := _blocks_by_frame.get(frame):
            return blocks[-1]
        frame = frame.f_back
    return None


def generator_entering(frame: FrameType | None) -> FrameType | None:
    """The frame of the generator that holds the ``with`` block which ``frame`` enters, if any.

    A context manager, even one that is written as a generator, enters it for its own caller.
    """
    while frame is not None:
        if frame.f_code.co_name in _ENTERING:
            frame = frame.f_back
        elif _is_generator(frame.f_code):
            consumer = frame.f_back
            while consumer is not None and _is_at_yield_from(consumer):
                consumer = consumer.f_back
            if consumer is None or consumer.f_code.co_name not in _ENTERING:
                return frame
            frame = consumer
        else:
            break
    return None


def _is_generator(code: CodeType) -> bool:
    """Those that serve as coroutines do not count, since they yield only to the event loop."""
    is_awaited = code.co_flags & CO_ITERABLE_COROUTINE or code.co_name == "__await__"
    return bool(code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR)) and not is_awaited


def _is_at_yield_from(frame: FrameType) -> bool:
    if not frame.f_code.co_flags & CO_GENERATOR:
        return False
    code, at = frame.f_code.co_code, frame.f_lasti
    return code[at - 2 if code[at] == _CACHE else at] == _SEND


class GeneratorTie:
    """Ties an open block to its generator.

    Attributes:
        outer: What was current before, and counts as current while the generator is paused. It
            may be the block of another generator that shares this context.
    """

    def __init__(self, block: RunningStep, frame: FrameType) -> None:
        self.outer = current.get()
        while self.outer and self.outer.generator and self.outer.generator._frame is None:
            self.outer = self.outer.generator.outer  # or blocks that overlap would all stay alive
        self._frame: FrameType | None = frame
        _blocks_by_frame.setdefault(frame, []).append(block)

    def release(self, block: RunningStep) -> None:
        frame, self._frame = self._frame, None
        if frame is not None:
            _blocks_by_frame[frame].remove(block)
            if not _blocks_by_frame[frame]:
                del _blocks_by_frame[frame]
        if current.get() is block:
            current.set(self.outer)

    def is_running(self) -> bool:
        return self._frame is not None and self._frame.f_back is not None

    def is_paused(self) -> bool:
        """Whether the generator has left the block, or stands at a ``yield``, not an ``await``."""
        frame = self._frame
        if frame is None or frame.f_back is not None:
            return frame is None
        code, at = frame.f_code.co_code, frame.f_lasti
        resume = at if code[at] == _RESUME else at + 2  # Python 3.13 points at it, 3.12 before it
        return code[resume + 1] & 0b11 != _AFTER_AWAIT
