import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from graphagent import Flow, Node, State
from graphagent_trace import Log, Run, Step, prefix, runs_of, to_edge_list
from made_runs import EPOCH_NS, MS, chain
from support import node

PAST = [
    Step(0, "flow", "flow", "OK", True, 0, 1000),
    Step(1, "node", "a", "ERR", False, 5, 20, 0, attributes={"input_tokens": 7}),
    Step(2, "node", "a", "OK", True, 25, 900, 0, (1,), "retry", 2),
    Step(3, "step", "call", "OK", True, 30, 800, 2),
]


@st.composite
def futures(draw):
    """Runs that are the same up to time 50, and anything at all after it."""
    later = st.integers(51, 2000)
    steps = []
    for step in PAST:
        if step.end_ns > 50:
            step = replace(
                step,
                status=draw(st.sampled_from(["OK", "ERR", "TIMEOUT", "CANCELLED"])),
                result=draw(st.sampled_from([True, False, "action"])),
                end_ns=draw(later),
                attributes={"cost_usd": draw(later)},
                error=draw(st.sampled_from([None, {"type": "E", "message": "", "stack": ""}])),
                reads=draw(st.sampled_from([(), ("key",)])),
                writes=draw(st.sampled_from([(), ("key",)])),
                updates=draw(st.sampled_from([(), ("key",)])),
            )
        steps.append(step)
    for start in sorted(draw(st.lists(later, max_size=3))):
        steps.append(Step(len(steps), "node", "b", "OK", True, start, start + 1, 0, (2,), "next"))
    logs = Log(40, "before", 3), Log(draw(later), "after", 2)
    notes = draw(st.sampled_from([(), ("repaired",)]))
    return Run("run", "trace", tuple(steps), logs, notes=notes, partial=draw(st.booleans()))


@given(futures(), futures(), st.integers(0, 50))
def test_later_events_cannot_change_a_prefix(one, other, time_ns):
    assert prefix(one, time_ns) == prefix(other, time_ns)
    graphs = [to_edge_list(prefix(run, time_ns)) for run in (one, other)]
    assert graphs[0].x.tolist() == graphs[1].x.tolist()


@given(futures())
def test_the_past_is_kept_whole(run):
    known = prefix(run, 50)
    assert [step.status for step in known.steps] == ["UNFINISHED", "ERR", *["UNFINISHED"] * 2]
    assert known.steps[1] == PAST[1]
    assert (known.steps[2].after, known.steps[2].via, known.steps[2].attempt) == ((1,), "retry", 2)
    assert [log.text for log in known.logs] == ["before"]
    assert known.partial


@given(futures(), st.integers(0, 2100), st.integers(0, 2100))
def test_a_prefix_of_a_prefix_is_the_shorter_one(run, early, extra):
    assert prefix(prefix(run, early + extra), early).steps == prefix(run, early).steps


async def test_a_prefix_is_what_the_live_run_showed():
    live = []

    async def watch(state):
        state.annotate(model="not yet timed")
        with state.step("inner"):
            run = runs_of(state)[-1]
            live.append(prefix(run, run.steps[-1].start_ns))
            await asyncio.sleep(0.02)  # so that even a coarse clock moves on
        raise KeyError("later")

    state = State()
    nodes = [node("a"), Node("watch", watch, register=False), node("b")]
    await Flow(nodes).run("a >> watch | b", state)
    assert [step.node for step in live[0].steps] == ["flow", "a", "watch", "inner"]
    assert prefix(state, live[0].steps[-1].start_ns) == live[0]


def test_at_its_end_a_run_is_whole():
    run = chain(0, notes=("repaired",))
    assert prefix(run, run.root.end_ns) == run
    assert prefix(run, run.root.end_ns - 1).partial


def test_a_guessed_cause_that_has_not_ended_is_not_known():
    run = chain(0, "ab")
    early = replace(run.steps[2], via="inferred", start_ns=EPOCH_NS + 9 * MS)
    run = replace(run, steps=(*run.steps[:2], early))
    assert prefix(run, early.start_ns).steps[2].after == ()
    assert prefix(run, EPOCH_NS + 10 * MS).steps[2].after == (1,)


def test_a_moment_before_the_run_is_refused():
    with pytest.raises(ValueError, match="before the run began"):
        prefix(chain(0), 1000)
