"""Which run goes where. The plan depends on the runs alone, not on the order they came in."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphagent_trace._learning import joined_traces

from .manifest import SPLITS
from .spool import Index

STEPS_PER_PART = 50_000


class Part(NamedTuple):
    """The runs of one file of each table."""

    split: str
    number: int
    first_run: int
    entries: Index


class Plan(NamedTuple):
    parts: list[Part]
    duplicates: int
    early_runs: int


class TooFewTraces(Exception):
    """Its argument is the number of traces, with those of one group counted as one."""


def make_plan(index: Index, val: float, test: float) -> Plan:
    """Orders runs by start, drops repeats, and cuts them into splits, and those into parts."""
    rows = _distinct_in_time_order(index)
    splits, cuts = _assign_splits(_groups(index["trace"][rows], index["group"][rows]), val, test)
    parts = []
    first_run = early_runs = 0
    for number, split in enumerate(SPLITS):
        members = np.flatnonzero(splits == number)
        early_runs += int(np.count_nonzero(members <= cuts[number]))
        entries = index[rows[members]]
        filled = (np.cumsum(entries["steps"], dtype=np.int64) - 1) // STEPS_PER_PART
        for n, piece in enumerate(np.split(entries, np.flatnonzero(np.diff(filled)) + 1)):
            parts.append(Part(split, n, first_run, piece))
            first_run += len(piece)
    return Plan(parts, len(index) - len(rows), early_runs)


def _distinct_in_time_order(index: Index) -> NDArray[np.intp]:
    identity = ("start_ns", "trace", "run")
    rows = np.lexsort([index[key] for key in ("content", *reversed(identity))])
    is_new = np.arange(len(rows)) == 0
    for key in identity:
        column = index[key][rows]
        is_new[1:] |= column[1:] != column[:-1]
    return np.compress(is_new, rows)


def _groups(traces: NDArray[np.uint64], values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each run, the one trace that stands for all those that the tag's values link to it."""
    tagged = np.flatnonzero(values)
    if not tagged.size:
        return traces
    leaders = joined_traces(zip(traces[tagged].tolist(), values[tagged].tolist(), strict=True))
    return np.fromiter((leaders.get(trace, trace) for trace in map(int, traces)), np.uint64)


def _assign_splits(
    traces: NDArray[np.uint64], val: float, test: float
) -> tuple[NDArray[np.int8], tuple[int, int, int]]:
    """Each run's split, and for each split the position of the last run of the one before.

    A trace goes where its last run falls, so that train holds nothing from a later period.
    """
    _, from_end, trace_of = np.unique(traces[::-1], return_index=True, return_inverse=True)
    count = len(from_end)
    if count < len(SPLITS):
        raise TooFewTraces(count)
    lasts = len(traces) - 1 - from_end
    by_time = np.argsort(lasts)
    runs_so_far = np.cumsum(np.bincount(trace_of)[by_time])

    def traces_within(share: float) -> int:
        return int(np.searchsorted(runs_so_far, round(share * len(traces)), "right"))

    val_from = min(max(traces_within(1 - val - test), 1), count - 2)
    test_from = min(max(traces_within(1 - test), val_from + 1), count - 1)
    splits = np.zeros(count, np.int8)
    splits[by_time[val_from:]] = 1
    splits[by_time[test_from:]] = 2
    cuts = -1, int(lasts[by_time[val_from - 1]]), int(lasts[by_time[test_from - 1]])
    return splits[trace_of[::-1]], cuts
