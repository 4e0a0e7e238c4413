"""What could be changed in one run. Each saving is measured by a simulation."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from heapq import nlargest
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from ..._content.calls import Call, model_calls
from ..._content.origins import ungrounded
from ..._model.run import Run, Step
from ..retries import failures_in_words, provider_failed, retries_of
from ..timing.guesses import PROMPT_NS
from ..timing.limits import Limit
from ..timing.simulation import Simulation
from ..timing.timeline import Timeline
from ..usage.steps import Usage, unpriced_models, usage_of
from .independence import AskedTogether, independent_series
from .repeats import repeated_calls

LEAST_BLOCKING_SECONDS = 0.025  # a framework's own work can hold the loop for less
MOST_SIMULATED = 20
"""For each kind of advice in a run. The subjects that took most time go first."""

_Subject = TypeVar("_Subject", bound=Hashable)


class Finding(NamedTuple):
    """One change to one run.

    Attributes:
        subject: What tells it from others of its kind, in any run.
        framework: Whose words suit the change.
        details: What else the words need.
        guessed: Whether its saving rests on guessed order.
    """

    kind: str
    subject: Hashable
    nodes: tuple[str, ...]
    framework: str | None
    details: Mapping[str, Any]
    saved_ns: float
    cost_usd: float
    run_ns: int
    guessed: bool
    notes: tuple[str, ...]


def findings_in(run: Run) -> Iterator[Finding]:
    finder = _Finder(run)
    yield from finder.barriers()
    yield from finder.limits()
    yield from finder.blocking()
    yield from finder.independent()
    yield from finder.repeated()
    yield from finder.retries()
    yield from finder.ungrounded()


class _Finder:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.timeline = Timeline(run)
        self.index = self.timeline.index

    def barriers(self) -> Iterator[Finding]:
        index, events, gates = self.index, self.timeline.events, self.timeline.barriers
        by_graph: defaultdict[str, list[Step]] = defaultdict(list)
        for step_id in gates:
            step = index.steps[step_id]
            by_graph[index.steps[index.parent_id(step)].node].append(step)

        def is_held(step: Step) -> bool:
            ready = max((index.ends[cause.id] for cause in index.causes(step)), default=0)
            return events.times[gates[step.id]] - ready > PROMPT_NS

        for graph, steps in self._longest(by_graph):
            if held := list(filter(is_held, steps)):
                saved_ns = self._simulation.saving_ns(lifted=[gates[step.id] for step in steps])
                yield self._finding("barrier", graph, held, saved_ns)

    def limits(self) -> Iterator[Finding]:
        alike: defaultdict[Hashable, list[Limit]] = defaultdict(list)
        for limit in self.timeline.limits:
            # Items that never overlap seem to queue for one worker, whatever their Map allows.
            is_reached = limit.map is None or limit.slots == limit.capacity
            if limit.queued and is_reached and not limit.is_queue:
                alike[limit.kind, limit.map and limit.name, limit.capacity].append(limit)
        queued = {key: [s for limit in alike[key] for s in limit.queued] for key in alike}
        for key, steps in self._longest(queued):
            limits, first, notes = alike[key], alike[key][0], []
            # Without all of a limit's holders, the best estimate is that each wait would halve.
            halved = {event: 0.5 for limit in limits for event in limit.delays}
            if halved:
                notes.append(
                    "The slots were held outside the run, so the saving assumes that each wait "
                    "would halve."
                )
            saved_ns = self._simulation.saving_ns(doubled=limits, gaps=halved)
            named = [first.map] if first.map else steps
            details = {"resource": first.kind, "capacity": first.capacity or first.slots or None}
            yield self._finding("limit", key, named, saved_ns, details=details, notes=notes)

    def blocking(self) -> Iterator[Finding]:
        blocks = self.timeline.blocks
        blockers = (self.index.steps[step_id] for step_id in blocks)
        known = (step for step in blockers if (step.blocking or 0) >= LEAST_BLOCKING_SECONDS)
        for name, steps in self._longest(_by_name(known)):
            saved_ns = self._simulation.saving_ns(
                lifted=[e for step in steps for e in blocks[step.id]]
            )
            details = {"seconds": max(step.blocking or 0 for step in steps)}
            yield self._finding("blocking", name, steps, saved_ns, details=details)

    def independent(self) -> Iterator[Finding]:
        alike: defaultdict[tuple[str, ...], list[list[Step]]] = defaultdict(list)
        asked = AskedTogether(self.run, self._calls)
        repeats = {step.id for steps in self._repeats.values() for step in steps}
        for series in independent_series(self.index, repeats, asked):
            alike[tuple(dict.fromkeys(step.node for step in series))].append(series)
        members = {names: [step for series in alike[names] for step in series] for names in alike}
        for names, steps in self._longest(members):
            together = [[step.id for step in series] for series in alike[names]]
            saved_ns = Simulation(self.timeline, together, self._simulation).saving_ns()
            details = {
                "are_tools": steps[0].operation == "tool",
                "asked_together": all(
                    asked(*pair) for each in alike[names] for pair in pairwise(each)
                ),
            }
            yield self._finding("independent", names, steps, saved_ns, details=details)

    def repeated(self) -> Iterator[Finding]:
        again: defaultdict[str, list[Step]] = defaultdict(list)
        late = []  # One that began while the first still ran would have had to wait for that.
        for first, repeats in self._repeats.items():
            again[first.node] += repeats
            late += [step.id for step in repeats if step.start_ns >= self.index.ends[first.id]]
        spared = self.index.with_descendants(late)
        for name, steps in self._longest(again):
            dropped = self.index.with_descendants(step.id for step in steps)
            saved_ns = self._simulation.saving_ns(dict.fromkeys(dropped & spared, 0))
            details = {"times": len(steps)}
            yield self._finding("repeated", name, steps, saved_ns, dropped, details)

    def retries(self) -> Iterator[Finding]:
        index, start_of = self.index, self.timeline.start_of
        retry_of = retries_of(index)
        for name, failed in self._longest(_by_name(retry_of)):
            dropped = index.with_descendants(step.id for step in failed)
            backoffs = {start_of[retry_of[step].id]: 0 for step in failed}
            paces = dict.fromkeys(dropped, 0)
            saved_ns = self._simulation.saving_ns(paces, timeouts_too=True, gaps=backoffs)
            details = {
                "times": len(failed),
                "cause": failures_in_words(failed),
                "by_provider": all(map(provider_failed, failed)),
                "paused": sum(retry_of[s].start_ns - index.ends[s.id] for s in failed) / 1e9,
            }
            yield self._finding("retries", name, failed, saved_ns, dropped, details)

    def ungrounded(self) -> Iterator[Finding]:
        for step, tool, pointer, _ in ungrounded(self.run, self._calls):
            # The value stays out of the text: it may be private, and advice is passed around.
            found = self._finding("ungrounded", tool, [step], 0, details={"pointer": pointer})
            yield found._replace(nodes=(tool,), guessed=False)

    @cached_property
    def _simulation(self) -> Simulation:
        return Simulation(self.timeline)

    @cached_property
    def _calls(self) -> list[Call]:
        return model_calls(self.run)

    @cached_property
    def _repeats(self) -> dict[Step, list[Step]]:
        return repeated_calls(self.index, self._calls)

    @cached_property
    def _usage(self) -> dict[int, Usage]:
        return usage_of(self.run)

    def _longest(self, groups: Mapping[_Subject, list[Step]]) -> list[tuple[_Subject, list[Step]]]:
        ends = self.index.ends
        return nlargest(
            MOST_SIMULATED,
            groups.items(),
            lambda item: sum(ends[s.id] - s.start_ns for s in item[1]),
        )

    def _finding(
        self,
        kind: str,
        subject: Hashable,
        steps: list[Step],
        saved_ns: float,
        dropped: Iterable[int] = (),
        details: Mapping[str, Any] | None = None,
        notes: Iterable[str] = (),
    ) -> Finding:
        """``dropped`` are the ids of the steps whose cost the change would save."""
        spent = [self._usage[step_id] for step_id in dropped if step_id in self._usage]
        notes = list(notes)
        notes += [
            f"The cost leaves out calls to {m}, whose price or usage is unknown."
            for m in unpriced_models(spent)
        ]
        if any(usage.estimated for usage in spent):
            notes.append("The cost is estimated from a list of prices.")
        return Finding(
            kind,
            subject,
            tuple(dict.fromkeys(step.node for step in steps)),
            self._framework_of(steps[0]),
            details or {},
            saved_ns,
            sum(usage.cost_usd or 0 for usage in spent),
            self.timeline.duration_ns,
            self.timeline.guessed,
            tuple(notes),
        )

    def _framework_of(self, step: Step) -> str | None:
        """The framework that ran a step; None for a step of the program's own code."""
        if step.kind == "step" and step.operation != "tool":
            return None
        is_ours = step.kind != "step"
        while True:
            if isinstance(framework := step.attributes.get("framework"), str):
                return framework
            if step.expr is not None:
                return "graphagent" if is_ours else None
            if step.id == 0:
                return None
            step = self.index.steps[self.index.parent_id(step)]


def _by_name(steps: Iterable[Step]) -> dict[str, list[Step]]:
    groups: defaultdict[str, list[Step]] = defaultdict(list)
    for step in steps:
        groups[step.node].append(step)
    return groups
