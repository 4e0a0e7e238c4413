"""Finds prompts, replies and tools' values in a span's attributes and events, and puts them back.

The names are those of the GenAI conventions, OpenInference, OpenLLMetry, pydantic-ai, the Vercel
AI SDK, Google's ADK, Langfuse and the anthropic client. A name covers all the names beneath it.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from .._content.apis.chat import Message, model_input, model_output, parsed, request_input
from .genai import is_model_call, operation_of
from .langfuse import langfuse_attributes
from .step import Step

Events = Iterable[tuple[str, Mapping[str, Any]]]

INCOMPLETE = "incomplete"
"""A key of a model's input: some of its messages were lost before the span reached us."""

_INPUT_MESSAGES = "gen_ai.input.messages"
_OUTPUT_MESSAGES = "gen_ai.output.messages"
_TOOL_DEFINITIONS = "gen_ai.tool.definitions"
_ARGUMENTS = "gen_ai.tool.call.arguments"
_RESULT = "gen_ai.tool.call.result"
_ADK_REQUEST = "gcp.vertex.agent.llm_request"
_ADK_RESPONSE = "gcp.vertex.agent.llm_response"

# Instrumentations give one thing in several forms. In each list, the first that is found is read.
_MESSAGES = (
    *(_INPUT_MESSAGES, "llm.input_messages", "gen_ai.prompt"),
    *("ai.prompt.messages", "llm.prompts"),
)
_SYSTEM = ("gen_ai.system_instructions",)
_TOOLS = (_TOOL_DEFINITIONS, "llm.tools", "llm.request.functions", "ai.prompt.tools")
_REPLIES = (_OUTPUT_MESSAGES, "llm.output_messages", "gen_ai.completion", "llm.choices")
_ANSWER_TEXTS = ("ai.response.text", "ai.response.object")
_SETTINGS = ("llm.invocation_parameters", "embedding.invocation_parameters")
_INPUTS = (
    *(_ARGUMENTS, "tool_arguments", "ai.toolCall.args", "ai.toolCall.input"),
    *("gcp.vertex.agent.tool_call_args", "input.value", "traceloop.entity.input"),
    *("gen_ai.task.input", "gen_ai.retrieval.query.text", "reranker.query", "ai.prompt"),
    *("ai.value", "ai.values", "ai.documents", "mcp.request.argument", "db.marqo.search.query"),
    *("llm.prompt_template.variables", "traceloop.prompt.template_variables"),
    *("gen_ai.prompt.variable", "pydantic_ai.decision.state", "gcp.vertex.agent.data"),
    *("input.documents", "reranker.input_documents", "embedding.embeddings"),
    *("langfuse.observation.input", "langfuse.trace.input"),
)
_OUTPUTS = (
    *(_RESULT, "anthropic.tool_result.content", "tool_response", "ai.toolCall.result"),
    *("ai.toolCall.output", "gcp.vertex.agent.tool_response", "output.value"),
    *("traceloop.entity.output", "gen_ai.task.output", "final_result", "ai.response.text"),
    *("ai.response.object", "gen_ai.retrieval.documents", "retrieval.documents"),
    *("reranker.output_documents", "output.documents", "db.query.retrieved_documents"),
    *("mcp.response.value", "pydantic_ai.decision.answers"),
    *("langfuse.observation.output", "langfuse.trace.output"),
)
_OTHERS = (
    *(_ADK_REQUEST, _ADK_RESPONSE, "input.mime_type", "output.mime_type"),
    *("input.images", "output.images", "llm.function_call", "llm.prompt_template.template"),
    *("tool.description", "tool.parameters", "tool.json_schema", "gen_ai.tool.description"),
    *("gen_ai.agent.description", "gen_ai.memory.records", "gen_ai.memory.query.text"),
    *("gen_ai.request.structured_output_schema", "gen_ai.content", "llm.content"),
    *("traceloop.prompt.template", "db.query.result", "db.search.result"),
    *("db.query.embeddings", "db.search.embeddings", "db.chroma.query.where_document"),
    *("pydantic_ai.all_messages", "all_messages_events", "model_request_parameters"),
    *("pydantic_ai.decision.questions", "pydantic_ai.decision.route_question"),
    *("pydantic_ai.decision.route_questions", "pydantic_ai.tool.deferral.metadata"),
    *("ai.response.toolCalls", "ai.response.reasoning", "ai.response.files", "ai.result"),
    *("ai.response.providerMetadata", "ai.embedding", "ai.embeddings", "ai.schema"),
    *("langfuse.observation.status_message", "langfuse.experiment.item.expected_output"),
)
_NAMES = frozenset(
    (*_MESSAGES, *_SYSTEM, *_TOOLS, *_REPLIES, *_SETTINGS, *_INPUTS, *_OUTPUTS, *_OTHERS)
)
_ALWAYS_JSON = (
    *(_INPUT_MESSAGES, _OUTPUT_MESSAGES, _TOOL_DEFINITIONS, *_SYSTEM),
    *("ai.prompt.messages", "ai.response.toolCalls"),
)
_NOT_CONTENT = frozenset(("gen_ai.prompt.name", "gen_ai.prompt.version"))

