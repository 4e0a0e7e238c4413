"""Guesses what ran because of what from timing alone, for spans that do not say."""

from heapq import heappop, heappush

MAX_CAUSES = 32
# Clocks disagree a little, so a sibling may seem to start before its cause has ended. The overlap
# must be small beside the parent (CRISP's rule), and beside each of the two: or else short
# parallel calls in a long parent would read as a sequence.
PARENT_SHARE = 0.01
SIBLING_SHARE = 0.1

Timing = tuple[int, int, int | None]
"""A step's id, start and end."""


def infer_causes(siblings: list[Timing], parent_ns: int) -> dict[int, tuple[int, ...]]:
    """For siblings in start order: those that ended before each began, with none in between."""
    most_ns = int(parent_ns * PARENT_SHARE)
    causes: dict[int, tuple[int, ...]] = {}
    running: list[tuple[int, int, int, int]] = []
    latest: list[tuple[int, int, int, int]] = []  # ended, and followed by none that has ended
    for step_id, start_ns, end_ns in siblings:
        while running and running[0][0] <= start_ns:
            ended = heappop(running)
            began_ns = ended[2]
            latest = [other for other in latest[1 - MAX_CAUSES :] if other[0] > began_ns]
            latest.append(ended)
        allowed_ns = start_ns
        if end_ns is not None:
            leeway_ns = min(most_ns, int((end_ns - start_ns) * SIBLING_SHARE))
            allowed_ns += leeway_ns
            heappush(running, (end_ns - leeway_ns, step_id, start_ns, end_ns))
        if found := [cause for _, cause, _, ended_ns in latest if ended_ns <= allowed_ns]:
            found.sort()
            causes[step_id] = tuple(found)
    return causes
