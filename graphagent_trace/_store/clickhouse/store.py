"""The store whose database filters, sorts and adds up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING

import msgspec

from ..._analysis.summary import RunSummary
from ..._journal.scores import scores_after
from ..._model.index import FlowEdge
from ..._model.run import Run
from ..._query.conditions import storable
from ..._query.fields import (
    ATTRIBUTE_NAMES,
    FIELD_NAMES,
    NUMBER_COLUMNS,
    PREFIXES,
    TIME_FIELDS,
    text_of,
)
from ..._query.filters import EVERY_RUN, Query
from ..._query.groups import RunGroup
from ..._query.hints import MOST_SUGGESTIONS, hints_for
from ..._schema.text import folded
from ..sample import SAMPLE_RUNS, SAMPLE_STEPS, Sample, sample_of
from .groups import groups_of
from .rows import value_from
from .runs import BY_KEYS, KEY_COLUMNS, ClickHouseRuns, key_parameters
from .sql import Selection, in_batches
from .tables import NUMBER, RUNS

if TYPE_CHECKING:
    from ..._analysis.stats import Stats

_decode_summary = msgspec.json.Decoder(RunSummary).decode


class ClickHouseStore(ClickHouseRuns):
    """Its answers are those of a scan, and it reads only the runs that are asked for whole."""

    def run(self, run_id: str) -> Run | None:
        chosen = self._narrowed(EVERY_RUN)  # only a whole id has an index
        keys = chosen.ask(KEY_COLUMNS, f"AND run = {chosen.bind(storable(run_id))}")
        return next(self._read(keys), None) or super().run(run_id)

    def latest(self, query: Query) -> Run:
        for narrowed in replace(query, outermost=True), query:
            keys = self._narrowed(narrowed).ask(
                KEY_COLUMNS, "ORDER BY start_ns DESC, run DESC LIMIT 1"
            )
            for run in self._read(keys):
                return run
        raise self.no_runs(query)

    def sample(
        self, query: Query, most_runs: int = SAMPLE_RUNS, most_steps: int = SAMPLE_STEPS
    ) -> Sample:
        query = query.without_replays()
        lowest = f"ORDER BY CRC32(run), run DESC LIMIT {most_runs:d}"
        keys = self._narrowed(query).ask(f"{KEY_COLUMNS}, step_count", lowest)
        drawn, _ = sample_of(((key[1], key[3], key) for key in keys), most_runs, most_steps)
        return Sample.of(self._read(sorted(drawn)), self.count(query))

    def flows(self, query: Query = EVERY_RUN) -> Counter[str]:
        return Counter(dict(self._narrowed(query).ask("name, count()", "GROUP BY name")))

    def summaries(
        self,
        query: Query = EVERY_RUN,
        sort: str | None = None,
        *,
        descending: bool = True,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[RunSummary]:
        page = f"LIMIT {2**62 if limit is None else limit:d} OFFSET {offset:d}"
        chosen, sql = self._ordered_keys(query, sort, descending)
        return list(self._summaries(chosen.rows(f"{sql} {page}")))

    def each_summary(
        self, query: Query, sort: str | None = None, *, descending: bool = True
    ) -> Iterator[RunSummary]:
        chosen, sql = self._ordered_keys(query, sort, descending)
        return self._summaries(self._database.many_rows(sql, chosen.parameters_of(sql)))

    def _ordered_keys(
        self, query: Query, sort: str | None, descending: bool
    ) -> tuple[Selection, str]:
        chosen, order, join = self._narrowed(query), ["start_ns", "run"], ""
        if sort in NUMBER_COLUMNS:
            order[:0] = f"{sort} IS NOT NULL", sort
        elif sort is not None and sort not in TIME_FIELDS:
            values, join = chosen.values_of(sort)
            # The whole part tells long ids apart, which a Float64 cannot.
            as_number = "(v.1, toFloat64OrZero(v.2), toInt64OrZero(extract(v.2, '^[^.]*')), '')"
            key = f"if(v.1 = {NUMBER}, {as_number}, (v.1, 0, 0, v.2))"
            order.insert(0, f"arrayReduce('max', arrayMap(v -> {key}, {values}))")
        keys = ", ".join(f"{key} {'DESC' if descending else 'ASC'}" for key in order)
        return chosen, chosen.select("first_ns, run", f"ORDER BY {keys}", join)

    def _summaries(self, keys: Iterable[list[object]]) -> Iterator[RunSummary]:
        return chain.from_iterable(map(self._summaries_of_batch, in_batches(keys)))

    def _summaries_of_batch(self, keys: list[list[object]]) -> Iterator[RunSummary]:
        sql = f"SELECT run, argMax(summary, revision) FROM {RUNS} WHERE {BY_KEYS} GROUP BY run"
        found = {
            r: _decode_summary(text) for r, text in self._database.rows(sql, key_parameters(keys))
        }
        scores = self.score_records({trace for run in found.values() for trace in run.otel_ids})
        for run in filter(None, (found.get(key[1]) for key in keys)):
            run.scores = scores_after(scores.of_traces(run.otel_ids), run.run, run.scores)
            yield run

    def groups(self, query: Query, field: str, trend: str | None = None) -> list[RunGroup]:
        return groups_of(self._narrowed(query.without_replays(field)), field, trend)

    def stats(self, query: Query = EVERY_RUN) -> Stats:
        from .stats import stats_of  # which imports NumPy

        return stats_of(self._narrowed(query.without_replays()))

    def edges(self, query: Query = EVERY_RUN) -> Counter[FlowEdge]:
        chosen = self._narrowed(query.without_replays())
        edge = "e.source, e.target, e.kind, e.action"
        rows = chosen.ask(f"{edge}, sum(e.count)", f"GROUP BY {edge}", "ARRAY JOIN edges AS e")
        return Counter(
            {(source, target, kind, action or None): n for source, target, kind, action, n in rows}
        )

    def fields(self) -> list[str]:
        sql = f"SELECT DISTINCT arrayJoin(own.field) FROM {RUNS} FINAL UNION ALL "
        chosen = Selection(self._database, EVERY_RUN)
        rows = chosen.rows(f"{sql} SELECT DISTINCT field FROM {chosen.scores()}")
        fields = {field for (field,) in rows} | set(self._texts(ATTRIBUTE_NAMES))
        return [*FIELD_NAMES, *sorted(field for field in fields if field.startswith(PREFIXES))]

    def values(self, field: str, containing: str = "", limit: int = 20) -> list[str]:
        wanted = folded(storable(containing))
        return sorted(islice((t for t in self._texts(field, wanted) if wanted in folded(t)), limit))

    def _texts(self, field: str, wanted: str = "") -> Iterator[str]:
        """A field's values in order: at least those that hold a folded text."""
        chosen, after = Selection(self._database, EVERY_RUN), ""
        values, join = chosen.values_of(field)
        may_hold = f"position(lower(v.2), {chosen.bind(wanted)}) OR length(v.2) > lengthUTF8(v.2)"
        while True:
            page = f"{after} GROUP BY v.2 ORDER BY v.2 LIMIT {MOST_SUGGESTIONS}"
            each = chosen.select(f"arrayJoin({values}) AS v", join=join)
            rows = chosen.rows(f"SELECT max(v.1), v.2 FROM ({each}) WHERE ({may_hold}) {page}")
            yield from (text_of(value_from(*row)) for row in rows)
            if len(rows) < MOST_SUGGESTIONS:
                return
            after = f"AND v.2 > {chosen.bind(rows[-1][1])}"

    def hints(self, query: Query) -> list[str]:
        unmet = [each for each in query.where if not self.count(Query((each,)))]
        return hints_for(unmet, self.fields()[len(FIELD_NAMES) :], self._texts) if unmet else []
