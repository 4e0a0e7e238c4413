"""Many users go through the same workers, pools and batchers, and none gets into another's run."""

import asyncio
import queue
import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from graphagent import State
from graphagent_trace import instrument, runs_of
from watched import Program

PATIENCE = 60
PLAIN_SIMPLE_QUEUE = queue.SimpleQueue
TRACERS = [trace.ProxyTracerProvider().get_tracer("app"), TracerProvider().get_tracer("app")]


class Service:
    """Each step is named after the users whose text it holds."""

    def __init__(self, draw):
        self.tracer = draw.choice(TRACERS)
        self.users = [f"user{number}" for number in range(draw.randint(2, 6))]
        self.batch_size = draw.choice([1, 1, 3])
        self.workers = []
        self.states = []

    def new_state(self):
        self.states.append(state := State())
        return state

    def work(self, *users):
        with self.tracer.start_as_current_span(" ".join(users)):
            pass

    def request(self, user):
        return self.tracer.start_as_current_span(user, attributes={"is_request": True})

    def check(self, jobs):
        runs = [run for state in self.states for run in runs_of(state)]
        requests = {run.trace_id: run for run in runs if run.root.attributes.get("is_request")}
        assert sorted(run.name for run in requests.values()) == self.users
        by_id = {run.id: run for run in runs}
        done = -len(self.users)
        for run in runs:
            users = [user for step in run.steps for user in step.node.split()]
            done += len(users)
            for owner in (requests.get(run.trace_id), run.caller and by_id[run.caller["run"]]):
                assert not owner or set(users) == {owner.name}
        assert done == jobs


@pytest.mark.parametrize("seed", range(48))
def test_threads(seed):
    draw = random.Random(seed)
    service, lock = Service(draw), threading.Lock()
    kinds = ["Queue", "LifoQueue", "PriorityQueue", "SimpleQueue", "earlier", "executor", "pool"]
    kind, shared = kinds[seed % len(kinds)], {}
    everyone = threading.Barrier(len(service.users))
    counts = {user: draw.randint(1, 3) for user in service.users}

    def serve(jobs):
        while (job := jobs.get())[0] != "~stop":
            batch = [job]
            while len(batch) < service.batch_size and not jobs.empty():
                batch.append(jobs.get_nowait())
            service.work(*(user for user, _, _ in batch))
            for _, _, done in batch:
                done.set_result(None)

    def start_on_first_use():
        if kind in ("executor", "pool"):
            shared["pool"] = ThreadPoolExecutor(2) if kind == "executor" else ThreadPool(2)
            return
        jobs = PLAIN_SIMPLE_QUEUE() if kind == "earlier" else getattr(queue, kind)()
        shared.update(jobs=jobs, worker=threading.Thread(target=serve, args=[jobs]))
        shared["worker"].start()

    def ask(user):
        with service.request(user):
            with lock:
                if not shared:
                    start_on_first_use()
            everyone.wait(PATIENCE)
            for number in range(counts[user]):
                if kind == "executor":
                    shared["pool"].submit(service.work, user).result(PATIENCE)
                elif kind == "pool":
                    shared["pool"].apply(service.work, [user])
                else:
                    shared["jobs"].put((user, number, done := Future()))
                    done.result(PATIENCE)
            if seed % 2:  # else the run that started the worker may end before the others
                everyone.wait(PATIENCE)

    with instrument(service.new_state), ThreadPoolExecutor(len(service.users)) as server:
        list(server.map(ask, service.users))
        if "pool" in shared:
            shared["pool"].__exit__(None, None, None)
        else:
            shared["jobs"].put(("~stop",))
            shared["worker"].join()
    service.check(sum(counts.values()))


