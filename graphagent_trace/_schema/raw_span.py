"""A span as a file gave it: what the readers of all forms have in common."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from msgspec import Meta, Struct

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LATEST_NS = 2**63 - 1
Nanoseconds = Annotated[int, Meta(ge=0, le=LATEST_NS)]

_HEX_ID = re.compile("[0-9a-fA-F]{9,32}")


class Event(Struct, gc=False):
    time_ns: Nanoseconds
    name: str
    attributes: dict[str, Any]


class RawSpan(Struct, gc=False, kw_only=True):
    """``end_ns`` is None if the file gave no end, and ``error`` unless the span failed.

    Each of ``links`` is a `link_to` another span.
    """

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int | None
    service: str | None
    resource: dict[str, Any]
    attributes: dict[str, Any]
    kind: str | None = None
    error: str | None = None
    events: tuple[Event, ...] = ()
    links: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.trace_id or not self.span_id:
            missing = "span" if self.trace_id else "trace"
            raise ValueError(f"the span {self.name[:80]!r} has no {missing} id")


class RawLog(Struct, gc=False):
    """A log record. Its ids are empty if it was made outside any span, and its time may be 0."""

    trace_id: str
    span_id: str
    event: Event


Record = RawSpan | RawLog
Reject = Callable[[str], None]
"""Is told why a span or log record cannot be used. The reader then goes on to the next."""


def log_event(
    time_ns: int, name: str | None, body: Any, severity: str | None, attributes: dict[str, Any]
) -> Event:
    """A log record as a span's event. It is known by its event name, or else by its text."""
    name = name or attributes.pop("event.name", None)
    if not name and isinstance(body, str):
        name = body
    elif isinstance(body, dict):
        attributes = body | attributes
    elif body is not None:
        attributes.setdefault("body", body)
    if severity:
        attributes.setdefault("severity", severity)
    return Event(time_ns, str(name or ""), attributes)


def link_to(trace_id: str, span_id: str) -> str:
    return f"{trace_id}-{span_id}"


def usual_id(text: str | None, digits: int) -> str:
    """An id in one spelling, or ``""`` for none. Short ones, such as ``A``, are kept as names."""
    if not text or not text.strip("0"):
        return ""
    # Jaeger leaves out leading zeros, and OTLP allows either case.
    return text.lower().zfill(digits) if _HEX_ID.fullmatch(text) else text


def plain_float(value: float) -> float | str:
    """As in the engine's record, what strict JSON cannot hold becomes text."""
    return value if math.isfinite(value) else repr(value)


def time_ns_of(time: datetime) -> int:
    """A time with no zone is in UTC."""
    time_ns = (time.replace(tzinfo=time.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1) * 1000
    if not 0 <= time_ns <= LATEST_NS:
        raise ValueError(f"the time {time.isoformat()} is out of range")
    return time_ns
