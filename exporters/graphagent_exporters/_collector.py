"""The official OTLP exporters, and what they know of a request's fate but don't return."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import SplitResult, urlsplit

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from requests import RequestException, Response, Session
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

TRACES_PATH = "/v1/traces"
PROTOCOLS = ("http/protobuf", "grpc")
RETRY_SECONDS = 1.0

_ALL = 2**63
_TRANSIENT_HTTP = (429, 502, 503, 504)
_TRANSIENT_GRPC = ("ABORTED", "CANCELLED", "DEADLINE_EXCEEDED", "UNAVAILABLE")


@dataclass
class Reply:
    """What became of one request."""

    lost: int = 0
    cause: str = ""
    retry_after: float | None = None  # seconds, if the same request may yet succeed


_reply: ContextVar[Reply | None] = ContextVar("graphagent.reply", default=None)


class Collector:
    """Any span exporter. One that a user brings does its own retrying."""

    name: str
    _exporter: SpanExporter
    _retry_after: float | None = None

    def __init__(self, exporter: SpanExporter) -> None:
        if not callable(getattr(exporter, "export", None)):
            raise TypeError(f"span_exporter must be a SpanExporter, not {type(exporter).__name__}")
        self.name = type(exporter).__name__
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> Reply:
        reply = Reply(retry_after=self._retry_after)
        token = _reply.set(reply)
        try:
            result = self._export(spans)
        except Exception as error:
            return Reply(len(spans), f"the exporter raised {error!r}")
        finally:
            _reply.reset(token)
        if result is SpanExportResult.SUCCESS:
            return Reply(max(0, min(reply.lost, len(spans))), reply.cause)
        return Reply(len(spans), reply.cause or "the export failed", reply.retry_after)

    def after_fork(self) -> None:
        """A user's exporter has to look after itself."""

    def close(self) -> None:
        with suppress(Exception):  # all has been delivered or counted by now
            self._exporter.shutdown()

    def _export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export(spans)


class OtlpCollector(Collector):
    """An official exporter, which reads the rest of the ``OTEL_EXPORTER_OTLP_*`` variables."""

    _retry_after = RETRY_SECONDS

    def __init__(self, endpoint: str | None, protocol: str | None) -> None:
        protocol = protocol or _setting("PROTOCOL") or PROTOCOLS[0]
        if protocol not in (*PROTOCOLS, "http"):
            raise ValueError(f"the OTLP protocol must be http/protobuf or grpc, not {protocol!r}")
        self._grpc = protocol == "grpc"
        self._url = _grpc_url(endpoint) if self._grpc else _http_url(endpoint)
        self.name = f"{_without_secrets(self._url)} ({protocol})"
        self._exporter = self._connect()
        self._inherited = False

    def after_fork(self) -> None:
        self._inherited = True

    def close(self) -> None:
        if not self._inherited:
            super().close()

    def _export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self._inherited:  # its connection is the parent's
            self._exporter, self._inherited = self._connect(), False
        return self._exporter.export(spans)

    def _connect(self) -> SpanExporter:
        if self._grpc:
            from opentelemetry.exporter.otlp.proto.grpc import exporter, trace_exporter

            _take_complaints_of(exporter.__name__)
            return trace_exporter.OTLPSpanExporter(self._url)
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

        _take_complaints_of(http.__name__)
        provider = "OTEL_PYTHON_EXPORTER_OTLP_HTTP_{}CREDENTIAL_PROVIDER"
        if any(os.environ.get(provider.format(signal)) for signal in ("", "TRACES_")):
            return http.OTLPSpanExporter(self._url)  # a session of ours would replace theirs
        session = Session()
        session.hooks["response"].append(_read_response)
        return http.OTLPSpanExporter(self._url, session=session)


def _setting(name: str) -> str | None:
    values = (os.environ.get(f"OTEL_EXPORTER_OTLP_{s}{name}", "").strip() for s in ("TRACES_", ""))
    return next(filter(None, values), None)


def _grpc_url(endpoint: str | None) -> str:
    url = endpoint or _setting("ENDPOINT") or "http://localhost:4317"
    return url.rstrip("/").removesuffix(TRACES_PATH)


def _http_url(endpoint: str | None) -> str:
    url = endpoint or _setting("ENDPOINT") or "http://localhost:4318"
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not _names_a_host(parts):
        example = "a URL such as http://localhost:4318"
        raise ValueError(f"the OTLP endpoint must be {example}, not {_without_secrets(url)!r}")
    if not endpoint and os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip():
        return url  # that variable is the whole URL
    base = parts.path.rstrip("/").removesuffix(TRACES_PATH)
    return parts._replace(path=base + TRACES_PATH).geturl()


def _names_a_host(url: SplitResult) -> bool:
    try:
        return bool(url.hostname) and url.port != 0
    except ValueError:  # the port is no number, or out of range
        return False


def _without_secrets(url: str) -> str:
    scheme, slashes, rest = url.partition("?")[0].rpartition("://")
    return scheme + slashes + rest.rpartition("@")[2]


def _take_complaints_of(module: str) -> None:
    """Ahead of the SDK's own filter, which hides a complaint that repeats the one before."""
    filters = logging.getLogger(module).filters
    if _take_complaint not in filters:
        filters.insert(0, _take_complaint)


def _take_complaint(record: logging.LogRecord) -> bool:
    """The exporters log every attempt. Within our requests, keep the cause and drop the line."""
    reply = _reply.get()
    if reply is None:
        return True
    for detail in record.args or ():
        if isinstance(detail, RequestException):  # whose text quotes the URL, secrets and all
            reply.cause = f"no answer ({type(detail).__name__})"
        elif type(detail).__name__ == "StatusCode":  # gRPC's, which has no other hook
            code = getattr(detail, "name", "")
            reply.cause = f"gRPC status {code}"
            reply.retry_after = RETRY_SECONDS if code in _TRANSIENT_GRPC else None
    reply.cause = reply.cause or record.getMessage()
    return False


def _read_response(response: Response, **_options: Any) -> None:
    """The exporter takes a redirect, a web page and a partial success for success."""
    reply = _reply.get() or Reply()
    status = response.status_code
    reply.cause, reply.retry_after = f"HTTP {status} {response.reason}", None
    if status in _TRANSIENT_HTTP:
        reply.retry_after = RETRY_SECONDS
        with suppress(InvalidHeader):
            asked = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
            reply.retry_after = max(RETRY_SECONDS, asked)
    elif 300 <= status < 400:
        reply.lost = _ALL
        reply.cause += ", and redirects are not followed"
    elif response.ok and response.headers.get("Content-Type", "").startswith("text/html"):
        reply.lost, reply.cause = _ALL, "the answer was a web page, not a collector's"
    elif response.ok:
        with suppress(DecodeError):
            partial = ExportTraceServiceResponse.FromString(response.content).partial_success
            reply.lost = partial.rejected_spans
            reply.cause = f"the collector rejected spans: {partial.error_message[:200]!r}"
