"""Runs as NetworkX graphs: step by step, or folded by node name."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

import networkx as nx
import numpy as np

from graphagent import State

from .._model.assembly import as_run, as_runs
from .._model.index import FlowEdge, RunIndex
from .._model.redaction import without_credentials
from .._model.run import Run, Step


def to_networkx(run: Run | State, *, waits: bool = False) -> nx.DiGraph[int]:
    """A DAG, keyed by step id, of every step but a root flow.

    An edge's ``kind`` is its target's ``via``, or ``call`` from a parent to a child that had no
    cause. Its ``action`` is the name of the Graph edge taken, or None.

    With ``waits``, each step that another waited for has an edge to it, which may make cycles.
    Its ``kind`` is the wait's reason, unless the two had an edge already.
    """
    run = without_credentials(as_run(run))
    index = RunIndex(run)
    graph: nx.DiGraph[int] = nx.DiGraph(
        name=run.name, run=run.id, trace_id=run.trace_id, partial=run.partial
    )
    for step in index.vertices():
        graph.add_node(
            step.id,
            node=step.node,
            kind=step.kind,
            status=step.status,
            result=step.result,
            start_ns=step.start_ns,
            duration=step.duration,
            parent=step.parent,
            attempt=step.attempt,
            service=step.service,
            error=None if step.error is None else step.error.get("type"),
        )
    for edge in chain(index.edges(), index.wait_edges() if waits else ()):
        if not graph.has_edge(edge.source.id, edge.target.id):
            graph.add_edge(edge.source.id, edge.target.id, kind=edge.kind, action=edge.action)
    return graph


def flow_graph(runs: Iterable[Run | State] | Run | State) -> nx.DiGraph[str]:
    """The graphs of `to_networkx` laid over each other, with one vertex per node name.

    Vertices have ``count``, ``failures``, ``failure_rate``, and the ``mean``, ``p50``, ``p95``
    and ``max`` of their seconds, which are None if no step ended. Edges have ``count``, and
    ``kinds`` and ``actions``, which break it down.
    """
    graph: nx.DiGraph[str] = nx.DiGraph(runs=0, partial=False)
    tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
    taken: Counter[FlowEdge] = Counter()
    for run in map(without_credentials, as_runs(runs)):
        index = RunIndex(run)
        graph.graph["runs"] += 1
        graph.graph["partial"] |= run.partial
        for step in index.vertices():
            tallies[step.node].add(step)
        taken.update(index.flow_edges())
    graph.add_nodes_from((name, tally.summary()) for name, tally in tallies.items())
    for (source, target, kind, name), count in taken.items():
        if not graph.has_edge(source, target):
            graph.add_edge(source, target, count=0, kinds={}, actions={})
        edge = graph.edges[source, target]
        edge["count"] += count
        edge["kinds"][kind] = edge["kinds"].get(kind, 0) + count
        if name is not None:
            edge["actions"][name] = count
    return graph


class _Tally:
    def __init__(self) -> None:
        self.count = self.failures = 0
        self.seconds = array("d")

    def add(self, step: Step) -> None:
        self.count += 1
        self.failures += step.failed
        if (seconds := step.duration) is not None:
            self.seconds.append(seconds)

    def summary(self) -> dict[str, float | None]:
        mean = p50 = p95 = longest = None
        if len(self.seconds) == 1:  # spares NumPy's overhead where every name is different
            mean = p50 = p95 = longest = self.seconds[0]
        elif self.seconds:
            mean = sum(self.seconds) / len(self.seconds)
            p50, p95, longest = np.percentile(self.seconds, [50, 95, 100]).tolist()
        return {
            "count": self.count,
            "failures": self.failures,
            "failure_rate": self.failures / self.count,
            "mean": mean,
            "p50": p50,
            "p95": p95,
            "max": longest,
        }
