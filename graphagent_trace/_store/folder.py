"""The store that keeps an index of its files, and scans them where that is quicker or must do."""

from __future__ import annotations

import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from .._analysis.summary import RunSummary
from .._journal.erasure import Erasure
from .._journal.reading import is_journal
from .._journal.received import holds_received, is_received
from .._model.index import FlowEdge
from .._model.run import Run
from .._query.fields import ATTRIBUTE, FIELD_NAMES, Value, text_of
from .._query.filters import EVERY_RUN, Query
from .._query.groups import RunGroup, merged_groups
from .._query.hints import hints_for
from .._readers.files import is_trace_name, open_trace_file, warn_skipped
from .index import Index
from .index_reads import Rows, stored_fields, stored_values
from .index_tables import is_built
from .load import read_runs
from .sample import SAMPLE_RUNS, SAMPLE_STEPS, Sample, sample_of
from .scanned import ScannedFiles
from .search import BackgroundSearch
from .store import Progress, StoreError, StoreOptions, ignore

if TYPE_CHECKING:
    from .._analysis.stats import Stats

T = TypeVar("T")

MOST_SEARCHES = 3
_FEW_RUNS = 200
_FEW_SHARE = 0.05


def journal_folder(sources: Sequence[Path], *, may_be_empty: bool = False) -> Path | None:
    """The folder in which an index of these sources belongs: their only one, if it has journals."""
    if len(sources) != 1 or not (folder := sources[0]).is_dir():
        return None
    paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
    if not paths:
        return folder if may_be_empty else None
    paths = [path for path in paths if is_trace_name(path.name)]
    if any(path.name.startswith("received-") and not is_received(path) for path in paths):
        return None  # compressed, so that a trace's lines cannot be fetched singly
    for path in paths:
        if ".jsonl" in path.name and path.is_file():
            with suppress(OSError, ValueError), open_trace_file(path, False, ignore) as file:
                if is_journal(file.head) or holds_received(file):
                    return folder
    return None


