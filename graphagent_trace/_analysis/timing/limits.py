"""Semaphores, locks, pools and Maps as events, so that a simulation can queue their users anew."""

from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import pairwise

from graphagent._adapting import MAP_CONCURRENCY

from ..._model.index import RunIndex
from ..._model.run import Step, Wait
from .events import NOTICEABLE_NS, Events
from .holders import Tenure, settle


@dataclass(slots=True)
class Hold:
    """One use of a slot. ``request``, ``grant`` and ``release`` are events.

    A Map's first items have no grant, since each of them starts a worker. Any other took
    over the worker of the step ``giver``.
    """

    step: Step
    request: int
    grant: int | None
    release: int = -1
    giver: int | None = None


@dataclass(eq=False)
class Limit:
    """Something that lets only so many steps run at once.

    Attributes:
        name: The waits' ``resource``, or the name of ``map``.
        capacity: Its size, where known.
        queued: The steps that had to wait for it.
        holds: In the order of their grants. Empty if not all of the holders are known; a simulation
            then keeps the order that was recorded.
        slots: How many of its slots the holds shared.
        delays: The events that end a wait for something outside the run.
    """

    name: str
    capacity: int | None
    map: Step | None = None
    queued: list[Step] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    slots: int = 0
    delays: list[int] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """``"Map"``, or what the runtime's label begins with, as in ``"Semaphore-2"``."""
        return "Map" if self.map else self.name.rstrip("-0123456789") or "limit"

    @property
    def is_queue(self) -> bool:
        """A full queue's slots are given back by its readers, so nobody holds one."""
        return self.kind == "Queue"


class Slots:
    """The limits that a run's waits name."""

    def __init__(self, index: RunIndex, events: Events) -> None:
        self._index, self._events = index, events
        self.limits: dict[str, Limit] = {}
        self._taken: dict[str, dict[Tenure, Hold]] = {}
        self._handed_over: dict[Wait, Tenure] = {}

    def take(self, step: Step, wait: Wait, request: int, resume: int) -> None:
        """Put a grant between the event at which a step asked for a slot and that of going on."""
        events, name = self._events, wait.resource or "limit"
        if name not in self.limits:
            self.limits[name], self._taken[name] = Limit(name, wait.capacity), {}
        limit, taken = self.limits[name], self._taken[name]
        if tenure := self._handed_over.get(wait):
            tenure.steps.append(step)
            limit.queued.append(step)
        else:
            tenure, until_ns = Tenure([step], wait.end_ns, wait), events.times[resume]
            if wait.step is not None and wait.step in events.start_of:
                grant = events.join((request, events.moment(wait.step, until_ns)))
                self._handed_over[wait] = tenure
                limit.queued.append(step)
            else:
                grant = events.add(until_ns, (request,), events.owners[resume])
                if until_ns - events.times[request] >= NOTICEABLE_NS:
                    limit.delays.append(grant)
                    limit.queued.append(step)
            taken[tenure] = Hold(step, request, grant)
        events.sources[resume] = [*events.sources[resume], taken[tenure].grant or request]

    def find_holds(self) -> None:
        events = self._events
        for name, limit in self.limits.items():
            taken, tenures = self._taken[name], list(self._taken[name])
            if limit.delays or limit.is_queue:
                continue
            if not (slots := settle(self._index, tenures, limit.capacity)):
                continue
            limit.slots = slots if limit.queued else limit.capacity or len(tenures)
            for tenure in tenures:
                hold = taken.get(tenure) or self._take_at_start(tenure.steps[0])
                last = events.moment(*(tenure.release or (0, 0)))
                ends = (events.start_of[step.id] + 1 for step in tenure.steps)
                earlier = (end for end in ends if events.times[end] < events.times[last])
                hold.release = events.join((last, *earlier))
                limit.holds.append(hold)
            _keep_order(events, limit)

    def _take_at_start(self, step: Step) -> Hold:
        events, start = self._events, self._events.start_of[step.id]
        request = events.add(events.times[start], events.sources[start], events.owners[start])
        events.sources[start] = (grant := events.join((request,)),)
        return Hold(step, request, grant)


def limit_of_map(events: Events, parent: Step, children: list[Step]) -> Limit:
    """Finds whose worker each of a Map's items took over. An item keeps that through retries."""
    start_of, size = events.start_of, parent.attributes[MAP_CONCURRENCY]
    limit = Limit(parent.node, size if isinstance(size, int) else None, parent)
    hold_of: dict[int, Hold] = {}
    for child in children:
        hold = hold_of.get(child.after[0]) if child.after else None
        if hold is None:
            limit.holds.append(hold := Hold(child, start_of[parent.id], None))
        hold.release, hold_of[child.id] = start_of[child.id] + 1, hold
    step_ending = {start_of[child.id] + 1: child.id for child in children}
    busy: list[tuple[int, int]] = []
    for hold in limit.holds:
        start = start_of[hold.step.id]
        if busy and busy[0][0] <= events.times[start]:
            release = heappop(busy)[1]
            hold.grant, hold.giver = events.join((hold.request, release)), step_ending[release]
            events.sources[start] = [*events.sources[start], hold.grant]
            limit.queued.append(hold.step)
        heappush(busy, (events.times[hold.release], hold.release))
    limit.slots = len(busy)
    _keep_order(events, limit)
    return limit


def _keep_order(events: Events, limit: Limit) -> None:
    """A queue is served in order, so whatever delays one grant delays the next."""
    times, sources = events.times, events.sources
    queued = [hold.grant for hold in limit.holds if hold.grant and len(sources[hold.grant]) > 1]
    for earlier, later in pairwise(queued):
        if times[earlier] <= times[later]:
            sources[later] = (*sources[later], earlier)
