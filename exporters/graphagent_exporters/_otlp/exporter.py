"""Sends steps to an OpenTelemetry collector, or to Jaeger, as spans."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from time import time_ns
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, SERVICE_NAME, Resource

from graphagent_trace import Run
from graphagent_trace._model import Redact
from graphagent_trace._schema import SpanFields, hide_credentials
from graphagent_trace._views import run_spans

from .._delivery.destination import Destination
from .._delivery.records import OpenSteps, Record, count_steps
from .._delivery.sampling import Sample
from .collector import Collector, UsersExporter
from .sender import Sender
from .settings import read_settings
from .span_stream import SpanStream

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

OUTAGE_SECONDS = 60
TOO_LARGE = "its span was too large for a request"
SILENT_SECONDS = 15  # `send` raises if it gives up, so only a long wait needs a warning


class OtlpExporter(Destination):
    """An observer that sends each step, once it has ended, as a span.

    What is not given here comes from the standard ``OTEL_*`` variables.

    Args:
        endpoint: A base URL, with or without ``/v1/traces``.
        protocol: ``"http/protobuf"``, the default, ``"http/json"`` or ``"grpc"``.
        span_exporter: Any SDK span exporter, instead of those two. It is shut down at the close.
        sample: Says of each ended run whether to keep it.
        redact: Rewrites content, errors, logs, and the text in attributes and tags.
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
            self._collector = _network_collector(endpoint, protocol)
        elif endpoint is None and protocol is None:
            self._collector = UsersExporter(span_exporter)
        else:
            raise ValueError("give either span_exporter or endpoint and protocol, not both")
        found = Resource.create({SERVICE_NAME: service_name} if service_name else {})
        self._resource = Resource(hide_credentials(dict(found.attributes)), found.schema_url)
        self._disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        super().__init__(
            f"OtlpExporter {self._collector.name}", self._collector.place, sample, redact
        )
        self._options = {"endpoint": endpoint, "protocol": protocol, "service_name": service_name}
        self._options |= {"span_exporter": span_exporter, "sample": sample, "redact": redact}
        self._begin_streaming()

    def send(self, runs: Iterable[Run]) -> int:
        """Send stored runs from this thread, past the queue and `stats`. Returns how many steps.

        Raises ConnectionError at the first step or log that does not arrive, retries included.
        """
        sent = 0

        def patience() -> float:
            # A collector that has never answered is more likely a wrong address than an outage.
            return OUTAGE_SECONDS if sent else min(OUTAGE_SECONDS, self._collector.timeout)

        def failure(cause: str) -> ConnectionError:
            return ConnectionError(f"{self._collector.name}: {cause}; {sent:,} steps had arrived")

        if self._disabled or self._closed:
            raise failure("the exporter is closed" if self._closed else "OTEL_SDK_DISABLED is true")
        collector, warn = self._collector, self._ledger.warn
        sender = Sender(collector, self._resource, patience, self._finished, warn, SILENT_SECONDS)
        for outcome in sender.send(self._stored_spans(runs)):
            sent += outcome.sent
            if outcome.shed_content:
                warn(f"content was shed, as {TOO_LARGE}")
            if outcome.cause:
                raise failure(outcome.cause)
        return sent

    def flush(self, timeout: float = 10) -> bool:
        self._sender.end_long_quiet()
        delivered = super().flush(timeout)
        self._ledger.report()  # the worker, which would say it, may be waiting for the collector
        return delivered

    def _begin_streaming(self) -> None:
        self._stream = SpanStream(self._ledger, self._redacted)
        self._sender = Sender(
            self._collector, self._resource, self._patience, self._finished, self._warn
        )

    def _redacted(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return self.redactor.changes(fields)

    def _warn(self, trouble: str) -> None:
        self._ledger.warn(trouble)
        self._ledger.report()  # the queue may overflow during an outage

    def _patience(self) -> float:
        return min(OUTAGE_SECONDS, self._collector.timeout) if self._closed else OUTAGE_SECONDS

    def _after_fork(self) -> None:
        super()._after_fork()
        self._collector.after_fork()
        self._resource = self._resource.merge(Resource({SERVICE_INSTANCE_ID: str(uuid4())}))
        self._begin_streaming()

    def _deliver(self, records: list[Record], open_steps: OpenSteps) -> None:
        if self._disabled:
            self._ledger.settle(skipped=count_steps(records))
            return
        for outcome in self._sender.send(self._stream.ended(records, open_steps)):
            self._ledger.settle(sent=outcome.sent)
            self._ledger.shed(TOO_LARGE, outcome.shed_content)
            if outcome.cause:
                self._ledger.fail(outcome.cause, steps=outcome.failed, logs=outcome.lost_logs)
            if self._closed and outcome.unreachable:  # the rest would fare no better
                self._ledger.give_up()
            if self._ledger.given_up:
                return
        self._stream.forget_ended(open_steps)

    def _finish(self, open_steps: OpenSteps) -> None:
        """Send the open steps, uncounted and unfinished, so that the others have parents."""
        if not (self._disabled or self._ledger.given_up):
            for outcome in self._sender.send(self._stream.unfinished(open_steps, time_ns())):
                if outcome.cause:
                    self._ledger.warn(outcome.cause)
            self._stream.forget_ended({})
        self._collector.close()

    def _stored_spans(self, runs: Iterable[Run]) -> Iterator[SpanFields]:
        for run in runs if self._waiting is None else filter(self._waiting.keeps, runs):
            yield from run_spans(self.redactor.run(run))


def _network_collector(endpoint: str | None, protocol: str | None) -> Collector:
    """Each protocol's library is slow to import, so only the one in use is."""
    settings = read_settings(endpoint, protocol)
    if settings.protocol == "grpc":
        from .collector_grpc import GrpcCollector

        return GrpcCollector(settings)
    from .collector_http import HttpCollector

    return HttpCollector(settings)
