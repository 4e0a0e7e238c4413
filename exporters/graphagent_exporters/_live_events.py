"""Starts, ends and logs as an async stream, for progress bars and server-sent events."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

from graphagent import State

EventType = Literal["start", "end", "log"]


class Event(NamedTuple):
    """``name`` is the step's, or the text logged. ``missed`` events were dropped just before."""

    type: EventType
    name: str
    trace_id: str
    metadata: Mapping[str, Any]
    missed: int


class LiveEvents:
    """An observer to read with ``async for``, which ends once it is closed and drained.

    It holds ``max_queued`` events. A reader that falls behind loses the oldest, and never slows
    the run. Leaving a ``with`` block closes it.

    Attributes:
        missed: How many events were dropped in all.
    """

    def __init__(self, *, max_queued: int = 1000) -> None:
        if max_queued < 1:
            raise ValueError(f"max_queued must be >= 1, not {max_queued}")
        self.missed = 0
        self._told = 0
        self._queue: deque[tuple[EventType, str, str, Mapping[str, Any]]] = deque(maxlen=max_queued)
        self._readers: set[asyncio.Future[None]] = set()
        self._closed = False
        self._lock = threading.RLock()

    def on_start(self, state: State, metadata: Mapping[str, Any]) -> None:
        self._put("start", metadata["node"], state, metadata)

    def on_entry(self, state: State, entry: tuple[float, str, Mapping[str, Any]]) -> None:
        _, text, metadata = entry
        if metadata["kind"] == "log":
            self._put("log", text, state, metadata)
        else:
            self._put("end", metadata["node"], state, metadata)

    def _put(self, kind: EventType, name: str, state: State, metadata: Mapping[str, Any]) -> None:
        with self._lock:
            self.missed += self._closed or len(self._queue) == self._queue.maxlen
            if not self._closed:
                self._queue.append((kind, name, state.trace_id, metadata))
                self._wake_readers()

    def _wake_readers(self) -> None:
        while self._readers:
            reader = self._readers.pop()
            with suppress(RuntimeError):  # its loop has closed
                reader.get_loop().call_soon_threadsafe(_wake, reader)

    def close(self) -> None:
        """End the stream after the events already queued."""
        with self._lock:
            self._closed = True
            self._wake_readers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while True:
            with self._lock:
                if self._queue:
                    untold, self._told = self.missed - self._told, self.missed
                    return Event(*self._queue.popleft(), untold)
                if self._closed:
                    raise StopAsyncIteration
                news = asyncio.get_running_loop().create_future()
                self._readers.add(news)
            try:
                await news
            finally:
                with self._lock:
                    self._readers.discard(news)


def _wake(reader: asyncio.Future[None]) -> None:
    if not reader.done():
        reader.set_result(None)
