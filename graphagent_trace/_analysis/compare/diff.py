"""What changed between two sets of runs, and what is only noise."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from graphagent import State

from ..._model.assembly import as_runs
from ..._model.run import Run
from ..timing.parallelism import Overlap, seconds_lost
from ..timing.timeline import guessed_order_note
from ..usage.spend import cost_notes
from .effects import Effects
from .headline import headline
from .measures import MOST_RUNS, Measure, Side
from .significance import FALSE_ALARMS, Column, p_values, ranks

FEWEST_RUNS = 5
# Two recordings never meet the same machine, so smaller shifts are real but mean nothing.
LEAST_SHIFT_SECONDS = 0.001
LEAST_SHIFT_SHARE = 0.1
LEAST_REGRESSION_SHARE = 0.01
LEAST_USAGE_SHARE = 0.01
# Names that hold an id would otherwise make a useless test of every run.
_FEWEST_SIGHTINGS = 3
_USAGE_KINDS = ("tokens", "cost")
_UNTIMED_KINDS = (*_USAGE_KINDS, "model", "score")


class Change(Struct, frozen=True):
    """One difference: of the whole run if ``node`` is None, of an edge if it has a ``source``.

    Attributes:
        kind: What ``before`` and ``after`` are. For ``"latency"``, seconds: a node's own time for
            each step. For ``"failures"``, the share of runs, or of a node's attempts, that failed.
            For ``"added"``, ``"removed"`` and ``"calls"``, how often in a run. For ``"routing"``,
            how often the edge was taken for each call of its source. For ``"parallelism"``, how
            many of a node's children ran at once, on average. For ``"tokens"`` and ``"cost"``,
            those of a run, or of a node's calls in a run. For ``"model"``, the share of runs, or
            of a node's calls, that used it. For ``"score"``, its mean.
        statistic: ``"mean"``; or ``"median"``, for a shift that outliers hide.
        latency_effect: The seconds that this adds to the mean run.
        failure_effect: What this adds to the share of runs that fail.
        p_value: Allows for all the tests made. None if there were too few runs to test.
        regression: Whether this is more than noise, and means more failures or slower runs.
        name: The model's or the score's. For a score of text it is ``NAME=TEXT``, and the values
            are the share of its runs that have that text.
    """

    kind: str
    node: str | None
    service: str | None
    source: str | None
    statistic: str
    before: float
    after: float
    latency_effect: float
    failure_effect: float
    p_value: float | None
    regression: bool
    name: str | None = None


class Diff(Struct, frozen=True):
    """What `diff` found.

    Attributes:
        tested: Whether there were enough runs to tell change from noise. If not, ``changes``
            holds every difference, and none is called a regression.
        changes: The whole run's first, then the largest effect on the whole run.
        regression: Whether any change is one.
        headline: The verdict in a few sentences, with new failures named.
    """

    before_runs: int
    after_runs: int
    tested: bool
    regression: bool
    changes: tuple[Change, ...]
    notes: tuple[str, ...]
    headline: str


class _Shift(NamedTuple):
    """A difference that may be noise, and the values that would tell."""

    measure: Measure
    kind: str
    statistic: str
    before: float
    after: float
    column: Column


def diff(
    before: Iterable[Run | State] | Run | State, after: Iterable[Run | State] | Run | State
) -> Diff:
    """Nodes and edges that came or went, and shifts in time, failures, routes, cost and scores.

    Two samples of one workload show any change at all at most 2% of the time. That takes at
    least 5 runs a side: with fewer, differences are listed untested. Each side is read once.

    Raises:
        ValueError: A side has no runs.
    """
    return compare_sides(as_runs(before), as_runs(after))[0]


def compare_sides(before: Iterable[Run], after: Iterable[Run]) -> tuple[Diff, Side, Side]:
    """`diff`, with the sides as it read them."""
    numbers: dict[Measure, int] = {}
    old, new = Side(before, numbers), Side(after, numbers)
    for name, side in (("before", old), ("after", new)):
        if not side.count:
            raise ValueError(f"there are no runs {name} the change")
    sizes = len(old.sample), len(new.sample)
    tested = min(sizes) >= FEWEST_RUNS
    columns = _columns(old, new, numbers, _FEWEST_SIGHTINGS if tested else 1)
    shifts = list(_shifts(columns, *sizes))
    chances = p_values([s.column for s in shifts], *sizes) if tested else [None] * len(shifts)

    means = {shift.measure: shift for shift in shifts if shift.statistic == "mean"}
    kept: dict[Measure, tuple[_Shift, float | None]] = {}
    for shift, chance in zip(shifts, chances, strict=True):
        if _is_sizeable(shift) and (chance is None or chance <= FALSE_ALARMS):
            # The mean is what adds up to the whole run, so it speaks for a median that agrees.
            mean = means[shift.measure]
            agrees = _is_sizeable(mean) and (mean.after > mean.before) == (
                shift.after > shift.before
            )
            kept.setdefault(shift.measure, (mean if agrees else shift, chance))
    timed = [shift for shift, _ in kept.values() if shift.kind not in _UNTIMED_KINDS]
    effects = Effects(old, new, [(shift.measure, shift.before, shift.after) for shift in timed])
    changes = [_change(shift, chance, effects) for shift, chance in kept.values()]
    usage = {s.kind: s.before for s in means.values() if s.measure == Measure(s.kind)}
    changes.sort(key=lambda change: _rank(change, effects.mean_run, usage))
    regression = any(change.regression for change in changes)
    notes = tuple(_notes(old, new))
    said = headline(changes, old, new, tested=tested)
    return Diff(old.count, new.count, tested, regression, tuple(changes), notes, said), old, new


def _columns(
    old: Side, new: Side, numbers: dict[Measure, int], fewest: int
) -> dict[Measure, Column]:
    """Turn each run's measures into each measure's runs, if it has at least so many."""
    sample = old.sample + new.sample
    measures = np.concatenate([measures for measures, _ in sample])
    runs = np.repeat(np.arange(len(sample)), [len(measures) for measures, _ in sample])
    order = np.argsort(measures, kind="stable")
    runs, values = runs[order], np.concatenate([values for _, values in sample])[order]
    bounds = np.searchsorted(measures[order], np.arange(len(numbers) + 1)).tolist()
    return {
        measure: (runs[start:stop], values[start:stop])
        for measure, start, stop in zip(numbers, bounds, bounds[1:], strict=False)
        if stop - start >= fewest
    }


def _shifts(columns: dict[Measure, Column], before: int, after: int) -> Iterator[_Shift]:
    everyone = np.arange(before + after)

    def in_every_run(measure: Measure) -> NDArray[np.float64]:
        counts = np.zeros(before + after)
        runs, values = columns[measure]
        counts[runs] = values
        return counts

    for measure, (runs, values) in columns.items():
        kind = measure.kind
        # The rest of an Overlap only serves to judge its parallelism.
        if kind in Overlap._fields and not (
            kind == "parallelism" and _overlap_moved_time(measure, columns, before)
        ):
            continue
        if kind == "has text":
            continue
        if kind in _USAGE_KINDS:
            values = in_every_run(measure)
            runs, values = everyone[~np.isnan(values)], values[~np.isnan(values)]
        elif kind == "model":
            runs = columns[Measure("tokens", measure.node)][0]
            values = in_every_run(measure)[runs]
        elif kind == "text":
            kind, runs = "score", columns[Measure("has text", name=measure.name)][0]
            values = in_every_run(measure)[runs]
        elif kind in ("calls", "edge"):
            if runs[0] >= before or runs[-1] < before:
                kind = "added" if runs[0] >= before else "removed"
            if kind == "edge":
                kind, counts = "routing", in_every_run(measure)
                runs, calls = columns[Measure("calls", measure.source)]
                values = counts[runs] / calls
            else:
                runs, values = everyone, in_every_run(measure)
        split = int(runs.searchsorted(before))
        if not 0 < split < len(runs) or values.min() == values.max():
            continue
        old, new = values[:split], values[split:]
        means = float(old.sum()) / len(old), float(new.sum()) / len(new)
        yield _Shift(measure, kind, "mean", *means, (runs, values))
        if kind in ("latency", *_USAGE_KINDS):
            medians = float(np.median(old)), float(np.median(new))
            yield _Shift(measure, kind, "median", *medians, (runs, ranks(values)))
        elif kind in ("added", "removed"):  # whether it ran at all may be clearer than how often
            yield _Shift(measure, kind, "mean", *means, (runs, np.sign(values)))


def _overlap_moved_time(measure: Measure, columns: dict[Measure, Column], before: int) -> bool:
    """Whether a node's duration shifted because more, or fewer, of its children ran at once."""
    is_old = columns[measure][0] < before
    if is_old.all() or not is_old.any():
        return False
    fields = np.array([columns[measure._replace(kind=field)][1] for field in Overlap._fields])
    narrow, wide = sorted(Overlap(*fields[:, side].mean(axis=1)) for side in (is_old, ~is_old))
    return seconds_lost(wide, narrow) >= max(LEAST_SHIFT_SECONDS, LEAST_SHIFT_SHARE * wide.busy)


