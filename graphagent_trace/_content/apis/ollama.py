"""Ollama's own API. It also serves OpenAI's."""

from collections.abc import Iterable, Iterator
from typing import Any

from .api import Api, Facts, Places, Texts, ending, has_messages, update, without
from .framing import Framing, Json

_GROWING = ("content", "response", "thinking", "tool_calls", "images", "logprobs")


class Chat(Api):
    name = "ollama.chat"
    provider = "ollama"
    path = ending(r"/api/chat")
    reply_keys = ("done",)
    takes_prefill = True
    places = Places(schema=("format",))

    def choices(self, reply: Json) -> list[tuple[Any, Any]] | None:
        match reply:
            case {"done": _, "message": said}:
                return [(said, reply.get("done_reason"))]
            case {"done": _, "response": text}:
                said = {"content": text, "thinking": reply.get("thinking")}
                return [(said, reply.get("done_reason"))]
        return None

    def fits(self, body: Json, path: str) -> bool:
        return isinstance(body.get("model"), str) and has_messages(body)

    def framing(self, body: Json, path: str, query: str) -> Framing | None:
        return None if body.get("stream") is False else Framing.LINES

    def facts(self, reply: Json) -> Facts:
        # A count of 0 is left out, as when the whole prompt was cached.
        zero = 0 if "prompt_eval_count" in reply or "eval_count" in reply else None
        return Facts(
            model=reply.get("model"),
            finish_reasons=[reply.get("done_reason", "stop") if reply.get("done") else None],
            input_tokens=reply.get("prompt_eval_count", zero),
            output_tokens=reply.get("eval_count", zero),
            cache_read_tokens=reply.get("prompt_eval_cached_count"),
        )

    def joined(self, events: Iterable[Json]) -> Json:
        reply: Json = {}
        texts = Texts()
        for event in events:
            _add(reply, without(event, "message"), texts)
            if "message" in event:
                _add(reply.setdefault("message", {}), event["message"], texts)
        texts.join()
        return reply

    def events(self, reply: Json) -> Iterator[Json]:
        """Programs print each piece until one is ``done``, so that one says nothing."""
        common = {key: reply[key] for key in ("model", "created_at") if key in reply}
        said = {key: reply[key] for key in ("message", *_GROWING) if key in reply}
        if said:
            yield common | said | {"done": False}
        if "error" in reply:
            yield {"error": reply["error"]}
        elif reply.get("done"):
            silent = {"message": {"role": "assistant", "content": ""}, "response": ""}
            yield without(reply, *said) | {key: silent[key] for key in silent if key in said}


class Generate(Chat):
    name = "ollama.generate"
    operation = "text_completion"
    places = Places(stored=("context",))
    path = ending(r"/api/generate")

    def fits(self, body: Json, path: str) -> bool:
        return isinstance(body.get("model"), str) and bool(body.get("prompt"))


class Embed(Api):
    name = "ollama.embed"
    provider = "ollama"
    operation = "embeddings"
    path = ending(r"/api/embed(?:dings)?")
    reply_keys = ("embeddings", "embedding")

    def fits(self, body: Json, path: str) -> bool:
        given = "prompt" if "/embeddings" in path else "input"
        return isinstance(body.get("model"), str) and given in body

    def facts(self, reply: Json) -> Facts:
        return Facts(model=reply.get("model"), input_tokens=reply.get("prompt_eval_count"))


def _add(whole: Json, piece: Json, texts: Texts) -> None:
    update(whole, piece, *_GROWING)
    for key in _GROWING:
        if isinstance(value := piece.get(key), str):
            texts.add(whole, key, value)
        elif value:
            whole.setdefault(key, []).extend(value)
