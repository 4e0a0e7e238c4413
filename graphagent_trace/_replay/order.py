"""Lets answered calls end in their recorded order, so that races come out the same.

A call that raced waits for those that ended before it, and then until the program has done all
that their answers set going. A thread of ours decides that, for tasks and threads alike. It uses
no lock or thread of `threading`'s, since the trace would record our waits as the program's.
"""

import _thread
import asyncio
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from time import monotonic, sleep

from .._model.run import Step
from .record import Recorded

POLL_SECONDS = 0.0005
GRACE_SECONDS = 0.5
"""How much later than in the record an idle program may make a call, before we give it up."""
MOST_SLEEP_SECONDS = 30
"""The longest pause of the program's own before a call that others will wait for."""
MOST_BUSY_SECONDS = 2
"""After this, a program that is never idle counts as idle."""


class Order:
    def __init__(self, calls: Sequence[Recorded]) -> None:
        by_end = sorted(calls, key=lambda call: call.end_ns)
        self._ranks = {call: rank for rank, call in enumerate(by_end)}
        self._due = dict.fromkeys(by_end)  # those that have not ended, the next one first
        self._calls = {(call.run.id, call.step.id): call for call in calls}
        self._overlapping = _overlapping(calls)
        self._waiting: dict[Recorded, Callable[[], object]] = {}
        self._latest: Recorded | None = None
        self._progress_at = monotonic()
        self._lock = _thread.allocate_lock()
        self._has_thread = self._is_closed = False

    def wait(self, call: Recorded) -> None:
        gate = _thread.allocate_lock()
        gate.acquire()
        try:
            if self._queue(call, gate.release):
                gate.acquire()
        finally:
            self.leave(call)

    async def wait_async(self, call: Recorded) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # Trio's tasks are answered as they come
            return self.leave(call)
        turn = loop.create_future()

        def begin_turn() -> None:
            if not turn.done():
                turn.set_result(None)

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(begin_turn)

        try:
            if self._queue(call, wake):
                await turn
        finally:
            self.leave(call)

    def leave(self, call: Recorded) -> None:
        """Nothing is to wait for this call any more."""
        with self._lock:
            self._due.pop(call, None)
            self._waiting.pop(call, None)
            self._progress_at = monotonic()

    def may_be_cancelled(self, call: Recorded, since: float) -> bool:
        """Whether the program may yet cancel a call that has been held since then, as it did."""
        patience = 1.5 * (call.end_ns - call.step.start_ns) / 1e9 + 2 * MOST_BUSY_SECONDS
        return not self._is_closed and monotonic() - max(since, self._progress_at) < patience

    def drain(self) -> None:
        """Let the calls that lost a race end, since the program need not wait for them."""
        while self._overlapping and any(call.step.status == "OK" for call in list(self._due)):
            waiting = self._progress_at
            _wait_until_idle()
            if not self._waiting and waiting == self._progress_at:
                return
            sleep(POLL_SECONDS)

    def close(self) -> None:
        with self._lock:
            self._is_closed, waiting, self._waiting = True, self._waiting, {}
        for wake in waiting.values():
            wake()

    def _queue(self, call: Recorded, wake: Callable[[], object]) -> bool:
        """False if the call may end at once."""
        with self._lock:
            if self._is_closed or call not in self._due:
                return False
            self._progress_at = monotonic()
            self._give_up_bypassed(call)
            is_next = next(iter(self._due)) is call and call not in self._overlapping
            if is_next and self._latest in (None, self._previous(call)):
                self._latest = call
                return False
            self._waiting[call] = wake
            if not self._has_thread:
                self._has_thread = True
                _thread.start_new_thread(self._end_in_order, ())
            return True

    def _end_in_order(self) -> None:
        while True:
            _wait_until_idle()
            with self._lock:
                if not self._waiting:
                    self._has_thread = False
                    return
                call = min(self._waiting, key=self._ranks.__getitem__)
                earlier = self._due_before(call)
                if not earlier or monotonic() - self._progress_at > self._patience(earlier[0]):
                    for each in (*earlier, call):
                        self._due.pop(each, None)
                    self._latest, self._progress_at = call, monotonic()
                    self._waiting.pop(call)()
                    continue
            sleep(10 * POLL_SECONDS)

    def _due_before(self, call: Recorded) -> list[Recorded]:
        earlier = []
        for each in self._due:
            if self._ranks[each] >= self._ranks[call]:
                break
            earlier.append(each)
        return earlier

    def _give_up_bypassed(self, call: Recorded) -> None:
        """The program has come to this call without some that led to it, so they won't come."""
        start_ns = call.step.start_ns
        missing = [e for e in self._due_before(call) if e.asked_by is None and e.end_ns <= start_ns]
        if missing:
            upstream, has_causes = _upstream(call), call.run.root.waits is not None
            for each in missing:
                if each.run is not call.run:
                    is_bypassed = each.index.ends[0] <= call.run.root.start_ns
                else:
                    is_bypassed = not has_causes or each.step.id in upstream
                if is_bypassed:
                    del self._due[each]

    def _patience(self, call: Recorded) -> float:
        """How long the program's own code, or a real call, may take before this call ends."""
        previous = self._previous(call)
        since_ns = call.run.root.start_ns if previous is None else previous.end_ns
        until_ns = call.step.start_ns if call.asked_by is None else call.end_ns
        return min(1.5 * (until_ns - since_ns) / 1e9, MOST_SLEEP_SECONDS) + GRACE_SECONDS

    def _previous(self, call: Recorded) -> Recorded | None:
        """The call whose end led to this one."""
        index, step = call.index, call.step
        while True:
            if causes := [cause for cause in step.after if cause in index.steps]:
                step = index.steps[max(causes, key=index.ends.__getitem__)]
                inner = step
                while (call.run.id, inner.id) not in self._calls and inner.id in index.children:
                    inner = max(index.children[inner.id], key=lambda each: index.ends[each.id])
                if found := self._calls.get((call.run.id, inner.id)):
                    return found
            elif step.parent is not None and step.parent in index.steps:
                step = index.steps[step.parent]
            else:
                return None


