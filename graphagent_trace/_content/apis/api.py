"""What each provider's module states about its API, and what those modules share."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .framing import Framing, Json, decoded, encoded

# Vertex and Bedrock serve other makers' models here, each with its maker's own bodies.
HOSTED = (
    r"/models/(?!count-tokens:)(?P<vertex>[^/:]+):(?:rawPredict|streamRawPredict)"
    r"|/model/(?P<bedrock>.+)/invoke(?:-with-response-stream)?"
)


class Facts(NamedTuple):
    """What a reply says about its call. The values are the provider's, and not yet checked.

    ``input_tokens`` includes the cached ones, and ``output_tokens`` those of reasoning.
    """

    id: Any = None
    model: Any = None
    finish_reasons: Iterable[Any] = ()
    pending: bool = False
    tier: Any = None
    region: Any = None
    input_tokens: Any = None
    output_tokens: Any = None
    cache_read_tokens: Any = None
    cache_write_tokens: Any = None
    hour_cache_write_tokens: Any = None
    compaction_input_tokens: Any = None
    advisor_model: Any = None
    advisor_input_tokens: Any = None
    advisor_output_tokens: Any = None
    reasoning_tokens: Any = None
    audio_input_tokens: Any = None
    audio_output_tokens: Any = None
    image_output_tokens: Any = None
    web_searches: Any = None
    cost_usd: Any = None


class Places(NamedTuple):
    """Where a request's body holds each thing, as keys joined by dots.

    Attributes:
        schema: That of the structured output which the model is to give.
        stored: Names something else that the model is given, which the provider keeps.
    """

    messages: tuple[str, ...] = ()
    system: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    schema: tuple[str, ...] = ()
    stored: tuple[str, ...] = ()


class Shapes:
    """How an API spells messages. Spans and programs record these without naming the API, so
    each method must know its own shape on sight, and gives None for any other.
    """

    places = Places()

    def choices(self, reply: Json) -> list[tuple[Any, Any]] | None:
        """Each alternative answer in a reply, with its finish reason."""
        return None

    def part(self, item: Json) -> Json | None:
        """A piece of a message's content, as a part."""
        return None

    def definitions(self, tool: Json) -> list[Json] | None:
        return None


class Api(Shapes):
    """One API. Its methods may raise on data of another shape, which `exchange` catches.

    Attributes:
        provider: Whose API it is, for a host that we do not know.
        path: Matches the end of a call's path. A named group holds the model.
        reply_keys: A reply has at least one of these.
        last_event: What follows the last event of a stream.
        takes_prefill: Whether the model goes on with a last message that is the assistant's.
    """

    name: str
    provider: str
    path: re.Pattern[str]
    reply_keys: tuple[str, ...]
    operation = "chat"
    last_event = b""
    takes_prefill = False

    def fits(self, body: Json, path: str) -> bool:
        """Whether a request's body has this API's shape."""
        raise NotImplementedError

    def framing(self, body: Json, path: str, query: str) -> Framing | None:
        """How the reply to this request is streamed, if it is."""
        if path.endswith("/invoke-with-response-stream"):
            return Framing.AWS
        return Framing.SERVER_SENT if body.get("stream") else None

    def facts(self, reply: Json) -> Facts:
        raise NotImplementedError

    def joined(self, events: Iterable[Json]) -> Json:
        """The reply that the provider would have sent in place of these events."""
        return [*events][-1]

    def events(self, reply: Json) -> Iterator[Json]:
        """Events from which `joined`, and the provider's client, make this reply again."""
        yield reply


class Texts:
    """Gathers streamed texts, and joins each once: adding to a string would take square time."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[int, str | int], tuple[Any, list[str]]] = {}

    def add(self, holder: Any, key: str | int, text: str) -> None:
        """``holder`` is a mapping, or a list that is long enough."""
        if (found := self._pieces.get((id(holder), key))) is None:
            holder[key] = (holder[key] if isinstance(key, int) else holder.get(key)) or ""
            found = self._pieces[id(holder), key] = (holder, [holder[key]])
        found[1].append(text)

    def join(self) -> None:
        for (_, key), (holder, pieces) in self._pieces.items():
            text = "".join(pieces)
            if not text.isascii():  # two pieces may each hold half of an emoji
                text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            holder[key] = text
        self._pieces.clear()


def ending(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})/?$")


def has_messages(body: Json) -> bool:
    match body.get("messages"):
        case [{"role": str()}, *_]:
            return True
    return False


def field(value: Any, *keys: str) -> Any:
    """The first of these keys' values that is not None."""
    if isinstance(value, dict):
        for key in keys:
            if (found := value.get(key)) is not None:
                return found
    return None


def listed(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def without(value: Json, *keys: str) -> Json:
    return {key: item for key, item in value.items() if key not in keys}


def update(whole: Json, piece: Json, *skipped: str) -> None:
    """Take a later event's fields. One that it leaves empty keeps its earlier value."""
    for key, value in piece.items():
        if key not in skipped and (value or not whole.get(key)):
            whole[key] = value


def total(*counts: Any) -> int | None:
    """The sum of those counts that were given; None if none was."""
    given = [count for count in counts if type(count) in (int, float)]
    return sum(given) if given else None


def arguments_from(text: str) -> Any:
    """A tool call's streamed arguments. If they were cut short, they stay text."""
    value = decoded(text) if text.strip() else {}
    return text if value is None else value


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else encoded(arguments).decode()
