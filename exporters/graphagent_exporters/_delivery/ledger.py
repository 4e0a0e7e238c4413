"""Accounts for every step that a destination saw, and reports losses without flooding."""

import logging
from dataclasses import dataclass
from time import monotonic

logger = logging.getLogger("graphagent")

QUIET_SECONDS = 60


@dataclass(slots=True)
class DeliveryStats:
    """Where the steps that ended went. The first five add up to all of them.

    Attributes:
        sent: Written, or accepted by the collector.
        dropped: Turned away, by a full queue or a closed destination.
        failed: Refused by the disk or the collector, or undelivered at the close.
        skipped: Left out on purpose, by sampling, or to another destination on the same target.
        queued: Still waiting, or on their way.
        lost_logs: Logs for which there was no room in the queue, on the disk or in their span.
        shed_content: Steps that went on without their content.
    """

    sent: int = 0
    dropped: int = 0
    failed: int = 0
    skipped: int = 0
    queued: int = 0
    lost_logs: int = 0
    shed_content: int = 0


class Ledger:
    """Takes no lock, since hooks count here. Under the GIL, lines that call nothing run as one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.accepted = 0
        self.given_up = False
        self._sent = self._dropped = self._failed = self._skipped = 0
        self._lost_logs = self._shed_content = 0
        self._losses_at_flush = self._losses_reported = 0
        self._quiet_until: dict[str, float] = {}
        self._cause = ""

    def stats(self) -> DeliveryStats:
        sent, failed, skipped = self._sent, self._failed, self._skipped
        queued = self.accepted - sent - failed - skipped
        if self.given_up:
            failed, queued = failed + queued, 0
        return DeliveryStats(
            sent, self._dropped, failed, skipped, queued, self._lost_logs, self._shed_content
        )

    def losses(self) -> int:
        stats = self.stats()
        return stats.dropped + stats.failed + stats.lost_logs + stats.shed_content

    def progress(self) -> int:
        return self._sent + self._skipped

    def settle(self, *, sent: int = 0, skipped: int = 0) -> None:
        if not self.given_up:
            self._sent += sent
            self._skipped += skipped

    def fail(self, cause: str, *, steps: int = 0, logs: int = 0) -> None:
        """Count what was queued and will never arrive."""
        if not self.given_up:
            self._failed += steps
            self._lost_logs += logs
            self.report(cause)

    def drop(self, cause: str, *, steps: int = 0, logs: int = 0) -> None:
        """Count what never got into the queue. The next `report` logs it."""
        self._dropped += steps
        self._lost_logs += logs
        self._cause = cause

    def shed(self, cause: str, steps: int = 1) -> None:
        """Count steps that go on without their content. The next `report` logs it."""
        if steps:
            self._shed_content += steps
            self._cause = f"content was shed, as {cause}"

    def give_up(self) -> None:
        """Fail all that is queued, whatever a stuck worker may say later, and report the total."""
        undelivered = self.stats().queued
        self.given_up = True
        self._quiet_until.clear()
        self.report("closed with steps undelivered" if undelivered else None)

    def lost_since_last_asked(self) -> bool:
        losses = self.losses()
        before, self._losses_at_flush = self._losses_at_flush, losses
        return losses > before

    def report(self, cause: str | None = None) -> None:
        """Log the latest cause and the totals, if more was lost and it is time to."""
        self._cause = cause or self._cause
        losses = self.losses()
        if losses > self._losses_reported and self._is_time("loss"):
            self._losses_reported = losses
            logger.warning("%s: %s. So far: %s", self.name, self._cause, self.stats())

    def warn(self, trouble: str) -> None:
        """Log what has cost no step yet."""
        if self._is_time("trouble"):
            logger.warning("%s: %s", self.name, trouble)

    def _is_time(self, topic: str) -> bool:
        now = monotonic()
        if now < self._quiet_until.get(topic, 0):
            return False
        self._quiet_until[topic] = now + QUIET_SECONDS
        return True
