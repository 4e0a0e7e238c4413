"""Rebuilds our own runs from their spans."""

import msgspec

from .._model.run import Log, Run, RunBuilder
from .._schema import conventions as names
from .._schema.ids import LIVE_TRACE_ID, otel_trace_id
from .._schema.own_spans import error_of_event, metadata_of_span, score_of_event
from .._schema.raw_span import Event, RawSpan
from .._schema.records import AnyStepRecord
from .._schema.step import Count


def is_own(span: RawSpan) -> bool:
    return isinstance(span.attributes.get(names.RUN), str) and names.ID in span.attributes


class OwnRun:
    """Collects the spans of one run, in any order, and any of them more than once."""

    def __init__(self, run_id: str) -> None:
        self._builder = RunBuilder(run_id)
        self._logs: dict[int, list[Log]] = {}  # by the step whose span carried them
        self._scores: dict[str, bool | float | str] = {}
        self._notes: tuple[str, ...] = ()
        self._partial = False

    def add(self, span: RawSpan) -> None:
        """Raises ValueError or TypeError if the span is not as we wrote it."""
        metadata = metadata_of_span(span.name, span.start_ns, span.end_ns, span.attributes)
        logs = []
        for event in span.events:
            if error := error_of_event(event.attributes):
                metadata["error"] = error
            elif score := score_of_event(event.attributes):
                self._scores.update([score])
            else:
                logs.append(_log(event, metadata["id"]))
        if metadata["id"] == 0 and span.trace_id != otel_trace_id(str(metadata.get("trace_id"))):
            metadata["attributes"].setdefault(LIVE_TRACE_ID, span.trace_id)
        record = msgspec.convert(metadata, AnyStepRecord)
        service = None if span.service == names.DEFAULT_SERVICE else span.service
        self._builder.add_step(record, service)
        self._builder.trace_id = record.trace_id
        if len(logs) > len(self._logs.get(record.id, ())):
            self._logs[record.id] = logs
        if record is self._builder.root:
            notes = names.structured(span.attributes.get(names.NOTES, ()))
            self._notes = msgspec.convert(notes, tuple[str, ...])
            self._partial = names.PARTIAL in span.attributes

    def build(self) -> Run:
        self._builder.logs = [log for carrier in sorted(self._logs) for log in self._logs[carrier]]
        run = self._builder.build()
        notes = (*self._notes, *(note for note in run.notes if note not in self._notes))
        partial = run.partial or self._partial
        return msgspec.structs.replace(
            run, partial=partial, notes=notes, scores={**run.scores, **self._scores}
        )


def _log(event: Event, carrier: int) -> Log:
    parent = msgspec.convert(event.attributes.get(names.PARENT, carrier), Count)
    return Log(event.time_ns, event.name, parent, names.unpack(event.attributes)[0])
