"""`graphagent train`: learn a model from recorded runs."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import click

from .._sources import Selection, reads_runs
from .._terminal import printable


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
@click.option(
    "--outcome", is_flag=True, help="Learn instead to predict failure and time left, with a GNN."
)
@click.option(
    "--method",
    type=click.Choice(["statistics", "gnn"]),
    help="How to learn what is normal.  [default: statistics]",
)
@click.option("--seed", default=0, type=click.IntRange(min=0), help="Seeds a GNN's training.")
def command(
    selection: Selection,
    output: Path,
    outcome: bool,
    method: Literal["statistics", "gnn"] | None,
    seed: int,
) -> None:
    """Learn what normal runs look like, for `graphagent anomalies`."""
    from graphagent_trace import AnomalyModel, OutcomeModel

    if outcome and method == "statistics":
        raise click.UsageError("the outcome model is a GNN; leave out --method")
    if not output.parent.is_dir():  # said now, and not after minutes of training
        raise ValueError(f"{output}: the folder {output.parent} does not exist")
    selection.refuse_to_spoil(output)
    if outcome:
        OutcomeModel.train(selection.runs(), seed=seed).save(output)
    else:
        AnomalyModel.train(selection.runs(), method=method or "statistics", seed=seed).save(output)
    click.echo(printable(f"Wrote an {'outcome' if outcome else 'anomaly'} model to {output}"))
