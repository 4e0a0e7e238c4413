"""Turns providers' and frameworks' messages into the shape of the GenAI conventions.

A message is ``{"role", "parts"}``, with ``name`` and ``finish_reason`` where they were given.
Each tool result is a message of its own, with the role ``tool``. Each provider's module knows its
own shapes; this one has what they share. Nothing here raises on a value of another shape, and
nothing changes what it is given.
"""

from itertools import groupby
from typing import Any

import msgspec

from ..._schema.genai import finish_reason
from . import parts
from .api import Api, Places, Shapes, field, listed, present
from .frameworks import Frameworks
from .framing import Json
from .known import APIS
from .openai_responses import is_item
from .parts import Message as Message
from .parts import Part as Part
from .parts import parsed as parsed
from .prefixes import Prefixes

TEXT_PARTS = frozenset(("text", "reasoning", "tool_call", "tool_call_response"))

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}
_SPEAKERS = frozenset(("system", "developer", "user", "assistant", "tool", *_ROLES))
_FRAMEWORKS = Frameworks()
_SHAPES: tuple[Shapes, ...] = (
    *(api for api in APIS if api.operation in ("chat", "generate_content")),
    _FRAMEWORKS,
)
_PATHS = {
    name: [path.split(".") for shapes in _SHAPES for path in getattr(shapes.places, name)]
    for name in Places._fields
}


class Converted:
    """Converts each message once, though every call of a conversation repeats the earlier ones."""

    def __init__(self) -> None:
        self.lists: Prefixes[list[Message]] = Prefixes()
        self._by_id: dict[int, tuple[Any, list[Message]]] = {}
        self._by_position: dict[int, tuple[Any, list[Message]]] = {}

    def messages(self, item: Any, position: int, default_role: str) -> list[Message]:
        # A journal's calls share one object for a message. Others' hold equal copies of it.
        known = self._by_id.get(id(item)) or self._by_position.get(position)
        if known is None or not (known[0] is item or known[0] == item):
            known = (item, _message(item, default_role))
            self._by_id[id(item)] = self._by_position[position] = known
        return known[1]


def model_input(
    messages: Any, tools: Any = None, system: Any = None, converted: Converted | None = None
) -> Json:
    """What a model was given, as a step stores it. The arguments are plain data of any shape."""
    converted = converted or Converted()
    said = _messages(messages, "user", converted)
    if system:
        whole = system if field(system, "parts") is not None else {"content": system}
        instructions = converted.messages(whole | {"role": "system"}, -1, "system")
        if said[:1] != instructions:
            said = instructions + said
    definitions = _definitions(tools)
    return {"messages": said, "tools": definitions} if definitions else {"messages": said}


def model_output(reply: Any) -> list[Message]:
    """What a model answered, as a step stores it: one message for each choice."""
    match reply:
        case dict():
            for shapes in _SHAPES:
                if (choices := shapes.choices(reply)) is not None:
                    return [
                        _finished(said, reason)
                        for choice, reason in choices
                        for said in model_output(choice)
                    ]
        case [*items] if any(map(is_item, items)) or any(map(_is_output_message, items)):
            return _messages(items, "assistant")
        case [{"type": "text" | "tool_use" | "thinking"}, *_]:  # Anthropic's `content` alone
            return _messages({"content": reply}, "assistant")
        case [*choices]:
            return [message for choice in choices for message in model_output(choice)]
    return _messages(reply, "assistant")


def request_input(value: Any, *, from_model_call: bool, converted: Converted | None = None) -> Json:
    """`model_input` of a whole request, a list of messages or one. Bare text needs a model call.

    A request that asks for structured output also gives ``output_schema``.
    """
    body = value if isinstance(value, dict) and _role(value) is None else {}
    said = _found(body, "messages") if body else value
    if said is None or not (from_model_call or any(map(_role, listed(said)))):
        return {"messages": []}
    given = model_input(said, _found(body, "tools"), _found(body, "system"), converted)
    schema = parsed(_found(body, "schema"))
    return given | {"output_schema": schema} if isinstance(schema, dict) else given


