"""What each node's writes did to the state.

A node gives back an update, and its framework may merge that, as LangGraph's reducers do. So only
the next step to read a key shows what became of it.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import Any, Literal

from .._model.run import Run, Step

Effect = Literal["appended", "unchanged", "replaced"]


def write_effects(run: Run) -> dict[int, dict[str, Effect]]:
    """By step and key. A write is left out if the key is new, or the record does not tell."""
    nodes = [step for step in run.steps if step.parent is not None and not step.operation]
    readings = _readings(run.root, nodes)
    known = dict(_mapping(run.root.input))
    effects: defaultdict[int, dict[str, Effect]] = defaultdict(dict)
    for step in sorted(nodes, key=lambda step: step.end_ns or 0):
        for key, written in _mapping(step.output).items():
            seen = readings.get(key, [])
            at = bisect_left(seen, step.end_ns or 0, key=lambda reading: reading[0])
            before = _mapping(step.input) if key in _mapping(step.input) else known
            after = [value for _, value in seen[at : at + 1]]
            if key in before and (effect := _effect(before[key], written, after)):
                effects[step.id][key] = effect
            known[key] = after[0] if after else written
    return dict(effects)


def _effect(before: Any, written: Any, after: list[Any]) -> Effect | None:
    """``after`` holds the value that was read next, if any was."""
    if isinstance(before, list):
        if not after:
            return "appended" if _extends(written, before) else None
        if _extends(after[0], before):
            return "appended" if written != [] else "unchanged"
    if written == before:
        return "unchanged" if after in ([], [before]) else None
    return "replaced" if after in ([], [written]) else None


def _extends(later: Any, earlier: list[Any]) -> bool:
    return (
        isinstance(later, list) and len(later) > len(earlier) and later[: len(earlier)] == earlier
    )


def _readings(root: Step, nodes: list[Step]) -> dict[str, list[tuple[int, Any]]]:
    """Each key's values as nodes were given them, and as the run ended, in time order."""
    states = sorted(((step.start_ns, step.input) for step in nodes), key=lambda state: state[0])
    readings = defaultdict(list)
    for time_ns, state in [*states, (2**63, root.output)]:
        for key, value in _mapping(state).items():
            readings[key].append((time_ns, value))
    return readings


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
