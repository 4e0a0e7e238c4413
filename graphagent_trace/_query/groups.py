"""Runs grouped by a field: which user or model costs most, and how things went by the hour."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import structs

from .._analysis.summary import RunSummary
from .._analysis.tallies import Durations, Latency, ScoreStats, ScoreTally
from .._analysis.usage.spend import Calls, Spend, spend_of
from .._analysis.usage.steps import UNNAMED_MODEL
from .fields import TIME_FIELDS, Value, period_of, sort_key, text_of

Grouped = tuple[RunSummary, Sequence[Value]]
"""A run, and its values of the field."""


class RunGroup(Spend, frozen=True):
    """The runs with one value of a field, or with none.

    A run with several values is in each of their groups. Under ``model`` and ``node``, usage is
    that model's or node's alone, so that nothing counts twice.

    Attributes:
        trend: The same runs by hour or by day, in order, if that was asked for.
    """

    value: str | None
    runs: int
    failed_runs: int
    latency: Latency | None
    scores: tuple[ScoreStats, ...]
    trend: "tuple[RunGroup, ...]" = ()


class _Tally:
    def __init__(self) -> None:
        self.runs = self.failed = 0
        self.durations = Durations()
        self.scores = ScoreTally()
        self.calls: list[Calls] = []
        self.periods: defaultdict[str, _Tally] = defaultdict(_Tally)

    def add(self, run: RunSummary, calls: list[Calls]) -> None:
        self.runs += 1
        self.failed += run.failed
        self.calls += calls
        if run.duration is not None:
            self.durations.fresh.append(round(run.duration * 1e9))
        if run.scores:
            self.scores.add(run.scores)

    def result(self, value: str | None) -> RunGroup:
        return RunGroup(
            value,
            self.runs,
            self.failed,
            self.durations.latency(),
            self.scores.result(),
            tuple(self.periods[period].result(period) for period in sorted(self.periods)),
            **structs.asdict(spend_of(self.calls)),
        )


def run_groups(runs: Iterable[Grouped], field: str, trend: str | None = None) -> list[RunGroup]:
    """In time order for ``hour`` and ``day``; otherwise the costliest, then the largest, first."""
    tallies: defaultdict[Value | None, _Tally] = defaultdict(_Tally)
    for run, values in runs:
        for value, calls in _shares(run, field, values).items():
            tally = tallies[value]
            tally.add(run, calls)
            if trend is not None:
                tally.periods[period_of(trend, run.start_ns)].add(run, calls)
    ordered = sorted(tallies, key=lambda value: sort_key([] if value is None else [value]))
    groups = [tallies[value].result(None if value is None else text_of(value)) for value in ordered]
    if field in TIME_FIELDS:
        return groups
    return sorted(groups, key=lambda group: (-group.cost_usd, -group.tokens, -group.runs))


def _shares(
    run: RunSummary, field: str, values: Sequence[Value]
) -> dict[Value | None, list[Calls]]:
    """The groups that a run is in, and the calls that count in each."""
    if field not in ("model", "node"):
        return dict.fromkeys(values, run.calls) if values else {None: run.calls}
    shares: dict[Value | None, list[Calls]] = {value: [] for value in values}
    for calls in run.calls:
        name = calls.caller if field == "node" else calls.model or UNNAMED_MODEL
        shares.setdefault(name, []).append(calls)
    return shares or {None: []}
