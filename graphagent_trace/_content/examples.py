"""Turns runs into examples for fine-tuning a model."""

import hashlib
import pickle
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from graphagent import State

from .._model.assembly import as_runs
from .._model.redaction import without_credentials
from .._model.run import Run
from .._schema.genai import EARLY_ENDS
from .apis.chat import Message, parts_of
from .calls import Call, canonical, lost_content, meaning
from .dialects import (
    MISSING,
    NO_FUNCTION,
    UnfitError,
    exchanges,
    openai_messages,
    tool_definitions,
    trl_messages,
)
from .messages import Conversation, conversations_of

EXAMPLE_FORMATS = ("openai-chat", "openai-pairs", "trl-chat", "trl-pairs", "trl-labelled")

_CUT = "with cut content"
_NO_CONTENT = "with no captured model call"
_HELD_IN_MEMORY_BYTES = 64 * 2**20

Example = dict[str, Any]


def to_examples(
    runs: Iterable[Run | State] | Run | State, format: str, *, score: str | None = None
) -> Iterator[Example]:
    """Examples for fine-tuning, each of them one line of a JSON Lines file.

    Args:
        format: ``"openai-chat"`` or ``"trl-chat"``, for conversations; ``"openai-pairs"`` or
            ``"trl-pairs"``, for a better and a worse answer to one prompt; or ``"trl-labelled"``.
        score: Chat formats keep only the runs in which this is true or above 0. The others need it.

    What was left out is counted in one warning. Raises ValueError if a score is text.
    """
    maker = ExampleMaker(format, score)

    def then_warn() -> Iterator[Example]:
        yield from maker.examples(as_runs(runs))
        if maker.left_out or not maker.count:
            warnings.warn(maker.summary(), stacklevel=2)

    return then_warn()


class _Written(NamedTuple):
    """A conversation in a file's dialect, up to the model's last turn."""

    messages: list[Message]
    tools: dict[str, Any]  # {"tools": [...]}, or empty
    replies: list[tuple[int, bytes, bytes]]  # a position, and digests without and with that reply
    starts: list[bytes]  # digests of the messages alone, up to each of the assistant's


@dataclass
class _Answer:
    conversation: _Written
    position: int
    scores: list[float] = field(default_factory=list)


