"""A whole run as span fields, which each writer of spans then encodes in its own way."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from .._model.barriers import stored_waits
from .._model.redaction import without_credentials
from .._model.run import Run
from .._schema.spans import RunHeader, SpanEventFields, SpanFields, log_event, span_fields


def run_spans(run: Run) -> Iterator[SpanFields]:
    """A span for each step, in order."""
    run = without_credentials(run)
    header = RunHeader(
        run.id,
        run.trace_id,
        run.tracestate,
        None if run.partial else len(run.steps),
        run.tags,
        run.caller,
        run.traceparent,
        run.notes,
        run.scores,
    )
    logs = _log_events(run)
    last_moment_ns = _last_moment(run) if run.partial else 0
    for step in run.steps:
        if step.round is not None:  # a reader derives the barriers from that again
            step = replace(step, waits=stored_waits(step))
        yield span_fields(header, step, logs.get(step.id, ()), last_moment_ns)


def _log_events(run: Run) -> dict[int, list[SpanEventFields]]:
    """By the step whose span carries them: the root's, where their own step is missing."""
    events = defaultdict(list)
    present = {step.id for step in run.steps} if run.logs else set()
    for log in run.logs:
        carrier = log.parent if log.parent in present else 0
        events[carrier].append(
            log_event(log.time_ns, log.text, log.attributes, log.parent, carrier)
        )
    return events


def _last_moment(run: Run) -> int:
    moments = [step.start_ns if step.end_ns is None else step.end_ns for step in run.steps]
    return max(moments + [log.time_ns for log in run.logs])
