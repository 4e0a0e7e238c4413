"""The path, slack and what-if follow recorded waits, and guess with care where there are none."""

import random

import pytest
from msgspec.structs import replace

from graphagent_trace import (
    Wait,
    critical_path,
    load,
    races,
    slack,
    to_edge_list,
    to_mermaid,
    to_networkx,
    what_if,
)
from simulated_runs import MS, error, flow, step
from waiting_runs import in_rounds, limited, program, span, wait


def path(run):
    return [(s.step.node, s.start_ns / MS, s.end_ns / MS) for s in critical_path(run)]


def predicted(run, **changes):
    return pytest.approx(what_if(run, changes).after.mean * 1000)


def test_two_chains_under_gather_do_not_wait_for_each_other():
    run = program(
        600,
        [wait(3, 0, 600), wait(4, 0, 600)],
        span(1, "a1", 0, 300),
        span(2, "b1", 0, 310),
        span(3, "a2", 300, 600, after=(1,)),
        span(4, "b2", 310, 350, after=(2,)),
    )
    assert path(run) == [("a1", 0, 300), ("a2", 300, 600)]
    assert predicted(run, a1=0.1) == 350
    assert slack(run)[2] == 0.25
    assert what_if(run).notes == ()


def test_a_result_is_followed_into_another_parent():
    run = program(
        450,
        [wait(1, 0, 450), wait(2, 0, 450)],
        span(1, "writer", 0, 420, waits=[wait(3, 0, 400)]),
        span(2, "critic", 0, 450, waits=[wait(3, 60, 400)]),
        span(3, "draft", 0, 400, parent=1),
    )
    assert path(run) == [("draft", 0, 400), ("critic", 400, 450)]
    assert predicted(run, draft=0.1) == 110  # the critic's own 60 ms now come last


def test_a_result_that_was_ready_still_binds_if_it_is_late():
    run = program(
        100, [wait(1, 80, 80)], span(1, "early", 0, 10), span(2, "next", 80, 100, after=(1,))
    )
    run = replace(
        run, steps=(replace(run.root, waits=(*run.root.waits, wait(2, 80, 100))), *run.steps[1:])
    )
    assert path(run) == [("main", 0, 80), ("next", 80, 100)]
    assert slack(run)[1] == 0.07
    assert (predicted(run, early=0.1), predicted(run, early=10)) == (100, 120)


def test_a_background_task_is_not_the_path_even_if_it_ends_last():
    run = program(400, [wait(2, 0, 399)], span(1, "log", 0, 400), span(2, "work", 0, 399))
    assert path(run) == [("work", 0, 399), ("main", 399, 400)]
    assert predicted(run, work=0) == 1


def test_a_step_that_outlasts_its_parent_holds_up_whoever_waits_for_it():
    run = program(
        310,
        [wait(1, 0, 10), wait(2, 10, 300)],
        span(1, "begin", 0, 10),
        span(2, "stream", 5, 300, parent=1),
    )
    assert path(run) == [("begin", 0, 5), ("stream", 5, 300), ("main", 300, 310)]
    assert predicted(run, stream=0) == 20


@pytest.mark.parametrize("watched", [True, False])
@pytest.mark.parametrize("ending", [{"status": "CANCELLED"}, error("", "asyncio.CancelledError")])
def test_the_loser_of_a_hedged_call_ends_with_the_winner(watched, ending):
    run = program(
        411,
        [wait(1, 0, 400), wait(2, 400, 401), wait(3, 401, 411)],
        span(1, "primary", 0, 400),
        span(2, "backup", 0, 401, **ending),
        span(3, "answer", 401, 411, after=(1, 2)),
        watched=watched,
    )
    assert path(run) == [("primary", 0, 400), ("main", 400, 401), ("answer", 401, 411)]
    assert predicted(run, primary=0.1) == 51
    assert any("cancelled once another had ended" in note for note in what_if(run).notes)


def test_the_delay_before_a_hedge_was_spent_waiting_for_the_first_call():
    backup = span(2, "backup", 100, 401, status="CANCELLED")
    run = program(410, [wait(1, 100, 400)], span(1, "primary", 0, 400), backup)
    assert predicted(run, primary=0.1) == 50


def test_a_child_that_was_given_up_on_is_still_what_its_parent_waited_for():
    run = flow(101, step(1, "quick", 0, 10), step(2, "hung", 0, 100, status="CANCELLED"))
    assert path(run)[0] == ("hung", 0, 100)


