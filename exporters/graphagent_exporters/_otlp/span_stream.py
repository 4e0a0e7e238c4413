"""Turns a destination's records into spans, each with its step's logs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from graphagent_trace._schema import (
    SpanEventFields,
    SpanFields,
    event_of_entry,
    header_of,
    span_fields,
    step_of,
)

from .._delivery.ledger import Ledger
from .._delivery.records import RECORD_OVERHEAD_BYTES, Metadata, OpenSteps, Record, entry_of

LOG_BYTES = 16 * 2**20
LOG_BYTES_PER_STEP = 2 * 2**20


class _Logs(list[bytes]):
    size = 0


class SpanStream:
    """Logs are part of their step's span, so they wait here for its end, in bounded memory."""

    def __init__(self, ledger: Ledger, redacted: Callable[[Mapping[str, Any]], Metadata]) -> None:
        """``redacted`` gives new values for the fields of a step or a log."""
        self._ledger = ledger
        self._redacted = redacted
        self._logs: dict[str, dict[int, _Logs]] = {}
        self._room = LOG_BYTES

    def ended(self, records: list[Record], open_steps: OpenSteps) -> Iterator[SpanFields]:
        tracestates = _tracestates(records, open_steps)
        for run, trace_id, is_step, line in records:
            if run is None:  # logged outside any run, so no span can carry it
                continue
            metadata = entry_of(line)[2]
            if not is_step:
                self._hold(run, metadata["parent"], line)
                continue
            try:
                span = self._span(metadata, trace_id, tracestates.get(run))
            except (TypeError, ValueError) as error:
                self._ledger.fail(f"a step cannot become a span: {error}", steps=1)
            else:
                yield span

    def unfinished(self, open_steps: OpenSteps, now_ns: int) -> Iterator[SpanFields]:
        """The open steps of runs whose root is known, each before its parent."""
        for (run, _), metadata in reversed(open_steps.items()):
            if root := open_steps.get((run, 0)):
                yield self._span(metadata, root["trace_id"], root.get("tracestate"), now_ns)

    def forget_ended(self, open_steps: OpenSteps) -> None:
        """Count the logs whose steps were dropped."""
        if self._logs:
            for run in self._logs.keys() - {run for run, _ in open_steps}:
                self._ledger.fail("logs outlasted their run", logs=len(self._release(run, 0)))

    def _span(
        self, metadata: Metadata, trace_id: str, tracestate: str | None, now_ns: int = 0
    ) -> SpanFields:
        run, step = metadata["run"], metadata["id"]
        logs = self._events(self._release(run, step), step) if run in self._logs else ()
        metadata = metadata | self._redacted(metadata)
        header = header_of(metadata, trace_id, tracestate)
        return span_fields(header, step_of(metadata), logs, now_ns)

    def _events(self, lines: list[bytes], carrier: int) -> list[SpanEventFields]:
        entries = sorted(map(entry_of, lines), key=lambda entry: entry[0])
        return [event_of_entry(entry, carrier, self._redacted) for entry in entries]

    def _hold(self, run: str, step: int, line: bytes) -> None:
        size = len(line) + RECORD_OVERHEAD_BYTES
        logs = self._logs.get(run, {}).get(step, _Logs())
        if size > min(self._room, LOG_BYTES_PER_STEP - logs.size):
            self._ledger.fail("too many logs are waiting for their steps to end", logs=1)
            return
        self._logs.setdefault(run, {})[step] = logs
        logs.append(line)
        logs.size += size
        self._room -= size

    def _release(self, run: str, step: int) -> list[bytes]:
        """A step's logs. The root takes all, also those made after their own step had ended."""
        if step == 0:
            released = list(self._logs.pop(run).values())
        else:
            released = [self._logs[run].pop(step, _Logs())]
            if not self._logs[run]:
                del self._logs[run]
        self._room += sum(logs.size for logs in released)
        return [line for logs in released for line in logs]


def _tracestates(records: list[Record], open_steps: OpenSteps) -> dict[str, str | None]:
    """By run. Only a root has the header, and it is either still open or among these records."""
    steps = [entry_of(line)[2] for *_, line in records if b'"tracestate"' in line]
    steps += open_steps.values()
    return {step["run"]: step.get("tracestate") for step in steps if step["parent"] is None}
