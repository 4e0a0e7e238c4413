"""`graphagent advise`: what to change, and what that would save."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from .._sources import reads_runs
from .._tables import limit_option
from .._terminal import console, json_option, print_json, printable
from .._words import counted, saving_in_words

if TYPE_CHECKING:
    from graphagent_trace import Advice, Run
    from graphagent_trace._query.filters import Query
    from graphagent_trace._store.store import Store

_NEEDS_MORE = (
    "Steps that could run together are found only in runs recorded with --track-keys or --content, "
    "and repeated calls and made-up identifiers only with --content."
)
_NEEDS_WAITS = "Waits for a semaphore, a pool or the event loop are found only by `graphagent run`."


@click.command()
@reads_runs
@limit_option
@json_option
def command(store: Store, query: Query, limit: int, as_json: bool) -> None:
    """Say what to change, and what that would save."""
    from graphagent_trace._analysis.advice import advice

    count, has_content, has_waits = 0, False, False

    def runs() -> Iterator[Run]:
        nonlocal count, has_content, has_waits
        for run in store.matching(query.without_replays()):
            count += 1
            has_content = has_content or any(step.input is not None for step in run.steps)
            has_waits = has_waits or run.root.waits is not None
            yield run

    found = advice(runs())
    if as_json:
        print_json(found)
        return
    out = console()
    verdict = counted(len(found), "change") + " to consider" if found else "No advice"
    out.print(f"{verdict}, from {counted(count, 'run')}.", style="bold")
    for item in found[:limit]:
        _print_advice(item, count)
    if len(found) > limit:
        out.print(f"\n… and {len(found) - limit:,} more; see --limit.", style="dim")
    if unseen := [_NEEDS_MORE] * (not has_content) + [_NEEDS_WAITS] * (not has_waits):
        out.print("\n" + "\n".join(unseen), style="dim")


def _print_advice(item: Advice, all_runs: int) -> None:
    from rich.padding import Padding

    saves = f"saves {saving} a run, " if (saving := saving_in_words(item)) else ""
    out = console()
    out.print(f"\n{item.kind}: {saves}found in {item.runs:,} of {all_runs:,}", style="bold")
    out.print(Padding(printable(item.text), (0, 2), expand=False))
    for line in (*item.notes, f"Example: graphagent show --run {item.run}"):
        out.print(Padding(printable(line), (0, 2), expand=False), style="dim")
