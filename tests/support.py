"""What many tests share."""

import itertools
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from graphagent import Node

ROOT = Path(__file__).parents[1]


def node(name, value=True, **options):
    """An unregistered node that returns `value`, or raises it if it is an exception."""

    async def fn(state):
        if isinstance(value, BaseException):
            raise value
        return value

    return Node(name, fn, register=False, **options)


def run_python(*args, env=None, timeout=120, **options):
    """A real Python process, which never inherits an OpenTelemetry endpoint."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
    return subprocess.run(
        [sys.executable, *map(str, args)],
        env={**inherited, "COLUMNS": "120", **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


def run_command(*args, **options):
    return run_python("-m", "graphagent_cli", *args, **options)


# Below those that the system hands out, so that no connection takes one before its server does.
# Each process of the tests has its own stretch of them.
_ports = itertools.count(10_000 + os.getpid() % 100 * 200)


def free_port():
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port
