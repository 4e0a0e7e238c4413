import random
import time
from itertools import pairwise

import pytest
from msgspec.structs import replace

from graphagent import Flow, Node, State
from graphagent_trace import critical_path, slack, stats, what_if
from simulated_runs import MS, error, flow, random_plan, simulate, step
from waiting_runs import program, span, wait


def spans(run):
    return [(s.step.node, s.start_ns / MS, s.end_ns / MS) for s in critical_path(run)]


def leaves_on_path(run):
    return [segment.step.node for segment in critical_path(run)]


def every_chain(run, parent=0):
    """Each sequence of leaves that follows `after` from the start of `parent`, by enumeration."""
    children = [s for s in run.steps if s.parent == parent]
    if not children:
        return [[run.steps[parent]]]
    ending_at = {}
    for child in children:
        heads = [chain for cause in child.after for chain in ending_at[cause]] or [[]]
        ending_at[child.id] = [a + b for a in heads for b in every_chain(run, child.id)]
    return [chain for chains in ending_at.values() for chain in chains]


def random_dag(chance):
    """Any edges at all, with nested flows; each step starts as its last cause ends."""
    plan = {}

    def fill(parent, start, depth):
        ends = {}
        for _ in range(chance.randint(1, 5)):
            after = tuple(i for i in ends if chance.random() < 0.5)
            begin, own = max((ends[i] for i in after), default=start), len(plan) + 1
            plan[own] = None
            nested = depth and chance.random() < 0.3
            ends[own] = fill(own, begin, depth - 1) if nested else begin + chance.uniform(1, 99)
            plan[own] = step(own, f"n{own}", begin, ends[own], parent, after, kind="flow")
        return max(ends.values())

    return flow(fill(0, 0, 2), *plan.values())


def assert_tiles(run, end_ns):
    path = critical_path(run)
    assert (path[0].start_ns, path[-1].end_ns) == (run.root.start_ns, end_ns)
    assert all(a.end_ns == b.start_ns and a.start_ns < a.end_ns for a, b in pairwise(path))
    for segment in path:
        assert segment.step.start_ns <= segment.start_ns
        assert segment.end_ns <= (segment.step.end_ns or end_ns)


def test_the_path_and_slack_agree_with_enumerating_every_chain():
    for seed in range(300):
        run = random_dag(random.Random(seed))
        chains = [(sum(s.duration for s in chain), chain) for chain in every_chain(run)]
        longest, chain = max(chains, key=lambda pair: pair[0])
        assert [segment.step for segment in critical_path(run)] == chain
        assert_tiles(run, run.root.end_ns)
        spare = slack(run)
        for leaf in {s for _, chain in chains for s in chain}:
            through = max(length for length, chain in chains if leaf in chain)
            assert spare[leaf.id] == pytest.approx(longest - through, abs=1e-9)


@pytest.mark.parametrize("maps", [False, True])
def test_a_step_can_really_be_late_by_its_slack(maps):
    for seed in range(60):
        chance = random.Random(seed)
        plan = random_plan(chance, maps)
        times = chance.sample(range(1000, 90_000), 300)
        run = simulate(plan, lambda _, n, times=times: times[n])
        spare, critical = slack(run), {segment.step.id for segment in critical_path(run)}
        for leaf in run.steps:
            if any(s.parent == leaf.id for s in run.steps):
                continue
            index = times.index(round(leaf.duration * 1000))

            def end_if_late(ms, index=index, plan=plan, times=times):
                return simulate(plan, lambda _, n: times[n] + ms * (n == index)).root.end_ns

            allowed = round(spare[leaf.id] * 1000)
            assert (allowed == 0) == (leaf.id in critical)
            assert end_if_late(allowed) == run.root.end_ns
            if not leaf.node.endswith(".item"):  # a Map may hand its items out anew
                assert end_if_late(allowed + 1) > run.root.end_ns


