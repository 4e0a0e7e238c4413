"""Reads the JSON that Langfuse's page downloads for a trace.

Each observation becomes the span that Langfuse's own SDK would have sent for it.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from .._schema.conventions import (
    EVALUATION_EVENT,
    EVALUATION_LABEL,
    EVALUATION_NAME,
    EVALUATION_VALUE,
)
from .._schema.raw_span import Event, RawSpan, Reject, time_ns_of


class _Part(Struct, rename="camel", kw_only=True):
    id: str
    name: str | None = None
    input: Any = None
    output: Any = None
    metadata: Any = None


class _Observation(_Part, kw_only=True):
    start_time: datetime
    end_time: datetime | None = None
    parent_observation_id: str | None = None
    type: str = "SPAN"
    level: str | None = None
    status_message: str | None = None
    model: str | None = None
    usage_details: dict[str, float | int] | None = None
    cost_details: dict[str, float] | None = None


class _Score(Struct, rename="camel"):
    name: str
    timestamp: datetime
    value: float | None = None
    string_value: str | None = None
    data_type: str = "NUMERIC"


class _Trace(_Part, kw_only=True):
    timestamp: datetime
    user_id: str | None = None
    session_id: str | None = None
    release: str | None = None
    version: str | None = None
    environment: str | None = None
    tags: list[str] = []
    scores: list[_Score] = []


class _Download(Struct):
    trace: _Trace
    observations: list[_Observation]


class _Metadata(Struct, rename="camel"):
    """What Langfuse keeps of a span that came to it over OTLP."""

    attributes: dict[str, Any] = {}
    resource_attributes: dict[str, Any] = {}


_decode = msgspec.json.Decoder(_Download).decode


def langfuse_spans(document: bytes, reject: Reject) -> Iterator[RawSpan]:
    """Raises ValueError if the document is malformed."""
    download = _decode(document)
    trace, spans = download.trace, []
    for observation in download.observations:
        try:
            spans.append(_span(trace.id, observation))
        except ValueError as error:
            reject(str(error))
    tops = [span for span in spans if span.parent_id is None]
    if len(tops) != 1:  # the older SDKs make no observation for the trace itself
        spans.append(_around(trace, spans))
        for span in tops:
            span.parent_id = spans[-1].span_id
        tops = spans[-1:]
    tops[0].resource |= _tags(trace)
    tops[0].events = tuple(map(_evaluation, trace.scores))
    yield from spans


def _span(trace_id: str, observation: _Observation) -> RawSpan:
    kept = _kept_of_span(observation.metadata)
    service = kept.resource_attributes.pop("service.name", None)
    ended = observation.start_time if observation.type == "EVENT" else observation.end_time
    details = {
        "type": observation.type.lower(),
        "model.name": observation.model,
        "usage_details": observation.usage_details,
        "cost_details": observation.cost_details,
        "input": observation.input,
        "output": observation.output,
    }
    return RawSpan(
        trace_id=trace_id,
        span_id=observation.id,
        parent_id=observation.parent_observation_id,
        name=observation.name or "",
        start_ns=time_ns_of(observation.start_time),
        end_ns=None if ended is None else time_ns_of(ended),
        service=None if service is None else str(service),
        resource=kept.resource_attributes,
        attributes=kept.attributes | _as_attributes(details),
        error=(observation.status_message or "") if observation.level == "ERROR" else None,
    )


def _around(trace: _Trace, spans: list[RawSpan]) -> RawSpan:
    times = [time_ns_of(trace.timestamp), *(span.start_ns for span in spans)]
    return RawSpan(
        trace_id=trace.id,
        span_id=f"trace {trace.id}",
        parent_id=None,
        name=trace.name or "",
        start_ns=min(times),
        end_ns=max(times + [span.end_ns for span in spans if span.end_ns]),
        service=None,
        resource={},
        attributes=_as_attributes({"input": trace.input, "output": trace.output}),
    )


def _as_attributes(details: dict[str, Any]) -> dict[str, str]:
    return {
        f"langfuse.observation.{name}": (
            value if isinstance(value, str) else msgspec.json.encode(value).decode()
        )
        for name, value in details.items()
        if value not in (None, {})
    }


def _kept_of_span(metadata: Any) -> _Metadata:
    try:
        if isinstance(metadata, str):
            return msgspec.json.decode(metadata, type=_Metadata)
        return msgspec.convert(metadata, _Metadata)
    except ValueError:  # metadata is the user's own, and may be anything
        return _Metadata()


def _tags(trace: _Trace) -> dict[str, Any]:
    named = {
        "user.id": trace.user_id,
        "session.id": trace.session_id,
        "release": trace.release,
        "version": trace.version,
        "environment": trace.environment,
    }
    return dict.fromkeys(trace.tags, True) | {key: value for key, value in named.items() if value}


def _evaluation(score: _Score) -> Event:
    attributes: dict[str, Any] = {EVALUATION_NAME: score.name}
    if score.data_type == "NUMERIC":
        attributes[EVALUATION_VALUE] = score.value
    elif score.data_type == "BOOLEAN":
        attributes[EVALUATION_VALUE] = bool(score.value)
    else:
        attributes[EVALUATION_LABEL] = score.string_value
    return Event(time_ns_of(score.timestamp), EVALUATION_EVENT, attributes)
