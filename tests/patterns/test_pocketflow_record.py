"""What the trace of a PocketFlow program says."""

import asyncio
import contextvars
import enum
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphagent
from graphagent import State
from graphagent_trace import critical_path, runs_of, trace_pocketflow

pf = pytest.importorskip("pocketflow")
pytestmark = pytest.mark.filterwarnings("ignore:Flow ends")

ON_ROOT = {"framework": "pocketflow"}


@pytest.fixture
def state():
    state = State()
    with trace_pocketflow(state):
        yield state


def returns(name, *actions):
    """A node whose post gives each action in turn, and then None."""
    left = list(actions)
    return type(name, (pf.Node,), {"post": lambda *_: left.pop(0) if left else None})()


def steps(state):
    (run,) = runs_of(state)
    assert not run.partial
    return run.steps


def rows(state):
    return [(s.node, s.parent, s.after, s.via) for s in steps(state)]


class Flaky(pf.Node):
    def exec(self, prepared):
        if self.cur_retry < 2:
            raise ValueError(f"try {self.cur_retry}")
        return "worked"

    def post(self, shared, prepared, result):
        shared["result"] = result


class Rescued(Flaky):
    def exec_fallback(self, prepared, error):
        return f"rescued from {error}"


def test_a_loop_has_its_edges_and_actions(state):
    decide, search = returns("Decide", "search", "answer"), returns("Search", "default")
    decide - "search" >> search >> decide
    decide - "answer" >> returns("Answer")
    pf.Flow(decide).run({})
    assert [(s.node, s.after, s.via, s.result) for s in steps(state)] == [
        ("Flow(Decide)", (), None, True),
        ("Decide", (), None, "search"),
        ("Search", (1,), "route", True),
        ("Decide", (2,), "route", "answer"),
        ("Answer", (3,), "route", True),
    ]
    assert [s.attributes for s in steps(state)] == [ON_ROOT, {}, {}, {}, {}]


def test_a_nested_flow_routes_by_its_last_action(state):
    class Payment(pf.Flow):
        pass

    payment = Payment(returns("Charge", "paid"))
    payment - "paid" >> returns("Ship")
    pf.Flow(payment).run({})
    assert rows(state)[1:] == [
        ("Payment", 0, (), None),
        ("Charge", 1, (), None),
        ("Ship", 0, (1,), "route"),
    ]
    assert steps(state)[1].result == "paid"


def test_nodes_that_a_node_runs_are_its_children_with_no_invented_edge(state):
    class Outer(pf.Node):
        def exec(self, prepared):
            returns("First").run({})
            returns("Second").run({})

    Outer().run({})
    assert rows(state)[1:] == [("First", 0, (), None), ("Second", 0, (), None)]


@pytest.mark.parametrize(
    ("action", "flag"), [("serch", "serch"), (None, "default"), ("x" * 500, "x" * 80), (7, "7")]
)
def test_an_unwired_action_is_flagged_on_its_flow(state, action, flag):
    decide = returns("Decide", action)
    decide - "search" >> returns("Search")
    with pytest.warns(UserWarning, match="Flow ends"):
        assert pf.Flow(pf.Flow(decide)).run({}) == action
    assert [s.attributes for s in steps(state)] == [ON_ROOT, {"unwired_action": flag}, {}]


def test_a_last_nodes_value_stays_out_of_the_record(state):
    assert pf.Flow(returns("Answer", "a private answer")).run({}) == "a private answer"
    assert "private" not in repr(state.trace)


def test_actions_need_not_be_strings(state):
    Choice = enum.Enum("Choice", "LEFT")
    first, second = returns("First", Choice.LEFT), returns("Second", False)
    first.next(second, Choice.LEFT) >> returns("Third")
    pf.Flow(first).run({})
    assert [s.result for s in steps(state)] == [True, "Choice.LEFT", True, True]


def test_each_retry_comes_after_the_failed_attempt(state):
    Flaky(max_retries=5).run({})
    assert [(s.node, s.status, s.attempt, s.after, s.via) for s in steps(state)] == [
        ("Flaky", "OK", 1, (), None),
        ("Flaky.exec", "ERR", 1, (), None),
        ("Flaky.exec", "ERR", 2, (1,), "retry"),
        ("Flaky.exec", "OK", 3, (2,), "retry"),
    ]
    assert steps(state)[2].error["message"] == "try 1"


