"""``graphagent replay``"""

from __future__ import annotations

import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._defaults import DEFAULT_SOURCE, default_journal
from .._sources import filters, store_of
from .._terminal import json_option, print_json, print_lines, printable

if TYPE_CHECKING:
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store

DIFFERS = 3


@click.command("replay", context_settings={"allow_interspersed_args": False})
@click.option(
    "--source",
    "sources",
    metavar="SOURCE",
    multiple=True,
    show_default=DEFAULT_SOURCE,
    help="Where the recorded runs are.",
)
@filters
@click.option(
    "--changed",
    type=click.Choice(["stop", "keep", "live"]),
    default="stop",
    show_default=True,
    help="For a changed model call: stop, keep the recorded answer, or send it.",
)
@click.option(
    "--from", "start", metavar="STEP", help="With `live`, send this step's model calls anyway."
)
@click.option(
    "--run-tool",
    "run_tools",
    metavar="NAME",
    multiple=True,
    help="Let this tool, or with '*' all, run for real. Repeatable.",
)
@click.option("--allow", metavar="HOST", multiple=True, help="Let it reach this host. Repeatable.")
@click.option(
    "--journal",
    metavar="DIR",
    default=default_journal,
    show_default=DEFAULT_SOURCE,
    help="Where to keep the new runs.",
)
@json_option
@click.option("--call", metavar="MODULE:FUNCTION", help="Call this once for each run.")
@click.option(
    "-m", "is_module", is_flag=True, help="SCRIPT is a module's name, as for `python -m`."
)
@click.argument("script", required=False)
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    store: Store,
    query: Query,
    journal: str,
    as_json: bool,
    call: str | None,
    is_module: bool,
    script: str | None,
    args: tuple[str, ...],
    **options: Any,
) -> None:
    """Run today's code against recorded runs, with no model call and no tool's effects.

    --call replays every chosen run. A SCRIPT is run once, against the chosen runs, or else those
    of the latest process. Exits 3 if any run differs.
    """
    from graphagent_trace._model import without_credentials
    from graphagent_trace._replay import checked_options

    from .._replay.programs import replay_calls, replay_script
    from .._replay.summary import Summary

    if (call is None) == (script is None):
        raise click.UsageError("give either --call MODULE:FUNCTION, a SCRIPT, or -m MODULE")
    if script is not None and not is_module and not Path(script).exists():
        raise click.UsageError(printable(f"{script!r} does not exist"))
    try:
        checked = checked_options(**options)
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    summary, target = Summary(), store_of([journal])
    if script is not None:
        runs = replay_script(store, query, checked, summary, [script, *args], is_module=is_module)
    else:
        runs = replay_calls(store, query, checked, summary, str(call))
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        target.add_runs((without_credentials(run), []) for run in runs)
    if as_json:
        print_json(summary.as_json())
        for line in summary.skipped_lines():
            click.echo(printable(line), err=True)
    else:
        print_lines(summary.lines(store.name, target.name))
    if summary.differing:
        click.get_current_context().exit(DIFFERS)
