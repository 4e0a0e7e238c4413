"""A store's runs with those that they called, as the commands and the page analyse them."""

import warnings
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from .._model.joined import join_calls
from .._model.run import Run
from .._query.filters import Query
from .store import Store


class JoinedSample(NamedTuple):
    """Outermost runs. ``note`` says so if they stand for more."""

    runs: list[Run]
    note: str | None


def joined_run(store: Store, run: Run) -> Run:
    """The run, with those that it called. Another system's names its caller only by a span."""
    with warnings.catch_warnings(action="ignore"):  # finding the run has given them
        of_trace = [each for each in store.runs(Query(trace_id=run.trace_id)) if each.traceparent]
    others = [each for each in (*store.called_by([run]), *of_trace) if each.id != run.id]
    joined = join_calls([structs.replace(run, caller=None, traceparent=None), *others])[0]
    return structs.replace(joined, caller=run.caller, traceparent=run.traceparent)


def joined_sample(store: Store, query: Query) -> JoinedSample:
    """No runs if none matches."""
    runs, total = store.sample(query)
    # Or else a run would count by itself whenever its caller was not drawn.
    if len(runs) < total and any(run.caller for run in runs):
        outermost = store.sample(replace(query, outermost=True))
        runs, total = outermost if outermost.runs else (runs, total)
    return JoinedSample(join_calls([*runs, *store.called_by(runs)]), sample_note(len(runs), total))


def sample_note(drawn: int, total: int) -> str | None:
    return f"An even sample of {drawn:,} runs stands for all {total:,}." if drawn < total else None
