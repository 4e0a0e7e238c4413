"""All that the page shows of one run, within fixed limits. Times are seconds from its start."""

from collections.abc import Mapping
from heapq import nlargest
from itertools import islice
from typing import Any

from graphagent._adapting import TOOL_INFERRED
from graphagent_trace import Run, Step, Wait, advice
from graphagent_trace._analysis import RunView, Usage
from graphagent_trace._model import CALLED_RUN

from .conversation import Talk, content_of
from .overview import MAX_NOTE
from .rows import spend_view
from .run_graph import RunGraph
from .text import Allowance, as_text, clipped, plain, without_blanks

MAX_STEPS = 2000
MAX_EDGES = 300
MAX_LOGS = 500
MAX_CAUSES = 20
MAX_SEGMENTS = 50
MAX_ATTRIBUTES = 128
MAX_WAITS = 20


def run_detail(run: Run, allowance: Allowance, *, advise: bool = True) -> dict[str, Any]:
    view = RunView(run)
    detail = _Detail(view, allowance).build()
    if advise and len(run.steps) <= MAX_STEPS and (found := advice(view.run)):
        detail["advice"] = plain(found, MAX_NOTE)
    return detail


def _usage_view(usage: Usage) -> dict[str, Any]:
    """A cost of 0 stays, since it is not the same as no price."""
    return {key: value for key, value in plain(usage).items() if value or key == "cost_usd"}


