"""`graphagent anomalies`: score runs, and name what to blame."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from .._sources import reads_runs
from .._terminal import console, json_option, print_json, printable, table

if TYPE_CHECKING:
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store

SUSPECTS_SHOWN = 5
RUNS_SHOWN = 20


@click.command()
@reads_runs
@click.option("--model", "path", required=True, metavar="MODEL", help="What `train` wrote.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    help=f"How many runs to print.  [default: {RUNS_SHOWN}; all with --json]",
)
@json_option
def command(store: Store, query: Query, path: str, limit: int | None, as_json: bool) -> None:
    """Score runs, worst first, and name the step to blame and why."""
    from graphagent_trace import AnomalyModel

    model = AnomalyModel.load(path)
    rows: list[dict[str, Any]] = []

    def scored() -> Iterator[Any]:
        for run in store.matching(query.without_replays()):
            anomaly = model.score(run)
            rows.append(
                {
                    "trace_id": run.trace_id,
                    "run": run.id,
                    "score": round(anomaly.score, 3),
                    "node": anomaly.step.node,
                    "service": anomaly.step.service,
                    "step": anomaly.step.id,
                    "reason": anomaly.reason,
                    "detail": anomaly.detail,
                    "partial": run.partial,
                }
            )
            yield anomaly

    suspects = model.suspects(scored())
    rows.sort(key=lambda row: (-row["score"], row["run"]))
    if as_json:
        print_json(rows[:limit])
        return

    shown = rows[: limit or RUNS_SHOWN]
    title = f"The {len(shown)} most unusual of {len(rows):,} runs"
    runs = table(">Score", "Run", "Step", "Why", title=title)
    for row in shown:
        step = ": ".join(filter(None, (row["service"], row["node"])))
        why = ": ".join(filter(None, (row["reason"], row["detail"])))
        why += " (partial run)" if row["partial"] else ""
        runs.add_row(f"{row['score']:.1f}", *map(printable, (row["run"][:8], step, why)))
    console().print(runs)
    if suspects:
        ranking = table("Suspect", ">Score a run", ">Runs")
        for name, score, count in suspects[:SUSPECTS_SHOWN]:
            ranking.add_row(printable(name), f"{score:.1f}", f"{count:,}")
        console().print("", ranking)
