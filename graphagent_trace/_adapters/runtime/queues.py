"""The queues of asyncio and of threads: each item carries the news of whoever put it in."""

import asyncio
import queue
from collections import deque
from typing import Any

from ..support.patcher import Function, Patcher, Wrap
from .ownership import patch_simple_queue, watch_senders
from .strands import News, Waiting, current_strand
from .wrappers import a_result, attached, awaits, blocks, group_news_of, reports, resource_of


class InOrder:
    """The news of a queue's items, oldest first. Items from before the runtime have none."""

    def __init__(self) -> None:
        self.news: deque[News] = deque()

    def put(self, item: object, news: News, size: int) -> None:
        self.news.append(news)
        while len(self.news) > size:  # the program has taken items out behind the queue's back
            self.news.popleft()

    def get(self, item: object, left: int) -> News | None:
        return self.news.popleft() if len(self.news) > left else None


class LastFirst(InOrder):
    def get(self, item: object, left: int) -> News | None:
        return self.news.pop() if self.news else None


class ByItem:
    """For a priority queue, whose order is its items' own."""

    def __init__(self) -> None:
        self.news: dict[int, list[News]] = {}

    def put(self, item: object, news: News, size: int) -> None:
        if size == 1 or len(self.news) > 2 * size:
            self.news.clear()
        self.news.setdefault(id(item), []).append(news)

    def get(self, item: object, left: int) -> News | None:
        same = self.news.get(id(item))
        if same is not None and len(same) == 1:
            del self.news[id(item)]
        return same.pop(0) if same else None


def _stamps(store: type, items: str) -> Wrap:
    def wrap(put: Function) -> Function:
        def put_with_news(self: Any, item: object) -> None:
            put(self, item)
            size = len(getattr(self, items))
            stamps: Any = attached(self, "_graphagent_items", store)
            stamps.put(item, current_strand().news(), size)

        return put_with_news

    return wrap


def _hears_stamp(items: str) -> Wrap:
    def wrap(get: Function) -> Function:
        def get_with_news(self: Any) -> Any:
            item = get(self)
            store = vars(self).get("_graphagent_items")
            if store and (news := store.get(item, len(getattr(self, items)))):
                current_strand().hear(news)
            return item

        return get_with_news

    return wrap


def _awaits_room(put: Function) -> Function:
    async def put_when_room(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.maxsize <= 0:
            return await put(self, *args, **kwargs)
        with Waiting(resource_of(self, "Queue", self.maxsize)):
            return await put(self, *args, **kwargs)

    return put_when_room


def _blocks_for_room(put: Function) -> Function:
    def put_when_room(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.maxsize <= 0:
            return put(self, *args, **kwargs)
        with Waiting(resource_of(self, "Queue", self.maxsize)):
            return put(self, *args, **kwargs)

    return put_when_room


def _joins_tasks(join: Function) -> Function:
    async def join_and_hear(self: object) -> None:
        await join(self)
        group_news_of(self).tell(current_strand())

    return join_and_hear


def _joins_threads(join: Function) -> Function:
    def join_and_hear(self: object) -> None:
        join(self)
        group_news_of(self).tell(current_strand())

    return join_and_hear


def patch_queues(patcher: Patcher) -> None:
    for module, items, waits, waits_for_room, joins in (
        (asyncio, "_queue", awaits, _awaits_room, _joins_tasks),
        (queue, "queue", blocks, _blocks_for_room, _joins_threads),
    ):
        stores = {module.Queue: InOrder, module.LifoQueue: LastFirst, module.PriorityQueue: ByItem}
        for queue_type, store in stores.items():
            patcher.wrap(queue_type, "_put", _stamps(store, items))
            patcher.wrap(queue_type, "_get", _hears_stamp(items))
        # A getter may be woken for one item and take another, so only the item's news counts.
        patcher.wrap(module.Queue, "get", waits(a_result))
        patcher.wrap(module.Queue, "put", waits_for_room)
        patcher.wrap(module.Queue, "task_done", reports)
        patcher.wrap(module.Queue, "join", joins)
    watch_senders(patcher, asyncio.Queue, "put_nowait", "get_nowait")
    watch_senders(patcher, queue.Queue, "put", "get")
    patch_simple_queue(patcher)
