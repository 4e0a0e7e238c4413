"""``graphagent export``"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

import graphagent_trace as trace

from .._graphml import graphml
from .._output import write_whole
from .._sources import Selection, reads_runs

if TYPE_CHECKING:
    from graphagent_trace import Run


def _mermaid(runs: Iterator[Run]) -> Iterable[str]:
    first = list(islice(runs, 2))
    yield trace.to_mermaid(first[0] if len(first) == 1 else chain(first, runs))


def _gantt(runs: Iterator[Run]) -> Iterable[str]:
    count, run = 1, next(runs)
    for other in runs:
        count += 1
        run = max(run, other, key=lambda run: run.root.start_ns)
    if count > 1:
        click.echo(f"Drawing the latest of {count:,} runs; --run chooses another.", err=True)
    yield trace.to_mermaid(run, style="gantt")


def _edges(runs: Iterator[Run]) -> Iterable[str]:
    import msgspec

    encoder = msgspec.json.Encoder(enc_hook=lambda array: array.tolist())
    for run in runs:
        line = {"trace_id": run.trace_id, "run": run.id, **vars(trace.to_edge_list(run))}
        yield encoder.encode(line).decode() + "\n"


def _otlp(runs: Iterator[Run]) -> Iterable[str]:
    return (trace.to_otlp_json(run) + "\n" for run in runs)


def _jaeger(runs: Iterator[Run]) -> Iterable[str]:
    yield trace.to_jaeger_json(runs) + "\n"


FORMATS = {
    "mermaid": _mermaid,
    "gantt": _gantt,
    "graphml": graphml,
    "edges": _edges,
    "otlp": _otlp,
    "jaeger": _jaeger,
}


@click.command("export")
@reads_runs
@click.option("--format", "format_name", type=click.Choice(list(FORMATS)), required=True)
@click.option("--latest", is_flag=True, help="Only the latest run.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path),
    default="-",
    help="Write here instead of to stdout.",
)
def command(selection: Selection, format_name: str, latest: bool, output: Path) -> None:
    """Write runs as a diagram, a graph or spans.

    \b
    mermaid  a flowchart of one run, or the flow graph of several
    gantt    a Mermaid timeline of the latest run
    graphml  the steps and edges of every run, for Gephi, yEd or NetworkX
    edges    an edge list with numeric features: a line of JSON for each run
    otlp     OTLP JSON, a line for each run
    jaeger   JSON for the upload tab of Jaeger's UI
    """
    selection.refuse_to_spoil(output)
    runs = iter([selection.latest()]) if latest else selection.runs()
    write_whole(output, FORMATS[format_name](runs))
