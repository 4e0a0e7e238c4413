"""OTLP over gRPC."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from .collector import (
    MAX_ANSWER_BYTES,
    USER_AGENT,
    Answer,
    NetworkCollector,
    Refused,
    TooLarge,
    Unavailable,
    acceptance_in,
    quoting,
)

_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_RETRYABLE = {
    "ABORTED",
    "CANCELLED",
    "DATA_LOSS",
    "DEADLINE_EXCEEDED",
    "OUT_OF_RANGE",
    "UNAVAILABLE",
}
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
_OPTIONS = (
    ("grpc.primary_user_agent", USER_AGENT),
    ("grpc.max_receive_message_length", MAX_ANSWER_BYTES),
    ("grpc.max_reconnect_backoff_ms", 2000),  # by default it grows to two minutes
)


class GrpcCollector(NetworkCollector):
    def _connect(self) -> grpc.Channel:
        settings = self._settings
        target = settings.url
        if target.lower().startswith(("http://", "https://")):
            target = target.split("/")[2]
        compression = _COMPRESSIONS.get(settings.compression)
        if settings.insecure:
            return grpc.insecure_channel(target, _OPTIONS, compression)
        files = settings.certificate, settings.client_key, settings.client_certificate
        credentials = self._provided_credentials() or grpc.ssl_channel_credentials(
            *(Path(file).read_bytes() if file else None for file in files)
        )
        return grpc.secure_channel(target, credentials, _OPTIONS, compression)

    def _post(self, connection: grpc.Channel, body: bytes) -> Answer:
        headers = tuple(self._settings.headers.items())
        try:
            answer = connection.unary_unary(_EXPORT)(body, self.timeout, headers)
        except grpc.RpcError as error:
            return _failure(error)
        return acceptance_in(answer)


def _failure(error: Any) -> Answer:
    code, message = error.code().name, error.details() or ""
    cause = quoting(f"gRPC status {code}", message)
    pause = _retry_delay(dict(error.trailing_metadata() or ()))
    if code in _RETRYABLE or (code == "RESOURCE_EXHAUSTED" and pause is not None):
        return Unavailable(cause, max(0, pause or 0))
    # gRPC has no code of its own for HTTP's 413. These are the words of its servers.
    if code == "RESOURCE_EXHAUSTED" and ("larger than max" in message or "maximum size" in message):
        return TooLarge(cause)
    return Refused(cause)


def _retry_delay(trailers: dict[str, bytes]) -> float | None:
    """RetryInfo is among the status's details, or, from some servers, in a trailer of its own."""
    with suppress(DecodeError):
        details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
        found = (detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR))
        if (info := next(found, trailers.get("google.rpc.retryinfo-bin"))) is not None:
            return float(RetryInfo.FromString(info).retry_delay.ToNanoseconds()) / 1e9
    return None