def _is_sizeable(shift: _Shift) -> bool:
    least = 1e-9  # rounding
    if shift.kind == "latency":
        least = max(LEAST_SHIFT_SECONDS, LEAST_SHIFT_SHARE * min(shift.before, shift.after))
    elif shift.kind in _USAGE_KINDS:
        least = max(least, LEAST_USAGE_SHARE * min(shift.before, shift.after))
    return abs(shift.after - shift.before) >= least


def _change(shift: _Shift, chance: float | None, effects: Effects) -> Change:
    _, name, source, subject, text = shift.measure
    latency = failure = 0.0
    if shift.kind not in _UNTIMED_KINDS:
        latency, failure = effects.of(shift.measure, shift.before, shift.after)
    if shift.kind in ("latency", "parallelism"):
        worse = latency > LEAST_REGRESSION_SHARE * effects.mean_run
    else:
        worse = shift.kind == "failures" and shift.after > shift.before
    return Change(
        shift.kind,
        name.node if name else None,
        name.service if name else None,
        source.node if source else None,
        shift.statistic,
        shift.before,
        shift.after,
        latency,
        failure,
        chance,
        worse and chance is not None,
        subject if text is None else f"{subject}={text}",
    )


def _rank(
    change: Change, mean_run: float, usage: dict[str, float]
) -> tuple[bool, float, bool, str]:
    """``usage`` holds the mean run's tokens and cost, by kind."""
    effect = abs(change.latency_effect) / (mean_run or 1) + abs(change.failure_effect)
    if change.kind in _USAGE_KINDS and usage.get(change.kind):
        effect = abs(change.after - change.before) / usage[change.kind]
    return change.node is not None, -effect, change.source is not None, change.node or ""


def _notes(old: Side, new: Side) -> Iterator[str]:
    fewest = min(old.count, new.count)
    if fewest < FEWEST_RUNS:
        yield (
            f"With fewer than {FEWEST_RUNS} runs a side, change cannot be told from noise: "
            "any of these differences may be chance."
        )
    elif fewest < 20:
        yield "With fewer than 20 runs a side, only stark changes can show."
    if max(old.count, new.count) > MOST_RUNS:
        yield f"A random {MOST_RUNS:,} runs stand for a side that has more."
    if old.partial or new.partial:
        yield (
            f"Partial runs: {old.partial:,} before and {new.partial:,} after. "
            "Their lost steps look like steps that did not run."
        )
    if old.guessed or new.guessed:
        yield guessed_order_note(old.guessed + new.guessed, old.count + new.count)
    yield from cost_notes(
        old.estimated or new.estimated,
        old.unpriced_models | new.unpriced_models,
        old.unreported_models | new.unreported_models,
    )
