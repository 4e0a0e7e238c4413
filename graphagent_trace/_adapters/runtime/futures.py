"""asyncio's tasks and futures, and its ways to join them.

Awaiting work that has already finished wakes nobody, so the work itself must carry its news.
"""

import asyncio
from asyncio import tasks
from typing import Any

from ..support.patcher import Function, Patcher
from .frontier import NOTHING
from .ownership import receive, taken_by
from .strands import GroupNews, News, current_strand

_PlainFuture = asyncio.Future


def news_of(future: Any) -> News | None:
    """The news of a task or a future that is done."""
    strand = getattr(future, "_graphagent_strand", None)
    return strand.news() if strand else getattr(future, "_graphagent_news", None)


def _hear_from(future: Any) -> None:
    strand = getattr(future, "_graphagent_strand", None)
    if strand is None:
        hear_settler(future)
    else:
        current_strand().hear(strand.news())
        if strand.taker is not None and (taken := taken_by(strand, future._result)):
            receive(taken)


def note_settler(future: Any, outcome: object) -> None:
    """Leave the caller's news on a future, and whether the outcome is an item that it took."""
    strand = current_strand()
    future._graphagent_news = strand.news()
    if strand.taker is not None:
        future._graphagent_taken = taken_by(strand, outcome)


def hear_settler(future: Any) -> None:
    if news := getattr(future, "_graphagent_news", None):
        current_strand().hear(news)
        if taken := getattr(future, "_graphagent_taken", None):
            receive(taken)


class OutcomeReader:
    """A method that reads a future's outcome.

    The caller hears when it looks the method up, and then calls asyncio's own. That keeps our
    frames out of the exception's traceback, where they would form a cycle with the future.
    """

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, future: Any, owner: type) -> Any:
        if future is None:
            return self._method
        if future.done():
            _hear_from(future)
        return self._method.__get__(future, owner)


def _await(future: Any) -> Any:
    if future.done():
        _hear_from(future)
    return _PlainFuture.__await__(future)


def _settles(method: Function) -> Function:
    def settle(future: Any, outcome: Any, /) -> None:
        method(future, outcome)
        note_settler(future, outcome)

    return settle


_READERS = {
    "__await__": _await,
    "__iter__": _await,
    "result": OutcomeReader(_PlainFuture.result),
    "exception": OutcomeReader(_PlainFuture.exception),
}
_WRITERS = {
    "set_result": _settles(_PlainFuture.set_result),
    "set_exception": _settles(_PlainFuture.set_exception),
}

# They have their bases' names, so that they print the same.
Task = type("Task", (asyncio.Task,), {**_READERS, "__slots__": ("_graphagent_strand",)})
Future = type("Future", (_PlainFuture,), {**_READERS, **_WRITERS, "__slots__": ()})


def _gathers(set_result: Function) -> Function:
    def set_results(gathering: Any, results: Any, /) -> None:
        for child in gathering._children:
            if child.cancelled():  # `gather` has read the others
                _hear_from(child)
        set_result(gathering, results)

    return set_results


def _hears_the_done(wait: Function) -> Function:
    async def wait_and_hear(*args: Any, **kwargs: Any) -> Any:
        done, pending = await wait(*args, **kwargs)
        hear_all(done)
        return done, pending

    return wait_and_hear


def hear_all(futures: Any) -> None:
    frontier = NOTHING
    for future in futures:
        if news := news_of(future):
            known, *_ = news
            frontier |= known
    current_strand().learn(frontier)


class Members(set[Any]):
    """The running tasks of a task group, asyncio's or anyio's. Each reports as it is taken out."""

    def __init__(self) -> None:
        self.group_news = GroupNews()

    def discard(self, task: Any) -> None:
        if news := news_of(task):
            self.group_news.add(news)
        super().discard(task)

    def remove(self, task: Any) -> None:
        if task not in self:
            raise KeyError(task)
        self.discard(task)


def _keeps_members(init: Function) -> Function:
    def initialize(group: Any, *args: Any, **kwargs: Any) -> None:
        init(group, *args, **kwargs)
        group._tasks = Members()

    return initialize


def _hears_members(leave: Function) -> Function:
    async def leave_and_hear(group: Any, *exception: Any) -> Any:
        strand = current_strand()
        try:
            return await leave(group, *exception)
        finally:
            del exception  # or it would be in a cycle with this frame
            if isinstance(group._tasks, Members):
                group._tasks.group_news.tell(strand)

    return leave_and_hear


def patch_task_group(patcher: Patcher, group_type: type) -> None:
    patcher.wrap(group_type, "__init__", _keeps_members)
    patcher.wrap(group_type, "__aexit__", _hears_members)


def patch_joins(patcher: Patcher) -> None:
    gathering = tasks._GatheringFuture  # type: ignore[attr-defined]
    for name, method in (_READERS | _WRITERS).items():
        patcher.patch(gathering, name, method)
    patcher.wrap(gathering, "set_result", _gathers)
    patcher.wrap(tasks, "_wait", _hears_the_done)
    patch_task_group(patcher, asyncio.TaskGroup)
