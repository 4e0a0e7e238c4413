"""What to change in a program, and what that would save."""

from collections.abc import Hashable, Iterable, Iterator

from msgspec import Struct

from graphagent import State

from ..._model.assembly import as_runs
from ..._model.run import Run
from ..timing.timeline import guessed_order_note
from .findings import Finding, findings_in
from .wording import CAUTIONS, advice_text

LEAST_SECONDS = 0.01
LEAST_SHARE = 0.02
MOST_NODES_NAMED = 20
MOST_SUBJECTS = 10_000


class Advice(Struct, frozen=True):
    """One change, and what it alone would save.

    Attributes:
        kind: ``"barrier"``, ``"limit"``, ``"blocking"``, ``"independent"``, ``"repeated"``,
            ``"retries"`` or ``"ungrounded"``.
        nodes: The names of the steps concerned; the first 20 if there are more.
        text: What was found, and the change in the words of the program's framework.
        seconds, cost_usd: The mean saving over all runs, those that it leaves alone included.
        runs: In how many runs it was found.
        trace_id, run: The run in which it saves most.
    """

    kind: str
    nodes: tuple[str, ...]
    text: str
    seconds: float
    cost_usd: float
    runs: int
    trace_id: str
    run: str
    notes: tuple[str, ...]


def advice(runs: Iterable[Run | State] | Run | State) -> list[Advice]:
    """The changes that would make these runs faster, cheaper or sounder, the largest saving first.

    Each saving comes from simulating the runs with that one change. Time is advised on only if the
    runs that have the fault would gain 10 ms and 2% on average. The runs are read once.
    """
    totals: dict[Hashable, _Total] = {}
    count = 0
    for run in as_runs(runs):
        count += 1
        for finding in findings_in(run):
            key = finding.kind, finding.subject
            if key not in totals:
                if len(totals) == MOST_SUBJECTS:
                    kept = sorted(totals, key=lambda key: totals[key].worth)[MOST_SUBJECTS // 2 :]
                    totals = {key: totals[key] for key in kept}
                totals[key] = _Total(finding, run)
            totals[key].add(finding, run, count)
    found = [total.advice(count) for total in totals.values() if total.matters(count)]
    return sorted(found, key=lambda item: (-item.seconds, -item.cost_usd, -item.runs, item.nodes))


class _Total:
    """The findings of one kind about one subject. It keeps no run."""

    def __init__(self, finding: Finding, run: Run) -> None:
        self.example, self.place = finding, (run.trace_id, run.id)
        self.runs = self.guessed = self.partial = self.last_run = 0
        self.saved_ns = self.run_ns = self.cost_usd = 0.0
        self.nodes: dict[str, None] = {}
        self.notes: dict[str, None] = {}

    def add(self, finding: Finding, run: Run, number: int) -> None:
        if number != self.last_run:
            self.last_run = number
            self.runs += 1
            self.guessed += finding.guessed
            self.partial += run.partial
            self.run_ns += finding.run_ns
        self.saved_ns += finding.saved_ns
        self.cost_usd += finding.cost_usd
        for kept, more in ((self.nodes, finding.nodes), (self.notes, finding.notes)):
            if len(kept) < MOST_NODES_NAMED:
                kept.update(dict.fromkeys(more))
        if (finding.saved_ns, finding.cost_usd) > (self.example.saved_ns, self.example.cost_usd):
            self.example, self.place = finding, (run.trace_id, run.id)

    @property
    def worth(self) -> tuple[float, float, int]:
        return self.saved_ns, self.cost_usd, self.runs

    def matters(self, all_runs: int) -> bool:
        # What held the loop in only one run of many was a first import, or the machine's load.
        is_one_off = self.example.kind == "blocking" and self.runs == 1
        runs = all_runs if is_one_off else self.runs
        least_ns = max(LEAST_SECONDS * 1e9 * runs, LEAST_SHARE * self.run_ns)
        return self.saved_ns >= least_ns or self.cost_usd > 0 or self.example.kind == "ungrounded"

    def advice(self, all_runs: int) -> Advice:
        nodes = tuple(self.nodes)[:MOST_NODES_NAMED]
        return Advice(
            self.example.kind,
            nodes,
            advice_text(self.example, nodes),
            max(self.saved_ns, 0) / all_runs / 1e9,
            self.cost_usd / all_runs,
            self.runs,
            *self.place,
            tuple(self._all_notes()),
        )

    def _all_notes(self) -> Iterator[str]:
        if caution := CAUTIONS.get(self.example.kind):
            yield caution
        yield from self.notes
        if self.guessed:
            yield guessed_order_note(self.guessed, self.runs)
        if self.partial:
            yield f"Partial runs: {self.partial:,} of {self.runs:,}. Lost steps may change this."
