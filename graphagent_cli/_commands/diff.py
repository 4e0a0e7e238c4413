"""`graphagent diff`: what changed between two sets of runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._sources import Selection, filters
from .._tables import limit_option, percent, print_notes, print_table
from .._terminal import console, duration, json_option, print_json, printable, table
from .._words import counted

if TYPE_CHECKING:
    from graphagent_trace import Change, Diff, Run

REGRESSION_STATUS = 3
_SHORTEST_RUN_ID = 6  # or a mistyped folder might match the start of one


@click.command()
@click.argument("before")
@click.argument("after")
@click.option(
    "--source",
    "sources",
    metavar="SOURCE",
    multiple=True,
    help="Where to find the runs of a tag or an id. Repeatable. [default: .graphagent]",
)
@filters
@click.option(
    "--fail-on-regression",
    is_flag=True,
    help=f"Exit with {REGRESSION_STATUS} if runs got slower or fail more.",
)
@limit_option
@json_option
def command(
    selection: Selection,
    before: str,
    after: str,
    fail_on_regression: bool,
    limit: int,
    as_json: bool,
) -> None:
    """Show what changed between two sets of runs.

    BEFORE and AFTER are each a file or folder, a tag such as version=2, a trace id or a run id.
    """
    from graphagent_trace import diff

    found = diff(_runs(selection, before), _runs(selection, after))
    if as_json:
        print_json(found)
    else:
        _print(found, limit)
    if fail_on_regression and not found.tested:
        raise ValueError(f"{before}, {after}: too few runs to tell whether this is a regression")
    if fail_on_regression and found.regression:
        raise click.exceptions.Exit(REGRESSION_STATUS)


def _runs(selection: Selection, side: str) -> Iterator[Run]:
    if Path(side).exists():
        yield from replace(selection, sources=(side,)).runs()
        return
    if missing := [source for source in selection.sources if not Path(source).exists()]:
        looked_in = f"nor is there {missing[0]}, in which to look for a tag, trace or run"
        raise ValueError(f"{side}: no such file or folder, {looked_in}")
    key, is_tag, value = side.partition("=")
    meanings = [replace(selection, trace_id=side)]
    if is_tag:
        meanings.append(replace(selection, tags=((key, value),)))
    if len(side) >= _SHORTEST_RUN_ID:
        meanings.append(replace(selection, run_id=side))
    found = False
    for run in selection.runs():
        if any(meaning.accepts(run) for meaning in meanings):
            found = True
            yield run
    if not found:
        where = ", ".join(selection.sources)
        raise ValueError(f"{side}: no such file or folder, nor a tag, trace or run in {where}")


def _print(found: Diff, limit: int) -> None:
    if not found.changes:
        verdict = "No change beyond noise" if found.tested else "No difference"
    elif not found.tested:
        verdict = f"{counted(len(found.changes), 'difference')}, untested"
    else:
        verdict = counted(len(found.changes), "change")
        verdict += ", with a regression" if found.regression else ", no regression"
    sides = f"{counted(found.before_runs, 'run')} before, {found.after_runs:,} after"
    console().print(f"{sides}. {verdict}.", style="bold")
    headings = "", "what", "change", ">before", ">after", ">effect on a run"
    print_table(table(*headings), [_row(change) for change in found.changes], limit)
    print_notes(["! marks a regression."] * found.regression + list(found.notes))


def _row(change: Change) -> list[str]:
    subject = "(whole run)" if change.node is None else change.node
    if change.service is not None:
        subject = f"{change.service}:{subject}"
    if change.source is not None:
        subject = f"{change.source} → {subject}"
    values = change.before, change.after
    kind = change.kind
    if kind == "latency":
        kind = f"{change.statistic} {'latency' if change.node is None else 'own time'}"
        shown = map(duration, values)
    elif kind == "failures" or (kind == "routing" and max(values) <= 1):
        shown = map(percent, values)
    else:
        shown = map(_times, values)
    effects = []
    if change.latency_effect:
        effects.append("+" * (change.latency_effect > 0) + duration(change.latency_effect))
    if change.failure_effect:
        effects.append(f"{change.failure_effect:+.1%} fail")
    return ["!" * change.regression, printable(subject), kind, *shown, ", ".join(effects) or "-"]


def _times(count: float) -> str:
    return f"{count:.3g}×" if count < 100 else f"{count:,.0f}×"
