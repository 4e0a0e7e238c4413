"""A run in a few bounded fields: its row in the list, and what filters and totals need of it."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import islice
from sys import intern
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from graphagent_trace._analysis.figures import FAILED, STEP_COLUMNS, UNFINISHED, Figures, Shape
from graphagent_trace._analysis.summary import RunSummary
from graphagent_trace._query.fields import (
    SCORE,
    TAG,
    WHOLE_COST,
    Value,
    keyed_values,
    period_of,
    text_of,
    values_of,
)

from ..overview import MAX_EDGES, NamedEdge
from ..rows import MAX_CAUSES, MAX_TAGS, run_row
from ..text import MAX_NAME, clipped, plain

MAX_NODES = 128
MAX_DURATIONS = 100
ABRIDGED_NOTE = (
    f"Filters see only a run's first {MAX_NODES} node names, {MAX_TAGS} tags and {MAX_CAUSES} "
    "kinds of error. Runs with more: {:,}."
)
_REFERENCE_BYTES = 5

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Listed(NamedTuple):
    """These sort by time. ``arrival`` is the run's place in the input, since ids may repeat.

    Attributes:
        lot: A number that is the same each time, by which to draw a sample.
        shape: A hash of which nodes ran, and how often.
        own, shared: The JSON of its row: what is the run's alone, and what others may have too.
        abridged: Whether any of its tags, nodes or errors is left out.
    """

    start_ns: int
    arrival: int
    lot: int
    seconds: float | None
    failed: bool
    partial: bool
    scored: bool
    errors: tuple[Hashable, ...]
    shape: int
    own: str
    shared: tuple[str, ...]
    abridged: bool


def listed(
    run: RunSummary, shape: Shape, figures: Figures, edges: Counter[NamedEdge], arrival: int
) -> Listed:
    """`readRun` in file_source.js takes the row apart."""
    row, nodes = run_row(run), shape.nodes[:MAX_NODES]
    places = {key: place for place, key in enumerate(nodes)}
    calls = run.calls[:MAX_NODES]
    own = [clipped(run.run), *(row[k] for k in ("traceId", "start", "seconds", "steps", "partial"))]
    own += [None, None]  # the place of its detail, and why that was kept
    own += [
        row["cost"],
        next(iter(values_of(WHOLE_COST, run)), None),
        _node_figures(shape, figures),
    ]
    own += [[(c.input_tokens, c.output_tokens, c.picodollars / 1e12) for c in calls]]
    outline = {
        "name": row["name"],
        "outcome": row["outcome"],
        "guessed": figures.guessed,
        "nodes": nodes,
        "edges": [(*edge[:3], edge[3] or "", n) for edge, n in islice(edges.items(), MAX_EDGES)],
        "path": shape.path[:MAX_NODES],
        "calls": [
            (places.get((c.node, c.kind, c.service)), c.caller, c.model, c.estimated, c.unpriced)
            for c in calls
        ],
        "facts": {
            f: _tagged(values_of(f, run)[:MAX_NODES])
            for f in ("failed", *("node", "model", "error"))
        },
    }
    keyed = keyed_values(TAG, run.tags)[:MAX_TAGS] + keyed_values(SCORE, run.scores)[:MAX_TAGS]
    labels = [row["tags"], row["scores"], {clipped(field): _tagged([v]) for field, v in keyed}]
    shared = _encode(outline), _encode(labels), _encode(row["causes"])
    if max(map(len, [*run.nodes, *(e[3] or "" for e in edges)])) > MAX_NAME:
        shared = _encode(plain(outline)), *shared[1:]
    errors = tuple(cause["key"] for cause in row["causes"])
    return Listed(
        run.start_ns,
        arrival,
        crc32(ascii(run.run).encode()),
        run.duration,
        run.failed,
        run.partial,
        bool(run.scores),
        errors,
        hash((shape.nodes, shape.path, run.steps)),
        _encode(own),
        tuple(map(intern, (*shared, _encode(period_of("hour", run.start_ns))))),
        len(run.nodes) > MAX_NODES
        or max(len(run.tags), len(run.scores)) > MAX_TAGS
        or sum(cause["count"] for cause in row["causes"]) < len(run.causes),
    )


def _tagged(values: Iterable[Value]) -> list[Any]:
    """Text and numbers as they are; the JSON of anything else in a list, to tell it from text."""
    return [
        [clipped(text_of(value))] if isinstance(value, bytes) else plain(value) for value in values
    ]


def _node_figures(shape: Shape, figures: Figures) -> list[list[int]]:
    """For each node: its steps, failures, critical time and then durations, in microseconds."""
    nodes = [[0, 0, 0] for _ in shape.nodes]
    for node, flags, duration, _, critical in np.frombuffer(figures.steps, STEP_COLUMNS).tolist():
        found = nodes[node]
        found[0] += 1
        found[1] += bool(flags & FAILED)
        found[2] += critical
        if not flags & UNFINISHED:
            found.append(round(duration / 1000))
    for found in nodes[:MAX_NODES]:
        found[2] = round(found[2] / 1000)
        if len(found) > 3 + MAX_DURATIONS:
            found[3:] = np.quantile(found[3:], np.linspace(0, 1, MAX_DURATIONS)).round().tolist()
    return nodes[:MAX_NODES]


class RunTable:
    """Rows, in which what runs may share is kept once and referred to by its place."""

    def __init__(self) -> None:
        self.size = 0
        self.runs: dict[int, Listed] = {}
        self._places: dict[str, int] = {}

    def add(self, run: Listed) -> None:
        if run.arrival not in self.runs:
            self.runs[run.arrival] = run
            self.size += len(run.own) + _REFERENCE_BYTES * len(run.shared)
            for text in run.shared:
                if text not in self._places:
                    self._places[text] = len(self._places)
                    self.size += len(text) + 1

    def data(self, details: dict[int, tuple[int, str]]) -> dict[str, Any]:
        """``details`` has each kept run's place and reason, by its arrival."""
        rows = []
        for run in sorted(self.runs.values()):
            row = json.loads(run.own)
            row[6:8] = details.get(run.arrival, (None, None))
            rows.append([*row, *map(self._places.__getitem__, run.shared)])
        return {"rows": rows, "shared": list(map(json.loads, self._places))}
