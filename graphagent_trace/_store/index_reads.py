"""The index's answers, as SQL."""

from __future__ import annotations

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache, lru_cache, partial
from typing import Any

import msgspec

from .._analysis.failures import ErrorOrigin
from .._analysis.figures import FigureColumns, Shape, summed_calls
from .._analysis.summary import RunSummary
from .._model.index import FlowEdge
from .._query.fields import (
    ATTRIBUTE_NAMES,
    NUMBER_COLUMNS,
    PREFIXES,
    TIME_FIELDS,
    Value,
    indivisible_ns,
    is_common,
    period_of,
)
from .._query.filters import Query
from .._query.groups import AlikeRuns
from .._query.sql import SqlCompiler
from .._query.tree import Order
from .index_tables import SUMMARY_COLUMNS, decode_scores, encode, stored_shared, stored_summary

_BATCH_RUNS = 1000
_GROUPED_BATCH_RUNS = 5000
_MOST_PLACEHOLDERS = 50
_decode_shape = msgspec.json.Decoder(Shape).decode
_decode_causes = lru_cache(256)(msgspec.json.Decoder(list[ErrorOrigin]).decode)
_decode_edges = msgspec.json.Decoder(list[tuple[FlowEdge, int]]).decode


class _Sqlite(SqlCompiler):
    """SQLite keeps numbers, text and bytes apart, and sorts them in that order."""

    def __init__(self) -> None:
        self.parameters: list[Value] = []

    def bind(self, value: Value) -> str:
        self.parameters.append(value)
        return f"?{len(self.parameters)}"

    def some_value(self, field: str, condition: str) -> str:
        key, facts = _facts_of(field)
        return f"{key} IN (SELECT id FROM {facts} WHERE field = {self.bind(field)} AND {condition})"

    def value_among(self, values: Collection[Value]) -> str:
        return f"value IN ({self.list_of(values)})"

    def text_is(self, order: Order, text: str) -> str:
        return f"typeof(value) = 'text' AND value {order} {self.bind(text)}"

    def list_of(self, values: Collection[Value]) -> str:
        if len(values) <= _MOST_PLACEHOLDERS:
            return ", ".join(map(self.bind, values))
        return f"SELECT value FROM json_each({self.bind(encode(list(values)).decode())})"


def _facts_of(field: str) -> tuple[str, str]:
    """The column of ``runs`` under which a table has a field's values, and that table."""
    return ("runs.common", "common_facts") if is_common(field) else ("runs.id", "facts")


def _rounded_start(field: str) -> str:
    """An expression for a time that is in the same period as a run's start."""
    return f"start_ns - start_ns % {indivisible_ns(field)}"


