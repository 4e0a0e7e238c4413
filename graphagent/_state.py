"""State: the data that nodes share, and the way into their trace."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from inspect import iscoroutine
from threading import RLock
from typing import Any, TypeVar

from ._checks import check_count, check_name
from ._current import working_step
from ._observers import Entry, Metadata, subscriptions
from ._open_step import OpenStep, annotate, capture, innermost, log
from ._plain import MAX_KEY_BYTES, add_attributes, plain_text
from ._step import RunningStep
from ._trace import Trace

T = TypeVar("T")

_NO_LOCK = nullcontext()
_TRACEPARENT = r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})"
_TRACESTATE = r"[\t -~]{1,16447}"  # printable ASCII, and at most 32 members of the greatest size


class State:
    """The data of one request or conversation, and the record of the runs made on it.

    Args:
        data: The first keys and values; shallow-copied.
        async_safe: Make `update` atomic across threads too. Across tasks it always is.
        trace_id: Any non-empty text. By default, that of ``traceparent``, or a random one.
        max_trace: How many entries `trace` keeps. Observers see all of them regardless.
        tags: Labels for every run, such as a version or a tenant.
        traceparent: A W3C header naming the span that these runs continue. Ignored if invalid.
        tracestate: The W3C header that came with it, which spans pass on. Ignored if invalid.
        track_keys: Record the names of the keys that each step reads and writes.
        content: Record prompts, tools' arguments and results, and the values of those keys.
    """

    __slots__ = ("__weakref__", "_data", "_key_suffix", "_lock", "_trace")
    __iter__ = None  # or `for` would call __getitem__ with 0, 1, 2...

    def __init__(
        self,
        data: Mapping[str, Any] | None = None,
        async_safe: bool = False,
        *,
        trace_id: str | None = None,
        max_trace: int = 1000,
        tags: Mapping[str, object] | None = None,
        traceparent: str | None = None,
        tracestate: str | None = None,
        track_keys: bool = False,
        content: bool = False,
    ) -> None:
        check_count("max_trace", max_trace, least=0)
        header = None if traceparent is None else read_traceparent(traceparent)
        id_is_random = trace_id is None and header is None
        if trace_id is not None:
            trace_id = check_name("trace_id", trace_id)
        else:
            trace_id = header.split("-")[1] if header else os.urandom(16).hex()
        labels = {} if tags is None else add_attributes({}, _mapping("tags", tags))
        track_keys = track_keys or subscriptions.track_keys
        trace = Trace(trace_id, max_trace, labels, header, track_keys, content)
        trace.id_is_random = id_is_random
        if header:
            trace.tracestate = read_tracestate(tracestate)
        self._hold(data, async_safe, trace, "")

    def _hold(
        self, data: Mapping[str, Any] | None, async_safe: bool, trace: Trace, key_suffix: str
    ) -> None:
        self._data = {} if data is None else dict(_mapping("data", data))
        self._lock: AbstractContextManager[object] = RLock() if async_safe else _NO_LOCK
        self._trace = trace
        self._key_suffix = key_suffix

    def child(self, data: Mapping[str, Any] | None = None) -> State:
        """A State with its own data that shares this one's trace, id, tags and settings."""
        trace = self._trace
        with trace.lock:
            trace.child_states += 1
            # Tracked names get a suffix, or two sub-agents' own keys would look like a race.
            key_suffix = f"@{trace.child_states}"
        child = State.__new__(State)
        child._hold(data, self._lock is not _NO_LOCK, trace, key_suffix)
        return child

    def __repr__(self) -> str:
        return f"<State {self.trace_id!r}: {len(self._data)} keys, {len(self.trace)} entries>"

    # Data

    async def get(self, key: str, default: Any = None) -> Any:
        if self._trace.watches_data:
            self._track("read", key)
        return self._data.get(key, default)

    async def set(self, key: str, value: Any) -> None:
        self[key] = value

    async def update(self, key: str, fn: Callable[[Any], T]) -> T:
        """Atomically replace a value with ``fn(the old value or None)``, and return the new."""
        if self._trace.watches_data:
            self._track("updated", key)
        with self._lock:
            value = fn(self._data.get(key))
            if iscoroutine(value):
                value.close()
                raise TypeError("update takes a plain function: an async one would not be atomic")
            self._data[key] = value
        if self._trace.watches_data:
            self._track_value_written(key, value)
        return value

    def __getitem__(self, key: str) -> Any:
        if self._trace.watches_data:
            self._track("read", key)
        return self._data[key]

    def __contains__(self, key: str) -> bool:
        if self._trace.watches_data:
            self._track("read", key)
        return key in self._data

    def __setitem__(self, key: str, value: Any) -> None:
        if self._trace.watches_data:
            self._track("written", key)
            self._track_value_written(key, value)
        if self._lock is _NO_LOCK:  # even an empty `with` costs more than the rest of this
            self._data[key] = value
        else:
            with self._lock:
                self._data[key] = value

    def __delitem__(self, key: str) -> None:
        if self._trace.watches_data:
            self._track("written", key)
            self._track_value_written(key, None)
        with self._lock:
            del self._data[key]

    def _track(self, use: str, key: str) -> None:
        step = self._innermost()
        if step is None or not step.is_open:
            return
        if self._trace.track_keys:
            step.key_use().add_name(use, f"{plain_text(key, MAX_KEY_BYTES)}{self._key_suffix}")
        if use != "written" and step.wants_content and key in self._data:
            step.key_use().add_value_read(key, self._data.get(key))

    def _track_value_written(self, key: str, value: object) -> None:
        step = self._innermost()
        if step is not None and step.is_open and step.wants_content:
            step.key_use().add_value_written(key, value)

    def _innermost(self) -> RunningStep | None:
        return innermost(self._trace, working_step())

    # The record

    @property
    def trace(self) -> deque[Entry]:
        """The latest ``(timestamp, event, metadata)`` entries, in the order that they ended."""
        return self._trace.entries

    @property
    def dropped(self) -> int:
        """How many entries `trace` has evicted."""
        return self._trace.dropped

    @property
    def unplaced(self) -> int:
        """How many calls of `annotate`, `log` and `capture` found no open step."""
        return self._trace.unplaced

    @property
    def trace_id(self) -> str:
        return self._trace.id

    @property
    def tags(self) -> dict[str, Any]:
        """The labels of this State's runs. A run has those that stand when it ends."""
        return self._trace.tags

    @property
    def traceparent(self) -> str | None:
        """The header that this State continues, in its version 00 form, if it was valid."""
        return self._trace.traceparent

    @property
    def tracestate(self) -> str | None:
        return self._trace.tracestate

    @property
    def current_step(self) -> Mapping[str, Any] | None:
        """The ``trace_id``, ``run`` and ``id`` of the step that the caller runs in, if any."""
        step = self._innermost()
        return None if step is None else step.address()

    def snapshot(self) -> tuple[list[Entry], list[Metadata]]:
        """The entries, and the metadata of the open steps, at one moment. Safe in any thread."""
        return self._trace.snapshot()

    def log(self, entry: object, metadata: Mapping[str, object] | None = None) -> None:
        """Add a custom entry under the current step. No value can make this raise."""
        log(self._trace, self, self._innermost(), entry, metadata)

    def annotate(self, mapping: Mapping[str, object] | None = None, **attributes: object) -> None:
        """Add attributes to the current step. No value can make this raise."""
        annotate(self._trace, self._innermost(), mapping, attributes)

    def capture(self, *, input: object = None, output: object = None) -> None:
        """Record what went into the current step, or what came out. No value can make it raise."""
        capture(self._trace, self._innermost(), input, output)

    def step(
        self, name: str, after: Iterable[int] = (), via: str | None = None, *, attempt: int = 1
    ) -> OpenStep:
        """Record a ``with`` block as a child of the current step, or as a run if there is none.

        ``after`` takes the ids of ended siblings that let this one start, and ``via`` says why.
        """
        return OpenStep(self._trace, self, name, after, via, attempt)

    def start_step(
        self,
        name: str,
        *,
        parent: OpenStep | None = None,
        after: Iterable[int] = (),
        via: str | None = None,
        attempt: int = 1,
        start_ns: int | None = None,
    ) -> OpenStep:
        """Start a step that lasts until its `end`, for callbacks, streams and threads.

        It does not become the current step, and it may outlast its parent. Without ``parent``,
        it goes where `step` would.
        """
        step = OpenStep(self._trace, self, name, after, via, attempt)
        step._start_without_context(parent, start_ns)
        return step


def _mapping(name: str, value: Mapping[str, T]) -> Mapping[str, T]:
    if type(value) is not dict and not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a mapping, not {type(value).__name__}")
    return value


def read_tracestate(header: object) -> str | None:
    return header.strip() if isinstance(header, str) and re.fullmatch(_TRACESTATE, header) else None


def read_traceparent(header: object) -> str | None:
    text = header.strip(" \t") if isinstance(header, str) else ""
    match = re.match(_TRACEPARENT, text)
    if match is None:
        return None
    version, trace_id, span_id, flags = match.groups()
    rest = text[match.end() :]
    if rest and (version == "00" or rest[0] != "-"):
        return None
    return f"00-{trace_id}-{span_id}-{int(flags, 16) & 0b11:02x}"  # two flags are defined
