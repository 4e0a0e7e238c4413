"""Which runs were asked for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from .._analysis.failures import ErrorKey
from .._schema.ids import otel_ids_meant_by
from .conditions import CONDITION, Condition, storable
from .fields import ATTRIBUTE, CALLER, CAUSE, REPLAY_TAG, TAG, TRACE, Value, cause_value, is_field
from .tree import AllOf, Among, AnyOf, Has, IdStarts, Not, Started, Test

SHORTEST_ID = 4
"""Fewer characters are not taken for the start of an id, unless only an id can be meant."""

_QUOTED = r"""(?:"[^"]*"|'[^']*')(?!\S)"""
_TYPED_PART = re.compile(rf"""{_QUOTED}|[^\s=!<>"']+\s*(?:[!<>=]=|[=<>])\s*(?:{_QUOTED}|\S+)|\S+""")


@dataclass(frozen=True)
class Query:
    """All of its parts must hold.

    Attributes:
        run_id: The start of a run's id.
        any_id: A trace's id, or the start of a run's.
        since_ns, until_ns: A run starts at the first or later, and before the second.
        cause: The key of an error that began in the run.
        callers: The ids of runs, one of which called it.
        among: A field, and values of which the run has one.
        outermost: Whether only runs that nothing called are wanted.
        replays: Whether runs that replayed another are wanted too. See `without_replays`.
    """

    where: tuple[Condition, ...] = ()
    search: str | None = None
    trace_id: str | None = None
    run_id: str | None = None
    since_ns: int | None = None
    until_ns: int | None = None
    cause: ErrorKey | None = None
    any_id: str | None = None
    callers: frozenset[str] | None = None
    outermost: bool = False
    replays: bool = True
    among: tuple[str, frozenset[Value]] | None = None

    @staticmethod
    def parse(where: Iterable[str] | str = (), search: str | None = None) -> "Query":
        """Raises ValueError, saying what would have worked."""
        texts = [where] if isinstance(where, str) else where
        return Query(tuple(map(Condition.parse, texts)), search or None)

    @staticmethod
    def typed(text: str) -> "Query":
        """What is typed into one box: conditions, the word ``failed``, and text to search for.

        Whatever is in quotes is text, and so is ``status=500``, since there is no such field.
        """
        where, words = [], []
        parts = _TYPED_PART.findall(text)
        for part in parts:
            condition = CONDITION.fullmatch(part)
            if re.fullmatch(_QUOTED, part):
                words.append(part[1:-1])
            elif condition and is_field(condition[1].strip()):
                where.append(Condition.parse(part))
            else:
                words.append(part)
        if "failed" in map(str.lower, parts) and len(words) == 1:
            where, words = [*where, Condition.parse("failed=true")], []
        return Query(tuple(where), " ".join(words) or None)

    def of_flow(self, name: str) -> "Query":
        return replace(self, where=(*self.where, Condition("name", "=", f'"{name}"')))

    def without_replays(self, field: str | None = None) -> "Query":
        """The runs to learn from. Replays stay only if their tag or their own id was asked for.

        Args:
            field: One that the answer is grouped by, which counts as asking.
        """
        fields = field, *(condition.field for condition in self.where)
        return self if self.run_id or TAG + REPLAY_TAG in fields else replace(self, replays=False)

    @property
    def needs_steps(self) -> bool:
        """Whether it asks about text or attributes, which only a whole run can answer."""
        return self.steps_alone() != EVERY_RUN

    def steps_alone(self) -> "Query":
        where = tuple(each for each in self.where if each.field.startswith(ATTRIBUTE))
        return Query(where, self.search)

    def without_steps(self) -> "Query":
        where = tuple(each for each in self.where if not each.field.startswith(ATTRIBUTE))
        return replace(self, where=where, search=None)

    def ids_alone(self) -> "Query":
        return Query(trace_id=self.trace_id, run_id=self.run_id, callers=self.callers)

    def test(self) -> AllOf:
        """All of it but the search."""
        return AllOf(tuple(self._tests()))

    def _tests(self) -> Iterator[Test]:
        if self.run_id is not None:
            yield IdStarts(storable(self.run_id))
        if self.since_ns is not None:
            yield Started(">=", self.since_ns)
        if self.until_ns is not None:
            yield Started("<", self.until_ns)
        if self.trace_id is not None:
            yield _of_trace(self.trace_id)
        if (text := self.any_id) is not None:
            runs = [IdStarts(storable(text))] if len(text) >= SHORTEST_ID else []
            yield AnyOf((*runs, _of_trace(text)))
        if self.callers is not None:
            yield Has(CALLER, Among(frozenset(self.callers)))
        if self.among is not None:
            yield Has(self.among[0], Among(self.among[1]))
        if self.outermost:
            yield Not(Has(CALLER))
        if not self.replays:
            yield Not(Has(TAG + REPLAY_TAG))
        if self.cause is not None:
            yield Has(CAUSE, Among(frozenset([cause_value(self.cause)])))
        yield from (condition.test for condition in self.where)


EVERY_RUN = Query()


def _of_trace(trace_id: str) -> Test:
    return Has(TRACE, Among(frozenset(otel_ids_meant_by(trace_id))))
