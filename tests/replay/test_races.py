"""Seeded random programs, whose results depend on which call ends first."""

import asyncio
import itertools
import threading
import time
from concurrent import futures
from random import Random

import pytest
import requests

from graphagent import Flow, Node, State, step
from graphagent_trace import ReplayError, replay
from replaying import record
from scripted_model import ScriptedModel

KINDS = ("series", "merge", "as_completed", "hedge")
SEEDS = [pytest.param(seed, marks=[pytest.mark.real] * (seed >= 2)) for seed in range(12)]


def plan_of(dice, names, depth=2):
    """A call's name, or a way to combine several plans."""
    if depth == 0 or (depth == 1 and dice.random() < 0.4):
        return f"call-{next(names)}"
    kind = dice.choice(KINDS[depth == 2 :])
    inner = 0 if kind == "hedge" else depth - 1
    return kind, [plan_of(dice, names, inner) for _ in range(dice.randint(2, 3))]


class World:
    """Ends one call at a time, chosen by the dice, so that the record's order is a clear one."""

    def __init__(self, seed):
        self.plan = plan_of(Random(seed), itertools.count())
        self.calls, self._dice, self._waiting, self._is_open = 0, Random(seed), [], True
        self._thread = threading.Thread(target=self._end_calls)
        self._thread.start()

    def _end_calls(self):
        while self._is_open or self._waiting:
            time.sleep(0.03)
            if self._waiting:
                self._waiting.pop(self._dice.randrange(len(self._waiting))).set_result(None)

    def turn(self):
        self.calls += 1
        self._waiting.append(turn := futures.Future())
        turn.set_running_or_notify_cancel()
        return turn

    def close(self):
        self._is_open = False
        self._thread.join()


@pytest.fixture
def world(seed):
    world = World(seed)
    yield world
    world.close()


def with_tasks(world):
    @step(operation="tool")
    async def work(name):
        await asyncio.wrap_future(world.turn())
        return name

    async def follow(plan, log):
        if isinstance(plan, str):
            log.append(await work(plan))
            return plan
        kind, plans = plan
        if kind == "series":
            return [await follow(each, log) for each in plans]
        tasks = [asyncio.create_task(follow(each, log)) for each in plans]
        if kind == "merge":
            return await asyncio.gather(*tasks)
        if kind == "as_completed":
            return [await each for each in asyncio.as_completed(tasks)]
        done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in losers:
            task.cancel()
        await asyncio.gather(*losers, return_exceptions=True)
        return sorted(task.result() for task in done)

    async def main(plan):
        with step("program"):
            return await follow(plan, log := []), log

    return lambda plan: asyncio.run(main(plan))


def with_threads(world, model):
    @step(operation="tool")
    def work(name):
        world.turn().result()
        return name

    def chat(name):
        body = {"model": "m", "messages": [{"role": "user", "content": name}]}
        reply = requests.post(f"{model.url}/v1/chat/completions", json=body, timeout=60)
        return reply.json()["choices"][0]["message"]["content"]

    def follow(plan, log):
        if isinstance(plan, str):
            log.append((chat if int(plan[-1]) % 2 else work)(plan))
            return plan
        kind, plans = plan
        if kind == "series":
            return [follow(each, log) for each in plans]
        with futures.ThreadPoolExecutor(len(plans)) as pool:
            jobs = [pool.submit(follow, each, log) for each in plans]
            if kind == "hedge":
                done, _ = futures.wait(jobs, return_when=futures.FIRST_COMPLETED)
                return sorted(job.result() for job in done)
            return [
                job.result() for job in (jobs if kind == "merge" else futures.as_completed(jobs))
            ]

    def main(plan):
        with step("program"):
            return follow(plan, log := []), log

    return main


@pytest.fixture(params=["tasks", "threads"])
def program(request, world):
    def reply(body):
        world.turn().result()
        return body["messages"][0]["content"]

    with ScriptedModel(reply) as model:
        yield with_tasks(world) if request.param == "tasks" else with_threads(world, model)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_race_comes_out_the_same(world, program):
    run, result = record(program, world.plan)
    calls = world.calls
    for _ in range(2):
        with replay(run):
            assert program(world.plan) == result
    assert world.calls == calls


def reshaped(plan, change):
    if isinstance(plan, str):
        return plan
    kind, plans = plan
    plans = [reshaped(each, change) for each in plans]
    return ("series", plans) if change == "in series" else (kind, plans[1:])


@pytest.mark.real
@pytest.mark.parametrize("change", ["in series", "fewer"])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_program_of_another_shape_does_not_hang(world, program, change):
    run, _ = record(program, world.plan)
    calls = world.calls
    try:
        with replay(run, changed="keep"):
            assert program(reshaped(world.plan, change))[1]
    except ReplayError as error:
        assert "never ended in the record" in str(error)
    assert world.calls == calls


def test_a_flows_branches_write_in_their_recorded_order():
    fast_is_done = None

    @step(operation="tool")
    async def fetch(name):
        if name == "slow":
            await fast_is_done.wait()
        return name

    def writer(name):
        async def write(state):
            state["winner"] = await fetch(name)
            fast_is_done.set()
            return True

        return Node(name, write, register=False)

    async def main():
        nonlocal fast_is_done
        fast_is_done, state = asyncio.Event(), State()
        await Flow([writer("slow"), writer("fast")]).run("slow & fast", state)
        return state["winner"]

    run, winner = record(lambda: asyncio.run(main()))
    with replay(run):
        assert asyncio.run(main()) == winner == "slow"


def test_a_call_that_timed_out_times_out_again():
    @step(operation="tool")
    async def hang():
        await asyncio.Event().wait()

    @step
    async def program():
        try:
            await asyncio.wait_for(hang(), 0.05)
        except TimeoutError:
            return "gave up"

    run, _ = record(lambda: asyncio.run(program()))
    with replay(run):
        assert asyncio.run(program()) == "gave up"
