"""Amazon Bedrock's Converse, whose bodies Amazon's own models also take at InvokeModel."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import parts
from .api import (
    Api,
    Facts,
    Places,
    Texts,
    arguments_from,
    arguments_text,
    ending,
    field,
    has_messages,
    listed,
    total,
    update,
    without,
)
from .framing import Framing, Json

_SAID_AT_STOP = ("stopReason", "additionalModelResponseFields")
_EMBEDDED = ("inputText", "inputImage", "singleEmbeddingParams", "texts", "images", "inputs")


class Converse(Api):
    name = "bedrock.converse"
    provider = "aws.bedrock"
    path = ending(r"/model/(?P<model>.+)/(?:converse(?:-stream)?|invoke(?:-with-response-stream)?)")
    reply_keys = ("output",)
    takes_prefill = True
    places = Places(
        tools=("toolConfig.tools",),
        schema=("outputConfig.textFormat.structure.jsonSchema.schema",),
        stored=("promptVariables",),
    )

    def choices(self, reply: Json) -> list[tuple[Any, Any]] | None:
        match reply:
            case {"output": {"message": said}}:
                return [(said, reply.get("stopReason"))]
        return None

    def part(self, item: Json) -> Json | None:
        if len(item) != 1:
            return None
        match item:
            case {"toolUse": {"type": "server_tool_use"} as use}:
                return {"type": "server_tool_call", "server_tool_call": use}
            case {"toolUse": dict(use)}:
                return parts.tool_call(use.get("toolUseId"), use.get("name"), use.get("input"))
            case {"toolResult": {"type": str()} as result}:
                return {"type": "server_tool_call_response", "server_tool_call_response": result}
            case {"toolResult": dict(result)}:
                failed = result.get("status") == "error"
                return parts.tool_result(result.get("toolUseId"), _result(result), failed=failed)
            case {"reasoningContent": thought}:
                return parts.reasoning(field(thought, "reasoningText"))
            case {"citationsContent": {"content": [*cited]}}:
                return parts.text("".join(str(field(each, "text") or "") for each in cited))
            case {"guardContent": {"text": {"text": str(text)}}}:
                return parts.text(text)
            case {"cachePoint": _}:
                return {}
        for modality in ("image", "document", "video", "audio"):
            if source := field(item.get(modality), "source"):
                data = field(source, "bytes") or field(field(source, "s3Location"), "uri")
                return parts.media(modality, data)
        return None

    def definitions(self, tool: Json) -> list[Json] | None:
        match tool:
            case {"toolSpec": {"name": str()} as spec}:
                return [parts.function(spec, field(spec.get("inputSchema"), "json"))]
            case {"cachePoint": _}:
                return []
        return None

    def fits(self, body: Json, path: str) -> bool:
        if "/converse" in path:
            return has_messages(body) or "promptVariables" in body
        match body.get("messages"):
            case [{"content": [dict(block), *_]}, *_]:
                return "type" not in block
        return False

    def framing(self, body: Json, path: str, query: str) -> Framing | None:
        return Framing.AWS if path.endswith("-stream") else None

    def facts(self, reply: Json) -> Facts:
        usage = reply.get("usage") or {}
        read = field(usage, "cacheReadInputTokens", "cacheReadInputTokenCount")
        written = field(usage, "cacheWriteInputTokens", "cacheWriteInputTokenCount")
        lifetimes = usage.get("cacheDetails") or ()
        return Facts(
            model=field(field(reply.get("trace"), "promptRouter"), "invokedModelId"),
            finish_reasons=[reply.get("stopReason")],
            tier=field(reply.get("serviceTier"), "type"),
            input_tokens=total(usage.get("inputTokens"), read, written),
            output_tokens=usage.get("outputTokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
            hour_cache_write_tokens=total(
                *(each.get("inputTokens") for each in lifetimes if each.get("ttl") == "1h")
            ),
        )

    def joined(self, events: Iterable[Json]) -> Json:
        message: Json = {"role": "assistant"}
        reply: Json = {"output": {"message": message}}
        blocks: dict[int, Json] = {}
        texts = Texts()
        for event in events:
            match event:
                case {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}:
                    _add_delta(blocks.setdefault(index, {}), delta, texts)
                case {"contentBlockStart": {"contentBlockIndex": index, "start": start}}:
                    blocks[index] = start
                case {"messageStop": fields} | {"metadata": fields}:
                    update(reply, fields)
                case {"error": error}:
                    reply["error"] = error
        texts.join()
        message["content"] = [_finished(block) for block in blocks.values()]
        return reply

    def events(self, reply: Json) -> Iterator[Json]:
        message = field(reply.get("output"), "message") or {}
        yield {"messageStart": {"role": message.get("role", "assistant")}}
        for index, block in enumerate(message.get("content") or ()):
            start, deltas = _in_pieces(block)
            if start:
                yield {"contentBlockStart": {"contentBlockIndex": index, "start": start}}
            for delta in deltas:
                yield {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}
            yield {"contentBlockStop": {"contentBlockIndex": index}}
        if "stopReason" in reply:
            yield {"messageStop": {key: reply[key] for key in _SAID_AT_STOP if key in reply}}
        if metadata := without(reply, "output", "error", *_SAID_AT_STOP):
            yield {"metadata": metadata}
        if "error" in reply:
            yield {"error": reply["error"]}


class Embeddings(Api):
    """Titan's, Nova's and Cohere's, at InvokeModel."""

    name = "bedrock.embeddings"
    provider = "aws.bedrock"
    operation = "embeddings"
    path = ending(r"/model/(?P<model>.*embed.*)/invoke")
    reply_keys = ("embedding", "embeddings", "embeddingsByType")

    def fits(self, body: Json, path: str) -> bool:
        return any(key in body for key in _EMBEDDED)

    def facts(self, reply: Json) -> Facts:
        return Facts(input_tokens=reply.get("inputTextTokenCount"))


