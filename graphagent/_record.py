"""The record: the one place where steps get their ids and times, and become entries."""

from __future__ import annotations

import os
from collections import deque
from contextvars import ContextVar
from threading import RLock
from time import perf_counter_ns, time_ns
from typing import TYPE_CHECKING, Any

from ._observers import NOBODY, Audience, notify, subscriptions
from ._plain import plain_error

if TYPE_CHECKING:
    from ._keys import KeyUse

Metadata = dict[str, Any]
Entry = tuple[float, str, Metadata]
Ids = tuple[int, ...]

current: ContextVar[OpenStep | None] = ContextVar("graphagent.step", default=None)


class Label:
    """What all steps of one name share, so that no step builds a string."""

    __slots__ = ("kind", "name", "ok_event")

    def __init__(self, kind: str, name: str) -> None:
        self.kind = kind
        self.name = name
        self.ok_event = f"{name}:OK"


class Trace:
    """What a State shares with its children: the entries, and what labels their runs."""

    __slots__ = (
        "child_states",
        "dropped",
        "entries",
        "id",
        "lock",
        "roots",
        "tags",
        "traceparent",
        "track_keys",
    )

    def __init__(
        self, trace_id: str, limit: int, tags: Metadata, traceparent: str | None, track_keys: bool
    ) -> None:
        self.id = trace_id
        self.tags = tags
        self.traceparent = traceparent
        self.track_keys = track_keys
        self.entries: deque[Entry] = deque(maxlen=limit)
        self.dropped = 0
        self.child_states = 0
        self.roots: dict[OpenStep, None] = {}
        # Held while observers are told, so that they hear of a root's end last, from any thread.
        # Re-entrant, since an observer or a finalizer may record.
        self.lock = RLock()

    def innermost(self) -> OpenStep | None:
        """The step of this trace in which the caller runs. It may have ended."""
        step = _calling_step()
        while step is not None and step.run.trace is not self:
            step = step.run.caller
        return step

    def append(self, state: object, entry: Entry, audience: Audience) -> None:
        """The caller holds the lock."""
        entries = self.entries
        if len(entries) == entries.maxlen:
            self.dropped += 1
        entries.append(entry)
        if audience.on_entry:
            notify(audience.on_entry, state, entry)

    def log(self, state: object, text: str, metadata: Metadata) -> None:
        step = self.innermost()
        with self.lock:
            if step is None or step.run.ended:
                metadata.update(kind="log", run=None, parent=None)
                self.append(state, (time_ns() / 1e9, text, metadata), subscriptions.audience)
            else:
                metadata.update(kind="log", run=step.run.id, parent=step.id)
                now = (perf_counter_ns() + step.run.epoch_ns) / 1e9
                self.append(state, (now, text, metadata), step.audience)

    def snapshot(self) -> tuple[list[Entry], list[Metadata]]:
        with self.lock:
            steps = list(self.roots)
            for step in steps:
                steps.extend(step.children)
            return list(self.entries), [step.known() for step in steps]


class Run:
    """The identity and the clock of one run."""

    __slots__ = ("caller", "ended", "epoch_ns", "first_id", "id", "next_id", "trace")

    def __init__(self, trace: Trace, caller: OpenStep | None, first_id: int) -> None:
        self.trace = trace
        self.caller = caller
        self.id = os.urandom(8).hex()  # `random` would repeat ids in a program that seeds it
        self.epoch_ns = time_ns() - perf_counter_ns()
        self.first_id = self.next_id = first_id
        self.ended = False


