"""OpenAI's chat completions and embeddings, which most other providers serve too."""

from collections.abc import Iterable, Iterator
from typing import Any

from . import parts
from .api import (
    HOSTED,
    Api,
    Facts,
    Places,
    Texts,
    ending,
    field,
    has_messages,
    listed,
    total,
    update,
    without,
)
from .framing import Json

_SENT_WHOLE = frozenset(("role", "id", "type", "name", "format", "channel"))  # never in pieces
_TEXT_KEYS = ("content", "reasoning", "reasoning_content")
_TICKS_IN_A_DOLLAR = 1e10  # xAI's unit


class Chat(Api):
    name = "openai.chat"
    provider = "openai"
    path = ending(rf"/(?:deployments/(?P<azure>[^/]+)/)?chat/completions|{HOSTED}")
    reply_keys = ("choices",)
    last_event = b"data: [DONE]\n\n"
    places = Places(
        messages=("messages",),
        tools=("tools", "functions"),
        schema=("response_format.json_schema.schema",),
    )

    def choices(self, reply: Json) -> list[tuple[Any, Any]] | None:
        match reply:
            case {"choices": [*choices]}:
                return [(choice, None) for choice in choices]
            case {"message": dict(said)} if "done" not in reply:
                return [(said, reply.get("finish_reason"))]
            case {"text": str(said)} if "role" not in reply:
                return [(said, reply.get("finish_reason"))]
        return None

    def part(self, item: Json) -> Json | None:
        match item:
            case {"type": "refusal", "refusal": str(text)}:
                return parts.text(text)
            case {"type": "custom", "custom": dict(call)}:
                return parts.tool_call(item.get("id"), call.get("name"), call.get("input"))
            case {"type": "image_url", "image_url": image}:
                return parts.media("image", field(image, "url") or image)
            case {"type": "input_audio", "input_audio": audio}:
                return parts.media("audio", field(audio, "data"))
            case {"type": "file", "file": {"file_data": str(data)}}:
                return parts.media("document", data)
        return None

    def definitions(self, tool: Json) -> list[Json] | None:
        match tool:
            case {"function": {"name": str()} as function}:
                return [parts.function(function, function.get("parameters"))]
            case {"type": "custom", "custom": dict(custom)}:
                return [custom | {"type": "custom"}]
        return None

    def fits(self, body: Json, path: str) -> bool:
        return has_messages(body)

    def facts(self, reply: Json) -> Facts:
        usage = reply.get("usage") or field(reply.get("x_groq"), "usage") or _timed_usage(reply)
        reasons = [
            field(choice, "finish_reason", "stop_reason") for choice in reply.get("choices") or ()
        ]
        return usage_facts(reply, usage)._replace(finish_reasons=reasons)

    def joined(self, events: Iterable[Json]) -> Json:
        reply: Json = {}
        choices: dict[int, Json] = {}
        deltas = _Deltas()
        has_deltas = False
        for event in _with_texts_merged(events):
            update(reply, event, "choices")
            for piece in event.get("choices") or ():
                index = piece.get("index") or 0
                if (choice := choices.get(index)) is None:
                    choice = choices[index] = {"index": index, "finish_reason": None}
                # Perplexity repeats the message so far beside each delta. Other servers have no
                # deltas, and call each piece a message.
                if has_deltas := has_deltas or "delta" in piece:
                    piece.pop("message", None)
                for key, value in piece.items():
                    if not value:
                        choice.setdefault("message" if key == "delta" else key, value)
                    elif key in ("delta", "message"):
                        deltas.add(_inner(choice, "message", role="assistant", content=None), value)
                    elif key == "logprobs":
                        deltas.add(_inner(choice, key), value)
                    elif key == "text":
                        deltas.texts.add(choice, key, value)
                    else:
                        choice[key] = value
        deltas.texts.join()
        if reply.get("object") == "chat.completion.chunk":
            reply["object"] = "chat.completion"
        return reply | {"choices": [choices[index] for index in sorted(choices)]}

    def events(self, reply: Json) -> Iterator[Json]:
        common = without(reply, "choices", "usage", "error")
        if common.get("object") == "chat.completion":
            common["object"] = "chat.completion.chunk"
        for position, choice in enumerate(reply.get("choices") or ()):
            start = {"index": choice.get("index", position), "finish_reason": None}
            if (message := choice.get("message")) is None:
                yield common | {"choices": [start | choice]}
                continue
            said = without(message, "tool_calls") if message.get("tool_calls") else message
            yield common | {"choices": [start | {"delta": said}]}
            for index, call in enumerate(message.get("tool_calls") or ()):
                delta = {"tool_calls": [call | {"index": index}]}
                yield common | {"choices": [start | {"delta": delta}]}
            yield common | {"choices": [start | without(choice, "message") | {"delta": {}}]}
        for key in ("usage", "error"):
            if reply.get(key):
                yield common | {"choices": [], key: reply[key]}


