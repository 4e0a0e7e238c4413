"""Google's Gemini API, also as Vertex serves it. Requests may spell a key in either case."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from . import parts
from .api import Api, Facts, Places, Texts, ending, field, listed, total, update, without
from .framing import Framing, Json

_MODEL = r"/(?:models|tunedModels|endpoints)/(?P<model>[^:]+)"
_OWN_TOOL_PARTS = {
    **dict.fromkeys(("toolCall", "executableCode", "executable_code"), "server_tool_call"),
    **dict.fromkeys(
        ("toolResponse", "codeExecutionResult", "code_execution_result"),
        "server_tool_call_response",
    ),
}
_PATH_STEP = re.compile(r"\.([^.\[]+)|\['([^']*)'\]|\[(\d+)\]")
_TEXT_KEYS = frozenset(("text", "thought", "thoughtSignature"))


class GenerateContent(Api):
    name = "gemini.generate_content"
    provider = "gcp.gemini"
    operation = "generate_content"
    path = ending(rf"{_MODEL}:(?:generateContent|streamGenerateContent)")
    reply_keys = ("candidates", "promptFeedback", "usageMetadata")
    places = Places(  # `config` holds the settings as Google's client takes them
        messages=("contents",),
        system=("systemInstruction", "system_instruction", "config.system_instruction"),
        tools=("config.tools",),
        schema=tuple(
            f"{settings}.{key}"
            for settings in ("generationConfig", "generation_config", "config")
            for key in (
                "responseJsonSchema",
                "responseSchema",
                "response_json_schema",
                "response_schema",
            )
        ),
        stored=("cachedContent", "cached_content", "config.cached_content"),
    )

    def choices(self, reply: Json) -> list[tuple[Any, Any]] | None:
        match reply:
            case {"candidates": [*choices]}:
                return [(choice, None) for choice in choices]
            case {"content": {"parts": _} as said}:
                return [(said, field(reply, "finishReason", "finish_reason"))]
        return None

    def part(self, item: Json) -> Json | None:
        if item.get("thought") is True:
            return parts.reasoning(item.get("text"))
        if call := field(item, "functionCall", "function_call"):
            return parts.tool_call(
                field(call, "id"), field(call, "name"), field(call, "args", "arguments")
            )
        if result := field(item, "functionResponse", "function_response"):
            return parts.tool_result(field(result, "id"), field(result, "response"))
        if file := field(item, "inlineData", "inline_data", "fileData", "file_data"):
            if "type" in item:  # OpenAI has `file_data` too
                return None
            mime_type = field(file, "mimeType", "mime_type")
            data = field(file, "data", "fileUri", "file_uri")
            return parts.media(str(mime_type).partition("/")[0], data, mime_type)
        for key, kind in _OWN_TOOL_PARTS.items():
            if item.get(key):
                return {"type": kind, kind: item[key]}
        if field(item, "thoughtSignature", "thought_signature") and item.get("text") is None:
            return parts.reasoning(None)
        return None

    def definitions(self, tool: Json) -> list[Json] | None:
        if (declared := field(tool, "functionDeclarations", "function_declarations")) is None:
            return None
        return [
            parts.function(
                each,
                field(each, "parametersJsonSchema", "parameters_json_schema")
                or _json_schema(each.get("parameters")),
            )
            for each in listed(declared)
            if isinstance(field(each, "name"), str)
        ]

    def fits(self, body: Json, path: str) -> bool:
        return isinstance(body.get("contents"), list | dict)

    def framing(self, body: Json, path: str, query: str) -> Framing | None:
        if not path.endswith(":streamGenerateContent"):
            return None
        return Framing.SERVER_SENT if "alt=sse" in query else Framing.ARRAY

    def facts(self, reply: Json) -> Facts:
        usage = reply.get("usageMetadata") or {}
        given = total(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount"))
        made = total(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount"))
        reasons = [each.get("finishReason") for each in reply.get("candidates") or ()]
        return Facts(
            id=reply.get("responseId"),
            model=reply.get("modelVersion"),
            finish_reasons=reasons or [field(reply.get("promptFeedback"), "blockReason")],
            tier=field(usage, "serviceTier", "trafficType"),
            input_tokens=given,
            output_tokens=made if given is None else made or 0,  # a count of 0 is left out
            cache_read_tokens=usage.get("cachedContentTokenCount"),
            reasoning_tokens=usage.get("thoughtsTokenCount"),
            audio_input_tokens=_tokens_of("AUDIO", usage.get("promptTokensDetails")),
            audio_output_tokens=_tokens_of("AUDIO", usage.get("candidatesTokensDetails")),
            image_output_tokens=_tokens_of("IMAGE", usage.get("candidatesTokensDetails")),
        )

    def joined(self, events: Iterable[Json]) -> Json:
        reply: Json = {}
        candidates: dict[int, Json] = {}
        texts = Texts()
        for event in events:
            update(reply, event, "candidates")
            for piece in event.get("candidates") or ():
                candidate = candidates.setdefault(piece.get("index", 0), {})
                update(candidate, piece, "content")
                if content := piece.get("content"):
                    whole = candidate.setdefault("content", {})
                    update(whole, content, "parts")
                    for part in content.get("parts") or ():
                        _add_part(whole.setdefault("parts", []), part, texts)
        texts.join()
        return reply | {"candidates": list(candidates.values())} if candidates else reply

    def events(self, reply: Json) -> Iterator[Json]:
        if said := without(reply, "error"):
            yield said
        if "error" in reply:
            yield {"error": reply["error"]}


class EmbedContent(Api):
    name = "gemini.embed_content"
    provider = "gcp.gemini"
    operation = "embeddings"
    path = ending(rf"{_MODEL}:(?:embedContent|batchEmbedContents|predict)")
    reply_keys = ("embedding", "embeddings", "predictions")

    def fits(self, body: Json, path: str) -> bool:
        if path.endswith(":predict"):  # Vertex serves models of every kind there
            return "embedding" in path and "instances" in body
        return "content" in body or "requests" in body

    def facts(self, reply: Json) -> Facts:
        counts = (
            field(field(field(each, "embeddings"), "statistics"), "token_count")
            for each in listed(reply.get("predictions"))
        )
        own = field(reply.get("usageMetadata"), "promptTokenCount")
        return Facts(input_tokens=total(own, *counts))


def _json_schema(schema: Any, depth: int = 0) -> Any:
    """Google's schemas name their types in capitals."""
    if depth > 64 or not isinstance(schema, dict | list):
        return schema
    if isinstance(schema, list):
        return [_json_schema(each, depth + 1) for each in schema]
    return {
        key: each.lower()
        if key == "type" and isinstance(each, str)
        else _json_schema(each, depth + 1)
        for key, each in schema.items()
    }