@pytest.mark.parametrize("steps_in_a_job", [1, 2])
def test_a_limit_is_queued_anew(steps_in_a_job):
    for seed in range(100):
        chance = random.Random(seed)
        capacity, names = chance.randint(1, 3), [f"job{n}" for n in range(chance.randint(7, 9))]
        times = dict(zip(names, chance.sample(range(1000, 3000), len(names)), strict=True))
        changes = {name: chance.choice([0.1, 0.5, 4]) for name in chance.sample(names, 2)}
        run = limited(times, capacity, steps_in_a_job)
        really = limited(
            {n: t * changes.get(n, 1) for n, t in times.items()}, capacity, steps_in_a_job
        )
        assert predicted(run, **changes) == really.root.duration * 1000
        assert all(segment.step.id for segment in critical_path(run))


def test_holders_that_never_queued_are_found_without_waits_of_their_own():
    run = limited({"slow": 400, "b": 20, "c": 20, "d": 20, "e": 20, "f": 20}, 2)
    named = (replace(s, waits=tuple(w for w in s.waits if w.step is not None)) for s in run.steps)
    assert predicted(replace(run, steps=tuple(named)), slow=0.1) == 80


def test_a_wait_for_another_runs_slot_is_not_the_steps_own_work():
    queued = wait(None, 0, 90, "limit", "Semaphore-1", 4)
    run = program(100, [wait(1, 0, 100)], span(1, "call", 0, 100, waits=[queued]))
    assert predicted(run, call=0.5) == 95


@pytest.mark.parametrize("due_is_known", [True, False])
def test_a_step_that_holds_the_loop_delays_the_others(due_is_known):
    late = [wait(2, 50, 401, "limit", "event loop", 1)] if due_is_known else []
    run = program(
        401,
        [wait(1, 0, 401), wait(2, 0, 401)],
        span(1, "sleeper", 0, 401, blocking=0.0, waits=late),
        span(2, "parser", 0, 400, blocking=0.4),
    )
    assert path(run)[0] == ("parser", 0, 400)
    assert predicted(run, parser=0.1) == (51 if due_is_known else 41)
    assert bool(what_if(run).notes) != due_is_known


def test_a_round_waits_for_all_of_the_one_before():
    run = in_rounds({"a1": 50, "b1": 250}, {"a2": 250, "b2": 50})
    assert path(run) == [("b1", 0, 250), ("a2", 250, 500)]
    assert predicted(run, b1=0.1) == 300
    assert slack(run)[1] == 0.2


def test_wide_rounds_take_linear_time():
    size = 3000  # nine million pairs
    run = in_rounds({f"a{n}": 1 + (n == 7) for n in range(size)}, {f"b{n}": 1 for n in range(size)})
    assert path(run)[0] == ("a7", 0, 2)
    assert predicted(run, a7=0.5) == 2


@pytest.mark.parametrize("listener", ["POST / http receive", "watchdog"])
def test_a_span_that_only_spans_the_work_is_not_the_path(listener):
    steps = span(1, listener, 0, 100), span(2, "think", 1, 50), span(3, "answer", 50, 99)
    run = program(100, [], *steps, watched=False)
    assert [name for name, *_ in path(run)] == ["main", "think", "answer", "main"]
    assert "guessed from timing: 1 of 1" in what_if(run).notes[0]


def test_a_long_call_beside_a_short_one_is_the_path_whatever_its_name():
    run = program(100, [], span(1, "receive", 0, 100), span(2, "log", 1, 9), watched=False)
    assert path(run) == [("receive", 0, 100)]


def test_a_span_that_outlasts_its_parent_on_one_clock_was_not_awaited():
    run = program(50, [], span(1, "audit", 0, 400), span(2, "work", 0, 50), watched=False)
    assert path(run) == [("work", 0, 50)]


def test_the_model_calls_of_a_real_streamed_agent_are_the_path(public_traces):
    [run] = load(public_traces / "agentevals/helm.json")
    calls = {s.id for s in run.steps if s.node == "openai.chat"}
    inside = [s for s in critical_path(run) if calls & {s.step.id, s.step.parent}]
    assert sum(s.end_ns - s.start_ns for s in inside) > 0.95 * run.root.duration * 1e9