class _Detail:
    def __init__(self, view: RunView, allowance: Allowance) -> None:
        self.view, self.run, self.allowance = view, view.run, allowance
        self._text = allowance.text
        self.talk = Talk(view.run, allowance)  # first, so that it has the text it needs
        self.graph = RunGraph(view)

    def build(self) -> dict[str, Any]:
        run, graph, critical, origin = self.run, self.graph, self.view.critical, self.view.origin
        vertices, edges = list(graph.vertices()), graph.edges()
        drawn = {vertex["step"] for vertex in vertices} | {origin.id if origin else 0}
        said = self.talk.calls | self.talk.origins.keys()

        def importance(step: Step) -> tuple[bool, bool, bool, bool, float]:
            marks = step.id in drawn, step.status != "OK", step.id in said, step.id in critical
            return *marks, step.duration or 0

        # In this order, so that the text allowed goes to the steps that matter.
        steps = {s.id: self._step(s) for s in nlargest(MAX_STEPS, run.steps, key=importance)}
        nearest_kept: dict[int, int] = {}
        for step in run.steps:
            around = nearest_kept.get(graph.index.parent_id(step), 0)
            nearest_kept[step.id] = step.id if step.id in steps else around
            if step.id in steps:
                steps[step.id]["under"] = around

        logs = run.logs
        if len(logs) > MAX_LOGS:
            logs = logs[: MAX_LOGS // 2] + logs[-MAX_LOGS // 2 :]
        times = [step.end_ns or step.start_ns for step in run.steps] + [x.time_ns for x in logs]
        fields = {
            "first": self._time(min(step.start_ns for step in run.steps)),
            "last": self._time(max(times)),
            "steps": [steps[step_id] for step_id in sorted(steps)],
            "vertices": vertices,
            "edges": edges[:MAX_EDGES],
            "logs": [
                {
                    "time": self._time(log.time_ns),
                    "step": log.parent,
                    "text": self._text(log.text),
                    "attributes": self._attributes(log.attributes),
                }
                for log in logs
            ],
            "origin": origin.id if origin else None,
            "caller": run.caller and plain([run.caller["run"], run.caller["id"]]),
            "whole": {"steps": len(run.steps), **spend_view(self.view.spend)},
            "notes": self._notes(len(edges)),
            "conversations": self.talk.conversations,
            "madeUp": self.talk.made_up,
            "gist": self.talk.gist,
        }
        return without_blanks(fields)

    def _step(self, step: Step) -> dict[str, Any]:
        view = self.view
        segments = view.segments.get(step.id, [])
        longest = nlargest(MAX_SEGMENTS, segments, key=lambda s: s.end_ns - s.start_ns)
        facts = {
            "Expression": step.expr,
            "Service": step.service,
            "Reads": ", ".join(step.reads),
            "Writes": ", ".join(step.writes),
        }
        raised = view.origin_error if step is view.origin else step.error
        error = raised and {
            key: self._text(raised.get(key, "")) for key in ("type", "message", "stack")
        }
        usage, waits = view.usage.get(step.id), view.waits.get(step.id, [])
        is_call = step.id in self.talk.calls
        fields = {
            "id": step.id,
            "node": clipped(step.node),
            "status": step.status,
            "result": step.status == "OK"
            and step.result not in (None, True)
            and clipped(str(step.result)),
            "gaveFalse": step.status == "OK" and step.result is False,
            "attempt": step.attempt > 1 and step.attempt,
            "item": view.item_indexes.get(step.id),
            "operation": step.operation or (is_call and "chat"),
            "parent": step.parent,
            "after": list(step.after[:MAX_CAUSES]),
            "moreCauses": len(step.after) > MAX_CAUSES and len(step.after) - MAX_CAUSES,
            "via": step.via,
            "vertex": self.graph.vertex_of[step.id],
            "start": self._time(step.start_ns),
            "seconds": step.duration,
            "slack": view.slack.get(step.id),
            "critical": view.critical_seconds(step) or None,
            "segments": [(self._time(s.start_ns), self._time(s.end_ns)) for s in longest],
            "error": error or None,
            "service": self._entered_service(step),
            "calledRun": CALLED_RUN in step.attributes
            and clipped(str(step.attributes[CALLED_RUN])),
            "isInferred": TOOL_INFERRED in step.attributes,
            "remarks": [self._text(remark, 500) for remark in view.remarks(step)],
            "facts": [(term, self._text(text, 500)) for term, text in facts.items() if text],
            "attributes": self._attributes(step.attributes),
            "waits": [
                self._wait(wait)
                for wait in nlargest(MAX_WAITS, waits, key=lambda w: w.end_ns - w.start_ns)
            ],
            "moreWaits": len(waits) > MAX_WAITS and len(waits) - MAX_WAITS,
            "blocking": step.blocking or None,
            "usage": usage and _usage_view(usage),
            "effects": self.talk.effects.get(step.id),
            "origins": self.talk.origins.get(step.id),
        }
        content = {"input": step.input, "output": step.output} if not is_call else {}
        return without_blanks(fields) | {
            key: content_of(value, self.allowance)
            for key, value in content.items()
            if value is not None
        }

    def _entered_service(self, step: Step) -> str | None:
        """Its service, if that is not its parent's."""
        parent = self.view.parent(step)
        is_entry = parent is not None and step.service != parent.service
        return clipped(step.service) if is_entry and step.service else None

    def _wait(self, wait: Wait) -> dict[str, Any]:
        fields = plain(wait)
        times = {"from": self._time(fields.pop("start_ns")), "to": self._time(fields.pop("end_ns"))}
        return without_blanks(fields | times)

    def _time(self, time_ns: int) -> float:
        return (time_ns - self.run.root.start_ns) / 1e9

    def _attributes(self, attributes: Mapping[str, Any]) -> list[tuple[str, str]]:
        pairs = []
        for key, value in islice(attributes.items(), MAX_ATTRIBUTES):
            if self.allowance.left <= 0:
                break
            pairs.append((self._text(key), self._text(as_text(value))))
        if left_out := len(attributes) - len(pairs):
            pairs.append(("…", f"{left_out:,} more, left out of the report"))
        return pairs

    def _notes(self, edge_count: int) -> list[str]:
        run = self.run
        notes = []
        if len(run.steps) > MAX_STEPS:
            notes.append(
                f"The timeline shows {MAX_STEPS:,} of {len(run.steps):,} steps: "
                "failures first, then models and tools, the critical path and the longest."
            )
        if self.talk.left_out:
            notes.append(f"The conversation's last {self.talk.left_out:,} turns are left out.")
        if edge_count > MAX_EDGES:
            notes.append(f"The graph shows {MAX_EDGES} of its {edge_count:,} edges.")
        if len(run.logs) > MAX_LOGS:
            notes.append(
                f"Of {len(run.logs):,} logs, the first and last {MAX_LOGS // 2} are shown."
            )
        if not self.talk.conversations and self.view.missing_content:
            notes.append(self.view.missing_content)
        return notes + [clipped(note.text, 500) for note in self.view.notes]
