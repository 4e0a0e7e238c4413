"""How a step's children shared its time, and whether a change in that is the step's own doing."""

from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from ..._model.index import RunIndex

_LEAST_RATIO = 1.1


class Overlap(NamedTuple):
    """Of one step's children.

    Attributes:
        parallelism: How many ran at once, on average, while any did.
        busy: The seconds in which any ran.
        one_of_each: The seconds that a child took, summed over their names.
        width: The most that ran at once.
        turns: How many there were, over ``width``.
    """

    parallelism: float
    busy: float
    one_of_each: float
    width: float
    turns: float


def overlap_of(index: RunIndex, step_id: int, own_ns: int) -> Overlap | None:
    """None unless at least two children took time."""
    first, last = index.steps[step_id].start_ns, index.ends[step_id]
    events: list[tuple[int, int]] = []
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for child in index.children[step_id]:
        start, end = max(child.start_ns, first), min(index.ends[child.id], last)
        if start < end:
            events += (start, 1), (end, -1)
            by_name[child.node].append(end - start)
    count, busy_ns = len(events) // 2, last - first - own_ns
    if count < 2 or busy_ns <= 0:
        return None
    width = max(accumulate(change for _, change in sorted(events)))
    all_ns = sum(map(sum, by_name.values()))
    each_ns = sum(sum(times) / len(times) for times in by_name.values())
    return Overlap(all_ns / busy_ns, busy_ns / 1e9, each_ns / 1e9, width, count / width)


def seconds_lost(wide: Overlap, narrow: Overlap) -> float:
    """How much longer ``narrow`` was busy than its children's number and durations explain."""
    # A slow child, or fewer children, also lower parallelism, but make no others wait their turn.
    if wide.width < narrow.width * _LEAST_RATIO or narrow.turns < wide.turns * _LEAST_RATIO:
        return 0
    slower_children = max(narrow.one_of_each - wide.one_of_each, 0) * narrow.turns
    return narrow.busy - wide.busy - slower_children
