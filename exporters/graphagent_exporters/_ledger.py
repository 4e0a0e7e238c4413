"""Accounts for every step that a destination saw, and reports losses without flooding."""

import logging
from dataclasses import dataclass, replace
from threading import RLock
from time import monotonic

logger = logging.getLogger("graphagent")

QUIET_SECONDS = 60


@dataclass(slots=True)
class Stats:
    """Where the steps that ended went. The first five add up to all of them.

    Attributes:
        sent: Written, or accepted by the collector.
        dropped: Turned away, by a full queue or a closed destination.
        failed: Refused by the disk or the collector, or undelivered at the close.
        skipped: Left out on purpose, by sampling.
        queued: Still waiting, or on their way.
        lost_logs: Logs for which there was no room in the queue, on the disk or in their span.
    """

    sent: int = 0
    dropped: int = 0
    failed: int = 0
    skipped: int = 0
    queued: int = 0
    lost_logs: int = 0

    @property
    def _losses(self) -> int:
        return self.dropped + self.failed + self.lost_logs


class Ledger:
    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = RLock()  # re-entrant, since a finalizer may end a step at any moment
        self.counts = Stats()
        self.given_up = False
        self._losses_at_flush = self._losses_reported = 0
        self._quiet_until: dict[str, float] = {}
        self._cause = ""

    def stats(self) -> Stats:
        with self.lock:
            return replace(self.counts)

    def settle(self, *, sent: int = 0, skipped: int = 0) -> None:
        with self.lock:
            if not self.given_up:
                self.counts.queued -= sent + skipped
                self.counts.sent += sent
                self.counts.skipped += skipped

    def fail(self, cause: str, *, steps: int = 0, logs: int = 0) -> None:
        """Count what was queued and will never arrive."""
        with self.lock:
            if self.given_up:
                return
            self.counts.queued -= steps
            self.counts.failed += steps
            self.counts.lost_logs += logs
        self.report(cause)

    def drop(self, cause: str, *, steps: int = 0, logs: int = 0) -> None:
        """Count what never got into the queue."""
        with self.lock:
            self.counts.dropped += steps
            self.counts.lost_logs += logs
        self.report(cause)

    def give_up(self) -> None:
        """Fail all that is queued, whatever a stuck worker may say later, and report the total."""
        with self.lock:
            self.given_up = True
            undelivered, self.counts.queued = self.counts.queued, 0
            self.counts.failed += undelivered
        self._quiet_until.clear()
        self.report("closed with steps undelivered" if undelivered else None)

    def lost_since_last_asked(self) -> bool:
        with self.lock:
            before, self._losses_at_flush = self._losses_at_flush, self.counts._losses
            return self._losses_at_flush > before

    def report(self, cause: str | None = None) -> None:
        """Log the latest cause and the totals, if more was lost and it is time to."""
        self._cause = cause or self._cause
        if self.counts._losses > self._losses_reported and self._is_time("loss"):
            stats = self.stats()
            self._losses_reported = stats._losses
            logger.warning("%s: %s. So far: %s", self.name, self._cause, stats)

    def warn(self, trouble: str) -> None:
        """Log what has cost no step yet."""
        if self._is_time("trouble"):
            logger.warning("%s: %s", self.name, trouble)

    def _is_time(self, topic: str) -> bool:
        if monotonic() < self._quiet_until.get(topic, 0):
            return False
        self._quiet_until[topic] = monotonic() + QUIET_SECONDS
        return True
