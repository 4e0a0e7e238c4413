import asyncio
from collections import Counter

import pytest

from graphagent import END, Flow, Graph, Node, Router, State
from graphagent_trace import Run, Step
from recording import edges, events, forever, scripted, step
from support import node


def router(*nodes, **options):
    return Router("r", nodes, **{"seed": 0, "register": False, **options})


async def call(chooser, data=None):
    state = State(data)
    result = await Flow([chooser]).run("r", state)
    return result, step(state, "r")["attributes"]["router.choices"], state


def history(**calls):
    """Runs in which each named node took those seconds; a negative time is a failure."""
    for name, times in calls.items():
        for at, seconds in enumerate(times):
            root = Step(0, "flow", "flow", "OK", True, at, at)
            status, end_ns = "OK" if seconds > 0 else "ERR", at + int(abs(seconds) * 1e9)
            yield Run("run", "t", (root, Step(1, "node", name, status, seconds > 0, at, end_ns, 0)))


@pytest.mark.parametrize("broken", [node("a", False), node("a", OSError(), raise_errors=True)])
async def test_it_falls_through_and_records_why(broken):
    result, choices, state = await call(router(broken, node("b")))
    assert (result, edges(state)) == (True, [("a", "failure", "b")])
    assert choices == [
        {"node": "a", "reason": "untried", "probability": 1.0, "success": 1.0},
        {"node": "b", "reason": "fallback", "probability": 1.0, "success": 1.0},
    ]


async def test_a_failing_node_rests_is_probed_and_wins_its_traffic_back():
    async def primary(state):
        return state["up"]

    # The backup's past is so slow that these few hundred quick calls cannot make up for it.
    past = history(a=[0.01], b=[1e60])
    chooser = router(Node("a", primary, register=False), node("b"), history=past, explore=0)
    outage = [await call(chooser, {"up": False}) for _ in range(300)]
    assert all(result for result, _, _ in outage)
    calls_to_a = [choices[0]["reason"] for _, choices, _ in outage if choices[0]["node"] == "a"]
    assert calls_to_a == ["best"] * 3 + ["probe"] * 6

    recovery = [(await call(chooser, {"up": True}))[1][0] for _ in range(51)]
    assert next(choice["reason"] for choice in recovery if choice["node"] == "a") == "probe"
    assert (recovery[-1]["node"], recovery[-1]["reason"]) == ("a", "best")


async def test_history_decides_the_first_choice():
    nodes = node("a"), node("b")
    for past, expected in [
        (history(a=[2, 2], b=[1, 1]), "b"),
        (history(a=[1, 1], b=[2, 2]), "a"),
        (history(a=[1, -1, -1, -1], b=[9]), "b"),
    ]:
        _, (choice,), _ = await call(router(*nodes, history=past, explore=0))
        assert (choice["node"], choice["reason"]) == (expected, "best")


async def test_recorded_probabilities_are_the_real_ones():
    chooser = router(node("a"), node("b"), node("c"), explore=0.3)
    choices = [(await call(chooser))[1][0] for _ in range(1003)][3:]
    counts = Counter((choice["reason"], choice["probability"]) for choice in choices)
    assert counts.keys() == {("best", 0.7), ("explore", 0.15)}
    assert counts["best", 0.7] == pytest.approx(700, abs=50)


async def test_a_resting_node_is_the_last_resort():
    past = history(a=[-1] * 5, b=[1])
    result, choices, _ = await call(router(node("a"), node("b", False), history=past))
    assert (result, [choice["reason"] for choice in choices]) == (True, ["best", "last resort"])


async def test_when_all_fail():
    assert events((await call(router(node("a", False))))[2]) == ["a:OK", "r:OK", "flow:OK"]
    result, _, state = await call(router(node("a", OSError()), node("b", False)))
    assert (result, step(state, "r")["status"]) == (False, "ERR")
    with pytest.raises(OSError):
        await call(router(node("a", OSError()), raise_errors=True))


async def test_a_scorer_decides_and_a_broken_one_is_survived(caplog):
    def scorer(state, name):
        return 0.9 if name == state["language"] else 0.1

    past = history(en=[1], fr=[1])
    chooser = router(node("en"), node("fr"), scorer=scorer, history=past, explore=0)
    for language in ("fr", "en"):
        _, (choice,), _ = await call(chooser, {"language": language})
        assert (choice["node"], choice["success"]) == (language, 0.9)
    assert [(await call(chooser))[0] for _ in range(2)] == [True, True]
    assert len(caplog.records) == 1


async def test_its_value_is_an_action_in_a_graph():
    chooser = router(scripted("a", "done"))
    assert await Graph("g", chooser, [chooser - "done" >> END], register=False).execute(State())


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ([], {}, "nodes cannot be empty"),
        ([node("a")], {"explore": 2}, "explore must be from 0 to 1"),
        ([node("a")], {"scorer": asyncio.sleep}, "plain function"),
        ([node("a")], {"history": ".graphagent"}, "history must hold runs"),
    ],
)
def test_bad_arguments(nodes, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        router(*nodes, **options)


async def test_it_learns_from_a_call_that_a_deadline_cut_off():
    hung = Node("a", forever, register=False)
    chooser = router(hung, node("b"), history=history(a=[1e-4], b=[1e6]), timeout=0.2, explore=0)
    assert [(await call(chooser))[0] for _ in range(5)] == [False] * 3 + [True] * 2
