"""The calls that runs recorded, and which of them a new call is."""

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from time import time_ns
from typing import Any, NamedTuple

import msgspec

from graphagent._adapting import CONTENT_SHED, RunningStep, plain_content

from .._analysis.compare.exchanges import Exchanges, Request, texts_in
from .._analysis.compare.volatile import UUID, Normalizer
from .._content.apis import Reply
from .._content.calls import read_call
from .._model.index import RunIndex
from .._model.run import Run, Step
from .._schema.credentials import hide_credentials
from .._schema.genai import (
    API,
    OPERATION,
    REQUEST_MODEL,
    TOOL_SEEN_BY,
    tool_call_id_of,
    tool_name_of,
)
from .masks import Masks

MOST_COMPARED = 50  # recorded calls, in the search for a changed call's place
_LONGEST_REPLAY_NS = 3600 * 10**9


class Question(NamedTuple):
    """What a call asks. ``target`` is a tool's name, or else a model's API, operation and name."""

    target: str | tuple[Any, Any, Any]
    content: Any

    @classmethod
    def to_model(cls, attributes: Any, body: Any) -> "Question":
        return cls((attributes[API], attributes[OPERATION], attributes.get(REQUEST_MODEL)), body)


class Recorded:
    """A recorded call of a model, a tool or a retriever.

    Attributes:
        asked_by: The id of the new run whose call took this one's place, once one has.
        is_answered: Whether its answer was given, so that nothing was spent on it.
    """

    asked_by: str | None = None
    is_answered = False
    is_matched = False
    words: set[str] | None = None

    def __init__(self, index: RunIndex, step: Step) -> None:
        self.index, self.run, self.step = index, index.run, step
        self.end_ns = index.ends[step.id]
        self.is_of_model = API in step.attributes
        self.question = (
            Question.to_model(step.attributes, step.input)
            if self.is_of_model
            else Question(name_of(step), step.input)
        )

    def ancestors(self) -> Iterator[Step]:
        """The steps around it, innermost first."""
        step = self.step
        while step.parent is not None and step.parent in self.index.steps:
            step = self.index.steps[step.parent]
            yield step

    @cached_property
    def place(self) -> list[str]:
        return [step.node for step in self.ancestors() if step.parent is not None]


def name_of(tool: Step) -> str:
    return tool_name_of(tool.attributes) or tool.node


def names_asked_by(reply: Any) -> list[str]:
    return [call["name"] for call in Reply(reply or {}, {}, None, finished=True).tool_calls]


def may_run(name: str, run_tools: Collection[str]) -> bool:
    return name in run_tools or "*" in run_tools


