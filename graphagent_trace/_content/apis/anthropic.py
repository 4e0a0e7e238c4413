"""Anthropic's messages, also as Vertex and Bedrock serve them."""

from collections.abc import Iterable, Iterator

from . import parts
from .api import (
    HOSTED,
    Api,
    Facts,
    Places,
    Texts,
    arguments_from,
    arguments_text,
    ending,
    field,
    has_messages,
    total,
    update,
    without,
)
from .framing import Json
from .openai_chat import billed

_SAID_LAST = ("stop_reason", "stop_sequence", "stop_details", "container")
_TEXT_FIELDS = {"text": ("text",), "thinking": ("thinking", "signature")}


class Messages(Api):
    name = "anthropic.messages"
    provider = "anthropic"
    path = ending(rf"/messages|{HOSTED}")
    reply_keys = ("content",)
    takes_prefill = True
    places = Places(
        system=("system",), schema=("output_config.format.schema", "output_format.schema")
    )

    def part(self, item: Json) -> Json | None:
        match item:
            case {"type": "thinking" | "redacted_thinking"}:
                return parts.reasoning(field(item, "thinking", "content", "text"))
            case {"type": "tool_use"}:
                return parts.tool_call(item.get("id"), item.get("name"), item.get("input"))
            case {"type": "tool_result"}:
                failed = bool(item.get("is_error"))
                return parts.tool_result(
                    item.get("tool_use_id"), item.get("content", ""), failed=failed
                )
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                return parts.text(text)
            case {"type": "image" | "document" as modality, "source": source}:
                return parts.media(
                    modality, field(source, "url", "data"), field(source, "media_type")
                )
        return None

    def definitions(self, tool: Json) -> list[Json] | None:
        match tool:
            case {"name": str(), "input_schema": schema}:
                return [parts.function(tool, schema)]
        return None

    def fits(self, body: Json, path: str) -> bool:
        is_own = path.rstrip("/").endswith("/messages") and isinstance(body.get("model"), str)
        return has_messages(body) and (is_own or "anthropic_version" in body)

    def facts(self, reply: Json) -> Facts:
        usage = reply.get("usage") or {}
        # The top level leaves these iterations out, though they are billed.
        compactions, advice = (
            [each for each in usage.get("iterations") or () if each["type"] == kind]
            for kind in ("compaction", "advisor_message")
        )
        rounds = [usage, *compactions, *advice]
        fresh, read, written, output = (
            total(*(each.get(f"{name}_tokens") for each in rounds))
            for name in ("input", "cache_read_input", "cache_creation_input", "output")
        )
        hour = (field(each.get("cache_creation"), "ephemeral_1h_input_tokens") for each in rounds)
        return Facts(
            id=reply.get("id"),
            model=reply.get("model"),
            finish_reasons=[reply.get("stop_reason")],
            tier="fast" if usage.get("speed") == "fast" else usage.get("service_tier"),
            region=usage.get("inference_geo"),
            input_tokens=total(fresh, read, written),
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
            hour_cache_write_tokens=total(*hour),
            compaction_input_tokens=total(*(each.get("input_tokens") for each in compactions)),
            advisor_model=advice[0].get("model") if advice else None,
            advisor_input_tokens=total(*(each.get("input_tokens") for each in advice)),
            advisor_output_tokens=total(*(each.get("output_tokens") for each in advice)),
            reasoning_tokens=field(usage.get("output_tokens_details"), "thinking_tokens"),
            web_searches=field(usage.get("server_tool_use"), "web_search_requests"),
            cost_usd=billed(usage),
        )

    def joined(self, events: Iterable[Json]) -> Json:
        reply: Json = {}
        blocks: dict[int, Json] = {}
        texts = Texts()
        for event in events:
            match event.get("type"):
                case "content_block_delta":
                    _add_delta(blocks[event["index"]], event["delta"], texts)
                case "content_block_start":
                    blocks[event["index"]] = event["content_block"]
                case "message_start":
                    reply = event["message"]
                case "message_delta":
                    update(reply, event | event["delta"], "type", "delta", "usage")
                    reply["usage"] = reply.get("usage") or {}
                    update(reply["usage"], event.get("usage") or {})
                case _ if "error" in event:
                    reply["error"] = event["error"]
        texts.join()
        for block in blocks.values():
            if arguments := block.pop("partial_json", None):
                block["input"] = arguments_from(arguments)
        return reply | {"content": [*(reply.get("content") or ()), *blocks.values()]}

    def events(self, reply: Json) -> Iterator[Json]:
        last = {key: reply[key] for key in _SAID_LAST if key in reply}
        begun: Json = without(reply, "error") | dict.fromkeys(last) | {"content": []}
        yield {"type": "message_start", "message": begun}
        for index, block in enumerate(reply.get("content") or ()):
            empty, deltas = _in_pieces(block)
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        if reply.get("error"):
            yield {"type": "error", "error": reply["error"]}
        elif reply.get("stop_reason"):
            yield {"type": "message_delta", "delta": last, "usage": reply.get("usage") or {}}
            yield {"type": "message_stop"}


def _add_delta(block: Json, delta: Json, texts: Texts) -> None:
    for key, value in delta.items():
        if key == "citation":
            block["citations"] = block.get("citations") or []
            block["citations"].append(value)
        elif key in ("text", "thinking", "partial_json", "content") and value is not None:
            texts.add(block, key, value)
        elif key != "type":
            block[key] = value


def _in_pieces(block: Json) -> tuple[Json, list[Json]]:
    """A block as it starts, and the deltas that complete it."""
    kind = block.get("type", "")
    if kind.endswith("tool_use"):
        arguments = arguments_text(block.get("input", {}))
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    keys = [key for key in _TEXT_FIELDS.get(kind, ()) if block.get(key)]
    empty: Json = block | dict.fromkeys(keys, "")
    deltas = [{"type": f"{key}_delta", key: block[key]} for key in keys]
    if citations := block.get("citations"):
        empty["citations"] = []
        deltas[:0] = ({"type": "citations_delta", "citation": each} for each in citations)
    return empty, deltas
