"""Steps that ran in series though, by their keys or their content, no data passed between them."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from ..._content.calls import Call, lost_content, tool_uses
from ..._model.index import RunIndex
from ..._model.run import Run, Step
from ..._schema.genai import TOOL_INFERRED, tool_call_id_of
from ..timing.guesses import PROMPT_NS
from ..timing.happened_before import results_awaited

_WORD = re.compile(r"[^\W_]+")
_FORM_OF_A_MESSAGE = ("role", "type", "finish_reason")


@dataclass
class _Use:
    """What some steps, and those inside them, took and gave.

    Attributes:
        reads, writes: State keys.
        heard, told: The words of captured inputs and outputs.
        by_keys: Whether keys were tracked. If not, the rest comes from captured content.
        decides: Whether a model answered, which may have chosen what ran next.
    """

    by_keys: bool
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    heard: set[str] = field(default_factory=set)
    told: set[str] = field(default_factory=set)
    decides: bool = False

    def add(self, other: "_Use") -> "_Use":
        self.reads |= other.reads
        self.writes |= other.writes
        self.heard |= other.heard
        self.told |= other.told
        self.decides |= other.decides
        return self

    def leaves_free(self, later: "_Use", step: Step) -> bool:
        """Whether a later step could have run without waiting for these."""
        if self.by_keys != later.by_keys or (self.decides and step.operation == "tool"):
            return False
        touched = later.reads | later.writes
        return not (self.writes & touched or self.reads & later.writes or self.told & later.heard)


class AskedTogether:
    """Tells whether one reply asked for a tool and the next, which then can't need its result."""

    def __init__(self, run: Run, calls: list[Call]) -> None:
        self._askers = {use.step.id: use.call.step.id for use in tool_uses(run, calls) if use.step}

    def __call__(self, before: Step, step: Step) -> bool:
        if TOOL_INFERRED in before.attributes or TOOL_INFERRED in step.attributes:
            return False
        if before.id in self._askers and step.id in self._askers:
            return self._askers[before.id] == self._askers[step.id]
        # Without content: a model gave each its id, and no model call came between them.
        first, second = tool_call_id_of(before.attributes), tool_call_id_of(step.attributes)
        are_tools = before.operation == step.operation == "tool"
        return are_tools and None not in (first, second) and first != second and not self._askers


def independent_series(
    index: RunIndex, skipped: Container[int], asked_together: AskedTogether
) -> Iterator[list[Step]]:
    """Series of siblings, each caused by the one before alone, that could all start at once."""
    use_of = cache(partial(_use_of, index))
    gives_something = cache(partial(_gives_something, index))
    for children in index.children.values():
        followers = Counter(cause for child in children for cause in child.after)
        width = Counter(child.round for child in children)
        found: dict[int, tuple[list[Step], _Use | None]] = {}  # by the id of the last step
        for child in children:
            if len(child.after) != 1 or child.id in skipped or not index.causes(child):
                continue
            [before] = index.causes(child)
            # A step may read what anything in the round before it wrote.
            alone = before.round is None or width[before.round] == 1
            if not (alone and _only_follows(index, child, before)):
                continue
            series, so_far = found.get(before.id, ([before], None))
            if len(series) > 1 and followers[before.id] > 1:
                continue
            if asked_together(before, child) and so_far is None:
                found[child.id] = series, None
            elif _mostly_waited(before, child) and gives_something(before):
                earlier, later = use_of(before), use_of(child)
                if len(series) == 1 and earlier is not None:
                    so_far = _Use(earlier.by_keys).add(earlier)
                if so_far is None or later is None or not so_far.leaves_free(later, child):
                    continue
                found[child.id] = series, so_far.add(later)
            else:
                continue
            found.pop(before.id, None)
            series.append(child)
        yield from (series for series, _ in found.values())


def _only_follows(index: RunIndex, step: Step, before: Step) -> bool:
    """Whether a step came next whatever `before` gave, and both took some time."""
    if step.via not in ("next", "route", "inferred") or before.result is not True or step.failed:
        return False
    if any(w.step in index.steps and w.end_ns <= step.start_ns for w in results_awaited(step)):
        return False
    return all((each.duration or 0) * 1e9 >= PROMPT_NS for each in (before, step))


def _mostly_waited(*steps: Step) -> bool:
    return all((step.blocking or 0) < (step.duration or 0) / 2 for step in steps)


def _gives_something(index: RunIndex, step: Step) -> bool:
    """A step that gives nothing is there for its side effects, as a check or a save is."""
    return step.output is not None or any(inner.writes for inner in _within(index, step))


def _use_of(index: RunIndex, step: Step) -> _Use | None:
    """None if there is no evidence of what the step used."""
    steps = _within(index, step)
    if any(inner.reads or inner.writes for inner in steps):
        reads = {key for inner in steps for key in inner.reads}
        return _Use(True, reads, {key for inner in steps for key in inner.writes})
    if step.input is None or any(map(lost_content, steps)):
        return None
    use = _Use(False, decides=any(inner.operation == "chat" for inner in steps))
    if step.kind == "node" and isinstance(step.input, Mapping) and isinstance(step.output, Mapping):
        use.reads, use.writes = set(step.input), set(step.output)
    use.heard = {word for inner in steps for word in _words(inner.input)}
    use.told = set(_words(step.output))
    if isinstance(step.input, Mapping):  # An argument that comes back in the result is no news.
        use.told -= {value.lower() for value in step.input.values() if isinstance(value, str)}
    return use


def _within(index: RunIndex, step: Step) -> list[Step]:
    return [index.steps[step_id] for step_id in index.with_descendants([step.id])]


def _words(value: Any) -> Iterator[str]:
    unseen = [value]
    while unseen:
        value = unseen.pop()
        if isinstance(value, Mapping):
            is_message = "role" in value or ("type" in value and "content" in value)
            unseen += [v for k, v in value.items() if not (is_message and k in _FORM_OF_A_MESSAGE)]
        elif isinstance(value, list | tuple):
            unseen += value
        elif value is not None:
            yield from _WORD.findall(str(value).lower())
