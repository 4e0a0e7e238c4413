import asyncio
import enum
from collections import Counter

import pytest

from graphagent import (
    END,
    Flow,
    FlowError,
    Graph,
    Map,
    Node,
    Outline,
    RouteError,
    Staged,
    State,
    StepLimitError,
)
from recording import edges, events, forever, scripted, step, steps
from support import node


async def run(composite, data=None, **options):
    state = State(data, **options)
    return await Flow([composite]).run(composite.name, state), state


def graph(start, *paths, **options):
    return Graph("g", start, paths, register=False, **options)


async def test_a_graph_follows_actions_and_records_them():
    Action = enum.StrEnum("Action", ["search"])
    decide = scripted("decide", Action.search, "search", "answer")
    search, answer = node("search", None), node("answer", "a private answer")
    result, state = await run(
        graph(decide, decide - "search" >> search >> decide - "answer" >> answer)
    )
    inner = steps(state)[2:]
    assert result is True
    assert [m["result"] for m in inner] == ["search", True, "search", True, "answer", True]
    assert {type(m["result"]) for m in inner} == {str, bool}
    assert [m["after"] for m in inner] == [(), (2,), (3,), (4,), (5,), (6,)]
    assert {(m["parent"], m["via"]) for m in inner[1:]} == {(1, "route")}


@pytest.mark.parametrize("failure", [False, "", ValueError()])
async def test_failure_takes_the_error_edge_or_ends_with_false(failure):
    a, b, mend = node("a", failure), node("b"), node("mend")
    result, state = await run(graph(a, a >> b, a - "error" >> mend))
    assert (result, edges(state)) == (True, [("a", "route", "mend")])
    result, state = await run(graph(a, a >> b))
    assert (result, events(state)[1:]) == (False, ["g:OK", "flow:OK"])
    assert (await run(graph(a, a - "error" >> END)))[0] is True


async def test_a_node_with_only_an_error_edge_ends_the_graph():
    a = node("a", {"any": "value"})
    result, state = await run(graph(a, a - "error" >> node("mend")))
    assert (result, edges(state)) == (True, [])


@pytest.mark.parametrize(("value", "shown"), [("serch", "'serch'"), (1, "int"), (None, "None")])
async def test_a_value_with_no_edge_is_loud(value, shown):
    a = node("a", value)
    paths = [a - "search" >> END, *([a >> END] if value else [])]
    with pytest.raises(RouteError, match=f"'a' of Graph 'g' returned {shown}.*: 'search'"):
        await run(graph(a, *paths))
    result, state = await run(graph(a, *paths, raise_errors=False))
    assert (result, events(state)) == (False, ["a:OK", "g:ERR", "flow:OK"])


async def test_exactly_max_steps_nodes_run():
    a = scripted("a", ValueError(), True, retries=1)
    _, state = await run(graph(a, a >> a, max_steps=3, raise_errors=False))
    assert events(state) == ["a:ERR", "a:OK", "a:OK", "a:OK", "g:ERR", "flow:OK"]
    with pytest.raises(StepLimitError, match="max_steps=3"):
        await run(graph(a, a >> a, max_steps=3))
    assert (await run(graph(a, a >> END, max_steps=1)))[0] is True


def test_a_graph_is_checked_when_built():
    a, b, c = node("a"), node("b"), node("c")
    for paths, error, message in [
        ([b >> c], FlowError, "unreachable from 'a': 'b', 'c'"),
        ([a >> b, a >> c], FlowError, "two edges for the default action"),
        ([a - "x" >> b, a - "x" >> END], FlowError, "two edges for 'x'"),
        ([a - "x"], FlowError, "has no target"),
        ([a >> END >> b], FlowError, "leave END"),
        ([a >> node("a")], FlowError, "Two nodes are named 'a'"),
        ([(a, b)], TypeError, "must be paths"),
    ]:
        with pytest.raises(error, match=message):
            graph(a, *paths)
    with pytest.raises(TypeError, match="must lead to a Node"):
        a >> "b"


def test_the_outline_of_nested_graphs():
    a, b = node("a"), node("b")
    inner = Graph("inner", b, register=False)
    outline = Outline(graph(a, a - "go" >> (inner >> a), a >> END))
    assert outline.nodes == ["a", "inner", None]
    assert outline.edges == [(0, 1, "go"), (0, 2, None), (1, 0, None)]
    assert outline.inner[1].nodes == ["b"]


def mapping(fn, **options):
    return Map("m", fn, over="items", into="out", register=False, **options)