def _overlapping(calls: Sequence[Recorded]) -> set[Recorded]:
    """Of calls in start order, those that were under way together with another."""
    found, reached_ns = set(), 0
    for call, following in pairwise(calls):
        reached_ns = max(reached_ns, call.end_ns)
        if following.step.start_ns < reached_ns:
            found |= {call, following}
    return found


def _upstream(call: Recorded) -> set[int]:
    """The steps that had to end before this call could start."""
    steps, found = call.index.steps, set[int]()
    unseen: list[Step] = []
    for step in (call.step, *call.ancestors()):
        unseen += (steps[cause] for cause in step.after if cause in steps)
    while unseen:
        if (step := unseen.pop()).id not in found:
            found.add(step.id)
            unseen += (steps[cause] for cause in step.after if cause in steps)
            unseen += call.index.children.get(step.id, ())
    return found


def _wait_until_idle() -> None:
    """Until no other thread has moved, or been ready to, for a few looks in a row."""
    deadline, calm_looks, before = monotonic() + MOST_BUSY_SECONDS, 0, None
    while calm_looks < 2 and monotonic() < deadline:
        sleep(POLL_SECONDS)
        positions = {key: (id(top), top.f_lasti) for key, top in sys._current_frames().items()}
        del positions[_thread.get_ident()]
        is_calm = positions == before and not any(map(_is_runnable, threading.enumerate()))
        calm_looks, before = (calm_looks + 1) * is_calm, positions


def _is_runnable(thread: threading.Thread) -> bool:
    """On a loaded machine a thread may stand still for want of a core. Only Linux tells of that."""
    if thread.ident == _thread.get_ident():
        return False
    try:
        status = Path(f"/proc/self/task/{thread.native_id}/stat").read_bytes()
    except OSError:
        return False
    return status.rpartition(b") ")[2][:1] in (b"R", b"D")
