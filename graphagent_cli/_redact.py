"""The option ``--redact``, of the commands that pass runs on."""

import pkgutil
import sys
from collections.abc import Callable
from inspect import iscoroutinefunction
from pathlib import Path

import click

from ._terminal import printable


def _imported(_context: object, _option: object, name: str | None) -> Callable[[str], str] | None:
    if name is None:
        return None
    sys.path.insert(0, here := str(Path.cwd()))
    try:
        redact: Callable[[str], str] = pkgutil.resolve_name(name)
    except Exception as error:  # the module is the user's, and may raise anything
        raise click.BadParameter(printable(f"{name}: {type(error).__name__}: {error}")) from None
    finally:
        sys.path.remove(here)
    if not callable(redact) or iscoroutinefunction(redact):
        raise click.BadParameter(printable(f"{name} is not a plain function from text to text"))
    return redact


redact_option = click.option(
    "--redact",
    metavar="MODULE:FUNCTION",
    callback=_imported,
    help="A function from text to text that rewrites content, errors, logs, attributes and tags.",
)