class OpenStep:
    """A step from its start, which is this object's creation, until `close`.

    It is the current step meanwhile. Every node pays for these two methods, so they are flat.
    """

    __slots__ = (
        "abandoned",
        "after",
        "attempt",
        "audience",
        "children",
        "ended",
        "extra",
        "id",
        "keys",
        "label",
        "parent",
        "run",
        "sequel",
        "start_ns",
        "state",
        "token",
        "via",
    )

    def __init__(
        self,
        run: Run,
        parent: OpenStep | None,
        audience: Audience,
        state: object,
        label: Label,
        after: Ids,
        via: str | None,
        attempt: int,
        extra: Metadata | None,
    ) -> None:
        self.audience = audience
        self.state = state
        self.label = label
        self.attempt = attempt
        self.extra = extra
        self.children: dict[OpenStep, None] = {}
        self.keys: KeyUse | None = None
        self.sequel: OpenStep | None = None
        self.ended = self.abandoned = False
        with run.trace.lock:
            if parent is None:
                self.id = 0
                run.trace.roots[self] = None
            else:
                if parent.ended:
                    parent = parent.resume()
                    run = parent.run
                    after = tuple(cause for cause in after if cause >= run.first_id)
                    via = via if after else None
                self.id = run.next_id
                run.next_id += 1
                parent.children[self] = None
            self.run: Run = run
            self.parent: OpenStep | None = parent
            self.after = after
            self.via = via
            self.start_ns: int = perf_counter_ns() + run.epoch_ns
            self.token = current.set(self)
            if audience.on_start:
                notify(audience.on_start, state, self.known())

    def close(self, status: str, result: bool | str, error: BaseException | None = None) -> None:
        """End the step, unless its parent's end did, and make the outer step current again."""
        details = None if error is None else plain_error(error)
        with self.run.trace.lock:
            was_open = not self.ended
            if was_open:
                self._record(status, result, details)
            elif self.sequel is not None:
                self.sequel._record(status, result, details)
        if was_open or self.sequel is not None or current.get() is self:
            try:
                current.reset(self.token)
            except ValueError:
                # A generator was finalized elsewhere; its consumer still has this as current.
                self.abandoned = True
        # The token leads to every step that was current before; a stray task must not pin them.
        del self.token

    def _record(self, status: str, result: bool | str, error: Metadata | None) -> None:
        while self.children:
            next(reversed(self.children))._record("CANCELLED", False, None)
        run, parent, label = self.run, self.parent, self.label
        end_ns = perf_counter_ns() + run.epoch_ns
        metadata: Metadata = {
            "kind": label.kind,
            "node": label.name,
            "status": status,
            "duration": (end_ns - self.start_ns) / 1e9,
            "result": result,
            "start_ns": self.start_ns,
            "run": run.id,
            "id": self.id,
            "parent": None if parent is None else parent.id,
            "after": self.after,
            "via": self.via,
            "attempt": self.attempt,
        }
        if self.extra is not None:
            metadata.update(self.extra)
        if self.keys is not None:
            metadata.update(self.keys.names())
        if error is not None:
            metadata["error"] = error
        self.ended = True
        if parent is None:
            metadata["step_count"] = run.next_id - run.first_id + 1
            run.ended, run.caller = True, None
            del run.trace.roots[self]
        else:
            del parent.children[self]
        event = label.ok_event if status == "OK" else f"{label.name}:{status}"
        run.trace.append(self.state, (end_ns / 1e9, event, metadata), self.audience)

    def known(self) -> Metadata:
        """The metadata so far, as a copy that later events leave alone."""
        metadata: Metadata = {
            "kind": self.label.kind,
            "node": self.label.name,
            "start_ns": self.start_ns,
            "run": self.run.id,
            "id": self.id,
            "parent": None if self.parent is None else self.parent.id,
            "after": self.after,
            "via": self.via,
            "attempt": self.attempt,
        }
        if self.extra is not None:
            metadata.update(self.extra)
        return metadata

    def address(self) -> Metadata:
        return {"trace_id": self.run.trace.id, "run": self.run.id, "id": self.id}

    def resume(self) -> OpenStep:
        """The root for the rest of a flow that outlived its caller and was closed with it.

        Its ids go on from the old run's, which tells the causes that stayed behind there.
        """
        if self.sequel is None:
            run = Run(self.run.trace, None, self.run.next_id)
            label = Label("flow", self.label.name)
            self.sequel = _open_root(run, self, self.audience, self.state, label, {})
        return self.sequel


def open_step(
    trace: Trace,
    state: object,
    label: Label,
    extra: Metadata,
    audience: Audience = NOBODY,
    after: Ids = (),
    via: str | None = None,
    attempt: int = 1,
) -> OpenStep:
    """Open a step for users' code: under the current step of ``trace``, or as a new run."""
    with trace.lock:
        parent = trace.innermost()
        if parent is None or parent.ended:
            caller = _calling_step()
            run = Run(trace, caller, 1)
            return _open_root(run, caller, subscriptions.audience | audience, state, label, extra)
        running = {sibling.id for sibling in parent.children} if after else set()
        causes = tuple(i for i in after if parent.id < i < parent.run.next_id and i not in running)
        if len(causes) < len(after):
            extra["attributes"] = {"dropped_after": len(after) - len(causes)}
        via = (via or "next") if causes else None
        audience = parent.audience | audience
        return OpenStep(parent.run, parent, audience, state, label, causes, via, attempt, extra)


def _open_root(
    run: Run,
    caller: OpenStep | None,
    audience: Audience,
    state: object,
    label: Label,
    extra: Metadata,
) -> OpenStep:
    trace = run.trace
    extra["trace_id"] = trace.id
    if trace.tags:
        extra["tags"] = dict(trace.tags)
    if trace.traceparent:
        extra["traceparent"] = trace.traceparent
    if caller is not None:
        extra["caller"] = caller.address()
    return OpenStep(run, None, audience, state, label, (), None, 1, extra)


def _calling_step() -> OpenStep | None:
    step = current.get()
    while step is not None and step.abandoned:
        step = step.parent
    return step
