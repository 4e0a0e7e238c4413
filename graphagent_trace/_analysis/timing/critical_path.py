"""The critical path: the steps that a run was waiting for, moment by moment."""

from collections.abc import Iterator
from typing import NamedTuple

from graphagent import State

from ..._model.assembly import as_run
from ..._model.run import Run, Step
from .timeline import Timeline


class Segment(NamedTuple):
    """A stretch of time in which the run was waiting for ``step`` itself."""

    step: Step
    start_ns: int
    end_ns: int


def critical_path(run: Run | State) -> list[Segment]:
    """Segments, in time order, that tile the root's duration.

    The path goes back from the end, each time to the last thing that was waited for: a cause, a
    child, a result, a slot, a round or the event loop. Time in between is the step's own or,
    before a step's start, its parent's.
    """
    return path_in(Timeline(as_run(run)))


def path_in(timeline: Timeline) -> list[Segment]:
    steps, times = timeline.index.steps, timeline.events.times
    path = [Segment(steps[step_id], start, end) for step_id, start, end in walk_back(timeline)]
    path.reverse()
    return path or [Segment(timeline.run.root, times[timeline.FIRST], times[timeline.LAST])]


def walk_back(timeline: Timeline) -> Iterator[tuple[int, int, int]]:
    """The step id, start and end of each segment, the latest first."""
    events, first = timeline.events, timeline.FIRST
    times, sources, owners = events.times, events.sources, events.owners
    event, seen = timeline.LAST, [False] * len(times)
    owner, start, first_ns = 0, times[event], times[first]
    end = start
    while event != first:
        seen[event] = True  # a damaged record can hold a cycle
        latest, latest_ns = first, first_ns
        for source in sources[event]:
            if times[source] >= latest_ns and not seen[source]:
                latest, latest_ns = source, times[source]
        if latest_ns < start:
            if owners[event] != owner:
                if start < end:
                    yield owner, start, end
                owner, end = owners[event], start
            start = latest_ns
        event = latest
    if start < end:
        yield owner, start, end


def critical_times(timeline: Timeline) -> dict[int, int]:
    """Each step's own nanoseconds on the critical path, for the steps that have any."""
    times: dict[int, int] = {}
    for step_id, start, end in walk_back(timeline):
        times[step_id] = times.get(step_id, 0) + end - start
    return times
