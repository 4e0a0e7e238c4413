"""Tail sampling: the ready sampler, and the place where steps wait for their run's end."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from hashlib import sha256

from graphagent._adapting import reraise_if_from_signal
from graphagent_trace import Run, Step, otel_trace_id
from graphagent_trace._model import MISSING_ROOT

from .ledger import Ledger, logger
from .records import (
    RECORD_OVERHEAD_BYTES,
    ContentPool,
    OpenSteps,
    Record,
    content_of,
    count_steps,
    decode,
    encode,
    entry_of,
    marked_as_shed,
    with_content,
)

Sample = Callable[[Run], bool]

WAITING_BYTES = 16 * 2**20
WAITING_CONTENT_BYTES = 32 * 2**20
REMEMBERED_RUNS = 20_000

_UNASKED = "its run was kept without asking sample"


@dataclass(frozen=True)
class TailSampler:
    """Keeps every run that failed, had errors, was cancelled or was slow, and a share of others.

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
        if _went_wrong(run):
            return True
        longest = max((step.duration or 0 for step in _outermost(run)), default=0)
        if self.slower_than is not None and longest > self.slower_than:
            return True
        # Hashed, since users' ids need not be random in any of their bits.
        digest = sha256(otel_trace_id(run.trace_id).encode()).digest()
        return int.from_bytes(digest[:8]) < self.share * 2**64


def _outermost(run: Run) -> list[Step]:
    """The root; or, for a flow's own observers, that flow if it ran inside another step."""
    if run.name != MISSING_ROOT:
        return [run.root]
    seen = {step.id for step in run.steps[1:]}
    return [step for step in run.steps[1:] if step.parent not in seen]


def _went_wrong(run: Run) -> bool:
    return run.had_errors or any(s.status != "OK" or s.result is False for s in _outermost(run))


@dataclass
class _Held:
    """A run's records, and those of the sub-runs that have ended and share its fate."""

    records: list[Record] = field(default_factory=list)
    of_sub_runs: list[Record] = field(default_factory=list)
    size: int = 0
    content: ContentPool = field(default_factory=ContentPool)
    wanted_by_sub_run: bool = False


