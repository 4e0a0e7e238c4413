"""Every name that our spans use, and how users' attributes stand among them.

An attribute is left out where it has its default, since each costs microseconds to encode.
Jaeger turns an array into JSON text, so a reader must take both.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec.inspect import type_info

from .genai import GEN_AI_NAMES
from .genai import OPERATION as OPERATION
from .step import DETAILS, Field, Holds

SCOPE = "graphagent"
SERVICE_NAME = "service.name"
DEFAULT_SERVICE = "graphagent"  # stands for a step with no service

# On every span
OURS = "graphagent."
TRACE_ID = "graphagent.trace_id"
RUN = "graphagent.run"
ID = "graphagent.id"

# Where a step differs from the default
NODE = "graphagent.node"  # the span's name
KIND = "graphagent.kind"  # "node"
STATUS = "graphagent.status"  # "OK"
RESULT = "graphagent.result"  # default_result(status)
PARENT = "graphagent.parent"  # 0, or None for the root; on a log, the step of its span
AFTER = "graphagent.after"
VIA = "graphagent.via"
ATTEMPT = "graphagent.attempt"  # 1
DETAIL_KEYS = {field.name: OURS + field.name for field in DETAILS}

# Content is among the details, unless it reads back exactly from the conventions' names.
CONTENT_FIELDS = "graphagent.content_fields"  # the fields that do
CONTENT_KEYS = "graphagent.content_keys"  # the attributes that we added for them
CONTENT_DETAILS = tuple(OURS + field.name for field in DETAILS if field.holds is Holds.CONTENT)

# On the root. It has either STEP_COUNT, which shows a reader if spans were lost, or PARTIAL.
STEP_COUNT = "graphagent.step_count"
PARTIAL = "graphagent.partial"
NOTES = "graphagent.notes"
TRACEPARENT = "graphagent.traceparent"
TRACESTATE = "graphagent.tracestate"
CALLER = {key: f"graphagent.caller.{key}" for key in ("trace_id", "run", "id")}
TAG = "graphagent.tag."
SCORE = "graphagent.score"  # marks an evaluation event as one of the run's scores, and no log

# What lets `unpack` restore users' attributes exactly
ESCAPED = "graphagent.attribute."  # the prefix of a name that would mean something else
JSON_KEYS = "graphagent.json_keys"  # the names whose values, if text, are JSON
OWN_KEYS = "graphagent.own_keys"  # the GenAI names that the user wrote, not we

# OpenTelemetry's
ERROR_TYPE = "error.type"
UNKNOWN_ERROR = "_OTHER"
EXCEPTION_EVENT = "exception"
EXCEPTION = {
    "type": "exception.type",
    "message": "exception.message",
    "stack": "exception.stacktrace",
}

HTTP_METHOD = "http.request.method"
HTTP_STATUS = "http.response.status_code"
RESEND_COUNT = "http.request.resend_count"
SPAN_KIND = "span.kind"  # a step's attribute, unless its span is internal
SPAN_KINDS = ("internal", "server", "client", "producer", "consumer")  # OTLP counts them from 1

UNREAD_CALLS = "unread_calls"
"""A step's attribute: how many calls to a provider it made, at least, that we could not read."""

# OpenTelemetry's for GenAI, which are still in development
INVOKE_WORKFLOW = "invoke_workflow"
WORKFLOW_NAME = "gen_ai.workflow.name"
EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
EVALUATION_VALUE = "gen_ai.evaluation.score.value"
EVALUATION_LABEL = "gen_ai.evaluation.score.label"

_GEN_AI_TYPES = {"model": str, "first_token_seconds": float}  # the rest are counts
_FROM_GEN_AI = {theirs: ours for ours, theirs in GEN_AI_NAMES.items()}
_CONVENTIONAL = {OPERATION, WORKFLOW_NAME, *_FROM_GEN_AI}
# Jaeger keeps a span's status and kind, and an event's name, among the attributes.
_RESERVED = {
    "",
    "error",
    "event",
    SPAN_KIND,
    "internal.span.format",
    "w3c.tracestate",
    ERROR_TYPE,
}
_RESERVED_PREFIXES = (OURS, "otel.", "exception.")


