"""What a model was told and what it said, by call and by conversation."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from graphagent._adapting import IS_TASK

from .._model.run import Run, Step
from .apis.chat import Message, Part, model_input, model_output, parsed, parts_of
from .calls import Call, model_calls, read_call, tool_uses
from .histories import Histories


class Turn(NamedTuple):
    """A message of a conversation.

    Attributes:
        step: The model call that said it, or the tool whose result it is. For any other message,
            the first call that was given it.
        call: The model call in which it first stands, at ``position`` in `messages` of that call.
        is_reply: Whether a model said it in this run.
    """

    message: Message
    step: Step
    call: Step
    position: int
    is_reply: bool = False


@dataclass
class Conversation:
    turns: list[Turn] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


def messages(step: Step) -> list[Message]:
    """A model call's input and then its output, in the shape of the GenAI conventions.

    For the root of a task, its question and its last reply. Empty for any other step, or if the
    content was not captured.
    """
    if IS_TASK in step.attributes:
        return list(map(readable, model_input(step.input)["messages"] + model_output(step.output)))
    call = read_call(step)
    return [readable(message) for message in call.prompt + call.reply] if call else []


def conversations(run: Run) -> list[list[Message]]:
    """The run's conversations, oldest first. A call that continues an earlier one extends it."""
    return [[readable(turn.message) for turn in found.turns] for found in conversations_of(run)]


def readable(message: Message) -> Message:
    """A copy in which each tool call's arguments are data, where they were JSON text."""
    return {**message, "parts": [_readable_part(part) for part in message["parts"]]}


def _readable_part(part: Part) -> Part:
    if part["type"] == "tool_call" and "arguments" in part:
        return {**part, "arguments": parsed(part["arguments"])}
    return dict(part)


def conversations_of(run: Run) -> list[Conversation]:
    """`conversations`, with the step that made each turn. Arguments stay as they were given."""
    calls = model_calls(run)
    if not calls:
        return []
    uses = tool_uses(run, calls)
    ran = {(use.call.step.id, str(use.part.get("id"))): use.step for use in uses if use.step}
    joiner = _Joiner(ran)
    for call in calls:
        joiner.add(call)
    return joiner.conversations


class _Joiner:
    """Joins calls into conversations. A call costs only as much as the messages that it adds."""

    def __init__(self, tool_steps: dict[tuple[int, str], Step]) -> None:
        self.conversations: list[Conversation] = []
        self._tool_steps = tool_steps  # by the step that asked, and the tool call's id
        self._histories = Histories()
        self._ending_at: dict[int, deque[Conversation]] = {}
        self._replied: dict[int, Step] = {}  # the latest call whose reply ended each history
        self._by_response: dict[str | None, tuple[Conversation, int, int]] = {}

    def add(self, call: Call) -> None:
        prompt, answer = call.prompt, call.answer
        earlier, known, start = self._by_response.get(call.continues, (None, 0, 0))
        asked = self._histories.of(prompt)
        # A framework may record the whole history, though it sent only the end.
        if earlier and self._histories.without_last(asked, len(prompt) - known) == start:
            earlier = None
        skipped = 0
        if earlier:
            if prompt and prompt[0] == earlier.turns[0].message:
                skipped = int(prompt[0]["role"] == "system")  # instructions are sent each time
            asked = self._histories.after(start, prompt[skipped:])
        ended = self._histories.after(asked, answer)
        if self._is_second_report(call, ended):
            return
        # The longest conversation that the prompt starts with.
        shared, history = len(prompt), asked
        while shared > skipped and not self._ending_at.get(history):
            shared, history = shared - 1, self._histories.without_last(history)
        if waiting := self._ending_at.get(history):
            conversation = waiting.popleft()
            if shared > skipped:
                _adopt_call_ids(conversation, prompt[shared - 1])
        else:
            conversation = Conversation(earlier.turns[:known] if earlier else [])
            conversation.calls = earlier.calls[:] if earlier else []
            self.conversations.append(conversation)
        self._extend(conversation, call, shared, history)
        if answer:
            self._replied[ended] = call.step
        self._ending_at.setdefault(ended, deque()).append(conversation)
        if conversation.turns:
            for reply_id in call.reply_ids:
                self._by_response[reply_id] = (conversation, len(conversation.turns), ended)

    def _is_second_report(self, call: Call, history: int) -> bool:
        """Whether another instrumentation has given this very call."""
        first, step = self._replied.get(history), call.step
        return (
            first is not None
            and bool(call.answer)
            and first.node != step.node
            and first.attributes.keys() != step.attributes.keys()
            and (first.end_ns or 0) >= (step.end_ns or step.start_ns)
        )

    def _extend(self, conversation: Conversation, call: Call, first: int, history: int) -> None:
        turns = conversation.turns
        asker = turns[-1].step if turns else None
        for position, message in enumerate(call.prompt[first:] + call.answer, first):
            history = self._histories.after(history, [message])
            step, is_reply = call.step, position >= len(call.prompt)
            if not is_reply and history in self._replied:  # a branch off another conversation
                asker = step = self._replied[history]
                is_reply = True
            elif asker and (results := parts_of(message, "tool_call_response")):
                step = self._tool_steps.get((asker.id, str(results[0].get("id"))), step)
            turns.append(Turn(message, step, call.step, position, is_reply))
        conversation.calls.append(call)


def _adopt_call_ids(conversation: Conversation, sent_back: Message) -> None:
    """Take the last reply as it was sent back if its calls have new ids, which the results use."""
    last = conversation.turns[-1]
    old, new = (
        [part.get("id") for part in parts_of(said, "tool_call")]
        for said in (last.message, sent_back)
    )
    if old != new:
        conversation.turns[-1] = last._replace(message=sent_back)
