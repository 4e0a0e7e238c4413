"""Finds the model calls of a run that have content, and the steps that ran their tool calls."""

from collections import deque
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import msgspec

from graphagent._adapting import CONTENT_CUT, CONTENT_SHED, FUNCTION_NAME

from .._model.run import Run, Step
from .._schema.content import INCOMPLETE
from .._schema.genai import (
    API,
    CHOICE_COUNT,
    EARLY_ENDS,
    FINISH_REASONS,
    PREVIOUS_RESPONSE_ID,
    RESPONSE_ID,
    finish_reason,
    is_model_call,
    provider_of,
    tool_call_id_of,
    tool_name_of,
)
from .apis.api import Api, field, listed
from .apis.chat import (
    Converted,
    Message,
    Part,
    continued,
    model_output,
    names_stored_context,
    parsed,
    parts_of,
    request_input,
)
from .apis.known import API_NAMED

_MARKS_OF_LOSS = (CONTENT_CUT, CONTENT_SHED, "anthropic.content.truncated")


class Call(NamedTuple):
    """A model call. Tool calls' arguments are as they were given: often JSON text.

    Attributes:
        output_schema: That of the structured output which the model was to give.
    """

    step: Step
    prompt: list[Message]
    reply: list[Message]
    tools: list[dict[str, Any]]
    output_schema: dict[str, Any] | None = None

    @property
    def answer(self) -> list[Message]:
        """The reply, or the first of its choices."""
        if len(self.reply) < 2:
            return self.reply
        # Some instrumentations give each of one turn's tool calls a message of its own.
        are_choices = (
            field(self.step.output, "choices", "candidates") is not None
            or self.step.attributes.get(CHOICE_COUNT) == len(self.reply)
            or all(said["role"] == "assistant" and parts_of(said, "text") for said in self.reply)
        )
        return self.reply[:1] if are_choices else self.reply

    @property
    def lacks_context(self) -> bool:
        """Whether the model was also given something that only the provider holds."""
        return names_stored_context(self.step.input, _api_of(self.step))

    @property
    def reply_ids(self) -> list[str]:
        """The ids by which a later call may name the reply: its own, and its tool calls'."""
        calls = (part for said in self.answer for part in parts_of(said, "tool_call"))
        own = _identifier(self.step, RESPONSE_ID, self.step.output, "id")
        thread = _provider_conversation(self.step)
        return [str(each) for each in (own, thread, *(call.get("id") for call in calls)) if each]

    @property
    def continues(self) -> str | None:
        """An id of the reply that this call goes on from, where the provider keeps the history."""
        step = self.step
        if named := _identifier(step, PREVIOUS_RESPONSE_ID, step.input, "previous_response_id"):
            return named
        if thread := _provider_conversation(step):
            return thread
        first = next((said for said in self.prompt if said["role"] != "system"), None)
        results = parts_of(first, "tool_call_response") if first else []
        return str(results[0].get("id")) if results else None


class ToolUse(NamedTuple):
    """A tool call that a model asked for, and the step that ran it, if one was recorded."""

    call: Call
    part: Part
    step: Step | None


def lost_content(step: Step) -> bool:
    if isinstance(step.input, dict) and step.input.get(INCOMPLETE) and "messages" in step.input:
        return True
    return any(step.attributes.get(mark) for mark in _MARKS_OF_LOSS)


def read_call(step: Step, converted: Converted | None = None) -> Call | None:
    """A step's content as a model call; None if it holds no messages."""
    if step.input is None and step.output is None:
        return None
    if step.operation in ("tool", "embeddings", "retrieval"):
        return None
    is_call = is_model_call(step.attributes)
    request = request_input(step.input, from_model_call=is_call, converted=converted)
    if is_call and not request["messages"] and FUNCTION_NAME in step.attributes:
        request = request_input(_only_argument(step), from_model_call=True, converted=converted)
    if not (is_call or request["messages"]):
        return None
    reply = model_output(step.output)
    # A node that only reads a list of messages from its state has called no model.
    if not (reply or (request["messages"] and (is_call or step.failed))):
        return None
    prompt = request["messages"]
    if reply and _is_prefilled(step, prompt):
        prompt, reply = prompt[:-1], [continued(prompt[-1], said) for said in reply]
    reply = _with_early_ends(reply, step.attributes.get(FINISH_REASONS))
    return Call(step, prompt, reply, request.get("tools", []), request.get("output_schema"))


def _only_argument(step: Step) -> Any:
    """A function that stands for a model call may give its prompt any name."""
    arguments = list(step.input.values()) if isinstance(step.input, dict) else []
    return arguments[0] if len(arguments) == 1 else None


def _api_of(step: Step) -> Api | None:
    return API_NAMED.get(str(step.attributes.get(API)))