def default_result(status: str) -> bool | None:
    return None if status == "UNFINISHED" else status == "OK"


def with_service(resource: Mapping[str, Any], service: str | None) -> dict[str, Any]:
    """A resource's attributes, for the spans of steps with this ``service``."""
    given = str(resource.get(SERVICE_NAME, ""))
    if not given or given.startswith("unknown_service"):  # the SDK's own default
        given = DEFAULT_SERVICE
    return {**resource, SERVICE_NAME: service or given}


def pack_detail(field: Field, value: Any) -> Any:
    """In any field that is not plain text, text stands for JSON, so a string is encoded too."""
    if _is_scalar(value) and (not isinstance(value, str) or _is_text(field.name)):
        return value
    return _array_or_json(value)


def unpack_detail(field: Field, value: Any) -> Any:
    if not isinstance(value, str) or _is_text(field.name):
        return value
    try:
        return structured(value)
    except msgspec.DecodeError:
        if field.holds is Holds.CONTENT:  # a provider or a back end cut it, to limit its length
            return value
        raise


def pack(attributes: Mapping[str, Any], tags: Mapping[str, Any]) -> dict[str, Any]:
    """A step's or a log's attributes, and a run's tags, in a form that any back end keeps."""
    packed = {_span_key(key, attributes): value for key, value in attributes.items()}
    packed.update((TAG + key, value) for key, value in tags.items())
    json_keys = tuple(key for key, value in packed.items() if not _is_scalar(value))
    for key in json_keys:
        packed[key] = _array_or_json(packed[key])
    if json_keys:
        packed[JSON_KEYS] = json_keys
    if own_keys := tuple(key for key in attributes if key in _CONVENTIONAL):
        packed[OWN_KEYS] = own_keys
    return packed


def unpack(packed: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes and the tags among all that one of our spans or events has.

    Raises ValueError or TypeError if they are not as `pack` left them.
    """
    json_keys = set(structured(packed.get(JSON_KEYS, ())))
    own_keys = set(structured(packed.get(OWN_KEYS, ())))
    attributes, tags = {}, {}
    for key, value in packed.items():
        if key in json_keys:
            value = structured(value)
        if key.startswith(TAG):
            tags[key.removeprefix(TAG)] = value
        elif key.startswith(ESCAPED) or key in own_keys:
            attributes[key.removeprefix(ESCAPED)] = value
        elif key in _FROM_GEN_AI:
            attributes[_FROM_GEN_AI[key]] = value
        elif key not in _CONVENTIONAL and not _is_reserved(key):
            attributes[key] = value
    return attributes, tags


def structured(value: Any) -> Any:
    """A value that was written as an array or as JSON text."""
    return msgspec.json.decode(value) if isinstance(value, str) else list(value)


def _span_key(key: str, attributes: Mapping[str, Any]) -> str:
    if key in GEN_AI_NAMES:
        theirs, expected = GEN_AI_NAMES[key], _GEN_AI_TYPES.get(key, int)
        return theirs if type(attributes[key]) is expected and theirs not in attributes else key
    return ESCAPED + key if _is_reserved(key) else key


def _is_reserved(key: str) -> bool:
    return key in _RESERVED or key.startswith(_RESERVED_PREFIXES)


@cache
def _is_text(detail: str) -> bool:
    [declared] = (field.type for field in DETAILS if field.name == detail)
    return type_info(declared) in (type_info(str), type_info(str | None))


def _array_or_json(value: Any) -> Any:
    return tuple(value) if _is_array(value) else msgspec.json.encode(value).decode()


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | float) or (isinstance(value, int) and -(2**63) <= value < 2**63)


def _is_array(value: object) -> bool:
    # Not of floats: Jaeger's JSON text would bring 1.0 back as 1.
    return (
        isinstance(value, list | tuple)
        and {type(item) for item in value} in ({str}, {int}, {bool})
        and all(map(_is_scalar, value))
    )
