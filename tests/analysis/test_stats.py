import random
import weakref

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from graphagent import Flow, Graph, Map, Node, State
from graphagent_trace import failure_origin, load, stats
from simulated_runs import agent_runs, error, flow, simulate, step
from support import node


def by_name(found):
    return {row.node: row for row in found.nodes}


def test_times_and_rates_of_a_known_run():
    run = flow(
        100,
        step(1, "ask", 0, 20, status="TIMEOUT"),
        step(2, "side", 0, 50),
        step(3, "ask", 30, 100, after=(1,), via="retry", attempt=2),
        step(4, "model", 40, 70, 3),
        step(5, "model", 60, 90, 3),
    )
    found = stats(run)
    ask, side = by_name(found)["ask"], by_name(found)["side"]
    assert (ask.count, ask.failure_rate, ask.timeout_rate, ask.retry_rate) == (2, 0.5, 0.5, 0.5)
    assert (ask.total_time, ask.own_time, ask.latency.p50) == (0.09, 0.04, 0.045)
    assert (side.own_time, side.critical_share) == (0.05, 0)
    assert [(row.node, row.critical_share) for row in found.nodes[:2]] == [
        ("ask", 0.6),
        ("model", 0.3),
    ]
    assert found.between_steps_share == 0.1


@pytest.mark.parametrize(
    ("steps", "tolerance"), [(1, 1e-9), pytest.param(560_000, 1.01e-3, marks=pytest.mark.real)]
)
def test_percentiles_are_numpys(steps, tolerance):
    runs = list(agent_runs(0, 200))
    repeats = 1 + steps // sum(len(run.steps) for run in runs)
    for name, row in by_name(stats(runs * repeats)).items():
        times = [s.duration for run in runs for s in run.steps if s.node == name] * repeats
        expected = np.mean(times), *np.percentile(times, [50, 95, 99]), max(times)
        assert msgspec.structs.astuple(row.latency) == pytest.approx(expected, rel=tolerance)
        assert row.count == len(times)


def test_no_run_is_kept():
    class Tags(dict):
        pass

    seen = []

    def runs():
        for run in agent_runs(0, 50):
            tags = Tags()
            seen.append(weakref.ref(tags))
            yield replace(run, tags=tags)
            assert sum(ref() is not None for ref in seen) <= 2

    assert stats(runs()).runs == 50


def test_usage_adds_up_and_odd_amounts_are_left_out():
    amounts = [10, 5.0, True, "7", None, -1, float("nan"), 10**400]
    steps = [step(i, "a", 0, 1, attributes={"input_tokens": n}) for i, n in enumerate(amounts, 1)]
    found = stats(flow(1, *steps, attributes={"input_tokens": 1, "cost_usd": 0.25}))
    assert (found.nodes[0].input_tokens, found.input_tokens, found.cost_usd) == (15, 16, 0.25)


async def test_executing_one_node_counts_it_once():
    state = State()
    await node("a").execute(state)
    assert [(row.node, row.count) for row in stats(state).nodes] == [("a", 1)]


def test_a_path_does_not_depend_on_timing_or_on_the_size_of_a_map():
    chance = random.Random(0)
    branches = "&", (">>", "a", "b"), (">>", "c", "d")
    plans = [(">>", branches, ("map", "m", 2, n)) for n in range(1, 10)] + ["other"]
    found = stats(simulate(plan, lambda *_: chance.randint(1, 99)) for plan in plans)
    assert [(path.nodes, path.count, path.share) for path in found.paths] == [
        (("a", "c", "b", "d", "m", "m.item"), 9, 0.9),
        (("other",), 1, 0.1),
    ]


def test_errors_group_by_cause_and_count_where_they_began():
    def failing(trace_id, message):
        raised = error(message)
        run = flow(3, step(1, "outer", 0, 2, **raised), step(2, "api", 0, 1, 1, **raised), **raised)
        return replace(run, trace_id=trace_id)

    messages = [
        "429 for order 17 after 1.5s, request req_8f3a2",
        "429 for order 90211 after 12.25s, request req_Zk9Q",
        "429 for order 5 after 3s, request 0af76519-16cd-43dd-8448-eb211c80319c",
        "503 for order 17 after 1.5s, request req_8f3a2",
    ]
    found = stats(failing(f"t{i}", message) for i, message in enumerate(messages))
    assert [(e.node, e.message, e.count, e.trace_id, e.step) for e in found.errors] == [
        ("api", messages[0], 3, "t0", 2),
        ("api", messages[3], 1, "t3", 2),
    ]


def test_an_unfinished_step_has_no_latency_and_the_result_says_partial():
    found = stats(flow(None, step(1, "hung", 0, None), step(2, "a", 0, 5)))
    assert (found.latency, by_name(found)["hung"].latency, found.partial_runs) == (None, None, 1)
    assert "Partial" in found.notes[0]


def test_no_runs_give_empty_stats():
    assert (stats([]).runs, stats([]).nodes) == (0, ())


async def origin_of(expr, *nodes, **data):
    state = State(data)
    try:
        await Flow(nodes).run(expr, state)
    except (KeyError, RuntimeError):
        assert "raises" in data
    origin = failure_origin(state)
    return origin and (origin.node, origin.attempt)


@pytest.mark.parametrize(
    ("expr", "origin"),
    [
        ("bad | ok", None),
        ("ok >> bad", ("bad", 2)),
        ("no ? ok", ("no", 1)),
        ("(bad | ok) >> no", ("no", 1)),
        ("no & bad & ok", ("bad", 2)),
        ("bad & ok", ("bad", 2)),
    ],
)
async def test_the_origin_of_a_false_result(expr, origin):
    nodes = node("ok"), node("no", False), node("bad", KeyError("k"), retries=1)
    assert await origin_of(expr, *nodes) == origin


async def test_the_origin_is_found_inside_composites():
    async def item(state, number):
        return 1 / number

    each = Map("each", item, over="numbers", concurrency=1, register=False)
    graph = Graph("graph", each, register=False)
    assert await origin_of("graph", graph, numbers=[1, 0, 2]) == ("each.item", 1)


async def test_an_exception_is_traced_to_its_raiser_past_other_failures():
    loud = node("loud", KeyError("k"), retries=1, raise_errors=True)
    quiet = node("quiet", ValueError("v"))
    assert await origin_of("quiet & loud", quiet, loud, raises=True) == ("loud", 2)


async def test_a_call_that_the_node_retried_itself_is_not_the_origin():
    async def work(state):
        try:
            with state.step("call"):
                raise OSError
        except OSError:
            with state.step("call"):
                pass
        raise ValueError("its own mistake")

    assert await origin_of("work", Node("work", work, register=False)) == ("work", 1)


def test_the_origin_among_failed_siblings_is_jaegers(public_traces):
    (run,) = load(public_traces / "jaeger/skills/sibling_errors.json")
    origin = failure_origin(run)
    assert (origin.service, origin.node) == ("payment", "oteldemo.PaymentService/Charge")
