"""``graphagent run``"""

from pathlib import Path

import click

from .._sources import DEFAULT_SOURCE
from .._terminal import printable


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--journal",
    metavar="DIR",
    type=click.Path(file_okay=False),
    default=DEFAULT_SOURCE,
    show_default=True,
    help="The folder to record in.",
)
@click.option("--otlp", metavar="URL", help="Also send spans to this OpenTelemetry collector.")
@click.option("--track-keys", is_flag=True, help="Record the keys that steps use, for `races`.")
@click.argument("script", type=click.Path(allow_dash=True))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    journal: str, otlp: str | None, track_keys: bool, script: str, args: tuple[str, ...]
) -> None:
    """Trace an unmodified GraphAgent or PocketFlow program.

    It runs as under `python SCRIPT ARGS...`, and a summary follows on stderr. Everything after
    SCRIPT is the script's own.
    """
    from .._launch.handover import launch
    from .._launch.tracing import Settings

    if script != "-" and not Path(script).exists():
        advice = "SCRIPT is a Python file; in a server, subscribe a Journal instead"
        raise click.UsageError(printable(f"{script!r} does not exist. {advice}"))
    settings = Settings(journal, otlp, track_keys)
    try:
        settings.destinations()  # so that a bad option stops us before the program starts
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    launch([script, *args], settings)
