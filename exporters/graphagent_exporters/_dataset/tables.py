"""Turns the examples of one part into a Parquet file of each table."""

import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from graphagent_trace import Step, to_edge_list

from .columns import columns
from .manifest import TABLES, Column, part_path
from .plan import Part
from .spool import fetch


class Sums(NamedTuple):
    """Of the numeric columns of a table: enough for their means and deviations."""

    rows: int
    values: NDArray[np.float64]
    squares: NDArray[np.float64]


def count_names(part: Part, scratch: Path) -> Counter[str]:
    names: Counter[str] = Counter()
    for example in fetch(part.entries, scratch):
        # A root flow stands for the graph, and is no vertex of it.
        names.update(step.node for step in example.seen.steps if step.id or step.kind != "flow")
    return names


def write_part(
    part: Part, scratch: Path, directory: Path, slots: dict[str, int]
) -> dict[str, Sums]:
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
        tags = msgspec.json.encode(run.tags, order="sorted").decode()
        outcome = example.failed, example.had_errors, example.duration, example.remaining
        rows["labels"].append((*keys, *outcome, tags))
        matrices["steps"].append(graph.x)
        matrices["edges"].append(graph.edge_attr)

    sums = {}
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
        draft.replace(part_path(directory, table, part.split, part.number))
    return sums


def _step_facts(step: Step, slots: dict[str, int]) -> tuple[Any, ...]:
    error = None if step.error is None else step.error.get("type")
    about = step.id, step.node, slots.get(step.node, 0), step.service
    return *about, step.start_ns, step.status, step.duration, error


def _write_parquet(path: Path, described: dict[str, Column], values: list[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrays = {
        name: pa.array(column_values, pa.type_for_alias(column.type))
        for (name, column), column_values in zip(described.items(), values, strict=True)
    }
    with path.open("xb") as file:
        pq.write_table(pa.table(arrays), file, compression="zstd")
