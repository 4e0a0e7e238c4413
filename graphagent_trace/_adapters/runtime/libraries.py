"""Libraries that have queues and limits of their own: anyio, and HTTP clients' pools.

Unless it is known to be a limit, a slot that one request hands to the next looks like a result.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..support.patcher import Function, Patcher
from .futures import patch_task_group
from .locks import hear_if_set, slot_of_lock, slots_of
from .ownership import Senders
from .queues import InOrder
from .steps import RESOURCES, Resource
from .strands import News, Strand, current_strand, local
from .wrappers import awaits, blocks, resource_of


class Buffer(deque[Any]):
    """The items in one of anyio's memory streams, each with its sender's news."""

    def __init__(self) -> None:
        self.items = InOrder()
        self.senders = Senders()
        self.admitted: News | None = None

    def append(self, item: Any) -> None:
        super().append(item)
        self.items.put(item, self.admitted or current_strand().news(), len(self))
        self.admitted = None

    def popleft(self) -> Any:
        item = super().popleft()
        if news := self.items.get(item, len(self)):
            current_strand().hear(news)
        return item


class BlockedSenders(OrderedDict[Any, Any]):
    """Those who wait for room in a stream. It is a receiver that moves their items in."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    def __setitem__(self, event: Any, item: Any) -> None:
        super().__setitem__(event, (item, current_strand().news()))

    def popitem(self, last: bool = True) -> tuple[Any, Any]:
        event, (item, self.buffer.admitted) = super().popitem(last)
        return event, item


def _stamps_stream(init: Function) -> Function:
    def initialize(stream: Any) -> None:
        init(stream)
        state = stream._state
        if type(state.buffer) is deque and not state.buffer and not state.waiting_senders:
            state.buffer = Buffer()
            state.waiting_senders = BlockedSenders(state.buffer)
            state.buffer.senders.note_maker()

    return initialize


def _notes_sender(send_nowait: Function) -> Function:
    def send(stream: Any, item: object) -> None:
        if isinstance(stream._state.buffer, Buffer):
            stream._state.buffer.senders.put(item)
        send_nowait(stream, item)

    return send


def _judge(stream: Any, item: object) -> object:
    if isinstance(stream._state.buffer, Buffer):
        stream._state.buffer.senders.judge(item)
    return item


def _judges_item(receive_nowait: Function) -> Function:
    return lambda stream: _judge(stream, receive_nowait(stream))


def _judges_awaited_item(receive: Function) -> Function:
    async def receive_and_judge(stream: Any) -> object:
        return _judge(stream, await receive(stream))

    return receive_and_judge


def _room_in_stream(stream: Any) -> Resource:
    return resource_of(stream._state, "Queue", stream._state.max_buffer_size)


def patch_anyio_streams(patcher: Patcher, memory: ModuleType) -> None:
    patcher.wrap(memory.MemoryObjectSendStream, "__post_init__", _stamps_stream)
    patcher.wrap(memory.MemoryObjectSendStream, "send", awaits(_room_in_stream))
    patcher.wrap(memory.MemoryObjectSendStream, "send_nowait", _notes_sender)
    patcher.wrap(memory.MemoryObjectReceiveStream, "receive_nowait", _judges_item)
    patcher.wrap(memory.MemoryObjectReceiveStream, "receive", _judges_awaited_item)


def _awaits_event(wait: Function) -> Function:
    async def wait_and_hear(event: Any) -> None:
        hear_if_set(event._event)
        await wait(event)

    return wait_and_hear


def _runs_apart(run_sync: Function) -> Function:
    """anyio reuses its threads, and one call must not seem to follow from the one before."""

    async def run(backend: type, function: Function, *args: Any, **kwargs: Any) -> Any:
        caller = current_strand()

        def job(*args: Any) -> Any:
            local.this_thread.strand = Strand(caller.frontier, caller.step)
            return function(*args)

        return await run_sync(backend, job, *args, **kwargs)

    return run


