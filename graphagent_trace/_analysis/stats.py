"""Where the time goes: totals over any number of runs, in one pass."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from graphagent import State

from .._model.assembly import as_runs
from .._model.run import Run
from .failures import ErrorKey, error_origins
from .figures import (
    AMOUNTS,
    FAILED,
    RETRIED,
    ROOT_FLOW,
    STEP_COLUMNS,
    TIMED_OUT,
    UNFINISHED,
    FigureColumns,
    Figures,
    NodeKey,
    Shape,
    figures_of,
    in_columns,
)
from .tallies import (
    EXACT_VALUES,
    MOST_GROUPS,
    Commonest,
    Durations,
    Latency,
    ScoreStats,
    ScoreTally,
)
from .timing.timeline import Timeline, guessed_order_note
from .usage.spend import CallKey, Calls, Spend, calls_of, cost_notes, spend_of
from .usage.steps import UNNAMED_MODEL

OTHER_NODES = "(other nodes)"
_OTHERS = OTHER_NODES, "step", None


class NodeStats(Spend, frozen=True):
    """The steps of one name, kind and service. Each attempt counts. Times are in seconds.

    Attributes:
        failure_rate: The share of steps that were ERR or TIMEOUT.
        retry_rate: The share of steps that were a second or later attempt.
        latency: Of the steps that ended; None if none did.
        own_time: The part of ``total_time`` during which none of a step's children ran.
        critical_time: Time on a critical path, without that of its children there.
        critical_share: ``critical_time`` as a share of the duration of all runs.
    """

    node: str
    kind: str
    service: str | None
    count: int
    failure_rate: float
    timeout_rate: float
    retry_rate: float
    latency: Latency | None
    total_time: float
    own_time: float
    critical_time: float
    critical_share: float


class SpendStats(Spend, frozen=True):
    """The calls to one model, or those that one node made."""

    name: str


class PathStats(Struct, frozen=True):
    """The runs that went one way, and one of them to open."""

    nodes: tuple[str, ...]
    count: int
    share: float
    trace_id: str
    run: str


class ErrorGroup(Struct, frozen=True):
    """Errors that began in one node and differ only in numbers and ids; and the first of them."""

    node: str
    service: str | None
    type: str
    message: str
    count: int
    trace_id: str
    run: str
    step: int


class Stats(Spend, frozen=True, kw_only=True):
    """What `stats` found.

    Attributes:
        latency: Of the runs that ended; None if none did.
        nodes: Every node but root flows, the largest share of the critical path first.
        between_steps_share: The rest of the critical path: root flows' own time.
        paths, errors: The commonest, at most 100 of each.
        notes: Why any figure is less than exact.
        models, callers: Usage by model, and by the node that made the call; the costliest first.
    """

    runs: int
    steps: int
    failed_runs: int
    cancelled_runs: int
    partial_runs: int
    latency: Latency | None
    nodes: tuple[NodeStats, ...]
    between_steps_share: float
    paths: tuple[PathStats, ...]
    errors: tuple[ErrorGroup, ...]
    notes: tuple[str, ...]
    models: tuple[SpendStats, ...]
    callers: tuple[SpendStats, ...]
    scores: tuple[ScoreStats, ...]


def stats(runs: Iterable[Run | State] | Run | State) -> Stats:
    """Time, failures, tokens and cost by node, with the commonest paths and errors.

    ``runs`` is read once, and no run is kept.
    """
    return stats_from(
        figures_of(Timeline(run), error_origins(run), calls_of(run)) for run in as_runs(runs)
    )


def stats_from(all_figures: Iterable[tuple[Shape, Figures]]) -> Stats:
    return stats_of_columns(in_columns(all_figures))


def stats_of_columns(batches: Iterable[FigureColumns]) -> Stats:
    totals = Totals()
    for batch in batches:
        totals.add(batch)
    return totals.result()


class NodeTotals:
    def __init__(self) -> None:
        self.durations = Durations()
        self.count = self.failures = self.timeouts = self.retries = 0
        self.total_ns = self.own_ns = self.critical_ns = 0.0

    def add(self, ended: NDArray[np.float64], sums: Sequence[float]) -> None:
        count, failures, timeouts, retries, total_ns, own_ns, critical_ns = sums
        self.durations.fresh.frombytes(ended.tobytes())
        self.count += int(count)
        self.failures += int(failures)
        self.timeouts += int(timeouts)
        self.retries += int(retries)
        self.total_ns += total_ns
        self.own_ns += own_ns
        self.critical_ns += critical_ns

    def result(self, key: NodeKey, all_ns: float, calls: list[Calls]) -> NodeStats:
        return NodeStats(
            *key,
            self.count,
            self.failures / self.count,
            self.timeouts / self.count,
            self.retries / self.count,
            self.durations.latency(),
            self.total_ns / 1e9,
            self.own_ns / 1e9,
            self.critical_ns / 1e9,
            self.critical_ns / all_ns,
            **structs.asdict(spend_of(calls)),
        )


class Totals:
    """Adds up runs a batch at a time, with their steps and calls as columns of numbers."""

    def __init__(self) -> None:
        self.runs = self.steps = self.failed = self.cancelled = self.partial = self.guessed = 0
        self.folded_steps = 0
        self.durations = Durations()
        self.nodes: dict[NodeKey, NodeTotals] = {ROOT_FLOW: NodeTotals()}
        self.calls: dict[CallKey, NDArray[np.float64]] = {}
        self.scores = ScoreTally()
        self.paths: Commonest[tuple[str, ...], tuple[int, str, str]] = Commonest()
        self.errors: Commonest[ErrorKey, tuple[int, str, str, int, str]] = Commonest()

    def add(self, batch: FigureColumns) -> None:
        self.runs += len(batch.run)
        self.failed += sum(batch.failed)
        self.cancelled += sum(batch.cancelled)
        self.partial += sum(batch.partial)
        self.guessed += sum(batch.guessed)
        self.durations.fresh.fromlist([ns for ns in batch.duration_ns if ns is not None])
        for scores in filter(None, batch.scores):
            self.scores.add(scores)
        for at in compress(range(len(batch.run)), batch.causes):
            for cause in batch.causes[at]:
                self.errors.add(cause.key, (*batch.example(at), cause.step, cause.message))
        shapes = {shape: number for number, shape in enumerate(dict.fromkeys(batch.shape))}
        shape_of = np.fromiter(map(shapes.__getitem__, batch.shape), np.intp)
        self._add_paths(batch, shape_of)
        self._add_steps(batch.steps, [shape.nodes for shape in shapes], shape_of)
        self._add_calls(batch.calls, [shape.calls for shape in shapes], shape_of)
        if self.steps - self.folded_steps > EXACT_VALUES:
            self._fold()

    def _fold(self) -> None:
        self.folded_steps = self.steps
        self.durations.fold()
        for node in self.nodes.values():
            node.durations.fold()

    def _add_paths(self, batch: FigureColumns, shape_of: NDArray[np.intp]) -> None:
        counts, starts = np.bincount(shape_of).tolist(), np.array(batch.start_ns, float)
        earliest = np.full(len(counts), np.inf)
        np.minimum.at(earliest, shape_of, starts)
        # Only a shape's earliest runs can be its example. The first of them counts for all.
        for at in np.flatnonzero(starts == earliest[shape_of]).tolist():
            self.paths.add(batch.shape[at].path, batch.example(at), counts[shape_of[at]])
            counts[shape_of[at]] = 0

    def _add_steps(
        self, packed: Sequence[bytes], shapes: list[tuple[NodeKey, ...]], shape_of: NDArray[np.intp]
    ) -> None:
        steps = np.frombuffer(b"".join(packed), STEP_COLUMNS)
        self.steps += len(steps)
        counts = np.array(list(map(len, packed))) // steps.itemsize
        kept = [[self._kept_node(key) for key in shape] for shape in shapes]
        keys, numbers = _renumbered(kept, np.repeat(shape_of, counts), steps["node"])
        flags, durations = steps["flags"].copy(), steps["duration"].astype(float)
        marked = np.flatnonzero(flags)  # few steps have any flag
        marks = [numbers[marked[flags[marked] & flag > 0]] for flag in (FAILED, TIMED_OUT, RETRIED)]
        tallies = [np.bincount(some, minlength=len(keys)) for some in (numbers, *marks)]
        times = [np.bincount(numbers, ns) for ns in (durations, steps["own"], steps["critical"])]
        sums = np.array([*tallies, *times]).T.tolist()
        if (flags[marked] & UNFINISHED).any():
            ended = flags & UNFINISHED == 0
            numbers, durations = numbers[ended], durations[ended]
        by_node = durations[np.argsort(numbers.astype(np.uint16), kind="stable")]
        ends = np.bincount(numbers, minlength=len(keys)).cumsum()
        for key, own, own_sums in zip(keys, np.split(by_node, ends[:-1]), sums, strict=True):
            self.nodes[key].add(own, own_sums)

    def _kept_node(self, key: NodeKey) -> NodeKey:
        if key not in self.nodes:
            key = _OTHERS if len(self.nodes) > MOST_GROUPS else key
            self.nodes.setdefault(key, NodeTotals())
        return key

    def _add_calls(
        self, packed: Sequence[bytes], shapes: list[tuple[CallKey, ...]], shape_of: NDArray[np.intp]
    ) -> None:
        amounts = np.frombuffer(b"".join(packed), "<f8").reshape(-1, AMOUNTS)
        counts = np.array(list(map(len, shapes)))[shape_of]
        places = np.arange(len(amounts)) - np.repeat(counts.cumsum() - counts, counts)
        keys, numbers = _renumbered(shapes, np.repeat(shape_of, counts), places)
        sums = np.array([np.bincount(numbers, column) for column in amounts.T]).T
        for key, own in zip(keys, sums, strict=True):
            if key not in self.calls and len(self.calls) >= MOST_GROUPS:
                key = (*_OTHERS, OTHER_NODES, key[-1])
            self.calls[key] = self.calls.get(key, 0) + own

    def result(self, scores: tuple[ScoreStats, ...] | None = None) -> Stats:
        """A database that has added up the scores itself gives them."""
        if self.folded_steps:
            self._fold()
        all_ns = sum(node.critical_ns for node in self.nodes.values()) or 1
        calls = [Calls(*key, *map(int, amounts)) for key, amounts in self.calls.items()]
        calls_by_node = defaultdict(list)
        for each in calls:
            calls_by_node[each.node, each.kind, each.service].append(each)
        nodes = [
            node.result(key, all_ns, calls_by_node[key])
            for key, node in self.nodes.items()
            if key != ROOT_FLOW
        ]
        nodes.sort(key=lambda n: (-n.critical_time, -n.own_time, n.node, n.kind, n.service or ""))
        spend = spend_of(calls)
        return Stats(
            runs=self.runs,
            steps=self.steps,
            failed_runs=self.failed,
            partial_runs=self.partial,
            latency=self.durations.latency(),
            nodes=tuple(nodes),
            between_steps_share=self.nodes[ROOT_FLOW].critical_ns / all_ns,
            paths=tuple(
                PathStats(path, count, count / self.runs, trace_id, run)
                for path, count, (_, trace_id, run) in self.paths.top()
            ),
            errors=tuple(
                ErrorGroup(*cause[:3], message, count, trace_id, run, step)
                for cause, count, (_, trace_id, run, step, message) in self.errors.top()
            ),
            notes=(
                *self._notes(),
                *cost_notes(spend.cost_estimated, spend.unpriced_models, spend.unreported_models),
            ),
            cancelled_runs=self.cancelled,
            models=_spend_by((each.model or UNNAMED_MODEL, each) for each in calls),
            callers=_spend_by((each.caller, each) for each in calls),
            scores=self.scores.result() if scores is None else scores,
            **structs.asdict(spend),
        )

    def _notes(self) -> Iterator[str]:
        if self.partial:
            yield f"Partial runs: {self.partial:,} of {self.runs:,}. Lost steps are not counted."
        if self.guessed:
            yield guessed_order_note(self.guessed, self.runs)
        if self.folded_steps:
            yield f"Over {EXACT_VALUES:,} steps: percentiles are within 0.1%."
        if _OTHERS in self.nodes:
            yield f"Names after the first {MOST_GROUPS:,} are counted as {OTHER_NODES}."
        for name, groups in (("paths", self.paths), ("errors", self.errors)):
            if groups.forgot:
                yield f"Over {MOST_GROUPS:,} different {name}: the counts of rare ones are too low."


def _renumbered(
    shapes: Sequence[Sequence[Any]], shape_of: NDArray[np.intp], places: NDArray[Any]
) -> tuple[list[Any], NDArray[np.intp]]:
    """Rows name a key by its place in their run's shape. Gives all keys, and places among those."""
    keys: dict[Any, int] = {}
    table = np.array([keys.setdefault(key, len(keys)) for shape in shapes for key in shape], int)
    starts = np.array([0, *accumulate(map(len, shapes))])
    return list(keys), table[starts[shape_of] + places]


def _spend_by(named_calls: Iterable[tuple[str, Calls]]) -> tuple[SpendStats, ...]:
    groups = defaultdict(list)
    for name, calls in named_calls:
        groups[name].append(calls)
    rows = [SpendStats(name, **structs.asdict(spend_of(own))) for name, own in groups.items()]
    return tuple(sorted(rows, key=lambda row: (-row.cost_usd, -row.tokens, row.name)))
