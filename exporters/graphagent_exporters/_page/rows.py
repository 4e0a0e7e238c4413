"""A run as the list shows it."""

from itertools import islice
from typing import Any

from graphagent_trace._analysis import ErrorOrigin, RunSummary, Spend
from graphagent_trace._schema import chosen_first, hide_credentials, is_detected

from .text import as_text, clipped, plain

MAX_TAGS = 32
MAX_CAUSES = 16


def run_row(run: RunSummary) -> dict[str, Any]:
    tags = chosen_first(hide_credentials(run.tags))
    return {
        "id": run.run,
        "traceId": clipped(run.trace_id),
        "start": run.start_ns / 1e6,
        "seconds": run.duration,
        "steps": run.steps,
        "partial": run.partial,
        "outcome": run_outcome(run),
        "name": clipped(run.name),
        "tags": [(clipped(k), clipped(as_text(v))) for k, v in islice(tags.items(), MAX_TAGS)],
        "chosenTags": sum(not is_detected(key) for key in tags),
        "scores": plain(list(islice(run.scores.items(), MAX_TAGS))),
        "causes": _distinct_causes(run.causes),
        "caller": run.caller and clipped(run.caller["run"]),
        **spend_view(run.spend),
    }


def spend_view(spend: Spend) -> dict[str, Any]:
    return {
        "tokens": spend.tokens,
        "cost": spend.known_cost,
        "estimated": spend.cost_estimated,
        "unpriced": bool(spend.unpriced_models),
        "unreported": bool(spend.unreported_models),
    }


def run_outcome(run: RunSummary) -> str:
    if run.status in ("CANCELLED", "UNFINISHED"):
        return run.status.lower()
    return "failed" if run.failed else "recovered" if run.causes else "ok"


def _distinct_causes(causes: list[ErrorOrigin]) -> list[dict[str, Any]]:
    """The first of each kind, and how many there were. ``key`` is what the filter takes."""
    found: dict[object, dict[str, Any]] = {}
    for cause in causes:
        key = cause.key
        found.setdefault(key, {**plain(cause), "key": key, "count": 0})["count"] += 1
    return list(found.values())[:MAX_CAUSES]
