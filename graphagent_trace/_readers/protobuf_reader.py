"""Reads OTLP's protobuf messages of spans and of logs."""

import base64
from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from .otlp_reader import Encoding
from .raw_span import Record, Reject, plain_float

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
    groups = _parse_as_bytes(trace_pb2.TracesData, body)
    if groups is not None and any(
        span.start_time_unix_nano
        for group in groups.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ):
        return "traces"
    groups = _parse_as_bytes(logs_pb2.LogsData, body)
    if groups is not None and any(
        record.time_unix_nano or record.observed_time_unix_nano
        for group in groups.resource_logs
        for scope in group.scope_logs
        for record in scope.log_records
    ):
        return "logs"
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

    try:
        metrics = MetricsData.FromString(body).resource_metrics
    except DecodeError:
        raise _malformed() from None
    scopes = (scope for group in metrics for scope in group.scope_metrics)
    if all(metric.WhichOneof("data") for scope in scopes for metric in scope.metrics):
        return None
    raise _malformed()


def _malformed() -> ValueError:
    return ValueError("the protobuf message is malformed or cut short")


def _parse(kind: Any, body: bytes) -> Any:
    _refuse_empty_messages(body)
    try:
        return kind.FromString(body)
    except DecodeError:
        # Protobuf refuses a whole message for one text that is not UTF-8, such as half an emoji.
        message = _parse_as_bytes(kind, body)
    if message is None:
        raise _malformed()
    _mend_texts(message, kind.DESCRIPTOR)
    return kind.FromString(message.SerializeToString())


def _parse_as_bytes(kind: Any, body: bytes) -> Any:
    """The message with its texts as bytes, or None if it is malformed even so."""
    _refuse_empty_messages(body)
    descriptor = _types_with_bytes().FindMessageTypeByName(kind.DESCRIPTOR.full_name)
    try:
        return message_factory.GetMessageClass(descriptor).FromString(body)
    except DecodeError:
        return None


def _refuse_empty_messages(body: bytes) -> None:
    if sum(map(body.count, _EMPTY_MESSAGES)) > max(_MANY, len(body) // 8):
        raise ValueError("the protobuf message is mostly empty parts, which no trace is")


@cache
def _types_with_bytes() -> Any:
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2, logs_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for outer in file.message_type:
            for message in (outer, *outer.nested_type):
                for field in message.field:
                    if field.type == field.TYPE_STRING:
                        field.type = field.TYPE_BYTES
        pool.Add(file)
    return pool


def _mend_texts(message: Any, true_type: Any) -> None:
    for field, value in message.ListFields():
        true_field = true_type.fields_by_name[field.name]
        if true_field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                _mend_texts(part, true_field.message_type)
        elif true_field.type == true_field.TYPE_STRING:
            if isinstance(value, bytes):
                setattr(message, field.name, value.decode(errors="replace").encode())
            else:
                message.ClearField(field.name)  # no list of texts is read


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
