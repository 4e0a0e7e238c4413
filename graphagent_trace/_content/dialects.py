"""Writes messages as OpenAI's and TRL's fine-tuning files have them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from .apis.chat import TEXT_PARTS, Message, Part, parsed, parts_of

MISSING = "with missing content"
MALFORMED = "with tool arguments that are no JSON object"
NOT_TEXT = "with images, audio or other parts that are not text"
NO_FUNCTION = "with calls of tools that are no functions"
OTHER_ROLE = "with roles other than system, user, assistant and tool"

_BLOCKS = ("text", "input_text", "image", "input_image", "input_file", "document", "blob")
_HIDDEN = "__REDACTED__"  # what OpenInference writes where it was told to hide content


class UnfitError(Exception):
    """A conversation cannot be an example. The argument is the reason, for counting."""


class Exchange(NamedTuple):
    """A message and the results of its tool calls, in the order in which they came."""

    message: Message
    results: list[tuple[int, Message]]  # each with the position of its call


def exchanges(messages: Iterable[Message]) -> list[Exchange]:
    """Pairs each result with its call. Only the last message may have calls without results."""
    found: list[Exchange] = []
    unanswered: dict[int, Any] = {}
    for message in messages:
        _check(message)
        if results := parts_of(message, "tool_call_response"):
            wanted = results[0].get("id")
            fitting = (
                at for at, has in unanswered.items() if has == wanted or not (has and wanted)
            )
            if (position := next(fitting, None)) is None:
                raise UnfitError(MISSING)
            del unanswered[position]
            found[-1].results.append((position, message))
            continue
        if unanswered:
            if message["role"] != "assistant" or found[-1].results:
                raise UnfitError(MISSING)
            # Some instrumentations give each of a turn's calls a message of its own.
            message = {**message, "parts": found.pop().message["parts"] + message["parts"]}
        found.append(Exchange(message, []))
        unanswered = dict(enumerate(call.get("id") for call in parts_of(message, "tool_call")))
    return found


def _check(message: Message) -> None:
    if all(part["type"] == "reasoning" for part in message["parts"]):
        raise UnfitError(MISSING)
    if _role(message) not in ("system", "user", "assistant", "tool"):
        raise UnfitError(OTHER_ROLE)
    for part in message["parts"]:
        kind, response = part["type"], part.get("response", "")
        if kind == "withheld" or _HIDDEN in (part.get("content"), response) or response is None:
            raise UnfitError(MISSING)
        if kind not in TEXT_PARTS:
            raise UnfitError(NOT_TEXT)
        if kind == "tool_call" and not part["name"]:
            raise UnfitError(MISSING)


def openai_messages(exchange: Exchange, number: int) -> list[Message]:
    """``number`` goes into the ids that are made for calls which had none."""
    message, calls = exchange.message, parts_of(exchange.message, "tool_call")
    ids = [call.get("id") or f"call_{number}_{position}" for position, call in enumerate(calls)]
    written: Message = {"role": _role(message), **_name(message)}
    texts = [part["content"] for part in parts_of(message, "text")]
    if len(texts) > 1:
        written["content"] = [{"type": "text", "text": text} for text in texts]
    elif texts or not calls:
        written["content"] = "".join(texts)
    if calls:
        written["tool_calls"] = [
            {"id": call_id, **_function(call, _arguments_text(call))}
            for call_id, call in zip(ids, calls, strict=True)
        ]
    results = (
        {"role": "tool", "tool_call_id": ids[position], **_name(result), "content": _result(result)}
        for position, result in exchange.results
    )
    return [written, *results]


def trl_messages(exchange: Exchange, number: int) -> list[Message]:
    """Chat templates join `content` to other text, so it is always a string. There are no ids."""
    message, calls = exchange.message, parts_of(exchange.message, "tool_call")
    written: Message = {
        "role": _role(message),
        "content": "\n".join(part["content"] for part in parts_of(message, "text")),
    }
    if calls:
        written["tool_calls"] = [_function(call, _object(call)) for call in calls]
    results = (
        {"role": "tool", "name": calls[position]["name"], "content": _result(result)}
        for position, result in sorted(exchange.results, key=lambda result: result[0])
    )
    return [written, *results]


def tool_definitions(tools: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Both kinds of file know only functions, and not a provider's own tools."""
    return [
        {"type": "function", "function": {key: tool[key] for key in tool if key != "type"}}
        for tool in tools
        if tool.get("type") == "function"
    ]


def _role(message: Message) -> str:
    return "system" if message["role"] == "developer" else str(message["role"])


def _name(message: Message) -> dict[str, Any]:
    return {"name": message["name"]} if "name" in message else {}


def _function(call: Part, arguments: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": call["name"], "arguments": arguments}}


def _object(call: Part) -> dict[str, Any]:
    arguments = parsed(call.get("arguments") or {})
    if not isinstance(arguments, dict):
        raise UnfitError(MALFORMED)
    return arguments


def _arguments_text(call: Part) -> str:
    """The model's own spelling, where that was recorded."""
    arguments = _object(call)
    return _json_text(call.get("arguments") or arguments)


def _json_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _result(message: Message) -> str:
    match response := message["parts"][0]["response"]:
        case [{"type": str(kind)}, *_] if kind in _BLOCKS:
            texts = [
                block.get("text", block.get("content")) if isinstance(block, dict) else None
                for block in response
            ]
            if not all(isinstance(text, str) for text in texts):
                raise UnfitError(NOT_TEXT)
            return "\n".join(map(str, texts))
    return _json_text(response)
