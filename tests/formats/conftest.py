import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from graphagent import Flow, Graph, Map, Node, State, subscribe
from graphagent_trace import load, runs_of
from support import node

EXPRESSION = "plan >> (search & slow) | double >> agent"


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes as a file, and loads it."""

    def save_and_load(content, name="trace.json"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(load(path))

    return save_and_load


@pytest.fixture(scope="session")
def record_runs():
    """Makes runs that use every field of the record: a flow, and another that it calls."""

    async def search(state):
        await state.update("tries", lambda tries: (tries or 0) + 1)
        if state["tries"] == 1:
            raise ConnectionError("index is down")
        state.log("found ☕", {"hits": [1, 2], "event": None, "message": "hi"})
        with state.step("chat") as chat:
            state.annotate(model="small", input_tokens=12, cost_usd=2.0, big=2**62, error={"a": 1})
        with state.step("tool", after=[chat.id]):
            await Flow([node("note")], name="helper").run("note", state["helper"])
        return True

    async def hang(state):
        await asyncio.Event().wait()

    async def double(state, item):
        return 2 * item

    def record(*observers):
        decide, answer = node("decide", "go"), node("answer")
        nodes = [
            node("plan"),
            Node("search", search, retries=1, register=False),
            Node("slow", hang, timeout=0.001, register=False),
            Map("double", double, over="items", into="doubled", register=False),
            Graph("agent", start=decide, edges=[decide - "go" >> answer], register=False),
        ]
        helper = State(trace_id="ticket 8")
        state = State(
            {"items": [1, 2], "helper": helper},
            trace_id="ticket 7",
            tags={"version": 2, "flags": ["a"]},
            track_keys=True,
        )
        flow = Flow(nodes, name="ask")
        with ExitStack() as stack:
            for observer in observers:
                stack.enter_context(subscribe(observer))
            with ThreadPoolExecutor() as pool:  # Playwright may have a loop on this thread
                pool.submit(asyncio.run, flow.run(EXPRESSION, state)).result()
        return runs_of(state) + runs_of(helper)

    return record
