"""Reads JSON documents of spans and logs, be it one, an array or one a line."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator

import msgspec

from .._schema.raw_span import Record, Reject
from .console_reader import console_records, is_console_output
from .files import WHAT_IS_READ, OtherKindError, TraceFile, cause_of
from .jaeger_reader import Trace, jaeger_spans
from .json_text import LineNumbers, json_documents, refuse_tiny_objects
from .langfuse_reader import langfuse_spans
from .otlp_reader import JSON, ResourceLogs, ResourceSpans

_SPAN_ID = re.compile(rb'"spanI[dD]"\s*:')
_KNOWN_KEYS = re.compile(
    rb'"(?:resource(?:Spans|Logs|_spans|_logs)"\s*:\s*\[|spanID"\s*:)'
    rb'|"(?:scopeSpans|instrumentationLibrarySpans|scope_spans)"\s*:\s*\['  # in Tempo's batches
)
_NOTHING_FOUND = re.compile(rb'\s*{\s*"(?:data|batches)"\s*:\s*\[\s*\]')  # by Jaeger, or Tempo
_LANGFUSE_KEYS = (
    re.compile(rb'"observations"\s*:\s*\['),
    re.compile(rb'"(?:parentObservationId|projectId|traceId|userId)"\s*:'),
    re.compile(rb'"(?:startTime|timestamp)"\s*:\s*"'),
)
_JSON_NAME = re.compile(r"\.(?:nd)?json[^/]*\Z", re.IGNORECASE)
_SNAKE_CASE = re.compile(rb'_(?:spans|logs)"\s*:')


class Document(Trace):
    """Every wrapper that spans come in. It may itself be one of Jaeger's traces."""

    resource_spans: list[ResourceSpans] | None = msgspec.field(name="resourceSpans", default=None)
    resource_logs: list[ResourceLogs] | None = msgspec.field(name="resourceLogs", default=None)
    batches: list[ResourceSpans] | None = None  # Tempo
    trace: Document | None = None  # Tempo's API v2
    result: Document | None = None  # Jaeger's API v3
    data: list[Document] | Document | None = None


# Not strict, since OTLP writes its 64-bit integers as text.
_decode = msgspec.json.Decoder(Document | list[Document], strict=False).decode


def json_records(file: TraceFile) -> Iterator[Record]:
    """What a text file holds. Raises ValueError if it is of another kind."""
    content = file.content()
    try:
        refuse_tiny_objects(content)
    except ValueError as error:
        raise ValueError(f"{file.name}: {error}") from None
    if is_console_output(content):
        return console_records(file, content)
    if file.head.lstrip().startswith(("{", "[")) or (
        not file.named and _KNOWN_KEYS.search(content)  # rotation may have cut its first line
    ):
        return _documents(file, content)
    if _JSON_NAME.search(file.name):
        raise ValueError(f"{file.name}:1: expected a JSON object, but found {file.head[:20]!r}")
    raise OtherKindError(file.name, "neither JSON nor a table with a SpanID column")


def document_records(document: bytes, reject: Reject) -> list[Record]:
    """What one document of OTLP's or Jaeger's holds. Raises ValueError if it is malformed."""
    try:
        if _SNAKE_CASE.search(document) or b"\\ud" in document:
            document = _rewritten(document)
        return list(_records_of(_decode(document), reject))
    except (ValueError, RecursionError) as error:
        raise ValueError(cause_of(error)) from None


def _documents(file: TraceFile, content: bytes) -> Iterator[Record]:
    is_known = _reader_of(content, 0, len(content))
    places = json_documents(file, content) if is_known or file.named else []
    if not is_known:
        raise OtherKindError(file.name, 'JSON with no "resourceSpans" and no "spanID"')
    lines = LineNumbers(content)
    for start, end in places:
        if not (read := _reader_of(content, start, end)):  # a Collector writes metrics here too
            continue
        errors: list[str] = []
        records: list[Record] = []
        try:
            records += read(content[start:end], errors.append)
            if not records and not errors and _SPAN_ID.search(content, start, end):
                raise ValueError(f"its spans are in a wrapper, so it is not {WHAT_IS_READ}")
        except (ValueError, RecursionError) as error:
            records, errors = [], [cause_of(error)]
        for fault in errors:
            file.damaged(fault, lines.at(start))
        yield from records


def _reader_of(
    content: bytes, start: int, end: int
) -> Callable[[bytes, Reject], Iterable[Record]] | None:
    # First, since only its documents hold users' own JSON, which may have any key.
    if all(keys.search(content, start, end) for keys in _LANGFUSE_KEYS):
        return langfuse_spans
    is_known = _KNOWN_KEYS.search(content, start, end) or _NOTHING_FOUND.match(content, start, end)
    return document_records if is_known else None


def _records_of(document: Document | list[Document], reject: Reject) -> Iterator[Record]:
    for part in document if isinstance(document, list) else [document]:
        for group in part.resource_spans or part.batches or ():
            yield from JSON.spans(group, reject)
        for logs in part.resource_logs or ():
            yield from JSON.logs(logs, reject)
        yield from jaeger_spans(part, reject)
        if inner := part.result or part.trace or part.data:
            yield from _records_of(inner, reject)


def _rewritten(document: bytes) -> bytes:
    """With keys in camel case, and "?" for the half of an emoji that JavaScript leaves in a cut."""
    parsed = json.loads(document, object_hook=_with_camel_case)
    return json.dumps(parsed, ensure_ascii=False).encode(errors="replace")


def _with_camel_case(fields: dict[str, object]) -> dict[str, object]:
    """OTLP keeps users' names in values, so every key is one of its own."""
    split = ((key.split("_"), value) for key, value in fields.items())
    return {first + "".join(map(str.capitalize, rest)): value for (first, *rest), value in split}
