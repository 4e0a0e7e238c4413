"""Which runs were asked for, and why none was found."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from itertools import islice

from .._analysis.failures import CauseKey
from .._analysis.summary import RunSummary, summary_of
from .._model.run import Run
from .._schema.ids import otel_ids_meant_by, otel_ids_of
from .fields import (
    ATTRIBUTE,
    NUMBER_FIELDS,
    PREFIXES,
    SCORE,
    TAG,
    Condition,
    Value,
    nearest,
    sort_key,
    text_of,
    value_of,
    values_of,
)

MOST_SUGGESTIONS = 10_000
_LONG_TEXT = 200
_MOST_REMEMBERED_CHARACTERS = 2**24


@dataclass(frozen=True)
class Query:
    """All of its parts must hold.

    Attributes:
        run_id: The start of a run's id.
        since_ns, until_ns: A run starts at the first or later, and before the second.
        cause: The key of an error that began in the run.
    """

    where: tuple[Condition, ...] = ()
    search: str | None = None
    trace_id: str | None = None
    run_id: str | None = None
    since_ns: int | None = None
    until_ns: int | None = None
    cause: CauseKey | None = None

    @staticmethod
    def parse(where: Iterable[str] | str = (), search: str | None = None) -> "Query":
        """Raises ValueError, saying what would have worked."""
        texts = [where] if isinstance(where, str) else where
        return Query(tuple(map(Condition.parse, texts)), search or None)

    @property
    def needs_steps(self) -> bool:
        """Whether it asks about text or attributes, which only a whole run can answer."""
        return self != self.without_steps()

    def without_steps(self) -> "Query":
        where = tuple(each for each in self.where if not each.field.startswith(ATTRIBUTE))
        return replace(self, where=where, search=None)

    def ids_alone(self) -> "Query":
        return Query(trace_id=self.trace_id, run_id=self.run_id)


class Sieve:
    """Tests runs against a query, and notes what they held, to explain an empty answer."""

    def __init__(self, query: Query) -> None:
        self.seen = 0
        self._query = query
        self._trace_ids = set() if query.trace_id is None else otel_ids_meant_by(query.trace_id)
        self._search = None if query.search is None else _Search(query.search)
        self._fields: set[str] = set()
        self._values: dict[str, set[Value]] = {each.field: set() for each in query.where}
        self._unmet = set(query.where)

    def accepts(self, run: Run) -> bool:
        query, root = self._query, run.root
        self.seen += 1
        return (
            (not (query.where or query.cause) or self._meets_conditions(run))
            and (query.run_id is None or run.id.startswith(query.run_id))
            and (query.since_ns is None or root.start_ns >= query.since_ns)
            and (query.until_ns is None or root.start_ns < query.until_ns)
            and (
                query.trace_id is None
                or not self._trace_ids.isdisjoint(otel_ids_of(run.trace_id, root.attributes))
            )
            and (self._search is None or self._search.finds(run))
        )

    def hints(self) -> list[str]:
        unmet = [each for each in self._query.where if each in self._unmet]
        return hints_for(unmet, self._fields, self._values.__getitem__)

    def _meets_conditions(self, run: Run) -> bool:
        summary = summary_of(run)
        met = [each for each in self._query.where if self._meets(each, run, summary)]
        self._unmet.difference_update(met)
        cause = self._query.cause
        return len(met) == len(self._query.where) and (
            cause is None or any(each.key == cause for each in summary.causes)
        )

    def _meets(self, condition: Condition, run: Run, summary: RunSummary) -> bool:
        values = _values(condition.reads, run, summary)
        if condition in self._unmet:
            if len(known := self._values[condition.field]) < MOST_SUGGESTIONS:
                known.update(values)
            if len(self._fields) < MOST_SUGGESTIONS:
                self._fields.update(keyed_fields(run))
        return any(map(condition.holds, values))


def valued_summary(run: Run, field: str | None) -> tuple[RunSummary, Sequence[Value]]:
    """A run's summary, and its values of a field, to sort or group by."""
    summary = summary_of(run)
    return summary, [] if field is None else _values(field, run, summary)


