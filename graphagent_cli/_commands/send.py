"""`graphagent send`: stored runs to a collector, or to Jaeger."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from .._redact import redact_option
from .._sources import reads_runs
from .._terminal import printable
from .._words import counted

if TYPE_CHECKING:
    from graphagent_trace._query.filters import Query
    from graphagent_trace._store.store import Store


@click.command()
@reads_runs
@click.option(
    "--otlp",
    "endpoint",
    metavar="URL",
    required=True,
    help="The collector, such as http://localhost:4318.",
)
@click.option(
    "--protocol",
    type=click.Choice(["http/protobuf", "http/json", "grpc"], case_sensitive=False),
    help="By default, OTEL_EXPORTER_OTLP_PROTOCOL or http/protobuf.",
)
@click.option("--service-name", metavar="NAME", help="For steps that name no service.")
@redact_option
def command(
    store: Store,
    query: Query,
    endpoint: str,
    protocol: str | None,
    service_name: str | None,
    redact: Callable[[str], str] | None,
) -> None:
    """Send runs to Jaeger or any OTLP collector. Exits 1 unless all of them arrive."""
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
