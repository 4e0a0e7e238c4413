"""Which steps the causal graph leaves unordered, without looking at every pair.

Steps are laid in a row, each subtree in one piece. Siblings follow their causes, with each
branch kept together. What is unordered with a step then falls in a few stretches of the row.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from graphagent._adapting import MAP_CONCURRENCY

from ..._model.index import RunIndex
from ..._model.run import Step

_Range = tuple[int, int]


class Unordered(NamedTuple):
    """A stretch of the row, ``start`` to before ``stop``, in a list that steps share."""

    start: int
    stop: int
    rest: "Unordered | None"


def lay_out(index: RunIndex, chosen: Collection[int]) -> list[tuple[Step, Unordered | None]]:
    """The row of the chosen steps, each with the earlier places that are unordered with it."""
    sizes = Counter(chosen)
    for parent, children in reversed(index.children.items()):
        sizes[parent] += sum(sizes[child.id] for child in children)
    firsts = {0: 0}
    unordered: dict[int, Unordered | None] = {0: None}
    for parent, children in index.children.items():
        if not sizes[parent]:
            continue
        causes = sibling_order(index, index.steps[parent], children)
        through: dict[int, list[_Range]] = {}  # a child, and all that is ordered before it
        place = firsts[parent]
        for child in _branch_by_branch(causes):
            past = _merged(stretch for cause in causes[child] for stretch in through[cause])
            gaps, reached = unordered[parent], firsts[parent]
            for start, stop in (*past, (place, place)):
                if start > reached:
                    gaps = Unordered(reached, start, gaps)
                reached = stop
            firsts[child], unordered[child] = place, gaps
            through[child] = [*past, (place, place + sizes[child])] if sizes[child] else past
            place += sizes[child]
    # A step lies after its own children.
    row = sorted(chosen, key=lambda step_id: firsts[step_id] + sizes[step_id])
    return [(index.steps[step_id], unordered[step_id]) for step_id in row]


def sibling_order(index: RunIndex, parent: Step, children: list[Step]) -> dict[int, list[int]]:
    """What is ordered directly before each child: its ``after``, its round, and program order.

    The end of a round has an entry too, under a negative number.
    """
    one_at_a_time = parent.attributes.get(MAP_CONCURRENCY) == 1
    causes: dict[int, list[int]] = {}
    rounds: dict[int, list[int]] = {}
    latest_in_task: dict[str | None, list[int]] = {}
    for child in children:
        causes[child.id] = [cause.id for cause in index.causes(child)]
        if child.round is not None:
            rounds.setdefault(child.round, []).append(child.id)
        if one_at_a_time or child.task is not None:
            latest = latest_in_task.setdefault(None if one_at_a_time else child.task, [])
            ended = [other for other in latest if index.ends[other] <= child.start_ns]
            causes[child.id] += ended
            # Those that a later step of the task has outlived are reached through that one.
            implied = {cause for other in ended for cause in causes[other]}
            latest[:] = [*(other for other in latest if other not in implied), child.id]
    for earlier, later in pairwise(sorted(rounds)):
        if rounds[earlier][-1] < rounds[later][0]:  # always so, unless the record is damaged
            causes[-rounds[later][0]] = rounds[earlier]
            for member in rounds[later]:
                causes[member].append(-rounds[later][0])
    return causes


def _branch_by_branch(causes: dict[int, list[int]]) -> Iterator[int]:
    """A topological order that follows each branch as far as it can."""
    followers: dict[int, list[int]] = {child: [] for child in causes}
    for child, earlier in causes.items():
        for cause in earlier:
            followers[cause].append(child)
    waiting = {child: len(earlier) for child, earlier in causes.items()}
    ready = [child for child in reversed(causes) if not waiting[child]]
    while ready:
        child = ready.pop()
        yield child
        for follower in reversed(followers[child]):
            waiting[follower] -= 1
            if not waiting[follower]:
                ready.append(follower)


def _merged(stretches: Iterable[_Range]) -> list[_Range]:
    merged: list[_Range] = []
    for start, stop in sorted(stretches):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], stop))
        else:
            merged.append((start, stop))
    return merged
