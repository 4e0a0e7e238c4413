"""A step as the fields of a span: the one mapping behind every export. own_spans.py inverts it."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

from msgspec import Struct, structs

from . import conventions as names
from .content import content_attributes
from .genai import API
from .ids import otel_trace_number, span_id
from .own_spans import content_in
from .step import DETAILS, Step

_details_of = attrgetter(*(field.name for field in DETAILS))
_NO_DETAILS = tuple(field.default for field in DETAILS)


class RunHeader(Struct, gc=False):
    """What spans say of their run. Only the root's span uses the fields after ``tracestate``.

    Attributes:
        step_count: The whole run's number of steps, or None if the run is partial.
    """

    id: str
    trace_id: str
    tracestate: str | None = None
    step_count: int | None = None
    tags: Mapping[str, Any] = {}
    caller: Mapping[str, Any] | None = None
    traceparent: str | None = None
    notes: tuple[str, ...] = ()
    scores: Mapping[str, bool | float | str] = {}


class SpanAddress(Struct, frozen=True, gc=False):
    """Names a span. ``remote_flags`` are the trace flags of one that a traceparent named."""

    trace_id: int
    span_id: int
    remote_flags: int | None = None


class SpanEventFields(Struct, gc=False):
    time_ns: int
    name: str
    attributes: dict[str, Any]


class SpanFields(Struct, gc=False):
    """A span. Attributes are text, booleans, numbers, or tuples of one of these.

    Attributes:
        error: The description of a failed span's status, which may be empty; else None.
    """

    address: SpanAddress
    parent: SpanAddress | None
    name: str
    start_ns: int
    end_ns: int
    attributes: dict[str, Any]
    events: list[SpanEventFields]
    links: list[SpanAddress]
    error: str | None
    service: str | None
    tracestate: str | None
    kind: str = "internal"
    dropped_events: int = 0
    dropped_links: int = 0


def header_of(metadata: Mapping[str, Any], trace_id: str, tracestate: str | None) -> RunHeader:
    """The header for one step of the engine's record."""
    if metadata["parent"] is not None:
        return RunHeader(metadata["run"], trace_id, tracestate)
    return RunHeader(
        metadata["run"],
        metadata["trace_id"],
        tracestate,
        metadata.get("step_count"),
        metadata.get("tags", {}),
        metadata.get("caller"),
        metadata.get("traceparent"),
    )


def span_fields(
    run: RunHeader, step: Step, logs: Iterable[SpanEventFields] = (), last_moment_ns: int = 0
) -> SpanFields:
    """The span of one step. If the step is unfinished, its span ends at ``last_moment_ns``."""
    end_ns = max(last_moment_ns, step.start_ns) if step.end_ns is None else step.end_ns
    if step.parent is None:
        parent, links = _origin(run)
    else:
        parent = _address(run.trace_id, run.id, step.parent)
        causes = (*step.after, *linked_waits(step)) if step.waits else step.after
        links = [_address(run.trace_id, run.id, cause) for cause in causes]
    return SpanFields(
        _address(run.trace_id, run.id, step.id),
        parent,
        span_name(step.node, step.parent),
        step.start_ns,
        end_ns,
        span_attributes(run, step),
        [*logs, *closing_events(run, step, end_ns)],
        links,
        error_description(step),
        step.service,
        run.tracestate,
        span_kind(step.attributes),
    )


def span_kind(attributes: Mapping[str, Any]) -> str:
    kind = attributes.get(names.SPAN_KIND)
    return str(kind) if kind in names.SPAN_KINDS else "internal"


def span_name(node: str, parent: int | None) -> str:
    return f"{names.INVOKE_WORKFLOW} {node}" if parent is None else node


def span_attributes(run: RunHeader, step: Step) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        names.TRACE_ID: run.trace_id,
        names.RUN: run.id,
        names.ID: step.id,
    }
    if step.kind != "node":
        attributes[names.KIND] = step.kind
    if step.status != "OK":
        attributes[names.STATUS] = step.status
        if step.failed:
            attributes[names.ERROR_TYPE] = (step.error or {}).get("type") or names.UNKNOWN_ERROR
    if step.result is not None and step.result != names.default_result(step.status):
        attributes[names.RESULT] = step.result
    if step.attempt != 1:
        attributes[names.ATTEMPT] = step.attempt
    if step.parent:
        attributes[names.PARENT] = step.parent
    if step.after:
        attributes[names.AFTER] = step.after
    if step.via:
        attributes[names.VIA] = step.via
    if _details_of(step) != _NO_DETAILS:
        attributes.update(_detail_attributes(step))
    if step.parent is None:
        attributes.update(_run_attributes(run, step.node))
        attributes.update(names.pack(step.attributes, run.tags))
    elif step.attributes:
        attributes.update(names.pack(step.attributes, {}))
    return attributes


def linked_waits(step: Step) -> list[int]:
    """The steps that it waited for and that its span links to, beyond those of ``after``.

    Only earlier steps are linked. A later one is mostly its own child, which the tree shows, and
    Jaeger's UI would take a link from a root to a descendant for a cycle of parents.
    """
    if step.waits is None:
        return []
    awaited = {wait.step for wait in step.waits}.difference(step.after)
    return sorted(other for other in awaited if other is not None and other < step.id)


def error_description(step: Step) -> str | None:
    return (step.error or {}).get("message", "") if step.failed else None


def log_event(
    time_ns: int, text: str, attributes: Mapping[str, Any], made_in: int, carrier: int
) -> SpanEventFields:
    """A log of the step ``made_in``, as an event of the span of the step ``carrier``."""
    packed = names.pack(attributes, {})
    if carrier != made_in:
        packed[names.PARENT] = made_in
    return SpanEventFields(time_ns, text, packed)


