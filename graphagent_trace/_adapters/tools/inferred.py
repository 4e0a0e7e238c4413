"""Tools that we did not see running, and know of only because their results go to the model."""

from typing import Any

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

Metadata = dict[str, Any]

_FAILED = {"type": "ToolError", "message": "the model was told that it failed", "stack": ""}


def result_of(ask: Ask, history: History) -> Part | None:
    if ask.id is not None:
        return history.results_by_id.get(ask.id)
    position, calls = ask.turn.asks.index(ask), history.calls
    if position < min(len(calls), len(history.results)):
        call = calls[position]
        arguments = parsed(call.get("arguments")) or {}
        if (call["name"], arguments) == (ask.name, ask.as_asked or {}):
            return history.results[position]
    return None


def infer_tools(setup: Setup, turn: Turn, history: History) -> None:
    """Give a step to each tool that ran unseen, somewhere between that turn and this request."""
    parent, ended = turn.parent, _ended_since(turn.step)
    while not parent.is_open and parent.parent is not None:
        parent = parent.parent
    unseen = _take_unseen(turn, history, ended)
    # Steps that the reply set going, such as requests, are most likely these tools' work.
    work = _caused_by(turn.step, ended) if parent is turn.parent else []
    is_one_each = len(work) == len(unseen)
    inferred: list[tuple[RunningStep, Part, int | None]] = []
    for position, (ask, result) in enumerate(unseen):
        start_ns, end_ns, after = turn.step.end_ns, None, (turn.step.id,)
        own = work[position : position + 1] if is_one_each else work
        if is_one_each:
            start_ns, end_ns, after = own[0]["start_ns"], _end_of(own[0]), own[0]["after"]
        is_placed = parent is turn.parent and parent.run.watcher is not None
        step = setup.begin(
            ask.name,
            parent=parent,
            start_ns=start_ns,
            after=after if is_placed else None,
            fields={"waits": tuple(map(_wait_for, own))} if own else None,
            outlasts=True,
        )
        step.annotate({OPERATION: "execute_tool", TOOL_NAME: ask.name, TOOL_INFERRED: True})
        step.annotate({TOOL_CALL_ID: ask.id} if ask.id else {})
        step.capture_if_asked(input=ask.as_asked, output=result.get("response"))
        inferred.append((step, result, end_ns))
        for listener in name_listeners:
            listener.missed(ask.name)
    for step, result, end_ns in inferred:  # only now, or each would seem to follow the one before
        if result.get("is_error"):
            step.end("ERR", False, dict(_FAILED), end_ns)
        else:
            step.finish(end_ns=end_ns)


def _take_unseen(turn: Turn, history: History, ended: list[Metadata]) -> list[tuple[Ask, Part]]:
    """Leaves out those whose steps said only later that they were tools, as a span may."""
    recorded = [
        (tool_name_of(step["attributes"]) or step["node"], tool_call_id_of(step["attributes"]))
        for step in filter(_is_tool, ended)
    ]
    unseen = []
    for ask in sorted(turn.asks, key=lambda ask: ask in turn.unseen):
        was_unseen = turn.unseen.pop(ask, False) and ask.failed_attempt is None
        same = [tool for tool in ((ask.name, ask.id), (ask.name, None)) if tool in recorded]
        if same:
            recorded.remove(same[0])
        elif was_unseen and (result := result_of(ask, history)) is not None:
            unseen.append((ask, result))
        elif was_unseen and not history.results and ask.name in "".join(history.texts):
            unseen.append((ask, {}))  # its framework tells the model in plain text
    return unseen


def _ended_since(call: RunningStep) -> list[Metadata]:
    """The steps of its run that began after it, as far as the State has kept them, by their ids."""
    run, found = call.run, []
    with run.trace.lock:
        for _, _, metadata in reversed(run.trace.entries):
            if metadata["run"] == run.id and metadata["kind"] != "log":
                if metadata["id"] == call.id:
                    break
                found.append(metadata)
    return sorted(found, key=lambda step: step["id"])


def _caused_by(call: RunningStep, ended: list[Metadata]) -> list[Metadata]:
    reached, found = {call.id}, []
    for step in ended:
        if not reached.isdisjoint(step["after"]):
            reached.add(step["id"])
            found += [] if _is_tool(step) else [step]
    return found


def _is_tool(step: Metadata) -> bool:
    return declared_kind(step.get("attributes", {})) == "tool"


def _end_of(step: Metadata) -> int:
    return int(step["start_ns"] + round(step["duration"] * 1e9))


def _wait_for(step: Metadata) -> Metadata:
    times = {"start_ns": step["start_ns"], "end_ns": _end_of(step)}
    return {"step": step["id"], "reason": "result", **times}
