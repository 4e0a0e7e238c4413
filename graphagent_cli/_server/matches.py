"""The runs that a filter matches: straight from the index, or as a search of whole runs goes."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from graphagent_exporters._page.overview import NamedEdge, named_edges
from graphagent_trace._analysis.figures import Figures, Shape, figures_of
from graphagent_trace._analysis.summary import RunSummary, summary_of
from graphagent_trace._analysis.timing.timeline import Timeline
from graphagent_trace._query.fields import Condition, values_of
from graphagent_trace._query.filters import Query, largest_first
from graphagent_trace._query.groups import RunGroup, run_groups
from graphagent_trace._store.index import Catalog

if TYPE_CHECKING:
    from graphagent_trace import Stats

MAX_HITS = 20_000
_FIRST_HITS_SECONDS = 0.15
# A run that began up to this long before the latest one may still have been on its way.
_LATE_NS = 120 * 10**9


class Indexed(NamedTuple):
    """The matches of a query that the index can answer alone."""

    catalog: Catalog
    query: Query
    is_searching: bool = False
    notes: tuple[str, ...] = ()

    def of_flow(self, name: str) -> Indexed:
        where = *self.query.where, Condition("name", "=", f'"{name}"')
        return self._replace(query=replace(self.query, where=where))

    def flows(self) -> Counter[str]:
        return self.catalog.flows(self.query)

    def summaries(
        self, limit: int, sort: str | None = None, descending: bool = True, offset: int = 0
    ) -> list[RunSummary]:
        return self.catalog.summaries(
            self.query, sort, descending=descending, offset=offset, limit=limit
        )

    def stats(self) -> Stats:
        return self.catalog.stats(self.query)

    def edges(self) -> Counter[NamedEdge]:
        return self.catalog.edges(self.query)

    def groups(self, field: str, trend: str | None) -> list[RunGroup]:
        return self.catalog.groups(self.query, field, trend)


class _Hit(NamedTuple):
    summary: RunSummary
    figures: tuple[Shape, Figures]
    edges: Counter[NamedEdge]


class Found(NamedTuple):
    """What a search has found so far. It answers as `Indexed` does."""

    hits: list[_Hit]
    is_searching: bool
    notes: tuple[str, ...]

    def of_flow(self, name: str) -> Found:
        return self._replace(hits=[hit for hit in self.hits if hit.summary.name == name])

    def flows(self) -> Counter[str]:
        return Counter(hit.summary.name for hit in self.hits)

    def summaries(
        self, limit: int, sort: str | None = None, descending: bool = True, offset: int = 0
    ) -> list[RunSummary]:
        valued = ((run, values_of(sort, run) if sort else []) for run, _, _ in self.hits)
        runs = largest_first(valued, None)
        return (runs if descending else runs[::-1])[offset : offset + limit]

    def stats(self) -> Stats:
        from graphagent_trace._analysis.stats import stats_from

        return stats_from(hit.figures for hit in self.hits)

    def edges(self) -> Counter[NamedEdge]:
        taken: Counter[NamedEdge] = Counter()
        for hit in self.hits:
            taken.update(hit.edges)
        return taken

    def groups(self, field: str, trend: str | None) -> list[RunGroup]:
        return run_groups(((run, values_of(field, run)) for run, _, _ in self.hits), field, trend)


class Search:
    """Reads whole runs in a thread of its own. After a change, it reads only the recent ones."""

    def __init__(self, catalog: Catalog, query: Query) -> None:
        self._catalog, self._query = catalog, query
        self._hits: dict[str, _Hit] = {}
        self._notes: tuple[str, ...] = ()
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._version = -1
        self._since_ns: int | None = None
        self._older_runs = 0

    def found(self) -> Found:
        with self._lock:
            if self._version != self._catalog.version and not self.is_searching:
                self._version = self._catalog.version
                self._thread = threading.Thread(target=self._search, daemon=True)
                self._thread.start()
                self._thread.join(_FIRST_HITS_SECONDS)
            is_searching = self.is_searching  # first, or the last hits might be missed
            return Found(list(self._hits.values()), is_searching, self._notes)

    @property
    def is_searching(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def stop(self) -> None:
        self._stopped.set()

    def _search(self) -> None:
        try:
            self._read(replace(self._query, since_ns=self._start_of_unread()))
        except Exception as error:  # a thread has nobody to raise to, but the page must know
            self._notes = (f"The search stopped early: {error}",)

    def _start_of_unread(self) -> int | None:
        """None, for all runs, at first and whenever older ones have come or gone."""
        catalog, since_ns = self._catalog, self._since_ns
        if since_ns is not None and self._count_before(since_ns) != self._older_runs:
            since_ns = None
        recent = catalog.summaries(Query(since_ns=since_ns), limit=1000)
        starts = [run.start_ns for run in recent if run.status == "UNFINISHED"]
        self._since_ns = min([*starts, *(run.start_ns - _LATE_NS for run in recent[:1])], default=0)
        self._older_runs = self._count_before(self._since_ns)
        return since_ns

    def _count_before(self, time_ns: int) -> int:
        return self._catalog.count(Query(until_ns=time_ns))

    def _read(self, query: Query) -> None:
        since_ns = query.since_ns or 0
        stale = {key for key, hit in self._hits.items() if hit.summary.start_ns >= since_ns}
        for run in self._catalog.runs(query):
            if self._stopped.is_set():
                return
            if len(self._hits) >= MAX_HITS and run.id not in self._hits:
                self._notes = (f"The search stopped at its first {MAX_HITS:,} hits.",)
                return
            summary, timeline = summary_of(run), Timeline(run)
            figures = figures_of(timeline, summary.causes, summary.calls)
            self._hits[run.id] = _Hit(summary, figures, named_edges(timeline.index))
            stale.discard(run.id)
        for key in stale:
            del self._hits[key]
