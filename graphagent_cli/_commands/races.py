"""`graphagent races`: keys that steps use with nothing to decide who goes first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from .._sources import reads_runs
from .._tables import limit_option, print_notes, print_table
from .._terminal import console, json_option, print_json, printable, table
from .._words import counted

if TYPE_CHECKING:
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store


@dataclass
class _Finding:
    """One race, over all the runs that have it. The example is of the first of them."""

    key: str
    kind: str
    nodes: tuple[str, ...]
    count: int
    example: tuple[int, int]
    trace_id: str
    run: str
    runs: int = 0


@click.command()
@reads_runs
@limit_option
@json_option
def command(store: Store, query: Query, limit: int, as_json: bool) -> None:
    """Find steps that use one key in no fixed order.

    The runs must have been recorded with keys tracked.
    """
    from graphagent_trace import races

    findings: dict[object, _Finding] = {}
    checked = untracked = partial = 0
    advice = ""
    for run in store.matching(query.without_replays()):
        try:
            found = races(run)
        except ValueError as error:
            untracked, advice = untracked + 1, str(error)
            continue
        checked += 1
        partial += run.partial
        for race in found:
            same = race.key, race.kind, race.nodes
            first = _Finding(*same, race.count, race.example, run.trace_id, run.id)
            findings.setdefault(same, first).runs += 1
    if not checked:
        raise ValueError(f"{store.name}: {advice}")

    ranked = sorted(findings.values(), key=lambda finding: -finding.runs)
    if as_json:
        counts = {"runs": checked, "untracked_runs": untracked, "partial_runs": partial}
        print_json({**counts, "races": ranked})
        return
    verdict = counted(len(ranked), "race") if ranked else "No races"
    console().print(f"{verdict} in {counted(checked, 'run')} with tracked keys.", style="bold")
    rows = [
        [
            printable(finding.key),
            finding.kind,
            f"{printable(', '.join(finding.nodes))}\n  in trace {printable(finding.trace_id)}",
            f"{finding.count:,}",
            f"{finding.runs:,}",
        ]
        for finding in ranked
    ]
    print_table(table("key", "conflict", "nodes", ">steps", ">runs"), rows, limit)
    notes = []
    if untracked:
        notes.append(f"{counted(untracked, 'more run')} could not be checked, since {advice}")
    if partial:
        notes.append(f"Partial runs: {partial:,}. Lost steps may hide a race, or the order of two.")
    print_notes(notes)
