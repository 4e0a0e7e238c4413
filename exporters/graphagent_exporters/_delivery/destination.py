"""The bounded queue and the background thread under Journal and OtlpExporter.

The hooks take no lock. A finalizer may call them in the midst of any code, and a signal handler
may raise in the midst of them, so a lock could deadlock or stay held. They rely on the GIL
instead: between two calls, no other thread and no signal handler runs.
"""

from __future__ import annotations

import _thread
import asyncio
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction
from itertools import chain, count
from threading import TIMEOUT_MAX, Event, Lock
from typing import TYPE_CHECKING, Any, Self

from graphagent._adapting import asks_for_content, call_unobserved, finish_runs
from graphagent_trace._journal import log_line
from graphagent_trace._model import Redact, Redactor
from graphagent_trace._schema import CONTENT_FIELDS

from .ledger import DeliveryStats, Ledger, logger
from .process import (
    EXIT_STALL_SECONDS,
    destinations,
    drain,
    is_pool_worker,
    wait_while_steps_leave,
    watch_abrupt_exits,
)
from .records import (
    RECORD_OVERHEAD_BYTES,
    TICK_SECONDS,
    ContentPool,
    Entry,
    Metadata,
    OpenSteps,
    Record,
    batches_in_time,
    encode,
    marked_as_shed,
    split_off_content,
    with_content,
)
from .sampling import Sample, WaitingRuns
from .shared_target import SharedTarget, StepKey, shared_target

if TYPE_CHECKING:
    from graphagent import State

QUEUE_BYTES = 64 * 2**20
QUEUE_CONTENT_BYTES = 32 * 2**20
IDLE_TICKS = 8

_serial_numbers = count()


