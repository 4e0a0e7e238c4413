"""`graphagent send`: stored runs to a collector, to Jaeger, or to another journal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from .._redact import redact_option
from .._sources import reads_runs, store_of
from .._terminal import printable
from .._words import counted

if TYPE_CHECKING:
    from graphagent_trace import Run
    from graphagent_trace._journal import Score
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store


@click.command()
@reads_runs
@click.option(
    "--otlp",
    "endpoint",
    metavar="URL",
    help="The collector, such as http://localhost:4318.",
)
@click.option(
    "--protocol",
    type=click.Choice(["http/protobuf", "http/json", "grpc"], case_sensitive=False),
    help="By default, OTEL_EXPORTER_OTLP_PROTOCOL or http/protobuf.",
)
@click.option("--service-name", metavar="NAME", help="For steps that name no service.")
@click.option("--journal", metavar="WHERE", help="Copy the runs and their scores to this journal.")
@redact_option
def command(
    store: Store,
    query: Query,
    endpoint: str | None,
    protocol: str | None,
    service_name: str | None,
    journal: str | None,
    redact: Callable[[str], str] | None,
) -> None:
    """Send runs to an OTLP collector or a journal. Exits 1 unless all of them arrive."""
    if (endpoint is None) == (journal is None):
        raise click.UsageError("give either --otlp URL or --journal WHERE")
    if journal is not None:
        if protocol is not None or service_name is not None:
            raise click.UsageError("--protocol and --service-name are for --otlp")
        _copy(store, query, store_of([journal]), redact)
        return
    from graphagent_exporters import OtlpExporter

    try:
        exporter = OtlpExporter(
            endpoint, protocol=protocol, service_name=service_name, redact=redact
        )
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    with exporter:
        steps = exporter.send(store.matching(query))
    click.echo(f"Sent {counted(steps, 'step')}.")


def _copy(store: Store, query: Query, target: Store, redact: Callable[[str], str] | None) -> None:
    from graphagent_trace._model import Redactor

    if target.paths and target.paths[0].is_file():
        raise ValueError(f"{target.name}: is a file; a journal is a folder")
    redactor, total = Redactor(redact), 0

    def copies() -> Iterator[tuple[Run, list[Score]]]:
        nonlocal total
        for run, scores in store.with_score_records(store.matching(query)):
            total += 1
            yield redactor.run(run), [score.rewritten(redactor.text) for score in scores]

    new = target.add_runs(copies())
    others = f"; it had {total - new:,} already" * (new < total)
    click.echo(printable(f"Copied {counted(new, 'run')} to {target.name}{others}."))