async def test_a_map_keeps_order_and_its_limit():
    group, most_tasks = asyncio.Barrier(4), 0

    async def fn(state, item):
        nonlocal most_tasks
        most_tasks = max(most_tasks, len(asyncio.all_tasks()) - 1)
        if item < 400:
            await group.wait()
        return item % 3

    items = iter(range(100_000))
    result, state = await run(mapping(fn, concurrency=4), {"items": items})
    assert (result, most_tasks) == (True, 4)
    assert state["out"] == [item % 3 for item in range(100_000)]
    assert step(state, "m")["attributes"] == {"map.items": 100_000, "map.concurrency": 4}
    assert {(m["parent"], m["after"]) for m in steps(state, "m.item")} == {(1, ())}


async def test_each_item_has_its_own_retries_and_timeout(caplog):
    tries = Counter()

    async def fn(state, failures):
        tries[failures] += 1
        await (forever() if failures == "hang" else asyncio.sleep(0))
        if tries[failures] <= failures:
            raise ValueError
        return failures

    result, state = await run(mapping(fn, retries=2, timeout=0.2), {"items": [2, 3, 0, "hang"]})
    assert (result, state["out"]) == (False, [2, None, 0, None])
    assert Counter(events(state))["m.item:TIMEOUT"] == 3
    assert tries == {2: 3, 3: 3, 0: 1, "hang": 3}
    assert step(state, "m")["attributes"]["map.failed"] == [1, 3]
    assert ["2 of 4 items failed" in record.getMessage() for record in caplog.records] == [True]


async def test_a_raising_item_stops_the_rest_even_if_one_swallows_the_cancellation():
    async def fn(state, item):
        if item == 1:
            raise KeyError(item)
        try:
            await forever()
        except asyncio.CancelledError:
            return

    state = State({"items": range(50)})
    with pytest.raises(KeyError):
        await mapping(fn, concurrency=2, raise_errors=True).execute(state)
    assert (len(steps(state, "m.item")), "out" in state) == (2, False)


async def test_a_map_of_nothing():
    result, state = await run(mapping(forever), {"items": ()})
    assert (result, state["out"]) == (True, [])


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ({}, KeyError, "over 'items', a key that the state lacks"),
        ({"items": "text"}, TypeError, "iterable of items, such as a list, not str"),
        ({"items": None}, TypeError, "not NoneType"),
    ],
)
async def test_a_map_needs_items(data, error, message):
    with pytest.raises(error, match=message):
        await run(mapping(forever, raise_errors=True), data)


async def prep(state):
    return state["question"]


async def post(state, prepared, result):
    state["answer"] = prepared, result
    return "done"


async def test_staged_retries_only_exec_then_falls_back():
    async def fallback(prepared, error):
        return type(error)

    ask = Staged(
        "ask", prep=prep, exec=forever, post=post, fallback=fallback, retries=1, timeout=0.01
    )
    result, state = await run(graph(ask, ask - "done" >> END), {"question": "q"})
    assert (result, state["answer"]) == (True, ("q", TimeoutError))
    assert step(state, "ask")["result"] == "done"
    assert edges(state) == [
        ("ask.prep", "next", "ask.exec"),
        ("ask.exec", "retry", "ask.exec"),
        ("ask.exec", "failure", "ask.fallback"),
        ("ask.fallback", "next", "ask.post"),
    ]


async def test_staged_fails_without_a_fallback_or_in_prep():
    broken = node("x", OSError()).fn
    ask = Staged("ask", prep=prep, exec=broken, post=post, retries=1, register=False)
    result, state = await run(ask, {"question": "q"})
    assert (result, events(state)[1:-1]) == (False, ["ask.exec:ERR"] * 2 + ["ask:ERR"])
    result, state = await run(ask)
    assert (result, events(state)[:-1]) == (False, ["ask.prep:ERR", "ask:ERR"])
    with pytest.raises(TypeError, match="post must be an async callable"):
        Staged("ask", exec=broken, post=print)


async def test_composites_nest():
    async def delegate(state, item):
        return await graph(Node("leaf", prep, register=False)).execute(
            state.child({"question": item})
        )

    each = mapping(delegate)
    result, state = await run(Graph("outer", each, register=False), {"items": ["q", ""]})
    assert (result, state["out"]) == (True, [True, False])
    by_id = {m["id"]: m for m in steps(state)}
    path = [steps(state, "leaf")[0]]
    while path[-1]["parent"] is not None:
        path.append(by_id[path[-1]["parent"]])
    assert [m["node"] for m in path] == ["leaf", "g", "g", "m.item", "m", "outer", "flow"]
