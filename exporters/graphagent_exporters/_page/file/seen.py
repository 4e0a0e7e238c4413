"""Reads the runs once, and keeps on disk all that the file's answers are made from."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from heapq import heappush, heappushpop
from tempfile import SpooledTemporaryFile
from typing import Any

from graphagent_trace import Run
from graphagent_trace._analysis import Figures, RunSummary, Shape, Timeline, figures_of, summary_of
from graphagent_trace._model import FlowEdge
from graphagent_trace._query import SCORE, TAG
from graphagent_trace._schema import otel_ids_of
from graphagent_trace._store import HeldRuns, JoinedSample, joined_run, sample_note

from .selection import MAX_RUNS, Candidate, candidate, most_telling
from .spool import Spool

MAX_LISTED = 20_000
MAX_FLOWS = 50
MAX_FIELDS = 100
MAX_COUNTED_EDGES = 10_000
SAMPLE_RUNS, SAMPLE_STEPS = 1000, 6000
_BYTES_IN_MEMORY = 2**18


class FlowRuns:
    """One flow's runs.

    Attributes:
        drawn: A heap of ``(-lot, place, steps)`` for the runs with the lowest lots.
    """

    def __init__(self, figures: Spool[tuple[Shape, Figures]]) -> None:
        self._figures = figures
        self.count = 0
        self.edges: Counter[FlowEdge] = Counter()
        self.drawn: list[tuple[int, int, int]] = []

    def add(self, run: Run, summary: RunSummary, chosen: Candidate) -> None:
        timeline = Timeline(run)
        self.count += 1
        self._figures.put(figures_of(timeline, summary.causes, summary.calls))
        self.edges.update(timeline.index.flow_edges())
        if len(self.edges) > MAX_COUNTED_EDGES:
            self.edges = Counter(dict(self.edges.most_common(MAX_COUNTED_EDGES // 2)))
        _keep_largest(self.drawn, (-chosen.lot, chosen.place, summary.steps), SAMPLE_RUNS)

    def figures(self) -> Iterator[tuple[Shape, Figures]]:
        shared = lru_cache(256)(Shape)  # runs that share one are added up together
        for shape, figures in self._figures:
            yield shared(shape.nodes, shape.calls, shape.path), figures


class Seen(ExitStack):
    """Leaving its block removes its files.

    Attributes:
        flows: By name, the first `MAX_FLOWS`; under None, the rest.
        latest: A heap of the runs to list.
    """

    def __init__(self) -> None:
        super().__init__()
        self.summaries: Spool[RunSummary] = self._spool()
        self.flows: dict[str | None, FlowRuns] = {}
        self.latest: list[Candidate] = []
        self.candidates: list[Candidate] = []
        self.fields: set[str] = set()
        self.first_start_ns = 2**63
        self._runs: Spool[Run] = self._spool()
        # The places of called runs, by their caller's id or, if that is unknown, their trace's.
        self._called: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, run: Run) -> None:
        summary = summary_of(run)
        chosen = candidate(summary, self._runs.put(run), self.summaries.put(summary))
        name = run.name if run.name in self.flows or len(self.flows) < MAX_FLOWS else None
        if name not in self.flows:
            self.flows[name] = FlowRuns(self._spool())
        self.flows[name].add(run, summary, chosen)
        _keep_largest(self.latest, chosen, MAX_LISTED)
        self.candidates.append(chosen)
        if len(self.candidates) >= 4 * MAX_RUNS:
            self.candidates = list(most_telling(self.candidates))
        if run.caller:
            self._called[run.caller["run"]].append(chosen.place)
        elif run.traceparent:
            self._called[summary.otel_ids[0]].append(chosen.place)
        if len(self.fields) < MAX_FIELDS:
            self.fields.update((TAG + key for key in run.tags), (SCORE + n for n in run.scores))
        self.first_start_ns = min(self.first_start_ns, summary.start_ns)

    def whole_run(self, place: int) -> Run:
        """With the runs that it called inside it."""
        runs = [self._runs[place]]
        known = {place}
        for run in runs:
            keys = run.id, *otel_ids_of(run.trace_id, run.root.attributes)
            new = {called for key in keys for called in self._called.get(key, ())} - known
            known |= new
            runs += map(self._runs.__getitem__, sorted(new))
        return joined_run(HeldRuns(runs), runs[0]) if len(runs) > 1 else runs[0]

    def sample(self, flow: FlowRuns) -> JoinedSample:
        places, room = [], SAMPLE_STEPS
        for _, place, steps in sorted(flow.drawn, reverse=True):
            if (room := room - steps) < 0:
                break
            places.append(place)
        runs = [self.whole_run(place) for place in sorted(places)]
        return JoinedSample(runs, sample_note(len(runs), flow.count))

    def _spool(self) -> Spool[Any]:
        return Spool(self.enter_context(SpooledTemporaryFile(_BYTES_IN_MEMORY)))


def _keep_largest(heap: list[Any], item: object, most: int) -> None:
    (heappush if len(heap) < most else heappushpop)(heap, item)
