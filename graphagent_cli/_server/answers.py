"""Answers the page's questions from a Store, as the commands do."""

import dataclasses
import json
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from graphagent_exporters._page import (
    MAX_NOTE,
    Allowance,
    advice_view,
    clipped,
    comparison_view,
    error_rows,
    flow_view,
    gist_of,
    grouping_fields,
    likely_sides,
    may_part_sides,
    plain,
    run_detail,
    run_outcome,
    run_row,
    totals_view,
    trends_view,
    usual_period,
    what_if_view,
)
from graphagent_trace import Run, to_otlp_json
from graphagent_trace._analysis import summary_of
from graphagent_trace._content import model_calls
from graphagent_trace._journal import new_score, removed_score, typed_score
from graphagent_trace._model import without_credentials
from graphagent_trace._query import ATTRIBUTE, TIME_FIELDS, Condition, Query, checked_field
from graphagent_trace._schema import hide_credentials
from graphagent_trace._store import (
    REPLAYS_LEFT_OUT,
    JoinedSample,
    Store,
    joined_run,
    joined_sample,
    sample_note,
)

from .questions import Filter, Question
from .refresher import Refresher
from .typed import hints_for_text, meaning_of, side_query, suggestions_for, trace_meant_by

MAX_FLOWS = 200
MAX_FLOWS_WITH_ERRORS = 20
MAX_POINTS = 2000
MAX_TEXT = 8_000_000
MAX_VALUE = 2**21
_HAS_ERROR = Condition("error", "!=", "\0")  # which every error meets

Answer = Callable[[Question], Any]


