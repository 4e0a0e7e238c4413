"""Puts a file's answers, its list and its most telling runs into a bounded size."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from graphagent import State
from graphagent_trace import Run, runs_of
from graphagent_trace._model import without_credentials

from ..detail import run_detail
from ..rows import run_row
from ..text import Allowance, clipped, script_json
from .answers import FACTORS, answers
from .seen import Seen
from .selection import Candidate, most_telling

LIST_SHARE = 0.5  # of the room, at most
MAX_ADVISED = 100  # advice on a single run is slow to work out, so only the most telling get it
MAX_TEXT = 500_000
MAX_VALUE = 20_000
_MARKUP_BYTES = 70  # of the script element around a run's detail, and of its row's reference


class Gathered(NamedTuple):
    """The JSON of the page's data, and of each run that is kept in detail."""

    data: str
    details: list[str]


def gather(runs: Iterable[Run | State] | Run | State, room: int) -> Gathered:
    """All of it fits in about ``room`` bytes."""
    with Seen() as seen:
        for run in _each_run(runs):
            seen.add(without_credentials(run))
        if not seen.flows:
            raise ValueError("there are no runs to report on")
        flows = [(clipped(n), flow.count) for n, flow in seen.flows.items() if n is not None]
        data: dict[str, Any] = {
            "answers": list(answers(seen)),
            "flows": sorted(flows, key=lambda flow: -flow[1]),
            "factors": sorted([1, *FACTORS]),
        }
        listing = _Listing(seen, room - len(script_json(data)))
    rows = [row for _, row in sorted(listing.rows.items())]
    data["columns"], data["rows"] = list(rows[0]), [list(row.values()) for row in rows]
    total = sum(flow.count for flow in seen.flows.values())
    data["notes"] = list(_notes(total, len(rows), len(listing.details)))
    return Gathered(script_json(data), listing.details)


class _Listing:
    """The rows of the latest runs, and then as many runs in detail as there is room for."""

    def __init__(self, seen: Seen, room: int) -> None:
        self._seen, self._room = seen, room
        self.rows: dict[Candidate, dict[str, Any]] = {}
        self.details: list[str] = []
        for run in sorted(seen.latest, reverse=True):
            if self._room > room * (1 - LIST_SHARE):
                self._row(run)
        for run in most_telling(seen.candidates):
            allowance, advise = Allowance(MAX_TEXT, MAX_VALUE), len(self.details) < MAX_ADVISED
            detail = script_json(run_detail(seen.whole_run(run.place), allowance, advise=advise))
            self._room -= len(detail) + _MARKUP_BYTES
            if self.details and self._room < 0:
                break
            self._row(run)["detail"] = len(self.details)
            self.details.append(detail)

    def _row(self, run: Candidate) -> dict[str, Any]:
        if run not in self.rows:
            row = run_row(self._seen.summaries[run.summary_place])
            self.rows[run] = row | {"id": clipped(row["id"]), "detail": None}
            self._room -= len(script_json(list(self.rows[run].values())))
        return self.rows[run]


def _notes(total: int, listed: int, detailed: int) -> Iterator[str]:
    if listed < total:
        yield (
            f"This file lists {listed:,} of {total:,} runs: the latest, and those kept in detail. "
            "Its totals cover them all."
        )
    if detailed < listed:
        yield f"Steps are kept for the {detailed:,} most telling runs. The others have a summary."


def _each_run(source: Iterable[Run | State] | Run | State) -> Iterator[Run]:
    for item in [source] if isinstance(source, Run | State) else source:
        if not isinstance(item, Run | State):
            raise TypeError(f"expected runs, such as load(path) gives, not {type(item).__name__}")
        yield from [item] if isinstance(item, Run) else runs_of(item)
