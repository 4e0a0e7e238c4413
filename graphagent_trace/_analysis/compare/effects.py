"""What a change in one node does to whole runs: found by simulating them without it, and with."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

from ..timing.critical_path import critical_times
from ..timing.simulation import Simulation
from .measures import Measure, Name, Side, names_of

MOST_SIMULATED = 20

_Part = Literal["all", "failed", "inside"]
_Group = tuple[Name, _Part]
"""A node's steps, those of them that failed, or the steps that ran inside them."""
_PARTS: dict[str, _Part] = {"failures": "failed", "parallelism": "inside"}


class _Simulations:
    """One side's kept runs, indexed by the steps that a change can concern."""

    def __init__(self, side: Side) -> None:
        self.timelines = side.timelines
        self._simulation = cache(Simulation)
        self.steps: defaultdict[_Group, dict[int, list[int]]] = defaultdict(dict)
        self.own_ns: Counter[_Group] = Counter()
        self.critical_ns: Counter[_Group] = Counter()
        for number, timeline in enumerate(self.timelines):
            index = timeline.index
            own, critical = index.own_times(), critical_times(timeline)
            critical_inside: Counter[int] = Counter()
            for parent in sorted(index.children, reverse=True):
                for child in index.children[parent]:
                    critical_inside[parent] += critical.get(child.id, 0) + critical_inside[child.id]
            for step_id, name in names_of(timeline.run).items():
                step, times = index.steps[step_id], (own[step_id], critical.get(step_id, 0))
                self._add((name, "all"), number, step_id, *times)
                if step.failed:
                    self._add((name, "failed"), number, step_id, *times)
                if step_id in index.children:
                    busy_ns = index.ends[step_id] - step.start_ns - own[step_id]
                    self._add((name, "inside"), number, step_id, busy_ns, critical_inside[step_id])

    def _add(self, group: _Group, number: int, step_id: int, own_ns: int, critical_ns: int) -> None:
        self.steps[group].setdefault(number, []).append(step_id)
        self.own_ns[group] += own_ns
        self.critical_ns[group] += critical_ns

    def seconds_a_run(self, total_ns: float) -> float:
        return total_ns / len(self.timelines) / 1e9

    def growth(self, group: _Group, pace: float) -> float:
        """The seconds that the mean run would gain with these steps at this pace."""
        gained_ns = 0.0
        for number, step_ids in self.steps[group].items():
            timeline = self.timelines[number]
            paced: Iterable[int] = step_ids
            if group[1] == "inside":
                inner = (c.id for step_id in step_ids for c in timeline.index.children[step_id])
                paced = timeline.index.with_descendants(inner)
            paces = dict.fromkeys(paced, pace)
            gained_ns -= self._simulation(timeline).saving_ns(paces, timeouts_too=True)
        return self.seconds_a_run(gained_ns)


class _Excess(NamedTuple):
    """One side has more of some steps' time. The other has ``ratio`` of it."""

    more: _Simulations
    less: _Simulations
    group: _Group
    ratio: float

    def part_of(self, times_ns: Counter[_Group]) -> float:
        return self.more.seconds_a_run(times_ns[self.group]) * (1 - self.ratio)

    def simulated(self) -> float:
        # Taking it away shows nothing if a parallel step grew as much; adding it then does.
        taken_away = -self.more.growth(self.group, self.ratio)
        return max(taken_away, self.less.growth(self.group, 1 / self.ratio) if self.ratio else 0)


class Effects:
    """The effects of some changes, each a measure with its values before and after.

    Only the largest are simulated. The rest count as far as they lay on the critical path.
    """

    def __init__(
        self, old: Side, new: Side, changes: Iterable[tuple[Measure, float, float]]
    ) -> None:
        self._old, self._new = old, new
        first, second = _Simulations(old), _Simulations(new)
        self.mean_run = first.seconds_a_run(sum(t.duration_ns for t in old.timelines))
        excesses = {}
        for measure, before, after in changes:
            if measure.node is not None:
                grew = after < before if measure.kind == "parallelism" else after > before
                more, less = (second, first) if grew else (first, second)
                group = measure.node, _PARTS.get(measure.kind, "all")
                ratio = min(before, after) / max(before, after)
                excesses[measure] = _Excess(more, less, group, ratio)
        ranked = sorted(excesses.items(), key=lambda item: -item[1].part_of(item[1].more.own_ns))
        self._seconds = {}
        for place, (measure, excess) in enumerate(ranked):
            if place < MOST_SIMULATED:
                seconds = excess.simulated()
            else:
                seconds = excess.part_of(excess.more.critical_ns)
            self._seconds[measure] = seconds if excess.more is second else -seconds

    def of(self, measure: Measure, before: float, after: float) -> tuple[float, float]:
        """The seconds added to the mean run, and what is added to the share of failed runs."""
        if measure.node is None:
            return (after - before, 0.0) if measure.kind == "latency" else (0.0, after - before)
        old, new = (side.origins[measure.node] / side.count for side in (self._old, self._new))
        came_or_went = measure.kind == "calls" and 0 in (before, after)
        explains = measure.kind == "failures" or came_or_went
        return self._seconds[measure] or 0.0, new - old if explains else 0.0  # never -0.0
