"""`graphagent advise`: what to change, and what that would save."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from .._sources import reads_runs
from .._tables import limit_option, print_notes
from .._terminal import console, json_option, print_json, printable
from .._words import counted, saving_in_words

if TYPE_CHECKING:
    from graphagent_trace import Advice
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store


@click.command()
@reads_runs
@limit_option
@json_option
def command(store: Store, query: Query, limit: int, as_json: bool) -> None:
    """Say what to change, and what that would save."""
    from graphagent_trace import advice
    from graphagent_trace._analysis import unseen_by_advice
    from graphagent_trace._store import joined_sample

    runs, sampled = joined_sample(store, query)
    if not runs:
        raise store.no_runs(query.without_replays())
    found, count = advice(runs), len(runs)
    if as_json:
        print_json(found)
        if sampled:
            click.echo(sampled, err=True)
        return
    out = console()
    verdict = counted(len(found), "change") + " to consider" if found else "No advice"
    out.print(f"{verdict}, from {counted(count, 'run')}.", style="bold")
    for item in found[:limit]:
        _print_advice(item, count)
    if len(found) > limit:
        out.print(f"\n… and {len(found) - limit:,} more; see --limit.", style="dim")
    notes = [sampled, *unseen_by_advice(runs, always=not found)]
    print_notes([note for note in notes if note])


def _print_advice(item: Advice, all_runs: int) -> None:
    from rich.padding import Padding

    saves = f"saves {saving} a run, " if (saving := saving_in_words(item)) else ""
    out = console()
    out.print(f"\n{item.kind}: {saves}found in {item.runs:,} of {all_runs:,}", style="bold")
    out.print(Padding(printable(item.text), (0, 2), expand=False))
    for line in (*item.notes, f"Example: graphagent show --run {item.run}"):
        out.print(Padding(printable(line), (0, 2), expand=False), style="dim")
