"""The OpenTelemetry ids of runs and steps. They are derived, so that every export agrees."""

import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any

from graphagent import State

LIVE_TRACE_ID = "otel.trace_id"
"""A root's attribute: the trace id that the application's provider gave the run's live spans."""
SPAN_ID = "otel.span_id"
"""By this attribute, in hex, a ``traceparent`` names a step that another system's span became."""

_SHORTENED = re.compile(r"[0-9a-f]{9,31}")
_HEX_OR_UUID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ODD_STRIDE = 0x9E3779B97F4A7C15  # odd, so no two steps of a run share an id
_SAMPLED = 0x01


def otel_trace_id(trace_id: str) -> str:
    """The 32 hex digits by which Jaeger and other back ends know a trace.

    An OpenTelemetry id or a UUID stands for itself; any other text is hashed.
    """
    digits = trace_id.lower()
    if _HEX_OR_UUID.fullmatch(digits) and digits.strip("0-"):
        return digits.replace("-", "")
    return _digest(trace_id)[:16].hex()


@lru_cache(maxsize=256)
def otel_trace_number(trace_id: str) -> int:
    return int(otel_trace_id(trace_id), 16)


def otel_ids_of(trace_id: str, root_attributes: Mapping[str, Any]) -> tuple[str, ...]:
    """The ids under which a back end may have a run. The first is the one to show."""
    derived, live = otel_trace_id(trace_id), root_attributes.get(LIVE_TRACE_ID)
    return (otel_trace_id(live), derived) if isinstance(live, str) else (derived,)


def otel_ids_meant_by(text: str) -> set[str]:
    """The ids that a person may mean by ``text``. Jaeger leaves out an id's leading zeros."""
    digits = text.lower()
    padded = {digits.zfill(32)} if _SHORTENED.fullmatch(digits) else set()
    return {otel_trace_id(text), *padded}


def span_id(run_id: str, step_id: int) -> int:
    """The 64-bit id of a step's span. Zero would be invalid."""
    return (_first_span_id(run_id) + step_id * _ODD_STRIDE) % 2**64 or 1


def traceparent(state: State) -> str | None:
    """The W3C header that continues the current step in another process.

    Outside any step, it is the header that the State was given, or None.
    """
    step = state.current_step
    if step is None:
        return state.traceparent
    return traceparent_of(step["trace_id"], step["run"], step["id"], state.traceparent)


def traceparent_of(trace_id: str, run_id: str, step_id: int, incoming: str | None) -> str:
    digits, flags = f"{otel_trace_number(trace_id):032x}", _SAMPLED
    if incoming is not None and digits in incoming:
        flags |= int(incoming[-2:], 16)
    return f"00-{digits}-{span_id(run_id, step_id):016x}-{flags:02x}"


@lru_cache(maxsize=256)
def _first_span_id(run_id: str) -> int:
    return int.from_bytes(_digest(run_id)[:8])


def _digest(text: str) -> bytes:
    return sha256(text.encode(errors="surrogatepass")).digest()
