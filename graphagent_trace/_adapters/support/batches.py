"""Tells whether the calling code holds jobs that other runs are waiting for.

A batcher may be fed through a plain list, which we cannot watch. But each job comes with a future
or an event on which its sender waits, and that shows whose job it is.
"""

import asyncio
import gc
import linecache
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextvars import Context, ContextVar
from itertools import islice
from types import FrameType
from typing import Any
from weakref import ref

from graphagent._adapting import RunningStep, current_step

from .patcher import Function, Patcher
from .program_code import is_program

MOST_JOBS = 64  # that are looked at in one list
MOST_FIELDS = 16  # of one job
MOST_FILES = 10_000
_SENDER = "_graphagent_sender"
_THREADS_REPLIES = (Future, threading.Event)
_REPLIES = (asyncio.Future, asyncio.Event, *_THREADS_REPLIES)
_LISTS = (list, tuple, deque, set)
_EVENT_LOOP = (asyncio.events.__file__, asyncio.runners.__file__)  # where a task's stack ends

_files_that_answer: dict[str, bool] = {}

# Set in the copy of a waiting task's context, while we ask that for its step.
_is_asking = ContextVar("graphagent.asking", default=False)
is_asking = _is_asking.get


def outermost(step: RunningStep) -> RunningStep:
    while step.run.caller is not None:
        step = step.run.caller
    return step


def holds_jobs_of_others(step: RunningStep) -> bool:
    """Whether a function on the stack has, in a variable, a job of another run than this step's."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and (file := (code := frame.f_code).co_filename) not in _EVENT_LOOP:
        if (answers := _files_that_answer.get(file)) is None:
            answers = _files_that_answer[file] = _is_program_that_answers(frame)
        # Most code answers nobody, and its variables are left alone.
        if (answers or "set_result" in code.co_names) and code.co_name != "<module>":
            own = outermost(step).run.id
            for reply in _replies_in(frame):
                if len(senders := _senders_of(reply)) == 1 and own not in senders:
                    return True
        frame = frame.f_back
    return False


def _is_program_that_answers(frame: FrameType) -> bool:
    if len(_files_that_answer) > MOST_FILES:
        _files_that_answer.clear()
    lines = linecache.getlines(frame.f_code.co_filename) if is_program(frame.f_globals) else ()
    return any(".set_result" in line or ".set()" in line for line in lines)


def _replies_in(frame: FrameType) -> Iterator[Any]:
    """Those of a batch; and, if this function answers but asks nothing, that of a lone job."""
    code = frame.f_code
    names = set(code.co_names)
    only_answers = names & {"set_result", "set"} and not names & {"create_future", "Future", "wait"}
    for name, value in list(frame.f_locals.items()):
        if name == "self" or name in code.co_freevars:
            continue  # shared, and so not what this call has taken
        jobs: Iterable[Any] = [value] if only_answers else ()
        if type(value) in _LISTS or (type(value) is dict and only_answers):
            jobs = _first(MOST_JOBS, value)
        for job in jobs:
            for part in (job, *_fields_of(job)):
                if issubclass(type(part), _REPLIES):
                    yield part


def _first(count: int, items: Any) -> list[Any]:
    """A list's first items or a dict's first values, read by none of the program's code."""
    kind: Any = next(kind for kind in (dict, *_LISTS) if issubclass(type(items), kind))
    try:
        return list(islice(dict.values(items) if kind is dict else kind.__iter__(items), count))
    except RuntimeError:  # another thread has changed it
        return []


def _fields_of(job: object) -> list[Any]:
    if issubclass(type(job), (dict, *_LISTS)):
        return _first(MOST_FIELDS, job)
    if issubclass(type(job), (type, frozenset, *_REPLIES)):
        return []
    fields = gc.get_referents(job)[:MOST_FIELDS]
    attributes = next((field for field in fields if type(field) is dict), {})
    return fields + _first(MOST_FIELDS, attributes)


def _senders_of(reply: Any) -> set[str]:
    """The runs that wait for it. What several wait for is a signal to all, and nobody's job."""
    kind = type(reply)
    if issubclass(kind, _THREADS_REPLIES):
        is_answered = reply.done() if issubclass(kind, Future) else reply.is_set()
        run = (sender := vars(reply).get(_SENDER)) and sender()
        return {run.id} if run is not None and run.is_open and not is_answered else set()
    if issubclass(kind, asyncio.Task):
        return set()
    futures = _first(2, reply._waiters) if issubclass(kind, asyncio.Event) else [reply]
    contexts: list[Context] = [each for future in futures for _, each in future._callbacks or ()]
    steps = (context.copy().run(_step_of_context) for context in contexts[:MOST_FIELDS])
    return {outermost(step).run.id for step in steps if step is not None}


def _step_of_context() -> RunningStep | None:
    _is_asking.set(True)
    return current_step()


def _notes_sender(init: Function) -> Function:
    def initialize(reply: Any, *args: Any, **kwargs: Any) -> None:
        init(reply, *args, **kwargs)
        if (step := current_step()) is not None:
            vars(reply)[_SENDER] = ref(outermost(step).run)

    return initialize


def note_senders_in_threads(patcher: Patcher) -> None:
    """A task's context shows who waits. A thread has none to ask, so the maker counts."""
    for reply_type in _THREADS_REPLIES:
        patcher.wrap(reply_type, "__init__", _notes_sender)
