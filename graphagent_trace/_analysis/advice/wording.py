"""Advice in words: what was found, and then the change, as each framework would put it."""

from ..._model.wording import counted, format_duration
from .findings import Finding

_MOST_NAMES = 4
_LONGEST_NAME = 60

CAUTIONS = {
    "barrier": "Check that no node reads what another wrote without an edge from it.",
    "limit": "The limit may be what protects a service, which could be slower under more load.",
    "blocking": "A thread helps only if the work waits or releases the GIL; else use a process.",
    "independent": (
        "No data was seen to pass between them. Side effects, and whether one decides that the "
        "next runs at all, are yours to judge."
    ),
    "repeated": "Leave it if the call has side effects, or if you want a second answer.",
}

# By kind and then framework. None is for plain Python, and for frameworks with no entry.
_CHANGES: dict[str, dict[str | None, str]] = {
    "barrier": {
        "langgraph": (
            "LangGraph ends a superstep before it begins the next. Make each parallel branch "
            "one node, or a subgraph."
        ),
        None: "Make each parallel branch one step, so that it runs at its own pace.",
    },
    "limit": {None: "Double the limit."},
    "blocking": {
        "graphagent": "Write it as a plain def, and wrap that in threaded().",
        "langgraph": "Write it as a plain def, which LangGraph runs in a thread.",
        "openai-agents": "Use an async client in the tool, or asyncio.to_thread().",
        "pydantic-ai": "Write the tool as a plain def, which pydantic-ai runs in a thread.",
        "llamaindex": "Write the step as a plain def, which the workflow runs in a thread.",
        None: "Use an async client, or move the call into asyncio.to_thread().",
    },
    "independent": {
        "graphagent": "Run them together, as ({joined}).",
        "langgraph": "Give them edges from the same node, and join them with add_edge([...], ...).",
        "pocketflow": "Run them in one AsyncNode, with asyncio.gather().",
        "llamaindex": "Start each with ctx.send_event(), and join them with ctx.collect_events().",
        None: "Run them together, with asyncio.gather() or a thread pool.",
    },
    "independent tools": {
        "pydantic-ai": "Drop sequential=True from the tools, so that they run together.",
        None: "Run them together, with asyncio.gather() or a thread pool.",
    },
    "provider": {
        None: (
            "Send fewer requests at once, ask for a higher rate limit, or fall back to another "
            "model or host."
        ),
    },
    "repeated": {
        "graphagent": "Keep the first result in the State.",
        "langgraph": "Keep the first result in the state, or give its node a CachePolicy.",
        "pocketflow": "Keep the first result in the shared store.",
        "llamaindex": "Keep the first result in ctx.store.",
        None: "Keep the first result, and use it again.",
    },
    "retries": {
        "graphagent": "Remove the cause; if waiting can't help, narrow retry_on or cut backoff.",
        "langgraph": "Remove the cause; if waiting can't help, narrow the RetryPolicy's retry_on.",
        "pocketflow": "Remove the cause; if waiting can't help, lower max_retries or wait.",
        None: "Remove the cause, or stop retrying what can't succeed.",
    },
    "ungrounded": {
        "pydantic-ai": "Give the model a way to look it up, and raise ModelRetry on a bad one.",
        None: "Give the model a way to look it up, or have it ask, and check it in the tool.",
    },
}
_LARGER_LIMITS: dict[str, dict[str | None, str]] = {
    "Map": {
        "pocketflow": "Use an AsyncParallelBatchNode; the saving is for two items at a time.",
        None: "Give the Map concurrency={doubled}.",
    },
    "Semaphore": {
        "langgraph": "Double it, or max_concurrency if the config sets that.",
        None: "Make it Semaphore({doubled}).",
    },
    "ThreadPoolExecutor": {
        "langgraph": "Use max_workers={doubled}, or max_concurrency={doubled} in the config.",
        None: "Give the pool max_workers={doubled}.",
    },
    "CapacityLimiter": {None: "Give it total_tokens={doubled}."},
    "ConnectionPool": {None: "Give the client max_connections={doubled}."},
    "Lock": {None: "Hold it for less time, or use a lock for each key; the saving is for two."},
}


def advice_text(example: Finding, nodes: tuple[str, ...]) -> str:
    """Its figures are those of the example run."""
    details, names, changes = example.details, _listed(nodes), _CHANGES[example.kind]
    size = details.get("capacity")
    match example.kind:
        case "barrier":
            found = f"Other branches held back {names}, which needed nothing from them."
        case "limit":
            resource = details["resource"]
            changes = _LARGER_LIMITS.get(resource, changes) if size else changes
            who = f"The items of {names}" if resource == "Map" else names
            found = f"{who} queued at the {_short(resource)}" + (
                f"'s limit of {size:,}." if size else "."
            )
        case "blocking":
            found = f"{names} held the event loop for {format_duration(details['seconds'])}."
        case "independent":
            changes = _CHANGES["independent tools"] if details["are_tools"] else changes
            who = names if len(nodes) > 1 else f"The calls of {names}"
            found = f"{who} ran one after another, with no data passing between them."
            if details["asked_together"]:
                found = f"{who} ran one after another, though one reply asked for them together."
        case "repeated":
            found = (
                f"{names} was called {counted(details['times'], 'more time')} with the same input."
            )
        case "retries":
            attempts, cause = counted(details["times"], "failed attempt"), _short(details["cause"])
            found = f"{names} was retried after {attempts} ({cause})."
            if details["by_provider"]:
                changes, paused = _CHANGES["provider"], format_duration(details["paused"])
                found = (
                    f"The provider held up {names}: {attempts} ({cause}), and {paused} of pauses."
                )
        case _:
            where = _short(details["pointer"])
            found = (
                f"The model may have invented the {where} that it gave {names}: that value is in "
                "no earlier message or result."
            )
    change = changes.get(example.framework, changes[None])
    joined = " & ".join(map(_short, nodes))
    return f"{found} {change.format(doubled=2 * (size or 0), joined=joined)}"


def _listed(nodes: tuple[str, ...]) -> str:
    names = [_short(name) for name in nodes[:_MOST_NAMES]] + ["others"] * (len(nodes) > _MOST_NAMES)
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
