"""What if a node were faster or slower? Recorded runs, simulated."""

from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from msgspec import Struct

from graphagent import State

from ..._model.assembly import as_runs
from ..._model.run import Run
from ..tallies import EXACT_VALUES, Durations, Latency
from .critical_path import critical_times
from .simulation import Simulation
from .timeline import Timeline, guessed_order_note

RANKING_FACTOR = 0.5
# Ranking simulations a run once for each node, so in a large run only the most promising are tried.
RANKING_STEPS = 200_000
FEWEST_TRIED = 20
MOST_FACTOR = 1e6

_Key = tuple[str, str | None]


class Saving(Struct, frozen=True):
    """What changing one node alone would save: a negative amount if it would cost time.

    Attributes:
        factor: What the node's durations were multiplied by.
        seconds: The mean over all runs, those that never reach the node included.
        share: The same, as a share of the mean run.
    """

    node: str
    service: str | None
    factor: float
    seconds: float
    share: float


class WhatIf(Struct, frozen=True):
    """The latency of runs as recorded and with all the changes made; each node's part in that."""

    runs: int
    before: Latency
    after: Latency
    savings: tuple[Saving, ...]
    notes: tuple[str, ...]


def what_if(
    runs: Iterable[Run | State] | Run | State, changes: Mapping[str, float] | None = None
) -> WhatIf:
    """Predict latency with some nodes' durations, inner steps included, multiplied by factors.

    ``changes`` maps a node's name, or ``service:name``, to its factor: 0.5 is twice as fast.
    With none, ``savings`` ranks every node by what halving its duration would save.

    Each run keeps its route, results, retries and timeouts; a limit keeps its size.

    Raises:
        ValueError: There are no runs, a factor is out of range, or no run has a named node.
    """
    changes = _checked(changes or {})
    before, after = Durations(), Durations()
    saved_ns: dict[_Key, float] = {}
    count = partial = guessed = crowded = raced = 0
    unmatched, names = set(changes), set[str]()
    for count, run in enumerate(as_runs(runs), 1):
        partial += run.partial
        timeline = Timeline(run)
        simulation, recorded = Simulation(timeline), timeline.duration_ns
        guessed += timeline.guessed
        raced += bool(timeline.losers)
        if changes:
            present = {(step.node, step.service) for step in run.steps}
            factors = {key: f for key in present if (f := _factor(changes, *key)) is not None}
            if unmatched:
                names.update(node for node, _ in present)
                unmatched -= {name for key in factors for name in _names(*key)}
            together = simulation.saving_ns(_paces(timeline, factors)) if factors else 0
            after.fresh.append(max(recorded - together, 0))
        else:
            for step in run.steps[1:]:
                saved_ns.setdefault((step.node, step.service), 0)
            promising = _promising(timeline)
            most = max(FEWEST_TRIED, RANKING_STEPS // len(run.steps))
            crowded += len(promising) > most
            factors = dict.fromkeys(promising[:most], RANKING_FACTOR)
            after.fresh.append(recorded)
        before.fresh.append(recorded)
        for key, factor in factors.items():
            saving = simulation.saving_ns(_paces(timeline, {key: factor}))
            saved_ns[key] = saved_ns.get(key, 0) + saving
        if count % EXACT_VALUES == 0:
            before.fold()
            after.fold()

    old, new = before.latency(), after.latency()
    if old is None or new is None:
        raise ValueError("there are no runs to simulate")
    if unmatched:
        name = min(unmatched)
        nearest = ", ".join(map(repr, get_close_matches(name, names, 5, cutoff=0)))
        raise ValueError(f"no run has a node {name!r}; the nearest names are {nearest}")
    savings = []
    for key, total_ns in sorted(saved_ns.items(), key=lambda item: (-item[1], item[0][0])):
        chosen, seconds = _factor(changes, *key), total_ns / count / 1e9
        factor = RANKING_FACTOR if chosen is None else chosen
        savings.append(Saving(*key, factor, seconds, seconds / old.mean if old.mean else 0))
    notes = _notes(count, partial, guessed, raced, crowded)
    return WhatIf(count, old, new, tuple(savings), tuple(notes))


def _checked(changes: Mapping[str, float]) -> Mapping[str, float]:
    if not isinstance(changes, Mapping):
        raise TypeError("changes must map node names to factors, as in {'search': 0.5}")
    for name, factor in changes.items():
        if not isinstance(factor, int | float) or not 0 <= factor <= MOST_FACTOR:
            raise ValueError(
                f"the factor of {name!r} must be a number from 0 to {MOST_FACTOR:,.0f}, "
                f"not {factor!r}"
            )
    return changes


def _names(node: str, service: str | None) -> tuple[str, ...]:
    return (node,) if service is None else (f"{service}:{node}", node)


def _factor(changes: Mapping[str, float], node: str, service: str | None) -> float | None:
    return next((changes[name] for name in _names(node, service) if name in changes), None)


def _paces(timeline: Timeline, factors: Mapping[_Key, float]) -> dict[int, float]:
    """A step that has no factor of its own goes at its parent's pace."""
    root = timeline.run.root
    paces = {0: factors.get((root.node, root.service), 1.0)}
    for parent, children in sorted(timeline.index.children.items()):
        for child in children:
            paces[child.id] = factors.get((child.node, child.service), paces[parent])
    return paces


def _promising(timeline: Timeline) -> list[_Key]:
    """The nodes that could save time, those that hold most of the critical path first."""
    held = Counter(critical_times(timeline))
    promise: Counter[_Key] = Counter()
    for parent, children in reversed(timeline.index.children.items()):
        for child in children:
            held[parent] += held[child.id]
            promise[child.node, child.service] += held[child.id]
    # Off the path, a node can help only by freeing a slot.
    queued = any(limit.holds and limit.queued for limit in timeline.limits)
    return [key for key, held_ns in promise.most_common() if held_ns or queued]


def _notes(count: int, partial: int, guessed: int, raced: int, crowded: int) -> Iterable[str]:
    if partial:
        yield f"Partial runs: {partial:,} of {count:,}. Each is simulated as far as it is known."
    if guessed:
        yield guessed_order_note(guessed, count)
    if raced:
        yield (
            f"Runs in which a step was cancelled once another had ended: {raced:,}. How long it "
            "would have taken is unknown, so it never comes first in a simulation."
        )
    if crowded:
        yield (
            f"Runs too large to try every node in: {crowded:,}. There, the nodes that held least "
            "of the critical path count as saving nothing."
        )
