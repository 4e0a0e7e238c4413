"""The waits worth showing, and the same in words."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from ..._model.barriers import stored_waits
from ..._model.index import RunIndex
from ..._model.run import Step, Wait
from ..._model.wording import format_duration
from ..timing.guesses import EVENT_LOOP, was_cancelled
from ..timing.timeline import Timeline

LEAST_BARRIER_NS = 1_000_000
MOST_NAMED = 3


def shown_waits(timeline: Timeline) -> dict[int, list[Wait]]:
    """By step id. Of a round, only the wait for its last step is shown."""
    index, winners = timeline.index, set(timeline.losers.values())
    steps, ends = index.steps, index.ends
    in_rounds = sorted((s for s in steps.values() if s.round is not None), key=lambda s: ends[s.id])
    last_of_round = {(step.parent, step.round): step.id for step in in_rounds}

    def is_shown(step: Step, wait: Wait) -> bool:
        """Nesting shows a wait for a child. What ends a step by cancelling it was no wait."""
        other = None if wait.step is None else steps.get(wait.step)
        if other is None or wait.reason != "result":
            return True
        cancelled_it = was_cancelled(step) and (other.failed or other.id in winners)
        return other.parent != step.id and not cancelled_it

    found: dict[int, list[Wait]] = {}
    for step in steps.values():
        if not step.waits:
            continue
        waits = [wait for wait in stored_waits(step) or () if is_shown(step, wait)]
        barrier = next((w for w in step.waits if w.reason == "barrier"), None)
        if barrier and step.round is not None and barrier.step in steps:
            last = last_of_round[step.parent, steps[barrier.step].round]
            if last not in step.after and barrier.end_ns - barrier.start_ns >= LEAST_BARRIER_NS:
                waits.append(replace(barrier, step=last))
        if waits:
            found[step.id] = waits
    for item, wait in _waits_in_maps(timeline):
        if not any(known.reason == "limit" for known in found.get(item.id, ())):
            found.setdefault(item.id, []).append(wait)
    return found


def _waits_in_maps(timeline: Timeline) -> Iterator[tuple[Step, Wait]]:
    """No wait is recorded for an item past a Map's limit, since the limit implies it."""
    for limit in timeline.limits:
        if limit.map is not None and limit.capacity is not None:
            for hold in limit.holds[limit.capacity :]:
                times = limit.map.start_ns, hold.step.start_ns
                yield hold.step, Wait(hold.giver, "limit", *times, limit.name, limit.capacity)


def waits_in_words(index: RunIndex, waits: Iterable[Wait]) -> Iterator[str]:
    groups: dict[str, list[Wait]] = {}
    for wait in waits:
        groups.setdefault(_waited_for(wait), []).append(wait)
    for what, alike in groups.items():
        periods = {(wait.start_ns, wait.end_ns) for wait in alike}
        steps = [index.steps[wait.step] for wait in alike if wait.step in index.steps]
        steps.sort(key=lambda cause: -index.ends[cause.id])
        names = list(dict.fromkeys(cause.node for cause in steps))
        named = ", ".join(names[:MOST_NAMED]) + ", …" * (len(names) > MOST_NAMED)
        time = format_duration(sum(end - start for start, end in periods) / 1e9)
        yield f"waited {time} for {what}" + (f" ({named})" if named else "")


def _waited_for(wait: Wait) -> str:
    if wait.reason != "limit":
        return "a result" if wait.reason == "result" else "the round to end"
    if wait.resource == EVENT_LOOP:
        return "the event loop"
    size = f" of {wait.capacity}" if wait.capacity else ""
    return f"a slot{size} in {wait.resource}" if wait.resource else f"a slot{size}"
