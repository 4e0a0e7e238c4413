"""Chooses the runs whose detail is worth its room, from a stream that need not fit in memory."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple
from zlib import crc32

from graphagent_trace import Run

from .detail import run_detail
from .summary import Summary
from .text import script_json

MAX_RUNS = 500
MAX_BYTES = 12_000_000
MAX_RECENT = 10  # few, since in a stream in time order each is soon replaced

_NUMBERS = re.compile(r"\b(?![45]\d\d\b)\w*\d\w*")  # HTTP statuses aside


class Detailed(NamedTuple):
    summary: Summary
    reason: str
    json: str


def most_telling(kept: list[Detailed], new: list[tuple[Summary, Run]]) -> list[Detailed]:
    """The best of those ``kept`` so far and the ``new``, the most telling first."""
    encoded = {each.summary.arrival: each.json for each in kept}
    runs = {summary.arrival: run for summary, run in new}
    chosen: dict[int, Detailed] = {}
    size = 0
    for summary, reason in _in_turns([each.summary for each in kept] + [s for s, _ in new]):
        if summary.arrival in chosen:
            continue
        json = encoded.get(summary.arrival) or script_json(run_detail(runs[summary.arrival]))
        size += len(json)
        if len(chosen) == MAX_RUNS or (chosen and size > MAX_BYTES):
            break
        chosen[summary.arrival] = Detailed(summary, reason, json)
    return list(chosen.values())


def _in_turns(runs: list[Summary]) -> Iterator[tuple[Summary, str]]:
    """Each reason's best run, then each one's second best, and so on."""
    latest = sorted(runs, reverse=True)
    as_read = sorted(runs, key=lambda run: run.arrival)
    shuffled = sorted(runs, key=lambda run: crc32(ascii(run.id).encode()))
    rankings = {
        "a recent failure": [run for run in latest if run.outcome == "failed"][:MAX_RECENT],
        "one of the slowest": sorted(runs, key=lambda run: -(run.seconds or 0)),
        "an example of its error": _firsts(as_read, _errors),
        "an example of its shape": _firsts(as_read, lambda run: [run.shape]),
        "one of the latest": latest[:MAX_RECENT],
        "a failure": [run for run in shuffled if run.outcome == "failed"],
        "a partial run": [run for run in shuffled if run.partial],
        "a random sample": shuffled,
    }
    for turn in zip_longest(*rankings.values()):
        yield from ((run, reason) for run, reason in zip(turn, rankings, strict=True) if run)


def _errors(run: Summary) -> list[Hashable]:
    return [(cause.node, cause.type, _NUMBERS.sub("", cause.message)) for cause in run.causes]


def _firsts(runs: list[Summary], traits: Callable[[Summary], Iterable[Hashable]]) -> list[Summary]:
    firsts: dict[Hashable, Summary] = {}
    for run in runs:
        for trait in traits(run):
            firsts.setdefault(trait, run)
    return list(firsts.values())
