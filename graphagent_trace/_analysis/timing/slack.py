"""Slack: how much longer a step could have taken, at no cost to its run."""

from graphagent import State

from ..._model.assembly import as_run
from ..._model.run import Run
from .critical_path import walk_back
from .events import sources_first
from .timeline import Timeline


def slack(run: Run | State) -> dict[int, float]:
    """By step id, the seconds that the step alone could have been late without delaying the run.

    It is 0 on the critical path. A step that nothing waited for, such as a background task, has
    the time from its end to the run's.
    """
    return slack_in(Timeline(as_run(run)))


def slack_in(timeline: Timeline) -> dict[int, float]:
    events, ends = timeline.events, timeline.index.ends
    deadlines = {timeline.LAST: events.times[timeline.LAST]}
    for event in reversed(sources_first(events.sources, timeline.LAST)):
        ready_by = deadlines[event] - events.gaps[event]
        for source in events.sources[event]:
            deadlines[source] = min(deadlines.get(source, ready_by), ready_by)
    spare = {}
    for step_id, start in timeline.start_of.items():
        if start + 1 in deadlines and step_id not in timeline.losers:
            spare[step_id] = deadlines[start + 1] - events.times[start + 1]
        else:
            spare[step_id] = max(ends[0] - ends[step_id], 0)
    # A step can be on the path for a part of its time, as while it holds a lock.
    spare.update((step_id, 0) for step_id, _, _ in walk_back(timeline))
    return {step_id: spare_ns / 1e9 for step_id, spare_ns in spare.items()}
