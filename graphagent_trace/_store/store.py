"""The one interface through which commands and the page ask about stored runs."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from heapq import nlargest, nsmallest
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import structs

from .._analysis.failures import error_origins
from .._analysis.figures import Figures, Shape, figures_of
from .._analysis.summary import RunSummary
from .._analysis.timing.timeline import Timeline
from .._analysis.usage.spend import calls_of
from .._journal.erasure import Erasure
from .._journal.scores import Score, Scores
from .._model.index import FlowEdge, RunIndex
from .._model.redaction import with_safe_labels
from .._model.run import Run
from .._query.conditions import Condition
from .._query.fields import (
    FIELD_NAMES,
    PREFIXES,
    REPLAY_TAG,
    TAG,
    RunValues,
    Value,
    keyed_fields,
    sort_key,
    text_of,
)
from .._query.filters import EVERY_RUN, Query
from .._query.groups import Grouped, RunGroup, run_groups
from .._query.matching import RunMatcher
from .._schema.text import folded
from .sample import SAMPLE_RUNS, SAMPLE_STEPS, Sample, sample_of

if TYPE_CHECKING:
    from .._analysis.stats import Stats
    from .._analysis.usage.prices import Prices

REPLAYS_LEFT_OUT = f"replays are left out, unless a filter names {TAG}{REPLAY_TAG}"

Progress = Callable[[int, int], None]
"""Is told how many bytes have been read, and how many there are to read."""


def ignore(*_: object) -> None:
    pass


class StoreError(OSError):
    """A store's database cannot answer. No driver's own error leaves a store."""


@dataclass(frozen=True)
class StoreOptions:
    """How a store is used.

    Attributes:
        prices: Those of ``--prices``, which each run is given as it loads.
        live: Whether it serves a page. Then it answers as of the last `Store.refresh`, and a long
            search gives what it has found so far.
        reading: Passes on the runs of a scan, so that it can show their count.
        indexing: Gives what shows the progress of an index.
    """

    prices: Prices | None = None
    live: bool = False
    reading: Callable[[Iterator[Run]], Iterator[Run]] = iter
    indexing: Callable[[], AbstractContextManager[Progress]] = lambda: nullcontext(ignore)


class Store(ABC):
    """Stored runs, each of them once. Any thread may call any method.

    A kind needs only `_candidates`, since each answer here is worked out from whole runs. One
    with a database overrides the answers that it can give sooner, and must give the same ones.
    `stats`, `groups`, `edges` and `sample` leave replays out, as `Query.without_replays` does.

    Attributes:
        name: What to call it in a message. It holds no password.
        paths: The files and folders that it reads, if any.
        url: That of its database, by which another process can open it. It may hold a password.
    """

    def __init__(self, name: str, options: StoreOptions) -> None:
        self.name, self.options = name, options
        self.paths: Sequence[Path] = ()
        self.url: str | None = None
        self._last_matcher: RunMatcher | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def version(self) -> int:
        """Changes whenever a live store's answers may have."""
        return 0

    def close(self) -> None:  # noqa: B027 - most kinds hold nothing open
        pass

    def refresh(self, progress: Progress = ignore) -> None:  # noqa: B027 - nor keep anything
        """Takes in what has been stored or removed meanwhile."""

    def add_scores(self, scores: Sequence[Score]) -> None:
        """Stores all of them, or none. Raises ValueError if this kind can keep none."""
        raise ValueError(f"{self.name}: cannot keep scores; a folder can")

    def add_runs(self, runs: Iterable[tuple[Run, Sequence[Score]]]) -> int:
        """Stores copies of runs, each with its scores' records, and says how many were new.

        What it has already is not stored again. Raises ValueError if this kind can keep none.
        """
        raise ValueError(f"{self.name}: cannot keep runs; a folder can")

    @property
    def can_erase(self) -> bool:
        return type(self).erase is not Store.erase

    def erase(self, erasure: Erasure) -> None:
        """When this returns, no byte that only those runs or their scores had is stored.

        Every other run stays whole, and writers may go on meanwhile. If it is cut short,
        `unfinished_erasure` gives it back. Raises ValueError if this kind can erase nothing.
        """
        raise ValueError(f"{self.name}: cannot erase runs; a journal can")

    def unfinished_erasure(self) -> Erasure | None:
        """One that was cut short. What is left of its runs may no longer match any filter."""
        return None

    def score_records(self, traces: Collection[str] | None = None) -> Scores:
        """Scores as they were given, with time and comment: all, or at least these traces'."""
        return Scores()

    def with_score_records(self, runs: Iterable[Run]) -> Iterator[tuple[Run, list[Score]]]:
        """As `add_runs` takes them."""
        records = self.score_records()
        return ((run, records.records_of(run)) for run in runs)

    @abstractmethod
    def _candidates(self, query: Query) -> Iterable[Run]:
        """At least the runs that match, with their scores."""

    # Whole runs

    def runs(self, query: Query = EVERY_RUN) -> Iterator[Run]:
        """Each as soon as it is found, in no promised order."""
        matcher = RunMatcher(query)
        yield from filter(matcher.accepts, map(self.priced, self._candidates(query)))
        self._last_matcher = matcher

    def follow(self, query: Query) -> Iterator[Run]:
        """The runs that have ended, and then each as it ends, for ever."""
        raise ValueError(f"{self.name}: cannot be followed; a folder can")

    def priced(self, run: Run) -> Run:
        """The run as a store gives it. Older journals and others' files may hold credentials."""
        run, prices = with_safe_labels(run), self.options.prices
        return run if prices is None else structs.replace(run, prices=prices)

    def matching(self, query: Query) -> Iterator[Run]:
        """`runs`, for one who needs some. Raises `no_runs` if there is none."""
        runs = self.runs(query)
        if (first := next(runs, None)) is None:
            raise self.no_runs(query)
        yield first
        yield from runs

    def latest(self, query: Query) -> Run:
        """The latest that nothing called, or else the latest. Raises `no_runs` if there is none."""
        return max(self.matching(query), key=lambda r: (r.caller is None, r.root.start_ns, r.id))

    def run(self, run_id: str) -> Run | None:
        """By its id, or the start of it. Raises ValueError if several ids start so."""
        found: list[Run] = []
        for run in self.runs(Query(run_id=run_id)) if run_id else ():
            if run.id == run_id:
                return run
            found = [*found[:1], run]
        if len(found) > 1:
            raise ValueError(f"the ids of several runs start with {run_id!r}; give more of it")
        return next(iter(found), None)

    def called_by(self, runs: Iterable[Run]) -> list[Run]:
        """The other runs that these called, and those that they called in turn."""
        known = callers = frozenset(run.id for run in runs)
        called: list[Run] = []
        with warnings.catch_warnings(action="ignore"):  # finding the callers has given them
            while callers:
                new = [run for run in self.runs(Query(callers=callers)) if run.id not in known]
                callers = frozenset(run.id for run in new)
                known |= callers
                called += new
        return sorted(called, key=lambda run: (run.root.start_ns, run.id))

    def sample(
        self, query: Query, most_runs: int = SAMPLE_RUNS, most_steps: int = SAMPLE_STEPS
    ) -> Sample:
        """All that match or, of more, an even sample. Every kind draws the same one."""
        runs = self.runs(query.without_replays())
        chosen, total = sample_of(((r.id, len(r.steps), r) for r in runs), most_runs, most_steps)
        return Sample.of(chosen, total)

    # Answers about many runs

    def count(self, query: Query = EVERY_RUN) -> int:
        return self.flows(query).total()

    def flows(self, query: Query = EVERY_RUN) -> Counter[str]:
        """How many runs have each name."""
        return Counter(run.name for run in self.runs(query))

    def summaries(
        self,
        query: Query = EVERY_RUN,
        sort: str | None = None,
        *,
        descending: bool = True,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[RunSummary]:
        """In order of a field's largest value, and then of their start. A missing one is least."""
        choose, most = nlargest if descending else nsmallest, 2**63 if limit is None else limit
        rows = choose(offset + most, self._valued(query, sort), key=_place_in_list)
        return [run for run, _ in rows[offset:]]

    def each_summary(
        self, query: Query, sort: str | None = None, *, descending: bool = True
    ) -> Iterator[RunSummary]:
        """All of `summaries`. A kind that may have millions holds only a few at a time."""
        return iter(self.summaries(query, sort, descending=descending))

    def groups(self, query: Query, field: str, trend: str | None = None) -> list[RunGroup]:
        """By a field, each with its own groups by ``trend``, which is a field of time."""
        return run_groups(self._valued(query.without_replays(field), field), field, trend)

    def stats(self, query: Query = EVERY_RUN) -> Stats:
        from .._analysis.stats import stats_from  # which imports NumPy

        return stats_from(self._figures(query.without_replays()))

    def edges(self, query: Query = EVERY_RUN) -> Counter[FlowEdge]:
        """How often each edge of `flow_graph` was taken."""
        runs = self.runs(query.without_replays())
        return Counter(edge for run in runs for edge in RunIndex(run).flow_edges())

    def is_searching(self, query: Query) -> bool:
        """Whether a live store's answers to this query may still lack runs."""
        return False

    def _valued(self, query: Query, field: str | None) -> Iterable[Grouped]:
        """Each run's summary, and its values of the field."""
        for values in map(RunValues, self.runs(query)):
            yield values.summary, [] if field is None else values(field)

    def _figures(self, query: Query) -> Iterable[tuple[Shape, Figures]]:
        return (figures_of(Timeline(r), error_origins(r), calls_of(r)) for r in self.runs(query))

    # Help with writing a query

    def fields(self) -> list[str]:
        """The fixed fields, and those of the tags, scores and attributes that any run has."""
        return [*FIELD_NAMES, *sorted({f for run in self.runs() for f in keyed_fields(run)})]

    def values(self, field: str, containing: str = "", limit: int = 20) -> list[str]:
        """The first values of a field that hold a text, in any case."""
        wanted, texts = folded(containing), set(map(text_of, self._values(field)))
        return nsmallest(limit, (text for text in texts if wanted in folded(text)))

    def _values(self, field: str) -> Iterable[Value]:
        return (value for run in self.runs() for value in RunValues(run)(field))

    def hints(self, query: Query) -> list[str]:
        """What may have been mistyped, in a query that matches nothing."""
        return self._matcher_after_scan(query).hints()

    def warnings(self) -> list[str]:
        """What a live store had to skip. Any other warns as it answers."""
        return []

    def no_runs(self, query: Query) -> ValueError:
        """The error that says why a query matches nothing."""
        with warnings.catch_warnings(action="ignore"):  # the query itself has given them
            total = self._total(query)
            hints = self.hints(query) if total else []
            if total and not (hints or query.replays) and self.count(replace(query, replays=True)):
                hints = [REPLAYS_LEFT_OUT]
        if total == 0:
            return ValueError(f"{self.name}: holds no runs")
        runs = "runs" if total is None else f"{total:,} runs"
        return ValueError(
            "; ".join([f"{self.name}: none of the {runs} matches the filters", *hints])
        )

    def require_field(self, field: str) -> None:
        """Raises ValueError, with the nearest ones, for a tag, score or attribute that none has."""
        if field.startswith(PREFIXES):
            with warnings.catch_warnings(action="ignore"):
                next(self.matching(Query((Condition(field, "!=", "\0"),))))

    def _total(self, query: Query) -> int | None:
        """How many runs there are; None if answering ``query`` did not show that."""
        return self._matcher_after_scan(query).seen

    def _matcher_after_scan(self, query: Query) -> RunMatcher:
        """Mostly that of the scan which has just found nothing, since a pipe is read only once."""
        matcher = self._last_matcher
        if matcher is None or matcher.query.where != query.where:
            matcher = RunMatcher(query)
            for run in self._candidates(query):
                matcher.accepts(self.priced(run))
        return matcher


def _place_in_list(row: Grouped) -> tuple[object, ...]:
    run, values = row
    return sort_key(values), run.start_ns, run.run
