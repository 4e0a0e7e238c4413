"""How another system's span turned out: why it failed, and what evaluators made of it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from .raw_span import Event, RawSpan

TimedScore = tuple[int, str, bool | float | str]
"""When a score was given, its name and its value."""

_HTTP_PHRASES = {str(status.value): status.phrase for status in HTTPStatus}
_GRPC_NAMES = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND"),
    *("ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"),
    *("ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"),
    "UNAUTHENTICATED",
)
_GRPC_CODES = {str(code): name for code, name in enumerate(_GRPC_NAMES) if code}
_HTTP_ERROR = re.compile(r"[45]\d\d")
# A URL's password and query may be secret, and would make each failure a cause of its own.
_PRIVATE_IN_URL = re.compile(r"(?<=//)[^/]*@|[?#].*", re.DOTALL)

_EVALUATION_EVENT = "gen_ai.evaluation.result"
_OPENINFERENCE_NAME = re.compile(
    r"((?:trace\.|session\.)?(?:evaluations\.\d+\.evaluation|annotations\.\d+\.annotation)\.)name"
)


def last_exception(events: Sequence[Event]) -> Event | None:
    """The event that tells why a failed span did. Earlier exceptions were survived."""
    for event in reversed(events):
        if event.name == "exception" or "exception.type" in event.attributes:
            return event
    return None


def error_of(span: RawSpan, exception: Event | None) -> dict[str, str]:
    """A failed span's error: from its exception, or else from what it says of its request."""
    details = exception.attributes if exception else {}
    stated = str(span.attributes.pop("error.type", None) or "")
    kind, message = _request_failure(span.attributes, stated) or (stated, "")
    if stated and not _HTTP_ERROR.fullmatch(stated):
        kind = stated
    return {
        "type": str(details.get("exception.type") or kind or "Error"),
        "message": str(details.get("exception.message") or span.error or message),
        "stack": str(details.get("exception.stacktrace") or ""),
    }


def _request_failure(attributes: Mapping[str, Any], stated: str) -> tuple[str, str] | None:
    """A type and a message, by the conventions for HTTP and gRPC, present and past."""
    code = _first(attributes, "http.response.status_code", "http.status_code") or stated
    if _HTTP_ERROR.fullmatch(code):
        method = _first(attributes, "http.request.method", "http.method")
        url = _first(attributes, "http.route", "url.full", "http.url", "url.path", "http.target")
        request = f"{method} {_PRIVATE_IN_URL.sub('', url)}".strip()
        answer = f"{code} {_HTTP_PHRASES.get(code, '')}".strip()
        return f"HTTP {code}", f"{answer} for {request}" if request else answer
    if name := _GRPC_CODES.get(_first(attributes, "rpc.grpc.status_code")):
        method = "/".join(
            filter(None, (_first(attributes, k) for k in ("rpc.service", "rpc.method")))
        )
        return f"gRPC {name}", f"{name} for {method}" if method else name
    return None


def _first(attributes: Mapping[str, Any], *names: str) -> str:
    return next((str(attributes[name]) for name in names if attributes.get(name)), "")


def attribute_scores(attributes: Mapping[str, Any], end_ns: int) -> list[TimedScore]:
    """OpenInference's results."""
    if "ation.name" not in "".join(attributes):  # far quicker than a look at each name
        return []
    prefixes = [found[1] for found in map(_OPENINFERENCE_NAME.fullmatch, attributes) if found]
    return [
        score for each in prefixes for score in _score(end_ns, attributes, each, "score", "label")
    ]


def event_scores(events: Sequence[Event]) -> Iterator[TimedScore]:
    """The GenAI conventions' results."""
    for event in events:
        if event.name == _EVALUATION_EVENT:
            prefix = "gen_ai.evaluation."
            yield from _score(event.time_ns, event.attributes, prefix, "score.value", "score.label")


def _score(
    time_ns: int, attributes: Mapping[str, Any], prefix: str, number: str, label: str
) -> Iterator[TimedScore]:
    name = attributes.get(prefix + "name")
    value = attributes.get(prefix + number)
    if not isinstance(value, int | float):
        value = attributes.get(prefix + label)
    if name and isinstance(name, str) and isinstance(value, int | float | str):
        yield time_ns, name, value
