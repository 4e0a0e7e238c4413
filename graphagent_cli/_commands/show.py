"""``graphagent show``"""

import click

from .._sources import Selection, reads_runs
from .._terminal import console, json_option, print_json


@click.command("show")
@reads_runs
@click.option("--all", "everything", is_flag=True, help="Leave out no step, log or attribute.")
@json_option
def command(selection: Selection, everything: bool, as_json: bool) -> None:
    """Draw a run as a waterfall: the latest, unless one is chosen.

    A step's slack is how much longer it could have taken without delaying the run.
    """
    from .._show.findings import Findings
    from .._show.page import page

    findings = Findings(selection.latest())
    if as_json:
        print_json(findings.as_json())
        return
    terminal = console()
    for line in page(findings, terminal.width, everything):
        click.echo(line, color=terminal.color_system is not None and not terminal.no_color)