def _is_prefilled(step: Step, prompt: list[Message]) -> bool:
    """Whether the prompt ends with the first words of the answer."""
    if not prompt or prompt[-1]["role"] != "assistant" or parts_of(prompt[-1], "tool_call"):
        return False
    match field(step.input, "messages"):
        case [*_, {"prefix": True} | {"partial": True}]:  # Mistral's and DeepSeek's; Moonshot's
            return True
    api = _api_of(step)
    return api.takes_prefill if api else provider_of(step.attributes) == "anthropic"


def _with_early_ends(reply: list[Message], reasons: Any) -> list[Message]:
    """A span or a broken stream says only in the attributes that an answer stopped short."""
    reasons = [finish_reason(str(each)) for each in listed(parsed(reasons))]
    if len(reasons) == 1:
        reasons *= len(reply)
    early = {at: reason for at, reason in enumerate(reasons) if reason in EARLY_ENDS}
    return [
        said | {"finish_reason": early[at]} if at in early else said
        for at, said in enumerate(reply)
    ]


def _provider_conversation(step: Step) -> str | None:
    named = field(step.input, "conversation")
    named = field(named, "id") or named
    return named if isinstance(named, str) and "input" in step.input else None


def model_calls(run: Run) -> list[Call]:
    """The run's calls in start order, without the steps that only wrap one."""
    converted = Converted()
    # In start order, since each builds on the earlier ones. Other steps mostly just wrap these.
    declared = {s.id: read_call(s, converted) for s in run.steps if is_model_call(s.attributes)}
    around: set[int | None] = set()
    for step in reversed(run.steps):
        if declared.get(step.id) or step.id in around:
            around.add(step.parent)
    read = [
        declared.get(s.id) if s.id in declared or s.id in around else read_call(s, converted)
        for s in run.steps
    ]
    calls = []
    above_any: set[int | None] = set()
    # A tool or an agent that ran inside a model's span made calls of its own.
    directly_above: set[int | None] = set()
    for step, found in zip(reversed(run.steps), reversed(read), strict=True):
        is_wrapper = step.id in above_any and (
            step.id in directly_above or not is_model_call(step.attributes)
        )
        if call := None if is_wrapper else found:
            calls.append(call)
        if call or step.id in above_any:
            above_any.add(step.parent)
        if (call or step.id in directly_above) and step.operation not in ("tool", "agent"):
            directly_above.add(step.parent)
    return sorted(calls, key=lambda call: (call.step.start_ns, call.step.id))


def tool_uses(run: Run, calls: Iterable[Call]) -> list[ToolUse]:
    """Pairs each tool call in the replies with a step: by its id, or by its name and arguments."""
    waiting: dict[Hashable, deque[Step]] = {}
    for step in run.steps:
        if step.operation == "tool" or (step.input is not None and not step.operation):
            name = tool_name_of(step.attributes) or step.node
            if call_id := tool_call_id_of(step.attributes):
                waiting.setdefault(call_id, deque()).append(step)
            if step.operation == "tool":
                waiting.setdefault((name, _arguments_key(step.input)), deque()).append(step)
            else:
                waiting.setdefault((name,), deque()).append(step)
    uses, taken = [], set()
    for call in calls:
        for part in (part for said in call.answer for part in parts_of(said, "tool_call")):
            name, found = part["name"], None
            for key in (
                str(part.get("id")),
                (name, _arguments_key(part.get("arguments"))),
                (name,),
            ):
                steps = waiting.get(key)
                while steps and (steps[0].id in taken or steps[0].start_ns < call.step.start_ns):
                    steps.popleft()
                if steps:
                    found = steps.popleft()
                    taken.add(found.id)
                    break
            uses.append(ToolUse(call, part, found))
    return uses


def _arguments_key(arguments: Any) -> bytes:
    """Gemini leaves out the arguments of a call that has none."""
    return canonical({} if arguments is None else arguments)


def meaning(message: Message) -> Hashable:
    """What stays the same when a reply is sent back as history: not its ids or its reasoning."""
    text = "".join(part["content"] for part in parts_of(message, "text"))
    said: list[Hashable] = [message["role"], text.strip()]
    for part in message["parts"]:
        match part["type"]:
            case "tool_call":
                said.append((part["name"], canonical(part.get("arguments") or {})))
            case "tool_call_response":
                response = part["response"]
                said.append((response if isinstance(response, str) else canonical(response),))
            case kind if kind not in ("text", "reasoning"):
                said.append(canonical(part))
    return tuple(said)


def canonical(value: Any) -> bytes:
    """Equal for equal data, whether or not it came as JSON text."""
    try:
        return msgspec.json.encode(parsed(value), order="sorted")
    except (TypeError, ValueError):  # such as half an emoji, in a run that was never stored
        return ascii(value).encode()


def _identifier(step: Step, attribute: str, content: Any, key: str) -> str | None:
    found = step.attributes.get(attribute) or (isinstance(content, dict) and content.get(key))
    return str(found) if found else None
