"""``graphagent run``"""

from pathlib import Path
from typing import Any

import click

from .._defaults import DEFAULT_SOURCE, default_journal
from .._terminal import printable


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--journal",
    metavar="WHERE",
    type=click.Path(file_okay=False),
    default=default_journal,
    show_default=DEFAULT_SOURCE,
    help="The folder to record in, or a ClickHouse URL.",
)
@click.option("--otlp", metavar="URL", help="Also send spans to this OpenTelemetry collector.")
@click.option("--track-keys", is_flag=True, help="Record the keys that steps use, for `races`.")
@click.option("--content", is_flag=True, help="Record prompts, tool calls and state values too.")
@click.option("--no-runtime", is_flag=True, help="Leave asyncio and threading untouched.")
@click.option(
    "--propagate",
    metavar="HOST",
    multiple=True,
    callback=lambda _context, _option, hosts: _hosts(hosts),
    help="Send `traceparent` to this host in place of loopback, or with `none` to no host.",
)
@click.option(
    "--tag",
    "tags",
    metavar="KEY=VALUE",
    multiple=True,
    callback=lambda _context, _option, pairs: _tags(pairs),
    help="Give every run this tag, unless its State has one of that name.",
)
@click.option("--subprocesses", is_flag=True, help="Trace the Python programs that it starts too.")
@click.option("--max-bytes", metavar="N", type=int, help="Keep the journal within this size.")
@click.option("--keep-days", metavar="N", type=float, help="Remove runs that are older than this.")
@click.option("--redact", metavar="MODULE:FUNCTION", help="Pass all free text through this first.")
@click.option(
    "-m", "is_module", is_flag=True, help="SCRIPT is a module's name, as for `python -m`."
)
@click.argument("script", type=click.Path(allow_dash=True))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    script: str, args: tuple[str, ...], is_module: bool, no_runtime: bool, **options: Any
) -> None:
    """Trace a Python program, unchanged.

    It runs as under `python SCRIPT ARGS...` or `python -m MODULE ARGS...`, and a summary follows
    on stderr. Everything after SCRIPT is the script's own.
    """
    from .._launch.handover import launch
    from .._launch.settings import Settings

    if not is_module and script != "-" and not Path(script).exists():
        advice = f"To run a module, such as a server: graphagent run -m {script}"
        raise click.UsageError(printable(f"{script!r} does not exist. {advice}"))
    folders = [Path.cwd()] if is_module else [Path(script).absolute().parent, Path.cwd()]
    settings = Settings(runtime=not no_runtime, import_folders=list(map(str, folders)), **options)
    try:
        # A bad option must stop us before the program starts. No others are worth the imports.
        limits = settings.max_bytes, settings.keep_days
        if ":/" in settings.journal or (settings.otlp, *limits) != (None, None, None):
            settings.destinations()
    except (ValueError, ImportError) as error:
        raise click.UsageError(printable(str(error))) from None
    launch(["-m", script, *args] if is_module else [script, *args], settings)


def _tags(pairs: tuple[str, ...]) -> dict[str, str]:
    if bad := [pair for pair in pairs if "=" not in pair or pair.startswith("=")]:
        raise click.BadParameter(printable(f"give KEY=VALUE, such as version=2, not {bad[0]!r}"))
    return dict(pair.split("=", 1) for pair in pairs)


def _hosts(given: tuple[str, ...]) -> list[str] | None:
    if bad := [host for host in given if not host or "/" in host]:
        raise click.BadParameter(printable(f"give a host, such as billing:8080, not {bad[0]!r}"))
    return [host for host in given if host != "none"] if given else None
