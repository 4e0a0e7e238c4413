"""Answers the page's questions from the index. `assets/file_source.js` answers the same ones."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

import graphagent_trace
from graphagent_exporters._page.conversation import gist_of
from graphagent_exporters._page.detail import run_detail
from graphagent_exporters._page.overview import (
    MAX_NOTE,
    diff_view,
    error_rows,
    flow_view,
    totals_view,
)
from graphagent_exporters._page.rows import run_outcome, run_row
from graphagent_exporters._page.text import Allowance, clipped, plain
from graphagent_trace import Run
from graphagent_trace._analysis.summary import summary_of
from graphagent_trace._content.calls import model_calls
from graphagent_trace._journal.scores import new_score, typed_score
from graphagent_trace._query.fields import ATTRIBUTE, checked_field
from graphagent_trace._query.filters import Query
from graphagent_trace._store.store import Store

from .refresher import Refresher

MAX_FLOWS = 200
MAX_FLOWS_WITH_ERRORS = 20
MAX_POINTS = 2000
MAX_GROUPS = 100
MAX_TEXT = 8_000_000
MAX_VALUE = 2**21
# The most runs and steps that are read whole, the latest first.
REPLAYED = 200, 5_000
COMPARED = 1000, 20_000


class Filter(Struct, frozen=True):
    where: tuple[str, ...] = ()
    search: str | None = None
    flow: str | None = None
    cause: tuple[str, str | None, str, str] | None = None
    trace: str | None = None
    id: str | None = None
    until: Annotated[float, Meta(ge=0, le=1e15)] | None = None  # epoch milliseconds

    def query(self) -> Query:
        return self.every_flow() if self.flow is None else self.every_flow().of_flow(self.flow)

    def every_flow(self) -> Query:
        """All but ``flow``. Raises ValueError, saying what would have worked."""
        until_ns = None if self.until is None else int(self.until * 1e6)
        parsed = Query.parse(self.where, self.search)
        ids: dict[str, Any] = {"trace_id": self.trace, "run_id": self.id}
        return replace(parsed, cause=self.cause, until_ns=until_ns, **ids)


class Question(Struct, frozen=True):
    """Each kind of question uses a few of these."""

    filter: Filter = Filter()
    other: Filter = Filter()
    field: str | None = None
    descending: bool = True
    offset: Annotated[int, Meta(ge=0, le=2**40)] = 0
    limit: Annotated[int, Meta(ge=0, le=200)] = 20
    period: Literal["hour", "day"] = "day"
    run: str = ""
    name: str = ""
    text: str = ""
    factor: float = 1.0


class Answers:
    """Each method in ``by_name`` takes a Question, and raises ValueError to refuse it."""

    def __init__(self, store: Store, refresher: Refresher) -> None:
        self._store, self._refresher = store, refresher
        self._remembered_runs = lru_cache(1)(self._replayed_runs)
        questions = self.state, self.runs, self.totals, self.flow, self.points, self.groups
        others = self.fields, self.values, self.gist, self.run, self.advice, self.what_if
        self.by_name: dict[str, Callable[[Question], Any]] = {
            method.__name__: method for method in (*questions, *others, self.compare, self.score)
        }

    def state(self, _: Question) -> dict[str, Any]:
        fresh = self._refresher
        return {"version": self._store.version, "progress": fresh.progress, "fault": fresh.fault}

    def runs(self, asked: Question) -> dict[str, Any]:
        store, query = self._store, asked.filter.query()
        is_searching = store.is_searching(asked.filter.every_flow())
        flows, flow = store.flows(asked.filter.every_flow()), asked.filter.flow
        count = flows.total() if flow is None else flows[flow]
        sort = asked.field and _summary_field(asked.field)
        runs = store.summaries(
            query, sort, descending=asked.descending, offset=asked.offset, limit=asked.limit
        )
        is_empty = not count and not is_searching
        return {
            "count": count,
            "flows": flows.most_common(MAX_FLOWS),
            "rows": list(map(run_row, runs)),
            "isSearching": is_searching,
            "hints": self._store.hints(asked.filter.every_flow()) if is_empty else [],
            "notes": plain(store.warnings()[:5], MAX_NOTE),
        }

    def totals(self, asked: Question) -> dict[str, Any]:
        store, query = self._store, asked.filter.query()
        stats, flows = store.stats(query), store.flows(query.without_replays())
        totals = totals_view(stats)
        if len(flows) == 1 or not stats.errors:
            return {"stats": totals, "errors": error_rows((name, stats) for name in flows)}
        if len(flows) > MAX_FLOWS_WITH_ERRORS:
            totals["notes"].append(f"Errors are of the {MAX_FLOWS_WITH_ERRORS} commonest flows.")
        names = (name for name, _ in flows.most_common(MAX_FLOWS_WITH_ERRORS))
        errors = error_rows((name, store.stats(query.of_flow(name))) for name in names)
        return {"stats": totals, "errors": errors}

    def flow(self, asked: Question) -> dict[str, Any]:
        store, query = self._store, asked.filter.query()
        stats = store.stats(query)
        return {"stats": totals_view(stats), **flow_view(stats, store.edges(query))}

    def points(self, asked: Question) -> list[dict[str, Any]]:
        return [
            {
                "id": run.run,
                "traceId": clipped(run.trace_id),
                "start": run.start_ns / 1e6,
                "seconds": run.duration,
                "outcome": run_outcome(run),
            }
            for run in self._store.summaries(asked.filter.query(), limit=MAX_POINTS)
        ]

    def groups(self, asked: Question) -> dict[str, Any]:
        field = _summary_field(asked.field or "name")
        groups = self._store.groups(asked.filter.query(), field, asked.period)
        shown = groups[-MAX_GROUPS:] if field in ("hour", "day") else groups[:MAX_GROUPS]
        return {"count": len(groups), "groups": plain(shown)}

    def fields(self, _: Question) -> list[str]:
        return self._store.fields()

    def values(self, asked: Question) -> list[str]:
        return self._store.values(checked_field(asked.field or ""), asked.text, asked.limit)

    def gist(self, asked: Question) -> list[str]:
        run = self._store.run(asked.run)
        return gist_of(model_calls(run)) if run else []

    def run(self, asked: Question) -> dict[str, Any] | None:
        if (run := self._store.run(asked.run)) is None:
            return None
        detail = run_detail(run, Allowance(MAX_TEXT, MAX_VALUE))
        return {"row": run_row(summary_of(run)), "detail": detail}

    def advice(self, asked: Question) -> dict[str, Any]:
        runs = self._remembered_runs(asked.filter, self._stamp(asked.filter))
        return {"runs": len(runs), "advice": plain(graphagent_trace.advice(runs), MAX_NOTE)}

    def what_if(self, asked: Question) -> Any:
        runs = self._remembered_runs(asked.filter, self._stamp(asked.filter))
        return plain(graphagent_trace.what_if(runs, {asked.name: asked.factor}), MAX_NOTE)

    def compare(self, asked: Question) -> dict[str, Any]:
        sides = (self._latest_runs(side, *COMPARED) for side in (asked.filter, asked.other))
        return diff_view(graphagent_trace.diff(*sides))

    def score(self, asked: Question) -> None:
        run = self._store.run(asked.run)
        if run is None:
            raise ValueError(f"there is no run {asked.run!r}")
        if not asked.text.strip():
            raise ValueError("a score needs a value")
        value = typed_score(asked.text)
        self._store.add_scores([new_score(run.trace_id, asked.name.strip(), value, run.id)])

    def _stamp(self, chosen: Filter) -> object:
        """Differs whenever the runs that match may."""
        return self._store.version, self._store.count(chosen.query())

    def _replayed_runs(self, chosen: Filter, _stamp: object) -> list[Run]:
        return list(self._latest_runs(chosen, *REPLAYED))

    def _latest_runs(self, chosen: Filter, most_runs: int, most_steps: int) -> Iterator[Run]:
        """Those that have ended, unless none has."""
        summaries = self._store.summaries(chosen.query(), limit=most_runs)
        for summary in [run for run in summaries if run.duration is not None] or summaries:
            if most_steps > 0 and (run := self._store.run(summary.run)):
                most_steps -= len(run.steps)
                yield run


def _summary_field(field: str) -> str:
    if field.startswith(ATTRIBUTE):
        raise ValueError("the page cannot sort or group by an attribute; `graphagent stats` can")
    return checked_field(field)
