"""Counts the calls to providers that we could not read, so that totals can say that they are short.

A client that we don't watch shows itself when it opens a TLS connection or a gRPC channel.
"""

import sys
from collections import Counter
from typing import Any

from graphagent._adapting import RunningStep, current_step

from ..._content.apis import provider_at
from ..._schema.conventions import UNREAD_CALLS
from ..support.patcher import Function
from ..support.setup import Setup
from .sending import Sending, sending

MOST_HOSTS = 20
UNWATCHED_CLIENT = "by a client that we don't watch"
UNKNOWN_API = "of a kind that we don't read"
UNREADABLE_REPLY = "whose reply we could not read"
_ANNOTATE = "annotate its step with the tokens or cost_usd"
REMEDIES = {
    UNWATCHED_CLIENT: "use httpx, aiohttp or requests, or instrument it with OpenTelemetry",
    UNKNOWN_API: _ANNOTATE,
    UNREADABLE_REPLY: _ANNOTATE,
}

unread: Counter[tuple[str, str]] = Counter()
"""This process's unread calls, by host and reason."""


def count_unread(step: RunningStep | None, host: str, reason: str) -> None:
    if (host, reason) in unread or len(unread) < MOST_HOSTS:
        unread[host, reason] += 1
    if step is not None:
        step.annotate({UNREAD_CALLS: step.fields.get("attributes", {}).get(UNREAD_CALLS, 0) + 1})


def watch_connections(setup: Setup) -> None:
    setup.when_imported("ssl", _watch_tls)
    setup.when_imported("grpc", _watch_grpc)


def watched_connection(connect: Function) -> Function:
    """For a watched client's function that connects before the request is known."""

    def connect_unnoted(*args: Any, **kwargs: Any) -> Any:
        with Sending(None, None, is_call=False):
            return connect(*args, **kwargs)

    return connect_unnoted


def _watch_tls(setup: Setup) -> None:
    context = sys.modules["ssl"].SSLContext
    setup.wrap(context, "wrap_socket", _noting(setup, "server_hostname", 5))
    setup.wrap(context, "wrap_bio", _noting(setup, "server_hostname", 4))


def _watch_grpc(setup: Setup) -> None:
    grpc = sys.modules["grpc"]
    for module in (grpc, grpc.aio):
        setup.wrap(module, "secure_channel", _noting(setup, "target", 0))


def _noting(setup: Setup, name: str, position: int) -> Function:
    """Wraps a function whose argument of this name or position is a host."""

    def wrap(connect: Function) -> Function:
        def note_and_connect(*args: Any, **kwargs: Any) -> Any:
            host = args[position] if len(args) > position else kwargs.get(name)
            if isinstance(host, bytes):
                host = host.decode("latin-1")
            if isinstance(host, str) and setup.is_on and sending() is None:
                _note_connection(host.rpartition("/")[2].partition(":")[0])
            return connect(*args, **kwargs)

        return note_and_connect

    return wrap


def _note_connection(host: str) -> None:
    if provider_at(host.lower()):
        step = current_step()
        count_unread(step and getattr(step.run, "root", None), host, UNWATCHED_CLIENT)