class ExampleMaker:
    """Makes the examples of one format, and counts them and all that it leaves out."""

    def __init__(self, format: str, score: str | None) -> None:
        if format not in EXAMPLE_FORMATS:
            raise ValueError(f"no format {format!r}; the formats are {', '.join(EXAMPLE_FORMATS)}")
        self._dialect, _, self._form = format.partition("-")
        if score is None and self._form != "chat":
            raise ValueError(f"{format} needs the name of a score, to tell good answers from bad")
        self._score = score
        self._other_scores: set[str] = set()
        self.count = 0
        self.left_out: Counter[tuple[str, str]] = Counter()  # by noun and reason

    def examples(self, runs: Iterable[Run]) -> Iterator[Example]:
        scored = self._conversations(runs)
        make = {"chat": self._chats, "pairs": self._pairs, "labelled": self._labelled}[self._form]
        for example in make(scored):
            self.count += 1
            yield example

    def summary(self) -> str:
        """How many examples there are, what was left out, and what to do if that is everything."""
        words = [f"{_counted(self.count, 'example') if self.count else 'No example qualifies'}."]
        reasons = [f"{_counted(n, noun)} {why}" for (noun, why), n in self.left_out.most_common()]
        if reasons:
            words.append(f"Left out: {'; '.join(reasons)}.")
        if not self.count and ("run", _NO_CONTENT) in self.left_out:
            words.append("Record with `graphagent run --content`, or content=True.")
        if not self.count and self._other_scores:
            words.append(
                f"Those runs' scores are {', '.join(map(repr, sorted(self._other_scores)[:10]))}."
            )
        return " ".join(words)

    def _conversations(self, runs: Iterable[Run]) -> Iterator[tuple[_Written, float]]:
        for run in runs:
            if (value := self._value(run)) is None:
                continue
            found = conversations_of(without_credentials(run))
            if not found:
                self.left_out[
                    "run", MISSING if any(map(lost_content, run.steps)) else _NO_CONTENT
                ] += 1
            shed = [step for step in run.steps if step.operation == "chat" and lost_content(step)]
            for conversation in found:
                try:
                    # A later call whose content was shed may have held the conversation's end.
                    if (
                        shed
                        and shed[-1].input is None
                        and shed[-1].id > conversation.calls[-1].step.id
                    ):
                        raise UnfitError(MISSING)
                    yield self._written(conversation), value
                except UnfitError as error:
                    self.left_out["conversation", error.args[0]] += 1

    def _value(self, run: Run) -> float | None:
        """The run's score, or None if that rules it out."""
        if self._score is None:
            return 1
        value = run.scores.get(self._score)
        if isinstance(value, str):
            raise ValueError(
                f"the score {self._score!r} of trace {run.trace_id!r} is the text {value!r}; "
                "examples need true, false or a number"
            )
        if value is None:
            self._other_scores.update(run.scores)
            self.left_out["run", f"with no score {self._score!r}"] += 1
        elif self._form == "chat" and not value > 0:
            self.left_out["run", f"in which {self._score!r} is not true or above 0"] += 1
            return None
        return value

    def _written(self, conversation: Conversation) -> _Written:
        turns, calls = conversation.turns[:], [call for call in conversation.calls if call.reply]
        while turns and not (turns[-1].is_reply and turns[-1].message["role"] == "assistant"):
            turns.pop()
        if any(lost_content(call.step) for call in calls):
            raise UnfitError(_CUT)
        if not turns or not calls:
            raise UnfitError("in which the model never answered")
        if any(turn.message.get("finish_reason") in EARLY_ENDS for turn in turns):
            raise UnfitError(_CUT)
        first = conversation.calls[0]
        if not calls[0].prompt or first.continues or any(call.lacks_context for call in calls):
            raise UnfitError(MISSING)
        # A provider that keeps the history does not keep its instructions.
        if any(call.continues and _instructions(call) != _instructions(first) for call in calls):
            raise UnfitError("in which the instructions changed")
        offered = {canonical(tool.get("name", tool)): tool for call in calls for tool in call.tools}
        tools = tool_definitions(offered.values())
        others = [tool.get("name") for tool in offered.values() if tool.get("type") != "function"]
        asked = (part for turn in turns for part in parts_of(turn.message, "tool_call"))
        if any(part["name"] in others for part in asked):
            raise UnfitError(NO_FUNCTION)
        write = openai_messages if self._dialect == "openai" else trl_messages
        replied = {id(turn.message) for turn in turns if turn.is_reply}
        written = _Written([], {"tools": tools} if tools else {}, [], [])
        digest, offer = hashlib.sha256(), hashlib.sha256(canonical(tools)).digest()
        found = exchanges(turn.message for turn in turns)
        for number, exchange in enumerate(found):
            before = offer + digest.digest()
            digest.update(ascii(meaning(exchange.message)).encode())
            if id(exchange.message) in replied or exchange is found[-1]:
                written.replies.append((len(written.messages), before, offer + digest.digest()))
            if exchange.message["role"] == "assistant":
                written.starts.append(digest.digest())
            for _, result in exchange.results:
                digest.update(ascii(meaning(result)).encode())
            written.messages.extend(write(exchange, number))
        return written

    def _distinct(
        self, scored: Iterable[tuple[_Written, float]]
    ) -> Iterator[tuple[_Written, bool]]:
        seen = set()
        for written, value in scored:
            if (key := (written.replies[-1][2], value > 0)) in seen:
                self.left_out["duplicate", "of an earlier example"] += 1
            else:
                seen.add(key)
                yield written, value > 0

    def _chats(self, scored: Iterable[tuple[_Written, float]]) -> Iterator[Example]:
        """Each turn of a chat may be a run that repeats the earlier ones; the last is kept."""
        endings, continued = [], set()
        with SpooledTemporaryFile(_HELD_IN_MEMORY_BYTES) as held:
            for written, _ in self._distinct(scored):
                pickle.dump({"messages": written.messages, **written.tools}, held)
                endings.append(written.starts[-1])
                continued.update(written.starts[:-1])
            held.seek(0)
            for ending in endings:
                example = pickle.load(held)
                if ending in continued:
                    self.left_out["conversation", "that a longer example starts with"] += 1
                else:
                    yield example

    def _labelled(self, scored: Iterable[tuple[_Written, float]]) -> Iterator[Example]:
        for written, label in self._distinct(scored):
            parts = {"prompt": written.messages[:-1], "completion": written.messages[-1:]}
            yield {**parts, "label": label, **written.tools}

    def _pairs(self, scored: Iterable[tuple[_Written, float]]) -> Iterator[Example]:
        """Pairs the answers at each turn where conversations that were the same so far part."""
        by_prompt: dict[bytes, dict[bytes, _Answer]] = {}
        endings: Counter[bytes] = Counter()
        prompts: dict[bytes, list[bytes]] = {}
        for written, value in scored:
            for position, prompt, reply in written.replies:
                answers = by_prompt.setdefault(prompt, {})
                answers.setdefault(reply, _Answer(written, position)).scores.append(value)
            endings[written.replies[-1][2]] += 1
            prompts[written.replies[-1][2]] = [prompt for _, prompt, _ in written.replies]
        paired = set()
        for prompt, answers in by_prompt.items():
            for better, worse in _matches(answers.values()):
                paired.add(prompt)
                yield self._pair(better, worse)
        for ending, count in endings.items():
            if paired.isdisjoint(prompts[ending]):
                self.left_out["conversation", "with no better or worse answer to its prompt"] += (
                    count
                )
            elif count > 1:
                self.left_out["duplicate", "of an earlier example"] += count - 1

    def _pair(self, better: _Answer, worse: _Answer) -> Example:
        prompt, tools = better.conversation.messages[: better.position], better.conversation.tools
        good, bad = ([answer.conversation.messages[answer.position]] for answer in (better, worse))
        if self._dialect == "trl":
            return {"prompt": prompt, "chosen": good, "rejected": bad, **tools}
        given = {"messages": prompt, **tools}
        return {"input": given, "preferred_output": good, "non_preferred_output": bad}


def _instructions(call: Call) -> Any:
    return call.step.input.get("instructions") if isinstance(call.step.input, dict) else None


def _matches(answers: Iterable[_Answer]) -> Iterator[tuple[_Answer, _Answer]]:
    """The best answer against each worse one, and the others against the worst."""
    ranked = sorted(((fmean(each.scores), each) for each in answers), key=lambda pair: -pair[0])
    (highest, best), (lowest, worst) = ranked[0], ranked[-1]
    for score, answer in ranked[1:]:
        if score < highest:
            yield best, answer
        if score > lowest:
            yield answer, worst


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
