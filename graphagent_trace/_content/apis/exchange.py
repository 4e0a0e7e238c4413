"""Reads a model call from the bytes that were sent and received, and writes its reply again."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from ..._schema import genai
from . import bedrock, chat, openai_responses
from .api import Api, Facts, field, present
from .framing import Framing, Json, aws_frame, decoded, encoded, read_events, server_sent
from .known import APIS
from .parts import Message, Part

_PROVIDERS = {
    "openai": r"(?:\w+\.)?api\.openai\.com",
    "azure.ai.openai": r".+\.openai\.azure\.com",
    "azure.ai.inference": r".+\.(?:services|models|inference)\.ai\.azure\.com",
    "anthropic": r"api\.anthropic\.com",
    "gcp.gemini": r"generativelanguage\.googleapis\.com",
    "gcp.vertex_ai": r"(?:.+-)?aiplatform\.(?:.+\.)?googleapis\.com",
    "aws.bedrock": r"bedrock-(?:runtime|mantle)[\w.-]+\.(?:amazonaws\.com|api\.aws)",
    "cerebras": r"api\.cerebras\.ai",
    "cohere": r"api\.cohere\.(?:ai|com)",
    "deepseek": r"api\.deepseek\.com",
    "fireworks": r"api\.fireworks\.ai",
    "groq": r"api\.groq\.com",
    "huggingface": r"router\.huggingface\.co",
    "mistral_ai": r"(?:api|codestral)\.mistral\.ai",
    "openrouter": r"openrouter\.ai",
    "perplexity": r"api\.perplexity\.ai",
    "together": r"api\.together\.(?:ai|xyz)",
    "x_ai": r"api\.x\.ai",
}
_OLLAMA_PORT = 11434
# Most requests are no model calls, and this turns them away with one search.
_LIKELY = re.compile(
    r"(?:completions|embed(?:dings)?|responses|compact|messages|Contents?|[pP]redict|converse"
    r"|invoke|-stream|/chat|/generate)/?(?:\?|$)"
)
_POLL = re.compile(r"/responses/([\w-]+)(?:\?|$)")
_UNREADABLE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_AMOUNT_NAMES = {ours: theirs[0] for ours, theirs in genai.AMOUNT_NAMES.items()} | {
    ours: theirs[0] for ours, theirs in genai.PRICED_APART.items()
}


class Request(NamedTuple):
    """A model call as it was asked for. ``body`` is its step's input."""

    api: Api
    body: Json
    model: str | None
    framing: Framing | None
    path: str
    attributes: dict[str, Any]

    @property
    def operation(self) -> str:
        """The conventions' name, such as ``"chat"``, ``"generate_content"`` or ``"embeddings"``."""
        return self.api.operation

    @property
    def streamed(self) -> bool:
        return self.framing is not None

    @property
    def tool_names(self) -> list[str]:
        """The names of the program's own tools."""
        own = (
            tool for tool in chat.tools_of(self.body) if tool.get("type") in ("function", "custom")
        )
        return [name for tool in own if (name := _name(tool.get("name")))]

    @property
    def messages(self) -> list[Message]:
        """In the conventions' shape. Each tool's result is a message with the role ``tool``."""
        messages: list[Message] = chat.request_input(self.body, from_model_call=True)["messages"]
        return messages


class Reply(NamedTuple):
    """What a model call got. ``body`` is its step's output.

    Attributes:
        body: In the provider's own shape, as it is sent when it is not streamed.
        error: The ``type`` and ``message`` of a failure that the body reports, even in a stream.
        finished: False if it failed, a stream ended early, or the provider is still working on it.
    """

    body: Json
    attributes: dict[str, Any]
    error: dict[str, str] | None
    finished: bool

    @property
    def pending(self) -> bool:
        """Whether this is a background call, whose answer and usage come in a later GET."""
        return self.body.get("status") in openai_responses.PENDING and bool(self.body.get("id"))

    @property
    def tool_calls(self) -> list[Part]:
        """The first choice's calls of the program's own tools: ``id``, ``name``, ``arguments``."""
        return [
            call
            for said in chat.model_output(self.body)[:1]
            for call in chat.parts_of(said, "tool_call")
        ]


def is_model_url(method: str, url: str) -> bool:
    """Whether a request may be a model call, so that its body is worth reading."""
    return method == "POST" and _LIKELY.search(url) is not None and bool(_address(url).apis)


def polled_response_id(method: str, url: str) -> str | None:
    """The id of the reply that a request fetches, if it may be that of a background call."""
    return found[1] if method == "GET" and (found := _POLL.search(url)) else None


@lru_cache(maxsize=256)
def provider_at(host: str) -> str | None:
    """The provider whose models are served at this host, if it is a well-known one."""
    return next((name for name, hosts in _PROVIDERS.items() if re.fullmatch(hosts, host)), None)


