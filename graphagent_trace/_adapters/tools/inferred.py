"""Tools that we did not see running, and know of only because their results go to the model."""

from graphagent._adapting import TOOL_INFERRED, RunningStep

from ..._content.apis.chat import Part, parsed
from ..._schema.genai import (
    OPERATION,
    TOOL_CALL_ID,
    TOOL_NAME,
    declared_kind,
    tool_call_id_of,
    tool_name_of,
)
from ..support.setup import Setup
from .history import History
from .turns import Ask, Turn, name_listeners


def result_of(ask: Ask, history: History) -> Part | None:
    if ask.id is not None:
        return history.results_by_id.get(ask.id)
    position, calls = ask.turn.asks.index(ask), history.calls
    if position < min(len(calls), len(history.results)):
        call = calls[position]
        if call["name"] == ask.name and (parsed(call.get("arguments")) or {}) == (
            ask.as_asked or {}
        ):
            return history.results[position]
    return None


def infer_tools(setup: Setup, turn: Turn, history: History) -> None:
    """Give a step to each tool that ran unseen. We know only that it lay between the calls."""
    parent, start_ns = turn.parent, turn.step.end_ns
    while not parent.is_open and parent.parent is not None:
        parent = parent.parent
    recorded = _tools_recorded_since(turn)
    inferred: list[tuple[RunningStep, Part]] = []
    for ask in list(turn.unseen):
        result = result_of(ask, history) or ({} if not history.results else None)
        if result is None or not turn.unseen.pop(ask, False):
            continue
        if same := next((r for r in recorded if r in ((ask.name, ask.id), (ask.name, None))), None):
            recorded.remove(same)
            continue
        step = setup.begin(ask.name, parent=parent, start_ns=start_ns, outlasts=True)
        step.annotate({OPERATION: "execute_tool", TOOL_NAME: ask.name, TOOL_INFERRED: True})
        step.annotate({TOOL_CALL_ID: ask.id} if ask.id else {})
        step.capture_if_asked(input=ask.as_asked, output=result.get("response"))
        inferred.append((step, result))
        for listener in name_listeners:
            listener.missed(ask.name)
    for step, result in inferred:
        if result.get("is_error"):
            message = "the model was told that it failed"
            step.end("ERR", False, {"type": "ToolError", "message": message, "stack": ""})
        else:
            step.finish()


def _tools_recorded_since(turn: Turn) -> list[tuple[str, str | None]]:
    """The names and call ids of steps that said only later that they were tools, as spans may."""
    run, found = turn.parent.run, []
    with run.trace.lock:
        for _, _, metadata in reversed(run.trace.entries):
            if metadata["run"] != run.id:
                continue
            if metadata.get("id") == turn.step.id:
                break
            attributes = metadata.get("attributes", {})
            if metadata["kind"] != "log" and declared_kind(attributes) == "tool":
                name = tool_name_of(attributes) or metadata["node"]
                found.append((name, tool_call_id_of(attributes)))
    for ask in turn.asks:
        if ask not in turn.unseen and (ask.name, ask.id) in found:
            found.remove((ask.name, ask.id))
    return found
