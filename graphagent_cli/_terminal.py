"""What every command prints with."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import click

from graphagent_trace._model import format_duration
from graphagent_trace._model import printable as printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

T = TypeVar("T")

_LONG_WORK_BYTES = 2**20

duration = format_duration

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")


def console(*, stderr: bool = False) -> Console:
    """A console on which brackets and colons are text. Style with ``rich.text.Text``."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(*headings: str, title: str | None = None) -> Table:
    """A plain table. A heading that starts with ``>`` is that of a right-aligned column."""
    from rich.table import Table

    plain = Table(title=title, title_justify="left", title_style="bold", box=None, pad_edge=False)
    for heading in headings:
        if heading.startswith(">"):
            plain.add_column(heading[1:], justify="right", no_wrap=True)
        else:
            plain.add_column(heading, overflow="fold")
    return plain


def print_lines(lines: Iterable[str]) -> None:
    """Lines that click has styled. They keep their colours where the terminal has any."""
    terminal = console()
    for line in lines:
        click.echo(line, color=terminal.color_system is not None and not terminal.no_color)


def print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_json_list(items: Iterable[object]) -> None:
    """What `print_json` prints of their list, without holding them all."""
    import msgspec

    rest, opening = iter(items), b"[\n"
    while some := list(islice(rest, 1000)):
        click.echo(opening + msgspec.json.format(msgspec.json.encode(some))[2:-2], nl=False)
        opening = b",\n"
    click.echo(b"[]" if opening == b"[\n" else b"\n]")


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Count items on stderr as they pass, if that is a terminal. With a total, it has a bar."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description} {task.completed:,.0f}")
    with Progress(
        *columns,
        *([] if total is None else [TextColumn(f"of {total:,}"), BarColumn()]),
        TimeElapsedColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        yield from display.track(items, total, description=label)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of the bytes done and due. Only long work draws, and only on a terminal."""
    with ExitStack() as stack:
        update: Callable[..., None] | None = None
        is_terminal = sys.stderr.isatty()

        def advance(done: int, total: int) -> None:
            nonlocal update
            if update is None and is_terminal and total >= _LONG_WORK_BYTES:
                from rich.progress import Progress

                bar = Progress(console=console(stderr=True), transient=True, redirect_stdout=False)
                update = partial(stack.enter_context(bar).update, bar.add_task(label, total=total))
            if update is not None:
                update(completed=done)

        yield advance
