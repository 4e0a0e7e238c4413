"""One attempt to hand a collector a request, and what became of it. `Sender` does the retrying."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource

from graphagent_trace._schema import SpanFields

from .protobuf import protobuf_request
from .settings import DEFAULT_TIMEOUT_SECONDS, Settings

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

USER_AGENT = "graphagent-otlp-exporter-python"
MAX_ANSWER_BYTES = 4 * 2**20
MAX_QUOTED_CHARACTERS = 200


@dataclass(frozen=True)
class Accepted:
    """Never sent again. With no span rejected, a ``message`` is the collector's warning."""

    rejected: int = 0
    message: str = ""


@dataclass(frozen=True)
class Refused:
    """Never sent again."""

    cause: str


@dataclass(frozen=True)
class TooLarge:
    """Never sent again as it is, but its halves may fit."""

    cause: str


@dataclass(frozen=True)
class Unavailable:
    """May succeed later. ``asked_pause`` is the seconds for which the collector wants quiet."""

    cause: str
    asked_pause: float = 0


Answer = Accepted | Refused | TooLarge | Unavailable


class Collector(ABC):
    name: str
    place: Hashable  # equal for those that reach the same account of the same collector
    timeout = DEFAULT_TIMEOUT_SECONDS

    def encode(self, spans: list[SpanFields], resource: Resource) -> bytes:
        return protobuf_request(spans, resource)

    @abstractmethod
    def export(self, spans: list[SpanFields], resource: Resource, body: bytes) -> Answer:
        """``body`` is what `encode` gave for the other two."""

    @abstractmethod
    def after_fork(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class UsersExporter(Collector):
    """Any SDK span exporter. It does its own retrying, and looks after itself in a fork."""

    def __init__(self, exporter: SpanExporter) -> None:
        if not callable(getattr(exporter, "export", None)):
            raise TypeError(f"span_exporter must be a SpanExporter, not {type(exporter).__name__}")
        # Only this path needs the SDK's tracing, whose import raises if a span limit is mistyped.
        from opentelemetry.sdk.trace.export import SpanExportResult

        from graphagent_trace._views import readable_spans

        self.name, self.place = type(exporter).__name__, id(exporter)
        self._exporter = exporter
        self._readable_spans, self._success = readable_spans, SpanExportResult.SUCCESS

    def export(self, spans: list[SpanFields], resource: Resource, body: bytes) -> Answer:
        result = self._exporter.export(self._readable_spans(spans, resource))
        return Accepted() if result is self._success else Refused("the export failed")

    def after_fork(self) -> None:
        pass

    def close(self) -> None:
        with suppress(Exception):  # all has been delivered or counted by now
            self._exporter.shutdown()


class NetworkCollector(Collector):
    """Connects at its first request, so that a wrong setting costs steps and not the program."""

    def __init__(self, settings: Settings) -> None:
        self.name, self.timeout = settings.name, settings.timeout
        self.place = settings.url, frozenset(settings.headers.items())
        self._settings = settings
        self._connection: Any = None
        self._inherited: list[Any] = []

    def export(self, spans: list[SpanFields], resource: Resource, body: bytes) -> Answer:
        if self._settings.fault is not None:
            return Refused(self._settings.fault)
        if self._connection is None:
            self._connection = self._connect()
        return self._post(self._connection, body)

    def after_fork(self) -> None:
        # The connection is the parent's. It is kept, since letting go of it would close it.
        self._inherited.append(self._connection)
        self._connection = None

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _provided_credentials(self) -> Any:
        """What the credential provider that the environment names makes, or None."""
        if (name := self._settings.credential_provider) is None:
            return None
        for provider in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
            return provider.load()()
        raise LookupError(f"no credential provider named {name} is installed")

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _post(self, connection: Any, body: bytes) -> Answer: ...


def acceptance_in(protobuf: bytes) -> Accepted:
    try:
        partial = ExportTraceServiceResponse.FromString(protobuf).partial_success
    except DecodeError:  # the status said that all arrived, and nothing readable says otherwise
        return Accepted()
    return Accepted(partial.rejected_spans, partial.error_message)


def quoting(cause: str, message: str | None) -> str:
    """A cause, and the collector's own words for it, made safe for a terminal."""
    return f"{cause}: {message[:MAX_QUOTED_CHARACTERS]!r}" if message else cause