def tools_of(request: Json) -> list[Json]:
    return _definitions(_found(request, "tools"))


def names_stored_context(request: Any, api: Api | None) -> bool:
    """Whether a request adds a history or a template that only the provider holds."""
    own = api.places.stored if api else ()
    return bool(_found(request, "stored") or field(request, *own))


def parts_of(message: Message, kind: str) -> list[Part]:
    return [part for part in message["parts"] if part["type"] == kind]


def continued(first: Message, rest: Message) -> Message:
    """One message of two, where the second goes on in the midst of the first one's text."""
    return first | rest | {"parts": _with_texts_joined(first["parts"] + rest["parts"])}


def _found(body: Any, name: str) -> Any:
    """What a request holds at the first of any API's places for this."""
    for path in _PATHS[name] if body else ():
        value = body
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _role(item: Any) -> str | None:
    """Who speaks in a message of any shape; None if this is no message."""
    match item:
        case {"role": str(role)}:
            return _ROLES.get(role, role)
        case {"lc": _, "id": [*_, str(name)], "kwargs": dict()} if "Message" in name:
            role = name.partition("Message")[0].lower()
        case {"type": str(name), "content": _} | {"type": str(name), "data": {"content": _}}:
            role = name.removesuffix("MessageChunk").lower()
        case [str(role), str()]:
            pass
        case _:
            return None
    return _ROLES.get(role, role) if role in _SPEAKERS else None


def _is_output_message(item: Any) -> bool:
    """Responses may give several in one turn, such as a commentary and then the answer."""
    match item:
        case {"role": "assistant", "content": [{"type": "output_text"}, *_]}:
            return True
    return False


def _is_piece(item: Any) -> bool:
    """Whether this is a piece of a model's turn, which is joined to the pieces around it."""
    match item:
        case {"role": "assistant", "parts": [_, *_] as said}:  # an instrumentation's copy of one
            return all(field(part, "type") in ("tool_call", "reasoning") for part in said)
    return is_item(item)


def _messages(value: Any, default_role: str, converted: Converted | None = None) -> list[Message]:
    converted = converted or Converted()
    items = value if isinstance(value, list) else listed(value)
    start, known = converted.lists.longest(items)
    found = list(known or ())
    for position in range(start, len(items)):
        item, before = items[position], items[position - 1] if position else None
        for message in converted.messages(item, position, default_role):
            if not (found and found[-1]["role"] == message["role"] == "assistant"):
                found.append(message)
            elif field(item, "role") == field(before, "role") == "model":
                found[-1] = continued(found[-1], message)  # Gemini's client keeps each chunk
            elif (
                _is_piece(item) or _is_piece(before) or all(map(_is_output_message, (item, before)))
            ):
                found[-1] = {**found[-1], "parts": found[-1]["parts"] + message["parts"]}
            else:
                found.append(message)
    converted.lists.add(items, found)
    return found


def _message(item: Any, default_role: str) -> list[Message]:
    if _is_bare_text(item):
        return [{"role": item["role"], "parts": [parts.text(item["content"])]}]
    role = _role(item)
    if role is None:
        match item:
            case str():
                return [{"role": default_role, "parts": _parts(item)}]
            case [*batch]:
                return _messages(batch, default_role)
            case {"type": str(kind), "output": _} if kind.endswith("_call_output"):
                return [{"role": "tool", "parts": _parts(item)}]
            case _ if is_item(item):
                return [{"role": "assistant", "parts": _parts(item)}]
            case {"parts": _} | {"content": _} | {"tool_calls": _}:
                role = default_role
            case _:
                return []
    if not isinstance(item, dict):
        return [{"role": role, "parts": _parts(item[1])}]
    if "role" not in item and isinstance(inner := field(item, "kwargs", "data"), dict):
        item = inner
    message = present(role=role, parts=_parts_of_message(item, role), name=item.get("name"))
    reason = field(item, "finish_reason", "stop_reason") or field(
        item.get("response_metadata"), "finish_reason", "stop_reason"
    )
    return _with_results_apart(_finished(message, reason))


