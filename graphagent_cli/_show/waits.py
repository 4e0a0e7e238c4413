"""What held a step up, in words."""

from collections.abc import Iterator
from itertools import islice

from graphagent_trace import Step, Wait
from graphagent_trace._analysis.timing.guesses import EVENT_LOOP
from graphagent_trace._model.index import RunIndex

from .._terminal import duration

MOST_LOOKED_AT = 100
MOST_NAMED = 3


def notable_waits(index: RunIndex, step: Step, least_ns: float) -> list[Wait]:
    """Waiting for its own children is what a parent does, so those are left out."""
    return [
        wait
        for wait in islice(step.waits or (), MOST_LOOKED_AT)
        if wait.end_ns - wait.start_ns >= least_ns and not _is_for_child(index, step, wait)
    ]


def waits_in_words(index: RunIndex, step: Step, least_ns: float) -> Iterator[str]:
    groups: dict[str, list[Wait]] = {}
    for wait in notable_waits(index, step, least_ns):
        groups.setdefault(_waited_for(wait), []).append(wait)
    for what, waits in groups.items():
        stretches = {(wait.start_ns, wait.end_ns) for wait in waits}
        steps = [index.steps[wait.step] for wait in waits if wait.step in index.steps]
        steps.sort(key=lambda cause: -index.ends[cause.id])
        names = list(dict.fromkeys(cause.node for cause in steps))
        named = ", ".join(names[:MOST_NAMED]) + ", …" * (len(names) > MOST_NAMED)
        time = duration(sum(end - start for start, end in stretches) / 1e9)
        yield f"waited {time} for {what}" + (f" ({named})" if named else "")
    if step.blocking and step.blocking * 1e9 >= 5 * least_ns:  # every step holds it a little
        yield f"held the event loop for {duration(step.blocking)}"


def _is_for_child(index: RunIndex, step: Step, wait: Wait) -> bool:
    cause = None if wait.step is None else index.steps.get(wait.step)
    return wait.reason == "result" and cause is not None and cause.parent == step.id


def _waited_for(wait: Wait) -> str:
    if wait.reason != "limit":
        return "a result" if wait.reason == "result" else "the round to end"
    if wait.resource == EVENT_LOOP:
        return "the event loop"
    size = f" of {wait.capacity}" if wait.capacity else ""
    return f"a slot{size} in {wait.resource}" if wait.resource else f"a slot{size}"
