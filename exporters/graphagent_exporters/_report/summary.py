"""A run in a few bounded fields: its row in the list, and what its detail is chosen by."""

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cache
from itertools import islice
from sys import intern
from typing import Any, NamedTuple

from graphagent_trace import Run, Step, failure_origin

from .text import as_text, clipped

MAX_NODES = 128
MAX_TAGS = 16
MAX_CAUSES = 8


class Cause(NamedTuple):
    node: str
    type: str
    message: str


class Summary(NamedTuple):
    """Summaries sort by time. ``arrival`` is the run's place in the input, since ids may repeat."""

    start_ns: int
    arrival: int
    id: str
    trace_id: str
    name: str
    seconds: float | None
    steps: int
    outcome: str
    partial: bool
    tags: tuple[str, ...]
    nodes: tuple[str, ...]
    causes: tuple[Cause, ...]
    shape: int  # a hash of which nodes ran, and how often
    abridged: bool  # whether any of its tags, nodes or causes is left out


def summarise(run: Run, arrival: int) -> Summary:
    tags = islice(run.tags.items(), MAX_TAGS)
    counts = Counter(step.node for step in run.steps)
    causes = _causes(run)
    return Summary(
        run.root.start_ns,
        arrival,
        clipped(run.id),
        clipped(run.trace_id),
        intern(clipped(run.name)),
        run.root.duration,
        len(run.steps),
        _outcome(run, had_errors=bool(causes)),
        run.partial,
        tuple(intern(clipped(f"{key}={as_text(value)}")) for key, value in tags),
        tuple(sorted(intern(clipped(node)) for node in islice(counts, MAX_NODES))),
        causes[:MAX_CAUSES],
        hash(frozenset(counts.items())),
        len(run.tags) > MAX_TAGS or len(counts) > MAX_NODES or len(causes) > MAX_CAUSES,
    )


def run_table(summaries: Iterable[Summary], kept: dict[int, tuple[int, str]]) -> dict[str, Any]:
    """Rows as `readRuns` in runs.js takes them. ``kept`` has each detail's place and reason."""
    shared: list[object] = []

    @cache
    def place(value: Hashable) -> int:
        shared.append([place(item) for item in value] if isinstance(value, tuple) else value)
        return len(shared) - 1

    rows = []
    for run in summaries:
        detail, reason = kept.get(run.arrival, (None, None))
        own = [run.id, run.trace_id, run.start_ns / 1e6, run.seconds, run.steps, run.partial]
        common = (run.outcome, reason, run.name, run.tags, run.nodes, run.causes)
        rows.append([*own, detail, *map(place, common)])
    return {"rows": rows, "shared": shared}


def search_note(summaries: Iterable[Summary]) -> str | None:
    """What the page says if a search could miss a run."""
    if count := sum(run.abridged for run in summaries):
        limits = f"{MAX_NODES} node names, {MAX_TAGS} tags and {MAX_CAUSES} kinds of error"
        return f"Search and filters see only a run's first {limits}. Runs with more: {count:,}."
    return None


def _outcome(run: Run, *, had_errors: bool) -> str:
    if run.root.status in ("CANCELLED", "UNFINISHED"):
        return run.root.status.lower()
    return "failed" if run.failed else "recovered" if had_errors else "ok"


def _causes(run: Run) -> tuple[Cause, ...]:
    """The failure's origin, then other errors, but not those that only passed on a child's."""
    failures = [(step, _cause(step)) for step in run.steps if step.failed]
    passed_on = {(step.parent, cause.type, cause.message) for step, cause in failures}
    causes = [cause for step, cause in failures if (step.id, *cause[1:]) not in passed_on]
    if origin := failure_origin(run):
        causes.insert(0, _cause(origin))
    distinct: dict[tuple[str, str], Cause] = {}
    for cause in causes:
        distinct.setdefault((cause.node, cause.type), cause)
    return tuple(distinct.values())


def _cause(step: Step) -> Cause:
    error = step.error or {}
    kind = error.get("type") or ("False" if step.status == "OK" else step.status)
    return Cause(clipped(step.node), clipped(kind), clipped(error.get("message", "")))
