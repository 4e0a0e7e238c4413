"""OpenAI's Responses, in which a turn is a list of items and the provider may keep the history."""

from collections.abc import Iterable, Iterator
from typing import Any

from . import parts
from .api import Api, Facts, Places, Texts, ending, field, without
from .framing import Json
from .openai_chat import usage_facts

PENDING = ("queued", "in_progress")

# The field that each kind of item or part has streamed, and the name of its events.
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
}
_FIELD_OF_DELTA = {f"response.{name}.delta": key for key, name in _STREAMED.values()}
_OTHER_ITEMS = (
    *("reasoning", "compaction", "item_reference", "mcp_list_tools"),
    *("mcp_approval_request", "mcp_approval_response", "tool_search_output"),
)
_PART_LISTS = {"summary": "reasoning_summary_part", "content": "content_part"}


class Responses(Api):
    name = "openai.responses"
    provider = "openai"
    path = ending(r"/responses(?:/compact)?")
    reply_keys = ("output",)
    places = Places(
        messages=("input",),
        system=("instructions",),
        schema=("text.format.schema",),
        stored=("conversation", "prompt.id"),
    )

    def choices(self, reply: Json) -> list[tuple[Any, Any]] | None:
        match reply:
            case {"output": [*items]}:
                reason = _finish_reason(reply)
                return [(items, None if reason == "completed" else reason)]
        return None

    def part(self, item: Json) -> Json | None:
        match item:
            case {"type": "function_call" | "custom_tool_call"}:
                arguments = field(item, "arguments", "input")
                return parts.tool_call(field(item, "call_id", "id"), item.get("name"), arguments)
            case {"type": str(kind), "output": output} if kind.endswith("_call_output"):
                return parts.tool_result(item.get("call_id"), output)
            case {"type": "input_image"}:
                return parts.media("image", item.get("image_url"))
            case {"type": "input_file"}:
                return parts.media("document", field(item, "file_data", "file_url"))
        return None

    def fits(self, body: Json, path: str) -> bool:
        if isinstance(body.get("model"), str):
            return (
                field(body, "input", "prompt", "previous_response_id", "conversation") is not None
            )
        return str(field(body.get("prompt"), "id")).startswith("pmpt_")  # which names the model

    def facts(self, reply: Json) -> Facts:
        status, items = reply.get("status"), reply.get("output") or ()
        searches = sum(
            item.get("type") == "web_search_call"
            and field(item.get("action"), "type") in ("search", None)
            for item in items
        )
        return usage_facts(reply, reply.get("usage"))._replace(
            finish_reasons=[] if status in PENDING else [_finish_reason(reply)],
            pending=status in PENDING,
            web_searches=searches,
        )

    def joined(self, events: Iterable[Json]) -> Json:
        reply: Json = {"status": "in_progress"}
        items: dict[int, Json] = {}
        texts = Texts()
        for event in events:
            kind = event.get("type", "")
            if "response" in event:
                reply = dict(event["response"])
                if reply.get("output") and reply.get("status") not in PENDING:
                    return reply
            elif kind == "error" or "error" in event:
                reply["error"] = event.get("error") or without(event, "type", "sequence_number")
            elif kind.startswith("response.output_item."):
                items[event.get("output_index", len(items))] = event["item"]
            elif item := items.get(event.get("output_index", -1)):
                place = next((key for key in _PART_LISTS if f"{key}_index" in event), None)
                if place and kind.endswith("_part.added"):
                    item[place] = [*(item.get(place) or ()), event["part"]]
                elif kind in _FIELD_OF_DELTA and (not place or item.get(place)):
                    holder = item[place][-1] if place else item
                    texts.add(holder, _FIELD_OF_DELTA[kind], event["delta"])
        texts.join()
        return reply | {"output": reply.get("output") or list(items.values())}

    def events(self, reply: Json) -> Iterator[Json]:
        for number, event in enumerate(_events(reply)):
            yield event | {"sequence_number": number}


def is_item(item: Any) -> bool:
    """Whether this is a piece of a model's turn that is listed by itself, and is no message."""
    if not isinstance(item, dict) or "role" in item:
        return False
    kind = str(item.get("type"))
    return kind in _OTHER_ITEMS or kind.endswith("_call")


def _finish_reason(reply: Json) -> Any:
    return field(reply.get("incomplete_details"), "reason") or reply.get("status") or "completed"


def _events(reply: Json) -> Iterator[Json]:
    begun: Json = reply | {"status": "in_progress", "output": [], "usage": None, "error": None}
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(reply.get("output") or ()):
        lists = [key for key in _PART_LISTS if isinstance(item.get(key), list)]
        empty: Json = _emptied(item) | {key: [] for key in lists}
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        place = {"output_index": index, "item_id": item.get("id")}
        yield from _text_events(item, place)
        for key in lists:
            for position, part in enumerate(item[key]):
                name, at = f"response.{_PART_LISTS[key]}", place | {f"{key}_index": position}
                yield {"type": f"{name}.added", **at, "part": _emptied(part)}
                yield from _text_events(part, at)
                yield {"type": f"{name}.done", **at, "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if (status := reply.get("status")) not in PENDING:
        outcome = status if status in ("incomplete", "failed") else "completed"
        yield {"type": f"response.{outcome}", "response": reply}
    elif reply.get("error"):
        yield {"type": "error", "error": reply["error"]}


def _emptied(holder: Json) -> Json:
    streamed = _STREAMED.get(holder.get("type", ""))
    return holder | {streamed[0]: ""} if streamed else holder


def _text_events(holder: Json, place: Json) -> Iterator[Json]:
    if streamed := _STREAMED.get(holder.get("type", "")):
        key, name = streamed
        text = holder.get(key, "")
        if name == "output_text":
            place = place | {"logprobs": holder.get("logprobs") or []}
        yield {"type": f"response.{name}.delta", **place, "delta": text}
        for index, annotation in enumerate(holder.get("annotations") or ()):
            added = {"annotation_index": index, "annotation": annotation}
            yield {"type": "response.output_text.annotation.added", **place, **added}
        yield {"type": f"response.{name}.done", **place, key: text}
