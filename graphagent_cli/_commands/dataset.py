"""`graphagent dataset`: runs as Parquet tables to train on."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from .._sources import reads_runs
from .._terminal import console, json_option, print_json, printable, table

if TYPE_CHECKING:
    from collections.abc import Iterable

    from graphagent_trace import Run
    from graphagent_trace._query import Query, RunMatcher
    from graphagent_trace._store import Store

_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
_SKIPPED = {
    "partial": "partial",
    "duplicate": "read twice",
    "too_short": "over before the prefix ends",
    "filtered": "left out by the filters",
}

group_by_option = click.option(
    "--group-by",
    metavar="TAG",
    default="session.id",
    show_default=True,
    callback=lambda context, option, tag: tag or None,
    help="Never split runs that share this tag's value between training and testing.",
)


@click.command("dataset")
@reads_runs
@click.option("-o", "--output", metavar="DIR", required=True, help="A new folder, or a dataset.")
@click.option(
    "--at-step",
    type=click.IntRange(min=1),
    metavar="N",
    help="Keep only what was known when each run's Nth step started.",
)
@click.option(
    "--at-seconds",
    type=click.FloatRange(0, min_open=True),
    metavar="S",
    help="Keep only what was known S seconds into each run.",
)
@click.option("--val", type=_SHARE, default=0.15, show_default=True, help="Share to validate on.")
@click.option("--test", type=_SHARE, default=0.15, show_default=True, help="Share to test on.")
@group_by_option
@click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster.")
@json_option
def command(store: Store, query: Query, output: str, as_json: bool, **options: Any) -> None:
    """Write runs as Parquet tables, split by time, to train models on."""
    if options["at_step"] and options["at_seconds"]:
        raise click.UsageError("give --at-step or --at-seconds, not both")
    if options["val"] + options["test"] >= 1:
        raise click.UsageError("--val and --test leave nothing to train on")
    from graphagent_exporters import write_dataset
    from graphagent_exporters._dataset import InDatabase
    from graphagent_trace._query import RunMatcher

    query = query.without_replays()
    # Sources are handed over unread, so that a cluster's workers can share the reading.
    sources: Iterable[Any] = store.paths or store.matching(query)
    if store.url is not None and store.options.prices is None:
        if not (count := store.count(query)):
            raise store.no_runs(query)
        sources = [InDatabase(store.url, query, store.count() - count)]
    accepts = partial(_accepts, RunMatcher(query), store.options.prices)
    with console(stderr=True).status("Writing") if sys.stderr.isatty() else nullcontext():
        manifest = write_dataset(sources, output, where=accepts, **options)
    if as_json:
        print_json(manifest)
        return
    splits = table("split", ">runs", ">steps", ">edges", "first start", "last start")
    for name, split in manifest["splits"].items():
        counts = (f"{split[key]:,}" for key in ("runs", "steps", "edges"))
        splits.add_row(name, *counts, _time(split["first_start_ns"]), _time(split["last_start_ns"]))
    console().print(splits)
    for why, count in manifest["skipped"].items():
        if count:
            click.echo(f"Skipped {count:,} {'run' if count == 1 else 'runs'}: {_SKIPPED[why]}")
    click.echo(f"Wrote {printable(output)}; its README.md describes the columns.")


def _accepts(matcher: RunMatcher, prices: object, run: Run) -> bool:
    from msgspec import structs

    return matcher.accepts(structs.replace(run, prices=prices))


def _time(time_ns: int) -> str:
    return f"{datetime.fromtimestamp(time_ns // 10**9):%Y-%m-%d %H:%M:%S}"
