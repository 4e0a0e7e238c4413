"""Sends steps to an OpenTelemetry collector, or to Jaeger, as spans."""

import os
from collections.abc import Iterable, Iterator
from time import monotonic
from uuid import uuid4

from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter

from graphagent_trace import Run, to_spans

from ._collector import Collector, OtlpCollector, Reply
from ._destination import Destination
from ._pieces import Pieces
from ._records import OpenSteps, Record, chunks, count_steps
from ._redaction import Redact
from ._requests import requests_of
from ._sampling import Sample

CHUNK_BYTES = 2**19
OUTAGE_SECONDS = 60


class OtlpExporter(Destination):
    """An observer that sends each step, once it has ended, as a span.

    What is not given here comes from the standard ``OTEL_*`` variables.

    Args:
        endpoint: A base URL, with or without ``/v1/traces``.
        protocol: ``"http/protobuf"``, the default, or ``"grpc"``.
        span_exporter: Any SDK span exporter, instead of those two. It is shut down at the close.
        sample: Says of each ended run whether to keep it.
        redact: Rewrites error messages and stacks, logs, and the text in attributes and tags.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        protocol: str | None = None,
        service_name: str | None = None,
        span_exporter: SpanExporter | None = None,
        sample: Sample | None = None,
        redact: Redact | None = None,
    ) -> None:
        if span_exporter is None:
            self._collector: Collector = OtlpCollector(endpoint, protocol)
        elif endpoint is None and protocol is None:
            self._collector = Collector(span_exporter)
        else:
            raise ValueError("give either span_exporter or endpoint and protocol, not both")
        self._resource = Resource.create({SERVICE_NAME: service_name} if service_name else {})
        self._disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        super().__init__(f"OtlpExporter {self._collector.name}", sample, redact)
        self._pieces = Pieces(self._ledger)

    def send(self, runs: Iterable[Run]) -> int:
        """Send stored runs from this thread, past the queue and `stats`. Returns how many steps.

        Raises ConnectionError at the first step or log that does not arrive.
        """
        sent = 0

        def stop(cause: str, **_lost: int) -> None:
            raise ConnectionError(f"{self._collector.name}: {cause}; {sent:,} steps had arrived")

        if self._disabled or self._closed:
            stop("the exporter is closed" if self._closed else "OTEL_SDK_DISABLED is true")
        kept = runs if self._waiting is None else filter(self._waiting.keeps, runs)
        for request in requests_of((span for run in kept for span in self._spans(run)), stop):
            reply = self._collector.export(request)
            sent += len(request) - reply.lost
            if reply.lost:
                stop(reply.cause)
        return sent

    def _after_fork(self) -> None:
        super()._after_fork()
        self._pieces = Pieces(self._ledger)
        self._collector.after_fork()
        self._resource = self._resource.merge(Resource({SERVICE_INSTANCE_ID: str(uuid4())}))

    def _deliver(self, records: list[Record], open_steps: OpenSteps) -> None:
        if self._disabled:
            self._ledger.settle(skipped=count_steps(records))
            return
        for chunk in chunks(records, CHUNK_BYTES):
            if self._ledger.given_up:
                return
            for request in requests_of(self._ended_spans(chunk), self._ledger.fail):
                reply = self._export_through_outage(request)
                self._ledger.settle(sent=len(request) - reply.lost)
                if reply.lost:
                    self._ledger.fail(reply.cause, steps=reply.lost)
                if self._closed and reply.retry_after is not None:  # the rest would fare no better
                    self._ledger.give_up()
                    return
        self._pieces.forget_ended(open_steps)

    def _finish(self, open_steps: OpenSteps) -> None:
        """Send the open steps, uncounted and unfinished, so that the others have parents."""
        if not (self._disabled or self._ledger.given_up):
            spans = [s for run in self._pieces.unfinished(open_steps) for s in self._spans(run)]
            for request in requests_of(spans, lambda cause, **_lost: self._ledger.warn(cause)):
                if (reply := self._collector.export(request)).lost:
                    self._ledger.warn(reply.cause)
            self._pieces.forget_ended({})
        self._collector.close()

    def _ended_spans(self, records: list[Record]) -> Iterator[ReadableSpan]:
        for piece, step_count in self._pieces.ended(records):
            spans = self._spans(piece, step_count)
            # Until the root has ended, a piece begins with a stand-in for it.
            yield from spans if step_count else spans[1:]

    def _spans(self, run: Run, step_count: int | None = None) -> list[ReadableSpan]:
        run = run if self._redactor is None else self._redactor.run(run)
        return to_spans(run, resource=self._resource, step_count=step_count)

    def _export_through_outage(self, request: list[ReadableSpan]) -> Reply:
        """The official exporters give up within 10 seconds; a collector's restart takes longer."""
        deadline = monotonic() + OUTAGE_SECONDS
        while True:
            was_closing = self._closed
            reply = self._collector.export(request)
            pause = reply.retry_after
            hopeless = was_closing or self._ledger.given_up
            if pause is None or hopeless or monotonic() + pause > deadline:
                return reply
            self._ledger.warn(f"{reply.cause}; trying again")
            if self._finished.wait(pause):
                return reply
