"""Google's Gemini API, also as Vertex serves it. Requests may spell a key in either case."""

from collections.abc import Iterator
from typing import Any

from .api import Api, Facts, Texts, ending, field, listed, total, update, without
from .framing import Framing, Json

_MODEL = r"/(?:models|tunedModels|endpoints)/(?P<model>[^:]+)"
_TEXT_KEYS = frozenset(("text", "thought", "thoughtSignature"))


class GenerateContent(Api):
    name = "gemini.generate_content"
    provider = "gcp.gemini"
    operation = "generate_content"
    path = ending(rf"{_MODEL}:(?:generateContent|streamGenerateContent)")
    reply_keys = ("candidates", "promptFeedback", "usageMetadata")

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

    def joined(self, events: list[Json]) -> Json:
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


def _tokens_of(modality: str, details: Any) -> int | None:
    counts = (each.get("tokenCount") for each in details or () if each.get("modality") == modality)
    return total(*counts)


def _add_part(parts: list[Json], part: Json, texts: Texts) -> None:
    """Pieces of text are joined up to a signature, which ends the part that it signs."""
    last = parts[-1] if parts else {}
    if (
        "text" in part
        and "text" in last
        and _TEXT_KEYS.issuperset((*part, *last))
        and "thoughtSignature" not in last
        and bool(part.get("thought")) == bool(last.get("thought"))
    ):
        texts.add(last, "text", part["text"])
        update(last, part, "text")
    elif part != {"text": ""} or not parts:
        parts.append(part)