def test_any_waits_still_tile_and_simulate_as_recorded():
    for seed in range(400):
        chance, steps = random.Random(seed), []

        def waits(chance=chance):
            for _ in range(chance.randint(0, 3)):
                since = chance.randint(0, 30)
                reason = chance.choice(["result", "limit", "limit", "barrier"])
                resource = chance.choice(["Lock-1", "Queue-2", "event loop"])
                limit = (resource, chance.choice([None, 0, 1, 2])) if reason == "limit" else ()
                other = chance.choice([None, *range(10)])
                yield wait(other, since, since + chance.randint(-1, 9), reason, *limit)

        for number in range(1, 9):
            start = chance.randint(0, 30)
            more = {
                "parent": chance.randrange(number),
                "after": tuple(chance.sample(range(number), chance.randint(0, 1))),
                "status": chance.choice(["OK", "OK", "OK", "CANCELLED"]),
                "blocking": chance.choice([None, 0.0, 0.008]),
                "round": chance.choice([None, None, 1, 2]),
            }
            end = start + chance.randint(0, 12)
            steps.append(span(number, f"n{number}", start, end, waits=waits(), **more))
        run = program(40, waits(), *steps)
        segments = critical_path(run)
        assert [s.start_ns for s in segments] == [0, *(s.end_ns for s in segments[:-1])]
        assert segments[-1].end_ns == 40 * MS
        assert min(slack(run).values()) == 0
        assert predicted(run, main=1) == 40
        assert len(what_if(run).savings) == 8


def handing_over(reason):
    """`read` waits for `write`, which ran under another parent."""
    return program(
        30,
        [],
        span(1, "left", 0, 10),
        span(2, "right", 0, 30),
        span(3, "write", 0, 10, parent=1, writes=("k",)),
        span(4, "read", 10, 30, parent=2, reads=("k",), waits=[wait(3, 0, 10, reason)]),
    )


def test_a_result_orders_two_steps_but_a_lock_does_not():
    assert races(handing_over("result")) == []
    assert [race.nodes for race in races(handing_over("limit"))] == [("read", "write")]


def test_a_wait_in_the_midst_of_a_step_orders_only_what_comes_after_it():
    run = program(
        30,
        [],
        span(1, "write", 0, 10, writes=("a", "b", "c")),
        span(2, "outer", 0, 20, waits=[wait(1, 5, 10)]),
        span(3, "early", 0, 5, parent=2, reads=("a",)),
        span(4, "late", 10, 20, parent=2, reads=("b",)),
        span(5, "next", 20, 30, after=(2,), reads=("c",)),
    )
    assert [race.key for race in races(run)] == ["a"]


def test_rounds_order_their_steps():
    run = in_rounds({"a1": 1, "b1": 1}, {"a2": 1, "b2": 1})
    keys = {"b1": {"writes": ("k",)}, "a2": {"reads": ("k",)}}
    steps = tuple(replace(s, **keys.get(s.node, {})) for s in run.steps)
    assert races(replace(run, steps=steps)) == []


def test_views_draw_waits_when_asked():
    run = handing_over("limit")
    assert not to_networkx(run).has_edge(3, 4)
    assert to_networkx(run, waits=True).edges[3, 4] == {"kind": "limit", "action": None}
    assert 's3 -.-o|"waits for limit"| s4' in to_mermaid(run)

    plain, full = to_edge_list(run), to_edge_list(run, waits=True)
    assert "kind_limit" not in plain.edge_columns
    assert full.edge_index.T.tolist() == [*plain.edge_index.T.tolist(), [3, 4]]
    assert full.edge_attr[:, full.edge_columns.index("kind_limit")].tolist() == [0, 0, 0, 0, 1]


def test_structure_holds_no_wait_that_ended_after_the_start():
    run = program(
        9, [], span(1, "a", 0, 5), span(2, "b", 0, 9, waits=[Wait(1, "result", 0, 5 * MS)])
    )
    assert to_edge_list(run, waits=True).edge_index.shape == (2, 3)
    assert to_edge_list(run, "structure", waits=True).edge_index.shape == (2, 2)


def test_steps_that_one_task_forked_share_its_slot():
    free, handed = (
        wait(None, 0, 0, "limit", "Semaphore-1", 1),
        wait(1, 0, 100, "limit", "Semaphore-1", 1),
    )
    run = program(
        200,
        [wait(4, 0, 200)],
        span(1, "first", 0, 100, waits=[free]),
        span(2, "left", 100, 130, waits=[handed]),
        span(3, "right", 100, 150, waits=[handed]),
        span(4, "last", 150, 200, waits=[wait(3, 0, 150, "limit", "Semaphore-1", 1)]),
    )
    assert predicted(run, right=0) == 180
