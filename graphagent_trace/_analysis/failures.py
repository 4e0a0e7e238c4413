"""Where a failure began, as opposed to the steps that passed it on."""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from graphagent import State

from .._model.assembly import as_run
from .._model.index import RunIndex
from .._model.run import Run, Step
from .timing.guesses import was_cancelled
from .timing.timeline import is_map

MOST_MESSAGE_CHARACTERS = 1000
# Words with a digit in them, but not an HTTP status, which tells one error from another.
_VARYING = re.compile(r"(?<![\w-])(?![45]\d\d(?![\w-]|\.\d))[\w-]*\d[\w-]*(?:\.\d\w*)*")

ErrorKey = tuple[str, str | None, str, str]
"""An error's node, service, type, and message without its numbers and ids."""


class ErrorOrigin(Struct, frozen=True, gc=False, array_like=True):
    """An error, at the step in which it began."""

    node: str
    service: str | None
    type: str
    message: str
    step: int

    @property
    def key(self) -> ErrorKey:
        return error_key(self.node, self.service, self.type, self.message)


@lru_cache(256)
def error_key(node: str, service: str | None, error_type: str, message: str) -> ErrorKey:
    """The same for errors that count as one."""
    return node, service, error_type, _VARYING.sub("#", message)


def failure_origin(run: Run | State) -> Step | None:
    """The step in which a failed run's failure began, or in which a cancelled run hung.

    That is the innermost step whose error, or False, reached the root. Failures that were
    retried or routed round are passed over. Of several that remain, it is the first to end.
    Any other run gives None.
    """
    return origin_in(RunIndex(as_run(run)))


def origin_in(index: RunIndex) -> Step | None:
    run = index.run
    cancelled = run.root.status == "CANCELLED"
    if not (cancelled or run.failed):
        return None
    step = run.root
    descend = _hanging_child if cancelled else failure_source
    while (source := descend(index, step)) is not None:
        step = source
    return step


def _hanging_child(index: RunIndex, step: Step) -> Step | None:
    """Of the children that were cancelled along with a step, the one that had run longest."""
    children = index.children.get(step.id, [])
    # A child that was cancelled before its siblings went on had merely lost a race.
    moves = (c.start_ns if c.status == "CANCELLED" else index.ends[c.id] for c in children)
    last_move = max(moves, default=0)
    hung = (c for c in children if c.status == "CANCELLED" and index.ends[c.id] >= last_move)
    return next(hung, None)


def error_origins(run: Run) -> list[ErrorOrigin]:
    """Each error once, however many steps passed it on."""
    if not [step for step in run.steps if step.status != "OK"]:
        return []
    origins = []
    index = RunIndex(run)
    for step in own_failures(index):
        error = telling_error(index, step) or {}
        message = error.get("message", "")[:MOST_MESSAGE_CHARACTERS]
        error_type = error.get("type") or step.status
        origins.append(ErrorOrigin(step.node, step.service, error_type, message, step.id))
    return origins


def telling_error(index: RunIndex, step: Step) -> Mapping[str, str] | None:
    """A step's error. A timeout reaches a span as a cancellation, and only its parent names it."""
    outer = step
    while was_cancelled(outer) and outer.id:
        inner, outer = outer, index.steps[index.parent_id(outer)]
        if not outer.failed or failure_source(index, outer) is not inner:
            return step.error
    return outer.error or step.error


def own_failures(index: RunIndex) -> list[Step]:
    """The failed steps, without those that only passed on the error of a child."""
    return [
        step for step in index.steps.values() if step.failed and failure_source(index, step) is None
    ]


def failure_source(index: RunIndex, step: Step) -> Step | None:
    """The child from which a step got its error or its False."""
    children = index.children.get(step.id)
    if not children:
        return None
    handled = {cause for child in children if child.via != "inferred" for cause in child.after}
    suspects = [
        child
        for child in children
        if child.id not in handled
        and (child.failed or (not step.failed and child.status == "OK" and child.result is False))
    ]
    if step.kind != "flow" and not is_map(step):
        # Users' own retries, and those of other systems, have no edge: only the name recurs.
        last_starts = {child.node: (child.start_ns, child.id) for child in children}
        suspects = [s for s in suspects if last_starts[s.node] <= (index.ends[s.id], s.id)]
    same = [suspect for suspect in suspects if _same_error(suspect, step)]
    if same or any(child.status == "CANCELLED" for child in children if step.status == "TIMEOUT"):
        suspects = same
    return min(
        suspects, key=lambda s: (not s.failed, was_cancelled(s), index.ends[s.id]), default=None
    )


def _same_error(one: Step, other: Step) -> bool:
    if not one.error or not other.error or not one.error.get("message"):
        return False
    return all(one.error.get(part) == other.error.get(part) for part in ("type", "message"))
