"""What another system's span says of its step: the one mapping, for live and stored spans."""

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from graphagent._adapting import without_quoted_input

from .content import is_content_event, split_content, without_content
from .conventions import (
    ERROR_TYPE,
    EVALUATION_EVENT,
    EVALUATION_LABEL,
    EVALUATION_NAME,
    EVALUATION_VALUE,
    EXCEPTION,
    EXCEPTION_EVENT,
    SPAN_KIND,
)
from .genai import session_tags
from .raw_span import Event

SPAN_LINKS = "span.links"
"""The spans that a step's span linked to, each as its trace's id, a hyphen and its own id."""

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

_OPENINFERENCE_NAME = re.compile(
    r"((?:trace\.|session\.)?(?:evaluations\.\d+\.evaluation|annotations\.\d+\.annotation)\.)name"
)


class SpanMeaning(NamedTuple):
    """``attributes`` and ``logs`` hold no content, and each evaluator's result is a log."""

    attributes: dict[str, Any]
    input: Any
    output: Any
    error: dict[str, str] | None
    logs: list[Event]
    tags: Mapping[str, Any]


def span_meaning(
    given: Mapping[str, Any],
    events: Sequence[Event],
    *,
    kind: str | None,
    links: Sequence[str],
    failure: str | None,
    end_ns: int,
    content: bool,
) -> SpanMeaning:
    """Reads a span that has ended. Raises RecursionError for content that is nested too deeply.

    Args:
        failure: The description of a failed span's status, which may be empty; else None.
        content: Whether to read the input and the output.
    """
    if content:
        pairs = [(event.name, event.attributes) for event in events]
        attributes, asked, answered = split_content(given, pairs)
    else:
        attributes, asked, answered = without_content(given), None, None
    exception = error = None
    if failure is not None:
        exception = _last_exception(events)
        error = _error_of(attributes, failure, exception)
    logs = [log for event in events if event is not exception and (log := log_of(event, content))]
    logs += _evaluations(attributes, end_ns)
    if kind is not None:
        attributes[SPAN_KIND] = kind
    if links:
        attributes[SPAN_LINKS] = list(links)
    return SpanMeaning(attributes, asked, answered, error, logs, session_tags(attributes))


def log_of(event: Event, content: bool = False) -> Event | None:
    """An event without its content, or None if it is nothing else.

    Unless ``content`` was asked for, an exception that was survived quotes no input either.
    """
    if is_content_event(event.name):
        return None
    attributes = without_content(event.attributes)
    if not content and EXCEPTION["type"] in attributes:
        error = {part: str(attributes.get(key, "")) for part, key in EXCEPTION.items()}
        if (shown := without_quoted_input(error)) is not error:
            attributes |= {key: shown[part] for part, key in EXCEPTION.items()}
    return Event(event.time_ns, event.name, attributes)


def _last_exception(events: Sequence[Event]) -> Event | None:
    """The event that tells why a failed span did. Earlier exceptions were survived."""
    for event in reversed(events):
        if event.name == EXCEPTION_EVENT or EXCEPTION["type"] in event.attributes:
            return event
    return None


def _error_of(attributes: dict[str, Any], failure: str, exception: Event | None) -> dict[str, str]:
    """A failed span's error: from its exception, or else from what it says of its request."""
    details = exception.attributes if exception else {}
    stated = str(attributes.pop(ERROR_TYPE, None) or "")
    kind, message = _request_failure(attributes, stated) or (stated, "")
    if stated and not _HTTP_ERROR.fullmatch(stated):
        kind = stated
    otherwise = {"type": kind or "Error", "message": failure or message, "stack": ""}
    return {part: str(details.get(key) or otherwise[part]) for part, key in EXCEPTION.items()}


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


def _evaluations(attributes: Mapping[str, Any], end_ns: int) -> list[Event]:
    """OpenInference's results, as the events that the GenAI conventions have for them."""
    if "ation.name" not in "".join(attributes):  # far quicker than a look at each name
        return []
    names = {EVALUATION_NAME: "name", EVALUATION_VALUE: "score", EVALUATION_LABEL: "label"}
    events = []
    for found in filter(None, map(_OPENINFERENCE_NAME.fullmatch, attributes)):
        keys = {name: found[1] + key for name, key in names.items()}
        result = {name: attributes[key] for name, key in keys.items() if key in attributes}
        events.append(Event(end_ns, EVALUATION_EVENT, result))
    return events
