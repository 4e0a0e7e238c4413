"""OTLP over HTTP, as its specification has it: protobuf or JSON, compressed or not."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any

from google.protobuf.json_format import MessageToJson
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from graphagent_trace._journal import RECEIVED_HEADER, RotatingFiles, received_lines, why_not_stored
from graphagent_trace._model import Redact, Redactor
from graphagent_trace._readers import cause_of, gunzipped, inflated, joined, message_records, unzstd

from .bodies import MAX_REQUEST_BYTES, Bodies, RefusalError, too_large
from .redaction import RecordRedactor

MIN_MAX_BYTES = 2**16

# No page of another site can send either type without the browser asking us first.
_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Iterator[bytes]]] = {
    "identity": lambda body: iter([body.read()]),
    "gzip": gunzipped,
    "deflate": inflated,
    "zstd": unzstd,
}
# Stored lines can be longer than their request, since each trace's repeats the resource.
_MAX_STORED_BYTES = 4 * MAX_REQUEST_BYTES
_RETRY_SECONDS = 2

_logger = logging.getLogger("graphagent")


def receiver_routes(
    folder: str | os.PathLike[str], max_bytes: int | None = None, redact: Redact | None = None
) -> list[Route]:
    """``/v1/traces`` and ``/v1/logs``. The server that mounts them checks Host and Origin.

    Args:
        folder: Where to keep what is received. It is made when something first is.
        max_bytes: The most that received files may take there. The oldest are removed.
        redact: Rewrites free text before it is stored. Credentials are hidden in any case.
    """
    if max_bytes is not None and max_bytes < MIN_MAX_BYTES:
        raise ValueError(f"max_bytes must be at least {MIN_MAX_BYTES:,}, not {max_bytes!r}")
    receiver = _Receiver(Path(folder).absolute(), max_bytes, redact)
    return [
        Route(f"/v1/{signal}", partial(receiver.answer, signal), methods=["POST"], name=signal)
        for signal in ("traces", "logs")
    ]


class _Rejections:
    """The spans or log records of one request that were not kept."""

    def __init__(self) -> None:
        self.count = 0
        self.first_cause = ""

    def add(self, cause: str) -> None:
        self.count += 1
        self.first_cause = self.first_cause or cause


class _Receiver:
    def __init__(self, folder: Path, max_bytes: int | None, redact: Redact | None) -> None:
        self._bodies = Bodies()
        self._redactor = RecordRedactor(Redactor(redact))
        self._files = RotatingFiles(
            folder, max_bytes, RECEIVED_HEADER, prefix="received-", durable=True
        )
        self._room = min(_MAX_STORED_BYTES, (max_bytes or _MAX_STORED_BYTES) - len(RECEIVED_HEADER))
        self._failing = False
        # One request is decoded at a time, which bounds memory, and never on the server's loop.
        self._worker = ThreadPoolExecutor(1, "graphagent-receiver")

    async def answer(self, signal: str, request: Request) -> Response:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
        try:
            if kind not in (_PROTOBUF, _JSON):
                raise RefusalError(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
            if encoding not in _DECOMPRESSORS:
                raise RefusalError(415, "Content-Encoding must be gzip, deflate, zstd or absent")
            async with self._bodies.of(request) as body:
                store = partial(self._store, signal, body, kind, encoding)
                rejections = await asyncio.wrap_future(self._worker.submit(store))
        except RefusalError as refusal:
            return _response(Status(message=str(refusal)), kind, refusal.status)
        return _response(_acceptance(signal, rejections), kind, 200)

    def _store(self, signal: str, sent: IO[bytes], kind: str, encoding: str) -> _Rejections:
        rejections, kept = _Rejections(), []
        try:
            body = joined(_DECOMPRESSORS[encoding](sent), MAX_REQUEST_BYTES)
            if body is None:
                raise too_large()
            for record in message_records(body, kind == _JSON, signal, rejections.add):
                if cause := why_not_stored(record):
                    rejections.add(cause)
                else:
                    kept.append(self._redactor.record(record))
            lines = joined(received_lines(kept), self._room)
        except (ValueError, RecursionError) as error:
            raise RefusalError(400, cause_of(error)) from None
        if lines is None:
            raise RefusalError(413, f"stored, this would take more than {self._room:,} bytes")
        if lines:
            self._append(lines)
        elif rejections.count and signal == "traces":  # logs made outside any span are ordinary
            raise RefusalError(400, rejections.first_cause)
        return rejections

    def _append(self, lines: bytes) -> None:
        was_failing, self._failing = self._failing, True
        try:
            self._files.rotate(len(lines))
            while not self._files.append(lines):
                pass  # its file was taken away, and the next write begins another
        except OSError as error:
            if not was_failing:
                _logger.warning("received spans cannot be stored, and are refused: %s", error)
            raise RefusalError(503, f"cannot store this now: {error.strerror}") from None
        self._failing = False


def _acceptance(signal: str, rejections: _Rejections) -> Any:
    answer: Any = (
        ExportTraceServiceResponse() if signal == "traces" else ExportLogsServiceResponse()
    )
    if rejections.count:
        field = "rejected_spans" if signal == "traces" else "rejected_log_records"
        setattr(answer.partial_success, field, rejections.count)
        answer.partial_success.error_message = rejections.first_cause
    return answer


def _response(message: Any, kind: str, status: int) -> Response:
    """In the request's own encoding, or in JSON if that is neither."""
    headers = {"Retry-After": str(_RETRY_SECONDS)} if status == 503 else None
    if kind == _PROTOBUF:
        return Response(message.SerializeToString(), status, headers, _PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, headers, _JSON)
