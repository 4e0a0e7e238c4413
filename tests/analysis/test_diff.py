import random

import pytest
from msgspec.structs import replace

from graphagent_trace import diff
from simulated_runs import agent_runs, random_plan, simulate


def named(found):
    return [(change.kind, change.source, change.node) for change in found.changes]


def steady(plan, runs=30, **milliseconds):
    return [simulate(plan, lambda name, _, i=i: milliseconds[name] + i / 100) for i in range(runs)]


@pytest.mark.real
def test_two_samples_of_one_workload_rarely_show_anything():
    chance, workload = random.Random(0), list(agent_runs(0, 1000))
    alarms = 0
    for sizes in [(30, 30), (6, 54)] * 50:
        runs = chance.sample(workload, 60)
        alarms += bool(diff(runs[: sizes[0]], runs[sizes[0] :]).changes)
    assert alarms <= 5


def test_a_slower_node_is_blamed_and_ranked_by_its_effect_on_the_run():
    found = diff(agent_runs(1, 150), agent_runs(2, 150, slower={"answer": 1.6, "recall": 2.5}))
    assert named(found) == [("latency", None, name) for name in (None, "answer", "recall")]
    _, answer, recall = found.changes
    assert answer.latency_effect == pytest.approx(answer.after - answer.before)
    assert recall.latency_effect < 0.005  # it hides behind search
    assert (found.regression, answer.regression, recall.regression) == (True, True, False)


def test_the_effect_counts_only_what_passes_the_other_branch():
    found = diff(steady(("&", "a", "b"), a=100, b=60), steady(("&", "a", "b"), a=100, b=150))
    assert found.changes[1].latency_effect == pytest.approx(0.05)


def test_branches_that_slowed_together_are_each_blamed():
    found = diff(steady(("&", "a", "b"), a=10, b=10), steady(("&", "a", "b"), a=50, b=50))
    assert [change.latency_effect for change in found.changes] == pytest.approx([0.04] * 3)


def test_a_parent_is_not_blamed_for_its_child():
    plan = "flow", "outer", "inner"
    found = diff(steady(plan, inner=10), steady(plan, inner=30))
    assert [change.node for change in found.changes] == [None, "inner"]


def mapped(limit, items=6, milliseconds=20):
    plan = "flow", "outer", (">>", "a", ("map", "m", limit, items))
    return steady(plan, a=5, **{"m.item": milliseconds})


@pytest.mark.parametrize(("before", "after", "seconds"), [(1, 6, -0.1), (6, 1, 0.1), (6, 3, 0.02)])
def test_a_map_is_named_for_its_concurrency(before, after, seconds):
    found = diff(mapped(before), mapped(after))
    assert named(found) == [("latency", None, None), ("parallelism", None, "m")]
    change = found.changes[1]
    assert (change.before, change.after) == pytest.approx((before, after))
    assert change.latency_effect == pytest.approx(seconds, rel=0.02)
    assert change.regression == (seconds > 0)


def test_a_map_and_its_items_can_both_be_to_blame():
    found = diff(mapped(100, 100), mapped(50, 100, milliseconds=25))
    assert named(found)[1:] == [("parallelism", None, "m"), ("latency", None, "m.item")]


def test_code_that_stopped_gathering_is_named():
    plans = ("code", "tools", ["a", "b"]), ("code", "tools", ["a"], ["b"])
    found = diff(*(steady(plan, a=30, b=10) for plan in plans))
    assert named(found)[1:] == [("parallelism", None, "tools")]
    assert found.changes[1].latency_effect == pytest.approx(0.01, rel=0.02)


def test_a_narrower_map_off_the_critical_path_is_no_regression():
    plans = (("&", "a", ("map", "m", limit, 6)) for limit in (6, 1))
    (change,) = diff(*(steady(plan, a=500, **{"m.item": 20}) for plan in plans)).changes
    assert (change.node, change.latency_effect, change.regression) == ("m", 0, False)


@pytest.mark.parametrize(("items", "milliseconds"), [(6, 60), (24, 20), (2, 20), (2, 90)])
def test_a_map_is_not_blamed_for_its_items(items, milliseconds):
    found = diff(mapped(4), mapped(4, items, milliseconds))
    assert {change.node for change in found.changes} == {None, "m.item"}


