"""The record: the one place where steps get their ids and times, and become entries.

Every node pays for `Frame.start` and `end`, so they are flat, and a running step is a bare
tuple. It gets a `Frame` only once something happens inside it.
"""

from __future__ import annotations

import os
from asyncio import CancelledError
from collections import deque
from contextvars import ContextVar
from itertools import count
from threading import RLock
from time import perf_counter_ns, time_ns
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from ._observers import Audience, notify, subscriptions

if TYPE_CHECKING:
    from ._keys import KeyUse

Metadata = dict[str, Any]
Entry = tuple[float, str, Metadata]
Ids = tuple[int, ...]
Label = tuple[str, str, str]
"""A step's kind, its name, and its event if all goes well."""
Step = tuple["Frame", int, Label, int, Ids, str | None, int]
"""The frame that a step runs in, and its id, label, start_ns, after, via and attempt."""

# Places in those two. A NamedTuple would take six times as long to make.
KIND: Final = 0
NAME: Final = 1
OUTER: Final = 0
ID: Final = 1
LABEL: Final = 2

# A node stays current after its end, until the next one starts or its flow is left.
current: ContextVar[Step | Frame | None] = ContextVar("graphagent.step", default=None)


def make_label(kind: str, name: str) -> Label:
    return kind, name, f"{name}:OK"


