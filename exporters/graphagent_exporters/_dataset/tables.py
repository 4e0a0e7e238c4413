"""Turns the examples of one part into a Parquet file of each table."""

import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from graphagent_trace import Run, Step, to_edge_list
from graphagent_trace._model import RunIndex

from .checksums import checksum_of
from .columns import columns
from .manifest import TABLES, Column, part_path
from .plan import Part
from .spool import fetch


class Sums(NamedTuple):
    """Of the numeric columns of a table: enough for their means and deviations."""

    rows: int
    values: NDArray[np.float64]
    squares: NDArray[np.float64]


class Written(NamedTuple):
    sums: dict[str, Sums]
    waits: int
    checksums: dict[str, str]


def count_names(part: Part, scratch: Path) -> Counter[str]:
    names: Counter[str] = Counter()
    for example in fetch(part.entries, scratch):
        # A root flow stands for the graph, and is no vertex of it.
        names.update(step.node for step in example.seen.steps if step.id or step.kind != "flow")
    return names


def write_part(part: Part, scratch: Path, directory: Path, slots: dict[str, int]) -> Written:
    """Writes the same bytes whenever it is called, so a cluster may repeat it."""
    rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in TABLES}
    matrices: dict[str, list[NDArray[np.float32]]] = {"steps": [], "edges": []}
    for number, example in enumerate(fetch(part.entries, scratch), part.first_run):
        run, keys = example.seen, (number, part.split)
        graph = to_edge_list(run)
        steps = {step.id: step for step in run.steps}
        sizes = len(graph.nodes), len(graph.edge_attr)
        rows["runs"].append((*keys, run.id, run.trace_id, run.name, run.root.start_ns, *sizes))
        rows["steps"] += [
            (*keys, vertex, *_step_facts(steps[step_id], slots))
            for vertex, step_id in enumerate(graph.step_ids.tolist())
        ]
        rows["edges"] += [(*keys, *ends) for ends in graph.edge_index.T.tolist()]
        rows["waits"] += [(*keys, *wait) for wait in _waits(run, len(graph.edge_attr))]
        outcome = example.failed, example.had_errors, example.duration, example.remaining
        rows["labels"].append((*keys, *outcome, _json(run.tags), _json(example.scores)))
        matrices["steps"].append(graph.x)
        matrices["edges"].append(graph.edge_attr)

    sums, checksums = {}, {}
    for table, described in columns().items():
        values: list[Any] = list(zip(*rows[table], strict=True))
        if table in matrices:
            matrix = np.concatenate(matrices[table])
            values.extend(matrix.T)
            wide = matrix.astype(np.float64)
            sums[table] = Sums(len(wide), wide.sum(axis=0), np.square(wide).sum(axis=0))
        if not rows[table]:
            values = [()] * len(described)
        draft = scratch / f"{os.urandom(8).hex()}.part"
        _write_parquet(draft, described, values)
        checksums[table] = checksum_of(draft)
        draft.replace(part_path(directory, table, part.split, part.number))
    return Written(sums, len(rows["waits"]), checksums)


def _json(value: object) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def _waits(run: Run, edges: int) -> list[tuple[Any, ...]]:
    """The edges that ``waits=True`` adds to the first ``edges`` of the run's edge list."""
    if not any(step.waits for step in run.steps):
        return []
    index, graph = RunIndex(run), to_edge_list(run, waits=True)
    early = set(index.wait_edges(before_start=True))
    ends = graph.edge_index.T[edges:].tolist()
    times = graph.edge_attr[edges:, graph.edge_columns.index("log_wait_us")].tolist()
    return [
        (*pair, edge.kind, edge in early, time)
        for edge, pair, time in zip(index.wait_edges(), ends, times, strict=True)
    ]


def _step_facts(step: Step, slots: dict[str, int]) -> tuple[Any, ...]:
    error = None if step.error is None else step.error.get("type")
    about = step.id, step.node, slots.get(step.node, 0), step.service
    return (
        *about,
        step.start_ns,
        step.status,
        step.duration,
        error,
        step.attributes.get("model"),
        step.round,
    )


def _write_parquet(path: Path, described: dict[str, Column], values: list[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrays = {
        name: pa.array(column_values, pa.type_for_alias(column.type))
        for (name, column), column_values in zip(described.items(), values, strict=True)
    }
    with path.open("xb") as file:
        pq.write_table(pa.table(arrays), file, compression="zstd")
