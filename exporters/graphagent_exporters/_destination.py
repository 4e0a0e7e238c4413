"""The bounded queue and the background thread under Journal and OtlpExporter."""

from __future__ import annotations

import _thread
import asyncio
from abc import ABC, abstractmethod
from inspect import iscoroutinefunction
from threading import TIMEOUT_MAX, Event
from typing import TYPE_CHECKING, Self

from ._ledger import Ledger, Stats, logger
from ._process import destinations, drain, watch_worker_exit
from ._records import RECORD_OVERHEAD_BYTES, Entry, Metadata, OpenSteps, Record, encode, log_line
from ._redaction import Redact, Redactor
from ._sampling import Sample, WaitingRuns

if TYPE_CHECKING:
    from graphagent import State

QUEUE_BYTES = 64 * 2**20
TICK_SECONDS = 0.25


class Destination(ABC):
    """An observer whose hooks only queue. Sampling, redaction and I/O are its thread's work."""

    def __init__(self, name: str, sample: Sample | None, redact: Redact | None) -> None:
        if sample is not None and (not callable(sample) or iscoroutinefunction(sample)):
            raise TypeError("sample must be a plain function of a run, such as TailSampler(0.1)")
        self._name = name
        self._sample = sample
        self._redactor = None if redact is None else Redactor(redact)
        self._closed = False
        self._reset()
        destinations.add(self)

    def _reset(self) -> None:
        self._ledger = Ledger(self._name)
        self._lock = self._ledger.lock
        self._waiting = None if self._sample is None else WaitingRuns(self._sample, self._ledger)
        self._records: list[Record] = []
        self._room = 0
        self._open: OpenSteps = {}
        self._turn_over = Event()  # set when the records above have been dealt with
        self._started = self._threadless = False
        self._wake = Event()
        self._finished = Event()

    def _after_fork(self) -> None:
        """Start empty: the queue is the parent's to send, and its locks may be held."""
        self._reset()

    @abstractmethod
    def _deliver(self, records: list[Record], open_steps: OpenSteps) -> None:
        """Send on what ended since the last call, and account for each step in the ledger."""

    @abstractmethod
    def _finish(self, open_steps: OpenSteps) -> None:
        """Let go of files and connections, after the last delivery."""

    def on_start(self, state: State, metadata: Metadata) -> None:
        if not self._started:
            self._start()
        self._open[metadata["run"], metadata["id"]] = metadata

    def on_entry(self, state: State, entry: Entry) -> None:
        metadata = entry[2]
        run, kind = metadata["run"], metadata["kind"]
        if kind == "flow" and metadata["id"]:  # its own observers are not told of the root
            metadata = metadata | {"trace_id": state.trace_id}
        is_step = kind != "log"
        line = encode(metadata) if is_step else log_line(entry)
        record = (run, state.trace_id, is_step, line)
        size = len(line) + RECORD_OVERHEAD_BYTES
        if not self._started:
            self._start()
        self._lock.acquire()  # a third of the cost of `with`
        try:
            if is_step:
                self._open.pop((run, metadata["id"]), None)
            if size <= self._room:
                self._room -= size
                self._records.append(record)
                self._ledger.counts.queued += is_step
                return
        finally:
            self._lock.release()
        cause = "used after its close" if self._closed else "the queue is full"
        self._ledger.drop(cause, steps=is_step, logs=not is_step)

    @property
    def stats(self) -> Stats:
        """The counts at this moment, for this process."""
        return self._ledger.stats()

    def flush(self, timeout: float = 10) -> bool:
        """Wait for what is queued. True only if all since the previous flush was delivered.

        It blocks: in async code, ``await asyncio.to_thread(destination.flush)``.
        """
        with self._lock:
            done = self._finished if self._closed else self._turn_over
            idle = not self._started
        self._wake.set()
        in_time = idle or done.wait(0 if self._threadless else min(timeout, TIMEOUT_MAX))
        undecided = self._waiting is not None and self._waiting.holds_records()
        return not self._ledger.lost_since_last_asked() and in_time and not undecided

    def close(self, timeout: float = 10) -> bool:
        """Flush and stop. What is undelivered after ``timeout`` seconds counts as failed."""
        if not self._ledger.given_up:
            self._start()  # even if unused, since letting go of a connection may block
            self._begin_closing().wait(min(timeout, TIMEOUT_MAX))
            self._ledger.give_up()
            self._finished.set()  # nobody is to wait for a stuck worker again
        return not self._ledger.lost_since_last_asked()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._start()
        drain([self], stall_seconds=10)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _start(self) -> None:
        with self._lock:
            if self._started or self._closed:
                return
            self._started, self._room = True, QUEUE_BYTES
        watch_worker_exit()
        try:
            # Thread.start waits for the system to run it: milliseconds, inside the first step.
            _thread.start_new_thread(self._work, ())
        except RuntimeError as error:  # out of threads, or the interpreter is exiting
            self._threadless = True
            self._ledger.warn(f"{error}; steps will wait for the close")

    def _begin_closing(self) -> Event:
        """Take no more. The event is set once the rest has left."""
        with self._lock:
            self._closed, self._room = True, 0
            if not self._started:
                self._finished.set()
            threadless, self._threadless = self._threadless, False
        self._wake.set()
        if threadless:
            self._work()
        return self._finished

    def _work(self) -> None:
        last = False
        while not last:
            self._wake.wait(TICK_SECONDS)
            self._wake.clear()
            last = self._take_turn()
            self._ledger.report()
        self._finished.set()

    def _take_turn(self) -> bool:
        """Deliver all that is queued, and tell whether that was the last of it."""
        next_turn_over = Event()
        with self._lock:
            records, self._records = self._records, []
            turn_over, self._turn_over = self._turn_over, next_turn_over
            open_steps, last = self._open.copy(), self._closed
            self._room = 0 if last else QUEUE_BYTES
        try:
            if self._waiting is not None:
                records, open_steps = self._waiting.sift(records, open_steps, last)
            self._deliver(records, open_steps)
            if last:
                self._finish(open_steps)
        except Exception:
            logger.exception("%s broke, and is now closed", self._name)
            self.close(0)
            last = True
        turn_over.set()
        return last