def with_invocation_counts(facts: Facts, reply: Json, headers: Mapping[str, str]) -> Facts:
    """InvokeModel counts every model's tokens itself, in headers or in a stream's last event."""
    metrics = reply.get("amazon-bedrock-invocationMetrics")

    def count(key: str, header: str) -> Any:
        text = headers.get(f"x-amzn-bedrock-{header}-token-count", "")
        return int(text) if text.isdecimal() else field(metrics, f"{key}TokenCount")

    read = count("cacheReadInput", "cache-read-input")
    written = count("cacheWriteInput", "cache-write-input")
    return facts._replace(
        input_tokens=total(count("input", "input"), read, written),
        output_tokens=count("output", "output"),
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def _result(result: Json) -> Any:
    """A tool's one text or value, or else its blocks, each with its type."""
    blocks = [block for block in listed(result.get("content")) if isinstance(block, dict)]
    match blocks:
        case [{"text": value}] | [{"json": value}]:
            return value
    return [{"type": next(iter(block), None), **block} for block in blocks]


def _add_delta(block: Json, delta: Json, texts: Texts) -> None:
    match delta:
        case {"text": text}:
            texts.add(block, "text", text)
        case {"toolUse": {"input": arguments}}:
            texts.add(block["toolUse"], "input", arguments)
        case {"toolResult": [*content]}:
            block["toolResult"].setdefault("content", []).extend(content)
        case {"citation": citation}:
            block.setdefault("citations", []).append(citation)
        case {"reasoningContent": {"redactedContent": data}}:
            texts.add(block.setdefault("reasoningContent", {}), "redactedContent", data)
        case {"reasoningContent": pieces}:
            thought = block.setdefault("reasoningContent", {}).setdefault("reasoningText", {})
            for key, text in pieces.items():
                texts.add(thought, key, text)
        case {"image": image}:
            block.setdefault("image", {}).update(image)


def _finished(block: Json) -> Json:
    if use := block.get("toolUse"):
        use["input"] = arguments_from(use.get("input", ""))
    if "citations" in block:
        content = [{"text": block.get("text", "")}]
        return {"citationsContent": {"content": content, "citations": block["citations"]}}
    return block


def _in_pieces(block: Json) -> tuple[Json | None, list[Json]]:
    """What starts a block, if anything does, and the deltas that complete it."""
    match block:
        case {"toolUse": use}:
            arguments = arguments_text(use.get("input", {}))
            return {"toolUse": without(use, "input")}, [{"toolUse": {"input": arguments}}]
        case {"toolResult": result}:
            content = [{"toolResult": result["content"]}] if "content" in result else []
            return {"toolResult": without(result, "content")}, content
        case {"image": image}:
            return {"image": without(image, "source")}, [{"image": without(image, "format")}]
        case {"reasoningContent": {"reasoningText": thought}}:
            return None, [{"reasoningContent": {key: text}} for key, text in thought.items()]
        case {"citationsContent": cited}:
            citations = ({"citation": each} for each in cited.get("citations", ()))
            return None, [*cited.get("content", ()), *citations]
    return None, [block]
