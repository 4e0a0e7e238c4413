"""A batcher that is fed through a plain list puts no user's text in another's run."""

import asyncio
import random
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from graphagent import step
from graphagent_trace import instrument

PATIENCE = 60
USERS = ["alice", "bob", "carol"]


class Seen:
    def __init__(self):
        self.entries = []

    def on_entry(self, state, entry):
        self.entries.append(entry)

    def steps(self):
        """The names of each run's steps, with its root's first."""
        runs = {}
        for _, _, metadata in sorted(self.entries, key=lambda entry: entry[2]["id"]):
            runs.setdefault(metadata["run"], []).append(metadata["node"])
        return sorted(runs.values())

    def check(self):
        served = []
        for root, *inner in self.steps():
            asked = [user for name in (root, *inner) for user in name.split() if user in USERS]
            if root.startswith("request"):
                assert set(asked) == {asked[0]}
                asked.pop(0)
            served += asked
        assert sorted(served) == USERS


def model(users):
    with step(" ".join(users)):
        pass


@dataclass
class Job:
    user: str
    reply: object


@dataclass(slots=True)
class SlottedJob:
    user: str
    reply: object


SHAPES = [lambda *job: job, Job, SlottedJob, lambda user, reply: {"user": user, "reply": reply}]


def parts(job):
    if isinstance(job, tuple | dict):
        return job if isinstance(job, tuple) else tuple(job.values())
    return job.user, job.reply


def answer(batch):
    for _, reply in map(parts, batch):
        reply.set_result(None) if hasattr(reply, "set_result") else reply.set()


WAYS = ["direct", "thread", "task", "callback", "declared", "no runtime"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("way", WAYS)
async def test_tasks(way, seed):
    draw, loop, pending = random.Random(seed), asyncio.get_running_loop(), []
    shape = SHAPES[seed % len(SHAPES)]
    new_reply = [asyncio.Future, loop.create_future, asyncio.Event][seed % 3]
    is_full, workers = loop.create_future(), []

    async def call(users):
        model(users)

    def flush_now(_=None):
        batch = draw.choice([list, deque, tuple])(pending)
        model([parts(job)[0] for job in batch])
        answer(batch)

    async def flush():
        await is_full
        batch = pending[:]
        users = [parts(job)[0] for job in batch]
        if way == "thread":
            await asyncio.to_thread(model, users)
        else:
            await (asyncio.create_task(call(users)) if way == "task" else call(users))
        answer(batch)

    async def ask(user):
        with step(f"request {user}"):
            pending.append(shape(user, reply := new_reply()))
            if len(pending) == 1 and way == "callback":
                is_full.add_done_callback(flush_now)
            elif len(pending) == 1:
                workers.append(asyncio.create_task((step(flush) if way == "declared" else flush)()))
            elif len(pending) == len(USERS):
                is_full.set_result(None)
            await (reply.wait() if new_reply is asyncio.Event else reply)

    with instrument(observers=[seen := Seen()], runtime=way != "no runtime"):
        await asyncio.gather(*map(ask, draw.sample(USERS, len(USERS))))
        await asyncio.gather(*workers)
    seen.check()


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("new_reply", [Future, threading.Event])
@pytest.mark.parametrize("shape", SHAPES)
def test_threads(shape, new_reply, size):
    pending, workers, lock = [], [], threading.Lock()
    sent, answered = threading.Barrier(len(USERS) + 1), threading.Barrier(len(USERS))

    def serve():
        sent.wait(PATIENCE)
        while pending:
            batch = [pending.pop() for _ in range(size)]
            model([parts(job)[0] for job in batch])
            answer(batch)

    def ask(user):
        with step(f"request {user}"):
            with lock:
                pending.append(shape(user, reply := new_reply()))
                if not workers:
                    workers.append(threading.Thread(target=serve))
                    workers[0].start()
            sent.wait(PATIENCE)
            (reply.result if new_reply is Future else reply.wait)(PATIENCE)
            answered.wait(PATIENCE)

    with instrument(observers=[seen := Seen()]), ThreadPoolExecutor(len(USERS)) as server:
        list(server.map(ask, USERS))
        workers[0].join()
    seen.check()


@pytest.mark.parametrize("runtime", [True, False])
async def test_a_runs_own_helper_stays_though_others_wait_for_what_it_shares(runtime):
    lookups, is_ready, everyone = {}, asyncio.Event(), asyncio.Barrier(len(USERS))

    async def look_up(user, is_ready):
        if "price" in lookups:
            await everyone.wait()
            await lookups["price"]
        else:
            lookups["price"] = price = asyncio.get_running_loop().create_future()
            await everyone.wait()
            await asyncio.sleep(0)
            model(["price"])
            price.set_result(1)
        model([user])
        is_ready.set()

    async def ask(user):
        with step(f"request {user}"):
            await asyncio.gather(look_up(user, is_ready), is_ready.wait())

    with instrument(observers=[seen := Seen()], runtime=runtime):
        await asyncio.gather(*map(ask, USERS))
    assert seen.steps() == [
        ["request alice", "price", "alice"],
        ["request bob", "bob"],
        ["request carol", "carol"],
    ]
