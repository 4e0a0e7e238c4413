"""Starts, ends and logs as an async stream, for progress bars and server-sent events."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

from graphagent import State
from graphagent._adapting import without_quoted_input
from graphagent_trace._schema import hide_credentials

from ._delivery.records import split_off_content

EventType = Literal["start", "end", "log"]


class LiveEvent(NamedTuple):
    """``name`` is the step's, or the text logged. ``missed`` events were dropped just before."""

    type: EventType
    name: str
    trace_id: str
    metadata: Mapping[str, Any]
    missed: int


class LiveEvents:
    """An observer to read with ``async for``, which ends once it is closed and drained.

    It holds ``max_queued`` events. A reader that falls behind loses the oldest, and never slows
    the run. Leaving a ``with`` block closes it. Events never carry content or credentials.
    """

    def __init__(self, *, max_queued: int = 1000) -> None:
        if max_queued < 1:
            raise ValueError(f"max_queued must be >= 1, not {max_queued}")
        self._count = self._read = self._refused = self._told = 0
        self._queue: deque[tuple[EventType, str, str, Mapping[str, Any]]] = deque(maxlen=max_queued)
        self._readers: set[asyncio.Future[None]] = set()
        self._closed = False

    def on_start(self, state: State, metadata: Mapping[str, Any]) -> None:
        self._put("start", metadata["node"], state, split_off_content(metadata)[0])

    def on_entry(self, state: State, entry: tuple[float, str, Mapping[str, Any]]) -> None:
        _, text, metadata = entry
        if metadata["kind"] == "log":
            self._put("log", text, state, metadata)
        else:
            self._put("end", metadata["node"], state, split_off_content(metadata)[0])

    def _put(self, kind: EventType, name: str, state: State, metadata: Mapping[str, Any]) -> None:
        # No lock, for the reasons that `_delivery/destination.py` gives.
        event = kind, name, state.trace_id, metadata
        if self._closed:
            self._refused += 1
            return
        self._count += 1
        self._queue.append(event)
        self._wake_readers()

    @property
    def missed(self) -> int:
        """How many events were dropped in all."""
        return self._refused + self._count - self._read - len(self._queue)

    def _wake_readers(self) -> None:
        for reader in tuple(self._readers):
            with suppress(RuntimeError):  # its loop has closed
                reader.get_loop().call_soon_threadsafe(_wake, reader)
            self._readers.discard(reader)

    def close(self) -> None:
        """End the stream after the events already queued."""
        self._closed = True
        self._wake_readers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> LiveEvent:
        while True:
            if self._queue:
                self._read += 1
                kind, name, trace_id, metadata = self._queue.popleft()
                missed = self.missed
                untold, self._told = missed - self._told, missed
                return LiveEvent(kind, hide_credentials(name), trace_id, _shown(metadata), untold)
            if self._closed:
                raise StopAsyncIteration
            news = asyncio.get_running_loop().create_future()
            self._readers.add(news)
            try:
                if not self._queue and not self._closed:  # another thread may just have added one
                    await news
            finally:
                self._readers.discard(news)


def _shown(metadata: Mapping[str, Any]) -> Any:
    if metadata["kind"] != "log" and "error" in metadata:
        metadata = {**metadata, "error": without_quoted_input(metadata["error"])}
    return hide_credentials(metadata)


def _wake(reader: asyncio.Future[None]) -> None:
    if not reader.done():
        reader.set_result(None)
