"""What the runtime keeps about a run and its steps, and how that becomes `Step.waits`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .frontier import NOTHING, Frontier, History, Lost, Mark

if TYPE_CHECKING:
    from .strands import Strand

OCCASIONS = 4_000
"""How many times a step may wait before its earliest waits are merged or dropped."""
RESOURCES = 10_000


class Resource(NamedTuple):
    """Something with a limited number of slots. It does not keep the object itself alive."""

    kind: str
    identity: int
    capacity: int | None


EVENT_LOOP = Resource("event loop", 0, 1)


class WatchedRun(History):
    """A run.

    Attributes:
        offset_ns: Added to `time.perf_counter_ns`, gives the run's time.
        labels: A name for each resource at which some step of the run had to queue.
        asking: The strands that are asking for a slot just now, by their keys.
        spare_edges: How many more causes its steps may name, which keeps the record linear.
    """

    __slots__ = ("asking", "labelled", "labels", "offset_ns", "spare_edges")

    def __init__(self, offset_ns: int) -> None:
        super().__init__()
        self.offset_ns = offset_ns
        self.labels = {EVENT_LOOP: EVENT_LOOP.kind}
        self.labelled = 0
        self.asking: dict[int, Resource] = {}
        self.spare_edges = 200_000

    def is_contended(self, resource: Resource) -> bool:
        return resource in self.labels or resource in list(self.asking.values())

    def label(self, resource: Resource) -> str:
        if resource not in self.labels:
            if len(self.labels) > RESOURCES:
                self.labels = {EVENT_LOOP: EVENT_LOOP.kind}
            self.labelled += 1
            self.labels[resource] = f"{resource.kind}-{self.labelled}"
        return self.labels[resource]


class Slot(Mark):
    """A slot of a resource, asked for inside ``step``. ``giver`` is the step that gave it back.

    A task that queues with no step of its own puts this in its frontier. The next step that it
    starts claims the wait. If there is none, ``step`` gets it, but only by hearing from that task.
    """

    __slots__ = ("claimed", "end_ns", "giver", "resource", "start_ns", "step")

    def __init__(
        self,
        step: WatchedStep,
        resource: Resource,
        start_ns: int,
        end_ns: int,
        giver: WatchedStep | None = None,
    ) -> None:
        super().__init__(step.run)
        self.step = step
        self.resource = resource
        self.start_ns = start_ns
        self.end_ns = end_ns
        is_named = giver is not None and giver.run is step.run and not step.is_within(giver)
        self.giver = giver.id if giver is not None and is_named else None
        self.claimed = False

    def is_stale(self) -> bool:
        return self.step.strand is None


class Heard(NamedTuple):
    """An occasion on which a step's task heard ``frontier``, when it knew only ``before``."""

    frontier: Frontier
    before: Frontier
    start_ns: int
    end_ns: int


