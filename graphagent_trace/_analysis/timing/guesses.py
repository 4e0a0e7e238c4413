"""What timing suggests about waiting, where the record does not say."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import accumulate, pairwise

from ..._model.index import RunIndex
from ..._model.run import Step, Wait

EVENT_LOOP = "event loop"
"""The ``resource`` of a wait for a step that held the loop."""

LEAST_BLOCKING_SECONDS = 0.005
PROMPT_NS = 5_000_000
"""What happens within this long of something else is taken to be a reaction to it."""

_MOST_LOOKED_AT = 32  # keeps each search short, and so the whole linear
_LISTENING = re.compile(
    r"(?:^|[ ._/:])(?:receive|recv|dequeue|poll|listen|listener|subscribe|heartbeat|keepalive)"
    r"(?:_\w+)?$",
    re.IGNORECASE,
)


def was_cancelled(step: Step) -> bool:
    """Other systems record a cancellation as an error."""
    if step.status == "ERR" and step.error:
        return step.error.get("type", "").endswith("CancelledError")
    return step.status == "CANCELLED"


def outlasts(child: Step, parent: Step, end_ns: int, parent_end_ns: int) -> bool:
    """Whether a child that ends after its parent really does, rather than by a clock's error."""
    if child.waits is not None:
        return True
    one_clock = child.service == parent.service
    by_message = child.attributes.get("span.kind") in ("producer", "consumer")
    clearly = end_ns - parent_end_ns > (end_ns - child.start_ns) * 0.02
    return child.kind == "step" and (one_clock or by_message) and clearly


def race_winners(parent: Step, children: list[Step], ends: Mapping[int, int]) -> dict[int, int]:
    """For each child that was cancelled because a sibling had ended, the id of that sibling."""
    cancelled = [child for child in children if child.status != "OK" and was_cancelled(child)]
    if not cancelled or parent.status == "TIMEOUT" or was_cancelled(parent):
        return {}
    finished = sorted((ends[c.id], c.id, c) for c in children if not was_cancelled(c))
    last_start = max(child.start_ns for child in children)
    winners = {}
    for loser in cancelled:
        end = ends[loser.id]
        if place := bisect_left(finished, (end + 1,)):
            won, _, winner = finished[place - 1]
            if parent.failed and end > last_start:
                # Unless a sibling raised, it is likely that a timeout ended both it and its parent.
                because = winner.failed or end - won <= PROMPT_NS
            else:
                promptly = end - won <= max(PROMPT_NS, (end - loser.start_ns) * 0.2)
                because = promptly or (end >= ends[parent.id] and loser.waits is None)
            if loser.start_ns <= won and winner.start_ns < end and because:
                winners[loser.id] = winner.id
    return winners


class Guesses:
    """The guesses that look beyond one step's children."""

    def __init__(self, index: RunIndex) -> None:
        self._index = index
        self._listeners: set[int] = set()

    def listeners(self, parent: Step, children: list[Step]) -> set[int]:
        """The spans that only stayed open while their siblings did the work."""
        index = self._index
        whole = index.ends[parent.id] - parent.start_ns
        named, spanning = [], []
        for child in children:
            if child.kind == "step" and child.waits is None and child.id not in index.children:
                if _LISTENING.search(child.node[-60:]):
                    named.append(child)
                elif index.ends[child.id] - child.start_ns >= whole * 0.95:
                    spanning.append(child)
        if not named and not spanning:
            return set()
        suspects = {child.id for child in (*named, *spanning)}
        work = [child for child in children if child.id not in suspects]
        busy_until = _busy_time([(child.start_ns, self._reach[child.id]) for child in work])

        def covered(child: Step, share: float, *, last: float = 1) -> bool:
            end = index.ends[child.id]
            length = (end - child.start_ns) * last
            return busy_until(end) - busy_until(end - round(length)) > length * share

        found = {child.id for child in named if covered(child, 0.5)}
        if len(work) > 1 or any(child.id in index.children for child in work):
            found |= {c.id for c in spanning if covered(c, 0.9) and covered(c, 0, last=0.02)}
        self._listeners |= found
        return found

    def last_to_end_inside(self, parent: int, since_ns: int, until_ns: int) -> int | None:
        """The step, at any depth inside ``parent``, that ended last between the two times."""
        index = self._index
        stop = bisect_left(self._by_end, (until_ns + 1,))
        for end, step_id in reversed(self._by_end[max(stop - _MOST_LOOKED_AT, 0) : stop]):
            if end <= since_ns:
                break
            step = outer = index.steps[step_id]
            for _ in range(_MOST_LOOKED_AT):
                if outer.id > parent:
                    outer = index.steps[index.parent_id(outer)]
            did_work = step_id not in self._listeners and not was_cancelled(step)
            if outer.id == parent != step_id and did_work and step.start_ns < until_ns:
                return step_id
        return None

    @cached_property
    def _by_end(self) -> list[tuple[int, int]]:
        return sorted((end, step_id) for step_id, end in self._index.ends.items())

    @cached_property
    def _reach(self) -> dict[int, int]:
        """When each step, and all that it started, had ended."""
        index = self._index
        reach = dict(index.ends)
        for step in reversed(index.run.steps):
            parent = index.parent_id(step)
            reach[parent] = max(reach[parent], reach[step.id])
        return reach