def _tokens_of(modality: str, details: Any) -> int | None:
    counts = (each.get("tokenCount") for each in details or () if each.get("modality") == modality)
    return total(*counts)


def _add_to_call(call: Json, piece: Json, texts: Texts) -> None:
    """Vertex can stream a call's arguments, each value at its JSON Path."""
    call.pop("willContinue", None)
    update(call, piece, "partialArgs")
    for partial in piece.get("partialArgs") or ():
        holder: Any = call
        key: Any = "args"
        for name, quoted, index in _PATH_STEP.findall(partial["jsonPath"]):
            if holder[key] is None if isinstance(holder, list) else key not in holder:
                holder[key] = [] if index else {}
            holder, key = holder[key], int(index) if index else name or quoted
            if index and key == len(holder):
                holder.append(None)
        if "stringValue" in partial:
            texts.add(holder, key, partial["stringValue"])
        elif "nullValue" in partial or field(partial, "numberValue", "boolValue") is not None:
            holder[key] = field(partial, "numberValue", "boolValue")


def _add_part(said: list[Json], part: Json, texts: Texts) -> None:
    """Pieces of text are joined up to a signature, which ends the part that it signs."""
    last = said[-1] if said else {}
    if "functionCall" in part:
        if not field(last.get("functionCall"), "willContinue"):
            said.append(last := {"functionCall": {}})
        update(last, part, "functionCall")
        _add_to_call(last["functionCall"], part["functionCall"], texts)
    elif (
        "text" in part
        and "text" in last
        and _TEXT_KEYS.issuperset((*part, *last))
        and "thoughtSignature" not in last
        and bool(part.get("thought")) == bool(last.get("thought"))
    ):
        texts.add(last, "text", part["text"])
        update(last, part, "text")
    elif part != {"text": ""} or not said:
        said.append(part)
