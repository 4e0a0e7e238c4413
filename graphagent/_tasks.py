"""The engine's use of asyncio: branches, deadlines, waits and threads."""

import asyncio
import functools
import inspect
import os
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar

from ._checks import is_async

P = ParamSpec("P")
T = TypeVar("T")

MAX_BACKOFF_SECONDS = 30.0


class Overdue:
    """Work passed its deadline. ``cause`` shows where it was by then, or what it raised."""

    def __init__(self, cause: BaseException | None) -> None:
        self.cause = cause


async def together(branches: Iterable[Coroutine[Any, Any, T]], halt: Callable[[], None]) -> list[T]:
    """Run branches at once. The first exception cancels the rest, and is raised when they end.

    ``halt`` is called as they are cancelled. Unlike a TaskGroup, this raises the exception itself.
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
        halt()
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
    """Cancel tasks and outwait them. A cancellation meanwhile is raised afterwards.

    As in a TaskGroup, each is cancelled only once. anyio cancels its task on every turn of the
    loop, and passing that on would cut the branches' clean-up short.
    """
    for task in tasks:
        task.cancel()
    cancellation = None
    while running := [task for task in tasks if not task.done()]:
        try:
            await asyncio.wait(running)
        except asyncio.CancelledError as error:
            cancellation = error
    for task in tasks:
        if not task.cancelled():
            task.exception()  # it is in the record; asyncio need not report it as unseen
    if cancellation is not None:
        raise cancellation


async def within(seconds: float, work: Awaitable[object], halt: Callable[[], None]) -> object:
    """The result of ``work``, or an `Overdue` if it took too long, however it then ended.

    ``halt`` is called at the deadline.
    """
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    due = loop.time() + seconds
    deadline, halting = asyncio.timeout_at(due), loop.call_at(due, halt)
    value, cause = None, None
    try:
        async with deadline:
            value = await work
    except Exception as error:
        if not deadline.expired() and loop.time() < due:
            raise
        is_ours = isinstance(error.__cause__, asyncio.CancelledError)
        cause = error.__cause__ if is_ours else error
    finally:
        halting.cancel()
    # Work that blocks the loop passes its deadline without being cancelled.
    if not deadline.expired() and loop.time() < due:
        return value
    if deadline.expired() and task.cancelling() > cancellations:
        await asyncio.sleep(0)  # anyio cancels again, with an error that its scope knows
        raise asyncio.CancelledError  # it came with the deadline, and the work swallowed both
    return Overdue(cause)


def hidden_cancellation(error: BaseException) -> asyncio.CancelledError | None:
    """The cancellation during which a node's clean-up code raised ``error``, if there was one."""
    task = asyncio.current_task()
    if task is None or not task.cancelling():
        return None
    frames = {frame for frame, _ in traceback.walk_tb(error.__traceback__)}
    seen = set()
    cause: BaseException | None = error
    # A timeout or a TaskGroup raises in answer to a cancellation of its own.
    while not isinstance(cause, TimeoutError | ExceptionGroup | None) and id(cause) not in seen:
        if isinstance(cause, asyncio.CancelledError):
            # If it was caught further out, this whole node is clean-up code, and must go on.
            is_the_nodes = cause.__traceback__ and cause.__traceback__.tb_frame in frames
            return cause if is_the_nodes else None
        seen.add(id(cause))
        cause = cause.__context__
    return None


async def back_off(first_wait: float, failures: int) -> None:
    """Wait before a retry. Even with no wait it yields, so that retries can be cancelled."""
    # Not `random`: drawing from it would change a seeded program's numbers.
    jitter = 1 + os.urandom(1)[0] / 1024
    wait = first_wait * 2 ** min(failures - 1, 64) * jitter
    await asyncio.sleep(min(wait, max(first_wait, MAX_BACKOFF_SECONDS)))


def threaded(fn: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Adapt a blocking function: each call runs in a thread, inside the current step.

    The threads are those of the loop's default executor, and the wait for a free one counts
    towards a timeout. A thread cannot be stopped, so it may outlast its node's timeout.
    """
    if not callable(fn) or is_async(fn):
        raise TypeError("threaded takes a blocking function; an async one needs no adapter")

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            value = fn(*args, **kwargs)
        except StopIteration as error:  # a Future cannot carry it, and would never finish
            raise RuntimeError("threaded function raised StopIteration") from error
        if inspect.iscoroutine(value):
            value.close()
            raise TypeError("threaded function returned a coroutine; await that in an async def")
        return value

    @functools.wraps(fn)
    async def in_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(call, *args, **kwargs)

    return in_thread
