"""The answers that need whole runs: advice, what-if and comparisons."""

from collections import Counter
from itertools import islice
from typing import Any

from msgspec.structs import replace

from graphagent_trace import Run, advice, diff, differences, stats, what_if
from graphagent_trace._analysis import unseen_by_advice
from graphagent_trace._model import RunIndex
from graphagent_trace._store import JoinedSample

from .overview import MAX_NOTE, flow_view
from .text import clipped, plain

MAX_CHANGES = 100
MAX_SAVINGS = 200


def advice_view(sample: JoinedSample) -> dict[str, Any]:
    found = plain(advice(sample.runs), MAX_NOTE)
    notes = _notes(sample.note, *unseen_by_advice(sample.runs, always=not found))
    return {"runs": len(sample.runs), "advice": found, "notes": notes}


def what_if_view(sample: JoinedSample, changes: dict[str, float]) -> dict[str, Any]:
    """With no ``changes``, its ``savings`` rank the nodes."""
    found = what_if(sample.runs, changes)
    brief = replace(found, savings=found.savings[:MAX_SAVINGS])
    return {**plain(brief), "notes": _notes(sample.note, *found.notes)}


def comparison_view(before: JoinedSample, after: JoinedSample) -> dict[str, Any]:
    """Two runs are lined up step by step. More are tested for changes."""
    sides = [_side_view(side.runs) for side in (before, after)]
    if len(before.runs) == len(after.runs) == 1 and not (before.note or after.note):
        return {"sides": sides, **_pair_view(before.runs[0], after.runs[0])}
    found = diff(before.runs, after.runs)
    notes = _notes(before.note, after.note, *found.notes, _more(len(found.changes), "changes"))
    shown = plain(replace(found, changes=found.changes[:MAX_CHANGES]), MAX_NOTE)
    return {"sides": sides, "diff": shown, "notes": notes}


def _side_view(runs: list[Run]) -> dict[str, Any]:
    edges = Counter(edge for run in runs for edge in RunIndex(run).flow_edges())
    return flow_view(stats(runs), edges)


def _pair_view(before: Run, after: Run) -> dict[str, Any]:
    found = differences(before, after)
    rows = [
        {
            "kind": each.kind,
            "node": clipped(each.node),
            "steps": [step and step.id for step in (each.before, each.after)],
            "text": clipped(each.text, MAX_NOTE),
            "first": each.first,
        }
        for each in islice(found, MAX_CHANGES)
    ]
    notes = _notes(_more(len(found), "differences"))
    return {"pair": [before.id, after.id], "differences": rows, "notes": notes}


def _more(count: int, noun: str) -> str | None:
    return (
        f"The first {MAX_CHANGES} of {count:,} {noun} are shown." if count > MAX_CHANGES else None
    )


def _notes(*notes: str | None) -> list[str]:
    return [clipped(note, MAX_NOTE) for note in dict.fromkeys(notes) if note]
