"""Many runs' totals, flow graph, nodes and errors, cut to what a page can show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from heapq import nlargest
from typing import TYPE_CHECKING, Any

from msgspec import structs

from graphagent_trace._analysis import error_key
from graphagent_trace._model import FlowEdge

from .text import clipped, plain

if TYPE_CHECKING:
    from graphagent_trace import Stats

MAX_NODES = 120
MAX_EDGES = 300
MAX_PATHS = 5
MAX_NOTE = 1000


def totals_view(stats: Stats) -> dict[str, Any]:
    brief = structs.replace(stats, nodes=(), paths=(), errors=(), models=(), callers=())
    return {**plain(brief), "notes": plain(stats.notes, MAX_NOTE)}


def flow_view(stats: Stats, taken: Counter[FlowEdge]) -> dict[str, Any]:
    """The nodes, edges and paths of one flow's runs."""
    # A node that fails has a place, however little time it takes.
    failing = nlargest(MAX_NODES // 3, stats.nodes, key=lambda n: n.failure_rate * n.count)
    shown = dict.fromkeys([*(node for node in failing if node.failure_rate), *stats.nodes])
    nodes = list(shown)[:MAX_NODES]
    names = {node.node for node in nodes}
    edges = [edge for edge in taken if edge[0] in names and edge[1] in names]
    commonest = set(nlargest(MAX_EDGES, edges, key=taken.__getitem__))
    return {
        "stats": totals_view(stats),
        "nodes": plain(nodes),
        "nodeCount": len(stats.nodes),
        "edges": plain([(*e[:3], e[3] or "", taken[e]) for e in edges if e in commonest]),
        "hasMoreEdges": len(edges) > MAX_EDGES,
        "paths": plain(stats.paths[:MAX_PATHS]),
    }


def error_rows(flows: Iterable[tuple[str, Stats]]) -> list[dict[str, Any]]:
    """Each flow's errors apart, the commonest first. ``key`` is what the filter takes."""
    rows = [
        {
            **plain(error),
            "flow": clipped(flow),
            "run": error.run,
            "key": error_key(error.node, error.service, error.type, error.message),
        }
        for flow, stats in flows
        for error in stats.errors
    ]
    return sorted(rows, key=lambda row: -row["count"])