@pytest.mark.parametrize("tries", [1, 2])
def test_a_fallback_comes_after_the_last_failure(state, tries):
    shared = {}
    Rescued(max_retries=tries).run(shared)
    assert shared == {"result": f"rescued from try {tries - 1}"}
    assert rows(state)[-1] == ("Rescued.fallback", 0, (tries,), "failure")
    (run,) = runs_of(state)
    assert run.had_errors
    assert not run.failed


def test_an_error_with_no_fallback_fails_the_node_and_the_flow(state):
    with pytest.raises(ValueError, match="try 1"):
        pf.Flow(Flaky(max_retries=2)).run({})
    assert [(s.node, s.status) for s in steps(state)] == [
        (name, "ERR") for name in ("Flow(Flaky)", "Flaky", "Flaky.exec", "Flaky.exec")
    ]


def test_the_items_of_a_batch_follow_each_other(state):
    class Invert(pf.BatchNode):
        def prep(self, shared):
            return (n for n in (1, 0, 2))

        def exec(self, n):
            return 1 / n

        def exec_fallback(self, n, error):
            return None

    Invert(max_retries=2).run({})
    assert rows(state)[1:] == [
        ("Invert.item", 0, (), None),
        ("Invert.item", 0, (1,), "next"),
        ("Invert.item", 0, (2,), "retry"),
        ("Invert.fallback", 0, (3,), "failure"),
        ("Invert.item", 0, (4,), "next"),
    ]
    assert steps(state)[0].attributes == ON_ROOT | {"map.items": 3, "map.concurrency": 1}
    assert {segment.step.id for segment in critical_path(state)} >= {1, 2, 3, 4, 5}


async def test_parallel_items_keep_their_own_retries(state):
    everyone = asyncio.Barrier(3)

    class Fetch(pf.AsyncParallelBatchNode):
        async def prep_async(self, shared):
            return [[], ["fail"], ["fail", "fail"]]

        async def exec_async(self, failures):
            state.annotate(item=id(failures))
            await (asyncio.sleep(0) if len(state.trace) else everyone.wait())
            if failures:
                raise ValueError(failures.pop())

    await Fetch(max_retries=3).run_async({})
    root, *items = every = steps(state)
    assert root.attributes == ON_ROOT | {"map.items": 3, "map.concurrency": 3}
    assert [s.attempt for s in items] == [1, 1, 1, 2, 2, 3]
    assert [s.after for s in items[:3]] == [(), (), ()]
    for retry in items[3:]:
        (cause,) = (every[i] for i in retry.after)
        assert (cause.attributes, cause.status) == (retry.attributes, "ERR")


@pytest.mark.parametrize(
    ("kind", "second_after"), [("AsyncBatchFlow", (1,)), ("AsyncParallelBatchFlow", ())]
)
async def test_each_pass_of_a_batch_flow_is_a_step_with_its_own_edges(state, kind, second_after):
    class Load(pf.AsyncNode):
        async def exec_async(self, prepared):
            await asyncio.sleep(0)

    class Files(getattr(pf, kind)):
        async def prep_async(self, shared):
            return [{"file": "a"}, {"file": "b"}]

    load = Load()
    load >> returns("Save")
    await Files(load).run_async({})
    passes = [s for s in steps(state) if s.parent == 0]
    assert [(s.node, s.after) for s in passes] == [("Files.item", ()), ("Files.item", second_after)]
    for item in passes:
        first, second = (s for s in steps(state) if s.parent == item.id)
        assert (first.node, first.after) == ("Load", ())
        assert (second.node, second.after) == ("Save", (first.id,))


def test_a_batch_flow_flags_the_pass_that_ended_unwired(state):
    class Files(pf.BatchFlow):
        def prep(self, shared):
            return [{"file": "a"}, {"file": "b"}]

    check = returns("Check", "sav", "save")
    check - "save" >> returns("Save")
    Files(check).run({})
    assert [s.id for s in steps(state) if s.attributes.get("unwired_action") == "sav"] == [0, 1]


