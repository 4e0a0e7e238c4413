"""What `diff` compares: a few numbers from each run, for each of its nodes and edges."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from math import nan
from random import Random
from typing import NamedTuple

from ..._model.index import RunIndex
from ..._model.run import Run
from ..failures import origin_in, own_failures, telling_error
from ..timing.parallelism import Overlap, overlap_of
from ..timing.timeline import Timeline
from ..usage.spend import Calls, calls_of, spend_of

MOST_RUNS = 10_000
SIMULATED_STEPS = 50_000


class Name(NamedTuple):
    """A node. The service that a run began in is left out, since it may be a script's name."""

    node: str
    service: str | None


class Measure(NamedTuple):
    """One number of a run: of the whole run, of ``node``, or of the edge from ``source`` to it.

    ``name`` is that of a score or a model, and ``text`` one of the texts that a score takes.
    """

    kind: str
    node: Name | None = None
    source: Name | None = None
    name: str | None = None
    text: str | None = None


class Side:
    """One side of a comparison, read in one pass.

    Attributes:
        count, partial, guessed: How many runs there were, how many of them were partial, and in
            how many the order of steps was guessed.
        with_usage, scored: How many had tokens or cost; and a number for each score.
        estimated, unpriced_models, unreported_models: As in `Spend`.
        sample: The measures, by number, of at most `MOST_RUNS` runs, chosen evenly.
        origins: How many runs failed because of each node.
        fatal_errors: The same, by the node's name and the error's type.
        timelines: Some of the runs themselves, to simulate.
    """

    def __init__(self, runs: Iterable[Run], numbers: dict[Measure, int]) -> None:
        self.count = self.partial = self.guessed = self.with_usage = 0
        self.scored: Counter[str] = Counter()
        self.estimated = False
        self.unpriced_models: set[str] = set()
        self.unreported_models: set[str] = set()
        self.sample: list[tuple[array[int], array[float]]] = []
        self.origins: Counter[Name] = Counter()
        self.fatal_errors: Counter[tuple[str, str]] = Counter()
        self.timelines: list[Timeline] = []
        random, room = Random(0), SIMULATED_STEPS
        for run in runs:
            self.count += 1
            self.partial += run.partial
            timeline = Timeline(run)
            self.guessed += timeline.guessed
            self.scored.update(n for n, value in run.scores.items() if not isinstance(value, str))
            calls = calls_of(run)
            spend = spend_of(calls)
            self.with_usage += bool(spend.tokens or spend.cost_usd)
            self.estimated |= spend.cost_estimated
            self.unpriced_models.update(spend.unpriced_models)
            self.unreported_models.update(spend.unreported_models)
            if run.failed and (origin := origin_in(timeline.index)):
                error = telling_error(timeline.index, origin) or {}
                kind = error.get("type") or (origin.status if origin.failed else "False")
                self.fatal_errors[origin.node, kind] += 1
                self.origins[names_of(run).get(origin.id) or Name(run.name, None)] += 1
            if room > 0:
                room -= len(run.steps)
                self.timelines.append(timeline)
            place = len(self.sample) if self.count <= MOST_RUNS else random.randrange(self.count)
            if place < MOST_RUNS:
                found = _measures(timeline.index) | _usage_measures(calls) | _score_measures(run)
                measures = (numbers.setdefault(measure, len(numbers)) for measure in found)
                self.sample[place : place + 1] = [
                    (array("i", measures), array("d", found.values()))
                ]


def names_of(run: Run) -> dict[int, Name]:
    """By step id, for every step but a root flow."""
    home = run.root.service
    return {
        step.id: Name(step.node, None if step.service == home else step.service)
        for step in run.steps[run.root.kind == "flow" :]
    }


def _measures(index: RunIndex) -> dict[Measure, float]:
    """Steps of one run depend on each other, so each measure is one number for the whole run."""
    run, names = index.run, names_of(index.run)
    own_times = index.own_times()
    attempts = Counter(names.values())
    failures = Counter(names.get(step.id) for step in own_failures(index))
    calls: Counter[Name] = Counter()
    edges: Counter[tuple[Name, Name]] = Counter()
    seconds: defaultdict[Name, list[float]] = defaultdict(list)
    overlaps: defaultdict[Name, list[Overlap]] = defaultdict(list)
    for step_id, name in names.items():
        step = index.steps[step_id]
        if step.end_ns is not None:
            seconds[name].append(own_times[step_id] / 1e9)
            if step_id in index.children and (
                overlap := overlap_of(index, step_id, own_times[step_id])
            ):
                overlaps[name].append(overlap)
        if step.via != "retry":
            calls[name] += 1
            edges.update((names[cause.id], name) for cause in index.causes(step))
            if not step.after and step.parent is not None and step.parent in names:
                edges[names[step.parent], name] += 1

    found: dict[Measure, float] = {Measure("failures"): run.failed}
    if run.root.duration is not None:
        found[Measure("latency")] = run.root.duration
    for name, count in attempts.items():
        found[Measure("calls", name)] = calls[name] or 1
        found[Measure("failures", name)] = failures[name] / count
    for name, times in seconds.items():
        found[Measure("latency", name)] = sum(times) / len(times)
    for name, seen in overlaps.items():
        for field, values in zip(Overlap._fields, zip(*seen, strict=True), strict=True):
            found[Measure(field, name)] = sum(values) / len(values)
    for (source, name), count in edges.items():
        found[Measure("edge", name, source)] = count
    return found


def _usage_measures(calls: list[Calls]) -> dict[Measure, float]:
    """A total that is not wholly known is NaN, so that it never passes for a small one."""
    by_caller: defaultdict[Name | None, list[Calls]] = defaultdict(list)
    for each in calls:
        by_caller[None].append(each)
        by_caller[Name(each.caller, None)].append(each)
    found: dict[Measure, float] = {}
    for node, own in by_caller.items():
        spend = spend_of(own)
        found[Measure("tokens", node)] = nan if spend.unreported_models else spend.tokens
        found[Measure("cost", node)] = nan if spend.unpriced_models else spend.cost_usd
        for each in own:
            if each.model is not None:
                used = Measure("model", node, name=each.model)
                found[used] = 1 if node is None else found.get(used, 0) + each.count / spend.calls
    return found


def _score_measures(run: Run) -> dict[Measure, float]:
    """Each text of a score is a measure of its own, beside one that marks the runs with any."""
    found: dict[Measure, float] = {}
    for name, value in run.scores.items():
        if isinstance(value, str):
            found[Measure("has text", name=name)] = 1
            found[Measure("text", name=name, text=value)] = 1
        else:
            found[Measure("score", name=name)] = value
    return found
