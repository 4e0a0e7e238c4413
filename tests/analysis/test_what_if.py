import random

import pytest
from msgspec.structs import replace

from graphagent_trace import what_if
from simulated_runs import error, flow, random_plan, simulate, step


def fixed(plan, **milliseconds):
    return simulate(plan, lambda name, _: milliseconds[name])


def predicted_ms(run, changes):
    return pytest.approx(what_if(run, changes).after.mean * 1000)


def test_predictions_equal_running_again_with_the_delays_changed():
    for seed in range(400):
        chance = random.Random(seed)
        plan = random_plan(chance)
        times = chance.sample(range(1000, 90_000), 300)
        run = simulate(plan, lambda _, n, times=times: times[n])
        parents = {s.parent for s in run.steps}
        names = sorted({s.node for s in run.steps if s.id not in parents})
        changes = {name: chance.choice([0, 0.25, 0.5, 3]) for name in chance.choices(names, k=3)}
        really = simulate(plan, lambda name, n, t=times, c=changes: t[n] * c.get(name, 1))
        assert predicted_ms(run, changes) == really.root.duration * 1000


def test_the_saving_ends_where_another_branch_takes_over():
    run = fixed((">>", ("&", "slow", "near"), "last"), slow=100, near=90, last=40)
    assert predicted_ms(run, {"slow": 0.1}) == 130
    assert predicted_ms(run, {"near": 2}) == 220
    ranking = [(s.node, round(s.seconds * 1000)) for s in what_if(run).savings]
    assert ranking == [("last", 20), ("slow", 10), ("near", 0)]


def test_each_change_is_also_given_alone():
    found = what_if(fixed(("&", "a", "b"), a=100, b=100), {"a": 0.5, "b": 0.5})
    assert found.after.mean == pytest.approx(0.05)
    assert [(s.node, s.factor, s.seconds) for s in found.savings] == [("a", 0.5, 0), ("b", 0.5, 0)]


def test_a_map_hands_its_items_to_whichever_worker_is_free():
    def item(id, start, end, name="m.item", **more):
        return step(id, name, start, end, 1, **more)

    run = flow(
        40,
        step(1, "m", 0, 40, attributes={"map.items": 4, "map.concurrency": 2}),
        item(2, 0, 10, **error("no")),
        item(3, 0, 30),
        step(4, "call", 0, 30, 3),
        item(5, 10, 20, after=(2,), via="retry"),
        item(6, 20, 30),
        item(7, 30, 40),
    )
    # One worker is busy for 20 with an item and its retry; the other does the three others.
    assert predicted_ms(run, {"call": 0.1}) == 23
    assert predicted_ms(run, {"call": 3}) == 90


def test_a_factor_covers_inner_steps_once_and_the_innermost_wins():
    run = fixed(("flow", "a", (">>", ("flow", "a", "x"), "y")), x=40, y=20)
    assert predicted_ms(run, {"a": 0.5}) == 30
    assert predicted_ms(run, {"a": 0.5, "y": 1}) == 40


def test_a_timeout_takes_as_long_as_ever():
    retry = step(2, "a", 35, 45, after=(1,), via="retry")
    assert predicted_ms(flow(45, step(1, "a", 0, 30, status="TIMEOUT"), retry), {"a": 0.5}) == 40


def test_inferred_order_keeps_waiting_for_all_that_had_ended():
    last = step(3, "c", 30, 40, after=(2,), via="inferred")
    run = flow(40, step(1, "a", 0, 20), step(2, "b", 0, 30), last)
    assert predicted_ms(run, {"b": 0}) == 30


def test_a_service_can_be_named():
    second = step(2, "GET", 10, 30, after=(1,), service="db")
    run = flow(30, step(1, "GET", 0, 10, service="cache"), second)
    assert predicted_ms(run, {"db:GET": 0.5}) == 20
    assert predicted_ms(run, {"GET": 0.5}) == 15
    assert [saving.service for saving in what_if(run).savings] == ["db", "cache"]


def test_runs_without_the_node_count_in_the_distribution():
    runs = [fixed("a", a=100), fixed("b", b=10), replace(fixed("b", b=10), partial=True)]
    found = what_if(iter(runs), {"a": 0.4})
    assert (found.runs, found.after.p50, found.after.max) == (3, 0.01, 0.04)
    assert found.savings[0].share == pytest.approx(0.5)
    assert "Partial runs: 1 of 3" in found.notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"serch": 2}, "no run has a node 'serch'; the nearest names are 'search'"),
        *[({"search": bad}, "must be a number from 0") for bad in (-1, float("nan"), 1e99, "2")],
    ],
)
def test_bad_changes_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        what_if(fixed("search", search=1), changes)


def test_no_runs_is_an_error():
    with pytest.raises(ValueError, match="no runs"):
        what_if([])
