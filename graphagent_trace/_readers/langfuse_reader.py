"""Reads the JSON that Langfuse's page downloads for a trace.

Newer releases give only ``observations`` and ``scores``, older ones a ``trace`` as well. Its API
gives a trace that holds both. Each observation becomes the span that its SDK would have sent.
"""

from collections.abc import Iterator
from contextlib import suppress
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
from .._schema.genai import AMOUNT_NAMES
from .._schema.raw_span import Event, RawSpan, Reject, time_ns_of


class _Part(Struct, rename="camel", kw_only=True):
    id: str
    name: str | None = None
    input: Any = None
    output: Any = None
    metadata: Any = None
    user_id: str | None = None
    session_id: str | None = None
    release: str | None = None
    version: str | None = None
    environment: str | None = None
    tags: list[str] | None = None


class _Observation(_Part, kw_only=True):
    start_time: datetime
    end_time: datetime | None = None
    completion_start_time: datetime | None = None
    trace_id: str = ""
    trace_name: str | None = None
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
    observation_id: str | None = None


class _Trace(_Part, kw_only=True):
    timestamp: datetime
    scores: list[_Score] = []


class _Download(Struct):
    observations: list[_Observation]
    scores: list[_Score] = []
    trace: _Trace | None = None
    timestamp: datetime | None = None  # if it is itself the trace


class _Metadata(Struct, rename="camel"):
    """What Langfuse keeps of a span that came to it over OTLP."""

    attributes: dict[str, Any] = {}
    resource_attributes: dict[str, Any] = {}


_decode = msgspec.json.Decoder(_Download).decode


def langfuse_spans(document: bytes, reject: Reject) -> Iterator[RawSpan]:
    """Raises ValueError if the document is malformed."""
    download = _decode(document)
    trace, spans = _trace_of(download, document), []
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
    root = tops[0]
    root.resource |= _tags(trace)
    if root.attributes.get("langfuse.observation.type") != "generation":
        root.attributes = _content_of(trace) | root.attributes
    by_id: dict[str | None, RawSpan] = {span.span_id: span for span in spans}
    for score in trace.scores or download.scores:
        if score.data_type != "CORRECTION":  # which is a better answer, and no judgement
            by_id.get(score.observation_id, root).events += (_evaluation(score),)
    yield from spans


def _trace_of(download: _Download, document: bytes) -> _Trace:
    if download.trace is not None:
        return download.trace
    if download.timestamp is not None:
        return msgspec.json.decode(document, type=_Trace)
    observations = sorted(download.observations, key=lambda each: time_ns_of(each.start_time))
    if len({each.trace_id for each in observations}) != 1:
        raise ValueError("a Langfuse download must hold the observations of one trace")
    first = observations[0]
    said: dict[str, Any] = {
        field: next(filter(None, (getattr(each, field) for each in observations)), None)
        for field in ("user_id", "session_id", "release", "version", "environment", "tags")
    }
    return _Trace(id=first.trace_id, name=first.trace_name, timestamp=first.start_time, **said)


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
    attributes = kept.attributes | _as_attributes(details)
    if (first_token := observation.completion_start_time) is not None:
        waited_ns = time_ns_of(first_token) - time_ns_of(observation.start_time)
        attributes.setdefault(AMOUNT_NAMES["first_token_seconds"][0], max(waited_ns, 0) / 1e9)
    return RawSpan(
        trace_id=trace_id,
        span_id=observation.id,
        parent_id=observation.parent_observation_id or None,
        name=observation.name or "",
        start_ns=time_ns_of(observation.start_time),
        end_ns=None if ended is None else time_ns_of(ended),
        service=None if service is None else str(service),
        resource=kept.resource_attributes,
        attributes=attributes,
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
        attributes={},
    )


def _content_of(trace: _Trace) -> dict[str, str]:
    """The page writes a trace's input and output as JSON once more, even where they are text."""
    content = {"input": trace.input, "output": trace.output}
    for name, value in content.items():
        with suppress(TypeError, ValueError):
            content[name] = msgspec.json.decode(value, type=str)
    return _as_attributes(content)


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
    return dict.fromkeys(trace.tags or (), True) | {
        key: value for key, value in named.items() if value
    }


def _evaluation(score: _Score) -> Event:
    attributes: dict[str, Any] = {EVALUATION_NAME: score.name}
    if score.data_type == "NUMERIC":
        attributes[EVALUATION_VALUE] = score.value
    elif score.data_type == "BOOLEAN":
        attributes[EVALUATION_VALUE] = bool(score.value)
    else:
        attributes[EVALUATION_LABEL] = score.string_value
    return Event(time_ns_of(score.timestamp), EVALUATION_EVENT, attributes)
