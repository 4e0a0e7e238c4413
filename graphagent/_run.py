"""A run while it lasts: its identity and clock, and how it ends, even late or at a fork."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import count
from threading import RLock
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, Protocol
from weakref import ref

from ._current import current
from ._names import UNPLACED_CALLS
from ._observers import Metadata, Observers
from ._plain import add_attributes
from ._trace import Trace

if TYPE_CHECKING:
    from ._step import RunningStep

MAX_DELAY_SECONDS = 60
_POOL_MODULES = {"multiprocessing.pool", "concurrent.futures.process", "billiard.pool"}


class Watcher(Protocol):
    """May add causes and waits to a step, just before observers hear of its start or end."""

    def before_start(self, step: RunningStep) -> None: ...

    def before_end(self, step: RunningStep) -> None: ...


_watcher: Watcher | None = None
_keep_all_content = False
_latest_run = ""
_tags_of_all: Metadata = {}
_open_runs: dict[str, ref[OpenRun]] = {}


def set_watcher(watcher: Watcher | None) -> None:
    """Set the watcher of the runs that start from now on."""
    global _watcher
    _watcher = watcher


def keep_all_content(keep: bool) -> None:
    """Whether the runs that start from now on keep content in their State's deque."""
    global _keep_all_content
    _keep_all_content = keep


def tag_all_runs(tags: Metadata) -> None:
    """Label the runs that start from now on. Their States' own tags win."""
    _tags_of_all.update(tags)


class OpenRun:
    """One run, from its root's start until its root's entry is recorded.

    Attributes:
        children: The open steps that no parent will close: the root, and those that may outlast
            their parent.
        skipped_ids: How many ids were given to no step.
        tags: Those that an adapter gave to this run alone.
        keeps_content: Whether its State's deque gets the content that was captured on request.
        watch: For the watcher's use, as ``turns`` is for the adapter that follows tools.
        started_ns: By `time.perf_counter_ns`.
        on_first_use: If set, the run is provisional, as a web request's is. Observers hear of it,
            after this call, only once something is recorded inside it.
        inherited: Whether this is the copy that a forked child has of its parent's run.
    """

    root: RunningStep
    watch: Any = None
    turns: Any = None
    inherited = False
    on_first_use: Callable[[], None] | None = None
    _was_provisional = False

    def __init__(
        self, trace: Trace, caller: RunningStep | None, observers: Observers, state: object
    ) -> None:
        global _latest_run
        self.trace = trace
        self.caller = caller
        self.observers = observers
        self.state = state
        self.watcher = _watcher
        self.keeps_content = trace.content or _keep_all_content
        self.id = os.urandom(8).hex()  # `random` would repeat ids in a program that seeds it
        _latest_run = self.id
        self.ids = count()
        self.skipped_ids = 0
        self.started_ns = time.perf_counter_ns()
        self.epoch_ns = time.time_ns() - self.started_ns
        self.children: dict[int, RunningStep] = {}
        self.tags = _tags_of_all.copy()
        self._unplaced_before = trace.unplaced
        self._root_metadata: Metadata | None = None
        trace.runs[self.id] = self
        _open_runs[self.id] = ref(self, partial(_open_runs.pop, self.id))  # it may be abandoned

    @property
    def is_open(self) -> bool:
        return self.id in self.trace.runs

    def is_alone(self) -> bool:
        """Whether no other run is open, and none has started since this one."""
        return _latest_run == self.id and len(_open_runs) <= 1

    def confirm(self) -> None:
        """Tell the observers that this provisional run has started."""
        with self.trace.lock:
            on_first_use, self.on_first_use = self.on_first_use, None
            if on_first_use is not None and self.is_open:
                self._was_provisional = True
                on_first_use()
                # What an observer sets for the whole run must not outlast the caller's block.
                copy_context().run(self.root.tell_observers_of_start)

    def becomes_caller_of(self, trace: Trace) -> bool:
        """Called as a run starts inside this one, on another State.

        A program that names its own run for a request needs no second one from us. Otherwise
        ours takes its tags, so that samplers and filters find both.
        """
        if self.on_first_use is not None and not trace.id_is_random:
            return False
        if self.on_first_use is not None or self._was_provisional:
            self.tags = self.tags | trace.tags
            self.confirm()
        return True

    def now_ns(self) -> int:
        return time.perf_counter_ns() + self.epoch_ns

    def labels(self) -> Metadata:
        """What the root's metadata says of the whole run, at this moment."""
        trace = self.trace
        labels: Metadata = {"trace_id": trace.id}
        if trace.tags or self.tags:
            labels["tags"] = add_attributes({}, self.tags | trace.tags)
        if trace.traceparent:
            labels["traceparent"] = trace.traceparent
        if trace.tracestate:
            labels["tracestate"] = trace.tracestate
        return labels

    def unrecorded_steps(self) -> list[RunningStep]:
        steps = list(self.children.values())
        for step in steps:
            steps.extend(list(step.children.values()))  # a node may start meanwhile
        return steps if self._root_metadata is None else [self.root, *steps]

    def root_ended(self, metadata: Metadata) -> None:
        """The root's entry is the run's last, so it waits for the steps that outlast it."""
        self._root_metadata = metadata
        if self.children:
            _delayed.add(self)
        else:
            self.close_if_done()

    def close_if_done(self) -> None:
        metadata = self._root_metadata
        if metadata is None or self.children:
            return
        if self.on_first_use is not None:
            self._forget()
            return
        root = self.root
        metadata.pop("tags", None)
        metadata.update(self.labels())
        metadata.setdefault("step_count", next(self.ids) - self.skipped_ids)
        if unplaced := self.trace.unplaced - self._unplaced_before:
            metadata["attributes"] = {**metadata.get("attributes", {}), UNPLACED_CALLS: unplaced}
        self._forget()
        root.record(metadata)

    def cancel_the_rest(self) -> None:
        self.trace.without_deadlock(self._cancel_children)

    def _cancel_children(self) -> None:
        for step in reversed(list(self.children.values())):
            step.end("CANCELLED", False)

    def _forget(self) -> None:
        # Without the caller, runs that start each other would keep all earlier ones alive.
        self.caller = self._root_metadata = self.on_first_use = None
        del self.trace.runs[self.id], _open_runs[self.id], self.root
        _delayed.deadlines.pop(self, None)

    def leave_to_parent_process(self) -> None:
        self.trace.lock = RLock()  # a thread that the child lacks may hold the old one
        for step in self.unrecorded_steps():
            step.leave_to_parent_process()
        self.children.clear()
        self.inherited = True
        self._forget()


