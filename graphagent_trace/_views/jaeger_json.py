"""Writes the JSON that Jaeger's UI takes as an upload, mapping spans as Jaeger maps OTLP."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from graphagent import State

from .._model.assembly import as_runs
from .._model.run import Run
from .._schema.conventions import DEFAULT_SERVICE, SCOPE
from .._schema.spans import SpanAddress, SpanFields
from .span_fields import run_spans

Json = dict[str, Any]

_JAVASCRIPT_EXACT = range(-(2**53) + 1, 2**53)


def to_jaeger_json(runs: Iterable[Run | State] | Run | State) -> str:
    """One document, in which runs that share a trace id make one trace. Times are in µs."""
    spans: dict[int, list[msgspec.Raw]] = {}
    processes: dict[int, dict[str, str]] = {}
    for run in as_runs(runs):
        for span in run_spans(run):
            trace = span.address.trace_id
            known = processes.setdefault(trace, {})
            process_id = known.setdefault(span.service or DEFAULT_SERVICE, f"p{len(known) + 1}")
            written = _span(span, process_id)
            # Encoded at once, since text is far smaller than the dicts.
            spans.setdefault(trace, []).append(msgspec.Raw(msgspec.json.encode(written)))
    traces = [
        {
            "traceID": f"{trace:032x}",
            "spans": spans[trace],
            "processes": {key: {"serviceName": name, "tags": []} for name, key in known.items()},
        }
        for trace, known in processes.items()
    ]
    return msgspec.json.encode({"data": traces}).decode()


def _span(span: SpanFields, process_id: str) -> Json:
    # The UI takes the first reference for the parent, whatever its type.
    references = [] if span.parent is None else [{"refType": "CHILD_OF", **_ids(span.parent)}]
    references += [{"refType": "FOLLOWS_FROM", **_ids(link)} for link in span.links]
    tags = {**span.attributes, "otel.scope.name": SCOPE, "span.kind": span.kind}
    if span.error is not None:
        tags |= {"error": True, "otel.status_code": "ERROR"}
    if span.error:
        tags["otel.status_description"] = span.error
    if span.tracestate:
        tags["w3c.tracestate"] = span.tracestate
    start, end = span.start_ns // 1000, span.end_ns // 1000
    return {
        **_ids(span.address),
        "operationName": span.name,
        "references": references,
        "startTime": start,
        "duration": end - start,
        "tags": _tags(tags),
        "logs": [
            {
                "timestamp": event.time_ns // 1000,
                "fields": _tags({"event": event.name, **event.attributes}),
            }
            for event in span.events
        ],
        "processID": process_id,
    }


def _ids(address: SpanAddress) -> Json:
    return {"traceID": f"{address.trace_id:032x}", "spanID": f"{address.span_id:016x}"}


def _tags(attributes: Mapping[str, Any]) -> list[Json]:
    return [{"key": key, **_typed(value)} for key, value in attributes.items()]


def _typed(value: Any) -> Json:
    if isinstance(value, str):
        return {"type": "string", "value": value}
    if isinstance(value, bool):
        return {"type": "bool", "value": value}
    if isinstance(value, int):
        return {"type": "int64", "value": value if value in _JAVASCRIPT_EXACT else str(value)}
    if isinstance(value, float):
        return {"type": "float64", "value": value}
    return {"type": "string", "value": msgspec.json.encode(value).decode()}
