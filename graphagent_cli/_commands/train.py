"""`graphagent train`: learn a model from recorded runs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from .._sources import reads_runs, refuse_to_spoil
from .._terminal import printable
from .dataset import group_by_option

if TYPE_CHECKING:
    from graphagent_trace._learning import Evaluation
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store


@click.command()
@reads_runs
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="MODEL",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The JSON file to write.",
)
@click.option("--outcome", is_flag=True, help="Learn instead to predict failure and time left.")
@click.option(
    "--label",
    metavar="failed|score:NAME",
    help="With --outcome: predict the run's own failure, or that this score is false or below "
    "its mean.  [default: failed]",
)
@click.option(
    "--method",
    type=click.Choice(["statistics", "linear", "gnn"]),
    help="Only gnn needs torch.  [default: statistics; with --outcome, linear]",
)
@group_by_option
@click.option("--seed", default=0, type=click.IntRange(min=0), help="Seeds the training.")
def command(
    store: Store,
    query: Query,
    output: Path,
    outcome: bool,
    label: str | None,
    method: Literal["statistics", "linear", "gnn"] | None,
    group_by: str | None,
    seed: int,
) -> None:
    """Learn what normal runs look like, for `graphagent anomalies`.

    The model's file holds the names of steps, and the templates of their log lines.
    """
    if not output.parent.is_dir():  # said now, and not after minutes of training
        raise ValueError(f"{output}: the folder {output.parent} does not exist")
    refuse_to_spoil(store, output)
    if outcome:
        if method == "statistics":
            raise click.UsageError("with --outcome, --method is linear or gnn")
        _train_outcome(store, query, output, label or "failed", method or "linear", group_by, seed)
    elif method == "linear" or label is not None:
        raise click.UsageError("--method linear and --label need --outcome")
    else:
        _train_anomalies(store, query, output, method or "statistics", seed)


def _train_anomalies(
    store: Store, query: Query, output: Path, method: Literal["statistics", "gnn"], seed: int
) -> None:
    from graphagent_trace import AnomalyModel
    from graphagent_trace._learning import training_runs

    runs = training_runs(store.matching(query.without_replays()))
    AnomalyModel.train(runs, method=method, seed=seed).save(output)
    click.echo(printable(f"Wrote an anomaly model to {output}"))
    if any(run.logs for run in runs):
        click.echo(
            "It holds templates of the runs' log lines. Values are masked, but a word that many "
            "runs logged may remain: read the file before you share it."
        )


def _train_outcome(
    store: Store,
    query: Query,
    output: Path,
    label: str,
    method: Literal["linear", "gnn"],
    group_by: str | None,
    seed: int,
) -> None:
    from graphagent_trace import OutcomeModel
    from graphagent_trace._learning import evaluate, labelled_runs, warn_if_unused

    runs, meaning = labelled_runs(store.matching(query.without_replays()), label)
    warn_if_unused(group_by, any(run.tags.get(group_by or "") is not None for run in runs))
    OutcomeModel.train(runs, method=method, label=label, seed=seed).save(output)
    click.echo(printable(f"Wrote an outcome model to {output}"))
    if (score := meaning.score) is None:
        click.echo("It predicts failure, and is tested at the start of a random step of each run.")
    else:
        is_flag = all(isinstance(run.scores[score], bool) for run in runs)
        poor = "false" if is_flag else f"below its mean, {meaning.mean:.3g}"
        click.echo(printable(f"It predicts that {score!r} is {poor}, and is tested on whole runs."))
    click.echo(_verdict(evaluate(runs, meaning, method, seed, group_by)))


def _verdict(found: Evaluation | None) -> str:
    if found is None:
        return "Not tested: too few runs of each outcome could be held out. Record more runs."
    if found.is_better:
        verdict = "The model is better than length alone."
    elif found.model <= found.length:
        verdict = "The model is no better than length alone."
    elif found.model <= 0.5:
        verdict = "The model is no better than chance."
    else:
        verdict = "The model is no better than length alone, as far as these runs can show."
    return (
        f"AUROC on {found.runs:,} held-out runs ({found.failures:,} bad): {found.model:.2f}. "
        f"Length alone: {found.length:.2f}. Chance: 0.50.\n{verdict}"
    )
