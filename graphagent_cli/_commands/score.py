"""`graphagent score`: says how good runs were, one at a time or from a spreadsheet."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._sources import DEFAULT_SOURCE, Selection
from .._terminal import printable, progress
from .._words import counted

if TYPE_CHECKING:
    from graphagent_trace._journal.scores import Score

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
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEFAULT_SOURCE,
    show_default=True,
    help="The folder that holds the runs.",
)
def command(trace_id: str | None, pairs: tuple[str, ...], table: str | None, journal: Path) -> None:
    """Score a trace's runs. A value is true or false, else a number, else text.

    TRACE_ID is the whole id, as in the trace column of `graphagent list`.
    """
    from graphagent_trace._journal.scores import append_scores

    from .._score_table import scores_in_table

    if table is not None and trace_id is None:
        with click.open_file(table, "rb") as file:
            scores = scores_in_table(table, file.read())
    elif table is None and trace_id is not None and pairs:
        scores = [_typed(trace_id, pair) for pair in pairs]
    else:
        raise click.UsageError("give either TRACE_ID NAME=VALUE..., or --from FILE.csv")
    append_scores(journal, scores)
    click.echo(printable(f"Recorded {counted(len(scores), 'score')} in {journal}"))
    if unknown := _without_a_run(scores, journal):
        more = f" and {len(unknown) - MOST_NAMED:,} more" if len(unknown) > MOST_NAMED else ""
        named = ", ".join(unknown[:MOST_NAMED]) + more
        text = f"{journal} has no run for {named}; the scores are kept, in case one arrives"
        hint = "A score needs the whole trace id, as in the trace column of `graphagent list`"
        warnings.warn(f"{text}. {hint}", stacklevel=1)


def _typed(trace_id: str, pair: str) -> Score:
    from graphagent_trace._journal.scores import new_score, typed_score

    name, _, value = pair.partition("=")
    if not name.strip() or not value.strip():
        raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
    return new_score(trace_id, name.strip(), typed_score(value))


def _without_a_run(scores: list[Score], journal: Path) -> list[str]:
    """The traces and runs that were scored, and that the folder does not hold."""
    from graphagent_trace import load
    from graphagent_trace._journal.scores import Scores
    from graphagent_trace._query.filters import Query

    given = Scores(scores)
    unknown = {(s.trace_id, s.run): Query(trace_id=s.trace_id, run_id=s.run) for s in scores}
    wanted = next(iter(unknown.values())) if len(unknown) == 1 else Query()
    with Selection((str(journal),), wanted).index() as index:
        if index is not None:
            unknown = {key: query for key, query in unknown.items() if not index.count(query)}
    for run in progress(load(journal), "Looking for the runs") if index is None else ():
        for score in given.about(run):
            if run.id.startswith(score.run or ""):
                unknown.pop((score.trace_id, score.run), None)
        if not unknown:
            break
    return [f"the trace {t!r}" + (f" with the run id {r!r}" if r else "") for t, r in unknown]
