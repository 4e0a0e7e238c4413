"""What each step was asked and what it answered, in a form that can be compared."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from ..._content.apis.chat import Message, Part
from ..._content.calls import Call
from ..._model.run import Run, Step
from ..._schema.genai import API, PREVIOUS_RESPONSE_ID, model_of
from .volatile import UUID, Normalizer

_SETTINGS = "gen_ai.request."
_NO_SETTINGS = (PREVIOUS_RESPONSE_ID, "gen_ai.request.model", "gen_ai.request.stream")
# The keys of a request that are compared as messages or tools, or that don't change its answer.
_NO_SETTING_KEYS = frozenset(
    (
        *("messages", "contents", "input", "prompt", "system", "instructions"),
        *("systemInstruction", "system_instruction", "tools", "toolConfig", "functions"),
        *("model", "response_format", "stream", "stream_options", "user", "metadata"),
        *("previous_response_id", "conversation"),
    )
)


class Said(NamedTuple):
    """A message, without its ids and its reasoning."""

    role: str
    content: Hashable


class Request(NamedTuple):
    """Equal for two calls that ask the same. A part that was not recorded is None.

    Attributes:
        settings, tools, messages: Of a model call. Any other step has ``input``.
    """

    settings: Hashable = None
    tools: Hashable = None
    messages: tuple[Said, ...] | None = None
    input: Hashable = None


class Exchanges:
    """Reads steps' requests and answers. ``call`` is the step's content, if it called a model."""

    def __init__(self, normalizer: Normalizer) -> None:
        self._normalized = normalizer.normalized
        self._said: dict[int, tuple[Message, Said]] = {}
        self._latest_tools: tuple[object, Hashable] = None, None

    def request(self, step: Step, call: Call | None) -> Request:
        settings = {
            key.removeprefix(_SETTINGS): value
            for key, value in step.attributes.items()
            if key.startswith(_SETTINGS) and key not in _NO_SETTINGS
        }
        if call is not None and API in step.attributes and isinstance(step.input, dict):
            settings = {k: v for k, v in step.input.items() if k not in _NO_SETTING_KEYS}
        if model := model_of(step.attributes):
            settings["model"] = model
        if call is None:
            given = None if step.input is None else self._normalized(step.input)
            return Request(self._normalized(settings) if settings else None, input=given)
        if call.output_schema:
            settings["output_schema"] = call.output_schema
        if call.tools != self._latest_tools[0]:  # most calls offer the same as the one before
            by_name = {str(tool.get("name") or tool.get("type")): tool for tool in call.tools}
            self._latest_tools = call.tools, self._normalized(by_name)
        messages = tuple(map(self._message, call.prompt))
        return Request(self._normalized(settings), self._latest_tools[1], messages)

    def answer(self, step: Step, call: Call | None) -> Hashable:
        if call is not None:
            return _single(tuple(self._message(said).content for said in call.reply))
        return None if step.output is None else self._normalized(step.output)

    def error(self, step: Step) -> Hashable:
        error = step.error or {}
        text = ": ".join(filter(None, (error.get("type"), error.get("message"))))
        return self._normalized(text or step.status) if step.failed else None

    def _message(self, message: Message) -> Said:
        if id(message) not in self._said:
            parts = (_essence(part) for part in message["parts"] if part["type"] != "reasoning")
            content = _single(tuple(self._normalized(part) for part in parts if part != ""))
            self._said[id(message)] = message, Said(message["role"], content)
        return self._said[id(message)][1]


def _essence(part: Part) -> Any:
    match part["type"]:
        case "text":
            return part["content"]
        case "tool_call":
            return {part["name"]: part.get("arguments") or {}}
        case "tool_call_response":
            return part["response"]
    return part


def _single(items: tuple[Hashable, ...]) -> Hashable:
    return items[0] if len(items) == 1 else items or None


def uuids_in(run: Run) -> set[str]:
    """Those in the run's content and names."""
    texts = set(texts_in([(step.node, step.input, step.output) for step in run.steps]))
    return {found for text in texts for found in UUID.findall(text)}


def texts_in(value: Any) -> Iterator[str]:
    """The texts in plain or normalized data. A shared message is read once."""
    unseen, seen = [value], set()
    while unseen:
        value = unseen.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, bytes):
            yield value.decode()
        elif isinstance(value, dict | list | tuple | frozenset) and id(value) not in seen:
            seen.add(id(value))
            unseen += value.values() if isinstance(value, dict) else value
