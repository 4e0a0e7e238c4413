"""graphagent report"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._redact import redact_option
from .._sources import reads_runs
from .._terminal import printable

if TYPE_CHECKING:
    from graphagent_trace._model import Redact
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store


@click.command()
@reads_runs
@click.option(
    "-o",
    "--output",
    metavar="FILE.html",
    type=click.Path(path_type=Path),
    default="report.html",
    show_default=True,
    help="The file to write, or to replace.",
)
@redact_option
def command(store: Store, query: Query, output: Path, redact: Redact | None) -> None:
    """Write one HTML file to explore the runs in, offline.

    Give filters here: the file itself only sorts and narrows its list.
    """
    from graphagent_exporters import write_report
    from graphagent_trace._model import Redactor

    # Or `report -o traces.json`, with the report's name forgotten, would replace the traces.
    if output.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{str(output)!r} does not end in .html", param_hint="'-o'")
    runs = store.matching(query.without_replays())
    write_report(runs if redact is None else map(Redactor(redact).run, runs), output)
    click.echo(f"Wrote {printable(str(output))} ({output.stat().st_size / 1e6:.2f} MB)")