class WatchedStep(Mark):
    """A step. Until its end, ``knows`` is the frontier that it started with.

    Attributes:
        strand: The task or thread that started it; None once it has ended.
        home: That strand's key, which stays.
        closing_ns: What its strand sent from this time on counts as sent by its end.
        occasions: What held it up so far.
        free_slots: The slots that it got without queueing, which matter only if others queue.
    """

    __slots__ = (
        "blocking_ns",
        "closing_ns",
        "dropped",
        "end_ns",
        "free_slots",
        "home",
        "id",
        "occasions",
        "parent",
        "run",
        "start_ns",
        "strand",
    )

    def __init__(
        self, run: WatchedRun, id: int, parent: WatchedStep | None, strand: Strand, start_ns: int
    ) -> None:
        super().__init__(run)
        self.run = run
        self.id = id
        self.parent = parent
        self.strand: Strand | None = strand
        self.home = strand.key
        self.knows = strand.frontier
        self.start_ns = start_ns
        self.end_ns = self.closing_ns = self.blocking_ns = self.dropped = 0
        self.occasions: list[Heard | Slot] = []
        self.free_slots: dict[Resource, Slot] | None = None

    def is_within(self, other: WatchedStep) -> bool:
        step: WatchedStep | None = self
        while step is not None and step is not other:
            step = step.parent
        return step is not None

    def note(self, occasion: Heard | Slot) -> None:
        self.occasions.append(occasion)
        if len(self.occasions) > OCCASIONS:
            self._merge_earliest()

    def note_free(self, slot: Slot) -> None:
        if slot.resource in self.run.labels:
            self.note(slot)
        elif self.free_slots is None or len(self.free_slots) > OCCASIONS:
            self.free_slots = {slot.resource: slot}
        else:
            self.free_slots[slot.resource] = slot

    def _merge_earliest(self) -> None:
        """Make one wait of many, so that all that the step awaited still comes before its end."""
        earliest = self.occasions[: OCCASIONS // 2]
        heard = [occasion for occasion in earliest if isinstance(occasion, Heard)]
        frontier = NOTHING
        for occasion in heard:
            frontier |= occasion.frontier
        merged = [heard[0]._replace(frontier=frontier, end_ns=heard[-1].end_ns)] if heard else []
        self.occasions[: len(earliest)] = merged
        self.dropped += len(earliest) - len(merged)

    def wait(
        self, cause: int | None, start_ns: int, end_ns: int, resource: Resource | None = None
    ) -> dict[str, Any]:
        """A mapping with the keys of `Wait`, on the run's clock."""
        offset_ns = self.run.offset_ns
        wait: dict[str, Any] = {
            "step": cause,
            "reason": "result" if resource is None else "limit",
            "start_ns": min(start_ns, end_ns) + offset_ns,
            "end_ns": end_ns + offset_ns,
        }
        if resource is not None:
            wait["resource"] = self.run.label(resource)
            wait["capacity"] = resource.capacity
        return wait

    def forget_canceller(self) -> None:
        """What woke this step last was its cancellation, and no result that it had asked for."""
        last = next((each for each in reversed(self.occasions) if isinstance(each, Heard)), None)
        if last is None:
            return
        marks = last.frontier.members()
        if not any(isinstance(mark, WatchedStep) and mark.is_within(self) for mark in marks):
            self.occasions.remove(last)
            self.knows |= last.frontier

    def take_waits(self) -> list[dict[str, Any]]:
        """The waits of a step that is ending. It comes to know all that it heard."""
        waits: list[dict[str, Any]] = []
        if not self.occasions and not self.free_slots:
            return waits
        judged: set[Mark] = set()
        occasions, self.occasions = self.occasions, []
        if self.free_slots:
            occasions += (s for s in self.free_slots.values() if self.run.is_contended(s.resource))
            self.free_slots = None
        for occasion in occasions:
            if isinstance(occasion, Slot):
                waits.append(self._wait_for_slot(occasion))
            else:
                waits += self._waits_for_news(occasion, judged)
                self.knows |= occasion.frontier
        waits.sort(key=lambda wait: wait["start_ns"])
        return waits

    def _wait_for_slot(self, slot: Slot) -> dict[str, Any]:
        giver = None if slot.giver == self.id else slot.giver
        return self.wait(giver, slot.start_ns, min(slot.end_ns, self.end_ns), slot.resource)

    def _waits_for_news(self, heard: Heard, judged: set[Mark]) -> Iterator[dict[str, Any]]:
        start_ns = max(heard.start_ns, self.start_ns)
        end_ns = min(max(heard.end_ns, self.start_ns), self.end_ns)
        marks = [mark for mark in heard.frontier.members() if mark not in judged]
        judged.update(marks)
        for mark in heard.before.new_among(marks):
            if mark.history is not self.run:
                continue
            if isinstance(mark, WatchedStep):
                if not self.is_within(mark):
                    yield self.wait(mark.id, start_ns, end_ns)
            elif isinstance(mark, Slot):
                if mark.step is self and not mark.claimed:
                    yield self._wait_for_slot(mark)
            elif isinstance(mark, Lost):
                self.dropped += mark.count
