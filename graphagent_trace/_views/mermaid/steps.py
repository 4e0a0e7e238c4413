"""What flowcharts and timelines both say about a run's steps."""

from collections.abc import Iterator

from graphagent._adapting import MAP_ITEMS, UNWIRED_ACTION

from ..._analysis.timing.critical_path import critical_path
from ..._analysis.timing.timeline import order_is_guessed
from ..._model.index import RunIndex
from ..._model.run import Run, Step
from ..._model.wording import counted, format_duration
from .text import escape

LARGE_MAP = 8


def caveats(run: Run) -> list[str]:
    notes = ["Partial run, with steps missing or unfinished"] if run.partial else []
    if order_is_guessed(run):
        notes.append("Order inferred from timing")
    return notes


def critical_steps(index: RunIndex) -> set[int]:
    """The ids of the steps on the critical path, and of those that they ran inside."""
    return index.with_ancestors(segment.step.id for segment in critical_path(index.run))


def is_large_map(step: Step) -> bool:
    items = step.attributes.get(MAP_ITEMS)
    return isinstance(items, int) and items > LARGE_MAP


def nested(index: RunIndex) -> Iterator[tuple[Step, int]]:
    """The steps to draw, and their depths, each followed by those that ran inside it."""
    root = index.run.root
    top = index.children.get(0, []) if root.kind == "flow" else [root]
    stack = [(step, 0) for step in reversed(top)]
    while stack:
        step, depth = stack.pop()
        yield step, depth
        if not is_large_map(step):
            stack += [(child, depth + 1) for child in reversed(index.children.get(step.id, ()))]


def describe(step: Step, index: RunIndex, *, with_action: bool = True) -> list[str]:
    """A step's name, then its time and whatever was not plain success."""
    lines = [escape(step.node)]
    if step.duration is not None:
        lines.append(format_duration(step.duration))
    if step.status != "OK":
        cause = step.error.get("type") if step.error and step.status == "ERR" else None
        lines.append(escape(cause) if cause else step.status)
    elif step.result is False:
        lines.append("False")
    elif with_action and isinstance(step.result, str):
        lines.append(f"→ {escape(step.result)}")
    if step.attempt > 1:
        lines.append(f"attempt {step.attempt}")
    if is_large_map(step):
        lines.append(_map_counts(step, index.children.get(step.id, [])))
    if (unwired := step.attributes.get(UNWIRED_ACTION)) is not None:
        lines.append(f"unwired action {escape(str(unwired))}")
    return lines


def _map_counts(step: Step, attempts: list[Step]) -> str:
    retried = {cause for attempt in attempts if attempt.via == "retry" for cause in attempt.after}
    last = [attempt for attempt in attempts if attempt.id not in retried]
    counts = {
        "failed": sum(attempt.failed for attempt in last),
        "retried": sum(attempt.attempt > 1 for attempt in last),
        "cancelled": sum(attempt.status == "CANCELLED" for attempt in last),
        "unfinished": sum(attempt.end_ns is None for attempt in last),
    }
    outcomes = [f"{count:,} {outcome}" for outcome, count in counts.items() if count]
    return ", ".join([counted(step.attributes[MAP_ITEMS], "item"), *outcomes])
