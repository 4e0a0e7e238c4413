"""Reads OTLP's protobuf messages of spans and of logs."""

import base64
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from .._schema.raw_span import Record, Reject, plain_float
from .otlp_reader import Encoding

# An empty message takes two bytes, and up to a hundred times that in memory.
_EMPTY_MESSAGES = (b"\x0a\x00", b"\x12\x00")
_MANY = 100_000


def protobuf_records(body: bytes, signal: str, reject: Reject) -> Iterator[Record]:
    """What a message of "traces" or "logs" holds. Raises ValueError if it is malformed."""
    if signal == "traces":
        for group in _parse(trace_pb2.TracesData, body).resource_spans:
            yield from _PROTOBUF.spans(group, reject)
    else:
        for group in _parse(logs_pb2.LogsData, body).resource_logs:
            yield from _PROTOBUF.logs(group, reject)


def signal_of(body: bytes) -> str | None:
    """ "traces", "logs", or None for any other, such as metrics. Raises ValueError if malformed.

    A message does not name its type, but each type has its times in fields of other numbers.
    """
    groups = _parse_if_sound(trace_pb2.TracesData, body)
    if groups is not None and any(
        span.start_time_unix_nano
        for group in groups.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ):
        return "traces"
    groups = _parse_if_sound(logs_pb2.LogsData, body)
    if groups is not None and any(
        record.time_unix_nano or record.observed_time_unix_nano
        for group in groups.resource_logs
        for scope in group.scope_logs
        for record in scope.log_records
    ):
        return "logs"
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

    metrics = _parse(MetricsData, body).resource_metrics
    scopes = (scope for group in metrics for scope in group.scope_metrics)
    if all(metric.WhichOneof("data") for scope in scopes for metric in scope.metrics):
        return None
    raise _malformed()


def _malformed() -> ValueError:
    return ValueError("the protobuf message is malformed, cut short, or has text that is not UTF-8")


def _parse(kind: Any, body: bytes) -> Any:
    if (message := _parse_if_sound(kind, body)) is None:
        raise _malformed()
    return message


def _parse_if_sound(kind: Any, body: bytes) -> Any:
    _refuse_empty_messages(body)
    try:
        return kind.FromString(body)
    except DecodeError:
        return None


def _refuse_empty_messages(body: bytes) -> None:
    if sum(map(body.count, _EMPTY_MESSAGES)) > max(_MANY, len(body) // 8):
        raise ValueError("the protobuf message is mostly empty parts, which no trace is")


def _id(value: bytes, digits: int) -> str:
    return value.hex().zfill(digits) if any(value) else ""


def _mapping(pairs: Any) -> dict[str, Any]:
    # Most values are text, and asking for that is quicker than asking which kind it is.
    return {pair.key: (value := pair.value).string_value or _plain(value) for pair in pairs}


def _plain(value: Any) -> Any:
    match kind := value.WhichOneof("value"):
        case "int_value" | "string_value" | "bool_value":
            return getattr(value, kind)
        case "double_value":
            return plain_float(value.double_value)
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return _mapping(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return None


_PROTOBUF = Encoding(_id, _mapping, _plain)
