"""The command's entry point: finds a subcommand, and turns bad input into one line."""

import io
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from ._terminal import printable

# In the order of the help page. Each is the ``command`` of the module of its name.
COMMANDS = (
    "run",
    "list",
    "show",
    "stats",
    "advise",
    "what-if",
    "diff",
    "replay",
    "races",
    "score",
    "ui",
    "report",
    "export",
    "send",
    "forget",
    "dataset",
    "train",
    "anomalies",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"._commands.{cmd_name.replace('-', '_')}", __package__)
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # which may quote a URL that was given in a wrong place
            if "://" not in (message := error.format_message()):
                raise
            from graphagent_trace._schema import hide_credentials

            raise click.UsageError(hide_credentials(message), error.ctx) from None
        except BrokenPipeError:
            raise  # as after `| head`; click exits quietly
        except (OSError, ValueError, ImportError) as error:
            if ctx.invoked_subcommand == "run":
                raise
            raise click.ClickException(printable(_describe(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphagent")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Trace Python agents, and get answers from their traces."""
    if ctx.invoked_subcommand != "run":  # a traced program's warnings and streams stay its own
        ctx.with_resource(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def _show_warning(message: Warning | str, *_where: object, **_more: object) -> None:
    click.echo(f"Warning: {printable(str(message))}", err=True)
