"""Tests whole runs against a query."""

import warnings
from collections.abc import Iterable, Iterator

from .._model.run import Run
from .._schema.text import folded
from .fields import RunValues, Value, keyed_fields, text_of
from .filters import EVERY_RUN, Query
from .hints import MOST_SUGGESTIONS, hints_for
from .tree import passes

_LONG_TEXT = 200
_MOST_REMEMBERED_CHARACTERS = 2**24


class RunMatcher:
    """It also notes what the runs held, to explain an empty answer.

    Attributes:
        seen: How many runs it was given.
    """

    def __init__(self, query: Query) -> None:
        self.query, self.seen = query, 0
        self._tests = query.test().parts
        self._search = None if query.search is None else _TextSearch(query.search)
        self._fields: set[str] = set()
        self._values: dict[str, set[Value]] = {each.field: set() for each in query.where}
        self._unmet = list(query.where)

    def accepts(self, run: Run) -> bool:
        self.seen += 1
        values, start_ns = RunValues(run), run.root.start_ns
        if self._unmet:
            self._note(run, values)
        for test in self._tests:
            if not passes(test, run.id, start_ns, values):
                return False
        return self._search is None or self._search.finds(run)

    def hints(self) -> list[str]:
        return hints_for(self._unmet, self._fields, lambda field: map(text_of, self._values[field]))

    def _note(self, run: Run, values: RunValues) -> None:
        start_ns = run.root.start_ns
        self._unmet = [c for c in self._unmet if not passes(c.test, run.id, start_ns, values)]
        for condition in self._unmet:
            if len(known := self._values[condition.field]) < MOST_SUGGESTIONS:
                known.update(values(condition.field))
        if len(self._fields) < MOST_SUGGESTIONS and not all(self._values.values()):
            self._fields |= keyed_fields(run)


def searched_parts(run: Run) -> list[object]:
    parts: list[object] = [part for log in run.logs for part in (log.text, log.attributes)]
    for step in run.steps:
        if step.input is not None or step.output is not None or step.error:
            parts += step.input, step.output, step.error
    return parts


def texts_in(parts: list[object]) -> Iterator[str]:
    """The texts and numbers at any depth. An object that repeats is read once."""
    pending = parts.copy()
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
        elif not isinstance(item, bool):
            yield str(item)


class _TextSearch:
    """Looks for a piece of text, in any case, and reads a message that repeats only once."""

    def __init__(self, text: str) -> None:
        self._wanted = folded(text)
        self._answers: dict[str, bool] = {}
        self._room = _MOST_REMEMBERED_CHARACTERS

    def finds(self, run: Run) -> bool:
        return any(map(self._is_in, texts_in(searched_parts(run))))

    def _is_in(self, text: str) -> bool:
        if len(text) < _LONG_TEXT:
            return self._wanted in folded(text)
        answer = self._answers.get(text)
        if answer is None:
            if self._room < 0:
                self._answers, self._room = {}, _MOST_REMEMBERED_CHARACTERS
            self._room -= len(text)
            answer = self._answers[text] = self._wanted in folded(text)
        return answer


def matching(runs: Iterator[Run], where: Iterable[str] | str, search: str | None) -> Iterator[Run]:
    """Parses at once. If nothing matches in the end, warns of what may have been mistyped."""
    query = Query.parse(where, search)
    return runs if query == EVERY_RUN else _matching(runs, RunMatcher(query))


def _matching(runs: Iterator[Run], matcher: RunMatcher) -> Iterator[Run]:
    yield from filter(matcher.accepts, runs)
    if matcher.seen:
        for hint in matcher.hints():
            warnings.warn(hint, stacklevel=2)
