"""Names the calling step to another process, so that the run there can record it as its caller.

A ``traceparent`` holds only a span id, which no run's id can be worked out from. So the step's
address travels beside it, as our member of the W3C ``tracestate``.
"""

import re
from typing import Any

from graphagent._adapting import RunningStep

from ..._schema.ids import span_id, traceparent_of

_MEMBER = re.compile(r"graphagent=([0-9a-f]{16})-([0-9]{1,18})")


def headers_of(step: RunningStep) -> dict[str, str]:
    """The headers by which another process continues this step."""
    run, trace = step.run, step.run.trace
    return {
        "traceparent": traceparent_of(trace.id, run.id, step.id, trace.traceparent),
        "tracestate": f"graphagent={run.id}-{step.id}",
    }


def caller_in(traceparent: str | None, tracestate: str | None) -> dict[str, Any] | None:
    """The address of the step that sent these headers, if it was one of ours."""
    if traceparent is None or (member := _MEMBER.search(tracestate or "")) is None:
        return None
    run, step = member[1], int(member[2])
    parts = traceparent.strip().split("-")
    if parts[2:3] != [f"{span_id(run, step):016x}"]:
        return None  # a service in between has passed the tracestate on
    return {"trace_id": parts[1], "run": run, "id": step}
