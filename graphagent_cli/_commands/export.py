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
from .._redact import redact_option
from .._sources import reads_runs, refuse_to_spoil
from .._terminal import printable

if TYPE_CHECKING:
    from graphagent_trace import Run
    from graphagent_trace._model import Redact
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store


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


def _examples(runs: Iterator[Run], format_name: str, score: str | None) -> Iterable[str]:
    import msgspec

    from graphagent_trace._content import ExampleMaker

    maker = ExampleMaker(format_name, score)
    for example in maker.examples(runs):
        yield msgspec.json.encode(example).decode() + "\n"
    if not maker.count:
        raise ValueError(maker.summary())
    click.echo(printable(maker.summary()), err=True)


EXAMPLES = ("openai-chat", "openai-pairs", "trl-chat", "trl-pairs", "trl-labelled")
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
@click.option("--format", "format_name", type=click.Choice([*FORMATS, *EXAMPLES]), required=True)
@click.option("--score", metavar="NAME", help="The score that tells good examples from bad.")
@redact_option
@click.option("--latest", is_flag=True, help="Only the latest run.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path),
    default="-",
    help="Write here instead of to stdout.",
)
def command(
    store: Store,
    query: Query,
    format_name: str,
    score: str | None,
    redact: Redact | None,
    latest: bool,
    output: Path,
) -> None:
    """Write runs as a diagram, a graph, spans, or examples for fine-tuning.

    \b
    mermaid       a flowchart of one run, or the flow graph of several
    gantt         a Mermaid timeline of the latest run
    graphml       the steps and edges of every run, for Gephi, yEd or NetworkX
    edges         an edge list with numeric features: a line of JSON for each run
    otlp          OTLP JSON, a line for each run
    jaeger        JSON for the upload tab of Jaeger's UI
    openai-chat   a line for each conversation; with --score, only the good ones
    openai-pairs  a better and a worse answer to one prompt, by --score
    trl-chat      conversations for TRL's SFTTrainer; with --score, only the good ones
    trl-pairs     pairs for TRL's DPOTrainer, by --score
    trl-labelled  answers labelled good or bad for TRL's KTOTrainer, by --score
    """
    from graphagent_trace._model import Redactor

    if score is not None and format_name not in EXAMPLES:
        raise click.UsageError(
            f"--score is for {', '.join(EXAMPLES)}; to choose runs by a score, use --where"
        )
    if score is None and format_name in EXAMPLES and not format_name.endswith("-chat"):
        raise click.UsageError(f"{format_name} needs --score NAME, to tell good answers from bad")
    refuse_to_spoil(store, output)
    if format_name in EXAMPLES:
        query = query.without_replays()
    runs = map(Redactor(redact).run, [store.latest(query)] if latest else store.matching(query))
    parts = (
        _examples(runs, format_name, score)
        if format_name in EXAMPLES
        else FORMATS[format_name](runs)
    )
    write_whole(output, parts)
