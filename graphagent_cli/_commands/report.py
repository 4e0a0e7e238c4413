"""graphagent report"""

from pathlib import Path

import click

from .._sources import Selection, reads_runs
from .._terminal import printable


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
def command(selection: Selection, output: Path) -> None:
    """Write one HTML file to explore the runs in, offline."""
    from graphagent_exporters._page.file.write import write_report

    # Or `report -o traces.json`, with the report's name forgotten, would replace the traces.
    if output.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{str(output)!r} does not end in .html", param_hint="'-o'")
    write_report(selection.runs(), output)
    click.echo(f"Wrote {printable(str(output))} ({output.stat().st_size / 1e6:.2f} MB)")