# These are too common to be content on any span but pydantic-ai's, which has this attribute.
_PYDANTIC_AI = "logfire.json_schema"
_PYDANTIC_AI_NAMES = frozenset(("events", "prompt", "inputs", "embeddings", "model_settings"))

_NUMBERED_ROLE = re.compile(
    r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d{1,9})\.(?:message\.)?role"
)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|developer|user|assistant|tool)\.message")
_CONTENT_EVENTS = (
    *("gen_ai.choice", "gen_ai.content.", "gen_ai.client.inference.operation.details"),
    *("llm.content.", "db.query.result", "db.query.embeddings"),
    *("db.search.result", "db.search.embeddings"),
)

# OpenInference names each item of a list again, as in `llm.tools.0.tool.json_schema`.
_ITEM_NAMES = frozenset(
    ("message", "message_content", "tool_call", "tool", "json_schema", "document", "embedding")
)


def is_content_event(name: str) -> bool:
    return name.startswith(_CONTENT_EVENTS) or _MESSAGE_EVENT.fullmatch(name) is not None


def without_content(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a span's or an event's attributes, without those that hold content.

    What only Langfuse's attributes say is added, under the conventions' names.
    """
    kept = {key: value for key, value in attributes.items() if _content_name(key) is None}
    kept |= langfuse_attributes(kept)
    if _PYDANTIC_AI in kept:
        return {key: value for key, value in kept.items() if key not in _PYDANTIC_AI_NAMES}
    return kept


def split_content(
    attributes: Mapping[str, Any], events: Events = ()
) -> tuple[dict[str, Any], Any, Any]:
    """A span's attributes without any content, and then its input and its output, or None.

    ``events`` are pairs of a name and attributes. The caller drops those for which
    `is_content_event` holds.
    """
    kept = without_content(attributes)
    found = _from_events(events)
    if kept.keys() >= attributes.keys() and not found:
        return kept, None, None
    found = _gathered(found | {key: attributes[key] for key in attributes if key not in kept})
    given, answer = _value(found, _INPUTS, "input"), _value(found, _OUTPUTS, "output")
    if operation_of(kept) in ("tool", "embeddings", "retrieval"):
        return kept, given, answer
    is_call = is_model_call(kept)
    request, reply = _request(found, given, is_call), _reply(found, answer, is_call)
    if _lacks_messages(attributes) or _is_cut_json(found):
        request[INCOMPLETE] = True
    return kept, request if request["messages"] else given, reply or answer


def content_attributes(step: Step) -> dict[str, str]:
    """A step's input and output as attributes of a span, which `split_content` reads back."""
    given, answer = step.input, step.output
    if given is None and answer is None:
        return {}
    values = {}
    if step.operation == "tool":
        values, given, answer = {_ARGUMENTS: given, _RESULT: answer}, None, None
    elif step.operation in ("chat", None) and is_model_call(step.attributes):
        request = request_input(given, from_model_call=True)
        if request["messages"]:
            values = {_INPUT_MESSAGES: request["messages"], _TOOL_DEFINITIONS: request.get("tools")}
            given = None
        if reply := model_output(answer):
            values[_OUTPUT_MESSAGES], answer = reply, None
    # The GenAI conventions have no names for other steps' values, so these are OpenInference's.
    values |= {"input.value": given, "output.value": answer}
    texts = {
        name: msgspec.json.encode(value).decode()
        for name, value in values.items()
        if value is not None
    }
    sides = (side for side in ("input", "output") if f"{side}.value" in texts)
    return texts | {f"{side}.mime_type": "application/json" for side in sides}


@lru_cache(maxsize=8192)
def _content_name(key: str) -> str | None:
    """The longest name of content that is ``key`` or stands above it."""
    if key in _NOT_CONTENT:
        return None
    words = key.split(".", 4)[:4]  # no name has more
    starts = (".".join(words[:count]) for count in range(len(words), 0, -1))
    return next((start for start in starts if start in _NAMES), None)


def _lacks_messages(attributes: Mapping[str, Any]) -> bool:
    """The SDK keeps a span's last 128 attributes, which leaves a gap in numbered messages."""
    numbers = {int(found[1]) for key in attributes if (found := _NUMBERED_ROLE.fullmatch(key))}
    return _INPUT_MESSAGES not in attributes and len(numbers) <= max(numbers, default=-1)


def _is_cut_json(found: Mapping[str, Any]) -> bool:
    """The SDK may also cut each attribute at a length, which leaves JSON that does not parse."""
    texts = (found.get(name) for name in _ALWAYS_JSON)
    return any(
        isinstance(each, str) and each[:2] in ("[{", "[\n") and parsed(each) is each
        for each in texts
    )


def _from_events(events: Events) -> dict[str, Any]:
    """What older instrumentations put in events, under the names that attributes have for it."""
    found: dict[str, Any] = {}
    for name, attributes in events:
        if not is_content_event(name):
            continue
        body = parsed(attributes.get("gen_ai.event.content", attributes.get("body")))
        fields = {**attributes, **body} if isinstance(body, dict) else dict(attributes)
        if speaker := _MESSAGE_EVENT.fullmatch(name):
            calls = {"tool_calls": parsed(fields.get("tool_calls"))}
            found.setdefault(_INPUT_MESSAGES, []).append({"role": speaker[1], **fields, **calls})
        elif name == "gen_ai.choice":
            message = parsed(fields.get("message"))
            message = message if isinstance(message, dict) else {"content": message}
            found.setdefault(_OUTPUT_MESSAGES, []).append({**fields, "message": message})
        else:
            found |= {key: value for key, value in fields.items() if _content_name(key)}
    return found


def _gathered(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each name of content, with ``name.0.role`` and its like made into lists."""
    whole, trees = {}, dict[str, Any]()
    for key, value in flat.items():
        name = _content_name(key) or key
        if name == key:
            whole[name] = value
            continue
        branch = trees.setdefault(name, {})
        *path, leaf = key[len(name) + 1 :].split(".", 12)
        for word in path:
            if not isinstance(branch.get(word), dict):
                branch[word] = {}
            branch = branch[word]
        branch[leaf] = value
    return {name: _with_lists(tree) for name, tree in trees.items()} | whole


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if indexes := [key for key in tree if key.isdecimal()]:
        indexes.sort(key=lambda index: (len(index), index))
        return [_item(_with_lists(tree[index])) for index in indexes]
    return {key: _with_lists(value) for key, value in tree.items()}


def _item(item: Any) -> Any:
    while isinstance(item, dict) and len(item) == 1 and not _ITEM_NAMES.isdisjoint(item):
        [item] = item.values()
    return item


def _first(found: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((found[name] for name in names if name in found), None)


def _structured(value: Any) -> Any:
    """What JSON text of a list or a mapping stands for. Any other text is prose."""
    return parsed(value) if isinstance(value, str) and value.startswith(("[", "{")) else value


def _value(found: Mapping[str, Any], names: tuple[str, ...], side: str) -> Any:
    value = _first(found, names)
    return value if found.get(f"{side}.mime_type") == "text/plain" else parsed(value)


def _request(found: Mapping[str, Any], given: Any, is_call: bool) -> dict[str, Any]:
    said, system = _structured(_first(found, _MESSAGES)), _structured(_first(found, _SYSTEM))
    if said is None:
        raw = parsed(found.get(_ADK_REQUEST)) or given
        request = request_input(raw, from_model_call=True) if is_call else {"messages": []}
        if request["messages"] or not system or given is not None:
            return request
    settings = parsed(_first(found, _SETTINGS))
    settings = settings if isinstance(settings, dict) else {}
    tools = parsed(_first(found, _TOOLS)) or settings.get("tools")
    request = model_input(_flat_messages(said), tools, system)
    if plain := {key: value for key, value in settings.items() if isinstance(value, int | float)}:
        request["settings"] = plain
    return request


def _flat_messages(said: Any) -> Any:
    """OpenLLMetry writes a list of parts as JSON text, and OpenInference wraps a bare prompt."""
    if not isinstance(said, list):
        return said
    messages = []
    for message in said:
        match message:
            case {"role": "user" | "assistant" | "system", "content": str(text)}:
                match _structured(text):
                    case [{"type": "text" | "image_url" | "image" | "tool_result"}, *_] as parts:
                        message = {**message, "content": parts}
            case {"prompt": {"text": text}} | {"completion": {"text": text}} | {"user": text}:
                message = text
        messages.append(message)
    return messages


def _reply(found: Mapping[str, Any], answer: Any, is_call: bool) -> list[Message]:
    if (said := _first(found, _REPLIES)) is not None:
        return model_output(_flat_messages(_structured(said)))
    if not is_call:
        return []
    if calls := parsed(found.get("ai.response.toolCalls")):
        return model_output({"content": found.get("ai.response.text"), "tool_calls": calls})
    return model_output(parsed(found.get(_ADK_RESPONSE)) or _first(found, _ANSWER_TEXTS) or answer)