@pytest.mark.parametrize("seed", range(60))
async def test_tasks(seed):
    draw = random.Random(seed)
    service, runtime = Service(draw), seed % 5 > 0
    way = draw.choice(["await", "wait_for", "task", "thread" if runtime else "await"])
    kind = queue.Queue if way == "thread" else draw.choice([asyncio.Queue, asyncio.LifoQueue])
    jobs, total, has_own_tasks = kind(), 0, runtime and draw.random() < 0.4

    async def handle(batch):
        service.work(*(user for user, _ in batch))
        for _, done in batch:
            done.set_result(None)

    async def serve():
        while True:
            if way == "thread":
                job = await asyncio.to_thread(jobs.get)
            elif way == "wait_for":
                job = await asyncio.wait_for(jobs.get(), PATIENCE)
            else:
                job = await (asyncio.create_task(jobs.get()) if way == "task" else jobs.get())
            if job is None:
                return
            batch = [job]
            while len(batch) < service.batch_size and not jobs.empty():
                batch.append(jobs.get_nowait())
            await (asyncio.create_task(handle(batch)) if has_own_tasks else handle(batch))

    async def ask(user):
        nonlocal total
        with service.request(user):
            if not service.workers:
                service.workers.append(asyncio.create_task(serve()))
            for _ in range(draw.randint(1, 3)):
                for _ in range(draw.randint(0, 8)):
                    await asyncio.sleep(0)
                jobs.put_nowait((user, done := asyncio.get_running_loop().create_future()))
                total += 1
                await done

    with instrument(service.new_state, runtime=runtime):
        await asyncio.gather(*map(ask, service.users))
        jobs.put_nowait(None)
        await service.workers[0]
    service.check(total)


@pytest.mark.real
async def test_a_consumer_of_an_anyio_stream():
    import anyio

    service = Service(random.Random(1))

    async def serve():
        async for user, done in receiver:
            service.work(user)
            done.set()

    async def ask(user):
        with service.request(user):
            service.workers = service.workers or [asyncio.create_task(serve())]
            await sender.send((user, done := asyncio.Event()))
            await done.wait()
            await everyone.wait()

    with instrument(service.new_state):
        everyone = asyncio.Barrier(len(service.users))
        sender, receiver = anyio.create_memory_object_stream()
        with receiver:
            with sender:
                await asyncio.gather(*map(ask, service.users))
            await service.workers[0]
    service.check(len(service.users))


def test_each_runs_own_workers_stay_in_it_though_runs_use_one_queue_in_turn():
    jobs = asyncio.Queue()

    async def work():
        while not jobs.empty():
            program.mark(jobs.get_nowait())

    async def main():
        jobs.put_nowait("b")
        await asyncio.gather(work(), work())

    with instrument():
        for program in (Program(), Program()):
            jobs.put_nowait("a")  # before the run starts
            program.play(main)
            assert list(program.steps) == ["main", "a", "b"]


async def test_borrowing_from_a_pool_that_another_run_filled_moves_nobody_into_that_run():
    alice, bob, keys = State(), State(), asyncio.Queue()

    async def call(name):
        key = await keys.get()
        bob.start_step(name).end()
        keys.put_nowait(key)
        bob.start_step(f"after {name}").end()

    with instrument():
        with alice.step("fill"):
            for key in ("key 1", "key 2"):
                keys.put_nowait(key)
        with bob.step("ask"):
            for name in ("first", "second"):
                await asyncio.create_task(call(name))
    # Until a key has been put back, it looks like a job of Alice's.
    assert sorted([step.node for step in run.steps] for run in runs_of(bob)) == [
        ["ask", "after first", "second", "after second"],
        ["first"],
    ]


async def test_a_reply_from_a_shared_worker_leaves_the_asker_in_its_run(program):
    async def serve():
        replies = await jobs.get()
        with State().step("batch"):
            replies.put_nowait("answer")

    async def ask():
        jobs.put_nowait(replies := asyncio.Queue())
        program.mark(await asyncio.wait_for(replies.get(), PATIENCE))

    jobs = asyncio.Queue()
    worker = asyncio.create_task(serve())
    with program.block("main"):
        await asyncio.gather(ask(), worker)
    assert list(program.steps) == ["main", "answer"]


async def test_a_run_that_has_ended_is_nobodys_caller():
    async def later():
        carol.start_step("job").end()

    carol = State()
    with State().step("request"):
        task = asyncio.create_task(later())
    await task
    assert runs_of(carol)[0].caller is None


def test_a_simple_queue_is_still_one():
    earlier = queue.SimpleQueue()
    with instrument():
        box = queue.SimpleQueue[int]()
        box.put(1, block=False)
        assert isinstance(earlier, queue.SimpleQueue) and isinstance(box, PLAIN_SIMPLE_QUEUE)
    assert (box.get(timeout=1), box.empty()) == (1, True)
