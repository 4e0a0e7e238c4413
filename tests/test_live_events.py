import asyncio
import threading

import pytest

from graphagent import Flow, Node, State, threaded
from graphagent_exporters import LiveEvents
from support import node


async def test_events_arrive_while_the_run_goes_on_even_from_a_thread():
    heard = threading.Event()

    def work(state):
        state.log("halfway", {"share": 0.5})
        return heard.wait(60)

    async def run():
        with events:
            flow = Flow([Node("a", threaded(work), register=False)], observers=[events])
            return await flow.run("a", State(trace_id="t"))

    events, seen = LiveEvents(), []
    task = asyncio.create_task(run())
    async for event in events:
        seen.append((event.type, event.name))
        if event.type == "log":
            assert (event.trace_id, event.metadata["share"], event.missed) == ("t", 0.5, 0)
            heard.set()
    assert await task
    assert seen == [
        *[("start", "flow"), ("start", "a"), ("log", "halfway")],
        *[("end", "a"), ("end", "flow")],
    ]


async def test_a_slow_reader_keeps_the_newest_and_is_told_what_it_missed():
    names = [f"n{number}" for number in range(100)]
    with LiveEvents(max_queued=3) as events:
        await Flow(map(node, names), observers=[events]).run(">>".join(names), State())
    seen = [(event.type, event.name, event.missed) async for event in events]
    assert seen == [("start", "n99", 199), ("end", "n99", 0), ("end", "flow", 0)]
    assert events.missed == 199


async def test_a_reader_that_gave_up_waiting_loses_nothing():
    events = LiveEvents()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(events), 0.001)
    with events:
        await Flow([node("a")], observers=[events]).run("a", State())
    assert len([event async for event in events]) == 4


def test_it_must_hold_something():
    with pytest.raises(ValueError, match="max_queued must be >= 1"):
        LiveEvents(max_queued=0)
