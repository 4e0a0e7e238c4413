"""Hands a file of spans or logs to the reader of its form."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path

from .._model.run import Run
from .._schema.raw_span import Record, Reject
from .compression import ZSTD, joined, unzstd
from .files import (
    MAX_SPAN_FILE_BYTES,
    OtherKindError,
    TraceFile,
    Warn,
    cause_of,
    open_trace_file,
    skipping_bad_file,
    warn_skipped,
)
from .json_text import refuse_tiny_objects
from .span_csv import csv_spans, is_span_table
from .span_json import document_records, json_records
from .span_runs import Traces


def span_runs(files: Mapping[Path, bool], warn: Warn = warn_skipped) -> Iterator[Run]:
    """The runs in files of spans, each with whether it was named."""
    traces = Traces()
    for path, named in files.items():
        with skipping_bad_file(path, named, warn), open_trace_file(path, named, warn) as file:
            traces.add(spans_in(file), file.damaged)
    yield from traces.runs()


def spans_in(file: TraceFile) -> Iterator[Record]:
    """Its spans and log records. Raises ValueError if the file as a whole cannot be read."""
    if file.binary:
        return _binary_records(file)
    if not file.head.lstrip().startswith(("{", "[")) and is_span_table(file.head):
        return csv_spans(file)
    return json_records(file)


def message_records(body: bytes, is_json: bool, signal: str, reject: Reject) -> list[Record]:
    """What one OTLP message of "traces" or "logs" holds. Raises ValueError if it is malformed."""
    if is_json:
        refuse_tiny_objects(body)
        return document_records(body, reject)
    from .protobuf_reader import protobuf_records  # most loads never need protobuf

    return list(protobuf_records(body, signal, reject))


def _binary_records(file: TraceFile) -> Iterator[Record]:
    from .protobuf_reader import signal_of

    content = file.content()
    found = False
    for place, message in _frames(file, content) if file.framed else [("", content)]:
        errors: list[str] = []
        try:
            is_json = message.startswith(b"{")
            if signal := "any" if is_json else signal_of(message):
                found = True
                yield from message_records(message, is_json, signal, errors.append)
        except ValueError as error:
            errors.append(cause_of(error))
        for fault in errors:
            file.damaged(place + fault)
    if not found and not file.damaged_parts:
        raise OtherKindError(file.name, "protobuf with no span and no log record")


def _frames(file: TraceFile, content: bytes) -> Iterator[tuple[str, bytes]]:
    """The messages of the Collector's file exporter, which puts a length before each."""
    start, room = 0, MAX_SPAN_FILE_BYTES
    while start < len(content):
        place = f"at byte {start:,}: "
        end = start + 4 + int.from_bytes(content[start : start + 4])
        if end > len(content):
            # A crash and a damaged length look the same, and nothing marks the next message.
            file.damaged(f"{place}the last {len(content) - start:,} bytes are no whole message")
            return
        message: bytes | None = content[start + 4 : end]
        start = end
        if message and message.startswith(ZSTD):
            try:
                message = joined(unzstd(io.BytesIO(message)), room)
            except ValueError as error:
                file.damaged(f"{place}{error}")
                continue
        if message is None:
            raise file.too_large()
        room -= len(message)
        if message:
            yield place, message