class Destination(ABC):
    """An observer whose hooks only queue. Sampling, redaction and I/O are its thread's work.

    Attributes:
        target: Names where it writes, for messages.
    """

    _delivers_quickly = False
    """Whether a pool's worker can afford to wait for each run's delivery."""

    _options: dict[str, Any]
    """The arguments that make another like it."""

    def __init__(
        self, target: str, place: Hashable, sample: Sample | None, redact: Redact | None
    ) -> None:
        """Destinations with an equal ``place`` record each step once between them."""
        if sample is not None and (not callable(sample) or iscoroutinefunction(sample)):
            raise TypeError("sample must be a plain function of a run, such as TailSampler(0.1)")
        self.target = target
        self.redactor = Redactor(redact)
        self._sample = sample
        self._serial_number = next(_serial_numbers)
        self._closed = False
        self._reset()
        self._shared: SharedTarget[Destination] = shared_target(place)
        self._shared.add(self)
        destinations.add(self)

    def _reset(self) -> None:
        self._ledger = Ledger(self.target)
        self._left_to_others: set[StepKey] = set()
        self._stand_ins: set[Destination] = set()  # those that recorded steps in place of this one
        self._waiting = None if self._sample is None else WaitingRuns(self._sample, self._ledger)
        self._records: list[Record] = []
        self._content = ContentPool()
        self._room = 0 if self._closed else QUEUE_BYTES
        self._open: OpenSteps = {}
        self._used = self._has_worker = self._threadless = self._waits_for_runs = False
        self._one_worker = Lock()
        self._requests: queue.SimpleQueue[Lock] = queue.SimpleQueue()
        self._finished = Event()

    def _after_fork(self) -> None:
        """Start empty: the queue is the parent's to send, and its thread is gone."""
        self._reset()

    def for_child_process(self) -> Callable[[], Destination]:
        """A function that can be pickled, and that makes the like in a spawned child."""
        return partial(type(self), **self._options)

    @abstractmethod
    def _deliver(self, records: list[Record], open_steps: OpenSteps) -> None:
        """Send on what ended since the last call, and account for each step in the ledger."""

    @abstractmethod
    def _finish(self, open_steps: OpenSteps) -> None:
        """Let go of connections, after the last delivery."""

    def on_start(self, state: State, metadata: Metadata) -> None:
        key = metadata["run"], metadata["id"]
        if self._shared.is_shared and not self._takes(key, metadata["parent"]):
            return
        self._open[key] = metadata
        if not self._has_worker and not self._closed:
            self._start_worker()

    def _takes(self, key: StepKey, parent: int | None) -> bool:
        """Of the destinations on this target that hear of a step, the best suited records it."""
        rival = self._shared.recorders.setdefault(key, self)
        if rival is self:
            return True
        loser, winner = sorted((self, rival), key=lambda each: each._rank(key[0], parent))
        self._shared.recorders[key] = winner
        loser._open.pop(key, None)
        loser._left_to_others.add(key)
        if not loser._closed and winner not in loser._stand_ins:
            loser._stand_ins.add(winner)
            if winner._waiting is not None and loser._sample is not None:
                winner._waiting.samples.append(loser._sample)
        return winner is self

    def _rank(self, run: str, parent: int | None) -> tuple[int, ...]:
        """A run stays with one writer. Otherwise the one that would keep more of it wins."""
        has_run = (run, parent) in self._open or (parent is not None and (run, 0) in self._open)
        keeps_more = asks_for_content(self), self._sample is None
        return not self._closed, has_run, *keeps_more, self._serial_number

    def _is_anothers(self, metadata: Metadata) -> bool:
        """Whether another destination on this target records this entry."""
        run, others = metadata["run"], self._left_to_others
        if metadata["kind"] == "log":
            return (run, metadata["parent"]) in others or (run, 0) in others
        if (key := (run, metadata["id"])) in others:
            others.discard(key)
            self._ledger.accepted += 1
            self._ledger.settle(skipped=1)
            return True
        self._shared.recorders.pop(key, None)
        return False

    def on_entry(self, state: State, entry: Entry) -> None:
        metadata = entry[2]
        if self._shared.is_shared and self._is_anothers(metadata):
            return
        run, kind = metadata["run"], metadata["kind"]
        is_step = kind != "log"
        key = (run, metadata["id"]) if is_step else None
        try:
            if kind == "flow" and metadata["id"]:  # its own observers are not told of the root
                metadata = metadata | {"trace_id": state.trace_id}
            if not is_step:
                line = log_line(entry)
            elif not metadata.keys().isdisjoint(CONTENT_FIELDS):
                line = self._line_with_content(metadata)
            else:
                line = encode(metadata)
            record = (run, state.trace_id, is_step, line)
            size = len(line) + RECORD_OVERHEAD_BYTES
        except BaseException as error:
            self._open.pop(key, None)  # type: ignore[arg-type]
            cause = f"{type(error).__name__} interrupted the recording"
            self._ledger.drop(cause, steps=is_step, logs=not is_step)
            raise
        # No call from here to the append, so the worker finds the step either open or queued.
        if key in self._open:
            del self._open[key]
        if size > self._room:
            self._turn_away(is_step)
            return
        self._room -= size
        self._ledger.accepted += is_step
        self._records.append(record)
        if not self._has_worker:
            self._start_worker()
        if self._waits_for_runs and is_step and (metadata["parent"] is None or not self._open):
            self._wait_for_delivery()

    def _line_with_content(self, metadata: Metadata) -> bytes:
        """Content has room of its own, and gives way long before steps must."""
        rest, content = split_off_content(metadata)
        if self._content.size < QUEUE_CONTENT_BYTES and self._room > QUEUE_BYTES // 2:
            return with_content(encode(rest), self._content.hold(content))
        if not self._closed:
            self._ledger.shed("the queue is filling up")
        return encode(marked_as_shed(rest))

    def _turn_away(self, is_step: bool) -> None:
        cause = "used after its close" if self._closed else "the queue is full"
        self._ledger.drop(cause, steps=is_step, logs=not is_step)
        if self._closed or self._threadless:  # so there is no worker to say it
            self._ledger.report()

    def _wait_for_delivery(self) -> None:
        done = self._ask_for_turn()
        if not wait_while_steps_leave(
            lambda seconds: done.acquire(timeout=seconds), self._progress, EXIT_STALL_SECONDS
        ):
            self._waits_for_runs = False  # a stuck disk must not slow every task

    @property
    def stats(self) -> DeliveryStats:
        """The counts at this moment, for this process."""
        return self._ledger.stats()

    def _progress(self) -> int:
        """Rises while work goes on, even within one step that takes long to redact."""
        return self._ledger.progress() + self.redactor.calls

    def flush(self, timeout: float = 10) -> bool:
        """Wait for what is queued. True only if all since the previous flush was delivered.

        It blocks: in async code, ``await asyncio.to_thread(destination.flush)``.
        """
        delivered = [each._flush(timeout) for each in (self, *self._stand_ins.copy())]
        return all(delivered)

    def _flush(self, timeout: float) -> bool:
        timeout = 0 if self._threadless else max(0, min(timeout, TIMEOUT_MAX))
        if not self._used:
            in_time = True
        elif self._closed:
            in_time = self._finished.wait(timeout)
        else:
            in_time = self._ask_for_turn().acquire(timeout=timeout)
        undecided = self._waiting is not None and self._waiting.holds_records()
        return not self._ledger.lost_since_last_asked() and in_time and not undecided

    def close(self, timeout: float = 10) -> bool:
        """Flush and stop. True only if nothing was ever lost.

        What is undelivered after ``timeout`` seconds counts as failed.
        """
        stand_ins, self._stand_ins = self._stand_ins, set()
        delivered = [each._flush(timeout) for each in stand_ins]
        if not self._ledger.given_up:
            self._used = True  # even if it was not, since it may have a connection to let go of
            self._begin_closing().wait(min(timeout, TIMEOUT_MAX))
            self._ledger.give_up()
            self._finished.set()  # nobody is to wait for a stuck worker again
        self._ledger.lost_since_last_asked()
        return all(delivered) and not self._ledger.losses()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._used = True
        if self._stand_ins:
            self.flush()
        drain([self], stall_seconds=10)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _begin_closing(self) -> Event:
        """Take no more. The event is set once the rest has left."""
        if not self._closed:
            finish_runs(self)
            self._shared.members.discard(self)
        self._closed, self._room = True, 0
        if not self._used:
            self._finished.set()
        elif not self._finished.is_set():
            self._ask_for_turn()
            threadless, self._threadless = self._threadless, False
            if threadless:
                self._work()
        return self._finished

    def _ask_for_turn(self) -> Lock:
        """Wake the worker. The lock is released once all that is queued now has been dealt with."""
        done = threading.Lock()
        done.acquire()
        self._requests.put(done)
        if self._finished.is_set():
            self._release(self._take_requests(0))
        elif not self._has_worker:
            self._start_worker()
        return done

    def _start_worker(self) -> None:
        try:
            # Made again now, since gevent may have patched these classes after our creation.
            requests: queue.SimpleQueue[Lock] = queue.SimpleQueue()
            one_worker = threading.Lock()
            if not self._used:
                self._used, self._requests, self._one_worker = True, requests, one_worker
            self._has_worker = True
            self._waits_for_runs = self._delivers_quickly and is_pool_worker()
            watch_abrupt_exits()
            # Thread.start waits for the system to run it: milliseconds, inside the first step.
            _thread.start_new_thread(self._work, ())
        except RuntimeError as error:  # out of threads, or the interpreter is exiting
            self._threadless, self._waits_for_runs = True, False
            if not self._closed:
                self._ledger.warn(f"{error}; steps will wait for the close")
        except BaseException:
            self._has_worker = False
            raise

    def _work(self) -> None:
        """Take turns until the close. An idle worker ends, so an unclosed destination can go."""
        with self._one_worker:
            idle_ticks = 0
            while not self._finished.is_set():
                self._has_worker = True
                requests = self._take_requests(TICK_SECONDS)
                idle_ticks = 0 if self._records or self._open else idle_ticks + 1
                call_unobserved(self._take_turn)
                self._release(requests)
                if idle_ticks >= IDLE_TICKS:
                    self._has_worker = False  # first, so that whatever comes later starts another
                    if not self._records and not self._open and self._requests.empty():
                        return
            self._release(self._take_requests(0))

    def _take_requests(self, timeout: float) -> list[Lock]:
        requests: list[Lock] = []
        with suppress(queue.Empty):
            while True:
                requests.append(self._requests.get(timeout=0 if requests else timeout))
        return requests

    @staticmethod
    def _release(requests: list[Lock]) -> None:
        for done in requests:
            done.release()

    def _take_turn(self) -> None:
        """Deliver all that is queued."""
        records: list[Record] = []
        open_steps: OpenSteps = {}
        content = ContentPool()
        # No call in these lines, so they see the hooks' work at one moment.
        last = self._closed
        open_steps |= self._open
        records, self._records, self._content = self._records, records, content
        self._room = 0 if last else QUEUE_BYTES
        try:
            if self._waiting is None:
                self._deliver(records, open_steps)
            else:
                for kept in batches_in_time(self._waiting.kept(records, open_steps, last)):
                    self._deliver([*chain(*kept)], self._waiting.kept_open(open_steps))
            if last:
                self._finish(open_steps)
        except Exception:
            logger.exception("%s broke, and is now closed", self.target)
            self._closed, self._room, last = True, 0, True
            self._ledger.give_up()
        self._ledger.report()
        if last:
            self._finished.set()
