"""``graphagent list``"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from heapq import nlargest
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import click

from .._sources import Selection, reads_runs
from .._terminal import duration, json_option, print_json, printable
from .._words import STATUS_COLOURS, cells, fit, local_time, outcome

if TYPE_CHECKING:
    from graphagent_trace import Run

NAME_WIDTH = 40
FOLLOWED_NAME_WIDTH = 20
COLUMNS = "{:19}  {:8}  {}  {}  {:>7}  {:>7}  {:>6}  {}"


class Row(NamedTuple):
    run: str
    trace_id: str
    name: str
    status: str
    failed: bool
    partial: bool
    start_ns: int
    duration: float | None
    steps: int
    errors: int
    tags: dict[str, object]


@click.command("list")
@reads_runs
@click.option("-n", "--last", metavar="N", type=click.IntRange(1), help="Only the latest N runs.")
@click.option("-f", "--follow", is_flag=True, help="Go on to list runs as they end, until Ctrl-C.")
@json_option
def command(selection: Selection, last: int | None, follow: bool, as_json: bool) -> None:
    """List runs, oldest first."""
    if follow:
        if last is not None:
            raise click.UsageError("--follow cannot take --last; use --since to skip old runs")
        with suppress(KeyboardInterrupt):
            _follow(selection, as_json)
        return
    by_start = attrgetter("start_ns")
    found = map(_row, selection.runs())
    rows = sorted(found if last is None else nlargest(last, found, by_start), key=by_start)
    if as_json:
        print_json([row._asdict() for row in rows])
    else:
        names = {"name", *(row.name for row in rows)}
        _print_table(rows, min(max(map(cells, names)), NAME_WIDTH))


def _follow(selection: Selection, as_json: bool) -> None:
    import msgspec

    from graphagent_trace import load

    rows = map(_row, filter(selection.accepts, load(*selection.sources, follow=True)))
    if as_json:
        for row in rows:
            click.echo(msgspec.json.encode(row._asdict()))
    else:
        _print_table(rows, FOLLOWED_NAME_WIDTH)


def _row(run: Run) -> Row:
    return Row(
        run=run.id,
        trace_id=run.trace_id,
        name=run.name,
        status=outcome(run.root),
        failed=run.failed,
        partial=run.partial,
        start_ns=run.root.start_ns,
        duration=run.root.duration,
        steps=len(run.steps),
        errors=sum(step.failed for step in run.steps),
        tags=dict(run.tags),
    )


def _print_table(rows: Iterable[Row], name_width: int) -> None:
    """Line by line, so that each run shows as soon as it is known."""
    name, status = fit("name", name_width), fit("status", 10)
    heading = COLUMNS.format("started", "run", name, status, "time", "steps", "errors", "trace")
    click.secho(heading, bold=True)
    for row in rows:
        line = COLUMNS.format(
            local_time(row.start_ns),
            printable(row.run[:8]),
            fit(row.name, name_width),
            click.style(fit(row.status, 10), STATUS_COLOURS[row.status]),
            duration(row.duration),
            f"{row.steps:,}",
            f"{row.errors:,}" if row.errors else "-",
            printable(row.trace_id) + ("  (partial)" if row.partial else ""),
        )
        click.echo(line)
