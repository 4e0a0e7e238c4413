"""A run's conversations as a person reads them: history apart, and every tool in its place."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator
from typing import Literal, NamedTuple

from .._model.run import Run, Step
from .._schema.genai import is_model_call, tool_name_of
from .apis.chat import Message, Part, parts_of
from .calls import Call, ToolUse, meaning, tool_uses
from .messages import Conversation, Turn, conversations_of

_INSTRUCTIONS = ("system", "developer")
_QUOTED_ID = re.compile(r"""["']id["']: ["']([\w-]+)["']""")


class Entry(NamedTuple):
    """A turn, and how the run came by it.

    Attributes:
        kind: ``history`` was said before this run, and only sent again. A ``tool`` is in no
            message, so its turn is made from its step. All else is a ``message``.
    """

    turn: Turn
    kind: Literal["message", "history", "tool"]

    @property
    def own_step(self) -> Step | None:
        """The model call or the tool that produced it in this run."""
        turn = self.turn
        return turn.step if turn.is_reply or turn.step is not turn.call else None


class Transcript(NamedTuple):
    """``calls`` is empty if a step was given messages, and failed before it called a model."""

    entries: list[Entry]
    calls: list[Call]


def transcripts(run: Run) -> list[Transcript]:
    found = conversations_of(run)
    if not found:
        return []
    calls = {call.step.id: call for conversation in found for call in conversation.calls}
    in_order = sorted(calls.values(), key=lambda call: (call.step.start_ns, call.step.id))
    uses = {use.step.id: use for use in tool_uses(run, in_order) if use.step}
    unsent = _unsent_tools(run, found, in_order, uses)
    said_here: set[Hashable] = set()
    made = []
    for conversation in found:
        made.append(
            Transcript(
                list(_entries(conversation, said_here, unsent)),
                [c for c in conversation.calls if c.reply or is_model_call(c.step.attributes)],
            )
        )
        for reply in (turn.message for turn in conversation.turns if turn.is_reply):
            said_here.add(meaning(reply))
            said_here.update(
                str(part["id"]) for part in parts_of(reply, "tool_call") if part.get("id")
            )
    return made


def _entries(
    conversation: Conversation, said_here: Container[Hashable], unsent: dict[int, list[Turn]]
) -> Iterator[Entry]:
    history = _history_length(conversation, said_here)
    waiting: list[Turn] = []
    for at, turn in enumerate(conversation.turns):
        if turn.message["role"] != "tool":
            yield from (Entry(tool, "tool") for tool in waiting)
            waiting = []
        is_history = at < history and turn.message["role"] not in _INSTRUCTIONS
        yield Entry(turn, "history" if is_history else "message")
        if turn.is_reply:
            waiting = unsent.pop(turn.step.id, [])
    waiting += [tool for call in conversation.calls for tool in unsent.pop(call.step.id, [])]
    yield from (Entry(tool, "tool") for tool in waiting)


def _history_length(conversation: Conversation, said_here: Container[Hashable]) -> int:
    """How many of the first turns came before this run: up to the last answer that it was given."""
    given = conversation.calls[0].prompt
    roles = [message["role"] for message in given]
    length = 0
    # An assistant's message at the very end is the start of the answer, written for the model.
    for at, turn in enumerate(conversation.turns[: max(len(given) - 1, 0)]):
        if turn.is_reply or (roles[at] == "assistant" and _is_own(turn.message, said_here)):
            break
        is_old_result = roles[at] == "tool" and length == at and "user" in roles[at:]
        if roles[at] == "assistant" or is_old_result:
            length = at + 1
    return length


def _is_own(message: Message, said_here: Container[Hashable]) -> bool:
    """A framework may retell a reply's tool calls as text, which still has their ids."""
    texts = (str(part["content"]) for part in parts_of(message, "text"))
    quoted = (word for text in texts for word in _QUOTED_ID.findall(text))
    return meaning(message) in said_here or any(word in said_here for word in quoted)


def _unsent_tools(
    run: Run, found: list[Conversation], calls: list[Call], uses: dict[int, ToolUse]
) -> dict[int, list[Turn]]:
    """Turns for the tools whose results are in no message, by the call that each comes after."""
    in_messages = {turn.step.id for each in found for turn in each.turns}
    answered = {
        part["id"]
        for each in found
        for turn in each.turns
        for part in parts_of(turn.message, "tool_call_response")
        if isinstance(part.get("id"), str)
    }
    siblings = defaultdict(list)
    for call in calls:
        siblings[call.step.parent].append(call)
    unsent = defaultdict(list)
    for step in _outermost_tools(run, uses):
        use = uses.get(step.id)
        if step.id in in_messages or (use and _was_answered(use, answered, calls[-1])):
            continue
        near = siblings.get(step.parent) or calls
        begun = bisect_right(near, step.start_ns, key=lambda call: call.step.start_ns)
        after = (use.call if use else near[max(begun - 1, 0)]).step
        unsent[after.id].append(Turn(_tool_message(step, is_named=bool(use)), step, after, -1))
    return dict(unsent)


def _was_answered(use: ToolUse, answered: Container[str], last: Call) -> bool:
    """Some models give every call the same id, so the last call's can't have been answered."""
    return use.call is not last and str(use.part.get("id")) in answered


def _outermost_tools(run: Run, named: Container[int]) -> Iterator[Step]:
    """A tool's own tools are its business, unless they are those of an agent inside it."""
    in_tool: set[int | None] = set()
    for step in run.steps:
        is_inside = step.parent in in_tool and step.operation != "agent"
        if step.id in named or (step.operation == "tool" and not is_inside):
            yield step
        if is_inside or step.operation == "tool":
            in_tool.add(step.id)


def _tool_message(step: Step, *, is_named: bool) -> Message:
    parts: list[Part] = []
    if not is_named:
        name = tool_name_of(step.attributes) or step.node
        parts.append({"type": "tool_call", "name": name, "arguments": step.input})
    if step.output is not None:
        parts.append({"type": "tool_call_response", "response": step.output})
    return {"role": "tool", "parts": parts}