async def test_a_batch_that_schedules_its_own_items_gets_no_false_edges(state):
    class Limited(pf.AsyncBatchNode):
        async def prep_async(self, shared):
            return range(3)

        async def _exec(self, items):
            return await asyncio.gather(*(pf.AsyncNode._exec(self, item) for item in items))

    await Limited().run_async({})
    assert rows(state)[1:] == [("Limited.item", 0, (), None)] * 3


@pytest.mark.parametrize("defined", ["before tracing", "while tracing"])
def test_overrides_of_pocketflows_private_methods_are_recorded_once(defined):
    def build():
        class Replaces(pf.Node):
            def _run(self, shared):
                return "on"

        class Extends(pf.Node):
            def _run(self, shared):
                return super()._run(shared) or "off"

        class OwnLoop(pf.Flow):
            def _orch(self, shared, params=None):
                node = self.start_node
                while node:
                    node = node.successors.get(node._run(shared))

        first, second = Replaces(), Extends()
        first - "on" >> second
        second - "off" >> returns("Last")
        return OwnLoop(first)

    flow = build() if defined == "before tracing" else None
    with trace_pocketflow() as tracing:
        (flow or build()).run({})
    assert [(s.node, s.after, s.result) for s in steps(tracing.state)] == [
        ("OwnLoop", (), True),
        ("Replaces", (), "on"),
        ("Extends", (1,), "off"),
        ("Last", (2,), True),
    ]


def test_a_flow_that_routes_for_itself_is_not_flagged(state):
    class AlwaysOn(pf.Flow):
        def get_next_node(self, node, action):
            return node.successors.get("default")

    first = returns("First", "unheard of")
    first >> returns("Second")
    AlwaysOn(first).run({})
    assert rows(state)[2] == ("Second", 0, (1,), "route")
    assert steps(state)[0].attributes == ON_ROOT


def test_one_flow_in_many_threads_makes_separate_runs(state):
    everyone = threading.Barrier(4, timeout=60)

    class Meet(pf.Node):
        def exec(self, prepared):
            everyone.wait()

    first = Meet()
    first >> Meet()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(pf.Flow(first).run, [{}] * 4))
    assert [[s.after for s in run.steps] for run in runs_of(state)] == [[(), (), (1,)]] * 4


async def test_a_cancelled_flow_is_recorded_as_cancelled(state):
    started = asyncio.Event()

    class Wait(pf.AsyncNode):
        async def exec_async(self, prepared):
            started.set()
            await asyncio.Event().wait()

    task = asyncio.create_task(pf.AsyncFlow(Wait(max_retries=2)).run_async({}))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [s.status for s in steps(state)] == ["CANCELLED"] * 3


async def test_items_that_outlive_a_failed_batch_still_finish(state):
    release, finished = asyncio.Event(), asyncio.Event()

    class Work(pf.AsyncParallelBatchNode):
        async def prep_async(self, shared):
            return ["slow", "bad"]

        async def exec_async(self, item):
            if item == "bad":
                raise ValueError(item)
            await release.wait()
            finished.set()

    with pytest.raises(ValueError, match="bad"):
        await Work().run_async({})
    release.set()
    await finished.wait()
    assert [s.status for s in steps(state)] == ["ERR", "CANCELLED", "ERR"]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_abandoned_run_is_closed_without_marking_another(state):
    class Wait(pf.AsyncBatchNode):
        async def prep_async(self, shared):
            return [1]

        async def exec_async(self, item):
            await asyncio.sleep(0)

    abandoned = [Wait().run_async({})]
    contextvars.Context().run(abandoned[0].send, None)
    with state.step("bystander"):
        abandoned.clear()
        gc.collect()
    assert [(run.root.status, run.root.attributes) for run in runs_of(state)] == [
        ("CANCELLED", ON_ROOT),
        ("OK", {}),
    ]


async def test_a_flow_inside_a_graphagent_node_joins_its_run(state):
    async def legacy(state):
        pf.Flow(returns("Old")).run({})
        return True

    await graphagent.Node("new", legacy, register=False).execute(state)
    assert rows(state)[2:] == [("Flow(Old)", 1, (), None), ("Old", 2, (), None)]
