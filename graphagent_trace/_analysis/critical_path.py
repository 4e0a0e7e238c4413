"""The critical path: the steps that a run was waiting for, moment by moment."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from graphagent import State

from .._assembly import as_run
from .._run import Run, Step


class Segment(NamedTuple):
    """A stretch of time in which the run was waiting for ``step`` itself."""

    step: Step
    start_ns: int
    end_ns: int


class Tree:
    """A run's steps by id and by parent, and an end for each."""

    def __init__(self, run: Run) -> None:
        self.steps = {step.id: step for step in run.steps}
        self.children: dict[int, list[Step]] = {}
        for step in run.steps[1:]:
            # A step whose parent was lost certainly ran inside the root.
            parent = step.parent if step.parent in self.steps else 0
            self.children.setdefault(parent or 0, []).append(step)
        self.ends = {step.id: step.end_ns for step in run.steps if step.end_ns is not None}
        if len(self.ends) < len(self.steps):
            # An unfinished step lasted at least until the run was last heard of.
            times = [step.end_ns or step.start_ns for step in run.steps]
            last_ns = max(times + [log.time_ns for log in run.logs])
            self.ends = dict.fromkeys(self.steps, last_ns) | self.ends

    def causes(self, step: Step) -> list[Step]:
        """The siblings in ``step.after`` that the run holds."""
        found = (self.steps.get(cause) for cause in step.after)
        return [cause for cause in found if cause is not None and cause.parent == step.parent]


def critical_path(run: Run | State) -> list[Segment]:
    """Segments, in time order, that tile the root's duration.

    The path follows ``after`` back from the end, and descends into children. Time that no
    child covers is the parent's. Children are clipped to their parent.
    """
    run = as_run(run)
    tree = Tree(run)
    path: list[Segment] = []
    walks = [_walk_back(tree, run.root, run.root.start_ns, tree.ends[run.root.id])]
    while walks:  # a stack of generators, since runs can nest deeper than Python recurses
        for segment, is_own in walks[-1]:
            if not is_own and segment.step.id in tree.children:
                walks.append(_walk_back(tree, *segment))
                break
            path.append(segment)
        else:
            walks.pop()
    path.reverse()
    return path


def _walk_back(
    tree: Tree, parent: Step, start_ns: int, end_ns: int
) -> Iterator[tuple[Segment, bool]]:
    """Split a window, latest first, into the parent's own time (True) and its children's."""
    ends = tree.ends

    def finish(step: Step) -> tuple[int, int]:
        return ends[step.id], step.id

    inside = [
        child
        for child in tree.children.get(parent.id, ())
        if child.start_ns < end_ns and ends[child.id] > start_ns
    ]
    inside.sort(key=finish)
    cursor = end_ns
    child = inside[-1] if inside else None
    while child is not None and cursor > start_ns:
        child_end = max(min(ends[child.id], cursor), start_ns)
        child_start = min(max(child.start_ns, start_ns), child_end)
        if child_end < cursor:
            yield Segment(parent, child_end, cursor), True
        if child_start < child_end:
            yield Segment(child, child_start, child_end), False
        cursor = child_start
        if causes := tree.causes(child):
            child = causes[0] if len(causes) == 1 else max(causes, key=finish)
        elif _starts_at_once(parent) and not child.after:
            break
        else:
            # Users' code, or a Map's limit, held this child back: take what ended just before.
            earlier = bisect_right(inside, (cursor, child.id - 1), key=finish)
            child = inside[earlier - 1] if earlier else None
    if cursor > start_ns or start_ns == end_ns:
        yield Segment(parent, start_ns, cursor), True


def _starts_at_once(parent: Step) -> bool:
    """Whether the children that have no cause were all let go when the parent began."""
    limit, items = parent.attributes.get("map.concurrency"), parent.attributes.get("map.items")
    if isinstance(limit, int) and isinstance(items, int):
        return items <= limit
    return parent.kind == "flow"