def largest_first(
    valued: Iterable[tuple[RunSummary, Sequence[Value]]], most: int | None
) -> list[RunSummary]:
    """Among equals, the latest comes first."""
    rows = ((sort_key(values), run.start_ns, run.run, run.steps, run) for run, values in valued)
    return [row[-1] for row in nlargest(most or 2**63, rows, key=lambda row: row[:-1])]


def _values(field: str, run: Run, summary: RunSummary) -> Sequence[Value]:
    if not field.startswith(ATTRIBUTE):
        return values_of(field, summary)
    key = field.removeprefix(ATTRIBUTE)
    return [value_of(step.attributes[key]) for step in run.steps if key in step.attributes]


def attribute_fields(run: Run) -> list[str]:
    return [f"{ATTRIBUTE}{key}" for key in set[str]().union(*(s.attributes for s in run.steps))]


def keyed_fields(run: Run) -> list[str]:
    tags, scores = (f"{TAG}{key}" for key in run.tags), (f"{SCORE}{name}" for name in run.scores)
    return [*tags, *scores, *attribute_fields(run)]


def hints_for(
    unmet: Iterable[Condition], fields: Iterable[str], values: Callable[[str], Iterable[Value]]
) -> list[str]:
    """For each condition that no run meets, the nearest of the fields or values that runs have."""
    hints, fields = [], set(fields)
    for condition in unmet:
        field = condition.field
        known = {text_of(value) for value in islice(values(field), MOST_SUGGESTIONS)}
        if not known:
            hints.append(missing_field_hint(field, fields))
        elif condition.op == "=" and field not in (*NUMBER_FIELDS, "failed"):
            hints.append(f"no run has {condition}{_offer(nearest(condition.text, known), known)}")
    return hints


def missing_field_hint(field: str, fields: Iterable[str]) -> str:
    if not field.startswith(PREFIXES):
        return f"no run has {field}"
    # Keys are compared without their prefixes, which would make all of them look alike.
    others = {other for other in fields if other != field}
    keys = nearest(field.partition(".")[2], {other.partition(".")[2] for other in others})
    near = [other for key in keys for other in sorted(others) if other.partition(".")[2] == key]
    return f"no run has {field}{_offer(near, others)}"


def _offer(near: Sequence[str], known: set[str]) -> str:
    if near:
        return f" (nearest: {', '.join(name[:80] for name in near)})"
    shown = ", ".join(name[:80] for name in sorted(known)[:5]) + ", …" * (len(known) > 5)
    return f" (found: {shown})" if known else ""


class _Search:
    """Looks for a piece of text, in any case, and reads a message that repeats only once."""

    def __init__(self, text: str) -> None:
        self._wanted = text.casefold()
        self._answers: dict[str, bool] = {}
        self._room = _MOST_REMEMBERED_CHARACTERS

    def finds(self, run: Run) -> bool:
        pending: list[object] = [part for log in run.logs for part in (log.text, log.attributes)]
        for step in run.steps:
            if step.input is not None or step.output is not None or step.error:
                pending += step.input, step.output, step.error
        visited: set[int] = set()
        while pending:
            item = pending.pop()
            if item is None or id(item) in visited:
                continue
            visited.add(id(item))
            if isinstance(item, dict):
                pending += item.values()
            elif isinstance(item, list | tuple):
                pending += item
            elif not isinstance(item, bool) and self._is_in(str(item)):
                return True
        return False

    def _is_in(self, text: str) -> bool:
        if len(text) < _LONG_TEXT:
            return self._wanted in text.casefold()
        answer = self._answers.get(text)
        if answer is None:
            if self._room < 0:
                self._answers, self._room = {}, _MOST_REMEMBERED_CHARACTERS
            self._room -= len(text)
            answer = self._answers[text] = self._wanted in text.casefold()
        return answer


def matching(runs: Iterator[Run], where: Iterable[str] | str, search: str | None) -> Iterator[Run]:
    """Parses at once. If nothing matches in the end, warns of what may have been mistyped."""
    query = Query.parse(where, search)
    return runs if query == Query() else _matching(runs, Sieve(query))


def _matching(runs: Iterator[Run], sieve: Sieve) -> Iterator[Run]:
    yield from filter(sieve.accepts, runs)
    if sieve.seen:
        for hint in sieve.hints():
            warnings.warn(hint, stacklevel=2)