class WaitingRuns:
    """Holds the records of open runs, in bounded memory, until ``sample`` can judge them.

    A run that another run started is kept if its caller is. If it went wrong, ``sample`` is also
    asked about it, and can keep them both.
    """

    def __init__(self, sample: Sample, ledger: Ledger) -> None:
        self.samples = [sample]  # a run is kept if any of them wants it
        self._ledger = ledger
        self._held: dict[str, _Held] = {}
        self._unasked: set[str] = set()  # open runs that are kept without calling `sample`
        # For sub-runs that end late: whether a run was kept, or the run whose fate it shares.
        self._fates: OrderedDict[str, bool | str] = OrderedDict()
        self._warned = False

    def holds_records(self) -> bool:
        return bool(self._held)

    def kept(
        self, records: list[Record], open_steps: OpenSteps, last: bool
    ) -> Iterator[list[Record]]:
        """Take these records, and give those that may leave now, a run at a time."""
        yield self._hold(records)
        # A run has ended when it has no open step, since a full queue may have dropped its root.
        going = {run for run, _ in open_steps}
        latest_first = dict.fromkeys(run for run, *_ in reversed(records))
        for run in [*reversed(latest_first), *self._held]:
            if run in self._held and run not in going and not self._ledger.given_up:
                yield self._judge(run, going)
        self._unasked = going if last else (self._unasked & going) | self._make_room()
        for run in self._unasked & self._held.keys():
            held = self._held.pop(run)
            yield self._shed(held.of_sub_runs + held.records, _UNASKED)

    def kept_open(self, open_steps: OpenSteps) -> OpenSteps:
        """The open steps of the runs that are known to be kept."""
        return {key: step for key, step in open_steps.items() if key[0] in self._unasked}

    def keeps(self, run: Run) -> bool:
        return self._ask(run) is not False

    def _ask(self, run: Run) -> bool | None:
        try:
            return any(sample(run) for sample in self.samples)
        except Exception as error:
            reraise_if_from_signal(error)  # `send` asks in the program's thread
            if not self._warned:
                self._warned = True
                logger.exception("sample raised; such runs are kept, and not logged again")
            return None

    def _hold(self, records: list[Record]) -> list[Record]:
        """Returns those that need not wait."""
        free = []
        for record in records:
            run, line = record[0], record[3]
            if run is None or run in self._unasked:
                free.append(record)
                continue
            held = self._held.get(run) or self._held.setdefault(run, _Held())
            held.records.append(_pooled(record, held.content))
            held.size += len(line) + RECORD_OVERHEAD_BYTES
        return self._shed(free, _UNASKED)

    def _judge(self, run_id: str, going: set[str]) -> list[Record]:
        held = self._held.pop(run_id)
        records = held.of_sub_runs + held.records
        keep: bool | None = None
        if run := _run_of(held.records):
            fate = self._fate_of_caller(run, going)
            if fate is None:
                keep = held.wanted_by_sub_run or self._ask(run)
            else:
                wanted = held.wanted_by_sub_run or (_went_wrong(run) and self.keeps(run))
                if isinstance(fate, str):
                    caller = self._held.setdefault(fate, _Held())
                    caller.of_sub_runs += (_pooled(record, caller.content) for record in records)
                    caller.size += held.size
                    caller.wanted_by_sub_run |= wanted
                    self._remember(run_id, fate)
                    return []
                keep = fate or wanted
        self._remember(run_id, keep is not False)
        if keep is None:
            return self._shed(records, _UNASKED)
        if not keep:
            self._ledger.settle(skipped=count_steps(records))
        return records if keep else []

    def _fate_of_caller(self, run: Run, going: set[str]) -> bool | str | None:
        """Whether it was kept, or the run to wait for; None if this run must be judged alone."""
        fate: bool | str | None = None if run.caller is None else run.caller["run"]
        while isinstance(fate, str) and fate not in going and fate not in self._held:
            fate = self._fates.get(fate)
        return None if fate in self._unasked else fate

    def _remember(self, run_id: str, fate: bool | str) -> None:
        self._fates[run_id] = fate
        if len(self._fates) > REMEMBERED_RUNS:
            self._fates.popitem(last=False)

    def _make_room(self) -> set[str]:
        """Shed what content must go, and name the fewest runs that must leave."""
        for run in _largest(
            {r: h.content.size for r, h in self._held.items()}, WAITING_CONTENT_BYTES
        ):
            held, cause = self._held[run], "too much is waiting for sampling"
            held.records = self._shed(held.records, cause)
            held.of_sub_runs = self._shed(held.of_sub_runs, cause)
            held.content = ContentPool()
        return set(_largest({run: held.size for run, held in self._held.items()}, WAITING_BYTES))

    def _shed(self, records: list[Record], cause: str) -> list[Record]:
        self._ledger.shed(cause, sum(bool(content_of(line)) for *_, line in records))
        return [
            (
                run,
                trace_id,
                is_step,
                encode(marked_as_shed(decode(line))) if content_of(line) else line,
            )
            for run, trace_id, is_step, line in records
        ]


def _run_of(records: list[Record]) -> Run | None:
    """None if a full queue dropped all of them, or they are not sound."""
    with suppress(ValueError):
        if records:
            entries = (entry_of(line) for *_, line in records)
            return Run.from_entries(entries, trace_id=records[0][1])[0]
    return None


def _pooled(record: Record, pool: ContentPool) -> Record:
    run, trace_id, is_step, line = record
    content = content_of(line)
    return (run, trace_id, is_step, with_content(line, pool.hold(content))) if content else record


def _largest(sizes: dict[str, int], limit: int) -> Iterator[str]:
    """The fewest keys that must go for the rest to fit."""
    excess = sum(sizes.values()) - limit
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True) if excess > 0 else ():
        yield key
        if (excess := excess - sizes[key]) <= 0:
            return
