"""Reads the runs once, and keeps a bounded share of them for the page."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import heappush, heappushpop, nlargest
from typing import Any

import msgspec

from graphagent import State
from graphagent_trace import Run, flow_graph, runs_of, stats

from .selection import Detailed, most_telling
from .summary import Summary, run_table, search_note, summarise
from .text import clipped

MAX_LISTED = 20_000
MAX_NODES = 120
MAX_EDGES = 300
MAX_PATHS = 5
MAX_COUNTED_EDGES = 50_000
BATCH_SIZE = 10_000  # steps and logs


def gather(runs: Iterable[Run | State] | Run | State) -> tuple[dict[str, Any], list[str]]:
    """The page's data, and the JSON of each run that is kept in detail."""
    seen = _Seen()
    totals = stats(seen.watch(_each_run(runs)))
    if not totals.runs:
        raise ValueError("there are no runs to report on")

    # A node that fails has a place, however little time it takes.
    failing = nlargest(MAX_NODES // 3, totals.nodes, key=lambda n: n.failure_rate * n.count)
    shown = dict.fromkeys([*(node for node in failing if node.failure_rate), *totals.nodes])
    nodes = list(shown)[:MAX_NODES]
    names = {node.node for node in nodes}
    edges = [edge for edge in seen.edges if edge[0] in names and edge[1] in names]
    commonest = set(nlargest(MAX_EDGES, edges, key=seen.edges.__getitem__))

    listed = {run.arrival: run for run in (*seen.latest, *(kept.summary for kept in seen.kept))}
    places = {kept.summary.arrival: (at, kept.reason) for at, kept in enumerate(seen.kept)}
    brief = msgspec.structs.replace(totals, nodes=tuple(nodes), paths=totals.paths[:MAX_PATHS])
    data = {
        "stats": _with_text_clipped(brief),
        "nodeCount": len(totals.nodes),
        "edges": _with_text_clipped(
            [(*edge, seen.edges[edge]) for edge in edges if edge in commonest]
        ),
        "hasMoreEdges": len(edges) > MAX_EDGES or seen.forgot_edges,
        "recovered": seen.outcomes["recovered"],
        "firstStart": seen.first_ns / 1e6,
        "runs": run_table(sorted(listed.values()), places),
        "searchNote": search_note(listed.values()),
    }
    return data, [kept.json for kept in seen.kept]


class _Seen:
    """What the page needs beyond `stats`, noted as the runs pass on their way there."""

    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.first_ns = float("inf")
        self.latest: list[Summary] = []  # a heap
        self.kept: list[Detailed] = []
        self.edges: Counter[tuple[str, str, str, str]] = Counter()  # source, target, kind, label
        self.forgot_edges = False

    def watch(self, runs: Iterable[Run]) -> Iterator[Run]:
        batch: list[tuple[Summary, Run]] = []
        size = 0
        for arrival, run in enumerate(runs):
            yield run
            summary = summarise(run, arrival)
            self.outcomes[summary.outcome] += 1
            self.first_ns = min(self.first_ns, summary.start_ns)
            (heappush if len(self.latest) < MAX_LISTED else heappushpop)(self.latest, summary)
            batch.append((summary, run))
            size += len(run.steps) + len(run.logs)
            if size >= BATCH_SIZE:
                self._add(batch)
                batch, size = [], 0
        self._add(batch)

    def _add(self, batch: list[tuple[Summary, Run]]) -> None:
        self.kept = most_telling(self.kept, batch)
        for source, target, edge in flow_graph(run for _, run in batch).edges(data=True):
            named = Counter(edge["actions"])
            for action, count in named.items():
                self.edges[source, target, "route", action] += count
            for kind, count in (Counter(edge["kinds"]) - Counter(route=named.total())).items():
                self.edges[source, target, kind, ""] += count
        if len(self.edges) > MAX_COUNTED_EDGES:
            self.edges = Counter(dict(self.edges.most_common(MAX_COUNTED_EDGES // 2)))
            self.forgot_edges = True


def _each_run(source: Iterable[Run | State] | Run | State) -> Iterator[Run]:
    for item in [source] if isinstance(source, Run | State) else source:
        if not isinstance(item, Run | State):
            raise TypeError(f"expected runs, such as load(path) gives, not {type(item).__name__}")
        yield from [item] if isinstance(item, Run) else runs_of(item)


def _with_text_clipped(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        return {k: _with_text_clipped(v) for k, v in msgspec.structs.asdict(value).items()}
    if isinstance(value, list | tuple):
        return [_with_text_clipped(item) for item in value]
    return clipped(value) if isinstance(value, str) else value
