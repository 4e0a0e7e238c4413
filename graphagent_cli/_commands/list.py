"""``graphagent list``"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING

import click

from .._sources import field_option, reads_runs
from .._terminal import duration, json_option, print_json_list, printable
from .._words import STATUS_COLOURS, cells, fit, local_time, scores_in_words, usage_columns

if TYPE_CHECKING:
    from graphagent_trace._analysis import RunSummary, Spend
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store

MEASURED_RUNS = 10_000  # which set the columns
NAME_WIDTH = 40
FOLLOWED_NAME_WIDTH = 20
FOLLOWED_USAGE_WIDTHS = {"input": 7, "output": 7, "cost": 10}
COLUMNS = "{:19}  {:8}  {}  {}  {:>7}  {:>7}  {:>6}  {}{}"


@click.command("list")
@reads_runs
@field_option("--sort", "Order by a field, such as cost or duration, the largest first.")
@click.option(
    "-n",
    "--last",
    metavar="N",
    type=click.IntRange(1, 2**63 - 1),
    help="Only the latest N runs or, with --sort, the largest.",
)
@click.option("-f", "--follow", is_flag=True, help="Go on to list runs as they end, until Ctrl-C.")
@json_option
def command(
    store: Store, query: Query, sort: str | None, last: int | None, follow: bool, as_json: bool
) -> None:
    """List runs, oldest first."""
    from graphagent_trace._query import values_of

    if follow:
        if last is not None:
            raise click.UsageError("--follow cannot take --last; use --since to skip old runs")
        if sort is not None:
            raise click.UsageError("--follow cannot take --sort; it lists runs as they end")
        with suppress(KeyboardInterrupt):
            _follow(store, query, as_json)
        return
    if last is None:
        runs = store.each_summary(query, sort, descending=sort is not None)
    else:
        runs = iter(store.summaries(query, sort, limit=last)[:: 1 if sort else -1])
    if not (first := list(islice(runs, MEASURED_RUNS))):
        raise store.no_runs(query)
    if sort is not None and not values_of(sort, first[0]):
        store.require_field(sort)
    if as_json:
        print_json_list(map(_as_json, chain(first, runs)))
    else:
        _print_all(first, runs)


def _follow(store: Store, query: Query, as_json: bool) -> None:
    import msgspec

    from graphagent_trace._analysis import summary_of

    runs = map(summary_of, store.follow(query))
    if as_json:
        for run in runs:
            click.echo(msgspec.json.encode(_as_json(run)))
    else:
        rows = ((run, _usage_cells(run.spend)) for run in runs)
        _print_table(rows, FOLLOWED_NAME_WIDTH, FOLLOWED_USAGE_WIDTHS)


def _usage_cells(spend: Spend) -> dict[str, str]:
    return {heading: cell for heading, (cell,) in usage_columns([spend]).items()}


def _as_json(run: RunSummary) -> dict[str, object]:
    from msgspec import structs

    from graphagent_trace._query import values_of

    fields = "run trace_id name status failed partial start_ns duration steps tags scores caller"
    spend = run.spend
    return {
        **{name: getattr(run, name) for name in fields.split()},
        "errors": len(run.causes),
        "models": values_of("model", run),
        **structs.asdict(spend),
        "cost_usd": spend.known_cost,
    }


def _print_all(first: list[RunSummary], rest: Iterator[RunSummary]) -> None:
    from graphagent_trace._analysis import cost_notes

    columns = usage_columns([run.spend for run in first])
    widths = {heading: max(map(len, [heading, *column])) for heading, column in columns.items()}
    name_width = min(max(map(cells, {"name", *(run.name for run in first)})), NAME_WIDTH)
    if len(first) == MEASURED_RUNS:  # the rest may need more
        name_width = NAME_WIDTH
        widths |= {k: max(least, widths.get(k, 0)) for k, least in FOLLOWED_USAGE_WIDTHS.items()}
    estimated, unpriced, unreported = False, dict[str, None](), dict[str, None]()

    def rows() -> Iterator[tuple[RunSummary, Mapping[str, str]]]:
        nonlocal estimated
        for run in chain(first, rest):
            spend = run.spend
            estimated |= spend.cost_estimated
            unpriced.update(dict.fromkeys(spend.unpriced_models))
            unreported.update(dict.fromkeys(spend.unreported_models))
            yield run, _usage_cells(spend)

    _print_table(rows(), name_width, widths)
    for note in cost_notes(estimated, unpriced, unreported):
        click.secho(printable(note), dim=True, err=True)


def _print_table(
    rows: Iterable[tuple[RunSummary, Mapping[str, str]]], name_width: int, widths: Mapping[str, int]
) -> None:
    """Line by line, so that each run shows as soon as it is known. A row has its usage in words."""
    from graphagent_trace._query import REPLAY_TAG

    name, status = fit("name", name_width), fit("status", 10)
    usage = "".join(f"{heading:>{width}}  " for heading, width in widths.items())
    headings = "started", "run", name, status, "time", "steps", "errors", usage, "trace"
    click.secho(COLUMNS.format(*headings), bold=True)
    for run, used in rows:
        called = printable(f"(called by {run.caller['run'][:8]})") if run.caller else ""
        original = run.tags.get(REPLAY_TAG)
        replayed = printable(f"(replay of {original!s:.8})") if original else ""
        remarks = called, replayed, "(partial)" * run.partial, scores_in_words(run.scores)
        line = COLUMNS.format(
            local_time(run.start_ns),
            printable(run.run[:8]),
            fit(run.name, name_width),
            click.style(fit(run.status, 10), STATUS_COLOURS[run.status]),
            duration(run.duration),
            f"{run.steps:,}",
            f"{len(run.causes):,}" if run.causes else "-",
            "".join(f"{used.get(heading, '-'):>{width}}  " for heading, width in widths.items()),
            "  ".join([printable(run.trace_id), *filter(None, remarks)]),
        )
        click.echo(line)