class Delayed(Protocol):
    """A run that is to be ended later, or what stands for one."""

    observers: Observers

    def cancel_the_rest(self) -> None: ...


class _DelayedRuns:
    """The runs whose root has ended before some other step. A thread ends the overdue ones."""

    def __init__(self) -> None:
        self.deadlines: dict[Delayed, float] = {}
        self.has_thread = False

    def add(self, run: Delayed, seconds: float | None = None) -> None:
        self.deadlines[run] = time.monotonic() + (MAX_DELAY_SECONDS if seconds is None else seconds)
        if not self.has_thread:
            # Again, so that it comes before the exit hooks of the libraries that observers use.
            atexit.register(finish_runs)
            with suppress(RuntimeError):  # with no thread to be had, a close or the exit ends it
                _thread.start_new_thread(self._end_overdue_runs, ())
                self.has_thread = True

    def _end_overdue_runs(self) -> None:
        while True:
            time.sleep(1)
            next_look = time.monotonic() + 1
            for run in [run for run, due in self.deadlines.copy().items() if due <= next_look]:
                run.cancel_the_rest()


_delayed = _DelayedRuns()


@atexit.register
def finish_runs(observer: object = None) -> None:
    """Record the roots that wait for other steps now: all, or those that ``observer`` sees."""
    for run in list(_delayed.deadlines):
        if observer is None or id(observer) in run.observers.members:
            run.cancel_the_rest()


def _start_afresh_in_child() -> None:
    """The open runs are the parent's to record. What the child does makes runs of its own."""
    _delayed.has_thread = False
    for reference in list(_open_runs.values()):
        if (run := reference()) is not None:
            run.leave_to_parent_process()
    # A pool's worker goes on to serve other requests than the one during which it was forked.
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
    if not _POOL_MODULES.isdisjoint(modules):
        current.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh_in_child)
