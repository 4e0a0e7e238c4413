"""What the analyses say about one run, arranged for showing."""

from collections import Counter
from collections.abc import Container, Iterator

import msgspec

from graphagent._adapting import MAP_ITEMS
from graphagent_trace import Log, Run, Step, conversations, critical_path, failure_origin, slack
from graphagent_trace._analysis.advice import advice
from graphagent_trace._analysis.usage.spend import Spend, calls_of, spend_of
from graphagent_trace._analysis.usage.steps import UNNAMED_MODEL, Usage, usage_of
from graphagent_trace._model.index import RunIndex
from graphagent_trace._model.run import MISSING_ROOT
from graphagent_trace._schema.ids import otel_ids_of

from .._terminal import printable


def map_items(step: Step) -> int | None:
    """How many items a Map had; None for any other step."""
    items = step.attributes.get(MAP_ITEMS)
    return items if isinstance(items, int) else None


def _as_spend(usage: Usage) -> Spend:
    fields = msgspec.structs.asdict(usage)
    return Spend(
        **{name: fields[name] for name in fields if "token" in name},
        calls=1,
        cost_usd=usage.cost_usd or 0.0,
        cost_estimated=usage.estimated,
        unpriced_models=(usage.model or UNNAMED_MODEL,) if usage.unpriced else (),
        unreported_models=(usage.model or UNNAMED_MODEL,) if usage.unreported else (),
    )


class Findings:
    """A run, and look-ups by step id.

    Attributes:
        in_flight: The unfinished steps that have no unfinished step inside them.
        end_ns: When its last step ended, or it was last heard of.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.index = RunIndex(run)
        self.steps, self.children = self.index.steps, self.index.children
        self.slack = slack(run)
        self.origin = failure_origin(run)
        usages = usage_of(run)
        self.models = {step_id: usage.model for step_id, usage in usages.items()}
        self.usage = {step_id: _as_spend(usage) for step_id, usage in usages.items()}
        self.spend = spend_of(calls_of(run))
        self.advice = advice(run)

        self.path = critical_path(run)
        self.end_ns = max(self.path[-1].end_ns, *self.index.ends.values())
        self._critical_ns: Counter[int] = Counter()
        for step, start_ns, end_ns in self.path:
            self._critical_ns[step.id] += end_ns - start_ns

        self.logs: dict[int, list[Log]] = {}
        for log in run.logs:
            self.logs.setdefault(log.parent if log.parent in self.steps else 0, []).append(log)

        # A missing root is unfinished only because its record was lost.
        unfinished = [s for s in run.steps if s.end_ns is None and s.node != MISSING_ROOT]
        waiting = {step.parent for step in unfinished}
        self.in_flight = [step for step in unfinished if step.id not in waiting]

    def outline(self, chosen: Container[int] = ()) -> Iterator[tuple[Step, int]]:
        """Each step and its depth, then those inside it. A Map's ``chosen`` items come first."""
        stack = [(self.run.root, 0)]
        while stack:
            step, depth = stack.pop()
            yield step, depth
            children = self.children.get(step.id, [])
            if map_items(step) is not None:
                children = sorted(children, key=lambda child: child.id not in chosen)
            stack += [(child, depth + 1) for child in reversed(children)]

    def parent(self, step: Step) -> Step | None:
        return None if step.parent is None else self.steps.get(step.parent)

    def ancestors(self, step: Step, limit: int) -> list[Step]:
        """The nearest ones, outermost first."""
        found: list[Step] = []
        while len(found) < limit and (parent := self.parent(step)) is not None:
            found.insert(0, step := parent)
        return found

    def path_to(self, step: Step) -> str:
        outer = [ancestor for ancestor in self.ancestors(step, 4) if ancestor.parent is not None]
        return printable(" > ".join(each.node for each in (*outer, step)))

    def step_as_json(self, step: Step) -> dict[str, object]:
        return {
            **msgspec.structs.asdict(step),
            "waits": None if step.waits is None else tuple(step.waits),
            "duration": step.duration,
            "operation": step.operation,
            "usage": self.usage.get(step.id),
            "slack": self.slack.get(step.id),
            "critical_time": self._critical_ns[step.id] / 1e9,
        }

    def as_json(self) -> dict[str, object]:
        run = self.run
        return {
            "run": run.id,
            "trace_id": run.trace_id,
            "otel_trace_id": otel_ids_of(run.trace_id, run.root.attributes)[0],
            "name": run.name,
            "failed": run.failed,
            "partial": run.partial,
            "notes": run.notes,
            "tags": run.tags,
            "caller": run.caller,
            "failure_origin": None if self.origin is None else self.origin.id,
            "in_flight": [step.id for step in self.in_flight],
            "steps": [self.step_as_json(step) for step in run.steps],
            "logs": run.logs,
            "usage": self.spend,
            "scores": run.scores,
            "conversations": conversations(run),
            "advice": self.advice,
        }
