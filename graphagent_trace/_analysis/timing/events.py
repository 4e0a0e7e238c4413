"""Moments in a run, each with the moments that it had to wait for."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cached_property

from ..._model.run import Step

NOTICEABLE_NS = 1_000_000
"""A scheduler goes on at once. A delay this long has a cause, such as a blocked event loop."""


class Events:
    """A graph whose vertices are numbered from 0.

    An event happens once the last of its sources has, plus a gap. The gap is work of the
    event's owner. It is negative where clocks disagree.

    Attributes:
        times: Epoch nanoseconds, as recorded.
        owners: Step ids.
        start_of: By step id, the event of its start. That of its end is the next number.
        moments: The events that `moment` made. They have no sources until those are set.
    """

    def __init__(self, step_ids: Collection[int]) -> None:
        count = 2 * len(step_ids)
        self.start_of = dict(zip(step_ids, range(0, count, 2), strict=True))
        self.moments: list[int] = []
        self.times = [0] * count
        self.sources: list[Sequence[int]] = [()] * count
        self.owners = [0] * count
        # Until more is known, a step's end rests on its start alone, and the gap is its own work.
        self.sources[1::2] = zip(self.start_of.values())
        self.owners[1::2] = step_ids

    def add(self, time_ns: int, sources: Sequence[int], owner: int) -> int:
        self.times.append(time_ns)
        self.sources.append(sources)
        self.owners.append(owner)
        return len(self.times) - 1

    def join(self, sources: Sequence[int]) -> int:
        """A new event, with no gap, at the last of these."""
        return self.add(self.last_time(sources), sources, 0)

    def moment(self, step_id: int, time_ns: int) -> int:
        """A new event, at which a step had come as far as it had at this time."""
        start, times = self.start_of[step_id], self.times
        event = self.add(max(min(time_ns, times[start + 1]), times[start]), (), step_id)
        self.moments.append(event)
        return event

    def last_time(self, events: Sequence[int]) -> int:
        times = self.times
        last_ns = times[events[0]]
        for event in events:
            if times[event] > last_ns:
                last_ns = times[event]
        return last_ns

    @cached_property
    def gaps(self) -> list[int]:
        return [
            time_ns - self.last_time(sources) if sources else 0
            for time_ns, sources in zip(self.times, self.sources, strict=True)
        ]


class Ended:
    """Some siblings in the order that they ended. Among equal times, events go by number."""

    def __init__(self, events: Events, siblings: Sequence[Step]) -> None:
        self._events = events
        ends = (events.start_of[sibling.id] + 1 for sibling in siblings)
        self._ends = sorted((events.times[end], end) for end in ends)
        self._joins: list[int] = []

    def last_before(self, time_ns: int, event: int) -> int | None:
        count = bisect_left(self._ends, (time_ns, event))
        return self._ends[count - 1][1] if count else None

    def all_before(self, time_ns: int, event: int) -> list[int]:
        """One event that stands for all who had ended, or none. Sharing these keeps it linear."""
        count, joins = bisect_left(self._ends, (time_ns, event)), self._joins
        for _, end in self._ends[len(joins) : count]:
            joins.append(self._events.join((joins[-1], end)) if joins else end)
        return [joins[count - 1]] if count else []


def sources_first(sources: Sequence[Sequence[int]], last: int) -> list[int]:
    """The events that ``last`` rests on, each after its sources, and then ``last`` itself.

    A damaged record can hold a cycle. One event of it then comes before one of its sources.
    """
    order, seen = [], bytearray(len(sources))
    stack = [last]
    while stack:
        event = stack.pop()
        if event < 0:
            order.append(~event)
        elif not seen[event]:
            seen[event] = True
            stack.append(~event)  # comes up again once its sources are done
            stack += sources[event]
    return order
