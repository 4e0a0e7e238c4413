"""Adds up tokens and cost for `Metrics`, off the program's threads, as `stats` counts them."""

import _thread
import os
from collections import Counter, deque
from contextlib import suppress
from operator import attrgetter
from threading import Lock
from time import monotonic
from weakref import WeakSet

from msgspec.structs import replace
from opentelemetry.metrics import CallbackOptions, Meter, Observation

from graphagent_trace import Run, Step
from graphagent_trace._analysis import UNNAMED_MODEL, Usage, usage_of
from graphagent_trace._schema import annotated_usage, declared_kind, has_conventional_usage

from .._delivery.ledger import logger
from .labels import OTHER, Labels

BACKLOG_STEPS = 5000  # if nobody collects, a thread of ours adds them up at this many
LONG_RUN_SECONDS = 60
LONG_RUN_STEPS = 2000

_Series = tuple[tuple[str, str], ...]


class RunUsage:
    """The steps of one run that bear on its usage. Only `Spending` touches these lists.

    Attributes:
        tokens: How many have been counted for these steps.
        around_forgotten: The open steps around those that were counted and then let go.
    """

    def __init__(self, flow: str) -> None:
        self.flow = flow
        self.started = monotonic()
        self.steps: list[Step] = []
        self.counted: set[int] = set()
        self.tokens = 0
        self.around_forgotten: set[int | None] = set()

    def add(self, step: Step) -> None:
        if step.id in self.around_forgotten:  # an instrumentation's total here would repeat those
            self.around_forgotten.remove(step.id)
            self.around_forgotten.add(step.parent)
            kept = {k: v for k, v in step.attributes.items() if not has_conventional_usage([k])}
            step = replace(step, attributes=kept if annotated_usage(kept) else {})
        self.steps.append(step)

    def forget_steps(self) -> None:
        self.around_forgotten.update(step.parent for step in self.steps)
        self.around_forgotten -= self.counted
        self.steps, self.counted, self.tokens = [], set(), 0


class Spending:
    """Two steps may report one call, so a run is counted when it ends, or has gone on for long."""

    def __init__(self, meter: Meter, labels: Labels) -> None:
        self.labels = labels
        self._warned: set[tuple[str, bool]] = set()
        self._start_afresh()
        _all.add(self)
        meter.create_observable_counter(
            "graphagent.tokens", [self._observe_tokens], "{token}", "Tokens that model calls used"
        )
        meter.create_observable_counter(
            "graphagent.cost", [self._observe_cost], "{USD}", "Dollars, recorded or estimated"
        )
        meter.create_observable_counter(
            "graphagent.unpriced_calls",
            [self._observe_unpriced],
            "{call}",
            "Calls that the cost leaves out",
        )

    def _start_afresh(self) -> None:
        self._backlog: deque[tuple[RunUsage, Step | None]] = deque()
        self._open: set[RunUsage] = set()
        self._tokens: Counter[_Series] = Counter()
        self._cost: Counter[_Series] = Counter()
        self._unpriced: Counter[_Series] = Counter()
        self._lock = Lock()

    def add(self, run: RunUsage, step: Step | None) -> None:
        """Take an ended step, or None for the run's end. This never waits."""
        self._backlog.append((run, step and replace(step, input=None, output=None, error=None)))
        if len(self._backlog) % BACKLOG_STEPS == 0:
            with suppress(RuntimeError):  # out of threads, or exiting; the next collection does it
                _thread.start_new_thread(self._catch_up, ())

    def _observe_tokens(self, _options: CallbackOptions) -> list[Observation]:
        return self._observe(self._tokens)

    def _observe_cost(self, _options: CallbackOptions) -> list[Observation]:
        return self._observe(self._cost)

    def _observe_unpriced(self, _options: CallbackOptions) -> list[Observation]:
        return self._observe(self._unpriced)

    def _observe(self, totals: Counter[_Series]) -> list[Observation]:
        self._catch_up()
        with self._lock:
            return [Observation(total, dict(series)) for series, total in totals.items()]

    def _catch_up(self) -> None:
        with self._lock:
            for _ in range(len(self._backlog)):
                run, step = self._backlog.popleft()
                if step is None:
                    self._count(run)
                    self._open.discard(run)
                    continue
                self._open.add(run)
                run.add(step)
                if len(run.steps) >= LONG_RUN_STEPS:
                    self._count(run)
                    run.forget_steps()
            for run in self._open:
                if monotonic() - run.started > LONG_RUN_SECONDS:
                    self._count(run)

    def _count(self, run: RunUsage) -> None:
        if len(run.counted) == len(run.steps):
            return
        steps = {step.id: step for step in sorted(run.steps, key=attrgetter("id"))}
        usages = usage_of(Run("", "", tuple(steps.values())))
        tokens = sum(usage.tokens for usage in usages.values())
        for step_id, usage in usages.items():
            # A step that ends later may take over a call from one that has been counted.
            if step_id not in run.counted and run.tokens + usage.tokens <= tokens:
                run.tokens += usage.tokens
                self._count_call(run.flow, _caller(steps[step_id], steps), usage)
        run.counted.update(steps)

    def _count_call(self, flow: str, caller: Step, usage: Usage) -> None:
        node = self.labels.node(flow, caller.node)
        model = self.labels.model(flow, node, usage.model or UNNAMED_MODEL)
        series = ("flow", flow), ("node", node), ("model", model)
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            self._tokens[(*series, ("type", kind))] += count
        if usage.cost_usd is not None:
            self._cost[series] += usage.cost_usd  # type: ignore[assignment]
        if not usage.unpriced:
            return
        self._unpriced[(*series, ("reason", "no usage" if usage.unreported else "no price"))] += 1
        if model != OTHER and (model, usage.unreported) not in self._warned:
            self._warned.add((model, usage.unreported))
            lack = "a call that reported no usage" if usage.unreported else "no known price"
            logger.warning("Metrics: %r has %s, so graphagent.cost leaves it out", model, lack)


def _caller(step: Step, steps: dict[int, Step]) -> Step:
    """The step that made a call. A client's span is named only for its model."""
    while declared_kind(step.attributes) in ("chat", "embeddings") and step.parent in steps:
        step = steps[step.parent]
    return step


_all: WeakSet[Spending] = WeakSet()


def _after_fork() -> None:
    """The totals so far are the parent's to report, and their lock may be held."""
    for spending in list(_all):
        spending._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
