"""Chooses the runs whose detail is worth its room, from a stream that need not fit in memory."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from graphagent_trace import Run

from ..detail import run_detail
from ..text import Allowance, script_json
from .listing import Listed

MAX_RUNS = 5000
MAX_ADVISED = 100  # advice on a single run is slow to work out, so only the most telling get it
MAX_TEXT = 500_000
MAX_VALUE = 20_000
MAX_RECENT = 10  # few, since in a stream in time order each is soon replaced
_MARKUP_BYTES = 60  # of the script element around each run


class Detailed(NamedTuple):
    listed: Listed
    reason: str
    json: str

    @property
    def size(self) -> int:
        return len(self.json) + _MARKUP_BYTES


def most_telling(kept: list[Detailed], new: list[tuple[Listed, Run]], room: int) -> list[Detailed]:
    """The best of those ``kept`` so far and the ``new`` that fit in ``room`` bytes, best first."""
    encoded = {each.listed.arrival: each.json for each in kept}
    runs = {listed.arrival: run for listed, run in new}
    chosen: dict[int, Detailed] = {}
    for listed, reason in _in_turns([each.listed for each in kept] + [each for each, _ in new]):
        if listed.arrival in chosen:
            continue
        json = encoded.get(listed.arrival)
        if json is None:
            allowance, advise = Allowance(MAX_TEXT, MAX_VALUE), len(chosen) < MAX_ADVISED
            json = script_json(run_detail(runs[listed.arrival], allowance, advise=advise))
        detailed = Detailed(listed, reason, json)
        room -= detailed.size
        if len(chosen) == MAX_RUNS or (chosen and room < 0):
            break
        chosen[listed.arrival] = detailed
    return list(chosen.values())


def _in_turns(runs: list[Listed]) -> Iterator[tuple[Listed, str]]:
    """Each reason's best run, then each one's second best, and so on."""
    latest = sorted(runs, reverse=True)
    as_read = sorted(runs, key=lambda run: run.arrival)
    shuffled = sorted(runs, key=lambda run: run.lot)
    rankings = {
        "a recent failure": [run for run in latest if run.failed][:MAX_RECENT],
        "one of the slowest": sorted(runs, key=lambda run: -(run.seconds or 0)),
        "an example of its error": _firsts(as_read, lambda run: run.errors),
        "an example of its shape": _firsts(as_read, lambda run: [run.shape]),
        "one of the latest": latest[:MAX_RECENT],
        "a failure": [run for run in shuffled if run.failed],
        "a scored run": [run for run in shuffled if run.scored],
        "a partial run": [run for run in shuffled if run.partial],
        "a random sample": shuffled,
    }
    for turn in zip_longest(*rankings.values()):
        yield from ((run, reason) for run, reason in zip(turn, rankings, strict=True) if run)


def _firsts(runs: list[Listed], traits: Callable[[Listed], Iterable[Hashable]]) -> list[Listed]:
    firsts: dict[Hashable, Listed] = {}
    for run in runs:
        for trait in traits(run):
            firsts.setdefault(trait, run)
    return list(firsts.values())
