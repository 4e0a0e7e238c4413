"""Answers questions about many runs at once, from an index of them in SQLite."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self, TypeVar

import msgspec

from .._analysis.summary import RunSummary
from .._journal.reading import is_journal
from .._journal.received import holds_received, is_received
from .._model.index import FlowEdge
from .._model.run import Run
from .._query.fields import ATTRIBUTE, FIELD_NAMES, Value, text_of, values_of
from .._query.filters import Query, Sieve, hints_for, largest_first, valued_summary
from .._query.groups import RunGroup, run_groups
from .._readers.files import is_trace_name, open_trace_file
from .index_places import Places, Unit, UnitReader, may_hold, runs_in_span_files
from .index_reads import Matching, order_by, storable, stored_fields, stored_values
from .index_tables import (
    FIGURE_COLUMNS,
    INDEX_NAME,
    SPANS,
    SUMMARY_COLUMNS,
    connect_index,
    decode_edges,
    is_damage,
    remove_index,
    stored_figures,
    stored_summary,
    transaction,
)
from .index_update import Progress, Updater
from .load import runs_to_search

if TYPE_CHECKING:
    from .._analysis.stats import Stats

T = TypeVar("T")

EVERY_RUN = Query()
_FEW_RUNS = 200
_FEW_SHARE = 0.05
_LARGE_BACKLOG_BYTES = 16 * 2**20


def journal_folder(sources: Sequence[str | os.PathLike[str]]) -> Path | None:
    """The folder in which an index of these sources belongs: their only one, if it has journals."""
    if len(sources) != 1 or not os.fspath(sources[0]) or not (folder := Path(sources[0])).is_dir():
        return None
    paths = [path for path in folder.iterdir() if is_trace_name(path.name)]
    if any(path.name.startswith("received-") and not is_received(path) for path in paths):
        return None  # compressed, so that a trace's lines cannot be fetched singly
    for path in paths:
        if ".jsonl" in path.name and path.is_file():
            with suppress(OSError, ValueError), open_trace_file(path, False, _ignore) as file:
                if is_journal(file.head) or holds_received(file):
                    return folder
    return None


def _ignore(*_: object) -> None:
    pass


class Catalog:
    """The runs in some sources, as of the last `refresh`. Any thread may call any method.

    A query with a search or an attribute needs whole runs, so it takes about as long as a scan.

    Args:
        folder: Where to keep the index, which must be the only source. Without one,
            the index is temporary.

    Raises:
        OSError, sqlite3.OperationalError: The index is busy, or cannot be written.

    Attributes:
        version: Changes whenever the answers may have.
        is_whole: False if the last `refresh` was for a look-up, and left files unread.
    """

    def __init__(
        self,
        sources: Iterable[str | os.PathLike[str]],
        folder: Path | None = None,
    ) -> None:
        self.version, self.is_whole = 0, True
        self._places = Places([Path(source) for source in sources], folder)
        self._cleanup = ExitStack()
        if folder is None:
            folder = Path(self._cleanup.enter_context(TemporaryDirectory(prefix="graphagent-")))
        self._path = folder / INDEX_NAME
        # Two connections, so that answers need not wait for an update.
        self._reading, self._writing = threading.RLock(), threading.RLock()
        self._data_version = 0
        self._searched: tuple[tuple[Query, int], list[str]] | None = None
        self._span_runs: tuple[object, list[Run]] = None, []
        try:
            self._connect()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            remove_index(self._path)
            self._connect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._writing, self._reading:
            self._db.close()
            self._writer.close()
            self._cleanup.close()

    def refresh(self, progress: Progress = _ignore, only_for: Query = EVERY_RUN) -> bool:
        """Takes in what the files have gained or lost, and says whether any answer may differ.

        If ``only_for`` names a trace or a run, journals that don't mention it may be left unread.
        """
        with self._writing:
            before = self.version
            try:
                self._update(progress, only_for)
            except Exception as error:
                if not is_damage(error):
                    raise
                self._rebuild(progress)
            return self.version != before

    def warnings(self) -> list[str]:
        """What was skipped in the files, as a scan would warn."""
        sql = "SELECT warnings FROM files WHERE length(warnings) > 2 ORDER BY path"
        return self._ask(
            lambda db: [w for (ws,) in db.execute(sql) for w in msgspec.json.decode(ws)]
        )

    def count(self, query: Query = EVERY_RUN) -> int:
        return self._ask_of(query, Matching.count)

    def summaries(
        self,
        query: Query = EVERY_RUN,
        sort: str | None = None,
        *,
        descending: bool = True,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[RunSummary]:
        """In order of a field, and then of their start. A missing value is the least."""
        order = order_by(sort)
        if order is None:
            runs = largest_first(self._valued(query, sort or ""), None)
            return (runs if descending else runs[::-1])[offset:][:limit]
        way = "DESC" if descending else "ASC"
        keys = dict.fromkeys((order[0], "start_ns", "run", "size"))
        rest = f"ORDER BY {', '.join(f'{key} {way}' for key in keys)} LIMIT ? OFFSET ?"
        page = *order[1], -1 if limit is None else limit, offset

        def read(rows: Matching) -> list[RunSummary]:
            sql = f"SELECT {SUMMARY_COLUMNS} FROM runs JOIN summaries USING (id) WHERE id = ?"
            ids = rows.select("id", None, rest, *page).fetchall()
            return [stored_summary(*row) for row_id in ids for row in self._db.execute(sql, row_id)]

        return self._ask_of(query, read)

    def groups(self, query: Query, field: str, trend: str | None = None) -> list[RunGroup]:
        """By a field, each with its own groups by ``trend``, which is ``"hour"`` or ``"day"``."""
        if field.startswith(ATTRIBUTE):
            return run_groups(self._valued(query, field), field, trend)
        return self._ask_of(query, lambda rows: run_groups(_with_values(rows, field), field, trend))

    def stats(self, query: Query = EVERY_RUN) -> Stats:
        """The same as `stats` of the runs that match."""
        from .._analysis.stats import stats_from  # which imports NumPy

        def add_up(rows: Matching) -> Stats:
            return stats_from(stored_figures(rows.select(FIGURE_COLUMNS, "figures")))

        return self._ask_of(query, add_up)

    def edges(self, query: Query = EVERY_RUN) -> Counter[FlowEdge]:
        """How often each edge of `flow_graph` was taken."""

        def add_up(rows: Matching) -> Counter[FlowEdge]:
            taken: Counter[FlowEdge] = Counter()
            for (edges,), runs in Counter(rows.select("edges", "edges")).items():
                for edge, count in decode_edges(edges):
                    taken[edge] += count * runs
            return taken

        return self._ask_of(query, add_up)

    def flows(self, query: Query = EVERY_RUN) -> Counter[str]:
        """How many runs have each name."""
        return self._ask_of(query, lambda rows: Counter(name for (name,) in rows.select("name")))

    def fields(self) -> list[str]:
        """The fixed fields, and those of the tags, scores and attributes that any run has."""
        return [*FIELD_NAMES, *self._ask(stored_fields)]

    def values(self, field: str, containing: str = "", limit: int = 20) -> list[str]:
        """Some values of a field that hold a text, in any case. An attribute gives none."""

        def find(db: sqlite3.Connection) -> list[str]:
            texts = map(text_of, stored_values(db, field))
            return list(islice((t for t in texts if containing.casefold() in t.casefold()), limit))

        return self._ask(find)

    def hints(self, query: Query) -> list[str]:
        """What may have been mistyped, in a query that matches nothing."""
        unmet = [each for each in query.without_steps().where if not self.count(Query((each,)))]
        if attributes := [each for each in query.where if each.field.startswith(ATTRIBUTE)]:
            fields = self.fields()
            unmet += [each for each in attributes if each.field not in fields]
        if not unmet:
            return []
        return self._ask(
            lambda db: hints_for(unmet, stored_fields(db), lambda f: stored_values(db, f))
        )

    def run(self, run_id: str) -> Run | None:
        """One run with its content and scores, even if it is still going."""
        copies = self._read(EVERY_RUN, [storable(run_id)])
        return max(copies, key=lambda run: len(run.steps), default=None)

    def is_narrow(self, query: Query) -> bool:
        """Whether so few runs can match that it is quicker to fetch each than to read them all."""
        count = self.count(query.without_steps())
        return count <= _FEW_RUNS or count <= _FEW_SHARE * self.count()

    def runs(self, query: Query = EVERY_RUN) -> Iterator[Run]:
        """The runs that match, each as soon as it is found, in no promised order."""
        if self.is_narrow(query):
            candidates = self._read(query)
        else:
            candidates = runs_to_search(self._places.existing_sources(), query.search)
        return filter(Sieve(query).accepts, candidates)

    def hits(self, query: Query) -> Iterator[RunSummary]:
        """The summaries of `runs`. Once they have all come, the query's other answers are quick."""
        asked, run_ids = (query, self.version), []
        for run in self.runs(query):
            run_ids.append(run.id)
            yield valued_summary(run, None)[0]
        self._searched = asked, run_ids

    def _connect(self) -> None:
        self._db = connect_index(self._path)
        self._writer = connect_index(self._path)

    def _update(self, progress: Progress, query: Query) -> None:
        if not self._path.exists():
            raise sqlite3.DatabaseError("the index was deleted")
        updater = Updater(self._writer, self._places)
        try:
            if unrelated := self._unrelated_files(updater, query):
                updater.update(progress, unrelated)
            # A partial run may go on in a file that does not mention its trace.
            found = self.summaries(query.ids_alone()) if unrelated else []
            self.is_whole = not unrelated or any(run.partial for run in found)
            if self.is_whole:
                updater.update(progress)
        finally:
            (seen,) = self._ask(lambda db: db.execute("PRAGMA data_version").fetchone())
            self.version += seen != self._data_version
            self._data_version = seen

    def _unrelated_files(self, updater: Updater, query: Query) -> list[Path]:
        if query.ids_alone() == EVERY_RUN:
            return []
        new = [change for change in updater.changes() if change.stamp and not change.known]
        if sum(change.new_bytes for change in new) < _LARGE_BACKLOG_BYTES:
            return []
        return [change.path for change in new if not may_hold(change.path, query)]

    def _rebuild(self, progress: Progress = _ignore) -> None:
        with self._writing, self._reading:
            self._db.close()
            self._writer.close()
            remove_index(self._path)
            self._connect()
            self.version += 1
            Updater(self._writer, self._places).update(progress)

    def _ask(self, question: Callable[[sqlite3.Connection], T]) -> T:
        """Answers from one state of the index, which is built again if it proves damaged."""
        try:
            with self._reading, transaction(self._db):
                return question(self._db)
        except Exception as error:
            # Damage that SQLite does not see gives values of the wrong type or size.
            if not (is_damage(error) or isinstance(error, TypeError | ValueError | IndexError)):
                raise
        self._rebuild()
        with self._reading, transaction(self._db):
            return question(self._db)

    def _ask_of(self, query: Query, question: Callable[[Matching], T]) -> T:
        run_ids = None
        if query.needs_steps:
            asked, run_ids = self._searched or (None, None)
            if asked != (query, self.version):
                run_ids = [run.run for run in self.hits(query)]
        return self._ask(lambda db: question(Matching(db, query, run_ids)))

    def _valued(self, query: Query, field: str) -> Iterable[tuple[RunSummary, Sequence[Value]]]:
        if field.startswith(ATTRIBUTE):
            return (valued_summary(run, field) for run in self.runs(query))
        return self._ask_of(query, lambda rows: list(_with_values(rows, field)))

    def _read(self, query: Query, run_ids: list[str] | None = None) -> Iterator[Run]:
        """The runs whose rows match, read back from the files."""

        def locate(db: sqlite3.Connection) -> list[tuple[Unit, int, RunSummary]]:
            columns = f"origin, unit, part, {SUMMARY_COLUMNS}"
            rows = (
                Matching(db, query, run_ids).select(columns, "summaries", "ORDER BY id").fetchall()
            )
            return [(self._places.unit(db, *r[:2]), r[2], stored_summary(*r[3:])) for r in rows]

        reader = UnitReader(_ignore, content=True)
        for unit, part, summary in self._ask(locate):
            runs = self._runs_in_span_files() if unit.origin == SPANS else reader.read(unit)
            if part < len(runs) and runs[part].id == summary.run:
                yield msgspec.structs.replace(runs[part], scores=summary.scores)

    def _runs_in_span_files(self) -> list[Run]:
        """These cannot be read singly, so they are kept in memory once one is needed."""
        sql = "SELECT path, stamp FROM files WHERE kind = ?"
        stamps = self._ask(lambda db: db.execute(sql, (SPANS,)).fetchall())
        if self._span_runs[0] != stamps:
            files = self._ask(self._places.span_files)
            self._span_runs = stamps, list(runs_in_span_files(files, _ignore))
        return self._span_runs[1]


def _with_values(rows: Matching, field: str) -> Iterator[tuple[RunSummary, Sequence[Value]]]:
    for row in rows.select(SUMMARY_COLUMNS, "summaries"):
        summary = stored_summary(*row)
        yield summary, values_of(field, summary)