def _slots_of_limiter(limiter: Any) -> Resource:
    return resource_of(limiter, "CapacityLimiter", limiter.total_tokens)


def _patch_anyio_semaphore(patcher: Patcher, semaphore_type: type) -> None:
    capacities: dict[int, int] = {}  # by identity, since it takes no attribute or weak reference

    def keeps_capacity(init: Function) -> Function:
        def initialize(semaphore: Any, *args: Any, **kwargs: Any) -> None:
            init(semaphore, *args, **kwargs)
            if len(capacities) > RESOURCES:
                capacities.clear()
            capacities[id(semaphore)] = semaphore.value

        return initialize

    acquires = awaits(lambda it: slots_of(it, capacities.get(id(it))), holds=True)
    patcher.wrap(semaphore_type, "__init__", keeps_capacity)
    patcher.wrap(semaphore_type, "acquire", acquires)


def patch_anyio(patcher: Patcher, backend: ModuleType) -> None:
    patch_task_group(patcher, backend.TaskGroup)
    patcher.wrap(backend.Event, "wait", _awaits_event)
    patcher.wrap(backend.Lock, "acquire", awaits(slot_of_lock))
    _patch_anyio_semaphore(patcher, backend.Semaphore)
    acquires = awaits(_slots_of_limiter, holds=True)
    patcher.wrap(backend.CapacityLimiter, "acquire_on_behalf_of", acquires)
    patcher.wrap(backend.AsyncIOBackend, "run_sync_in_worker_thread", _runs_apart)


def _names_pool(assign: Function) -> Function:
    def assign_and_name(pool: Any) -> Any:
        resource = resource_of(pool, "ConnectionPool", pool._max_connections)
        for request in pool._requests:
            request._graphagent_pool = resource
        return assign(pool)

    return assign_and_name


def _pool_of(request: object) -> Resource:
    return getattr(request, "_graphagent_pool", None) or Resource("ConnectionPool", 0, None)


def patch_httpcore(patcher: Patcher, httpcore: ModuleType) -> None:
    in_tasks, in_threads = httpcore._async.connection_pool, httpcore._sync.connection_pool
    for pool_type in (in_tasks.AsyncConnectionPool, in_threads.ConnectionPool):
        patcher.wrap(pool_type, "_assign_requests_to_connections", _names_pool)
    patcher.wrap(in_tasks.AsyncPoolRequest, "wait_for_connection", awaits(_pool_of, holds=True))
    patcher.wrap(in_threads.PoolRequest, "wait_for_connection", blocks(_pool_of))


def patch_aiohttp(patcher: Patcher, connector: ModuleType) -> None:
    waits = awaits(lambda pool: resource_of(pool, "ConnectionPool", pool.limit))
    patcher.wrap(connector.BaseConnector, "_wait_for_available_connection", waits)


def patch_urllib3(patcher: Patcher, pools: ModuleType) -> None:
    waits = blocks(
        lambda pool: resource_of(pool, "ConnectionPool", getattr(pool.pool, "maxsize", 0))
    )
    patcher.wrap(pools.HTTPConnectionPool, "_get_conn", waits)


def patch_aiolimiter(patcher: Patcher, aiolimiter: ModuleType) -> None:
    waits = awaits(lambda limiter: resource_of(limiter, "AsyncLimiter", None))
    patcher.wrap(aiolimiter.AsyncLimiter, "acquire", waits)


LIBRARIES: dict[str, Callable[[Patcher, ModuleType], None]] = {
    "aiohttp.connector": patch_aiohttp,
    "aiolimiter": patch_aiolimiter,
    "anyio._backends._asyncio": patch_anyio,
    "anyio.streams.memory": patch_anyio_streams,
    "httpcore": patch_httpcore,
    "httpcore2": patch_httpcore,
    "urllib3.connectionpool": patch_urllib3,
}
