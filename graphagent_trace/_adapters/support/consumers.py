"""Tells from its code whether a task or thread consumes a queue that we cannot watch.

Such a consumer may serve anyone, so it is not in the run during which it started.
"""

import asyncio
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from graphagent._adapting import RunningStep, check_tasks

from .batches import holds_jobs_of_others, is_asking
from .setup import Setup

_first_runs: WeakKeyDictionary[object, str | None] = WeakKeyDictionary()


def function_consumes(function: Any, arguments: tuple[object, ...], queue_type: type) -> bool:
    while isinstance(function, partial):
        function, arguments = function.func, (*function.args, *arguments)
    if isinstance(function, MethodType):
        function, arguments = function.__func__, (function.__self__, *arguments)
    if not isinstance(function, FunctionType) or not _gets(function.__code__):
        return False
    values = [*arguments, *_contents_of(function.__closure__ or ())]
    found = _within_reach(function.__code__, function.__globals__, values)
    return any(type(value) is queue_type for value in found)


def _contents_of(cells: tuple[Any, ...]) -> Iterator[object]:
    for cell in cells:
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _gets(code: CodeType) -> bool:
    return "get" in code.co_names or "get_nowait" in code.co_names


def _within_reach(code: CodeType, scope: Mapping[str, Any], values: list[Any]) -> Iterator[object]:
    """The values, the globals that the code names, and their attributes that it names."""
    for value in [*values, *(scope[name] for name in code.co_names if name in scope)]:
        yield value
        try:  # in a way that runs none of the program's code, as a proxy's would
            attributes = object.__getattribute__(value, "__dict__")
        except AttributeError:
            continue
        yield from (attributes[name] for name in code.co_names if name in attributes)


def install(setup: Setup) -> None:
    """For ``runtime=False``, under which tasks still inherit the current step."""
    setup.on_stop(check_tasks(_serves_other_runs))


def _serves_other_runs(step: RunningStep | None) -> bool:
    task = asyncio._get_running_loop() and asyncio.current_task()
    frame = getattr(task and task.get_coro(), "cr_frame", None)
    if frame is None or is_asking():
        return False
    inherited = _first_runs.setdefault(task, None if step is None else step.run.id)
    if step is None or step.run.id != inherited or step.run.is_alone():
        return False
    if holds_jobs_of_others(step):
        return True
    if not _gets(code := frame.f_code):
        return False
    # A queue that it was given, or that it made, is the run's own unless a global holds it too.
    shared = list(map(id, frame.f_globals.copy().values()))
    values = [
        value
        for name, value in frame.f_locals.items()
        if name in code.co_freevars or not _is_queue(value) or id(value) in shared
    ]
    return any(map(_is_queue, _within_reach(code, frame.f_globals, values)))


def _is_queue(value: object) -> bool:
    return issubclass(type(value), asyncio.Queue)
