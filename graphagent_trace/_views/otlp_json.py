"""Writes OTLP/JSON. Protobuf's own JSON will not do: it has base64 ids and enum names."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from graphagent import State

from .._model.assembly import as_run
from .._model.run import Run
from .._schema.conventions import SCOPE, SPAN_KINDS, with_service
from .._schema.spans import SpanAddress, SpanFields
from .span_fields import run_spans

Json = dict[str, Any]

_STATUS_ERROR = 2


def to_otlp_json(run: Run | State) -> str:
    """One line, without its newline: the body of an OTLP/HTTP request, or a line of a file."""
    return json_request(run_spans(as_run(run)), {}).decode()


def json_request(spans: Iterable[SpanFields], resource: Mapping[str, Any]) -> bytes:
    by_service: dict[str | None, list[Json]] = {}
    for span in spans:
        by_service.setdefault(span.service, []).append(_span(span))
    groups = [
        {
            "resource": {"attributes": _pairs(with_service(resource, service))},
            "scopeSpans": [{"scope": {"name": SCOPE}, "spans": written}],
        }
        for service, written in by_service.items()
    ]
    return msgspec.json.encode({"resourceSpans": groups})


def _span(span: SpanFields) -> Json:
    written = _ids(span.address)
    if span.parent is not None:
        written["parentSpanId"] = f"{span.parent.span_id:016x}"
    written |= {
        "name": span.name,
        "kind": SPAN_KINDS.index(span.kind) + 1,
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _pairs(span.attributes),
    }
    optional = {
        "traceState": span.tracestate,
        "events": [
            {"timeUnixNano": str(e.time_ns), "name": e.name, "attributes": _pairs(e.attributes)}
            for e in span.events
        ],
        "droppedEventsCount": span.dropped_events,
        "links": [_ids(link) for link in span.links],
        "droppedLinksCount": span.dropped_links,
        "status": span.error is not None and {"code": _STATUS_ERROR, "message": span.error},
    }
    return written | {key: value for key, value in optional.items() if value}


def _ids(address: SpanAddress) -> Json:
    return {"traceId": f"{address.trace_id:032x}", "spanId": f"{address.span_id:016x}"}


def _pairs(attributes: Mapping[str, Any]) -> list[Json]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> Json:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    return {"arrayValue": {"values": [_value(item) for item in value]}}
