"""Runs grouped by a field: which user or model costs most, and how things went by the hour."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap

from msgspec import Struct, structs

from .._analysis.summary import RunSummary
from .._analysis.tallies import Durations, Latency, ScoreStats, ScoreTally
from .._analysis.usage.spend import Calls, Spend, spend_of
from .._analysis.usage.steps import UNNAMED_MODEL
from .fields import TIME_FIELDS, Value, composed, period_of, sort_key, text_of

Grouped = tuple[RunSummary, Sequence[Value]]
"""A run, and its values of the field."""


class RunGroup(Spend, frozen=True):
    """The runs with one value of a field, or with none.

    A run with several values is in each of their groups. Under ``model`` and ``node``, usage is
    that model's or node's alone, so that nothing counts twice.

    Attributes:
        trend: The same runs by minute, hour or day, in order, if that was asked for.
        first_start_ns: When the earliest of them started.
    """

    value: str | None
    runs: int
    failed_runs: int
    latency: Latency | None
    scores: tuple[ScoreStats, ...]
    first_start_ns: int
    trend: "tuple[RunGroup, ...]" = ()


class AlikeRuns(Struct, gc=False):
    """Runs with the same values, the same period, and calls to the same models by the same nodes.

    Attributes:
        durations_ns: Of those that ended.
    """

    values: Sequence[Value]
    count: int
    failed: int
    first_start_ns: int
    durations_ns: list[int]
    calls: list[Calls]
    scores: Sequence[Mapping[str, bool | float | str]]


class _Tally:
    def __init__(self) -> None:
        self.runs = self.failed = 0
        self.first_start_ns = 2**63
        self.durations = Durations()
        self.scores = ScoreTally()
        self.calls: list[Calls] = []
        self.periods: defaultdict[str, _Tally] = defaultdict(_Tally)

    def add(self, runs: AlikeRuns, calls: list[Calls]) -> None:
        self.runs += runs.count
        self.failed += runs.failed
        self.calls += calls
        self.first_start_ns = min(self.first_start_ns, runs.first_start_ns)
        self.durations.fresh.extend(runs.durations_ns)
        for scores in runs.scores:
            self.scores.add(scores)

    def result(self, value: str | None) -> RunGroup:
        return RunGroup(
            value,
            self.runs,
            self.failed,
            self.durations.latency(),
            self.scores.result(),
            self.first_start_ns,
            tuple(self.periods[period].result(period) for period in sorted(self.periods)),
            **structs.asdict(spend_of(self.calls)),
        )


def run_groups(runs: Iterable[Grouped], field: str, trend: str | None = None) -> list[RunGroup]:
    return merged_groups(starmap(_alone, runs), field, trend)


def _alone(run: RunSummary, values: Sequence[Value]) -> AlikeRuns:
    durations_ns = [] if run.duration is None else [round(run.duration * 1e9)]
    return AlikeRuns(values, 1, run.failed, run.start_ns, durations_ns, run.calls, [run.scores])


def merged_groups(parts: Iterable[AlikeRuns], field: str, trend: str | None) -> list[RunGroup]:
    tallies: defaultdict[Value | None, _Tally] = defaultdict(_Tally)
    for runs in parts:
        for value, calls in _shares(runs, field).items():
            tally = tallies[value]
            tally.add(runs, calls)
            if trend is not None:
                tally.periods[period_of(trend, runs.first_start_ns)].add(runs, calls)
    groups = {v: tally.result(None if v is None else text_of(v)) for v, tally in tallies.items()}
    return in_order(groups, field)


def in_order(by_value: Mapping[Value | None, RunGroup], field: str) -> list[RunGroup]:
    """In time order for a field of time; otherwise the costliest, then the largest, first."""
    values = sorted(by_value, key=lambda value: sort_key([] if value is None else [value]))
    groups = [by_value[value] for value in values]
    if field in TIME_FIELDS:
        return groups
    return sorted(groups, key=lambda group: (-group.cost_usd, -group.tokens, -group.runs))


def _shares(runs: AlikeRuns, field: str) -> dict[Value | None, list[Calls]]:
    """The groups that these runs are in, and the calls that count in each."""
    if field not in ("model", "node"):
        return dict.fromkeys(runs.values, runs.calls) if runs.values else {None: runs.calls}
    shares: dict[Value | None, list[Calls]] = {value: [] for value in runs.values}
    for calls in runs.calls:
        name = calls.caller if field == "node" else calls.model or UNNAMED_MODEL
        shares.setdefault(composed(name), []).append(calls)
    return shares or {None: []}
