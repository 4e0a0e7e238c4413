"""Reading the engine's record in tests."""

import asyncio

from graphagent import Node


def events(state):
    return [event for _, event, _ in state.trace]


def steps(state, name=None):
    """The metadata of the ended steps, in start order."""
    found = [m for _, _, m in state.trace if m["kind"] != "log" and name in (None, m["node"])]
    return sorted(found, key=lambda metadata: metadata["start_ns"])


def step(state, name):
    (only,) = steps(state, name)
    return only


def edges(state):
    """(cause's name, via, name) for every edge."""
    names = {(m["run"], m["id"]): m["node"] for m in steps(state)}
    return [(names[m["run"], i], m["via"], m["node"]) for m in steps(state) for i in m["after"]]


def scripted(name, *values, **options):
    """A node that returns or raises each value in turn, and then the last for ever."""
    script = list(values)

    async def fn(state):
        value = script.pop(0) if len(script) > 1 else script[0]
        if isinstance(value, BaseException):
            raise value
        return value

    return Node(name, fn, register=False, **options)


async def forever(*_):
    await asyncio.Event().wait()


class Recorder:
    def __init__(self):
        self.starts = []
        self.entries = []

    def on_start(self, state, metadata):
        self.starts.append(metadata)

    def on_entry(self, state, entry):
        self.entries.append(entry)

    def assert_paired(self):
        """Each start has one end, and each run's root ends last."""
        ended = [m for _, _, m in self.entries if m["kind"] != "log"]
        keys = [(m["run"], m["id"]) for m in ended]
        assert len(set(keys)) == len(keys)
        assert sorted(keys) == sorted((m["run"], m["id"]) for m in self.starts)
        last = {m["run"]: m for _, _, m in self.entries if m["run"] is not None}
        for run, root in last.items():
            assert root.get("id") == 0
            assert root["step_count"] == sum(m["run"] == run for m in ended)
