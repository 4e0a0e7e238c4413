"""The sample model serves wherever training is not the point, so those tests need no torch."""

import asyncio
import itertools
import random

import pytest

from graphagent import Flow, Node, Router, State
from graphagent_trace import OutcomeModel, prefix, runs_of
from model_runs import MS, pipeline, risky_runs
from support import ROOT, node


@pytest.fixture(scope="module")
def model():
    return OutcomeModel.load(ROOT / "tests/samples/outcome-v1.json")


@pytest.mark.real
def test_learns_the_odds_and_the_time_left_before_any_symptom():
    model = OutcomeModel.train(risky_runs(150), method="gnn")
    doomed, fine = risky_runs(302)[300:]
    assert model.predict(fine, fine.root.start_ns).failure == pytest.approx(1 / 3, abs=0.15)
    assert model.predict(doomed, doomed.steps[2].start_ns).failure > 0.9
    assert model.predict(fine, fine.steps[2].start_ns).failure < 0.1
    for step, seconds in zip(fine.steps[2:], (0.15, 0.05), strict=True):
        assert model.predict(fine, step.start_ns).seconds_left == pytest.approx(seconds, rel=0.2)


@pytest.mark.real
def test_a_seed_repeats_and_leaves_torch_as_it_was(tmp_path):
    import torch

    generator, threads = torch.get_rng_state(), torch.get_num_threads()
    saved = []
    for seed in (1, 1, 2):
        OutcomeModel.train(risky_runs(20), method="gnn", seed=seed).save(tmp_path / "model")
        saved.append((tmp_path / "model").read_bytes())
    assert saved[0] == saved[1] != saved[2]
    assert torch.equal(generator, torch.get_rng_state())
    assert torch.get_num_threads() == threads


@pytest.mark.real
async def test_a_router_avoids_the_node_that_dooms_a_run_later(monkeypatch):
    """Both writers always succeed themselves, so their recent rates could not tell them apart."""
    # By this clock every call takes one tick, so that only the scorer tells the writers apart.
    monkeypatch.setattr("graphagent._router.perf_counter", itertools.count().__next__)

    def writer(name, suits):
        async def fn(state):
            state["good"] = state["source"] == suits
            return True

        return Node(name, fn, register=False)

    async def lookup(state):
        return state["source"] == "index"

    async def check(state):
        return state["good"]

    async def serve(count, **options):
        writers = [writer("brief", "index"), writer("thorough", "web")]
        router = Router("write", writers, seed=0, register=False, **options)
        flow = Flow([Node("lookup", lookup), node("web"), router, Node("check", check)])
        dice = random.Random(count)
        states = [State({"source": dice.choice(["index", "web"])}) for _ in range(count)]
        for state in states:
            await flow.run("(lookup | web) >> write >> check", state)
        return [runs_of(state)[0] for state in states]

    explored = await serve(200, explore=0.5)
    model = OutcomeModel.train(explored, method="gnn")
    routed = await serve(100, scorer=model.success_if, explore=0)
    assert sum(run.failed for run in explored) > 70
    assert sum(run.failed for run in routed) <= 10


def test_a_history_with_no_failure_gets_a_warning():
    with pytest.warns(UserWarning, match="every run succeeded"):
        OutcomeModel.train(map(pipeline, range(20)), method="linear")


def test_later_events_cannot_change_a_prediction(model):
    fine = pipeline(5)
    other = pipeline(5, ("plan", "search", "x"), ms={"search": 900}, status={"search": "ERR"})
    moment = fine.steps[2].start_ns + 10 * MS
    assert model.predict(fine, moment) == model.predict(other, moment)
    assert model.predict(fine, moment) == model.predict(prefix(fine, moment), moment)


def test_an_ended_run_gives_what_happened(model):
    assert [model.predict(run) for run in risky_runs(2)] == [(1, 0), (0, 0)]


def test_a_moment_before_the_run_is_refused(model):
    with pytest.raises(ValueError, match="before the run began"):
        model.predict(pipeline(1), 0)


def test_a_long_run_of_unknown_names_gets_numbers_in_range(model):
    run = pipeline(1, [f"n{number}" for number in range(3000)])
    failure, seconds_left = model.predict(run, run.root.end_ns - 1)
    assert 0 <= failure <= 1
    assert 0 <= seconds_left < 3600


async def test_each_of_two_live_runs_on_one_state_gets_its_own_outlook(model):
    both, seen = asyncio.Barrier(2), {}

    def asking(name):
        async def fn(state):
            await both.wait()
            seen[name] = model.predict(state).failure
            await both.wait()
            return True

        return Node(name, fn, register=False)

    flow, state = Flow([node("plan"), asking("cache"), asking("search")]), State()
    await asyncio.gather(flow.run("plan >> cache", state), flow.run("plan >> search", state))
    assert seen["cache"] > 0.5 > seen["search"]


@pytest.mark.parametrize("max_trace", [0, 1000])
async def test_success_if_supposes_the_next_step_without_recording_it(model, max_trace):
    state = State(max_trace=max_trace)
    with state.step("flow"):
        with state.step("plan"):
            pass
        before = state.snapshot()
        assert model.success_if(state, "cache") < model.success_if(state, "search")
        assert state.snapshot() == before


def test_a_state_with_no_live_run_is_refused(model):
    with pytest.raises(ValueError, match="needs a live run"):
        model.success_if(State(), "cache")
    with pytest.raises(ValueError, match="holds no run"):
        model.predict(State())
