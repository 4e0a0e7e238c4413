"""A query as ClickHouse's SQL."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from time import localtime
from typing import Any, TypeVar

from ..._query.conditions import storable
from ..._query.fields import (
    ATTRIBUTE,
    CALLER,
    NUMBER_COLUMNS,
    SCORE,
    TIME_FIELDS,
    TRACE,
    Value,
    is_common,
    text_of,
)
from ..._query.filters import Query
from ..._query.sql import SqlCompiler
from ..._query.tree import Among, Has, NumberIs, Order, Test, ValueTest
from ..._schema.text import folded
from .database import Database
from .rows import kind_of
from .tables import NUMBER, RECORDS, RUNS, SCORES, TEXT

T = TypeVar("T")

MOST_IN_A_LIST = 1000
"""Of ids. A server takes 128 KiB in one parameter."""

_FEW_IDS = 100
_LIST_BYTES = 60_000  # escapes may double it

_QUARTER = f"intDiv(start_ns, {900 * 10**9})"


def in_batches(items: Iterable[T], size: int = MOST_IN_A_LIST) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def in_lists(texts: Iterable[str]) -> Iterator[list[str]]:
    """Texts of any length, as many at a time as make one parameter."""
    batch, size = list[str](), 0
    for text in texts:
        if (size := size + (own := len(text.encode()) + 4)) > _LIST_BYTES and batch:
            yield batch
            batch, size = [], own
        batch.append(text)
    if batch:
        yield batch


class Selection(SqlCompiler):
    """The runs that match a query, and the statements about them.

    Attributes:
        where: The condition on the table of runs.
    """

    def __init__(self, database: Database, query: Query) -> None:
        self._database = database
        self._parameters: dict[str, Any] = {}
        # A condition on a score reads the scores of the query's period.
        self.where = self.compile(Query(since_ns=query.since_ns, until_ns=query.until_ns).test())
        self._period_scores = self.scores()
        self.where = self.compile(query.test())
        if query.search is not None:
            wanted = self.bind(storable(folded(query.search)))
            # Only the records of the period that the other conditions leave are read.
            first, last = (f"({self.select(f'{end}(first_ns)')})" for end in ("min", "max"))
            hits = f"first_ns BETWEEN {first} AND {last} AND position(words, {wanted}) > 0"
            self.where += f" AND run IN (SELECT run FROM {RECORDS} WHERE {hits})"

    def rows(self, sql: str) -> list[list[Any]]:
        return self._database.rows(sql, self.parameters_of(sql))

    def parameters_of(self, sql: str) -> dict[str, Any]:
        return {name: value for name, value in self._parameters.items() if f"{{{name}:" in sql}

    def select(self, columns: str, rest: str = "", join: str = "") -> str:
        return f"SELECT {columns} FROM {RUNS} AS runs FINAL {join} WHERE {self.where} {rest}"

    def ask(self, columns: str, rest: str = "", join: str = "") -> list[list[Any]]:
        return self.rows(self.select(columns, rest, join))

    def scores(self, key: str = "0", join: str = "") -> str:
        """A table of the runs' scores: the latest of each name, unless that took it back."""
        traces = self.select(f"run, {key} AS key, arrayJoin(otel_ids) AS trace", join=join)
        logged = self.select(
            f"run, {key} AS key, s.field, (s.kind, s.text, s.number), -1",
            "AND notEmpty(logged_scores.kind)",  # so that no other run's key is worked out
            f"ARRAY JOIN logged_scores AS s {join}",
        )
        return f"""(
            SELECT run, key, field, latest.1 AS kind, latest.2 AS text, latest.3 AS number FROM (
                SELECT run, key, field, argMax(value, time_ns) AS latest FROM (
                    SELECT r.run AS run, key, field, (kind, text, number) AS value, time_ns
                    FROM ({traces}) AS r JOIN {SCORES} AS s ON r.trace = s.trace
                    WHERE startsWith(r.run, s.run) UNION ALL {logged}
                ) GROUP BY run, key, field
            ) WHERE kind != 0
        )"""

    def parameter(self, value: object, kind: str) -> str:
        name = f"p{len(self._parameters)}"
        self._parameters[name] = value
        return f"{{{name}:{kind}}}"

    def bind(self, value: Value) -> str:
        if isinstance(value, str | bytes):
            return self.parameter(text_of(value), "String")
        is_whole = isinstance(value, int) and abs(value) < 2**63
        return self.parameter(value, "Int64" if is_whole else "Float64")

    def compile(self, test: Test) -> str:
        """Ids have columns of their own, with indexes."""
        match test:
            case Has(field, Among(values, False)) if field in (TRACE, CALLER):
                # `hasAny` compares every pair, and so suits only a few.
                is_few = len(values) <= _FEW_IDS
                traces = "hasAny(otel_ids, {})" if is_few else "arrayExists(x -> x IN {}, otel_ids)"
                form = traces if field == TRACE else "caller IN {}"
                return self._in_any(form, [v for v in values if v and isinstance(v, str)])
        return super().compile(test)

    def some_value(self, field: str, condition: str) -> str:
        name = self.bind(field)
        if field.startswith(SCORE):
            scores = f"{self._period_scores} WHERE field = {name}"
            return f"run IN (SELECT run FROM {scores} AND {condition})"
        facts = _facts_of(field)
        if condition == "1":
            return f"has({facts}.field, {name})"
        arrays = f"{facts}.field, {facts}.kind, {facts}.text, {facts}.number"
        return (
            f"arrayExists((field, kind, text, number) -> field = {name} AND {condition}, {arrays})"
        )

    def value_among(self, values: Collection[Value]) -> str:
        """Numbers go by their spelling too, since a Float64 would make two long ids equal."""
        texts: dict[int, list[str]] = {}
        for value in values:
            equal = [value] if isinstance(value, str | bytes) else [int(value), float(value)]
            texts.setdefault(kind_of(value), []).extend(text_of(v) for v in equal if v == value)
        tests = (f"kind = {kind} AND {self._in_any('text IN {}', t)}" for kind, t in texts.items())
        return " OR ".join(tests) or "0"

    def text_is(self, order: Order, text: str) -> str:
        return f"kind = {TEXT} AND text {order} {self.bind(text)}"

    def _of_value(self, test: ValueTest | None) -> str:
        """A Float64 cannot tell long whole numbers apart."""
        as_float = super()._of_value(test)
        if not isinstance(test, NumberIs) or abs(test.number) < 2**53:
            return as_float
        whole = f"if(kind = {NUMBER} OR length(text) < 19, toInt64OrNull(text), NULL)"
        return f"ifNull({whole} {test.order} {self.bind(test.number)}, {as_float})"

    def _in_any(self, form: str, texts: list[str]) -> str:
        tests = (form.format(self.parameter(each, "Array(String)")) for each in in_lists(texts))
        return f"({' OR '.join(tests) or '0'})"

    def values_of(self, field: str) -> tuple[str, str]:
        """An array of the kind and text of each of a run's values, and the join that it needs."""
        if field in TIME_FIELDS:
            return f"[({TEXT}, {self.period(field)})]", ""
        if field in NUMBER_COLUMNS:
            text = f"toString(assumeNotNull({field}))"
            if "tokens" not in field:  # which alone are whole numbers
                text = f"replaceRegexpOne({text}, '^([0-9]+)$', '\\\\1.0')"
            return f"if({field} IS NULL, [], [({NUMBER}, {text})])", ""
        name = self.bind(field)
        if field.startswith(SCORE):
            scores = f"{self._period_scores} WHERE field = {name}"
            scored = f"SELECT run, [(kind, text)] AS given FROM {scores}"
            return "given", f"LEFT JOIN ({scored}) AS scored USING (run)"
        facts = _facts_of(field)
        own = (
            f"arrayFilter((x, f) -> f = {name}, {facts}.{c}, {facts}.field)"
            for c in ("kind", "text")
        )
        return f"arrayZip({', '.join(own)})", ""

    def period(self, field: str) -> str:
        """The minute, hour or day of a run's start, in this process's time zone."""
        offsets, last = {0: 0}, None  # from which quarter of an hour each holds
        for (quarter,) in self.rows(f"SELECT DISTINCT {_QUARTER} AS q FROM {RUNS} ORDER BY q"):
            if (offset := localtime(quarter * 900).tm_gmtoff) != last:
                offsets[quarter] = last = offset
        starts, seconds = (
            self.parameter([*x], "Array(Int64)") for x in (offsets, offsets.values())
        )
        place = f"indexOf({starts}, roundDown({_QUARTER}, {starts}))"
        local = f"intDiv(start_ns, {10**9}) + {seconds}[{place}]"
        form = TIME_FIELDS[field].replace("%M", "%i")
        return f"formatDateTime(toDateTime64({local}, 0, 'UTC'), '{form}')"


def _facts_of(field: str) -> str:
    return "common" if is_common(field) else "attributes" if field.startswith(ATTRIBUTE) else "own"
