"""Tail sampling: the ready sampler, and the place where steps wait for their run's end."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from hashlib import sha256

from graphagent_trace import Run, otel_trace_id

from ._ledger import Ledger, logger
from ._records import RECORD_OVERHEAD_BYTES, OpenSteps, Record, count_steps, entry_of

Sample = Callable[[Run], bool]

WAITING_BYTES = 16 * 2**20


@dataclass(frozen=True)
class TailSampler:
    """Keeps every run that failed, had errors or was slow, and a share of the rest.

    Args:
        share: From 0 to 1. The trace id decides, so services with one share keep the same traces.
        slower_than: Seconds. By default, no run is kept for being slow.
    """

    share: float = 0.1
    _: KW_ONLY
    slower_than: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.share <= 1:
            raise ValueError(f"share must be from 0 to 1, not {self.share!r}")
        if self.slower_than is not None and not self.slower_than >= 0:
            raise ValueError(f"slower_than must be >= 0, not {self.slower_than!r}")

    def __call__(self, run: Run) -> bool:
        seconds = run.root.duration
        if run.failed or run.had_errors or seconds is None:
            return True
        if self.slower_than is not None and seconds > self.slower_than:
            return True
        # Hashed, since users' ids need not be random in any of their bits.
        digest = sha256(otel_trace_id(run.trace_id).encode()).digest()
        return int.from_bytes(digest[:8]) < self.share * 2**64


@dataclass
class _Held:
    records: list[Record] = field(default_factory=list)
    size: int = 0


class WaitingRuns:
    """Holds the records of open runs, in bounded memory, until ``sample`` can judge them."""

    def __init__(self, sample: Sample, ledger: Ledger) -> None:
        self._sample = sample
        self._ledger = ledger
        self._held: dict[str, _Held] = {}
        self._overflowed: set[str] = set()
        self._warned = False
        Run.from_entries([])  # its imports happen now: a fork during the worker's could deadlock

    def holds_records(self) -> bool:
        return bool(self._held)

    def sift(
        self, records: list[Record], open_steps: OpenSteps, last: bool
    ) -> tuple[list[Record], OpenSteps]:
        """The records that may leave now, and the open steps of the runs known to be kept."""
        kept = []
        for record in records:
            run = record[0]
            if run is None or run in self._overflowed:
                kept.append(record)
            else:
                held = self._held.get(run) or self._held.setdefault(run, _Held())
                held.records.append(record)
                held.size += len(record[3]) + RECORD_OVERHEAD_BYTES
        # Not by its root's record, which a full queue may have dropped.
        going = {run for run, _ in open_steps}
        for run in [run for run in self._held if run not in going]:
            kept += self._judge(self._held.pop(run).records)
        self._overflowed = going if last else (self._overflowed & going) | self._largest()
        for run in self._overflowed & self._held.keys():
            kept += self._held.pop(run).records
        return kept, {key: step for key, step in open_steps.items() if key[0] in self._overflowed}

    def keeps(self, run: Run) -> bool:
        try:
            return bool(self._sample(run))
        except Exception:
            if not self._warned:
                self._warned = True
                logger.exception("sample raised; such runs are kept, and not logged again")
            return True

    def _judge(self, records: list[Record]) -> list[Record]:
        entries = (entry_of(line) for *_, line in records)
        [run] = Run.from_entries(entries, trace_id=records[0][1])
        if self.keeps(run):
            return records
        self._ledger.settle(skipped=count_steps(records))
        return []

    def _largest(self) -> set[str]:
        """The fewest runs that must leave for the rest to fit."""
        excess = sum(held.size for held in self._held.values()) - WAITING_BYTES
        leaving = set()
        for run, held in sorted(self._held.items(), key=lambda pair: -pair[1].size):
            if excess <= 0:
                break
            leaving.add(run)
            excess -= held.size
        return leaving