def _is_bare_text(item: Any) -> bool:
    """Most messages hold only a role and a text, and need none of the search for other parts."""
    return (
        type(item) is dict
        and item.get("role") in ("user", "assistant", "system", "developer")
        and type(text := item.get("content")) is str
        and sum(map(bool, item.values())) == 1 + bool(text)
    )


def _finished(message: Message, reason: Any) -> Message:
    if reason and isinstance(reason, str):
        return message | {"finish_reason": finish_reason(reason)}
    return message


def _parts_of_message(item: Json, role: str) -> list[Part]:
    content = field(item, "parts", "content", "contents", "refusal")
    said = _parts(content)
    if role == "tool" and not any(map(_is_result, said)):
        return [parts.tool_result(field(item, "tool_call_id", "id"), content)]
    # A cited passage is a block of its own, in the midst of a sentence.
    is_cut_up = any(field(block, "citations", "citationsContent") for block in listed(content))
    if role == "assistant" and (is_cut_up or item.get("role") == "model"):
        said = _with_texts_joined(said)
    thought = field(item, "reasoning_content", "reasoning", "thinking") or [
        field(each, "text", "summary") for each in listed(item.get("reasoning_details"))
    ]
    if (reasoning := parts.reasoning(thought))["content"]:
        said.insert(0, reasoning)
    said += (parts.media("image", image) for image in listed(item.get("images")))
    if audio := item.get("audio"):
        said.append(parts.media("audio", field(audio, "data")))
    # LangChain lists Anthropic's calls both in the content and beside it.
    in_content = {str(part["id"]) for part in said if part["type"] == "tool_call" and "id" in part}
    calls = listed(item.get("tool_calls") or item.get("function_call"))
    for call in calls + listed(item.get("invalid_tool_calls")):
        if isinstance(call, dict) and str(call.get("id")) not in in_content:
            if field(call, "type") == "custom":
                said += _parts(call)
            elif (part := _FRAMEWORKS.call(call))["name"] or part.get("arguments"):
                said.append(part)
    if len(said) > 1:
        return [part for part in said if part != parts.text("")]
    return said


def _with_texts_joined(said: list[Part]) -> list[Part]:
    joined = []
    for kind, alike in groupby(said, lambda part: part["type"]):
        if kind == "text":
            joined.append(parts.text("".join(part["content"] for part in alike)))
        else:
            joined += alike
    return joined


def _is_result(part: Part) -> bool:
    return bool(part["type"] == "tool_call_response")


def _with_results_apart(message: Message) -> list[Message]:
    """Anthropic, Gemini and pydantic-ai put tools' results in a message of the user's."""
    if not any(map(_is_result, message["parts"])):
        return [message]
    apart = []
    for are_results, said in groupby(message["parts"], _is_result):
        if are_results:
            apart += [{**message, "role": "tool", "parts": [part]} for part in said]
        else:
            apart.append({**message, "parts": list(said)})
    return apart


def _parts(content: Any) -> list[Part]:
    """An empty part says nothing to the model, and is left out."""
    return [part for item in listed(content) if (part := _part(item))]


def _part(item: Any) -> Part:
    match item:
        case (
            str(text) | {"type": "text", "content": str(text)} | {"type": "text", "text": str(text)}
        ):
            return parts.text(text)
        case dict():
            for shapes in _SHAPES:
                if (part := shapes.part(item)) is not None:
                    return part
            if isinstance(item.get("text"), str):
                return parts.text(item["text"])
            if isinstance(item.get("type"), str):
                return dict(item)
    return parts.text(msgspec.json.encode(item, enc_hook=repr).decode())


def _definitions(tools: Any) -> list[Json]:
    definitions: list[Json] = []
    for tool in map(parsed, listed(tools)):
        if isinstance(tool, dict):
            known = (found for each in _SHAPES if (found := each.definitions(tool)) is not None)
            definitions += next(known, [dict(tool)])  # such as a provider's own web search
    return definitions
