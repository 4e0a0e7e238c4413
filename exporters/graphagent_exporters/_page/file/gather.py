"""Reads the runs once, and keeps a bounded share of them for the page."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import heappush, heappushpop
from typing import NamedTuple

from graphagent import State
from graphagent_trace import Run, runs_of
from graphagent_trace._analysis.figures import Figures, Shape, figures_of
from graphagent_trace._analysis.stats import stats_from
from graphagent_trace._analysis.summary import summary_of
from graphagent_trace._analysis.timing.timeline import Timeline

from ..overview import NamedEdge, error_rows, flow_view, named_edges, totals_view
from ..text import script_json
from .answers import Sample
from .listing import ABRIDGED_NOTE, Listed, RunTable, listed
from .selection import Detailed, most_telling

MAX_LISTED = 20_000
LIST_SHARE = 0.5  # of the file, at most
MAX_COUNTED_EDGES = 50_000
BATCH_SIZE = 10_000  # steps and logs
_REASON_BYTES = 32


class Gathered(NamedTuple):
    """The JSON of the page's data, and of each run that is kept in detail."""

    data: str
    details: list[str]
    has_content: bool


def gather(runs: Iterable[Run | State] | Run | State, room: int) -> Gathered:
    """All of it fits in about ``room`` bytes."""
    seen = _Seen(room)
    totals = stats_from(seen.watch(_each_run(runs)))
    if not totals.runs:
        raise ValueError("there are no runs to report on")
    data = {
        "stats": totals_view(totals),
        "isOneFlow": len(seen.names) == 1,
        **flow_view(totals, seen.edges),
        "errors": error_rows([(min(seen.names), totals)]),
        "answers": seen.sample.answers(),
    }
    data["hasMoreEdges"] |= seen.forgot_edges
    room -= len(script_json(data))

    table = RunTable()
    for run in sorted(seen.latest, reverse=True):
        if table.size < room * LIST_SHARE:
            table.add(run)
    kept: list[Detailed] = []
    for each in seen.kept:
        room -= each.size + _REASON_BYTES
        if kept and room < table.size + len(each.listed.own):
            break
        table.add(each.listed)
        kept.append(each)
    data["runs"] = table.data({k.listed.arrival: (at, k.reason) for at, k in enumerate(kept)})
    abridged = sum(run.abridged for run in table.runs.values())
    data["filterNote"] = ABRIDGED_NOTE.format(abridged) if abridged else None
    return Gathered(script_json(data), [each.json for each in kept], seen.has_content)


class _Seen:
    """What the page needs beyond `stats`, noted as the runs pass on their way there."""

    def __init__(self, room: int) -> None:
        self._room = room
        self.names: set[str] = set()  # two are enough to tell that there are several
        self.latest: list[Listed] = []  # a heap
        self.kept: list[Detailed] = []
        self.sample = Sample()
        self.edges: Counter[NamedEdge] = Counter()
        self.forgot_edges = self.has_content = False

    def watch(self, runs: Iterable[Run]) -> Iterator[tuple[Shape, Figures]]:
        batch: list[tuple[Listed, Run]] = []
        size = 0
        for arrival, run in enumerate(runs):
            summary, timeline = summary_of(run), Timeline(run)
            shape, figures = figures_of(timeline, summary.causes, summary.calls)
            yield shape, figures
            edges = named_edges(timeline.index)
            row = listed(summary, shape, figures, edges, arrival)
            self._note(run, row, edges)
            batch.append((row, run))
            size += len(run.steps) + len(run.logs)
            if size >= BATCH_SIZE:
                self._choose(batch)
                batch, size = [], 0
        self._choose(batch)

    def _note(self, run: Run, row: Listed, edges: Counter[NamedEdge]) -> None:
        (heappush if len(self.latest) < MAX_LISTED else heappushpop)(self.latest, row)
        self.sample.offer(run, row.lot, row.arrival)
        if len(self.names) < 2:
            self.names.add(run.name)
        self.has_content |= any(s.input is not None or s.output is not None for s in run.steps)
        self.edges.update(edges)
        if len(self.edges) > MAX_COUNTED_EDGES:
            self.edges = Counter(dict(self.edges.most_common(MAX_COUNTED_EDGES // 2)))
            self.forgot_edges = True

    def _choose(self, batch: list[tuple[Listed, Run]]) -> None:
        # The list comes first, so a detail that it would push out is not worth making.
        list_size = min(sum(len(row.own) for row in self.latest), int(self._room * LIST_SHARE))
        self.kept = most_telling(self.kept, batch, self._room - list_size)


def _each_run(source: Iterable[Run | State] | Run | State) -> Iterator[Run]:
    for item in [source] if isinstance(source, Run | State) else source:
        if not isinstance(item, Run | State):
            raise TypeError(f"expected runs, such as load(path) gives, not {type(item).__name__}")
        yield from [item] if isinstance(item, Run) else runs_of(item)
