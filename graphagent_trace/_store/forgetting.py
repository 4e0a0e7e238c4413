"""Works out all that must go when some runs are erased, in any kind of store."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from graphagent._adapting import SESSION_ID

from .._analysis.summary import RunSummary
from .._journal.erasure import Erasure
from .._model.joined import callers_of
from .._query.fields import CALLER, REPLAY_TAG, TAG, TRACE, Value, values_of
from .._query.filters import Query
from .._schema.ids import otel_ids_meant_by
from .store import Store

_Runs = dict[str, RunSummary]


class Forgetting(NamedTuple):
    """What is to go, and the runs that stay though they may repeat some of it.

    Attributes:
        chosen: The runs that match.
        called: Those that any run which goes has called.
        replays: Those that replayed any run which goes, and so hold its content.
        scores: How many scores' records go.
        later_turns: The runs that stay, of the same sessions, and later.
        callers: The ids of the runs that stay, and called one that goes.
    """

    erasure: Erasure
    chosen: list[RunSummary]
    called: list[RunSummary]
    replays: list[RunSummary]
    scores: int
    later_turns: list[RunSummary]
    callers: set[str]

    @property
    def runs(self) -> list[RunSummary]:
        return [*self.chosen, *self.called, *self.replays]


def plan_forgetting(store: Store, query: Query) -> Forgetting:
    chosen = store.summaries(query, descending=False)
    with warnings.catch_warnings(action="ignore"):  # finding those has given them
        going = {run.run: run for run in chosen}
        called, replays, neighbours = _add_dependants(store, going)
        erasure = _erasure_of(going.values(), neighbours.values())
        if not going and query.trace_id is not None and query == Query(trace_id=query.trace_id):
            # Scores outlast a run that has expired, or that was never sampled.
            erasure = Erasure({trace: [] for trace in otel_ids_meant_by(query.trace_id)})
        given = store.score_records(erasure.runs).of_traces(erasure.runs)
        scores = set(filter(erasure.takes, given))
        callers = {run.caller["run"] for run in going.values() if run.caller} - going.keys()
        later_turns = _later_turns(store, going)
    return Forgetting(erasure, chosen, called, replays, len(scores), later_turns, callers)


def _add_dependants(store: Store, going: _Runs) -> tuple[list[RunSummary], list[RunSummary], _Runs]:
    """Gives the called runs and the replays that it added, and their traces' other runs."""
    called, replays, neighbours = _Runs(), _Runs(), _Runs()
    callers: dict[str, str] = {}
    new = going.copy()
    while new:
        others = _having(store, TRACE, _values(TRACE, new.values()), going)
        callers |= _callers_among(store, [run for run in others.values() if run.caller is None])
        neighbours |= others
        found = _having(store, CALLER, new, going)
        found |= {
            k: run for k, run in neighbours.items() if callers.get(k) in new and k not in going
        }
        repeated = _having(store, TAG + REPLAY_TAG, new, going | found)
        called |= found
        replays |= repeated
        going |= (new := found | repeated)
    others = {k: run for k, run in neighbours.items() if k not in going}
    return [*called.values()], [*replays.values()], others


def _callers_among(store: Store, runs: list[RunSummary]) -> dict[str, str]:
    """In the traces of these runs. A run that came by a ``traceparent`` names only a span."""
    traces = frozenset(_values(TRACE, runs))
    return callers_of(store.runs(Query(among=(TRACE, traces)))) if traces else {}


def _having(store: Store, field: str, values: Iterable[Value], known: _Runs) -> _Runs:
    wanted = frozenset(values)
    found = store.summaries(Query(among=(field, wanted)), descending=False) if wanted else []
    return {run.run: run for run in found if run.run not in known}


def _values(field: str, runs: Iterable[RunSummary]) -> set[Value]:
    return {value for run in runs for value in values_of(field, run)}


def _erasure_of(going: Iterable[RunSummary], staying: Iterable[RunSummary]) -> Erasure:
    erasure = Erasure({}, {})
    for run in going:
        for trace in run.otel_ids:
            erasure.runs.setdefault(trace, []).append(run.run)
    for run in staying:
        for trace in erasure.runs.keys() & run.otel_ids:
            erasure.kept.setdefault(trace, []).append(run.run)
    return erasure


def _later_turns(store: Store, going: _Runs) -> list[RunSummary]:
    field, first_ns = TAG + SESSION_ID, dict[Value, int]()
    for run in going.values():
        for session in values_of(field, run):
            first_ns[session] = min(run.start_ns, first_ns.get(session, run.start_ns))
    others = _having(store, field, first_ns, going).values()
    return [run for run in others if run.start_ns >= first_ns[values_of(field, run)[0]]]
