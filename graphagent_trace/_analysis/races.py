"""Races: steps that use one key, when nothing decides which of them goes first."""

import warnings
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import accumulate

from msgspec import Struct

from graphagent import State

from .._model.assembly import as_run
from .._model.index import RunIndex
from .._model.run import Run, Step
from .timing.happened_before import results_awaited, unordered_masks
from .timing.ordering import Unordered, lay_out
from .timing.timeline import is_watched

MOST_NODES_NAMED = 20
MOST_STEPS_WITH_WAITS = 20_000  # following waits takes a bit for each pair of steps

_Row = list[tuple[Step, Unordered | None]]
_Conflicts = tuple[tuple[int, int] | None, set[int]]
"""One unordered pair of step ids, and every place that is in any such pair."""
_CONFLICTS = {
    "write-write": [("set", "set"), ("set", "update"), ("update", "set")],
    "read-write": [("read", "set"), ("set", "read"), ("read", "update"), ("update", "read")],
}


class Race(Struct, frozen=True):
    """All of a run's conflicts of one kind over one key.

    Attributes:
        kind: ``"write-write"`` or ``"read-write"``.
        nodes: The names of the steps involved, sorted; the first 20 if there are more.
        count: How many steps are in at least one such conflict.
        example: The ids of two steps that conflict. If one is the reader, it is the first.
    """

    key: str
    kind: str
    nodes: tuple[str, ...]
    count: int
    example: tuple[int, int]


def races(run: Run | State) -> list[Race]:
    """The conflicts between steps that the causal graph leaves unordered, sorted by key.

    Timing plays no part. A step is ordered with its ancestors, the items of a Map with
    concurrency 1 with each other, and so are steps that one task opened one after another.
    A round, or a wait for a result, orders steps too; a lock or any other limit does not.
    Atomic updates don't conflict with each other. Steps lost from a partial run may hide a race,
    or be what ordered two others.

    Raises:
        ValueError: The run was recorded without tracking keys, so it can't tell.
    """
    run = as_run(run)
    users = {step.id for step in run.steps if step.reads or step.writes}
    if not users and all(step.task is None for step in run.steps):
        raise ValueError(
            "keys were not tracked: use State(track_keys=True) or `graphagent run --track-keys`"
        )
    row, conflicts = _row_of(RunIndex(run), users)
    places: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, step in enumerate(row):
        for key in step.reads:
            places[key]["read"].append(place)
        updated = set(step.updates)
        for key in step.writes:
            places[key]["update" if key in updated else "set"].append(place)

    found = []
    for key, uses in sorted(places.items()):
        for kind, pairs in _CONFLICTS.items():
            involved: set[int] = set()
            example = None
            for earlier, later in pairs:
                if earlier in uses and later in uses:
                    pair, more = conflicts(uses[earlier], uses[later])
                    example = example or (pair[::-1] if pair and later == "read" else pair)
                    involved |= more
            if example:
                nodes = sorted({row[place].node for place in involved})[:MOST_NODES_NAMED]
                found.append(Race(key, kind, tuple(nodes), len(involved), example))
    return found


def _row_of(
    index: RunIndex, users: set[int]
) -> tuple[list[Step], Callable[[list[int], list[int]], _Conflicts]]:
    """The steps that use keys, and a function that finds conflicts between two lists of places."""
    steps = index.run.steps
    if any(is_watched(step, index.run) for step in steps):
        if len(users) <= MOST_STEPS_WITH_WAITS:
            masks = unordered_masks(index, users)
            return [step for step, _ in masks], partial(_conflicts_in_masks, masks)
        awaited = ((index.steps.get(w.step or 0), s) for s in steps for w in results_awaited(s))
        if any(other and other.parent != step.id for other, step in awaited):
            warnings.warn(
                f"over {MOST_STEPS_WITH_WAITS:,} steps of run {index.run.id} use keys, so its "
                "waits are not followed, and some of its races may be false",
                stacklevel=3,
            )
    row = lay_out(index, users)
    return [step for step, _ in row], partial(_conflicts_in_stretches, row)


def _conflicts_in_masks(
    row: list[tuple[Step, int]], earlier: list[int], later: list[int]
) -> _Conflicts:
    example, involved, met = None, set(), 0
    wanted = sum(1 << place for place in earlier)
    for place in later:
        if others := row[place][1] & wanted:
            example = example or (row[others.bit_length() - 1][0].id, row[place][0].id)
            involved.add(place)
            met |= others
    return example, involved | {place for place in earlier if met >> place & 1}


def _conflicts_in_stretches(row: _Row, earlier: list[int], later: list[int]) -> _Conflicts:
    example = None
    involved = set()
    edges = [0] * (len(earlier) + 1)  # +1 where a range of `earlier` opens, and -1 where it closes
    # Steps share the tails of their lists of gaps, so each gap is looked at once.
    leads_to_conflict: dict[int, bool] = {}
    for place in later:
        gap, unseen = row[place][1], []
        while gap is not None and gap.stop > earlier[0] and id(gap) not in leads_to_conflict:
            unseen.append(gap)
            gap = gap.rest  # further back along the row
        found = leads_to_conflict.get(id(gap), False)
        for gap in reversed(unseen):
            first, stop = bisect_left(earlier, gap.start), bisect_left(earlier, gap.stop)
            if first < stop:
                found = True
                example = example or (row[earlier[first]][0].id, row[place][0].id)
                edges[first] += 1
                edges[stop] -= 1
            leads_to_conflict[id(gap)] = found
        if found:
            involved.add(place)
    depths = zip(earlier, accumulate(edges), strict=False)
    return example, involved | {place for place, depth in depths if depth}