class Completions(Chat):
    """The older API for bare text, which servers of base models still have."""

    name = "openai.completions"
    operation = "text_completion"
    path = ending(r"/(?:deployments/(?P<azure>[^/]+)/)?completions")

    def fits(self, body: Json, path: str) -> bool:
        return isinstance(body.get("prompt"), str | list) and names_model(body, path)


class Embeddings(Api):
    name = "openai.embeddings"
    provider = "openai"
    operation = "embeddings"
    path = ending(r"/(?:deployments/(?P<azure>[^/]+)/)?embeddings")
    reply_keys = ("data",)

    def fits(self, body: Json, path: str) -> bool:
        return isinstance(body.get("input"), str | list) and names_model(body, path)

    def facts(self, reply: Json) -> Facts:
        usage = reply.get("usage")
        return usage_facts(reply, usage)._replace(
            input_tokens=field(usage, "prompt_tokens", "total_tokens"), output_tokens=None
        )


def names_model(body: Json, path: str) -> bool:
    return isinstance(body.get("model"), str) or "/deployments/" in path


def usage_facts(reply: Json, usage: Any) -> Facts:
    """Responses has the same counts as chat completions, under other names."""
    given = field(usage, "prompt_tokens_details", "input_tokens_details")
    made = field(usage, "completion_tokens_details", "output_tokens_details")
    input_tokens = total(field(usage, "prompt_tokens", "input_tokens"))
    output_tokens = total(field(usage, "completion_tokens", "output_tokens"))
    reasoning = total(field(made, "reasoning_tokens") or field(usage, "reasoning_tokens"))
    # Gemini and xAI bill thinking as output, but leave it out of that count.
    if input_tokens is not None and output_tokens is not None:
        if (left_out := (total(usage.get("total_tokens")) or 0) - input_tokens - output_tokens) > 0:
            output_tokens, reasoning = output_tokens + left_out, reasoning or left_out
        elif reasoning and reasoning > output_tokens and "total_tokens" not in usage:
            output_tokens += reasoning
    return Facts(
        id=reply.get("id"),
        model=reply.get("model"),
        tier=reply.get("service_tier"),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=field(given, "cached_tokens")
        or field(usage, "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"),
        cache_write_tokens=field(given, "cache_write_tokens", "cache_creation_tokens")
        or field(usage, "cache_creation_input_tokens"),
        reasoning_tokens=reasoning,
        audio_input_tokens=field(given, "audio_tokens"),
        audio_output_tokens=field(made, "audio_tokens"),
        image_output_tokens=field(made, "image_tokens"),
        cost_usd=billed(usage),
    )


def _timed_usage(reply: Json) -> Json | None:
    """llama.cpp's streams end with these counts, even if no usage was asked for."""
    match reply.get("timings"):
        case {"cache_n": cached, "prompt_n": fresh, "predicted_n": made}:
            given = total(cached, fresh)
            return {"prompt_tokens": given, "cached_tokens": cached, "completion_tokens": made}
    return None


