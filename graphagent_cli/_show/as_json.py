"""What `graphagent show --json` prints."""

import msgspec

from graphagent_trace import Step, advice, conversations
from graphagent_trace._analysis import UNNAMED_MODEL, RunView, Spend
from graphagent_trace._schema import otel_ids_of


def spend_of_step(view: RunView, step: Step) -> Spend | None:
    if (usage := view.usage.get(step.id)) is None:
        return None
    fields, models = msgspec.structs.asdict(usage), (usage.model or UNNAMED_MODEL,)
    return Spend(
        **{name: fields[name] for name in fields if "token" in name},
        calls=1,
        cost_usd=usage.cost_usd or 0.0,
        cost_estimated=usage.estimated,
        unpriced_models=models if usage.unpriced else (),
        unreported_models=models if usage.unreported else (),
    )


def step_as_json(view: RunView, step: Step) -> dict[str, object]:
    return {
        **msgspec.structs.asdict(step),
        "waits": None if step.waits is None else tuple(step.waits),
        "duration": step.duration,
        "operation": step.operation,
        "usage": spend_of_step(view, step),
        "slack": view.slack.get(step.id),
        "critical_time": view.critical_seconds(step),
    }


def run_as_json(view: RunView) -> dict[str, object]:
    run = view.run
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
        "failure_origin": None if view.origin is None else view.origin.id,
        "in_flight": [step.id for step in view.in_flight],
        "steps": [step_as_json(view, step) for step in run.steps],
        "logs": run.logs,
        "usage": view.spend,
        "scores": run.scores,
        "conversations": conversations(run),
        "advice": advice(run),
    }