class Rows:
    """The rows of ``runs`` that meet a query, apart from its search and its attributes.

    Args:
        among: If given, only the rows with these ids.
    """

    def __init__(
        self, db: sqlite3.Connection, query: Query, among: Collection[int] | None = None
    ) -> None:
        self._db, self._sql = db, _Sqlite()
        self._where = self._sql.compile(query.without_steps().test())
        if among is not None:
            self._where += f" AND runs.id IN ({self._sql.list_of(among)})"

    def select(self, columns: str, table: str | None = None, rest: str = "") -> sqlite3.Cursor:
        """Columns of ``runs``, and of another table by the same id."""
        joined = "" if table is None else f"CROSS JOIN {table} USING (id)"
        sql = f"SELECT {columns} FROM runs {joined} WHERE {self._where} {rest}"
        return self._db.execute(sql, self._sql.parameters)

    def count(self) -> int:
        return int(self.select("count(*)").fetchone()[0])

    def flows(self) -> Counter[str]:
        return Counter(dict(self.select("name, count(*)", rest="GROUP BY name")))

    def page(
        self, sort: str | None, descending: bool, offset: int, limit: int | None
    ) -> list[RunSummary]:
        keys = [*self._sort_keys(sort), "start_ns", "run"]
        order = ", ".join(f"{key} {'DESC' if descending else 'ASC'}" for key in keys)
        page = f"LIMIT {-1 if limit is None else limit:d} OFFSET {offset:d}"
        ids = self.select("id", rest=f"ORDER BY {order} {page}").fetchall()
        sql = f"SELECT {SUMMARY_COLUMNS} FROM runs JOIN summaries USING (id) WHERE id = ?"
        return [stored_summary(*row) for row_id in ids for row in self._db.execute(sql, row_id)]

    def summaries(self) -> Iterator[RunSummary]:
        return (stored_summary(*row) for row in self.select(SUMMARY_COLUMNS, "summaries"))

    def figures(self) -> Iterator[FigureColumns]:
        shape_of = lru_cache(4096)(partial(stored_shared, self._db, decode=_decode_shape))
        rows = self.select(", ".join(FigureColumns._fields), "figures")
        while batch := rows.fetchmany(_BATCH_RUNS):
            shapes, *plain, causes, scores = zip(*batch, strict=True)
            yield FigureColumns._make(
                [
                    list(map(shape_of, shapes)),
                    *plain,
                    [each and _decode_causes(each) for each in causes],
                    [each and decode_scores(each) for each in scores],
                ]
            )

    def alike_runs(self, field: str, trend: str | None) -> Iterator[AlikeRuns]:
        """For `merged_groups`. Adding up packed figures is far quicker than reading summaries."""
        values_by_key, key = self._values_by_key(field)
        period = "NULL" if trend is None else _rounded_start(trend)
        columns = f"{key}, {period}, shape, failed, start_ns, duration_ns, calls, scores"
        call_keys = lru_cache(4096)(lambda at: stored_shared(self._db, at, _decode_shape).calls)
        rows = self.select(columns, "figures")
        while batch := rows.fetchmany(_GROUPED_BATCH_RUNS):
            alike = defaultdict(list)
            for row in batch:
                alike[values_by_key(row[0]), row[1], row[2]].append(row)
            for (values, _, shape), own in alike.items():
                *_, failed, starts, durations, calls, scores = zip(*own, strict=True)
                yield AlikeRuns(
                    values,
                    len(own),
                    sum(failed),
                    min(starts),
                    [ns for ns in durations if ns is not None],
                    summed_calls(call_keys(shape), calls),
                    list(map(decode_scores, filter(None, scores))),
                )

    def _values_by_key(self, field: str) -> tuple[Callable[[Any], tuple[Value, ...]], str]:
        """What gives a run's values of a field, and the expression to give it."""
        if field in TIME_FIELDS:
            return cache(lambda time_ns: (period_of(field, time_ns),)), _rounded_start(field)
        if field in NUMBER_COLUMNS:
            return lambda number: () if number is None else (number,), field
        key, facts = _facts_of(field)
        found: defaultdict[int, tuple[Value, ...]] = defaultdict(tuple)
        sql = f"SELECT id, value FROM {facts} WHERE field = ?"
        for at, value in self._db.execute(sql, (field,)):
            found[at] += (value,)
        return found.__getitem__, key

    def edges(self) -> Counter[FlowEdge]:
        taken: Counter[FlowEdge] = Counter()
        for key, runs in self.select("edges, count(*)", rest="GROUP BY edges").fetchall():
            for edge, count in stored_shared(self._db, key, _decode_edges):
                taken[edge] += count * runs
        return taken

    def _sort_keys(self, field: str | None) -> list[str]:
        if field is None or field in TIME_FIELDS:
            return []
        if field in NUMBER_COLUMNS:
            return [field]
        key, facts = _facts_of(field)
        own = f"{facts}.id = {key} AND field = {self._sql.bind(field)}"
        return [f"(SELECT max(value) FROM {facts} INDEXED BY {facts}_by_id WHERE {own})"]


def stored_fields(db: sqlite3.Connection) -> list[str]:
    """Those of the tags, scores and attributes that any run has."""
    fields, last = set(map(str, stored_values(db, ATTRIBUTE_NAMES))), ""
    # From one field straight to the next, however many runs have each.
    while last := db.execute("SELECT min(field) FROM facts WHERE field > ?", (last,)).fetchone()[0]:
        fields.add(last)
    return sorted(field for field in fields if field.startswith(PREFIXES))


def stored_values(db: sqlite3.Connection, field: str) -> list[Value]:
    """Each value of a field once. Those of attributes are not kept."""
    if field in TIME_FIELDS:
        minutes = db.execute("SELECT DISTINCT start_ns / 60000000000 FROM runs")
        return [*{period_of(field, minute * 60 * 10**9) for (minute,) in minutes}]
    if field in NUMBER_COLUMNS:
        rows = db.execute(f"SELECT DISTINCT {field} FROM runs WHERE {field} IS NOT NULL")
    else:
        sql = f"SELECT DISTINCT value FROM {_facts_of(field)[1]} WHERE field = ?"
        rows = db.execute(sql, (field,))
    return [value for (value,) in rows]
