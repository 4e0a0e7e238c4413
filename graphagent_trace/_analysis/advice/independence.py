"""Steps that ran in series though, by their keys or their content, no data passed between them."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from graphagent._adapting import TOOL_INFERRED

from ..._content.calls import Call, lost_content, tool_uses
from ..._model.index import RunIndex
from ..._model.run import Run, Step
from ..._schema.genai import tool_call_id_of
from ..timing.guesses import PROMPT_NS
from ..timing.happened_before import results_awaited

_WORD = re.compile(r"[^\W_]+")
_FORM_OF_A_MESSAGE = ("role", "type", "finish_reason")


@dataclass
class _Use:
    """What a step, and those inside it, took and gave.

    Attributes:
        by_keys: Whether keys were tracked. If not, the rest comes from captured content.
        reads, writes: State keys.
        steps: The step and then those inside it, if their content is to be read.
    """

    by_keys: bool
    reads: set[str]
    writes: set[str]
    steps: Sequence[Step] = ()

    @cached_property
    def heard(self) -> set[str]:
        return _words([step.input for step in self.steps])

    @cached_property
    def told(self) -> set[str]:
        """An argument that comes back in the result is no news."""
        given, output = (self.steps[0].input, self.steps[0].output) if self.steps else (None, None)
        arguments = given.values() if isinstance(given, Mapping) else ()
        return _words(output) - {value.lower() for value in arguments if isinstance(value, str)}


class _Series:
    """Steps that could all start at once, and what they took and gave."""

    def __init__(self, first: Step, use: _Use | None) -> None:
        """Without ``use``, they are tools that one reply asked for."""
        self.steps, self.by_use = [first], use is not None
        self._by_keys = use is not None and use.by_keys
        self._reads, self._writes, self._told = set[str](), set[str](), set[str]()
        self._decides = False  # whether a model answered, and so may have chosen what ran next
        self._unread: list[_Use] = []  # words cost most, so they are read only when needed
        if use is not None:
            self.note(use)

    def note(self, use: _Use) -> None:
        self._reads |= use.reads
        self._writes |= use.writes
        self._decides |= any(step.operation == "chat" for step in use.steps)
        self._unread.append(use)

    def leaves_free(self, later: _Use, step: Step) -> bool:
        """Whether a later step could have run without waiting for these."""
        if self._by_keys != later.by_keys or (self._decides and step.operation == "tool"):
            return False
        if self._writes & (later.reads | later.writes) or self._reads & later.writes:
            return False
        while self._unread:
            self._told |= self._unread.pop().told
        return not self._told or self._told.isdisjoint(later.heard)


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
        found: dict[int, _Series] = {}  # by the id of the last step
        for child in children:
            if len(child.after) != 1 or child.id in skipped or not index.causes(child):
                continue
            [before] = index.causes(child)
            # A step may read what anything in the round before it wrote.
            alone = before.round is None or width[before.round] == 1
            if not (alone and _only_follows(index, child, before)):
                continue
            series = found.get(before.id)
            if series is not None and followers[before.id] > 1:
                continue
            if asked_together(before, child) and not (series and series.by_use):
                series = series or _Series(before, None)
            elif _mostly_waited(before, child) and gives_something(before):
                earlier, later = use_of(before), use_of(child)
                series = series or _Series(before, earlier)
                if later is None or not (series.by_use and series.leaves_free(later, child)):
                    continue
                series.note(later)
            else:
                continue
            found.pop(before.id, None)
            found[child.id] = series
            series.steps.append(child)
        yield from (series.steps for series in found.values())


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
    if step.kind == "node" and isinstance(step.input, Mapping) and isinstance(step.output, Mapping):
        return _Use(False, set(step.input), set(step.output), steps)
    return _Use(False, set(), set(), steps)


def _within(index: RunIndex, step: Step) -> list[Step]:
    return [index.steps[step_id] for step_id in sorted(index.with_descendants([step.id]))]


def _words(value: Any) -> set[str]:
    unseen, texts = [value], set()
    while unseen:
        value = unseen.pop()
        if isinstance(value, dict):
            is_message = "role" in value or ("type" in value and "content" in value)
            unseen += [v for k, v in value.items() if not (is_message and k in _FORM_OF_A_MESSAGE)]
        elif isinstance(value, list | tuple):
            unseen += value
        elif value is not None:
            texts.add(str(value))
    return set(_WORD.findall(" ".join(texts).lower()))
