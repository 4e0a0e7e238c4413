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
from graphagent_trace._journal.scores import append_scores, new_score, typed_score
from graphagent_trace._query.fields import ATTRIBUTE, checked_field
from graphagent_trace._query.filters import Query

from .matches import Found, Indexed
from .store import Store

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

    def __init__(self, store: Store) -> None:
        self._store, self._catalog = store, store.catalog
        self._remembered_runs = lru_cache(1)(self._replayed_runs)
        questions = self.state, self.runs, self.totals, self.flow, self.points, self.groups
        others = self.fields, self.values, self.gist, self.run, self.advice, self.what_if
        self.by_name: dict[str, Callable[[Question], Any]] = {
            method.__name__: method for method in (*questions, *others, self.compare, self.score)
        }

    def state(self, _: Question) -> dict[str, Any]:
        store = self._store
        return {"version": self._catalog.version, "progress": store.progress, "fault": store.fault}

    def runs(self, asked: Question) -> dict[str, Any]:
        every_flow = self._store.matches(asked.filter.query())
        flows, flow = every_flow.flows(), asked.filter.flow
        matches = every_flow if flow is None else every_flow.of_flow(flow)
        count = flows.total() if flow is None else flows[flow]
        sort = asked.field and _summary_field(asked.field)
        runs = matches.summaries(asked.limit, sort, asked.descending, asked.offset)
        is_empty = not count and not matches.is_searching
        return {
            "count": count,
            "flows": flows.most_common(MAX_FLOWS),
            "rows": list(map(run_row, runs)),
            "isSearching": matches.is_searching,
            "hints": self._catalog.hints(asked.filter.query()) if is_empty else [],
            "notes": plain([*matches.notes, *self._catalog.warnings()[:5]], MAX_NOTE),
        }

    def totals(self, asked: Question) -> dict[str, Any]:
        matches = self._matches(asked.filter)
        stats, flows = matches.stats(), matches.flows()
        totals = totals_view(stats)
        if len(flows) == 1 or not stats.errors:
            return {"stats": totals, "errors": error_rows((name, stats) for name in flows)}
        if len(flows) > MAX_FLOWS_WITH_ERRORS:
            totals["notes"].append(f"Errors are of the {MAX_FLOWS_WITH_ERRORS} commonest flows.")
        names = (name for name, _ in flows.most_common(MAX_FLOWS_WITH_ERRORS))
        errors = error_rows((name, matches.of_flow(name).stats()) for name in names)
        return {"stats": totals, "errors": errors}

    def flow(self, asked: Question) -> dict[str, Any]:
        matches = self._matches(asked.filter)
        stats = matches.stats()
        return {"stats": totals_view(stats), **flow_view(stats, matches.edges())}

    def points(self, asked: Question) -> list[dict[str, Any]]:
        return [
            {
                "id": run.run,
                "traceId": clipped(run.trace_id),
                "start": run.start_ns / 1e6,
                "seconds": run.duration,
                "outcome": run_outcome(run),
            }
            for run in self._matches(asked.filter).summaries(MAX_POINTS)
        ]

    def groups(self, asked: Question) -> dict[str, Any]:
        field = _summary_field(asked.field or "name")
        groups = self._matches(asked.filter).groups(field, asked.period)
        shown = groups[-MAX_GROUPS:] if field in ("hour", "day") else groups[:MAX_GROUPS]
        return {"count": len(groups), "groups": plain(shown)}

    def fields(self, _: Question) -> list[str]:
        return self._catalog.fields()

    def values(self, asked: Question) -> list[str]:
        return self._catalog.values(checked_field(asked.field or ""), asked.text, asked.limit)

    def gist(self, asked: Question) -> list[str]:
        run = self._catalog.run(asked.run)
        return gist_of(model_calls(run)) if run else []

    def run(self, asked: Question) -> dict[str, Any] | None:
        if (run := self._catalog.run(asked.run)) is None:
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
        folder, run = self._store.folder, self._catalog.run(asked.run)
        if folder is None:
            raise ValueError("scores are kept in the first SOURCE, which is a file, not a folder")
        if run is None:
            raise ValueError(f"there is no run {asked.run!r}")
        if not asked.text.strip():
            raise ValueError("a score needs a value")
        value = typed_score(asked.text)
        append_scores(folder, [new_score(run.trace_id, asked.name.strip(), value, run.id)])
        self._store.forget_searches()

    def _matches(self, chosen: Filter) -> Indexed | Found:
        matches = self._store.matches(chosen.query())
        return matches if chosen.flow is None else matches.of_flow(chosen.flow)

    def _stamp(self, chosen: Filter) -> object:
        """Differs whenever the runs that match may."""
        return self._catalog.version, self._matches(chosen).flows().total()

    def _replayed_runs(self, chosen: Filter, _stamp: object) -> list[Run]:
        return list(self._latest_runs(chosen, *REPLAYED))

    def _latest_runs(self, chosen: Filter, most_runs: int, most_steps: int) -> Iterator[Run]:
        """Those that have ended, unless none has."""
        summaries = self._matches(chosen).summaries(most_runs)
        for summary in [run for run in summaries if run.duration is not None] or summaries:
            if most_steps > 0 and (run := self._catalog.run(summary.run)):
                most_steps -= len(run.steps)
                yield run


def _summary_field(field: str) -> str:
    if field.startswith(ATTRIBUTE):
        raise ValueError("the page cannot sort or group by an attribute; `graphagent stats` can")
    return checked_field(field)