class Answers:
    """Each function in ``by_name`` takes a Question, and raises ValueError to refuse it.

    Args:
        folder: The one in which new runs would be seen, if there is any.
    """

    def __init__(self, store: Store, refresher: Refresher, folder: Path | None) -> None:
        self._store, self._refresher, self._folder = store, refresher, folder
        self._last_sample: tuple[object, JoinedSample] | None = None
        # Answers about one run hide its credentials before its text is cut or encoded.
        of_one: tuple[Answer, ...] = self.gists, self.run, self.request, self.download
        of_many: tuple[Answer, ...] = (
            *(self.runs, self.totals, self.flow, self.trends, self.sides),
            *(self.suggestions, self.advice, self.savings, self.what_if, self.compare),
        )
        others = self.state, self.points, self.fields, self.meaning, self.score, self.unscore
        self.by_name: dict[str, Answer] = {
            **{each.__name__: each for each in (*of_one, *others)},
            **{each.__name__: partial(_with_credentials_hidden, each) for each in of_many},
        }

    def state(self, _: Question) -> dict[str, Any]:
        folder = self._folder
        return {
            "version": self._store.version,
            "progress": self._refresher.progress,
            "fault": self._refresher.fault,
            "place": str(folder or self._store.name),
            "command": folder and f"graphagent run --journal {shlex.quote(str(folder))} SCRIPT.py",
        }

    # Many runs

    def runs(self, asked: Question) -> dict[str, Any]:
        store, chosen = self._store, asked.filter
        every_flow = self._query(replace(chosen, flow=None))
        is_searching = store.is_searching(every_flow)  # first, or the last hits might be missed
        counted = every_flow.without_replays() if asked.for_figures else every_flow
        flows, query = store.flows(counted), self._query(chosen)
        count = flows.total() if chosen.flow is None else flows[chosen.flow]
        sort = asked.field and _summary_field(asked.field)
        order = {"offset": asked.offset, "limit": asked.limit}
        runs = store.summaries(query, sort, descending=asked.descending, **order)
        hints = []
        if not count and not is_searching:
            hints = [*store.hints(every_flow), *hints_for_text(chosen.find or "", store)]
            hints += [REPLAYS_LEFT_OUT] if asked.for_figures and store.count(query) else []
        return {
            "count": count,
            "flows": flows.most_common(MAX_FLOWS),
            "rows": list(map(run_row, runs)),
            "isSearching": is_searching,
            "hints": hints,
            "notes": plain(store.warnings()[:5], MAX_NOTE),
        }

    def totals(self, asked: Question) -> dict[str, Any]:
        store, query = self._store, self._query(asked.filter)
        flows = store.flows(query)  # first, or a run that arrives now would pass for a replay
        stats = store.stats(query)
        totals = totals_view(stats)
        totals["replays"] = max(flows.total() - stats.runs, 0)
        if len(flows) == 1 or not stats.errors:
            return {"stats": totals, "errors": error_rows((name, stats) for name in flows)}
        if len(flows) > MAX_FLOWS_WITH_ERRORS:
            totals["notes"].append(f"Errors are of the {MAX_FLOWS_WITH_ERRORS} commonest flows.")
        names = (name for name, _ in flows.most_common(MAX_FLOWS_WITH_ERRORS))
        with_errors = dataclasses.replace(query, where=(*query.where, _HAS_ERROR))
        errors = error_rows((name, store.stats(with_errors.of_flow(name))) for name in names)
        return {"stats": totals, "errors": errors}

    def flow(self, asked: Question) -> dict[str, Any]:
        query = self._query(asked.filter)
        return flow_view(self._store.stats(query), self._store.edges(query))

    def points(self, asked: Question) -> list[dict[str, Any]]:
        query = self._query(asked.filter).without_replays()
        return [
            {
                "id": run.run,
                "traceId": clipped(hide_credentials(run.trace_id)),
                "start": run.start_ns / 1e6,
                "seconds": run.duration,
                "outcome": run_outcome(run),
            }
            for run in self._store.summaries(query, limit=MAX_POINTS)
        ]

    def trends(self, asked: Question) -> dict[str, Any]:
        store, query = self._store, self._query(asked.filter)
        fields = grouping_fields(store.fields())
        field = _summary_field(asked.field or fields[0])
        ends = (store.summaries(query, descending=last, limit=1) for last in (False, True))
        starts = [run.start_ns for runs in ends for run in runs] or [0]
        is_time = field in TIME_FIELDS
        period = field if is_time else asked.period or usual_period(starts[-1] - starts[0])
        groups = store.groups(query, field, None if is_time else period)
        return trends_view(groups, field, period) | {
            "fields": list(dict.fromkeys([*fields, field])),
            "periods": [field] if is_time else list(TIME_FIELDS),
        }

    def sides(self, asked: Question) -> list[str]:
        store = self._store
        tags = filter(may_part_sides, store.fields())
        varied = [tag for tag in tags if len(store.values(tag, limit=2)) > 1]
        return likely_sides(varied, partial(store.groups, self._query(asked.filter)))

    # The filter box

    def fields(self, _: Question) -> list[str]:
        return self._store.fields()

    def meaning(self, asked: Question) -> dict[str, Any]:
        return meaning_of(asked.text, self._store)

    def suggestions(self, asked: Question) -> list[dict[str, Any]]:
        return suggestions_for(asked.text, self._store)

    # One run

    def gists(self, asked: Question) -> list[list[str]]:
        runs = map(self._store.run, asked.runs)
        return [gist_of(model_calls(without_credentials(run))) if run else [] for run in runs]

    def run(self, asked: Question) -> dict[str, Any] | None:
        if (run := self._run_or_none(asked.run)) is None:
            return None
        detail = run_detail(joined_run(self._store, run), Allowance(MAX_TEXT, MAX_VALUE))
        return {"row": hide_credentials(run_row(summary_of(run))), "detail": detail}

    def request(self, asked: Question) -> str:
        """As text, since the page would round a long number."""
        for step in without_credentials(joined_run(self._store, self._run(asked.run))).steps:
            if step.id == asked.step and step.input is not None:
                return json.dumps(step.input, ensure_ascii=False, indent=2)
        raise ValueError(f"step {asked.step} of that run has no recorded input")

    def download(self, asked: Question) -> str:
        run = self._run(asked.run)
        runs = map(without_credentials, [run, *self._store.called_by([run])])
        return "".join(f"{to_otlp_json(each)}\n" for each in runs)

    def score(self, asked: Question) -> None:
        if not asked.text.strip():
            raise ValueError("a score needs a value")
        run, value = self._run(asked.run), typed_score(asked.text)
        self._store.add_scores([new_score(run.trace_id, asked.name.strip(), value, run.id)])

    def unscore(self, asked: Question) -> None:
        run = self._run(asked.run)
        self._store.add_scores([removed_score(run.trace_id, asked.name, run.id)])

    # A sample of whole runs

    def advice(self, asked: Question) -> dict[str, Any]:
        return advice_view(self._sample(asked.filter))

    def savings(self, asked: Question) -> dict[str, Any]:
        return what_if_view(self._sample(asked.filter), {})

    def what_if(self, asked: Question) -> dict[str, Any]:
        return what_if_view(self._sample(asked.filter), {asked.name: asked.factor})

    def compare(self, asked: Question) -> dict[str, Any]:
        self._last_sample = None  # two more are about to be held
        query = self._query(asked.filter)
        queries = [side_query(text, query, self._store) for text in (asked.before, asked.after)]
        return comparison_view(*map(self._side, queries))

    def _query(self, chosen: Filter) -> Query:
        return chosen.query(self._store)

    def _run_or_none(self, any_id: str) -> Run | None:
        """By its id or its trace's, or the start of either."""
        if run := self._store.run(any_id):
            return run
        trace_id = trace_meant_by(any_id, self._store)
        return self._store.latest(Query(trace_id=trace_id)) if trace_id else None

    def _run(self, any_id: str) -> Run:
        if (run := self._run_or_none(any_id)) is None:
            raise ValueError(f"there is no run {any_id!r}")
        return run

    def _sample(self, chosen: Filter) -> JoinedSample:
        """The last is kept, since a view asks several questions of it."""
        query, last = self._query(chosen), self._last_sample
        stamp = query, self._store.version, self._store.count(query)
        if last is None or last[0] != stamp:
            last = self._last_sample = stamp, joined_sample(self._store, query)
        return last[1]

    def _side(self, query: Query) -> JoinedSample:
        """One run is shown with those that it called. Many are compared as `diff` has them."""
        runs, total = self._store.sample(query)
        if total == 1:
            runs = [without_credentials(joined_run(self._store, runs[0]))]
        return JoinedSample(runs, sample_note(len(runs), total))


def _with_credentials_hidden(answer: Answer, asked: Question) -> Any:
    return hide_credentials(answer(asked))


def _summary_field(field: str) -> str:
    if field.startswith(ATTRIBUTE):
        raise ValueError("the page cannot sort or group by an attribute; `graphagent stats` can")
    return checked_field(field)
