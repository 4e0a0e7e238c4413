"""What a change in one node does to whole runs: found by replaying them with it undone."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from .critical_path import critical_times
from .measures import Measure, Name, Side, names_of
from .replay import replay

MOST_REPLAYS = 20

_Group = tuple[Name, bool]
"""A node's steps: all of them, or with True only those that failed."""


class _Replays:
    """One side's replayable runs, indexed by the steps that a change can concern."""

    def __init__(self, side: Side) -> None:
        self.timelines = side.timelines
        self.steps: defaultdict[_Group, dict[int, list[int]]] = defaultdict(dict)
        self.critical_ns: Counter[_Group] = Counter()
        for index, timeline in enumerate(self.timelines):
            critical = critical_times(timeline)
            for step_id, name in names_of(timeline.run).items():
                for only_failed in {False, timeline.tree.steps[step_id].failed}:
                    self.steps[name, only_failed].setdefault(index, []).append(step_id)
                    self.critical_ns[name, only_failed] += critical.get(step_id, 0)

    def at_most(self, group: _Group, pace: float) -> float:
        """The mean seconds that this pace would save, if the critical path stayed put."""
        return self.critical_ns[group] * (1 - pace) / len(self.timelines) / 1e9

    def saving(self, group: _Group, pace: float) -> float:
        saved_ns = 0.0
        for index, step_ids in self.steps[group].items():
            timeline = self.timelines[index]
            replayed = replay(timeline, dict.fromkeys(step_ids, pace), timeouts_too=True)
            saved_ns += timeline.ends[0] - timeline.starts[0] - replayed
        return saved_ns / len(self.timelines) / 1e9


class Effects:
    """The effects of some changes, each a measure with its values before and after.

    Only those that could matter most are replayed. The rest get their upper bound.
    """

    def __init__(
        self, old: Side, new: Side, changes: Iterable[tuple[Measure, float, float]]
    ) -> None:
        self._old, self._new = old, new
        self.mean_run = (
            sum(t.ends[0] - t.starts[0] for t in old.timelines) / len(old.timelines) / 1e9
        )
        sides = {-1: _Replays(old), 1: _Replays(new)}
        undoings = {}
        for measure, before, after in changes:
            if measure.node is not None:
                group = (measure.node, measure.kind == "failures")
                # On the side that has more of it, shrink the node's time to the other's.
                pace = min(before, after) / max(before, after)
                undoings[measure] = (1 if after > before else -1, group, pace)
        self._seconds = {
            measure: sign * sides[sign].at_most(group, pace)
            for measure, (sign, group, pace) in undoings.items()
        }
        for measure in sorted(undoings, key=lambda m: -abs(self._seconds[m]))[:MOST_REPLAYS]:
            sign, group, pace = undoings[measure]
            self._seconds[measure] = sign * sides[sign].saving(group, pace)

    def of(self, measure: Measure, before: float, after: float) -> tuple[float, float]:
        """The seconds added to the mean run, and what is added to the share of failed runs."""
        if measure.node is None:
            return (after - before, 0.0) if measure.kind == "latency" else (0.0, after - before)
        old, new = (side.origins[measure.node] / side.count for side in (self._old, self._new))
        came_or_went = measure.kind == "calls" and 0 in (before, after)
        explains = measure.kind == "failures" or came_or_went
        return self._seconds[measure] + 0.0, new - old if explains else 0.0
