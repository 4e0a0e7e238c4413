"""`graphagent forget`: erases runs, their content and their scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from .._sources import filters
from .._terminal import printable
from .._words import counted, fit, local_time

if TYPE_CHECKING:
    from graphagent_trace._analysis import RunSummary
    from graphagent_trace._query import Query
    from graphagent_trace._store import Forgetting, Store

MOST_LISTED = 10
NAME_WIDTH = 24


@click.command()
@click.argument(
    "sources",
    metavar="[SOURCE]",
    required=False,
    callback=lambda _context, _argument, source: () if source is None else (source,),
)
@filters
@click.option("--yes", is_flag=True, help="Erase without asking.")
def command(store: Store, query: Query, yes: bool) -> None:
    """Erase the runs that match, for good, with their content and scores.

    The runs that they called and their replays go too. It first shows what will go, and asks.
    """
    from graphagent_trace._query import EVERY_RUN
    from graphagent_trace._store import plan_forgetting

    if replace(query, run_id=query.run_id or None) == EVERY_RUN:  # every id starts with ""
        raise click.UsageError("say which runs to erase with a filter, such as --tag user.id=7")
    if not store.can_erase:
        raise ValueError(f"{store.name}: only a journal can forget runs; name its folder or URL")
    if (unfinished := store.unfinished_erasure()) is not None:
        store.erase(unfinished)
        runs = counted(len(unfinished.run_ids), "run")
        click.echo(f"Finished erasing {runs}, which an earlier command had begun.")
    plan = plan_forgetting(store, query)
    if not plan.runs and not plan.scores:
        if unfinished is None:
            raise store.no_runs(query)
        return
    what = f"{counted(len(plan.runs), 'run')} and {counted(plan.scores, 'score')}"
    for line in (f"This erases {what} from {store.name}.", *_listing(plan), *_cautions(plan)):
        click.echo(printable(line))
    if not yes:
        click.confirm("Erase them for good?", abort=True)
    store.erase(plan.erasure)
    click.echo(f"Erased {what}.")


def _listing(plan: Forgetting) -> Iterator[str]:
    from graphagent._adapting import USER_ID

    groups = {"Matching": plan.chosen, "Called by those": plan.called, "Replays": plan.replays}
    for title, runs in groups.items():
        if runs:
            yield from ("", f"{title}: {len(runs):,}", *map(_row, runs[:MOST_LISTED]))
        if len(runs) > MOST_LISTED:
            yield f"  … and {len(runs) - MOST_LISTED:,} more"
    if users := Counter(str(run.tags[USER_ID]) for run in plan.runs if USER_ID in run.tags):
        most = ", ".join(f"{user} ({n:,})" for user, n in users.most_common(MOST_LISTED))
        yield from (
            "",
            f"Of {counted(len(users), 'user')}: {most}" + ", …" * (len(users) > MOST_LISTED),
        )
    yield ""


def _row(run: RunSummary) -> str:
    return (
        f"  {local_time(run.start_ns)}  {run.run[:8]}  {fit(run.name, NAME_WIDTH)}  {run.trace_id}"
    )


def _cautions(plan: Forgetting) -> Iterator[str]:
    from graphagent._adapting import SESSION_ID

    if turns := plan.later_turns:
        yield (
            f"Kept: {counted(len(turns), 'later run')} of the same sessions, whose history may "
            f"repeat these messages. To erase a whole session: "
            f"--tag {SESSION_ID}={turns[0].tags[SESSION_ID]}"
        )
    if plan.callers:
        yield (
            f"Kept: {counted(len(plan.callers), 'run')} that called these, and may hold what they "
            f"were asked and answered. To erase one: --run {min(plan.callers)}"
        )
    if unended := sum(run.duration is None for run in plan.runs):
        yield (
            f"{counted(unended, 'run')} had not ended. One that is still going will store its "
            "later steps, so run this again once it has ended."
        )
