"""`graphagent what-if`: latency with nodes made faster or slower."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import click

from .._sources import reads_runs
from .._tables import limit_option, node_names, percent, print_notes, print_table
from .._terminal import console, duration, json_option, print_json, table
from .._words import counted

if TYPE_CHECKING:
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store

_ASSUMES = (
    "Assumes that each run keeps its route, retries and timeouts, "
    "and that steps which run together slow each other only through recorded waits."
)


def _parse_changes(
    ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]
) -> dict[str, float]:
    changes = {}
    for text in texts:
        name, _, factor = text.rpartition("=")
        try:
            changes[name] = float(factor if name else "")
        except ValueError:
            raise click.BadParameter(f"{text!r} is not NODE=FACTOR, as in search=0.5") from None
        if not 0 <= changes[name] < math.inf:
            raise click.BadParameter(f"the factor in {text!r} must be finite and >= 0")
    return changes


@click.command()
@reads_runs
@click.option(
    "--scale",
    "changes",
    metavar="NODE=FACTOR",
    multiple=True,
    callback=_parse_changes,
    help="Multiply a node's durations: 0.5 is twice as fast. Repeatable.",
)
@limit_option
@json_option
def command(
    store: Store, query: Query, changes: dict[str, float], limit: int, as_json: bool
) -> None:
    """Predict latency with nodes made faster or slower.

    Without --scale, rank nodes by what making each twice as fast would save.
    """
    from msgspec.structs import replace

    from graphagent_trace import what_if
    from graphagent_trace._store import joined_sample

    runs, sampled = joined_sample(store, query)
    if not runs:
        raise store.no_runs(query.without_replays())
    found = what_if(runs, changes)
    if sampled:
        found = replace(found, notes=(sampled, *found.notes))
    if as_json:
        print_json(found)
        return
    console().print(f"{counted(found.runs, 'run')} simulated", style="bold")
    statistics = ("mean", "p50", "p95", "p99", "max")
    old, new = ([getattr(side, s) for s in statistics] for side in (found.before, found.after))
    rows = [["recorded", *map(duration, old)]]
    if changes:
        shifts = (f"{b / a - 1:+.0%}" if a else "-" for a, b in zip(old, new, strict=True))
        rows += [["predicted", *map(duration, new)], ["change", *shifts]]
    print_table(table("", *(f">{name}" for name in statistics)), rows)
    rows = [
        [name, f"×{saving.factor:g}", duration(saving.seconds), percent(saving.share)]
        for name, saving in zip(node_names(found.savings), found.savings, strict=True)
    ]
    headings = "node", ">duration", ">saves a run", ">share"
    print_table(table(*headings, title="Each change alone"), rows, limit)
    print_notes([*found.notes, _ASSUMES])