def billed(usage: Any) -> Any:
    """What OpenRouter, Perplexity, xAI or a proxy says that it charged."""
    match usage:
        case {"is_byok": True, "cost": fee, "cost_details": {"upstream_inference_cost": upstream}}:
            return total(fee, upstream)  # with the user's own key, the provider bills apart
        case {"cost": {"total_cost": cost}} | {"cost": int(cost) | float(cost)}:
            return cost
        case {"cost_in_usd_ticks": int(ticks)}:
            return ticks / _TICKS_IN_A_DOLLAR
    return None


def _with_texts_merged(events: Iterable[Json]) -> list[Json]:
    """Most events differ from the one before only in a piece of text, and so can be one."""
    merged: list[Json] = []
    runs: list[tuple[Json, str, list[str]]] = []  # a delta, its key, and its pieces
    latest: Json | None = None
    for event in events:
        event.pop("obfuscation", None)
        try:
            [choice] = event["choices"]
            [(key, text)] = (delta := choice["delta"]).items()
        except (AttributeError, KeyError, TypeError, ValueError):
            key = text = None
        if key in _TEXT_KEYS and type(text) is str and not choice.get("logprobs"):
            delta[key] = ""
            if event == latest:
                runs[-1][2].append(text)
                continue
            runs.append((delta, key, [text]))
            latest = event
        else:
            latest = None
        merged.append(event)
    for delta, key, pieces in runs:
        delta[key] = "".join(pieces)
    return merged


def _inner(holder: Json, key: str, **start: Any) -> Json:
    inner: Json = holder.get(key) or start
    holder[key] = inner
    return inner


class _Deltas:
    """Adds the pieces of a message together: texts and lists grow, and the rest is replaced."""

    def __init__(self) -> None:
        self.texts = Texts()
        self._calls: dict[tuple[int, Any], Json] = {}  # by their list, and their index in a stream

    def add(self, whole: Json, delta: Json) -> None:
        for key, value in delta.items():
            if not value:
                if whole.get(key) is None:
                    whole[key] = value
            elif key == "content" and list in (type(value), type(whole.get(key))):
                self._add_content(whole, value)
            elif type(value) is str and key not in _SENT_WHOLE:
                self.texts.add(whole, key, value)
            elif type(value) is dict:
                self.add(_inner(whole, key), value)
            elif type(value) is list:
                whole[key] = items = whole.get(key) or []
                for item in value:
                    if key == "tool_calls":
                        self.add(self._call_of(items, item), without(item, "index"))
                    else:
                        self._add_item(items, item)
            else:
                whole[key] = value

    def _call_of(self, calls: list[Json], piece: Json) -> Json:
        """Some servers give no index, or the same for every call. A new id and name starts one."""
        key = (id(calls), piece.get("index"))
        call = self._calls.get(key)
        is_named = field(field(piece, "function", "custom"), "name")
        if call is None and not is_named and key[1] is None and calls:
            return calls[-1]
        if call is None or (is_named and _starts_another(piece, call)):
            call = self._calls[key] = {}
            calls.append(call)
        return call

    def _add_content(self, message: Json, piece: Any) -> None:
        """Mistral's content is text, or a list of parts while the model thinks."""
        if not isinstance(message.get("content"), list):
            self.texts.join()
            said = message.get("content")
            message["content"] = [{"type": "text", "text": said}] if said else []
        for part in listed(piece):
            part = {"type": "text", "text": part} if isinstance(part, str) else part
            self._add_item(message["content"], part)

    def _add_item(self, items: list[Any], item: Any) -> None:
        last = items[-1] if items else None
        kind = field(item, "type")
        grows = kind in ("text", "thinking", "reasoning.text", "reasoning.summary")
        if grows and last and (kind, item.get("index")) == (last.get("type"), last.get("index")):
            self.add(last, item)
        else:
            items.append(item)


def _starts_another(piece: Json, call: Json) -> bool:
    if piece.get("id") and call.get("id"):
        return bool(piece["id"] != call["id"])
    return piece.get("index") is None
