"""Works out from the waits for a resource who held its slots, and until when."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from heapq import heappop, heappush
from itertools import islice

from ..._model.index import RunIndex
from ..._model.run import Step, Wait

_MOST_STEPS_IN_A_HOLD = 64


@dataclass(slots=True, eq=False)
class Tenure:
    """A hold as the record tells it.

    Attributes:
        steps: Those that began with it: several, if the task that took the slot then forked.
        wait: By which the slot was taken; None if that was not recorded.
        release: The id of the step in or after which the slot was given back, and when.
    """

    steps: list[Step]
    since_ns: int
    wait: Wait | None = None
    release: tuple[int, int] | None = None


def settle(index: RunIndex, tenures: list[Tenure], capacity: int | None) -> int:
    """Add the holds that no wait records, give each its release, and sort them by their start.

    Returns the most that overlapped; 0 if the waits don't add up.
    """
    holding: dict[int, list[Tenure]] = {}
    last_names: set[str] = set()  # of steps that gave back a slot which an earlier step took

    def still_holds(step: Step) -> bool:
        held = holding.get(step.id, [])
        while held and held[-1].release:
            held.pop()
        return bool(held)

    for tenure in sorted(tenures, key=lambda tenure: tenure.since_ns):
        if tenure.wait and tenure.wait.step is not None and tenure.wait.step in index.steps:
            giver = index.steps[tenure.wait.step]
            holder = next(filter(still_holds, _leading_to(index, giver)), None)
            if holder is None:
                tenures.append(ended := Tenure([giver], giver.start_ns))
            else:
                ended = holding[holder.id][-1]
                if holder.node != giver.node:
                    last_names.add(giver.node)
            ended.release = giver.id, min(tenure.since_ns, index.ends[giver.id])
        for step in tenure.steps:
            holding.setdefault(step.id, []).append(tenure)
    tenures += _unrecorded(index, tenures, capacity)
    tenures.sort(key=lambda tenure: tenure.since_ns)
    return _settle_releases(index, tenures, capacity, _last_step_finder(index, last_names))


def _leading_to(index: RunIndex, giver: Step) -> Iterator[Step]:
    """The steps that may have taken the slot which ``giver`` gave back, the likeliest first."""
    yield giver
    yield from islice(index.children.get(giver.id, ()), _MOST_STEPS_IN_A_HOLD)
    step = giver
    for _ in range(_MOST_STEPS_IN_A_HOLD):
        if step.id == 0:
            return
        cause = index.steps.get(step.after[-1]) if step.after else None
        step = cause or index.steps[index.parent_id(step)]
        yield step


def _unrecorded(index: RunIndex, tenures: list[Tenure], capacity: int | None) -> list[Tenure]:
    """Holders that no wait names: the first waiter's siblings, if they fill the limit exactly."""
    first = next((t for t in tenures if t.wait and t.wait.step is not None), None)
    if first is None or capacity is None:
        return []
    known = {step.id for tenure in tenures for step in tenure.steps}
    missing = capacity - sum(tenure.since_ns < first.since_ns for tenure in tenures)
    if missing <= 0:
        return []
    running = [
        Tenure([step], step.start_ns)
        for step in index.children.get(index.parent_id(first.steps[0]), ())
        if step.id not in known
        and step.after == first.steps[0].after
        and step.start_ns < first.since_ns <= index.ends[step.id]
    ]
    return running if len(running) == missing else []


def _last_step_finder(index: RunIndex, last_names: set[str]) -> Callable[[Step], Step]:
    """A slot that was never handed on is taken to be held through the same steps as the others."""

    @cache
    def followers(parent: int) -> dict[int, Step]:
        return {s.after[0]: s for s in index.children.get(parent, ()) if len(s.after) == 1}

    def last_step(first: Step) -> Step:
        step: Step | None = first if last_names else None
        for _ in range(_MOST_STEPS_IN_A_HOLD):
            if step is None or step.node in last_names:
                break
            step = followers(index.parent_id(step)).get(step.id)
        return step or first

    return last_step


def _settle_releases(
    index: RunIndex, tenures: list[Tenure], capacity: int | None, last_step: Callable[[Step], Step]
) -> int:
    """Give each tenure a release. Returns the most that overlapped, or 0 if that is too many."""
    known: list[int] = []  # heaps, by release, of the tenures that hold a slot
    assumed: list[tuple[int, int]] = []
    most = 0
    for number, tenure in enumerate(tenures):
        now = tenure.since_ns
        while known and known[0] <= now:
            heappop(known)
        while assumed and assumed[0][0] <= now:
            heappop(assumed)
        if len(known) + len(assumed) == capacity:
            if not assumed:
                return 0
            early = tenures[heappop(assumed)[1]]  # it must have let go before its step ended
            early.release = early.steps[0].id, now
        if tenure.release is None:
            last = max((last_step(step).id for step in tenure.steps), key=index.ends.__getitem__)
            tenure.release = last, index.ends[last]
            heappush(assumed, (index.ends[last], number))
        else:
            heappush(known, tenure.release[1])
        most = max(most, len(known) + len(assumed))
    return most
