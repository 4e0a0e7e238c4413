"""The engine's use of asyncio: branches, deadlines, waits and threads."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar

from ._checks import is_async

P = ParamSpec("P")
T = TypeVar("T")

MAX_BACKOFF_SECONDS = 30.0
OVERDUE = object()


async def together(branches: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run branches at once. The first exception cancels the rest, and is raised when they end.

    Unlike a TaskGroup, this raises the exception itself, and costs half as much a branch.
    """
    loop = asyncio.get_running_loop()
    tasks = list(map(loop.create_task, branches))
    try:
        await asyncio.sleep(0)  # branches that never wait end here, and need no callback
        if not all(task.done() for task in tasks):
            await _first_failure(tasks)
        return [task.result() for task in tasks]
    except GeneratorExit:
        raise  # the loop is gone, so nothing can be awaited
    except BaseException:
        await _stop(tasks)
        raise


def _succeeded(task: asyncio.Task[Any]) -> bool:
    return not task.cancelled() and task.exception() is None


async def _first_failure(tasks: list[asyncio.Task[Any]]) -> None:
    decided: asyncio.Future[asyncio.Task[Any]] = tasks[0].get_loop().create_future()
    running = len(tasks)

    def on_done(task: asyncio.Task[Any]) -> None:
        nonlocal running
        running -= 1
        if not decided.done() and (running == 0 or not _succeeded(task)):
            decided.set_result(task)

    for task in tasks:
        task.add_done_callback(on_done)
    (await decided).result()


async def _stop(tasks: list[asyncio.Task[Any]]) -> None:
    """Cancel tasks and outwait them. A cancellation meanwhile is passed on, then raised."""
    cancellation = None
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        try:
            await asyncio.wait(running)
        except asyncio.CancelledError as error:
            cancellation = error
    for task in tasks:
        if not task.cancelled():
            task.exception()  # it is in the record; asyncio need not report it as unseen
    if cancellation is not None:
        raise cancellation


async def within(seconds: float, work: Awaitable[object]) -> object:
    """The result of ``work``, or OVERDUE if it took too long, however it then ended."""
    loop = asyncio.get_running_loop()
    due = loop.time() + seconds
    deadline = asyncio.timeout_at(due)
    task = asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    try:
        async with deadline:
            value = await work
    except Exception:
        if not deadline.expired() and loop.time() < due:
            raise
        value = OVERDUE
    if deadline.expired() and task.cancelling() > cancellations:
        raise asyncio.CancelledError  # it came with the deadline, and the work swallowed both
    # Work that blocks the loop passes its deadline without being cancelled.
    return OVERDUE if deadline.expired() or loop.time() >= due else value


def hides_cancellation(error: BaseException) -> bool:
    """Whether clean-up code raised ``error`` while this task was being cancelled."""
    task = asyncio.current_task()
    if task is None or not task.cancelling():
        return False
    seen = set()
    cause: BaseException | None = error
    # A TimeoutError is a cancellation that was already answered.
    while cause is not None and id(cause) not in seen and not isinstance(cause, TimeoutError):
        if isinstance(cause, asyncio.CancelledError):
            return True
        seen.add(id(cause))
        cause = cause.__context__
    return False


async def back_off(first_wait: float, failures: int) -> None:
    """Wait before a retry. Even with no wait it yields, so that retries can be cancelled."""
    # Not `random`: drawing from it would change a seeded program's numbers.
    jitter = 1 + os.urandom(1)[0] / 1024
    wait = first_wait * 2 ** min(failures - 1, 64) * jitter
    await asyncio.sleep(min(wait, max(first_wait, MAX_BACKOFF_SECONDS)))


def threaded(fn: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Adapt a blocking function: each call runs in a thread, inside the current step.

    A thread cannot be stopped, so it may outlast its node's timeout.
    """
    if not callable(fn) or is_async(fn):
        raise TypeError("threaded takes a blocking function; an async one needs no adapter")

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return fn(*args, **kwargs)
        except StopIteration as error:  # a Future cannot carry it, and would never finish
            raise RuntimeError("threaded function raised StopIteration") from error

    @functools.wraps(fn)
    async def in_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(call, *args, **kwargs)

    return in_thread
