"""Strands: the tasks, threads, pool jobs and callbacks that each have a frontier of their own.

Only a strand's own code changes it, so none of this takes a lock.
"""

from __future__ import annotations

import os
import sys
import threading
from asyncio import Task, _get_running_loop, current_task
from collections import deque
from itertools import count
from time import perf_counter_ns as clock
from typing import TYPE_CHECKING, Any, Final

from .frontier import LIGHT, NOTHING, Frontier
from .holding import SHORT_NS, Reading, read
from .steps import EVENT_LOOP, Heard, Resource, Slot, WatchedRun, WatchedStep

if TYPE_CHECKING:
    from .ownership import Taker

LONG_BLOCK_NS = 5_000_000
"""Holding the loop for this long makes a step the cause of other tasks' delays."""
HELPER_DELAYS = 2
"""A task with no step of its own keeps only its longest delays, since they travel with its news."""
HAS_EAGER_TASKS = sys.version_info >= (3, 12)

News = tuple[Frontier, WatchedStep | None, WatchedStep | None, int, int]
"""What one strand tells another: its frontier, the step that it is in, the step that it ended
last, the time, and its key. Each task switch makes one, so it is a bare tuple."""

SENDER: Final = 4
NO_NEWS: News = (NOTHING, None, None, 0, 0)

_keys = count(1)


class Strand:
    """A task, thread, job or callback.

    Attributes:
        step: The innermost step that it has open, or else ``inherited``, the one that it began in.
        open: The steps that it started and that have not ended.
        last: The step that it ended last.
        turn_ns: When the loop last gave it a turn; 0 for a thread.
        paused_ns: When that turn ended, or when a job did.
        charged_ns: Up to when its time on the loop has been charged to a step.
        due_ns: For a timer's callback, when it should have run.
        free_slot: A slot that it got without queueing, for the step that it is about to start.
        sent_ns: When it last put something in a queue.
        taker: What it has taken from queues.
        left_run: The id of the run that it left, since it held jobs of other runs.
        waiting: Takes its news while it is inside a wait of a known kind.
    """

    __slots__ = (
        "charged_ns",
        "due_ns",
        "free_slot",
        "frontier",
        "inherited",
        "key",
        "last",
        "left_run",
        "open",
        "paused_ns",
        "sent_ns",
        "step",
        "taker",
        "turn_ns",
        "waiting",
    )

    def __init__(self, frontier: Frontier = NOTHING, step: WatchedStep | None = None) -> None:
        if frontier.weight > LIGHT:
            frontier.members()  # once, for all the strands that may start from it
        self.key = next(_keys)
        self.frontier = frontier
        self.step = self.inherited = step
        self.open: list[WatchedStep] = []
        self.last: WatchedStep | None = None
        self.free_slot: Slot | None = None
        self.waiting: Waiting | None = None
        self.taker: Taker | None = None
        self.left_run: str | None = None
        self.turn_ns = self.paused_ns = self.charged_ns = self.due_ns = self.sent_ns = 0

    def news(self) -> News:
        return self.frontier, self.step, self.last, self.due_ns or clock(), self.key

    def hear(self, news: News, since_ns: int = 0, until_ns: int = 0) -> None:
        """Take in news. ``since_ns`` says that the strand was asleep until the news woke it."""
        if self.waiting is not None:
            self.waiting.take(news, woke=since_ns != 0)
        elif news[SENDER] != self.key and (frontier := frontier_of(news)) is not self.frontier:
            self.learn(frontier, since_ns, until_ns)

    def learn(self, frontier: Frontier, since_ns: int = 0, until_ns: int = 0) -> None:
        before = self.frontier
        self.frontier = before | frontier
        if self.frontier is not before:
            for step in self.open[-1:]:  # a slice, since another thread may end the step
                until_ns = until_ns or clock()
                step.note(Heard(frontier, before, since_ns or until_ns, until_ns))

    def ended(self, step: WatchedStep, alone: Frontier) -> None:
        known = self.frontier
        self.last = step
        # In a plain chain the step implies all that came before, so there is nothing to merge.
        is_chain = known is step.knows and not known.parts and len(known.marks) == 1
        self.frontier = alone if is_chain and known.marks[0].history is step.run else known | alone

    def queued(
        self, resource: Resource, start_ns: int, end_ns: int, giver: WatchedStep | None
    ) -> None:
        step = self.step
        if step is not None and step.strand is not None:
            step.run.label(resource)
            slot = Slot(step, resource, start_ns, end_ns, giver)
            if step.strand is self:
                step.note(slot)
            else:
                self.frontier |= slot.happen(NOTHING)

    def took_free_slot(self, resource: Resource) -> None:
        step = self.step
        if step is not None and step.strand is not None:
            now_ns = clock()
            slot = Slot(step, resource, now_ns, now_ns)
            if step.strand is self:
                step.note_free(slot)
            else:
                self.free_slot = slot

    def charge(self, now_ns: int) -> None:
        """Charge the time on the loop since the last charge to the step that the strand is in."""
        if self.turn_ns:
            this_thread, held_ns = local.this_thread, now_ns - self.charged_ns
            if now_ns > this_thread.read_due_ns:
                earlier = this_thread.take_reading(now_ns)
                held_ns = this_thread.reading.held_since(earlier, held_ns)
            if (step := self.step) is not None:
                step.blocking_ns += held_ns
                if held_ns > LONG_BLOCK_NS:
                    this_thread.blocks.append((now_ns - held_ns, now_ns, step))
                    this_thread.blocked_ns = now_ns
        self.charged_ns = now_ns

    def ran_late(self, due_ns: int) -> None:
        """Record which steps held the loop after this task was due to run."""
        step = self.step
        if step is None:
            return
        delays = [
            (max(start_ns, due_ns), end_ns, blocker)
            for start_ns, end_ns, blocker in local.this_thread.blocks
            if end_ns - due_ns > LONG_BLOCK_NS and blocker is not step
        ]
        if step.strand is not self and len(delays) > HELPER_DELAYS:
            delays.sort(key=lambda delay: delay[0] - delay[1])
            del delays[HELPER_DELAYS:]
        for start_ns, end_ns, blocker in delays:
            self.queued(EVENT_LOOP, start_ns, end_ns, blocker)

    def __reduce__(self) -> tuple[Any, ...]:
        return Strand, ()


