"""Simulates a run on its graph of events, with some things changed."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from heapq import heappop, heappush
from typing import Self

from .events import sources_first
from .guesses import was_cancelled
from .limits import Limit
from .timeline import Timeline


class Simulation:
    """A run, ready to be simulated any number of times.

    Args:
        together: Series of steps. The steps of each series start when its first does.
        plain: With ``together``, the same run without it, against which savings are measured.
    """

    def __init__(
        self, timeline: Timeline, together: Iterable[Sequence[int]] = (), plain: Self | None = None
    ) -> None:
        self._timeline, self._plain = timeline, plain
        events = timeline.events
        self._sources, self._gaps = list(events.sources), list(events.gaps)
        self._unpaced = {event for limit in timeline.limits for event in limit.delays}
        self._cut_short = self._fix_lengths()
        self._start_together(together)
        self._limits = [limit for limit in timeline.limits if limit.holds]
        self._grants: dict[int, tuple[int, int]] = {}  # each with its limit, and its turn there
        self._releases: dict[int, int] = {}
        self._free = [limit.slots for limit in self._limits]
        for number, limit in enumerate(self._limits):
            for turn, hold in enumerate(limit.holds):
                self._releases[hold.release] = number
                if hold.grant is None:
                    self._free[number] -= 1
                else:
                    self._grants[hold.grant] = number, turn
                    self._sources[hold.grant] = (hold.request,)
        self._link_followers()

    def saving_ns(
        self,
        paces: Mapping[int, float] | None = None,
        *,
        timeouts_too: bool = False,
        gaps: Mapping[int, float] | None = None,
        lifted: Collection[int] = (),
        doubled: Collection[Limit] = (),
    ) -> float:
        """How much sooner the run would end; a negative amount if it would end later.

        Args:
            paces: By step id, what its own time is multiplied by.
            timeouts_too: Lets a pace apply to a step that timed out or was cancelled. Otherwise
                that lasts as long as it did, since its work did not end it.
            gaps: By event, what its gap is multiplied by, in place of its owner's pace.
            lifted: Events that nothing waits for any longer.
            doubled: Limits that get twice their slots.
        """
        owners, paces = self._timeline.events.owners, paces or {}
        factors = [paces.get(owner, 1.0) for owner in owners]
        for event in self._unpaced if timeouts_too else self._unpaced | self._cut_short:
            factors[event] = 1.0
        for event, factor in (gaps or {}).items():
            factors[event] = factor
        return self._unchanged_ns - self._duration_ns(factors, set(lifted), set(doubled))

    @cached_property
    def _unchanged_ns(self) -> float:
        """A queue that is served anew may differ a little from the record. That is no saving."""
        if self._plain is not None:
            return self._plain._unchanged_ns
        return self._duration_ns([1.0] * len(self._gaps), set(), ())

    def _fix_lengths(self) -> set[int]:
        """Returns the ends of the steps that a timeout or a cancellation cut short."""
        timeline, ends = self._timeline, set()
        times = timeline.events.times
        for step in timeline.run.steps:
            cut_short = step.status != "OK" and (step.status == "TIMEOUT" or was_cancelled(step))
            if cut_short and step.id not in timeline.losers:
                start = timeline.start_of[step.id]
                self._sources[start + 1] = (start,)
                self._gaps[start + 1] = times[start + 1] - times[start]
                ends.add(start + 1)
        return ends

    def _start_together(self, together: Iterable[Sequence[int]]) -> None:
        start_of, sources = self._timeline.start_of, self._sources
        earlier_ends: dict[int, list[int]] = {}
        for first, *others in together:
            for step_id in others:
                sources[start_of[step_id]] = (start_of[first],)
                self._gaps[start_of[step_id]] = 0
            earlier_ends[start_of[others[-1]] + 1] = [
                start_of[s] + 1 for s in (first, *others[:-1])
            ]
        if earlier_ends:  # whatever followed the last of a series now follows them all
            for event, waited in enumerate(sources):
                if more := [end for source in waited for end in earlier_ends.get(source, ())]:
                    sources[event] = (*waited, *more)

    def _link_followers(self) -> None:
        sources = self._sources
        order = sources_first([*sources, [self._timeline.LAST, *self._releases]], len(sources))[:-1]
        self._followers: list[list[int]] = [[] for _ in sources]
        self._pending = [0] * len(sources)
        placed = bytearray(len(sources))
        for event in order:
            for source in sources[event]:
                if placed[source]:  # else it closes a cycle
                    self._followers[source].append(event)
                    self._pending[event] += 1
            placed[event] = True
        self._first = [event for event in order if not self._pending[event]]

    def _duration_ns(
        self, factors: list[float], lifted: set[int], doubled: Collection[Limit]
    ) -> float:
        gaps, followers, grants, releases = (
            self._gaps,
            self._followers,
            self._grants,
            self._releases,
        )
        pending, ready = list(self._pending), [0.0] * len(gaps)
        queues = _Queues(list(self._free))
        for number, limit in enumerate(self._limits):
            queues.free[number] += limit.slots * (limit in doubled)
        due = list(self._first)
        while True:
            # All that needs no slot goes first, so the queues then know of their next request.
            while due:
                event = due.pop()
                time_ns = 0.0 if event in lifted else ready[event] + gaps[event] * factors[event]
                if event == self._timeline.LAST:
                    return max(time_ns, 0)
                if event in releases:
                    queues.release(time_ns, releases[event])
                for follower in followers[event]:
                    if time_ns > ready[follower]:
                        ready[follower] = time_ns
                    pending[follower] -= 1
                    if pending[follower]:
                        continue
                    if follower in grants:
                        queues.request(ready[follower], *grants[follower], follower)
                    else:
                        due.append(follower)
            time_ns, grant = queues.next_grant()
            ready[grant] = time_ns
            due.append(grant)


class _Queues:
    """Hands out the slots of some limits, first come first served."""

    def __init__(self, slots: list[int]) -> None:
        self.free = slots
        self._waiting: list[deque[int]] = [deque() for _ in slots]
        self._agenda: list[tuple[float, int, int, int]] = []
        self._now = 0.0

    def request(self, time_ns: float, limit: int, turn: int, grant: int) -> None:
        """``turn`` is its place in the record, which settles ties."""
        heappush(self._agenda, (time_ns, turn, limit, grant))

    def release(self, time_ns: float, limit: int) -> None:
        heappush(self._agenda, (time_ns, -1, limit, -1))

    def next_grant(self) -> tuple[float, int]:
        while self._agenda:
            self._now, turn, limit, grant = heappop(self._agenda)
            if turn < 0:
                self.free[limit] += 1
            else:
                self._waiting[limit].append(grant)
            if self.free[limit] > 0 and self._waiting[limit]:
                self.free[limit] -= 1
                return self._now, self._waiting[limit].popleft()
        # The holders wait for those in the queue, so a release was misjudged. Let one more in.
        return self._now, next(waiting for waiting in self._waiting if waiting).popleft()
