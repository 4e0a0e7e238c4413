"""Chooses the runs whose detail is worth its room."""

from collections.abc import Callable, Hashable, Iterable
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from graphagent_trace._analysis import RunSummary
from graphagent_trace._store import lot_of

MAX_RUNS = 5000
MAX_RECENT = 10


class Candidate(NamedTuple):
    """These sort by time.

    Attributes:
        place, summary_place: Where the run and its summary are spooled. Ids may repeat.
        lot: A number that is the same each time, by which to draw a sample.
        errors, shape: Hashes of its kinds of error, and of which nodes ran and how often.
    """

    start_ns: int
    place: int
    summary_place: int
    lot: int
    seconds: float | None
    failed: bool
    partial: bool
    scored: bool
    errors: tuple[int, ...]
    shape: int


def candidate(run: RunSummary, place: int, summary_place: int) -> Candidate:
    return Candidate(
        run.start_ns,
        place,
        summary_place,
        lot_of(run.run),
        run.duration,
        run.failed,
        run.partial,
        bool(run.scores),
        tuple({hash(cause.key) for cause in run.causes}),
        hash((*run.nodes, run.steps)),
    )


def most_telling(runs: list[Candidate]) -> Iterable[Candidate]:
    """Each ranking's best run, then each one's second best, and so on."""
    latest = sorted(runs, reverse=True)
    as_read = sorted(runs, key=lambda run: run.place)
    shuffled = sorted(runs, key=lambda run: run.lot)
    rankings = (
        [run for run in latest if run.failed][:MAX_RECENT],
        sorted(runs, key=lambda run: -(run.seconds or 0)),
        _firsts(as_read, lambda run: run.errors),
        _firsts(as_read, lambda run: [run.shape]),
        latest[:MAX_RECENT],
        [run for run in shuffled if run.failed],
        [run for run in shuffled if run.scored],
        [run for run in shuffled if run.partial],
        shuffled,
    )
    return islice(dict.fromkeys(filter(None, chain(*zip_longest(*rankings)))), MAX_RUNS)


def _firsts(
    runs: list[Candidate], traits: Callable[[Candidate], Iterable[Hashable]]
) -> list[Candidate]:
    firsts: dict[Hashable, Candidate] = {}
    for run in runs:
        for trait in traits(run):
            firsts.setdefault(trait, run)
    return list(firsts.values())