def frontier_of(news: News) -> Frontier:
    """The sender's frontier, and the steps that it was about to end.

    ``with step: queue.put_nowait(answer)`` hands over the step's result just before its end.
    """
    frontier, step, _, sent_ns, sender = news
    while step is not None and step.home == sender and 0 < step.closing_ns <= sent_ns:
        frontier |= step.alone()
        step = step.parent
    return frontier


def giver_in(news: News, since_ns: int) -> WatchedStep | None:
    """The step that gave back a slot for which someone had queued since ``since_ns``."""
    _, step, last, _, sender = news
    if last is not None and last.end_ns >= since_ns:
        return last
    return step if step is not None and step.home == sender else None


class Waiting:
    """A ``with`` block around a wait of a known kind, in which only the last news counts.

    With a resource, a wake-up is a slot given back, and says nothing of what the waker knew.
    """

    __slots__ = ("news", "resource", "run", "since_ns", "strand", "was_woken")

    def __init__(self, resource: Resource | None = None) -> None:
        self.resource = resource
        self.news = NO_NEWS
        self.was_woken = False
        self.run: WatchedRun | None = None

    def __enter__(self) -> Waiting:
        self.strand = strand = current_strand()
        self.since_ns = clock()
        if strand.waiting is None:  # else this is a part of a larger wait
            strand.waiting = self
            if self.resource is not None and strand.step is not None:
                self.run = strand.step.run
                self.run.asking[strand.key] = self.resource
        return self

    def take(self, news: News, woke: bool) -> None:
        if news[SENDER] != self.strand.key or not woke:
            self.news = news
            self.was_woken |= woke

    def __exit__(self, failure: object, *_: object) -> None:
        strand = self.strand
        if strand.waiting is not self:
            return
        strand.waiting = None
        if self.run is not None:
            del self.run.asking[strand.key]
        if self.news is NO_NEWS:
            return
        if self.resource is not None and self.was_woken:
            giver = None if failure else giver_in(self.news, self.since_ns)
            strand.queued(self.resource, self.since_ns, clock(), giver)
        if self.resource is None:
            strand.hear(self.news, self.since_ns)
        elif failure:
            strand.hear(self.news)  # from whoever cancelled the wait


class GroupNews:
    """The news of all who have reported to a group, for whoever waits for them all."""

    __slots__ = ("frontier", "recent")

    def __init__(self) -> None:
        self.frontier = NOTHING
        self.recent: deque[News] = deque()  # kept whole, since their steps may be about to end

    def add(self, news: News) -> None:
        self.recent.append(news)
        if len(self.recent) > 32:
            self.frontier |= frontier_of(self.recent.popleft())

    def tell(self, strand: Strand, since_ns: int = 0) -> None:
        frontier = self.frontier
        for news in self.recent.copy():
            frontier |= frontier_of(news)
        strand.learn(frontier, since_ns)

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupNews, ()


class ThreadState:
    """What each thread has for itself.

    Attributes:
        turn: The strand that this thread's loop is running.
        strand: The strand of the thread itself, or of its current job.
        blocks: When steps lately held this thread's loop for long.
        blocked_ns: When the last of those ended.
        reading: What the thread has used. It serves until ``read_due_ns``.
    """

    __slots__ = ("blocked_ns", "blocks", "read_due_ns", "reading", "strand", "turn")

    def __init__(self) -> None:
        self.turn: Strand | None = None
        self.strand = Strand()
        self.blocks: deque[tuple[int, int, WatchedStep]] = deque(maxlen=16)
        self.blocked_ns = self.read_due_ns = 0
        self.reading = Reading()

    def take_reading(self, now_ns: int) -> Reading:
        """Returns the one before."""
        earlier, self.reading, self.read_due_ns = self.reading, read(), now_ns + SHORT_NS
        return earlier


class _Local(threading.local):
    def __init__(self) -> None:
        self.this_thread = ThreadState()  # one object, since each look-up in a thread-local is slow


local = _Local()
if hasattr(os, "register_at_fork"):
    # A child that was forked in the midst of a task is no longer in that task.
    os.register_at_fork(after_in_child=local.__init__)  # type: ignore[misc]


def current_strand() -> Strand:
    this_thread = local.this_thread
    strand = this_thread.turn
    if strand is not None and not HAS_EAGER_TASKS:
        return strand
    loop = _get_running_loop()
    if loop is None:
        return strand or this_thread.strand
    task = current_task(loop)
    if task is None:
        return strand or Strand()
    return getattr(task, "_graphagent_strand", None) or _adopt(task, strand)


def _adopt(task: Task[Any], creator: Strand | None) -> Strand:
    """Meet a task in the midst of a turn: it started eagerly, or before the runtime did."""
    strand = Strand() if creator is None else Strand(creator.frontier, creator.step)
    strand.turn_ns = strand.charged_ns = clock()
    task._graphagent_strand = strand  # type: ignore[attr-defined]
    return strand