def read_request(method: str, url: str, data: bytes | str) -> Request | None:
    """The call that a request makes; None unless both its path and its body have an API's shape."""
    if not is_model_url(method, url) or not isinstance(body := decoded(data), dict):
        return None
    address = _address(url)
    for api, in_path in address.apis:
        if api.fits(body, address.path):
            model = _name(body.get("model"))
            model = model or in_path if "/deployments/" in address.path else in_path or model
            framing = api.framing(body, address.path, url.partition("?")[2])
            attributes = {
                genai.OPERATION: api.operation,
                genai.API: api.name,
                genai.PROVIDER: address.provider or api.provider,
                genai.REQUEST_MODEL: model,
                genai.HOST: address.host,
                genai.PORT: address.port,
                genai.STREAMED: True if framing else None,
                genai.PREVIOUS_RESPONSE_ID: _name(body.get("previous_response_id")),
            }
            return Request(api, body, model, framing, address.path, present(**attributes))
    return None


def read_reply(
    request: Request, data: bytes, headers: Mapping[str, str] | None = None
) -> Reply | None:
    """Put together all that was received, once decompressed. None if it is not this API's reply."""
    api = request.api
    try:
        body: Any = decoded(data) if data[:64].lstrip()[:1] in (b"{", b"\xef") else None
        # A server may refuse a stream with plain JSON, or not stream at all.
        is_stream = not isinstance(body, dict)
        if is_stream:
            events = read_events(data)
            body = (
                {} if (first := next(events, None)) is None else api.joined(chain([first], events))
            )
        is_answer = any(key in body for key in api.reply_keys)
        error = _error(body, is_answer)
        if not (is_answer or error):
            return None
        facts = api.facts(body) if is_answer else Facts()
        if facts.input_tokens is None and "/invoke" in request.path:
            facts = bedrock.with_invocation_counts(facts, body, headers or {})
        reasons = list(facts.finish_reasons)
        is_closed = bool(api.last_event) and api.last_event.strip() in data[-64:]
        finished = not facts.pending and (not is_stream or is_closed or all(reasons or [None]))
        # Any counts so far fall short of what is billed.
        if is_stream and not (finished or api.last_event):
            facts = facts._replace(output_tokens=None)
        if is_answer and (error or not (finished or facts.pending)):
            facts = facts._replace(finish_reasons=["error" if error else "incomplete"])
        return Reply(body, _attributes(facts), error, finished and not error)
    except _UNREADABLE:
        return None


def write_reply(request: Request, body: Json) -> tuple[str, list[bytes]]:
    """The content type and the chunks that answer a request with a stored reply of its API.

    Raises ValueError if it is to be streamed, and has another shape.
    """
    if request.framing is None:
        return "application/json", [encoded(body)]
    try:
        return request.framing.value, list(filter(None, _chunks(request, request.framing, body)))
    except _UNREADABLE as error:
        raise ValueError(f"this is no reply of {request.api.name}") from error


def _chunks(request: Request, framing: Framing, body: Json) -> list[bytes]:
    events = list(request.api.events(body))
    match framing:
        case Framing.SERVER_SENT:
            chunks = [*map(server_sent, events), request.api.last_event]
        case Framing.LINES:
            chunks = [encoded(event) + b"\n" for event in events]
        case Framing.ARRAY:
            chunks = [encoded(events)]
        case Framing.AWS:
            as_chunk = not request.path.endswith("/converse-stream")
            chunks = [aws_frame(event, as_chunk=as_chunk) for event in events]
    return chunks


class _Address(NamedTuple):
    apis: list[tuple[Api, str | None]]  # each with the model that the path names
    path: str = ""
    host: str | None = None
    port: int | None = None
    provider: str | None = None


def _address(url: str) -> _Address:
    return _address_of(url.partition("?")[0])  # a query may hold a key, which is not to be kept


@lru_cache(maxsize=256)
def _address_of(url: str) -> _Address:
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return _Address([])
    path = unquote(parts.path)
    apis = [
        (api, next(filter(None, found.groups()), None))
        for api in APIS
        if (found := api.path.search(path))
    ]
    provider = provider_at(parts.hostname or "") or ("ollama" if port == _OLLAMA_PORT else None)
    return _Address(apis, path, parts.hostname, port, provider)


def _name(value: Any) -> str | None:
    return value if isinstance(value, str) and 0 < len(value) <= 2048 else None


def _error(body: Json, is_answer: bool) -> dict[str, str] | None:
    error = body.get("error") or (
        None if is_answer else field(body, "message", "Message", "detail")
    )
    if not error:
        return None
    kind = field(error, "type", "status", "code") or "error"
    return {"type": str(kind), "message": str(field(error, "message") or error)}


def _attributes(facts: Facts) -> dict[str, Any]:
    reasons = [genai.finish_reason(each) for each in facts.finish_reasons if _name(each)]
    attributes: dict[str, Any] = {
        genai.RESPONSE_ID: _name(facts.id),
        genai.RESPONSE_MODEL: _name(facts.model),
        genai.FINISH_REASONS: reasons or None,
        genai.ADVISOR_MODEL: _name(facts.advisor_model),
        genai.TIER: _name(facts.tier),
        genai.REGION: facts.region if facts.region == "us" else None,
    }
    for ours, amount in facts._asdict().items():
        if type(amount) in (int, float) and ours in _AMOUNT_NAMES and 0 <= amount < 2**53:
            if ours == "cost_usd":
                attributes[_AMOUNT_NAMES[ours]] = float(amount)
            elif amount or ours in ("input_tokens", "output_tokens"):
                attributes[_AMOUNT_NAMES[ours]] = int(amount)
    return present(**attributes)
