"""A run's graph as arrays, with the same numeric columns for every run."""

from collections import Counter
from dataclasses import dataclass
from math import log1p
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from graphagent import State

from .._analysis.timing.critical_path import critical_path
from .._analysis.usage.steps import Usage, usage_of
from .._model.assembly import as_run
from .._model.index import Edge, RunIndex
from .._model.redaction import without_credentials
from .._model.run import Run, Step

STEP_KINDS = ("node", "flow", "step")
STATUSES = ("OK", "ERR", "TIMEOUT", "CANCELLED", "UNFINISHED")
EDGE_KINDS = ("call", "next", "success", "failure", "loop", "retry", "route", "inferred")
WAIT_KINDS = ("result", "limit", "barrier")
USAGE = ("input_tokens", "output_tokens", "cost_usd")

Columns = dict[str, list[float]]


@dataclass(frozen=True, eq=False)
class EdgeList:
    """Row ``i`` of ``nodes``, ``step_ids``, ``start_ns`` and ``x`` is vertex ``i``, in start order.

    Column ``j`` of ``edge_index`` holds the source and the target of row ``j`` of ``edge_attr``.
    """

    nodes: list[str]
    step_ids: NDArray[np.int64]
    start_ns: NDArray[np.int64]
    edge_index: NDArray[np.int64]
    x: NDArray[np.float32]
    edge_attr: NDArray[np.float32]
    x_columns: tuple[str, ...]
    edge_columns: tuple[str, ...]
    partial: bool


def to_edge_list(
    run: Run | State, features: Literal["all", "structure"] = "all", *, waits: bool = False
) -> EdgeList:
    """The graph of `to_networkx` as arrays.

    With ``features="structure"``, a step's row holds only what was known when it started, and
    no times: it is the same however the step ended, and whatever came after.

    ``waits`` adds an edge for each wait, after the others, and a column for each reason. With
    ``features="structure"`` those are only the waits that were over when the step started.
    """
    if features not in ("all", "structure"):
        raise ValueError(f"features must be 'all' or 'structure', not {features!r}")
    run = without_credentials(as_run(run))
    index = RunIndex(run)
    steps, links, kinds = index.vertices(), list(index.edges()), list(EDGE_KINDS)
    x = _structure(run, steps)
    if features == "all":
        x |= _outcomes(run, steps, links)
    if waits:
        links += index.wait_edges(before_start=features == "structure")
        kinds += WAIT_KINDS
    edge_attr: Columns = {f"kind_{k}": [edge.kind == k for edge in links] for k in kinds}
    if features == "all":
        edge_attr["log_wait_us"] = [_log_us(_wait_ns(edge)) for edge in links]
    rows = {step.id: row for row, step in enumerate(steps)}
    ends = [rows[edge.source.id] for edge in links], [rows[edge.target.id] for edge in links]
    return EdgeList(
        nodes=[step.node for step in steps],
        step_ids=np.array(list(rows), np.int64),
        start_ns=np.array([step.start_ns for step in steps], np.int64),
        edge_index=np.array(ends, np.int64),
        x=_matrix(x),
        edge_attr=_matrix(edge_attr),
        x_columns=tuple(x),
        edge_columns=tuple(edge_attr),
        partial=run.partial,
    )


def _structure(run: Run, steps: tuple[Step, ...]) -> Columns:
    depths: dict[int | None, int] = {None: -1}
    for step in run.steps:
        depths[step.id] = depths.get(step.parent, 0) + 1
    return {
        **{f"kind_{kind}": [step.kind == kind for step in steps] for kind in STEP_KINDS},
        "log_depth": [log1p(depths[step.id]) for step in steps],
        "log_retries": [log1p(max(step.attempt - 1, 0)) for step in steps],
        "log_causes": [log1p(len(step.after)) for step in steps],
    }


def _outcomes(run: Run, steps: tuple[Step, ...], links: list[Edge]) -> Columns:
    critical_ns: Counter[int] = Counter()
    for step, start_ns, end_ns in critical_path(run):
        critical_ns[step.id] += end_ns - start_ns
    total_ns = critical_ns.total() or 1
    children = Counter(step.parent for step in steps)
    effects = Counter(edge.source.id for edge in links if edge.kind != "call")
    usage, none = usage_of(run, estimate=False), Usage()
    used = [usage.get(step.id, none) for step in steps]
    return {
        **{f"status_{name.lower()}": [step.status == name for step in steps] for name in STATUSES},
        "result_false": [step.result is False for step in steps],
        "log_start_us": [_log_us(step.start_ns - run.root.start_ns) for step in steps],
        "log_duration_us": [_log_us((step.duration or 0) * 1e9) for step in steps],
        "critical_share": [critical_ns[step.id] / total_ns for step in steps],
        "log_children": [log1p(children[step.id]) for step in steps],
        "log_effects": [log1p(effects[step.id]) for step in steps],
        **{f"log_{key}": [log1p(getattr(one, key) or 0) for one in used] for key in USAGE},
    }


def _wait_ns(edge: Edge) -> int:
    source = edge.source
    ready_ns = source.start_ns if edge.kind == "call" or source.end_ns is None else source.end_ns
    return edge.target.start_ns - ready_ns


def _log_us(nanoseconds: float) -> float:
    return log1p(max(nanoseconds, 0) / 1000)


def _matrix(columns: Columns) -> NDArray[np.float32]:
    return np.array(list(columns.values()), np.float32).T.copy()
