"""Records model calls and other requests at the HTTP clients, whatever library makes them."""

import sys
from functools import partial
from importlib import import_module

from graphagent._adapting import defer_steps

from ..support.setup import Setup
from .exchange import Wire
from .reports import step_holding
from .unread import watch_connections

# The module whose import starts the watching, and ours for that client.
CLIENTS = {
    "httpx": "httpx",
    "httpx2": "httpx",
    "aiohttp": "aiohttp",
    "urllib3": "urllib3",
    "lm15.transports": "lm15",
    "dspy._vendor.lm15.transports": "lm15",
}


def install(setup: Setup) -> None:
    defer_steps(step_holding)
    setup.on_stop(partial(defer_steps, None))
    watch_connections(setup)
    for library in CLIENTS:
        setup.when_imported(library, partial(_watch, library))


def _watch(library: str, setup: Setup) -> None:
    import_module(f".clients.{CLIENTS[library]}", __name__).watch(Wire(setup), sys.modules[library])