class Trace:
    """What a State shares with its children: the entries, and what labels their runs."""

    __slots__ = (
        "child_states",
        "dropped",
        "entries",
        "id",
        "limit",
        "lock",
        "runs",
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
        self.limit = limit
        self.entries: deque[Entry] = deque(maxlen=limit)
        self.dropped = 0
        self.child_states = 0
        self.runs: dict[Run, Frame] = {}  # the open ones, each with the frame around its root
        # Held while observers are told, so that they hear of a root's end last, from any thread.
        # Re-entrant, since an observer or a finalizer may record.
        self.lock = RLock()

    def innermost(self) -> Frame | None:
        """The frame of the step of this trace that the caller runs in. It may have ended."""
        frame = calling_frame()
        while frame is not None and frame.run.trace is not self:
            frame = frame.run.caller
        return frame

    def log(self, state: object, text: str, metadata: Metadata) -> None:
        frame = self.innermost()
        with self.lock:
            if frame is None or frame.run not in self.runs:
                metadata.update(kind="log", run=None, parent=None)
                now_ns, audience = time_ns(), subscriptions.audience
            else:
                metadata.update(kind="log", run=frame.run.id, parent=frame.id)
                now_ns, audience = perf_counter_ns() + frame.run.epoch_ns, frame.audience
            entry = (now_ns / 1e9, text, metadata)
            if len(self.entries) == self.limit:
                self.dropped += 1
            self.entries.append(entry)
            notify(audience.on_entry, state, entry)

    def snapshot(self) -> tuple[list[Entry], list[Metadata]]:
        with self.lock:
            frames = list(self.runs.values())
            for frame in frames:
                frames.extend(frame.inner.values())
            # Copied, since an unguarded node may start meanwhile.
            steps = [step for frame in frames for step in frame.open.copy().values()]
            return list(self.entries), [known(step) for step in steps]


class Run:
    """The identity and the clock of one run. Its ids, less those skipped, count its steps."""

    __slots__ = ("caller", "epoch_ns", "id", "ids", "skipped_ids", "trace")

    def __init__(self, trace: Trace, caller: Frame | None) -> None:
        self.trace = trace
        self.caller = caller
        self.id = os.urandom(8).hex()  # `random` would repeat ids in a program that seeds it
        self.ids = count()
        self.epoch_ns = time_ns() - perf_counter_ns()
        self.skipped_ids = 0


class Frame:
    """The inside of a step: its open children, and what it has gathered for its entry.

    Attributes:
        step: None for the frame around a root.
        guarded: Whether children must start under the lock, because observers are to be told,
            or because another task or thread may end this step at any moment.
        abandoned: Whether the generator that opened the step is gone. It may linger as current.
        opened: The ids of the children that users' code opened, rising.
        sequel: The run for children that start after the step's end.
    """

    __slots__ = (
        "abandoned",
        "audience",
        "ended",
        "extra",
        "guarded",
        "halted",
        "id",
        "inner",
        "keys",
        "open",
        "opened",
        "run",
        "sequel",
        "state",
        "step",
    )

    def __init__(
        self, run: Run, step: Step | None, audience: Audience, state: object, guarded: bool
    ) -> None:
        self.run = run
        self.step = step
        self.id = None if step is None else step[ID]
        self.audience = audience
        self.state = state
        self.guarded = guarded
        self.open: dict[int, Step] = {}
        self.inner: dict[int, Frame] = {}
        self.extra: Metadata = {}
        self.keys: KeyUse | None = None
        self.sequel: Sequel | None = None
        self.opened: list[int] = []
        self.ended = self.abandoned = self.halted = False

    def start(self, label: Label, after: Ids, via: str | None, attempt: int) -> Step:
        """Start a child, which becomes the current step. Tells nobody, and takes no lock."""
        run = self.run
        step_id = next(run.ids)
        step = (self, step_id, label, perf_counter_ns() + run.epoch_ns, after, via, attempt)
        self.open[step_id] = step
        current.set(step)
        return step

    def start_guarded(self, label: Label, after: Ids, via: str | None, attempt: int) -> Step:
        lock = self.run.trace.lock
        lock.acquire()  # a third of the cost of `with`
        try:
            if self.halted:
                raise CancelledError
            if self.ended:
                return self._start_in_sequel(label, after, via, attempt)
            step = self.start(label, after, via, attempt)
            if self.audience.on_start:
                notify(self.audience.on_start, self.state, known(step))
            return step
        finally:
            lock.release()

    def _start_in_sequel(self, label: Label, after: Ids, via: str | None, attempt: int) -> Step:
        """A flow that outlived its caller was closed with it. The rest is a run of its own."""
        if self.sequel is None:
            assert self.step is not None
            flow = make_label("flow", self.step[LABEL][NAME])
            extra = {key: value for key, value in self.extra.items() if key in ("expr", "task")}
            root, frame = start_run(self.run.trace, self, self.audience, self.state, flow, extra)
            # Its ids go on from the old run's, which tells the causes that stayed behind there.
            first_id = next(self.run.ids)
            self.run.skipped_ids += 1
            frame.run.ids, frame.run.skipped_ids = count(first_id), first_id - 1
            self.sequel = Sequel(root, frame, first_id)
        after = tuple(cause for cause in after if cause >= self.sequel.first_id)
        return self.sequel.frame.start_guarded(label, after, via if after else None, attempt)

    def halt(self) -> None:
        """Start no more nodes here, even if the one being cancelled swallows that."""
        self.halted = self.guarded = True
        for child in list(self.open.values()):
            if child[LABEL][KIND] == "node":  # what users' code opened may be shielded, or clean-up
                halt_inside(child)

    @property
    def outer(self) -> Frame | None:
        """The frame of this step's parent."""
        return self.step[OUTER] if self.step is not None and self.id != 0 else None

    def address(self) -> Metadata:
        return {"trace_id": self.run.trace.id, "run": self.run.id, "id": self.id}


class Sequel(NamedTuple):
    root: Step
    frame: Frame
    first_id: int


def halt_inside(step: Step) -> None:
    if frame := step[OUTER].inner.get(step[ID]):
        frame.halt()


def start_run(
    trace: Trace,
    caller: Frame | None,
    audience: Audience,
    state: object,
    label: Label,
    extra: Metadata,
) -> tuple[Step, Frame]:
    """Start a root. The lock must be held."""
    extra["trace_id"] = trace.id
    if trace.tags:
        extra["tags"] = dict(trace.tags)
    if trace.traceparent:
        extra["traceparent"] = trace.traceparent
    if caller is not None:
        extra["caller"] = caller.address()
    run = Run(trace, caller)
    outside = trace.runs[run] = Frame(run, None, audience, state, False)
    root = outside.start(label, (), None, 1)
    return root, announce(root, audience, state, extra, guarded=bool(audience.observers))


def announce(
    step: Step, audience: Audience, state: object, extra: Metadata, *, guarded: bool
) -> Frame:
    """Give a step that just started its frame, and tell its observers. The lock must be held."""
    outer = step[OUTER]
    frame = outer.inner[step[ID]] = Frame(outer.run, step, audience, state, guarded)
    frame.extra = extra
    if audience.on_start:
        notify(audience.on_start, state, known(step))
    return frame


def end(step: Step, status: str, result: bool | str, error: Metadata | None = None) -> None:
    """End a step, after any child that is still open, and add its entry."""
    outer, step_id, (kind, name, ok_event), start_ns, after, via, attempt = step
    run = outer.run
    trace = run.trace
    lock = trace.lock
    lock.acquire()
    try:
        frame = outer.inner.pop(step_id, None) if outer.inner else None
        try:
            del outer.open[step_id]
        except KeyError:  # its parent ended first, and closed it
            if frame is not None and frame.sequel is not None:
                end(frame.sequel.root, status, result, error)
            return
        if frame is not None:
            frame.ended = True
            if frame.open:
                _cancel_children(frame)
        end_ns = perf_counter_ns() + run.epoch_ns
        metadata: Metadata = {
            "kind": kind,
            "node": name,
            "status": status,
            "duration": (end_ns - start_ns) / 1e9,
            "result": result,
            "start_ns": start_ns,
            "run": run.id,
            "id": step_id,
            "parent": outer.id,
            "after": after,
            "via": via,
            "attempt": attempt,
        }
        if error is not None:
            metadata["error"] = error
        if frame is None:
            frame = outer  # whose observers and State are this step's too
        else:
            _add_gathered(frame, metadata)
        entry = (end_ns / 1e9, ok_event if status == "OK" else f"{name}:{status}", metadata)
        if len(trace.entries) == trace.limit:
            trace.dropped += 1
        trace.entries.append(entry)
        if frame.audience.on_entry:
            notify(frame.audience.on_entry, frame.state, entry)
    finally:
        lock.release()


def _cancel_children(frame: Frame) -> None:
    inner = frame.inner.copy()
    for child in reversed(list(frame.open.values())):
        end(child, "CANCELLED", False)
    frame.inner = inner  # their owners are still running, and may yet need a sequel ended


def _add_gathered(frame: Frame, metadata: Metadata) -> None:
    metadata.update(frame.extra)
    if frame.keys is not None:
        metadata.update(frame.keys.names())
    if frame.id == 0:
        run = frame.run
        metadata["step_count"] = next(run.ids) - run.skipped_ids
        run.caller = None  # or runs that start each other would keep all earlier ones alive
        del run.trace.runs[run]


def known(step: Step) -> Metadata:
    """An open step's metadata so far, as a copy that later events leave alone."""
    outer, step_id, (kind, name, _), start_ns, after, via, attempt = step
    metadata = {
        "kind": kind,
        "node": name,
        "start_ns": start_ns,
        "run": outer.run.id,
        "id": step_id,
        "parent": outer.id,
        "after": after,
        "via": via,
        "attempt": attempt,
    }
    if step_id in outer.inner:
        metadata.update(outer.inner[step_id].extra)
    return metadata


def calling_frame() -> Frame | None:
    """The frame of the current step, made now if it had none."""
    step = current.get()
    if not isinstance(step, tuple):
        while step is not None and step.abandoned:
            step = step.outer
        return step
    outer, step_id = step[OUTER], step[ID]
    if frame := outer.inner.get(step_id):
        return frame
    with outer.run.trace.lock:
        frame = Frame(outer.run, step, outer.audience, outer.state, outer.guarded)
        frame.ended = step_id not in outer.open
        return frame if frame.ended else outer.inner.setdefault(step_id, frame)
