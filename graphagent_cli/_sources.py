"""The SOURCE arguments and the filters that every reading command shares."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._defaults import default_journal
from ._terminal import printable, progress, progress_bar

if TYPE_CHECKING:
    from graphagent_trace._analysis import Prices
    from graphagent_trace._query import Condition
    from graphagent_trace._store import Store

Command = Callable[..., None]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def store_of(sources: Sequence[str], prices: Prices | None = None) -> Store:
    """A store that shows its progress, and is closed when the command ends."""
    from graphagent_trace._store import StoreOptions, open_store

    reading, indexing = partial(progress, label="Reading runs"), partial(progress_bar, "Indexing")
    store = open_store(sources, StoreOptions(prices, reading=reading, indexing=indexing))
    return click.get_current_context().with_resource(store)


def refuse_to_spoil(store: Store, output: Path) -> None:
    """Raises ValueError if writing ``output`` would change what the store holds."""
    is_trace = output.suffix.lower() in (".json", ".jsonl", ".ndjson", ".csv", ".gz")
    for source in store.paths:
        if output.is_file() and output.samefile(source):
            raise ValueError(f"{output}: is being read as a source; write to another file")
        # Even a new file there would be read from then on.
        if is_trace and source.resolve() in output.resolve().parents:
            raise ValueError(f"{output}: would be read as part of {source}; write outside it")


def _parsed_by(parse: Callable[[str], object]) -> Callable[..., object]:
    """An option's callback, which makes a ValueError a usage error."""

    def callback(context: click.Context, option: click.Parameter, given: Any) -> object:
        try:
            if option.multiple:
                return tuple(map(parse, given))
            return None if given is None else parse(given)
        except ValueError as error:
            raise click.BadParameter(printable(str(error))) from None

    return callback


def _parse_condition(text: str) -> Condition:
    from graphagent_trace._query import Condition

    return Condition.parse(text)


def _parse_tag(text: str) -> Condition:
    from graphagent_trace._query import TAG, Condition

    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"{text!r} is not KEY=VALUE")
    return Condition(TAG + key, "=", value)


def _parse_field(text: str) -> str:
    from graphagent_trace._query import checked_field

    return checked_field(text)


def _parse_time(text: str) -> int:
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            return time.time_ns() - int(float(age[1]) * _SECONDS[age[2]] * 1e9)
        return round(datetime.fromisoformat(text).timestamp() * 1e6) * 1000
    except (ValueError, OverflowError):
        expected = "an age such as 15m, 2h or 7d, or a time such as 2026-03-01T09:00"
        raise ValueError(f"{text!r} is not {expected}") from None


def field_option(name: str, help: str) -> Callable[[Command], Command]:
    """An option that takes one of ``--where``'s fields."""
    return click.option(name, metavar="FIELD", callback=_parsed_by(_parse_field), help=help)


prices_option = click.option(
    "--prices",
    metavar="FILE",
    help="TOML with a table for each model: input, output, cache_read and cache_write, in "
    "dollars a million tokens.",
)


def filters(command: Command) -> Command:
    """Adds the filter options, and gives the command a ``store`` and a ``query`` for them."""

    @click.option("--trace-id", metavar="ID", help="Only the runs of this trace.")
    @click.option("--run", "run_id", metavar="ID", help="Only the run whose id starts so.")
    @click.option(
        "--tag",
        "tags",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_parsed_by(_parse_tag),
        help="Only runs with this tag. Repeatable.",
    )
    @click.option("--failed", is_flag=True, help="Only runs that failed.")
    @click.option(
        "--where",
        metavar="'FIELD OP VALUE'",
        multiple=True,
        callback=_parsed_by(_parse_condition),
        help="Only runs that meet this, such as 'cost>0.1'. Repeatable. FIELD is one such "
        "as name, duration, cost, node, model, error, day, tag.KEY or score.NAME; a wrong one "
        "lists them all.",
    )
    @click.option(
        "--search",
        metavar="TEXT",
        help="Only runs with this text, in any case, in their content, logs or errors.",
    )
    @click.option(
        "--since",
        metavar="WHEN",
        callback=_parsed_by(_parse_time),
        help="Only runs since an age (15m, 2h, 7d) or an ISO time, local unless it says.",
    )
    @click.option(
        "--until",
        metavar="WHEN",
        callback=_parsed_by(_parse_time),
        help="Only runs that started before an age or an ISO time.",
    )
    @prices_option
    @wraps(command)
    def with_store(sources: tuple[str, ...] = (), **options: Any) -> None:
        from graphagent_trace._analysis import Prices
        from graphagent_trace._query import Query

        take = options.pop
        failed = [_parse_condition("failed=true")] if take("failed") else []
        where = (*take("tags"), *failed, *take("where"))
        search, ids = take("search") or None, (take("trace_id"), take("run_id"))
        query = Query(where, search, *ids, take("since"), take("until"))
        prices = None if (path := take("prices")) is None else Prices(path)
        command(store=store_of(sources or [default_journal()], prices), query=query, **options)

    return with_store


def reads_runs(command: Command) -> Command:
    """`filters`, and the SOURCE arguments."""
    return click.argument("sources", nargs=-1, metavar="[SOURCE]...")(filters(command))