def test_any_times_and_lost_steps_still_tile():
    for seed in range(500):
        chance = random.Random(seed)
        whole = simulate(random_plan(chance), lambda *_, chance=chance: chance.randint(0, 4))
        kept = [whole.root]
        for s in whole.steps[1:]:
            start = max(0, s.start_ns + chance.choice([0, 0, -3, 3]) * MS)
            end = chance.choice([None, *[max(start, s.end_ns + d * MS) for d in (0, 0, 0, -2, 5)]])
            if chance.random() < 0.85:
                via = chance.choice([s.via, "inferred"])
                kept.append(replace(s, start_ns=start, end_ns=end, via=via))
        run = replace(whole, steps=tuple(kept), partial=True)
        assert_tiles(run, run.root.end_ns)
        spare = slack(run)
        assert spare.keys() == {s.id for s in kept}
        assert min(spare.values()) == 0
        assert all(spare[segment.step.id] == 0 for segment in critical_path(run))
        assert what_if(run, {"flow": 1}).after.mean == pytest.approx(run.root.duration)


def test_the_path_follows_causes_and_not_what_happened_to_end_last():
    retry = step(3, "a", 50, 60, after=(1,), via="retry")
    run = flow(61, step(1, "a", 0, 10, **error("no")), step(2, "other", 0, 49), retry)
    assert spans(run) == [("a", 0, 10), ("flow", 10, 50), ("a", 50, 60), ("flow", 60, 61)]


def test_a_branch_cancelled_by_its_siblings_error_is_not_what_the_run_waited_for():
    cancelled = step(2, "slow", 0, 11, status="CANCELLED")
    run = flow(12, step(1, "bad", 0, 10, **error("no")), cancelled, **error("no"))
    assert spans(run) == [("bad", 0, 10), ("flow", 10, 12)]


def test_children_are_clipped_to_their_parent():
    run = flow(10, step(1, "p", 2, 6), step(2, "long", 4, 90, 1), step(3, "late", 7, 9, 1))
    assert spans(run) == [("flow", 0, 2), ("p", 2, 4), ("long", 4, 6), ("flow", 6, 10)]


def test_an_unfinished_run_lasts_until_it_was_last_heard_of():
    run = flow(None, step(1, "a", 0, 5), step(2, "hung", 0, None), step(3, "b", 5, 9, after=(1,)))
    assert_tiles(run, 9 * MS)


def test_a_run_that_took_no_time_has_one_segment():
    assert spans(flow(0, step(1, "a", 0, 0))) == [("flow", 0, 0)]


async def test_a_branch_that_blocks_the_loop_holds_up_the_others():
    async def block(state):
        time.sleep(0.005)
        return True

    state = State()
    await Flow([Node(name, block, register=False) for name in "ab"]).run("a & b", state)
    assert [name for name in leaves_on_path(state) if name != "flow"] == ["a", "b"]
    assert slack(state) == {0: 0, 1: 0, 2: 0}


def test_an_inferred_tool_hides_none_of_the_steps_that_ran_in_its_time():
    steps = [
        span(1, "chat", 0, 50),
        span(2, "GET", 55, 245, after=(1,)),
        span(3, "find", 50, 250, attributes={"tool.inferred": True}),
        span(4, "chat", 250, 300, after=(3,)),
    ]
    run = program(
        300, [wait(1, 0, 50), wait(3, 50, 250), wait(2, 55, 245), wait(4, 250, 300)], *steps
    )
    held = {part.step.id: (part.end_ns - part.start_ns) / 1e6 for part in critical_path(run)}
    assert [held[step_id] for step_id in (1, 2, 3, 4)] == [50, 190, 5, 50]


@pytest.mark.parametrize("names", [["find"], ["find", "weather"]])
def test_figures_are_marked_as_guesses_if_inferred_tools_share_their_time(names):
    tools = [
        span(at, name, 50, 250, after=(1,), attributes={"tool.inferred": True})
        for at, name in enumerate(names, 2)
    ]
    answer = span(len(names) + 2, "chat", 250, 300, after=tuple(tool.id for tool in tools))
    run = program(300, [wait(answer.id, 0, 300)], span(1, "chat", 0, 50), *tools, answer)
    for found in (stats(run), what_if(run)):
        assert any("inferred tools" in note for note in found.notes) == (len(names) > 1)


def test_a_span_that_a_timeout_cancelled_is_critical():
    steps = [
        step(1, "vector", 30, 75, kind="step"),
        step(2, "web", 31, 333, kind="step", **error("", "CancelledError")),
    ]
    run = program(338, [], *steps, watched=False)
    run = replace(run, steps=(replace(run.root, **error("slow", "NodeTimeoutError")), *steps))
    assert slack(run)[2] == 0
    assert [(each.node, each.type) for each in stats(run).errors] == [("web", "NodeTimeoutError")]