class Record:
    """Not for several threads at once.

    Attributes:
        calls: In order of their start. Those inside a tool that is to be answered are left out.
        tools: The steps of all tools that are not inside such a tool, even unanswerable ones.
        originals: For each new run, the recorded one whose calls it first took.
    """

    def __init__(self, runs: Sequence[Run], run_tools: Collection[str]) -> None:
        self.runs = runs
        self.calls: list[Recorded] = []
        self.tools: list[Step] = []
        self._indexes = list(map(RunIndex, runs))
        for index in self._indexes:
            self._add(index, run_tools)
        self.calls.sort(key=lambda call: call.step.start_ns)
        self.originals: dict[str, Run] = {}
        self.masks = Masks(runs, lambda text: self._normalizer.text(text))
        self._renamed: dict[str, str] = {}
        self._by_bytes: dict[int, list[Recorded]] = {}
        for call in self.calls:
            self._by_bytes.setdefault(hash(_encoded(call.question)), []).append(call)

    def _add(self, index: RunIndex, run_tools: Collection[str]) -> None:
        skipped: set[int | None] = set()
        for step in index.run.steps:
            is_answerable = TOOL_SEEN_BY in step.attributes
            if step.parent in skipped:
                skipped.add(step.id)
                continue
            if step.operation == "tool":
                self.tools.append(step)
            if is_answerable or (API in step.attributes and step.input is not None):
                self.calls.append(Recorded(index, step))
            if is_answerable and not may_run(name_of(step), run_tools):
                skipped.add(step.id)

    def take(self, question: Question, step: RunningStep) -> Recorded | None:
        """The recorded call that asked the same, unless another has had it."""
        identical = self._with_same_bytes(question)
        if not (found := _unmatched(identical)):
            question = question._replace(content=plain_content(question.content).value)
            identical = self._with_same_bytes(question)
            found = self._with_same_meaning(question)
            found = found or self._with_same_meaning(self._masked(question))
        if not found:
            return None
        call = min(found, key=lambda call: self._distance(call, step))
        if call not in identical:
            self._note_fresh_uuids(call.question, question)
        call.is_matched = True
        return self._give(call, step)

    def take_place(self, question: Question, step: RunningStep) -> Recorded | None:
        """For a model call that has changed: the one that stood where it stands."""
        free = [
            call
            for call in self.calls
            if call.asked_by is None and call.question.target[:2] == question.target[:2]
        ]
        free = sorted(free, key=lambda call: self._distance(call, step))[:MOST_COMPARED]
        words, place = self._words(question), _place(step)
        for call in free:
            call.words = call.words or self._words(call.question)
        # Elsewhere in the graph, as in a node that was renamed, most of the words must agree.
        near = [call for call in free if self._is_at(call, place)] or [
            call for call in free if len(words ^ (call.words or set())) < len(words)
        ]
        if not near:
            return None
        return self._give(min(near, key=lambda call: len(words ^ (call.words or set()))), step)

    def output_of(self, call: Recorded) -> Any:
        """Where it repeats a UUID that the program had just made, it has today's one."""
        if not self._renamed:
            return call.step.output
        text = msgspec.json.encode(call.step.output).decode()
        return msgspec.json.decode(UUID.sub(lambda old: self._renamed.get(old[0], old[0]), text))

    @cached_property
    def asked_names(self) -> set[str]:
        """The tools that the recorded replies asked for."""
        replies = (call.step.output for call in self.calls if call.is_of_model)
        return {name for reply in replies for name in names_asked_by(reply)}

    def has_lost_content(self) -> bool:
        return any(CONTENT_SHED in step.attributes for run in self.runs for step in run.steps)

    def handoffs(self) -> set[str]:
        """The tools by which the OpenAI Agents SDK only went on to another agent."""
        agents = {step.attributes.get("to_agent") for run in self.runs for step in run.steps}
        names = {re.sub(r"\W", "_", f"transfer_to_{each}").lower() for each in agents if each}
        return names - {name_of(step) for step in self.tools if TOOL_SEEN_BY in step.attributes}

    def is_same_name(self, old: str, new: str) -> bool:
        return old == new or self._normalizer.name(old) == self._normalizer.name(new)

    def _with_same_bytes(self, question: Question) -> Sequence[Recorded]:
        return self._by_bytes.get(hash(_encoded(question)), ())

    def _is_at(self, call: Recorded, place: list[str]) -> bool:
        return len(call.place) == len(place) and all(map(self.is_same_name, call.place, place))

    def _give(self, call: Recorded, step: RunningStep) -> Recorded:
        call.asked_by = step.run.id
        self.originals.setdefault(step.run.id, call.run)
        return call

    def _distance(self, call: Recorded, step: RunningStep) -> tuple[bool, ...]:
        call_id = tool_call_id_of(step.fields.get("attributes", {}))
        return (
            call.asked_by is not None,
            self.originals.get(step.run.id, call.run) is not call.run,
            tool_call_id_of(call.step.attributes) != call_id,
            not self._is_at(call, _place(step)),
        )

    # A request that is not the very same bytes

    def _with_same_meaning(self, question: Question) -> list[Recorded]:
        found = _unmatched(self._by_meaning.get(self._meaning(question), ()))
        if not found:
            return []
        lasting = self._uuids.intersection(_uuids_in(question))
        return [call for call in found if lasting.issubset(_uuids_in(call.question))]

    def _masked(self, question: Question) -> Question:
        return question._replace(content=self.masks.learn(hide_credentials(question.content)))

    def _note_fresh_uuids(self, old: Question, new: Question) -> None:
        olds, news = _uuids_in(old), _uuids_in(new)
        if len(olds) == len(news):
            pairs = zip(olds, news, strict=True)
            self._renamed |= {one: other for one, other in pairs if other not in self._uuids}

    @cached_property
    def _by_meaning(self) -> dict[Hashable, list[Recorded]]:
        calls: dict[Hashable, list[Recorded]] = {}
        for call in self.calls:
            calls.setdefault(self._meaning(call.question), []).append(call)
        return calls

    @cached_property
    def _uuids(self) -> set[str]:
        texts = texts_in([(call.step.input, call.step.output) for call in self.calls])
        return {found for text in set(texts) for found in UUID.findall(text)}

    @cached_property
    def _normalizer(self) -> Normalizer:
        periods = [(index.run.root.start_ns, index.ends[0]) for index in self._indexes]
        return Normalizer([*periods, (time_ns(), time_ns() + _LONGEST_REPLAY_NS)])

    @cached_property
    def _exchanges(self) -> Exchanges:
        return Exchanges(self._normalizer)

    def _meaning(self, question: Question) -> Hashable:
        target, content = question.target, hide_credentials(question.content)
        if isinstance(target, str):
            return target, self._normalizer.normalized(content)
        # The provider may hold the earlier messages, and then only this tells histories apart.
        return target, self._request(question, content), str(content.get("previous_response_id"))

    def _request(self, question: Question, content: Any) -> Request:
        attributes = dict(zip((API, OPERATION, REQUEST_MODEL), question.target, strict=True))
        step = Step(0, "step", "", "OK", True, 0, None, attributes=attributes, input=content)
        return self._exchanges.request(step, read_call(step))

    def _words(self, question: Question) -> set[str]:
        texts = texts_in(self._request(question, question.content))
        return {word for text in texts for word in text.split()}


def _place(step: RunningStep) -> list[str]:
    names = []
    while step.parent is not None and step.parent.parent is not None:
        step = step.parent
        names.append(step.name)
    return names


def _unmatched(calls: Sequence[Recorded]) -> list[Recorded]:
    return [call for call in calls if not call.is_matched]


def _encoded(question: Question) -> bytes:
    try:
        return msgspec.json.encode(question, order="sorted")
    except ValueError:  # half an emoji
        return ascii(question).encode()


def _uuids_in(question: Question) -> list[str]:
    return UUID.findall(_encoded(question).decode())