def _busy_time(intervals: list[tuple[int, int]]) -> Callable[[int], int]:
    """A function that gives how much of the time up to a moment the intervals cover."""
    starts: list[int] = []
    ends: list[int] = []
    for start, end in sorted(intervals):
        if ends and start <= ends[-1]:
            ends[-1] = max(ends[-1], end)
        else:
            starts.append(start)
            ends.append(end)
    totals = list(accumulate(end - start for start, end in zip(starts, ends, strict=True)))

    def until(time_ns: int) -> int:
        begun = bisect_right(starts, time_ns)
        return totals[begun - 1] - max(ends[begun - 1] - time_ns, 0) if begun else 0

    return until


def held_up_by_blocking(
    index: RunIndex, blockers: list[Step], waits: Mapping[int, list[Wait]]
) -> Iterator[tuple[int, Wait]]:
    """Steps that began or ended just as a block of the loop did, with no wait to explain it.

    When each was ready is unknown. It is taken to have been ready when the block began.
    """
    on_loop = [step for step in index.run.steps if step.blocking is not None]
    moments = sorted((t, step.id) for step in on_loop for t in (step.start_ns, index.ends[step.id]))
    spell: list[tuple[int, int, int]] = []  # blocks that followed each other with no break
    for end, start, blocker in sorted(_blocks(index, blockers, [t for t, _ in moments])):
        if not spell or start - spell[-1][1] > PROMPT_NS:
            spell = []
        spell = [*spell[-_MOST_LOOKED_AT:], (start, end, blocker)]
        first = bisect_left(moments, (end,))
        for time_ns, step_id in moments[first : bisect_left(moments, (end + PROMPT_NS,))]:
            step = index.steps[step_id]
            if time_ns == step.start_ns:
                parent = index.steps[index.parent_id(step)]
                since = max([parent.start_ns, *(index.ends[c.id] for c in index.causes(step))])
                free = parent.id != blocker and step.round is None
            else:
                since, free = step.start_ns, step_id not in index.children
            explained = any(start < w.end_ns <= time_ns for w in waits.get(step_id, ()))
            if free and step_id != blocker and since < end - PROMPT_NS / 2 and not explained:
                for began, ended, holder in spell:
                    one_loop = index.steps[holder].service == step.service
                    if since < ended and holder != step_id and one_loop:
                        yield (
                            step_id,
                            Wait(holder, "limit", max(began, since), ended, EVENT_LOOP, 1),
                        )


def _blocks(
    index: RunIndex, blockers: list[Step], moments: list[int]
) -> Iterator[tuple[int, int, int]]:
    """The end and start of each block, and its step: a silence about as long as its blocking."""
    silences = [(b, a) for a, b in pairwise(moments) if b - a >= LEAST_BLOCKING_SECONDS * 1e9]
    for step in blockers:
        held_ns = round((step.blocking or 0) * 1e9)
        stop = bisect_left(silences, (index.ends[step.id] + 1,))
        for end, start in silences[max(stop - _MOST_LOOKED_AT, 0) : stop]:
            if start >= step.start_ns and held_ns * 0.8 <= end - start <= held_ns * 1.5:
                yield end, max(start, end - held_ns), step.id
                break
