"""Queries as SQL. Users' text is only ever a parameter, and conditions are compared in Python."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from .._query.fields import (
    ATTRIBUTE,
    PREFIXES,
    STEP_FIELDS,
    TIME_FIELDS,
    Condition,
    Value,
    period_of,
)
from .._query.filters import Query
from .._schema.ids import otel_ids_meant_by
from .index_tables import SINGLE_FIELDS, TRACE, decode_causes, decode_texts, encode

_LAST_CHARACTER = "\U0010ffff"


class Matching:
    """The rows of ``runs`` that meet a query, apart from its search and its attributes.

    Args:
        run_ids: If given, only these runs.
    """

    def __init__(
        self, db: sqlite3.Connection, query: Query, run_ids: Sequence[str] | None = None
    ) -> None:
        self._db = db
        self._clauses = ["NOT hidden"]
        self._parameters: list[object] = []
        self._tests: list[Callable[[Any], bool]] = []
        if query.trace_id is not None:
            self._has_fact(TRACE, list(otel_ids_meant_by(query.trace_id)))
        if query.run_id is not None:
            start = storable(query.run_id)
            self._add("run BETWEEN ? AND ?", start, start + _LAST_CHARACTER)
        if run_ids is not None:
            self._add("run IN (SELECT value FROM json_each(?))", encode(run_ids).decode())
        for op, time_ns in ((">=", query.since_ns), ("<", query.until_ns)):
            if time_ns is not None:
                self._add(f"start_ns {op} ?", min(max(time_ns, 0), 2**63 - 1))
        if (cause := query.cause) is not None:
            self._add("causes IS NOT NULL")
            self._test("causes", lambda held: any(c.key == cause for c in decode_causes(held)))
        for condition in query.without_steps().where:
            self._add_condition(condition)

    def select(
        self, columns: str, table: str | None = None, rest: str = "", *more: object
    ) -> sqlite3.Cursor:
        """Columns of ``runs``, and of another table by the same id."""
        tests = self._tests
        self._db.create_function("meets", 2, lambda number, value: tests[number](value))
        joined = "" if table is None else f"CROSS JOIN {table} USING (id)"
        sql = f"SELECT {columns} FROM runs {joined} WHERE {' AND '.join(self._clauses)} {rest}"
        return self._db.execute(sql, [*self._parameters, *more])

    def count(self) -> int:
        return int(self.select("count(*)").fetchone()[0])

    def _add(self, clause: str, *parameters: object) -> None:
        self._clauses.append(clause)
        self._parameters += parameters

    def _call(self, column: str, test: Callable[[Any], bool]) -> str:
        self._tests.append(test)
        return f"meets({len(self._tests) - 1}, {column})"

    def _test(self, column: str, test: Callable[[Any], bool]) -> None:
        self._add(self._call(column, test))

    def _has_fact(self, field: str, values: Sequence[Value]) -> None:
        facts = (
            f"SELECT id FROM facts WHERE field = ? AND value IN ({', '.join('?' * len(values))})"
        )
        self._add(f"id IN ({facts})", storable(field), *values)

    def _add_condition(self, condition: Condition) -> None:
        field, holds = condition.reads, condition.holds
        if field in SINGLE_FIELDS:
            self._test(field, holds)
        elif field in STEP_FIELDS:
            self._test(field, lru_cache(4096)(lambda held: any(map(holds, decode_texts(held)))))
        elif field in TIME_FIELDS:
            self._test("start_ns", lambda start_ns: holds(period_of(field, start_ns)))
        elif condition.op == "=":
            self._has_fact(field, list(condition.equals))
        else:
            facts = f"SELECT id FROM facts WHERE field = ? AND {self._call('value', holds)}"
            self._add(f"id IN ({facts})", storable(field))


def storable(text: str) -> str:
    """A command's arguments need not be UTF-8."""
    return text.encode(errors="replace").decode()


def order_by(field: str | None) -> tuple[str, list[str]] | None:
    """The SQL of a field's value, and its parameters; None if it is not a single stored value."""
    if field is None or field in TIME_FIELDS:
        return "start_ns", []
    if field in SINGLE_FIELDS:
        return field, []
    if field in STEP_FIELDS or field.startswith(ATTRIBUTE):
        return None
    return "(SELECT value FROM facts WHERE facts.id = runs.id AND +field = ?)", [storable(field)]


def stored_fields(db: sqlite3.Connection) -> list[str]:
    """Those of the tags, scores and attributes that any run has."""
    fields, last = set(), ""
    # From one field straight to the next, however many runs have each.
    while last := db.execute("SELECT min(field) FROM facts WHERE field > ?", (last,)).fetchone()[0]:
        fields.add(last)
    for (names,) in db.execute("SELECT DISTINCT attributes FROM runs"):
        fields.update(decode_texts(names))
    return sorted(field for field in fields if field.startswith(PREFIXES))


def stored_values(db: sqlite3.Connection, field: str) -> Iterator[Value]:
    """Each value of a field once. Those of attributes are not kept."""
    if field in SINGLE_FIELDS:
        rows = db.execute(f"SELECT DISTINCT {field} FROM runs WHERE {field} IS NOT NULL")
        return (value for (value,) in rows)
    if field in STEP_FIELDS:
        rows = db.execute(f"SELECT DISTINCT {field} FROM runs")
        return iter(sorted({name for (names,) in rows for name in decode_texts(names)}))
    if field in TIME_FIELDS:
        rows = db.execute("SELECT start_ns FROM runs ORDER BY start_ns DESC")
        return iter(dict.fromkeys(period_of(field, start_ns) for (start_ns,) in rows))
    rows = db.execute("SELECT DISTINCT value FROM facts WHERE field = ?", (storable(field),))
    return (value for (value,) in rows)