def test_no_shape_of_parent_is_blamed_for_a_slower_child():
    for seed in range(150):
        chance = random.Random(seed)
        plan = "flow", "outer", random_plan(chance)
        times = [chance.randint(1, 99) for _ in range(200)]
        before = simulate(plan, lambda _, n, times=times: times[n])
        times[chance.randrange(4)] *= 10
        after = simulate(plan, lambda _, n, times=times: times[n])
        assert "parallelism" not in {change.kind for change in diff(before, after).changes}, seed


def test_a_slow_tail_shows_though_the_median_stays():
    before = steady("a", 200, a=10)
    found = diff(before, before[:180] + steady("a", 20, a=200))
    assert (found.regression, found.changes[1].statistic) == (True, "mean")


def test_an_outlier_does_not_hide_a_shift():
    found = diff(steady("a", 29, a=10) + steady("a", 1, a=9000), steady("a", a=20))
    assert (found.regression, found.changes[1].statistic) == (True, "median")


def test_a_shift_that_only_ranks_can_prove_is_still_weighed_by_its_mean():
    found = diff(steady("a", a=10), steady("a", 29, a=20) + steady("a", 1, a=3020))
    assert found.changes[1].latency_effect == pytest.approx(0.11, abs=0.001)


def test_getting_faster_is_a_change_and_no_regression():
    found = diff(steady("a", a=30), steady("a", a=10))
    assert (len(found.changes), found.regression) == (2, False)
    assert found.changes[1].latency_effect == pytest.approx(-0.02)


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.5), (100, 105)])
def test_the_drift_of_a_machine_is_no_change(before, after):
    assert diff(steady("a", a=before), steady("a", a=after)).changes == ()


def test_more_failures():
    found = diff(agent_runs(1, 150), agent_runs(2, 150, failing={"answer": 0.3}))
    assert named(found) == [("failures", None, None), ("failures", None, "answer")]
    assert found.changes[1].failure_effect == pytest.approx(0.27, abs=0.08)
    assert found.regression


def test_a_shift_in_routing():
    found = diff(agent_runs(1, 150), agent_runs(2, 150, web=0.8))
    change = found.changes[named(found).index(("routing", "search", "web"))]
    assert (change.before, change.after) == pytest.approx((0.3, 0.8), abs=0.1)
    assert not found.regression


def test_nodes_and_edges_that_came_and_went():
    found = diff(steady((">>", "a", "old"), a=9, old=5), steady((">>", "a", "new"), a=9, new=5.5))
    assert named(found) == [
        ("added", None, "new"),
        ("added", "a", "new"),
        ("removed", None, "old"),
        ("removed", "a", "old"),
    ]


def test_five_runs_a_side_can_show_a_stark_change():
    assert diff(steady("a", 5, a=10), steady("a", 5, a=20)).regression


def test_one_run_a_side_is_listed_but_not_judged():
    found = diff(steady("a", 1, a=10)[0], steady((">>", "a", "b"), 1, a=90, b=1)[0])
    assert named(found)[1:3] == [("latency", None, "a"), ("added", None, "b")]
    assert not found.tested
    assert not any(change.regression or change.p_value for change in found.changes)
    assert "cannot be told from noise" in found.notes[0]


def test_renaming_the_program_changes_no_node():
    def of_service(name):
        for run in steady("a", a=10):
            yield replace(run, steps=tuple(replace(s, service=name) for s in run.steps))

    assert diff(of_service("v1.py"), of_service("v2.py")).changes == ()


def test_a_large_side_is_sampled_evenly():
    found = diff(steady("a", a=10), steady("a", 1, a=10) * 9000 + steady("a", 1, a=90) * 3000)
    assert found.after_runs == 12_000
    assert found.changes[0].after == pytest.approx(0.03, abs=0.001)
    assert "10,000 runs stand for" in found.notes[0]


def test_an_empty_side_is_an_error():
    with pytest.raises(ValueError, match="no runs after"):
        diff(steady("a", a=1), [])


def test_a_regressions_headline_names_new_failures_and_no_gain():
    def runs(times, fails=()):
        plan = (">>", "search", "rank", "answer")
        return [simulate(plan, lambda name, _: times[name], fails.__contains__)] * 20

    before = runs({"search": 500, "rank": 50, "answer": 10})
    found = diff(before, runs({"search": 100, "rank": 90, "answer": 10}, ["answer"]))
    assert "New failures: ValueError in answer (20 runs)" in found.headline
    assert "slowdown is from rank, which adds 40 ms" in found.headline
    assert "search" not in found.headline
