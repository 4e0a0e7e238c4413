"""Makes a tree of one trace's spans, whatever is wrong with them, and says what it repaired."""

from bisect import bisect_left
from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

from .._schema.raw_span import RawSpan

Faults = defaultdict[str, int]


class SpanTree(NamedTuple):
    """Spans in start order, except that none precedes its parent.

    Attributes:
        spans: The first is None if the trace has no single root.
        parents: Positions in ``spans``; None for the root.
        faults: How many spans needed each repair.
    """

    spans: list[RawSpan | None]
    parents: list[int | None]
    faults: Faults


REPEATED = "{} given more than once, and read once"
SHARED_ID = "{} with the id of another span; each is kept"
BACKWARDS = "{} with an end before the start, read as taking no time"
ENDLESS = "{} with no end"
ORPHAN = "{} whose parent is missing, placed at the top of the run"
CYCLE = "{} in a cycle of parents, moved to the top of the run"
ROOTS = "{} with no parent, placed under a stand-in root"
EARLY = "{} starting before the parent, as when clocks disagree; times are as given"
LATE = "{} ending after the parent; times are as given"


def build_tree(given: list[RawSpan]) -> SpanTree:
    faults: Faults = defaultdict(int)
    spans = _distinct(given, faults)
    parents = _find_parents(spans, faults)
    roots = [index for index, span in enumerate(spans) if span.parent_id is None]
    _cut_cycles(parents, faults)
    _count_overhangs(spans, parents, faults)
    tops = [index for index, parent in enumerate(parents) if parent is None]
    candidates = roots or tops
    if len(roots) > 1:
        faults[ROOTS] = len(roots)
    order, new_parents = _order(parents, candidates[0] if len(candidates) == 1 else None)
    return SpanTree([None if i is None else spans[i] for i in order], new_parents, faults)


def repair_notes(faults: Faults) -> list[str]:
    return [
        fault.format("1 span" if count == 1 else f"{count:,} spans")
        for fault, count in faults.items()
        if count
    ]


def lacks_spans(faults: Faults) -> bool:
    return any(map(faults.get, (ENDLESS, ORPHAN, CYCLE, ROOTS)))


def _distinct(given: list[RawSpan], faults: Faults) -> list[RawSpan]:
    """Each span once, in an order that does not depend on the files'."""
    for span in given:
        if span.end_ns is None:
            faults[ENDLESS] += 1
        elif span.end_ns < span.start_ns:
            faults[BACKWARDS] += 1
            span.end_ns = span.start_ns
    distinct: list[RawSpan] = []
    positions: dict[tuple[str | None, ...], int] = {}
    for span in sorted(given, key=_start_order):
        key = (span.span_id, span.parent_id, span.name, span.service)
        at = positions.get(key)
        # Jaeger cuts a copy's times to the microsecond, and the console exporter rounds them.
        if at is None or span.start_ns - distinct[at].start_ns >= 1000:
            positions[key] = len(distinct)
            distinct.append(span)
        else:
            distinct[at] = max(span, distinct[at], key=_exactness)
    faults[REPEATED] = len(given) - len(distinct)
    return sorted(distinct, key=_start_order) if faults[REPEATED] else distinct


def _start_order(span: RawSpan) -> tuple[int, int, str, str]:
    return span.start_ns, span.end_ns or 0, span.span_id, span.name


def _exactness(span: RawSpan) -> tuple[bool, bool]:
    return span.end_ns is not None, span.start_ns % 1000 != 0


def _find_parents(spans: list[RawSpan], faults: Faults) -> list[int | None]:
    holders: dict[str | None, list[int]] = {}
    for index, span in enumerate(spans):
        holders.setdefault(span.span_id, []).append(index)
    faults[SHARED_ID] = len(spans) - len(holders)
    parents: list[int | None] = []
    for index, span in enumerate(spans):
        found = holders.get(span.parent_id)
        if found is None:
            faults[ORPHAN] += span.parent_id is not None
            parents.append(None)
        elif len(found) == 1:
            parents.append(found[0])
        else:  # the last of that id to have started before it
            parents.append(found[max(bisect_left(found, index) - 1, 0)])
    return parents


def _cut_cycles(parents: list[int | None], faults: Faults) -> None:
    """Take its parent from the earliest span of each cycle."""
    reached_from: dict[int, int] = {}
    for start in range(len(parents)):
        index: int | None = start
        path = []
        while index is not None and index not in reached_from:
            reached_from[index] = start
            path.append(index)
            index = parents[index]
        if index is not None and reached_from[index] == start and path:
            parents[min(path[path.index(index) :])] = None
            faults[CYCLE] += 1


def _count_overhangs(spans: list[RawSpan], parents: list[int | None], faults: Faults) -> None:
    for span, index in zip(spans, parents, strict=True):
        if index is not None:
            parent = spans[index]
            if span.start_ns < parent.start_ns:
                faults[EARLY] += 1
            if parent.end_ns is not None and (span.end_ns or 0) > parent.end_ns:
                faults[LATE] += 1


def _order(
    parents: list[int | None], root: int | None
) -> tuple[list[int | None], list[int | None]]:
    """The spans' old positions in their new order, and their parents' new positions."""
    children: dict[int | None, list[int]] = {}
    for index, parent in enumerate(parents):
        if index != root:
            children.setdefault(root if parent is None else parent, []).append(index)
    order: list[int | None] = [root]
    new_parents: list[int | None] = [None]
    ready = [(child, 0) for child in children.get(root, ())]  # sorted, and so a heap
    while ready:
        index, new_parent = heappop(ready)
        for child in children.get(index, ()):
            heappush(ready, (child, len(order)))
        order.append(index)
        new_parents.append(new_parent)
    return order, new_parents
