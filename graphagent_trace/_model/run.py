"""A run, which every reader makes and every view takes, and how records become one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from graphagent._adapting import (
    CONTENT_CUT,
    CONTENT_SHED,
    DROPPED_KEYS,
    DROPPED_WAITS,
    UNPLACED_CALLS,
)

from .._schema.conventions import (
    EVALUATION_EVENT,
    EVALUATION_LABEL,
    EVALUATION_NAME,
    EVALUATION_VALUE,
)
from .._schema.records import CONTENT_FIELDS, StepRecord, record_of, step_from_record
from .._schema.step import Step as Step
from .._schema.step import Wait as Wait
from .barriers import with_barrier_waits

MISSING_ROOT = "(missing root)"
GUESSED_ORDER = "The order of steps was guessed from their timing"

# Notebooks ask the Run itself for its picture. The view is named, since no model imports a view.
_NOTEBOOK_VIEW = "graphagent_trace._views.notebook:to_html"

# The attributes that mark a loss, and what a run says of the steps that have them.
_LOSS_NOTES = {
    CONTENT_CUT: "the content of {} passed the size limit, and was cut",
    CONTENT_SHED: "the content of {} was not kept",
    DROPPED_KEYS: "{} used more state keys than were recorded",
    DROPPED_WAITS: "{} had more waits or causes than were recorded",
    UNPLACED_CALLS: "some calls to annotate, log or capture found no step, and are counted on {}",
}
_LOSS_MARKS = frozenset(_LOSS_NOTES)


class Log(Struct, frozen=True, gc=False):
    """A custom entry, made during the step ``parent``. Its time is exact to the microsecond."""

    time_ns: int
    text: str
    parent: int
    attributes: Mapping[str, Any] = {}


class Run(Struct, frozen=True):
    """One outermost ``flow.run``, or one trace of another system.

    Attributes:
        steps: In start order, the root first. A step's parent and causes come before it.
        logs: In time order.
        caller: The ``trace_id``, ``run`` and ``id`` of the step that started this run.
        traceparent: The W3C header that this run continued.
        partial: Whether any step was evicted, lost or left unfinished.
        notes: What a reader had to repair or guess, for showing to people.
        scores: The latest value of each score that was given to this run or its trace.
        tracestate: The W3C header that came with ``traceparent``.
        prices: The `Prices` of ``--prices``, if it was loaded with them. They are never stored.
    """

    id: str
    trace_id: str
    steps: tuple[Step, ...]
    logs: tuple[Log, ...] = ()
    tags: Mapping[str, Any] = {}
    caller: Mapping[str, Any] | None = None
    traceparent: str | None = None
    partial: bool = False
    notes: tuple[str, ...] = ()
    scores: Mapping[str, bool | float | str] = {}
    tracestate: str | None = None
    prices: Any = None

    @staticmethod
    def from_entries(
        entries: Iterable[tuple[float, str, Mapping[str, Any]]],
        open_steps: Iterable[Mapping[str, Any]] = (),
        *,
        trace_id: str | None = None,
    ) -> list[Run]:
        """The runs, oldest first, in what an observer collected or ``state.snapshot()`` gave.

        ``trace_id`` serves for runs whose root is not among them.
        """
        builders: dict[str, RunBuilder] = {}
        copies: dict[int, Any] = {}  # one for all steps, so that a shared message stays shared
        for time, text, metadata in [*entries, *((0.0, "", known) for known in open_steps)]:
            run_id = metadata["run"]
            if run_id is None:  # logged outside any run
                continue
            if run_id not in builders:
                builders[run_id] = RunBuilder(run_id, trace_id)
            if metadata["kind"] == "log":
                own = {k: v for k, v in metadata.items() if k not in ("kind", "run", "parent")}
                builders[run_id].add_log(time, text, metadata["parent"], deepcopy(own))
                continue
            record = record_of(metadata)
            if record.attributes:
                record.attributes = deepcopy(record.attributes)
            for name in CONTENT_FIELDS:
                if name in metadata:
                    setattr(record, name, deepcopy(metadata[name], copies))
            builders[run_id].add_step(record)
        runs = (builder.build() for builder in builders.values())
        return sorted(runs, key=lambda run: run.root.start_ns)

    @property
    def root(self) -> Step:
        return self.steps[0]

    @property
    def name(self) -> str:
        return self.root.node

    @property
    def failed(self) -> bool:
        """Whether the root failed or gave False. A cancelled run did not fail."""
        root = self.root
        return root.failed or (root.result is False and root.status != "CANCELLED")

    @property
    def had_errors(self) -> bool:
        """Whether any step failed, even one that was retried or handled."""
        return any(step.failed for step in self.steps)

    def _repr_html_(self) -> str:
        """How a notebook draws a run."""
        return str(resolve_name(_NOTEBOOK_VIEW)(self))

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        partial = ", partial" if self.partial else ""
        summary = f"{self.root.status}, {len(self.steps)} steps{partial}"
        return f"<Run {self.name!r} of trace {self.trace_id!r}: {summary}>"


class RunBuilder:
    """Collects the records of one run, in any order."""

    def __init__(self, run_id: str, trace_id: str | None = None) -> None:
        self.run_id = run_id
        self.trace_id = trace_id
        self.root: StepRecord | None = None
        self.steps: dict[int, Step] = {}
        self.logs: list[Log] = []
        self.notes: tuple[str, ...] = ()

    def add_step(self, record: StepRecord, service: str | None = None) -> None:
        """An end replaces its start. Raises ValueError for edges that could form a cycle."""
        step = step_from_record(record, service)
        if step.end_ns is not None or step.id not in self.steps:
            self.steps[step.id] = step
            if step.parent is None:
                self.root = record

    def add_log(self, timestamp: float, text: str, parent: int, attributes: dict[str, Any]) -> None:
        # Epoch seconds in a float are good to the microsecond, and no further.
        self.logs.append(Log(round(timestamp * 1e6) * 1000, text, parent, attributes))

    def build(self) -> Run:
        steps = with_barrier_waits([self.steps[step_id] for step_id in sorted(self.steps)])
        logs = tuple(sorted(self.logs, key=attrgetter("time_ns")))
        copied = self.root.notes if self.root else ()
        notes = tuple(dict.fromkeys(copied + self.notes + loss_notes(steps)))
        scores = logged_scores(logs) if logs else {}
        trace_id = self.trace_id or self.run_id
        root = self.root
        if root is None:
            start_ns = min([step.start_ns for step in steps] + [log.time_ns for log in logs])
            steps = (missing_root(start_ns), *steps)
            return Run(self.run_id, trace_id, steps, logs, partial=True, notes=notes, scores=scores)
        return Run(
            self.run_id,
            root.trace_id or trace_id,
            steps,
            logs,
            root.tags or {},
            None if root.caller is None else asdict(root.caller),
            root.traceparent,
            partial=len(steps) < root.step_count or None in [s.end_ns for s in steps],
            notes=notes,
            scores=scores,
            tracestate=root.tracestate,
        )


def logged_scores(logs: Iterable[Log]) -> dict[str, bool | float | str]:
    """The latest result of each evaluator, among logs that are in time order."""
    scores: dict[str, bool | float | str] = {}
    for result in (log.attributes for log in logs if log.text == EVALUATION_EVENT):
        name, value = result.get(EVALUATION_NAME), result.get(EVALUATION_VALUE)
        if not isinstance(value, int | float):
            value = result.get(EVALUATION_LABEL)
        if name and isinstance(name, str) and isinstance(value, int | float | str):
            scores[name] = value
    return scores


def missing_root(start_ns: int) -> Step:
    """Stands in for a root whose name and times were lost."""
    return Step(0, "flow", MISSING_ROOT, "UNFINISHED", None, start_ns, None)


def loss_notes(steps: Sequence[Step]) -> tuple[str, ...]:
    """What a run says of the content and the details that its steps lost."""
    marked = [s for s in steps if s.attributes and not _LOSS_MARKS.isdisjoint(s.attributes)]
    if not marked:
        return ()
    counts = sorted(Counter(m for s in marked for m in _LOSS_MARKS if m in s.attributes).items())
    return tuple(_LOSS_NOTES[mark].format(f"{n:,} step{'s' * (n > 1)}") for mark, n in counts)
