import asyncio
import contextlib
import contextvars
import itertools

import pytest

from graphagent import END, Flow, Graph, Map, Node, Router, Staged, State
from recording import Recorder, edges, events, forever, scripted, steps
from support import node


async def test_branches_run_at_once_each_in_its_own_context():
    meeting, variable = asyncio.Barrier(2), contextvars.ContextVar("v", default=None)

    def branch(name):
        async def fn(state):
            unset = variable.get() is None
            variable.set(name)
            await meeting.wait()
            return unset and variable.get() == name

        return Node(name, fn, timeout=30, register=False)

    assert await Flow([branch("a"), branch("b")]).run("a & b", State())


@pytest.mark.parametrize("pauses", [0, 3])
async def test_a_raising_branch_cancels_and_outwaits_its_siblings(pauses):
    error = ValueError()

    async def fail(state):
        for _ in range(pauses):
            await asyncio.sleep(0)
        raise error

    async def tidy(state):
        try:
            await forever()
        finally:
            for _ in range(5):
                await asyncio.sleep(0)
            state["tidied"] = True

    state = State()
    nodes = [Node("t", tidy, register=False), Node("f", fail, raise_errors=True, register=False)]
    with pytest.raises(ValueError) as caught:
        await Flow([*nodes, node("never")]).run("(t >> never) & f", state)
    assert caught.value is error
    assert state["tidied"]
    assert events(state) == ["f:ERR", "t:CANCELLED", "flow:ERR"]


async def test_a_thousand_runs_on_one_flow_and_state_share_no_edge():
    everyone = asyncio.Barrier(2000)

    async def meet(state):
        await everyone.wait()
        return True

    flow = Flow([node("A"), *(Node(n, meet, register=False) for n in "BC"), node("D")])
    state = State(max_trace=5000)
    assert all(await asyncio.gather(*(flow.run("A >> (B & C) >> D", state) for _ in range(1000))))
    runs = {}
    for m in steps(state):
        runs.setdefault(m["run"], []).append((m["node"], m["id"], m["parent"], m["after"]))
    diamond = [("A", 1, 0, ()), ("B", 2, 0, (1,)), ("C", 3, 0, (1,)), ("D", 4, 0, (2, 3))]
    assert list(runs.values()) == [[("flow", 0, None, ()), *diamond]] * 1000


def everything():
    """A flow with every kind of node, each of which gives way to the event loop."""

    async def pause(*_):
        try:
            await asyncio.sleep(0)
        finally:
            await asyncio.sleep(0)
        return True

    async def nest(state):
        with state.step("block"):
            return await Flow([a, b]).run("a & b", state.child())

    a, b, c = (Node(name, pause, timeout=60, register=False) for name in "abc")
    return [
        a,
        b,
        scripted("flaky", ValueError(), False, True, retries=1),
        Node("nest", nest, register=False),
        Map("map", pause, over="items", concurrency=2, register=False),
        Graph("graph", a, [a >> c >> END], register=False),
        Staged("staged", prep=pause, exec=pause, post=pause, register=False),
        Router("router", [node("down", False), c], register=False),
    ], "a <2> flaky >> (b & nest & (map >> graph)) ? staged >> router"


@pytest.mark.parametrize("cancels", [1, 3])
async def test_cancellation_at_every_point_leaves_a_whole_record_and_no_task(cancels):
    for point in itertools.count(1):
        (nodes, expr), recorder, state = everything(), Recorder(), State({"items": range(3)})
        task = asyncio.create_task(Flow(nodes, observers=[recorder]).run(expr, state))
        for _ in range(point):
            await asyncio.sleep(0)
        if task.done():
            break
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await task
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert events(state)[-1] == "flow:CANCELLED"
        assert state.snapshot()[1] == []
        recorder.assert_paired()
    assert point > 20
    assert task.result() is True
    assert ("staged", "next", "router") in edges(state)


def test_ctrl_c_in_a_branch_ends_every_step():
    state = State()
    flow = Flow([Node("a", forever, register=False), node("b", KeyboardInterrupt())])
    with pytest.raises(KeyboardInterrupt):
        asyncio.run(flow.run("a & b", state))
    assert sorted(events(state)) == ["a:CANCELLED", "b:CANCELLED", "flow:CANCELLED"]


async def test_a_flow_that_cleans_up_after_a_cancellation_runs_whole():
    state = State()

    async def job():
        try:
            await forever()
        finally:
            await Flow([node("a", OSError(), retries=1), node("b")]).run("a | b", state)

    task = asyncio.create_task(job())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert events(state) == ["a:ERR", "a:ERR", "b:OK", "flow:OK"]


async def test_failing_task_groups_are_no_cancellation():
    async def group(state):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(node("x", OSError()).fn(state))
            if await state.update("groups", lambda n: (n or 0) + 1) > 1:
                await forever()

    nodes = [Node(name, group, register=False) for name in "ab"]
    assert await asyncio.create_task(Flow([*nodes, node("c")]).run("a | b | c", State()))


@pytest.mark.parametrize("expr", ["(stubborn >> never) & bad", "graph & bad", "map & bad", "timed"])
async def test_a_swallowed_cancellation_of_ours_starts_nothing_more(expr):
    async def swallow(*_):
        with contextlib.suppress(asyncio.CancelledError):
            await forever()
        return True

    stubborn, never = Node("stubborn", swallow, register=False), node("never")
    graph = Graph("graph", stubborn, [stubborn >> never], register=False)
    nodes = [
        *(stubborn, never, graph, node("bad", TimeoutError(), raise_errors=True)),
        Map("map", swallow, over="items", concurrency=1, register=False),
        Graph("timed", graph, timeout=0.01, register=False),
    ]
    state = State({"items": range(5)})
    with pytest.raises(TimeoutError):
        await Flow(nodes).run(expr, state)
    assert not steps(state, "never")
    assert len(steps(state, "map.item")) <= 1
