"""Reads tables with a span on each row, in the columns of the Nezha data set."""

import csv
import io
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from typing import Any

from .._schema.raw_span import LATEST_NS, RawSpan, usual_id
from .files import OtherKindError, TraceFile, cause_of

COLUMNS = (
    "TraceID",
    "SpanID",
    "ParentID",
    "PodName",
    "OperationName",
    "StartTimeUnixNano",
    "EndTimeUnixNano",
)

# The header may come after a title, and has no colon as JSON would. Its first separator is
# the table's.
_HEADER = re.compile(r"^(?!.*:)(?=.*span[ _]?id)[^\n,;\t|]*([,;\t|])", re.IGNORECASE | re.MULTILINE)
# Kubernetes names a Deployment's pods <deployment>-<template hash>-<five characters>.
_POD_SUFFIX = re.compile(r"-[0-9a-z]{5,10}-[0-9a-z]{5}\Z")


def is_span_table(head: str) -> bool:
    return _HEADER.search(head) is not None


def csv_spans(file: TraceFile) -> Iterator[RawSpan]:
    header = _HEADER.search(file.head)
    assert header is not None
    title_lines = file.head.count("\n", 0, header.start())
    content = io.BytesIO(file.content())
    lines = islice(io.TextIOWrapper(content, "utf-8", "surrogateescape"), title_lines, None)
    rows = csv.reader(lines, delimiter=header[1], strict=True)
    try:
        titles = next(rows)
        pick = itemgetter(*_positions(titles))
    except (ValueError, csv.Error) as error:
        raise OtherKindError(f"{file.name}:{title_lines + 1}", cause_of(error)) from None
    while True:  # an error ends the `for`, which then goes on from the next row
        try:
            for row in rows:
                text = "".join(row)
                if not text.strip() or row == titles:  # as `cat *.csv` repeats them
                    continue
                text.encode()  # raises for bytes that were not UTF-8
                if len(row) < len(titles) or any(row[len(titles) :]):
                    raise ValueError(f"the row has {len(row)} fields, and the header {len(titles)}")
                yield _raw_span(*map(str.strip, pick(row)))
            return
        except (ValueError, csv.Error) as error:
            file.damaged(cause_of(error), title_lines + rows.line_num)


def _positions(titles: list[str]) -> list[int]:
    found = [re.sub(r"[\s_]", "", title).lower() for title in titles]
    if unclear := [column for column in COLUMNS if found.count(column.lower()) != 1]:
        raise ValueError(f"a table without exactly one column named {', '.join(unclear)}")
    return [found.index(column.lower()) for column in COLUMNS]


def _raw_span(
    trace_id: str, span_id: str, parent_id: str, pod: str, name: str, start: str, end: str
) -> RawSpan:
    start_ns, end_ns = _time_ns(start), _time_ns(end) if end else None
    if 0 < len(end) < len(start):
        raise ValueError("the span ends before it starts, by whole digits; is the row cut short?")
    service, attributes = _program(pod)
    return RawSpan(
        trace_id=usual_id(trace_id, 32),
        span_id=usual_id(span_id, 16),
        parent_id=None if parent_id.lower() == "root" else usual_id(parent_id, 16) or None,
        name=name,
        start_ns=start_ns,
        end_ns=end_ns,
        service=service,
        resource={},
        attributes=dict(attributes),
    )


@lru_cache(maxsize=4096)
def _program(pod: str) -> tuple[str | None, dict[str, Any]]:
    return (_POD_SUFFIX.sub("", pod), {"k8s.pod.name": pod}) if pod else (None, {})


def _time_ns(text: str) -> int:
    if not (text.isdecimal() and len(text) < 20 and int(text) <= LATEST_NS):
        hint = "; a spreadsheet rounds them unless the column is text" if "E+" in text else ""
        raise ValueError(f"the time {text[:40]!r} is not a whole number of nanoseconds{hint}")
    return int(text)
