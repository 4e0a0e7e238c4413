"""The SOURCE arguments and the filters that every reading command shares."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ._terminal import printable, progress, progress_bar

if TYPE_CHECKING:
    from graphagent_trace import Run, Stats
    from graphagent_trace._analysis.summary import RunSummary
    from graphagent_trace._analysis.usage.prices import Prices
    from graphagent_trace._query.fields import Condition
    from graphagent_trace._query.filters import Query, Sieve
    from graphagent_trace._query.groups import RunGroup
    from graphagent_trace._store.index import Catalog

Command = Callable[..., None]
T = TypeVar("T")

DEFAULT_SOURCE = ".graphagent"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class Selection:
    """Which runs a command was asked about. Its answers raise ValueError if there is none.

    Attributes:
        prices: Those of ``--prices``, or None for the usual ones.
    """

    sources: tuple[str, ...]
    query: Query
    prices: Prices | None = None

    def accepts(self, run: Run) -> bool:
        return self._sieve.accepts(self.priced(run))

    def priced(self, run: Run) -> Run:
        from msgspec import structs

        return run if self.prices is None else structs.replace(run, prices=self.prices)

    def runs(self) -> Iterator[Run]:
        """Streams the runs, in no promised order."""
        if self._narrows:
            with self.index() as index:
                if index is not None and index.is_narrow(self.query):
                    yield from self._from_index(index, index.runs(self.query))
                    return
        yield from self._scan()

    def latest(self) -> Run:
        def from_index(index: Catalog) -> list[Run]:
            runs = (index.run(last.run) for last in index.summaries(self.query, limit=1))
            return [run for run in runs if run is not None]

        def from_runs(runs: Iterator[Run]) -> list[Run]:
            return [max(runs, key=lambda run: (run.root.start_ns, run.id, len(run.steps)))]

        return self._answer(from_index, from_runs)[0]

    def summaries(self, sort: str | None = None, most: int | None = None) -> list[RunSummary]:
        """The largest in ``sort`` first, and then the latest."""
        from graphagent_trace._query.fields import ATTRIBUTE, values_of
        from graphagent_trace._query.filters import largest_first, valued_summary

        runs = self._answer(
            lambda index: index.summaries(self.query, sort, limit=most),
            lambda runs: largest_first((valued_summary(r, sort) for r in runs), most),
            sort,
        )
        if sort is not None and (sort.startswith(ATTRIBUTE) or not values_of(sort, runs[0])):
            self._require_field(sort)
        return runs

    def groups(self, field: str) -> list[RunGroup]:
        from graphagent_trace._query.filters import valued_summary
        from graphagent_trace._query.groups import run_groups

        groups = self._answer(
            lambda index: index.groups(self.query, field),
            lambda runs: run_groups((valued_summary(r, field) for r in runs), field),
            field,
        )
        if all(group.value is None for group in groups):
            self._require_field(field)
        return groups

    def stats(self) -> Stats:
        from graphagent_trace._analysis.stats import stats

        if not self._narrows:  # one scan is quicker than building an index
            return stats(self._scan())
        return self._answer(
            lambda index: [found for found in [index.stats(self.query)] if found.runs],
            lambda runs: [stats(runs)],
        )[0]

    @contextmanager
    def index(self) -> Iterator[Catalog | None]:
        """The index beside the journal, up to date; None where the sources are to be scanned."""
        import sqlite3

        from graphagent_trace._store.index import Catalog, journal_folder

        with ExitStack() as stack:
            index = None
            # The index holds costs at the usual prices.
            if self.prices is None and (folder := journal_folder(self.sources)):
                try:
                    index = stack.enter_context(Catalog([folder], folder))
                    with progress_bar("Indexing") as advance:
                        index.refresh(advance, only_for=self.query)
                except (OSError, sqlite3.Error):  # read-only, full, or being built by another
                    index = None
            yield index

    def refuse_to_spoil(self, output: Path) -> None:
        """Raises ValueError if writing ``output`` would change what the sources hold."""
        is_trace = output.suffix.lower() in (".json", ".jsonl", ".ndjson", ".csv", ".gz")
        for source in map(Path, self.sources):
            if output.is_file() and output.samefile(source):
                raise ValueError(f"{output}: is being read as a source; write to another file")
            # Even a new file there would be read from then on.
            if is_trace and source.resolve() in output.resolve().parents:
                raise ValueError(f"{output}: would be read as part of {source}; write outside it")

    @functools.cached_property
    def _sieve(self) -> Sieve:
        from graphagent_trace._query.filters import Sieve

        return Sieve(self.query)

    @property
    def _narrows(self) -> bool:
        """Whether the index could spare the reading of some runs."""
        return self.query.without_steps() != type(self.query)()

    def _require_field(self, field: str) -> None:
        """Raises ValueError, with the nearest ones, for a tag, score or attribute that none has."""
        from graphagent_trace._query.fields import PREFIXES, Condition
        from graphagent_trace._query.filters import Query

        if field.startswith(PREFIXES):
            next(replace(self, query=Query((Condition(field, "!=", "\0"),))).runs())

    def _answer(
        self,
        from_index: Callable[[Catalog], list[T]],
        from_runs: Callable[[Iterator[Run]], list[T]],
        field: str | None = None,
    ) -> list[T]:
        """From the index if there is one, and it holds all that the query and the field need."""
        import sqlite3

        from graphagent_trace._query.fields import ATTRIBUTE

        if self.query.needs_steps or (field or "").startswith(ATTRIBUTE):
            return from_runs(self.runs())
        with suppress(sqlite3.Error), self.index() as index:
            if index is not None:
                return list(self._from_index(index, from_index(index)))
        return from_runs(self._scan())

    def _from_index(self, index: Catalog, answers: Iterable[T]) -> Iterator[T]:
        """Passes them on, with the warnings and the error that a scan would give."""
        from graphagent_trace._readers.files import warn_skipped

        for text in index.warnings():
            warn_skipped(text)
        found = False
        for answer in answers:
            found = True
            yield answer
        if not found:
            if not index.is_whole:
                raise ValueError(f"{self.sources[0]}: none of the runs matches the filters")
            raise self._no_runs(index.count(), index.hints(self.query))

    def _scan(self) -> Iterator[Run]:
        from graphagent_trace._query.filters import Sieve
        from graphagent_trace._store.load import runs_to_search

        for source in self.sources:
            if not Path(source).exists():
                raise ValueError(f"{source}: No such file or directory{_advice(source)}")
        sieve, found = Sieve(self.query), False
        runs = map(self.priced, runs_to_search(self.sources, self.query.search))
        for run in filter(sieve.accepts, progress(runs, "Reading runs")):
            found = True
            yield run
        if not found:
            raise self._no_runs(sieve.seen, sieve.hints())

    def _no_runs(self, total: int, hints: list[str]) -> ValueError:
        causes = [f"none of the {total:,} runs matches the filters", *hints]
        cause = "; ".join(causes) if total else "holds no runs"
        return ValueError(f"{', '.join(self.sources)}: {cause}")


def _advice(missing: str) -> str:
    if missing == DEFAULT_SOURCE:
        return "; record runs with `graphagent run SCRIPT`, or name a SOURCE"
    return "" if "/" in missing or "." in missing else "; to choose a trace, use --trace-id"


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
    from graphagent_trace._query.fields import Condition

    return Condition.parse(text)


def _parse_tag(text: str) -> Condition:
    from graphagent_trace._query.fields import TAG, Condition

    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"{text!r} is not KEY=VALUE")
    return Condition(TAG + key, "=", value)


def _parse_field(text: str) -> str:
    from graphagent_trace._query.fields import checked_field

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


def filters(command: Command) -> Command:
    """Adds the filter options, and passes the command one ``selection`` in their place."""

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
        help="Only runs that meet this, such as 'cost>0.1'. Repeatable. FIELD is name, duration, "
        "tokens, cost, failed, node, model, error, hour, day, tag.KEY, score.NAME or "
        "attribute.KEY.",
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
    @click.option(
        "--prices",
        metavar="FILE",
        help="TOML with a table for each model: input, output, cache_read and cache_write, in "
        "dollars a million tokens.",
    )
    @functools.wraps(command)
    def with_selection(sources: tuple[str, ...] = (), **options: Any) -> None:
        from graphagent_trace._analysis.usage.prices import Prices
        from graphagent_trace._query.filters import Query

        take = options.pop
        failed = [_parse_condition("failed=true")] if take("failed") else []
        where = (*take("tags"), *failed, *take("where"))
        search, ids = take("search") or None, (take("trace_id"), take("run_id"))
        query = Query(where, search, *ids, take("since"), take("until"))
        prices = None if (path := take("prices")) is None else Prices(path)
        command(selection=Selection(sources or (DEFAULT_SOURCE,), query, prices), **options)

    return with_selection


def reads_runs(command: Command) -> Command:
    """`filters`, and the SOURCE arguments."""
    return click.argument("sources", nargs=-1, metavar="[SOURCE]...")(filters(command))
