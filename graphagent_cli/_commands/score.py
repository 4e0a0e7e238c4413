"""`graphagent score`: says how good runs were, one at a time or from a spreadsheet."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

import click

from .._defaults import DEFAULT_SOURCE, default_journal
from .._sources import store_of
from .._terminal import printable
from .._words import counted

if TYPE_CHECKING:
    from graphagent_trace._journal import Score
    from graphagent_trace._store import Store

MOST_NAMED = 3


@click.command()
@click.argument("trace_id", required=False)
@click.argument("pairs", nargs=-1, metavar="NAME=VALUE...")
@click.option(
    "--from",
    "table",
    metavar="FILE.csv",
    help="Take the scores from rows of trace_id,name,value[,run,comment].",
)
@click.option(
    "--journal",
    metavar="WHERE",
    type=click.Path(file_okay=False),
    default=default_journal,
    show_default=DEFAULT_SOURCE,
    help="The folder or ClickHouse URL that holds the runs.",
)
def command(trace_id: str | None, pairs: tuple[str, ...], table: str | None, journal: str) -> None:
    """Score a trace's runs. A value is true or false, else a number, else text.

    TRACE_ID is the whole id, as in the trace column of `graphagent list`. NAME= with no value
    removes that score.
    """
    from graphagent_trace._store import DATABASE_SCHEMES, scheme_of

    from .._score_table import scores_in_table

    if trace_id is not None and scheme_of(trace_id) in DATABASE_SCHEMES:
        raise click.UsageError("the trace's id comes first; name the database with --journal")
    if table is not None and trace_id is None:
        with click.open_file(table, "rb") as file:
            scores = scores_in_table(table, file.read())
    elif table is None and trace_id is not None and pairs:
        scores = [_typed(trace_id, pair) for pair in pairs]
    else:
        raise click.UsageError("give either TRACE_ID NAME=VALUE..., or --from FILE.csv")
    store = store_of([journal])
    store.add_scores(scores)
    counts = Counter("Removed" if score.value is None else "Recorded" for score in scores)
    for verb, count in counts.items():
        click.echo(printable(f"{verb} {counted(count, 'score')} in {store.name}"))
    if unknown := _without_a_run(scores, store):
        more = f" and {len(unknown) - MOST_NAMED:,} more" if len(unknown) > MOST_NAMED else ""
        named = ", ".join(unknown[:MOST_NAMED]) + more
        text = f"{store.name} has no run for {named}; the scores are kept, in case one arrives"
        hint = "A score needs the whole trace id, as in the trace column of `graphagent list`"
        warnings.warn(f"{text}. {hint}", stacklevel=1)


def _typed(trace_id: str, pair: str) -> Score:
    from graphagent_trace._journal import new_score, removed_score, typed_score

    name, equals, value = pair.partition("=")
    if not (name.strip() and equals):
        raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
    if not value.strip():
        return removed_score(trace_id, name.strip())
    return new_score(trace_id, name.strip(), typed_score(value))


def _without_a_run(scores: list[Score], store: Store) -> list[str]:
    """The traces and runs that were scored, and that the store does not hold."""
    from graphagent_trace._query import TRACE, Query
    from graphagent_trace._schema import otel_ids_meant_by

    scored = dict.fromkeys((score.trace_id, score.run) for score in scores)
    runs_of: defaultdict[str, list[str]] = defaultdict(list)
    traces = frozenset(trace for trace_id, _ in scored for trace in otel_ids_meant_by(trace_id))
    for run in store.each_summary(Query(among=(TRACE, traces))):
        for trace in run.otel_ids:
            runs_of[trace].append(run.run)
    unknown = [
        (trace_id, run_id)
        for trace_id, run_id in scored
        if not any(
            held.startswith(run_id or "")
            for t in otel_ids_meant_by(trace_id)
            for held in runs_of[t]
        )
    ]
    return [f"the trace {t!r}" + (f" with the run id {r!r}" if r else "") for t, r in unknown]