class IndexedFolder(ScannedFiles):
    """The files stay the truth: the answers are those of a scan.

    A command brings the index up to date when it first needs it, and scans if the index is busy
    or cannot be written. A live store never scans for an answer, and makes do with a temporary
    index.

    Args:
        folder: Where to keep the index. Without one it is temporary.
    """

    def __init__(self, paths: Sequence[Path], folder: Path | None, options: StoreOptions) -> None:
        super().__init__(paths, options)
        self._folder = folder
        self._index: Index | None = None
        self._is_usable, self._is_fresh = True, False
        self._versions_before = 0
        self._warned: set[str] = set()
        self._searches: dict[tuple[Query, int], BackgroundSearch] = {}
        self._lock = threading.RLock()

    @property
    def version(self) -> int:
        return self._versions_before + (index.version if (index := self._index) else 0)

    def close(self) -> None:
        with self._lock:
            while self._searches:
                self._searches.popitem()[1].stop()
            if self._index is not None:
                self._index.close()
                self._index = None

    def refresh(self, progress: Progress = ignore) -> None:
        self._changed()
        if not self.options.live:
            return
        with self._own_errors():
            try:
                self._opened().update(progress)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_READONLY) and self._folder:
                    self._move_index_out()
                    self.refresh(progress)
                elif code != sqlite3.SQLITE_BUSY:  # or else a command is doing the same
                    raise

    def erase(self, erasure: Erasure) -> None:
        with self._lock:
            self._versions_before = self.version + 1
            self.close()  # since the index is removed too
            super().erase(erasure)

    def _changed(self) -> None:
        super()._changed()
        self._is_fresh = False

    def _candidates(self, query: Query) -> Iterator[Run]:
        def few_runs(index: Index) -> Iterator[Run] | None:
            return index.read(query) if _are_few(index, index.count(query)) else None

        # Without a filter that the index can apply, building it would spare no reading.
        narrows = replace(query.without_steps(), replays=True) != EVERY_RUN
        runs = self._from_index(few_runs, query) if narrows else None
        with self._own_errors():
            yield from runs or super()._candidates(query)

    def latest(self, query: Query) -> Run:
        for narrowed in replace(query, outermost=True), query:
            for last in self._answer(narrowed, lambda rows: rows.page(None, True, 0, 1)) or ():
                if run := self.run(last.run):
                    return run
        return super().latest(query)

    def sample(
        self, query: Query, most_runs: int = SAMPLE_RUNS, most_steps: int = SAMPLE_STEPS
    ) -> Sample:
        def draw(rows: Rows) -> tuple[list[int], int]:
            return sample_of(rows.select("run, size, id"), most_runs, most_steps)

        drawn = (
            self._answer(query.without_replays(), draw) if self._is_worth_asking(query) else None
        )
        if drawn is None:
            return super().sample(query, most_runs, most_steps)
        with self._own_errors():
            return Sample.of(map(self.priced, self._opened().read(EVERY_RUN, drawn[0])), drawn[1])

    def flows(self, query: Query = EVERY_RUN) -> Counter[str]:
        found = self._answer(query, Rows.flows, "flows")
        return super().flows(query) if found is None else found.copy()

    def summaries(
        self,
        query: Query = EVERY_RUN,
        sort: str | None = None,
        *,
        descending: bool = True,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[RunSummary]:
        if not _is_attribute(sort):
            found = self._answer(query, lambda rows: rows.page(sort, descending, offset, limit))
            if found is not None:
                return found
        return super().summaries(query, sort, descending=descending, offset=offset, limit=limit)

    def groups(self, query: Query, field: str, trend: str | None = None) -> list[RunGroup]:
        def group(rows: Rows) -> list[RunGroup]:
            return merged_groups(rows.alike_runs(field, trend), field, trend)

        if not _is_attribute(field):
            found = self._answer(query.without_replays(field), group, ("groups", field, trend))
            if found is not None:
                return found.copy()
        return super().groups(query, field, trend)

    def stats(self, query: Query = EVERY_RUN) -> Stats:
        from .._analysis.stats import stats_of_columns  # which imports NumPy

        def add_up(rows: Rows) -> Stats:
            return stats_of_columns(rows.figures())

        asks = self._is_worth_asking(query)
        found = self._answer(query.without_replays(), add_up, "stats") if asks else None
        return found or super().stats(query)

    def edges(self, query: Query = EVERY_RUN) -> Counter[FlowEdge]:
        found = self._answer(query.without_replays(), Rows.edges, "edges")
        return super().edges(query) if found is None else found.copy()

    def is_searching(self, query: Query) -> bool:
        if not (self.options.live and query.needs_steps):
            return False
        return bool(self._from_index(lambda index: self._search(index, query)[1]))

    def fields(self) -> list[str]:
        found = self._from_index(lambda index: index.ask(stored_fields, "fields"))
        return super().fields() if found is None else [*FIELD_NAMES, *found]

    def _values(self, field: str) -> Iterable[Value]:
        if _is_attribute(field) and not self.options.live:
            return super()._values(field)
        found = self._from_index(lambda index: index.ask(partial(stored_values, field=field)))
        return super()._values(field) if found is None else found

    def hints(self, query: Query) -> list[str]:
        def from_index(index: Index) -> list[str]:
            fields = index.ask(stored_fields, "fields")
            unmet = [
                each
                for each in query.where
                if (
                    each.field not in fields
                    if _is_attribute(each.field)
                    else not index.count(Query((each,)))
                )
            ]
            return index.ask(
                lambda db: hints_for(unmet, fields, lambda f: map(text_of, stored_values(db, f)))
            )

        found = self._from_index(from_index) if self._has_used_index() else None
        return super().hints(query) if found is None else found

    def warnings(self) -> list[str]:
        faults = [search.fault for search in list(self._searches.values()) if search.fault]
        return faults + (self._from_index(Index.warnings) or [])

    def _total(self, query: Query) -> int | None:
        if not self._has_used_index():
            return super()._total(query)
        return self._from_index(lambda index: index.count() if index.is_whole else None, query)

    def _is_worth_asking(self, query: Query) -> bool:
        """One scan of all the runs is quicker than building an index of them."""
        exists = self._folder is not None and is_built(self._folder)
        return self.options.live or exists or replace(query, replays=True) != EVERY_RUN

    def _has_used_index(self) -> bool:
        return self.options.live or (self._index is not None and self._is_usable)

    def _answer(
        self, query: Query, question: Callable[[Rows], T], name: Hashable = None
    ) -> T | None:
        """From the rows that match, or None if it takes a scan. ``name`` has it remembered."""
        if query.needs_steps and not self.options.live:
            return None

        def ask(index: Index) -> T:
            hits = self._search(index, query)[0] if query.needs_steps else None
            return index.ask(
                lambda db: question(Rows(db, query, hits)), name and (name, query, hits)
            )

        return self._from_index(ask, query)

    def _from_index(self, ask: Callable[[Index], T], query: Query = EVERY_RUN) -> T | None:
        """None if the index is not to be had: read-only, full, or being built by another."""
        if self.options.live:
            with self._own_errors():
                return ask(self._opened())
        try:
            return ask(self._updated(query)) if self._is_usable else None
        except (OSError, sqlite3.Error):
            self._is_usable = False
            return None

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"the index of {self.name}: {error}") from None

    def _updated(self, query: Query) -> Index:
        """For a command, which gets the warnings that a scan would give."""
        index = self._opened()
        if not self._is_fresh:
            with self.options.indexing() as progress:
                index.update(progress, only_for=query)
            self._is_fresh = index.is_whole
            for text in index.warnings():
                if text not in self._warned:
                    self._warned.add(text)
                    warn_skipped(text)
        return index

    def _opened(self) -> Index:
        with self._lock:
            if self._index is None:
                try:
                    self._index = Index(self.paths, self._folder, self.options.prices)
                except (OSError, sqlite3.Error):
                    if self._folder is None or not self.options.live:
                        raise
                    self._folder = None
                    return self._opened()
            return self._index

    def _move_index_out(self) -> None:
        with self._lock:
            self._versions_before = self.version + 1
            self.close()
            self._folder = None

    def _search(self, index: Index, query: Query) -> tuple[tuple[int, ...], bool]:
        """The rows that have been found so far, and whether more may be."""

        def read(rows: Mapping[str, int]) -> Iterator[Run]:
            if _are_few(index, len(rows)):
                return index.read(EVERY_RUN, list(rows.values()))
            return read_runs([path for path in self.paths if path.exists()], search=query.search)

        key = query.steps_alone(), index.builds
        with self._lock:
            search = self._searches.pop(key) if key in self._searches else BackgroundSearch(key[0])
            self._searches[key] = search  # last, as the most recently used
            if len(self._searches) > MOST_SEARCHES:
                self._searches.pop(next(iter(self._searches))).stop()
        others = query.without_steps()
        rows = index.ask(lambda db: dict(Rows(db, others).select("run, id")), ("rows", others))
        return search.hits(rows, read)


def _is_attribute(field: str | None) -> bool:
    """The index holds no attribute's values."""
    return field is not None and field.startswith(ATTRIBUTE)


def _are_few(index: Index, runs: int) -> bool:
    """Whether it is quicker to fetch each of so many runs than to read them all."""
    return runs <= _FEW_RUNS or runs <= _FEW_SHARE * index.count()
