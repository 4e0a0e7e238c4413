"""Turns steps' waits into events: where each began to wait, what for, and where it went on."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import groupby

from ..._model.index import RunIndex
from ..._model.run import Step, Wait
from .events import NOTICEABLE_NS, Ended, Events
from .guesses import EVENT_LOOP, PROMPT_NS
from .limits import Slots


class WaitLinks:
    """Links one run's waits. A step's own come before those of its children.

    Attributes:
        joined: By step id, the children that its end waits for, whatever its waits say.
        hedged_at: By the id of a step that won a race, when its last rival began.
        barriers, blocks: As in a Timeline.
    """

    def __init__(self, index: RunIndex, events: Events, waits: Mapping[int, list[Wait]]) -> None:
        self.index, self.events, self.start_of, self.waits = index, events, events.start_of, waits
        self.joined: dict[int, list[Step]] = {}
        self.hedged_at: dict[int, int] = {}
        self.barriers: dict[int, int] = {}
        self.blocks: dict[int, list[int]] = {}
        self.slots = Slots(index, events)
        self._joined_by_end: dict[int, Ended] = {}
        # By step, the events at which it went on, in time order. Then those of them that ended a
        # wait for something other than a child, each with when that began.
        self._resumes: dict[int, list[int]] = {}
        self._from_outside: dict[int, list[tuple[int, int]]] = {}
        self._collected: dict[int, int] = {}  # by child, where its parent went on with its result

    def finish(self) -> None:
        """Link what could not be until every step's waits were."""
        self.slots.find_holds()
        for event in self.events.moments:
            self._link_moment(event, self.events.owners[event])

    def progress_of(
        self, parent: Step, causes: Sequence[int], start_ns: int, sources: list[int]
    ) -> list[int]:
        """The points that a parent had to reach before it could start this child."""
        times = self.events.times
        found = [self._collected[cause] for cause in causes if cause in self._collected]
        found = [event for event in found if times[event] <= start_ns]
        others = self._from_outside.get(parent.id, [])
        if count := bisect_right(others, start_ns, key=lambda other: times[other[0]]):
            resume, since_ns = others[count - 1]
            if since_ns >= self.events.last_time(sources) - NOTICEABLE_NS:
                found.append(resume)
        return found

    def before_start(self, step: Step, sources: list[int], first: int) -> list[int]:
        """Returns the sources of the step's start, with the waits that came before it."""
        events, start = self.events, self.start_of[step.id]
        early = [wait for wait in self.waits[step.id] if wait.end_ns <= events.times[start]]
        going, owner = first, events.owners[start]
        for since_ns, until_ns, waits in _together(early, events.times[first], events.times[start]):
            before = [going, *(source for source in sources if events.times[source] <= since_ns)]
            going = self._link_wait(step, waits, before, since_ns, until_ns, owner) or going
        return sources if going == first else [*sources, going]

    def in_midst(self, step: Step) -> int:
        """Link the waits between a step's start and end. Returns the event that ends the last."""
        index, times = self.index, self.events.times
        going = start = self.start_of[step.id]
        skipped = {child.id for child in self.joined.get(step.id, ())}
        waits = [
            wait
            for wait in self.waits.get(step.id, ())
            if (wait.end_ns > times[start] or step.id == 0)
            and not (wait.reason == "result" and wait.step in skipped)
        ]
        for since_ns, until_ns, group in _together(waits, times[start], times[start + 1]):
            before = [going, *self._children_ended(step.id, since_ns)]
            if resume := self._link_wait(step, group, before, since_ns, until_ns, step.id):
                going = resume
                self._resumes.setdefault(step.id, []).append(resume)
                results = (index.steps.get(w.step or 0) for w in group if w.reason == "result")
                if own := [child.id for child in results if child and child.parent == step.id]:
                    self._collected.update((c, resume) for c in own if c not in self._collected)
                else:
                    self._from_outside.setdefault(step.id, []).append((resume, since_ns))
        return going

    def _link_wait(
        self,
        step: Step,
        waits: list[Wait],
        before: list[int],
        since_ns: int,
        until_ns: int,
        owner: int,
    ) -> int | None:
        """Link waits that share an interval. Returns the event that ends them, if any counts."""
        events = self.events
        awaited = [event for wait in waits for event in self._awaited(step, wait, until_ns)]
        limited = [w for w in waits if w.reason == "limit" and w.resource != EVENT_LOOP]
        if not awaited and not limited:
            return None
        since_ns = max(since_ns, events.last_time(before))
        until_ns = max(since_ns, until_ns)
        if limited or self._worked_until(step, waits, since_ns, until_ns):
            before = [events.add(since_ns, before, owner)]
        resume = events.add(until_ns, [*before, *awaited], owner)
        for wait in limited:
            self.slots.take(step, wait, before[0], resume)
        return resume

    def _worked_until(self, step: Step, waits: list[Wait], since_ns: int, until_ns: int) -> bool:
        """Whether the time before these waits is work, which would remain if they were shorter."""
        for wait in waits:
            if wait.step is not None and (other := self.index.steps.get(wait.step)):
                if other.parent == step.id and abs(other.start_ns - since_ns) < NOTICEABLE_NS:
                    return False  # it called this child, whose own start accounts for that time
                if other.id in self.hedged_at and since_ns < self.hedged_at[other.id] + PROMPT_NS:
                    return False  # it was already waiting for this one when it began the rival
                if since_ns == until_ns and until_ns - self.index.ends[other.id] < NOTICEABLE_NS:
                    return False  # it went on as the result came; when it began to wait is unknown
        return True

    def _awaited(self, step: Step, wait: Wait, until_ns: int) -> list[int]:
        """The events that a wait was for, unless it was for a slot."""
        if wait.step is None or wait.step not in self.start_of or wait.step == step.id:
            return []
        if wait.resource == EVENT_LOOP:
            let_go = self.events.moment(wait.step, until_ns)
            self.blocks.setdefault(wait.step, []).append(let_go)
            return [let_go]
        end = self.start_of[wait.step] + 1
        if wait.reason == "limit":
            return []
        if self.events.times[end] > until_ns + NOTICEABLE_NS:
            return []  # it went on without this one, as after a timeout or a faster rival
        if wait.reason == "barrier":
            gate = self.barriers.setdefault(step.id, self.events.join([end]))
            self.events.sources[gate] = [*self.events.sources[gate], end]
            self.events.times[gate] = self.events.last_time(self.events.sources[gate])
            return [gate]
        return [end]

    def _link_moment(self, event: int, step_id: int) -> None:
        times, start = self.events.times, self.start_of[step_id]
        if times[event] == times[start + 1]:
            self.events.sources[event] = (start + 1,)
        else:
            resumes = self._resumes.get(step_id, [])
            count = bisect_left(resumes, times[event], key=times.__getitem__)
            going = resumes[count - 1] if count else start
            self.events.sources[event] = (going, *self._children_ended(step_id, times[event]))

    def _children_ended(self, step_id: int, time_ns: int) -> list[int]:
        """The time that a step spent on these children is not its own, though no wait says so."""
        if not self.joined.get(step_id):
            return []
        if step_id not in self._joined_by_end:
            self._joined_by_end[step_id] = Ended(self.events, self.joined[step_id])
        return self._joined_by_end[step_id].all_before(time_ns + 1, 0)


def _together(waits: list[Wait], first_ns: int, last_ns: int) -> list[tuple[int, int, list[Wait]]]:
    """Waits by their interval, clipped to the two times, in the order that they ended."""

    def interval(wait: Wait) -> tuple[int, int]:
        until_ns = max(min(wait.end_ns, last_ns), first_ns)
        return until_ns, max(min(wait.start_ns, until_ns), first_ns)

    groups, waiting_since = [], last_ns
    for (until_ns, since_ns), group in groupby(sorted(waits, key=interval, reverse=True), interval):
        # A result that came in the midst of a longer wait was awaited from when that began.
        waiting_since = min(waiting_since, since_ns)
        alike = list(group)
        groups.append((waiting_since if alike[0].reason == "result" else since_ns, until_ns, alike))
    return groups[::-1]
