"""Events, conditions, barriers, locks and semaphores, of asyncio and of threads."""

import asyncio
import threading
from time import perf_counter_ns as clock
from typing import Any

from ..support.patcher import Function, Patcher
from .steps import Resource
from .strands import GroupNews, Waiting, current_strand
from .wrappers import attached, awaits, resource_of


def _stamps_event(set_event: Function) -> Function:
    def set_with_news(self: Any) -> None:
        if not self.is_set():
            vars(self)["_graphagent_news"] = current_strand().news()
        set_event(self)

    return set_with_news


def hear_if_set(event: Any) -> None:
    """A wait for an event that is already set wakes nobody."""
    if event.is_set() and (news := vars(event).get("_graphagent_news")):
        current_strand().hear(news)


def _awaits_event(wait: Function) -> Function:
    async def wait_and_hear(self: object) -> Any:
        hear_if_set(self)
        return await wait(self)

    return wait_and_hear


def _blocks_on_event(wait: Function) -> Function:
    def wait_and_hear(self: object, timeout: float | None = None) -> Any:
        was_set = wait(self, timeout)
        if was_set:
            hear_if_set(self)
        return was_set

    return wait_and_hear


def _notifies(notify: Function) -> Function:
    """Every wait between threads that is written in Python ends by a condition's `notify`."""

    def notify_with_news(self: Any, n: int = 1) -> None:
        if self._waiters:
            self._graphagent_news = current_strand().news()
        notify(self, n)

    return notify_with_news


def _hears_notifier(wait: Function) -> Function:
    def wait_and_hear(self: object, timeout: float | None = None) -> Any:
        since_ns = clock()
        was_notified = wait(self, timeout)
        if was_notified and (news := vars(self).get("_graphagent_news")):
            current_strand().hear(news, since_ns)
        return was_notified

    return wait_and_hear


class Arrivals:
    """A ``with`` block around a wait at a barrier, after which each party has heard of all."""

    def __init__(self, barrier: Any) -> None:
        self.rounds: list[GroupNews] = attached(barrier, "_graphagent_arrivals", list)
        self.parties = barrier.parties

    def __enter__(self) -> None:
        self.strand = current_strand()
        self.group_news = GroupNews()
        self.group_news.add(self.strand.news())
        self.rounds.append(self.group_news)
        party = self.rounds[: self.parties]
        if len(party) == self.parties and party[-1] is self.group_news:
            del self.rounds[: self.parties]
            news = [group_news.recent[0] for group_news in party]
            whole = GroupNews()
            for item in news:
                whole.add(item)
            for group_news in party:
                group_news.frontier, group_news.recent = whole.frontier, whole.recent

    def __exit__(self, failure: object, *_: object) -> None:
        if not failure:
            self.group_news.tell(self.strand)
        elif self.group_news in self.rounds:
            self.rounds.remove(self.group_news)


def _awaits_barrier(wait: Function) -> Function:
    async def wait_and_hear(self: object) -> Any:
        with Arrivals(self):
            return await wait(self)

    return wait_and_hear


def _blocks_on_barrier(wait: Function) -> Function:
    def wait_and_hear(self: object, timeout: float | None = None) -> Any:
        with Arrivals(self):
            return wait(self, timeout)

    return wait_and_hear


def _keeps_capacity(init: Function) -> Function:
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        self._graphagent_capacity = self._value

    return initialize


def slots_of_semaphore(semaphore: Any) -> Resource | None:
    return slots_of(semaphore, getattr(semaphore, "_graphagent_capacity", None))


def slots_of(semaphore: object, capacity: int | None) -> Resource | None:
    """None for one that starts empty: it signals that something is ready, and limits nothing."""
    return None if capacity == 0 else resource_of(semaphore, "Semaphore", capacity)


def slot_of_lock(lock: object) -> Resource:
    return Resource("Lock", id(lock), 1)


def _blocks_on_semaphore(acquire: Function) -> Function:
    def acquire_slot(self: object, blocking: bool = True, timeout: float | None = None) -> Any:
        if not blocking or timeout == 0:
            return acquire(self, blocking, timeout)
        with Waiting(slots_of_semaphore(self)) as waiting:
            acquired = acquire(self, blocking, timeout)
        if acquired and waiting.resource and not waiting.was_woken:
            waiting.strand.took_free_slot(waiting.resource)
        return acquired

    return acquire_slot


def patch_locks(patcher: Patcher) -> None:
    for module in (asyncio, threading):
        patcher.wrap(module.Event, "set", _stamps_event)
        patcher.wrap(module.Semaphore, "__init__", _keeps_capacity)
    patcher.wrap(asyncio.Event, "wait", _awaits_event)
    patcher.wrap(asyncio.Barrier, "wait", _awaits_barrier)
    patcher.wrap(asyncio.Lock, "acquire", awaits(slot_of_lock))
    patcher.wrap(asyncio.Semaphore, "acquire", awaits(slots_of_semaphore, holds=True))
    patcher.wrap(threading.Event, "wait", _blocks_on_event)
    patcher.wrap(threading.Barrier, "wait", _blocks_on_barrier)
    patcher.wrap(threading.Condition, "notify", _notifies)
    patcher.wrap(threading.Condition, "wait", _hears_notifier)
    patcher.wrap(threading.Semaphore, "acquire", _blocks_on_semaphore)
    patcher.wrap(threading.Semaphore, "__enter__", _blocks_on_semaphore)
