"""`step` and `current`: the program's own steps, with no State to pass around."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast, overload

from ._calls import Call, CallRecorder
from ._checks import check_name, is_async
from ._current import _blocks_by_frame, working_step
from ._current import current as current_in_context
from ._declared import OPERATIONS, Declared, tracers
from ._observers import subscriptions
from ._open_step import CurrentStep, OpenStep
from ._state import _mapping

F = TypeVar("F", bound=Callable[..., Any])


class StepDeclaration(OpenStep):
    """What `step` gives: a decorator, or a ``with`` block."""

    def __init__(self, declared: Declared) -> None:
        self._declared = declared
        self.result = True

    def __call__(self, function: F) -> F:
        return _decorated(function, self._declared)

    def _begin(self, **options: Any) -> None:
        if not self._declared.name:
            raise TypeError('a block needs a name, as in `with step("lookup"):`')
        running = self._running = tracers[-1].begin(self._declared, **options)
        self.id, self._trace = running.id, running.run.trace


@overload
def step(name: F, /) -> F: ...


@overload
def step(
    name: str | None = None,
    *,
    operation: str | None = None,
    trace_id: str | None = None,
    tags: Mapping[str, object] | None = None,
) -> StepDeclaration: ...


def step(
    name: Any = None,
    *,
    operation: str | None = None,
    trace_id: str | None = None,
    tags: Mapping[str, object] | None = None,
) -> Any:
    """Record each call of a function, or a ``with`` block. It joins the open run, or opens one.

    With content, a call's arguments are recorded by name, and so is its result.

    Args:
        name: By default, the function's.
        operation: ``"tool"``, ``"retrieval"``, ``"agent"``, ``"chat"`` or ``"embeddings"``.
        trace_id: Makes this a run of its own, which that id finds.
        tags: Labels for the run.
    """
    if operation is not None and operation not in OPERATIONS:
        raise ValueError(f"operation must be one of {', '.join(OPERATIONS)}, not {operation!r}")
    is_function = callable(name) or isinstance(name, classmethod)
    declared = Declared(
        "" if name is None or is_function else check_name("name", name),
        operation,
        None if trace_id is None else check_name("trace_id", trace_id),
        {} if tags is None else dict(_mapping("tags", tags)),
    )
    return _decorated(name, declared) if is_function else StepDeclaration(declared)


def current() -> CurrentStep:
    """The step that the caller runs in. With none open, what it gives records nothing."""
    running = working_step()
    while running is not None and not running.is_open:
        running = running.parent
    return CurrentStep(running)


def _decorated(function: F, declared: Declared) -> F:
    if isinstance(function, classmethod | staticmethod):
        return cast(F, type(function)(_decorated(function.__func__, declared)))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"step decorates a function, not {function!r}")
    named = function.func if isinstance(function, partial) else function
    name = declared.name or getattr(named, "__name__", type(named).__name__)
    declared = declared._replace(name=name)
    recorder = CallRecorder(name)

    def begin(*args: Any, **kwargs: Any) -> Call | None:
        return tracers[-1].begin_call(declared, function, args, kwargs) if _is_recording() else None

    # These two are quicker than those of the recorder while nothing records.
    def call(*args: Any, **kwargs: Any) -> Any:
        if not _is_recording():
            return function(*args, **kwargs)
        return recorder.call(recorder.begin(begin, args, kwargs), function, args, kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        if not _is_recording():
            return await function(*args, **kwargs)
        return await recorder.acall(recorder.begin(begin, args, kwargs), function, args, kwargs)

    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return cast(F, update_wrapper(recorder.recording(function, begin), function))
    return cast(F, update_wrapper(acall if is_async(function) else call, function))


def _is_recording() -> bool:
    return bool(
        len(tracers) > 1
        or current_in_context.get()
        or _blocks_by_frame
        or subscriptions.observers.members
    )
