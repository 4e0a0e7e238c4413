"""Traces any Python program, unchanged."""

import os
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib import import_module

from graphagent import State

from .support.children import propagate_to_children
from .support.setup import Setup
from .support.tracing import Install, Tracing
from .wire.hosts import checked_hosts, propagate_to

# The module whose import starts an adapter, and that adapter's module here.
ADAPTERS = {
    "opentelemetry.trace": "spans",
    "langchain_core": "frameworks.langgraph",
    "pocketflow": "frameworks.pocketflow",
    "agents": "frameworks.agents_sdk",
    "pydantic_ai": "frameworks.pydantic_ai",
    "mcp": "frameworks.mcp",
    "workflows": "frameworks.llamaindex",
}


def instrument(
    state: State | Callable[[], State] = State,
    *,
    observers: Iterable[object] = (),
    content: bool = False,
    runtime: bool = True,
    propagate: Iterable[str] | None = None,
) -> Tracing:
    """Record this process's frameworks, model calls and spans, until the handle is stopped.

    It imports no framework: each adapter starts when the program imports its library.

    Args:
        state: The State to record all runs on, or a function that makes one for each run.
        observers: Subscribed for as long as tracing is on.
        content: Capture prompts, tools' arguments and state values, for those observers and States.
        runtime: Watch asyncio and threads for causes and waits. ``GRAPHAGENT_RUNTIME=0`` also
            turns that off.
        propagate: The hosts that requests send a ``traceparent`` to, in place of loopback.
    """
    observers, hosts = list(observers), checked_hosts(propagate)
    options = {"content": content, "runtime": runtime, "propagate": hosts}
    adapters = all_adapters(runtime=runtime, propagate=hosts)
    adapters["children"] = partial(propagate_to_children, instrument, state, observers, options)
    return Tracing(adapters, state, observers, content=content)


def all_adapters(*, runtime: bool, propagate: tuple[str, ...] | None) -> dict[str, Install]:
    adapters = {library: on_import_of(library) for library in ADAPTERS}
    adapters["web requests"] = _adapter("web")
    adapters["HTTP clients"] = _adapter("wire")
    adapters["tools"] = _adapter("tools")
    adapters["propagation"] = partial(propagate_to, propagate)
    if runtime and os.environ.get("GRAPHAGENT_RUNTIME") != "0":
        adapters["tools' functions"] = _adapter("tools.functions")
        return {"asyncio": _adapter("runtime"), **adapters}
    return {"asyncio's queues": _adapter("support.consumers"), **adapters}


def trace_pocketflow(
    state: State | Callable[[], State] = State, *, observers: Iterable[object] = ()
) -> Tracing:
    """Record every PocketFlow run in this process from now on, until the handle is stopped.

    Args:
        state: The State to record all runs on, or a function that makes one for each run.
            By default each run gets a new State, and so a trace id of its own.
        observers: Subscribed for as long as tracing is on.

    Raises:
        ImportError: PocketFlow is not installed.
    """
    try:
        import_module("pocketflow")
    except ImportError as error:
        message = "trace_pocketflow needs PocketFlow: pip install pocketflow"
        raise ImportError(message, name="pocketflow") from error
    return Tracing({"pocketflow": on_import_of("pocketflow")}, state, observers)


# These two are cached because handles know a shared adapter by its function.


@cache
def on_import_of(library: str) -> Install:
    return lambda setup: setup.when_imported(library, _adapter(ADAPTERS[library]))


@cache
def _adapter(module: str) -> Install:
    def install(setup: Setup) -> None:
        import_module(f".{module}", __package__).install(setup)

    return install
