import os
import textwrap

import pytest

from collectors import Receiver

PRELUDE = """
import asyncio, os, sys, time
from graphagent import Flow, Node, State, subscribe
from graphagent_exporters import Journal, OtlpExporter

def record(observer, name, steps=1):
    state = State()
    with subscribe(observer), state.step(name):
        for _ in range(steps - 1):
            with state.step("inner"):
                pass
"""


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def record():
    """`record(observer, name, steps)` shows it one run of that many steps. Scripts have it too."""
    names = {}
    exec(PRELUDE, names)
    return names["record"]


@pytest.fixture
def script(tmp_path):
    def write(body):
        path = tmp_path / "script.py"
        path.write_text(PRELUDE + textwrap.dedent(body))
        return path

    return write
