"""Reads the JSON of Jaeger's query API, which is also what its UI downloads."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from .._schema.raw_span import LATEST_NS, Event, RawSpan, Reject, link_to, plain_float, usual_id

# Half the range, so that a start and a duration add up to a time.
Microseconds = Annotated[int, Meta(ge=0, le=LATEST_NS // 2000)]
Elapsed = Annotated[int, Meta(le=LATEST_NS // 2000)]


class Tag(Struct, gc=False):
    key: str
    type: str = "string"
    value: Any = None


class Reference(Struct, gc=False):
    type: str = field(name="refType", default="CHILD_OF")
    trace_id: str | None = field(name="traceID", default=None)
    span_id: str | None = field(name="spanID", default=None)


class SpanLog(Struct, gc=False):
    timestamp: Microseconds
    fields: list[Tag] | None = None


class Process(Struct, gc=False):
    service: str | None = field(name="serviceName", default=None)
    tags: list[Tag] | None = None


class Span(Struct, gc=False):
    start: Microseconds = field(name="startTime")
    duration: Elapsed | None = None
    trace_id: str | None = field(name="traceID", default=None)
    span_id: str | None = field(name="spanID", default=None)
    parent_id: str | None = field(name="parentSpanID", default=None)  # before references
    name: str = field(name="operationName", default="")
    references: list[Reference] | None = None
    tags: list[Tag] | None = None
    logs: list[SpanLog] | None = None
    process_id: str | None = field(name="processID", default=None)
    process: Process | None = None


class Trace(Struct, gc=False):
    trace_id: str | None = field(name="traceID", default=None)
    spans: list[Span] | None = None
    processes: dict[str, Process] | None = None


def jaeger_spans(trace: Trace, reject: Reject) -> Iterator[RawSpan]:
    programs = {key: _program(process) for key, process in (trace.processes or {}).items()}
    for span in trace.spans or ():
        service, resource = programs.get(span.process_id or "") or _program(span.process)
        trace_id = usual_id(span.trace_id or trace.trace_id, 32)
        try:
            yield _raw_span(span, trace_id, service, resource)
        except ValueError as error:
            reject(str(error))


def _raw_span(span: Span, trace_id: str, service: str | None, resource: dict[str, Any]) -> RawSpan:
    attributes = _mapping(span.tags)
    kind = attributes.pop("span.kind", None)
    error = _take_error(attributes)
    parent_id = _parent_id(span, trace_id)
    references = (
        link_to(usual_id(each.trace_id, 32) or trace_id, usual_id(each.span_id, 16))
        for each in span.references or ()
    )
    return RawSpan(
        trace_id=trace_id,
        span_id=usual_id(span.span_id, 16),
        parent_id=parent_id or None,
        name=span.name,
        start_ns=span.start * 1000,
        end_ns=None if span.duration is None else (span.start + span.duration) * 1000,
        service=service,
        resource=resource,
        attributes=attributes,
        kind=kind if isinstance(kind, str) else None,
        error=error,
        events=tuple(map(_event, span.logs or ())),
        links=tuple(link for link in references if link != link_to(trace_id, parent_id)),
    )


def _program(process: Process | None) -> tuple[str | None, dict[str, Any]]:
    return (None, {}) if process is None else (process.service, _mapping(process.tags))


def _parent_id(span: Span, trace_id: str) -> str:
    """The first CHILD_OF in this trace. Failing that, as in Jaeger's UI, any reference there."""
    here = [
        reference
        for reference in span.references or ()
        if usual_id(reference.trace_id, 32) in (trace_id, "")
    ]
    first = min(here, key=lambda reference: reference.type != "CHILD_OF", default=None)
    return usual_id(span.parent_id if first is None else first.span_id, 16)


def _take_error(attributes: dict[str, Any]) -> str | None:
    """Remove the tags in which Jaeger keeps a status, and give the message of a failed one."""
    flagged = attributes.get("error") is True or attributes.get("error") in ("true", "True")
    if flagged:
        del attributes["error"]
    code = attributes.pop("otel.status_code", None)
    message = attributes.pop("otel.status_description", "")
    return str(message) if flagged or code == "ERROR" else None


def _event(log: SpanLog) -> Event:
    fields = _mapping(log.fields)
    name = fields.pop("event" if "event" in fields else "message", "")
    return Event(log.timestamp * 1000, str(name), fields)


def _mapping(tags: list[Tag] | None) -> dict[str, Any]:
    return {tag.key: _plain(tag) for tag in tags or ()}


def _plain(tag: Tag) -> Any:
    if isinstance(tag.value, str | int):
        try:
            if tag.type == "int64":  # text where JavaScript would round it
                return int(tag.value)
            if tag.type == "float64":  # Go writes 2.0 as 2
                return plain_float(float(tag.value))
        except (ValueError, OverflowError):
            pass  # the value is kept as it was written
    return tag.value
