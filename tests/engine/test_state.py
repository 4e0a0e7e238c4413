import asyncio
import enum
import gc
import json
import random
import sys
import threading
import weakref
from collections import deque
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphagent import Flow, Node, State
from recording import events, step
from support import node

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


async def test_data_is_shallow_copied_and_reachable_both_ways():
    data = {"shared": []}
    state = State(data)
    await state.set("a", 1)
    state["b"] = 2
    del state["b"]
    assert (state["a"], "b" in state, await state.get("b", 5)) == (1, False, 5)
    assert await state.update("n", lambda old: [old]) == [None]
    assert data == {"shared": []}
    assert state["shared"] is data["shared"]


async def test_update_refuses_an_async_function():
    state = State({"n": 1})
    with pytest.raises(TypeError, match="plain function"):
        await state.update("n", asyncio.sleep)
    assert state["n"] == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"trace_id": ""}, ValueError, "trace_id cannot be empty"),
        ({"trace_id": 7}, TypeError, "trace_id must be str"),
        ({"max_trace": -1}, ValueError, "max_trace must be >= 0"),
        ({"max_trace": None}, TypeError, "max_trace must be an integer"),
        ({"tags": ["a"]}, TypeError, "tags must be a mapping"),
        ({"data": "text"}, TypeError, "data must be a mapping"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        State(**options)


async def test_ids_neither_follow_nor_disturb_the_seed():
    seen = set()
    for _ in range(2):
        random.seed(0)
        state = State()
        await node("a", ValueError(), retries=1, backoff=0.001).execute(state)
        seen |= {state.trace_id, state.trace[-1][2]["run"]}
        assert random.random() == random.Random(0).random()
    assert sorted(map(len, seen)) == [16, 16, 32, 32]


@pytest.mark.parametrize(
    ("header", "kept"),
    [
        (f"00-{TRACE}-{SPAN}-01", f"00-{TRACE}-{SPAN}-01"),
        (f" 00-{TRACE}-{SPAN}-ff\t", f"00-{TRACE}-{SPAN}-03"),
        (f"01-{TRACE}-{SPAN}-00-later", f"00-{TRACE}-{SPAN}-00"),
        (f"00-{TRACE}-{SPAN}-01-later", None),
        (f"01-{TRACE}-{SPAN}-01later", None),
        (f"ff-{TRACE}-{SPAN}-01", None),
        (f"00-{TRACE.upper()}-{SPAN}-01", None),
        (f"00-{'0' * 32}-{SPAN}-01", None),
        (f"00-{TRACE}-{'0' * 16}-01", None),
        (f"00-{TRACE}-{SPAN}-01\n", None),
        (b"bytes", None),
    ],
)
async def test_traceparent(header, kept):
    state = State(traceparent=header)
    await node("a").execute(state)
    assert state.traceparent == state.trace[-1][2].get("traceparent") == kept
    assert (state.trace_id == TRACE) == (kept is not None)


@pytest.mark.parametrize(("limit", "kept"), [(0, []), (2, ["3", "4"]), (9, list("01234"))])
def test_evictions_are_counted(limit, kept):
    state = State(max_trace=limit)
    for number in range(5):
        state.log(number)
    assert isinstance(state.trace, deque)
    assert (events(state), state.dropped) == (kept, 5 - len(kept))


async def test_child_shares_the_trace_but_not_the_data():
    state = State({"a": 1}, trace_id="t", tags={"v": 2})
    child = state.child({"b": 2})
    await node("n").execute(child)
    assert ("a" in child, "b" in state) == (False, False)
    assert (child.trace_id, child.tags) == ("t", {"v": 2})
    assert events(state) == ["n:OK", "n:OK"]


async def test_snapshot_shows_open_steps_and_stays_as_it_was():
    async def look(state):
        state.annotate(before=1)
        state["seen"] = state.snapshot()
        state.annotate(later=2)

    state = State()
    await Flow([node("a"), Node("b", look, register=False)]).run("a >> b", state)
    entries, open_steps = state["seen"]
    assert [event for _, event, _ in entries] == ["a:OK"]
    assert [(m["node"], "status" in m) for m in open_steps] == [("flow", False), ("b", False)]
    assert open_steps[1]["attributes"] == {"before": 1}
    assert state.snapshot()[1] == []


def test_threads_lose_nothing():
    state = State(async_safe=True, max_trace=100)

    async def count(state):
        await state.update("n", lambda n: int(str(n or 0)) + 1)
        state.log("counted")
        entries, open_steps = state.snapshot()
        ended = {(m["run"], m.get("id")) for _, _, m in entries}
        return not any((m["run"], m["id"]) in ended for m in open_steps)

    async def work():
        counter = Node("count", count, register=False)
        results.extend([await counter.execute(state) for _ in range(200)])

    results = []
    threads = [threading.Thread(target=asyncio.run, args=(work(),)) for _ in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert results == [True] * 800
    assert (state["n"], len(state.trace) + state.dropped) == (800, 2400)


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no")


class BrokenMapping(dict):
    def items(self):
        raise RuntimeError("no")


class Colour(str, enum.Enum):  # noqa: UP042 (this older kind prints as "Colour.RED")
    RED = "red"


def cyclic():
    loop = [1]
    loop.append(loop)
    return loop


def recorded(value):
    """What log and annotate keep of a value. They must agree, and be strict JSON."""
    state = State()
    with state.step("s"):
        state.log(value, {"v": value})
        state.annotate(v=value)
    json.dumps(list(state.trace), allow_nan=False, ensure_ascii=False).encode()
    assert state.trace[0][2]["v"] == step(state, "s")["attributes"]["v"]
    return state.trace[0][2]["v"]


@pytest.mark.parametrize(
    ("make", "kept"),
    [
        (cyclic, [1, "<cycle>"]),
        (lambda: [float("nan"), float("-inf"), 0.5], ["nan", "-inf", 0.5]),
        (lambda: "a\ud800b", "a\\ud800b"),
        (lambda: {"\udc00": (True, None), 3: {4}}, {"\\udc00": [True, None], "3": [4]}),
        (Unprintable, "<unprintable Unprintable>"),
        (BrokenMapping, "<unprintable BrokenMapping>"),
        (lambda: 2**63, "9223372036854775808"),
        (lambda: 1 << 100_000, "<integer of 100001 bits>"),
        (lambda: b"\xff", "b'\\xff'"),
        (lambda: Colour.RED, "red"),
        (
            lambda: [Decimal("0.5"), date(2026, 1, 2), KeyError(1)],
            [0.5, "2026-01-02", "KeyError(1)"],
        ),
        (lambda: "x" * 4096, "x" * 4096),
    ],
)
def test_odd_values_become_plain(make, kept):
    assert recorded(make()) == kept


@pytest.mark.parametrize(
    "make",
    [
        lambda: "é" * 10**6,
        lambda: list(range(10**5)),
        lambda: {str(n): "x" * 100 for n in range(10**4)},
        lambda: [[[[[]] * 30] * 30] * 30] * 30,
        lambda: json.loads("[" * 500 + "]" * 500),
    ],
)
def test_huge_values_are_cut_and_marked(make):
    text = json.dumps(recorded(make()), ensure_ascii=False)
    assert "…[cut]" in text
    assert len(text.encode()) < 4096 + 200


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=9),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
        max_leaves=6,
    )
)
def test_small_plain_values_are_kept_as_they_are(value):
    assert recorded(value) == value


def test_attributes_past_the_limit_are_counted():
    state = State()
    with state.step("s"):
        state.annotate({f"k{n}": n for n in range(1000)})
        state.annotate(k0="changed", one_more=1)
    attributes = step(state, "s")["attributes"]
    assert (len(attributes), attributes["k0"]) == (128, "changed")
    assert attributes["dropped_attributes"] == 1001 - 127


def test_log_copies_and_keeps_the_users_reserved_keys():
    state = State()
    metadata = {"kind": 1, "kind_": 2, "run": 3, "items": []}
    state.log("hello", metadata)
    metadata["items"].append("later")
    ours = {"kind": "log", "run": None, "parent": None}
    assert state.trace[0][1:] == (
        "hello",
        {**ours, "kind__": 1, "kind_": 2, "run_": 3, "items": []},
    )


async def test_no_entry_keeps_an_object_alive():
    class Big:
        pass

    async def fail(state):
        big = Big()
        state["watch"] = weakref.ref(big)
        state.log(big, {"big": big})
        state.annotate(big=[big])
        raise ValueError(big)

    state = State()
    await Node("a", fail, register=False).execute(state)
    gc.collect()
    assert state["watch"]() is None
