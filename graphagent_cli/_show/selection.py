"""Chooses the steps to show, when a run has more than a person would read."""

from heapq import nlargest

from graphagent_trace import Step
from graphagent_trace._analysis import RunView, map_items

MOST_ROWS = 100
LARGE_MAP = 8
FEW = 10


def telling_steps(view: RunView) -> set[int]:
    """All steps but the items of large Maps or, of a long run, a sample; and those in trouble."""
    plain: list[Step] = []
    slowest_items = []
    folded_below = None
    for step, depth in view.outline():
        if folded_below is not None and depth > folded_below:
            continue
        plain.append(step)
        folded_below = depth if (map_items(step) or 0) > LARGE_MAP else None
        if folded_below is not None:
            slowest_items += _longest(view.children.get(step.id, []), 1)

    if len(plain) > MOST_ROWS:
        first_by_name = list({step.node: step for step in reversed(plain)}.values())
        one_of_each = first_by_name if len(first_by_name) <= MOST_ROWS // 2 else []
        plain = [*plain[: 2 * FEW], *plain[-FEW:], *_longest(plain, FEW), *one_of_each]

    failed = [step for step in view.run.steps if step.failed]
    origin = [] if view.origin is None else [view.origin]
    chosen = [*plain, *_longest(slowest_items, FEW), *failed[:FEW], *origin]
    chosen += view.in_flight[:FEW]
    return {shown.id for step in chosen for shown in (step, *view.ancestors(step, FEW))}


def _longest(steps: list[Step], count: int) -> list[Step]:
    return nlargest(count, steps, key=lambda step: step.duration or 0)