def event_of_entry(
    entry: tuple[float, str, Mapping[str, Any]],
    carrier: int,
    redacted: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None,
) -> SpanEventFields:
    """A log of the engine's record. ``redacted`` gives new values for a log's fields."""
    seconds, text, metadata = entry
    own = {key: value for key, value in metadata.items() if key not in ("kind", "run", "parent")}
    log: dict[str, Any] = {"text": text, "attributes": own}
    if redacted is not None:
        log |= redacted(log)
    time_ns = round(seconds * 1e6) * 1000  # epoch seconds in a float are good to the microsecond
    return log_event(time_ns, log["text"], log["attributes"], metadata["parent"], carrier)


def closing_events(run: RunHeader, step: Step, end_ns: int) -> list[SpanEventFields]:
    """The events that follow a step's logs: on a root the run's scores, and then its error."""
    events = []
    if step.parent is None:
        for name, value in run.scores.items():
            score = _score_attributes(name, value)
            events.append(SpanEventFields(end_ns, names.EVALUATION_EVENT, score))
    if step.error is not None:
        error = {name: step.error.get(key, "") for key, name in names.EXCEPTION.items()}
        events.append(SpanEventFields(end_ns, names.EXCEPTION_EVENT, error))
    return events


def remove_content(attributes: dict[str, Any]) -> bool:
    """Take the captured content out of a span's attributes, and tell whether there was any."""
    keys = [*attributes.pop(names.CONTENT_KEYS, ()), *names.CONTENT_DETAILS]
    removed = [attributes.pop(key) for key in keys if key in attributes]
    attributes.pop(names.CONTENT_FIELDS, None)
    return bool(removed)


def _detail_attributes(step: Step) -> dict[str, Any]:
    values = dict(zip(names.DETAIL_KEYS, _details_of(step), strict=True))
    attributes: dict[str, Any] = {}
    if step.input is not None or step.output is not None:
        attributes, fields = _conventional_content(step)
        if attributes:
            attributes[names.CONTENT_KEYS] = tuple(attributes)
        if fields:
            attributes[names.CONTENT_FIELDS] = fields
            values.update(dict.fromkeys(fields))
    for field in DETAILS:
        if values[field.name] != field.default:
            attributes[names.DETAIL_KEYS[field.name]] = names.pack_detail(field, values[field.name])
    return attributes


def _conventional_content(step: Step) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Attributes to add under the GenAI names, and the fields that then read back exactly."""
    added: dict[str, Any] = {}
    fields = _fields_held(step, added)
    for name, other in (("input", "output"), ("output", "input")):
        if name in fields or getattr(step, name) is None:
            continue
        more = content_attributes(structs.replace(step, **{other: None}))
        if more.keys().isdisjoint(step.attributes):
            held = _fields_held(step, added | more)
            # Back ends show a model's messages only from these, though we need its own shape too.
            if len(held) > len(fields) or (API in step.attributes and set(held) >= set(fields)):
                added, fields = added | more, held
    return added, fields


def _fields_held(step: Step, added: Mapping[str, Any]) -> tuple[str, ...]:
    read = content_in({**step.attributes, **added})
    return tuple(
        name for name, value in read.items() if value is not None and value == getattr(step, name)
    )


def _run_attributes(run: RunHeader, name: str) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        names.NODE: name,
        names.OPERATION: names.INVOKE_WORKFLOW,
        names.WORKFLOW_NAME: name,
    }
    if run.step_count is None:
        attributes[names.PARTIAL] = True
    else:
        attributes[names.STEP_COUNT] = run.step_count
    if run.notes:
        attributes[names.NOTES] = run.notes
    if run.traceparent is not None:
        attributes[names.TRACEPARENT] = run.traceparent
    if run.tracestate is not None:
        attributes[names.TRACESTATE] = run.tracestate
    if run.caller is not None:
        attributes.update((name, run.caller[key]) for key, name in names.CALLER.items())
    return attributes


def _score_attributes(name: str, value: bool | float | str) -> dict[str, Any]:
    attributes: dict[str, Any] = {names.EVALUATION_NAME: name}
    if isinstance(value, bool | str):
        attributes[names.EVALUATION_LABEL] = value if isinstance(value, str) else str(value).lower()
    if not isinstance(value, str):
        attributes[names.EVALUATION_VALUE] = float(value)
    return attributes | {names.SCORE: True}


@lru_cache(maxsize=256)  # a step is named again as a parent, and as a cause
def _address(trace_id: str, run_id: str, step_id: int) -> SpanAddress:
    return SpanAddress(otel_trace_number(trace_id), span_id(run_id, step_id))


def _origin(run: RunHeader) -> tuple[SpanAddress | None, list[SpanAddress]]:
    """The root's parent and links."""
    parent, links = None, []
    if (caller := run.caller) is not None:
        links.append(_address(caller["trace_id"], caller["run"], caller["id"]))
    if run.traceparent is not None:
        _, theirs, span, flags = (int(field, 16) for field in run.traceparent.split("-"))
        remote = SpanAddress(theirs, span, flags)
        if theirs == otel_trace_number(run.trace_id):
            parent = remote
            # Jaeger would take a link to the parent in place of the parent itself.
            links = [link for link in links if (link.trace_id, link.span_id) != (theirs, span)]
        else:  # the State was given a trace id of its own, and a parent can't be in another trace
            links.append(remote)
    return parent, links
