"""Event loops: each wake-up carries the waker's news, and each turn is timed."""

import asyncio
from asyncio import events, runners
from collections.abc import Callable
from contextvars import Context
from time import perf_counter_ns as clock
from types import ModuleType
from typing import Any

from graphagent._adapting import current_step

from ..support.patcher import Function, Patcher
from .frontier import NOTHING
from .futures import Future, Task
from .holding import IDLE_NS, SHORT_NS
from .strands import (
    NO_NEWS,
    News,
    Strand,
    Waiting,
    current_strand,
    frontier_of,
    local,
)
from .wrappers import a_result, blocks

_LONGEST_DELAY_SECONDS = 3600  # later than this, a timer was set for some time in the past
_new = object.__new__
_PLAIN_TASK = asyncio.Task
_TASK_TYPES: Any = (asyncio.Task, asyncio.tasks._PyTask)  # type: ignore[attr-defined]


class Handle(events.Handle):
    """A callback with its caller's news. It has its base's name, so that messages read the same.

    Attributes:
        strand: That of the task which it continues, if it continues one.
        news: None if that task is only letting others run.
    """

    __slots__ = ("news", "strand")
    news: News | None
    strand: Strand | None


def _in_turns(run: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wraps what runs a handle. Every task switch comes through here, so it is written flat."""

    def take_turn(handle: Any) -> None:
        start_ns = clock()
        this_thread = local.this_thread
        strand = getattr(handle, "strand", None)
        if strand is None:
            strand = _strand_of_callback(handle, start_ns)
        elif (news := handle.news) is None:
            if this_thread.blocked_ns > strand.paused_ns:
                strand.ran_late(strand.paused_ns)
        else:
            _, _, _, sent_ns, _ = news
            strand.hear(news, strand.paused_ns or start_ns, sent_ns)
            if this_thread.blocked_ns > sent_ns:
                strand.ran_late(sent_ns)
        if start_ns > this_thread.read_due_ns:
            this_thread.take_reading(start_ns)
        outer = this_thread.turn
        this_thread.turn = strand
        strand.turn_ns = strand.charged_ns = start_ns
        try:
            run(handle)
        finally:
            this_thread.turn = outer
            strand.paused_ns = end_ns = clock()
            step = strand.step
            if step is not None:
                held_ns = end_ns - strand.charged_ns
                if held_ns > SHORT_NS:
                    strand.charge(end_ns)
                else:
                    step.blocking_ns += held_ns
            handle = None  # an exception that passes through must not keep it alive

    return take_turn


def _strand_of_callback(handle: Any, now_ns: int) -> Strand:
    news = getattr(handle, "news", None)
    if news is not None:
        _, step, last, _, _ = news
        strand = Strand(frontier_of(news), step)
        strand.last = last
        return strand
    strand = Strand()  # timers and I/O follow from nothing
    if now_ns - local.this_thread.read_due_ns > IDLE_NS - SHORT_NS:
        local.this_thread.take_reading(now_ns)  # the loop may have slept, which is no turn's doing
    if isinstance(handle, events.TimerHandle) and local.this_thread.blocks:
        late = handle._loop.time() - handle.when()  # type: ignore[attr-defined]
        if 0 < late < _LONGEST_DELAY_SECONDS:
            strand.due_ns = now_ns - int(late * 1e9)
    return strand


def _address(handle: Any, callback: object, is_wakeup: object) -> None:
    """Note which task a callback continues, and what its caller has to tell."""
    caller = local.this_thread.turn or current_strand()
    task: Any = getattr(callback, "__self__", None)
    strand = None
    if isinstance(task, _TASK_TYPES):
        try:
            strand = task._graphagent_strand
        except AttributeError:
            # A task from before the runtime is not inside the step of whoever wakes it.
            step = None if is_wakeup else caller.step
            strand = task._graphagent_strand = Strand(caller.frontier, step)
            handle.strand, handle.news = strand, (NOTHING, None, None, clock(), 0)
            return
    handle.strand = strand
    handle.news = None if strand is caller else caller.news()


def _schedules_with_news(schedule: Function) -> Function:
    """Wraps `call_soon`. It makes up for its own cost by skipping four calls where it can."""

    def call_soon(loop: Any, callback: Function, *args: Any, context: Context | None = None) -> Any:
        handle: Any
        if context is None or loop._debug or loop._closed:
            handle = schedule(loop, callback, *args, context=context)
            if handle._source_traceback:
                del handle._source_traceback[-1]
            return handle
        handle = _new(Handle)
        handle._callback = callback
        handle._args = args
        handle._context = context
        handle._loop = loop
        handle._cancelled = False
        handle._repr = handle._source_traceback = None
        _address(handle, callback, args)
        loop._ready.append(handle)
        return handle

    return call_soon


def _call_soon(loop: Any, callback: Function, args: Any, context: Context | None) -> Any:
    handle: Any = Handle(callback, args, loop, context)
    if handle._source_traceback:
        del handle._source_traceback[-1]
    _address(handle, callback, args)
    loop._ready.append(handle)
    return handle


def _thread_safe_handle(base: Any) -> type:
    """From Python 3.14 on, `call_soon_threadsafe` makes a handle of this class by itself."""

    def initialize(handle: Any, callback: Function, args: Any, *rest: Any, **named: Any) -> None:
        base.__init__(handle, callback, args, *rest, **named)
        if handle._source_traceback:
            del handle._source_traceback[-1]
        _address(handle, callback, args)

    return type(base.__name__, (base,), {"__slots__": Handle.__slots__, "__init__": initialize})


class Callback:
    """Stands in for a callback on uvloop, whose handles cannot be changed."""

    __slots__ = ("_args", "_callback", "news", "strand")

    def __init__(self, callback: Function) -> None:
        self._callback = callback
        self.news = self.strand = None

    def __call__(self, *args: Any) -> None:
        self._args = args
        _run_callback(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._callback, name)

    def __repr__(self) -> str:
        return repr(self._callback)


class Timer(Callback):
    __slots__ = ("due_ns",)
    due_ns: int


def _call(callback: Callback) -> None:
    if type(callback) is Timer:
        current_strand().due_ns = min(callback.due_ns, clock())
    callback._callback(*callback._args)


_run_callback = _in_turns(_call)


def _carries_news(call_soon: Function) -> Function:
    def call(loop: Any, callback: Function, *args: Any, context: Context | None = None) -> Any:
        carrier = Callback(callback)
        _address(carrier, callback, args)
        return call_soon(loop, carrier, *args, context=context)

    return call


def _knows_when_due(call_later: Function) -> Function:
    def call(
        loop: Any, delay: float, callback: Function, *args: Any, context: Context | None = None
    ) -> Any:
        timer = Timer(callback)
        timer.due_ns = clock() + int(delay * 1e9) if 0 < delay < 10**9 else 0
        return call_later(loop, delay, timer, *args, context=context)

    return call


def _makes_our_tasks(create_task: Function) -> Function:
    def create(loop: Any, coro: Any, **options: Any) -> Any:
        opened = current_strand().open
        if not opened or (len(opened) == 1 and opened[0].parent is not None):
            current_step()  # a batcher leaves its run here, before its context is copied
        if loop.get_task_factory() or loop.is_closed() or asyncio.Task is not _PLAIN_TASK:
            return create_task(loop, coro, **options)
        if options.get("eager_start"):
            return _start_eagerly(coro, loop=loop, **options)
        task: Any = Task(coro, loop=loop, **options)
        if task._source_traceback:
            del task._source_traceback[-1]
        return task

    return create


def _makes_our_futures(create_future: Function) -> Function:
    def create(loop: Any) -> Any:
        return Future(loop=loop) if asyncio.Task is _PLAIN_TASK else create_future(loop)

    return create


def _start_eagerly(coro: Any, **options: Any) -> Any:
    """Makes the tasks of `asyncio.eager_task_factory`, whose first turn is inside this call."""
    if not options.get("eager_start"):
        return Task(coro, **options)
    creator = current_strand()
    creator.charge(clock())
    task: Any = asyncio.Task.__new__(Task)
    strand = task._graphagent_strand = Strand(creator.frontier, creator.step)
    strand.turn_ns = strand.charged_ns = clock()
    outer, local.this_thread.turn = local.this_thread.turn, strand
    try:
        task.__init__(coro, **options)
        return task
    finally:
        local.this_thread.turn = outer
        creator.charged_ns = strand.paused_ns = clock()
        strand.charge(strand.paused_ns)
        task = None


def _hears_nothing(cancel_all_tasks: Function) -> Function:
    """The tasks that `asyncio.run` cancels as it leaves are those that nobody waited for."""

    def cancel(loop: Any) -> None:
        with Waiting() as waiting:
            cancel_all_tasks(loop)
            waiting.news = NO_NEWS

    return cancel


def _patch_loop(patcher: Patcher, loop_type: type) -> None:
    patcher.wrap(loop_type, "create_task", _makes_our_tasks)
    patcher.wrap(loop_type, "create_future", _makes_our_futures)
    patcher.wrap(loop_type, "run_until_complete", blocks(a_result))


def patch_asyncio_loop(patcher: Patcher) -> None:
    _patch_loop(patcher, asyncio.BaseEventLoop)
    patcher.patch(asyncio.BaseEventLoop, "_call_soon", _call_soon)
    patcher.wrap(asyncio.BaseEventLoop, "call_soon", _schedules_with_news)
    patcher.wrap(events.Handle, "_run", _in_turns)
    if thread_safe := getattr(events, "_ThreadSafeHandle", None):
        patcher.patch(events, "_ThreadSafeHandle", _thread_safe_handle(thread_safe))
    patcher.wrap(runners, "_cancel_all_tasks", _hears_nothing)
    if factory := getattr(asyncio, "eager_task_factory", None):
        # The factory must stay the same function, since programs hold it and anyio inspects it.
        (constructor,) = factory.__closure__
        original, constructor.cell_contents = constructor.cell_contents, _start_eagerly
        patcher.on_stop(lambda: setattr(constructor, "cell_contents", original))


def patch_uvloop(patcher: Patcher, uvloop: ModuleType) -> None:
    _patch_loop(patcher, uvloop.Loop)
    patcher.wrap(uvloop.Loop, "call_soon", _carries_news)
    patcher.wrap(uvloop.Loop, "call_soon_threadsafe", _carries_news)
    patcher.wrap(uvloop.Loop, "call_later", _knows_when_due)
