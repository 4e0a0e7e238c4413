"""Causes and waits through asyncio's ordinary tools."""

import asyncio
import gc
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

from graphagent import Flow, Node, State
from graphagent_trace import runs_of
from graphagent_trace._adapters.runtime import holding


def test_work_that_ended_before_it_was_awaited_is_a_cause_from_then_on(program):
    async def main():
        early = asyncio.create_task(program.step("early"))
        group = asyncio.gather(program.step("g1"), program.step("g2"))
        await program.step("think", 5)
        await program.step("more")
        await early
        await group
        await program.step("answer")

    program.play(main)
    assert program.edges() == {
        "think>more",
        *(f"{x}>answer" for x in ["more", "early", "g1", "g2"]),
    }


def test_a_failed_task_is_a_cause_and_its_traceback_has_none_of_our_frames(program):
    async def fail():
        await program.step("try")
        raise KeyError

    async def main():
        task = asyncio.create_task(fail())
        await asyncio.sleep(5)
        with pytest.raises(KeyError) as caught:
            task.result()
        await program.step("recover")
        return [entry.name for entry in caught.traceback]

    assert program.play(main) == ["main", "fail"]
    assert program.edges() == {"try>recover"}


def test_a_hedged_call_follows_only_the_winner(program):
    async def main():
        calls = [asyncio.create_task(program.step(*call)) for call in [("slow", 9), ("fast", 1)]]
        _, (loser,) = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await program.step("use")

    program.play(main)
    assert program.edges() == {"fast>use"}
    assert program.waits("main") == ["fast", "use"]
    assert program.steps["slow"].status == "CANCELLED"


@pytest.mark.parametrize("seconds", [1, 100])
def test_nobody_waits_for_a_background_task(program, seconds):
    async def main():
        background = asyncio.create_task(program.step("background", seconds))
        await program.step("answer", 5)
        return background

    with program.block("script"):
        program.play(main)
    assert program.edges() == set()
    assert (program.waits("script"), program.waits("main")) == (["main"], ["answer"])
    assert program.waits("background") == []


def test_the_tasks_that_asyncio_run_cancels_were_not_awaited(program):
    async def main():
        background = asyncio.create_task(program.step("background", 3600))
        await program.step("answer", 0)
        return background

    with program.block("script"):
        asyncio.run(main())
    assert program.waits("script") == ["answer"]


def test_a_wait_in_a_steps_midst_has_its_times(program):
    async def main():
        docs = asyncio.create_task(program.step("docs", 5))
        with program.block("answer"):
            await program.step("draft")
            await docs
            await program.step("polish")

    program.play(main)
    steps = program.steps
    assert program.waits("answer") == ["draft", "docs", "polish"]
    assert program.waits("polish") == ["docs"]
    wait = next(wait for wait in steps["answer"].waits if wait.step == steps["docs"].id)
    assert steps["draft"].end_ns <= wait.start_ns < steps["docs"].end_ns
    assert steps["docs"].end_ns <= wait.end_ns <= steps["polish"].start_ns


@pytest.mark.parametrize(
    ("kind", "taken"),
    [(asyncio.Queue, "b"), (asyncio.LifoQueue, "c"), (asyncio.PriorityQueue, "a")],
)
def test_each_item_of_a_queue_has_its_own_cause(program, kind, taken):
    async def main():
        queue = kind()

        async def put(name, seconds):
            queue.put_nowait(await program.step(name, seconds))

        tasks = [asyncio.create_task(put(name, n)) for n, name in enumerate("bac")]
        await asyncio.sleep(9)
        assert await queue.get() == taken
        await program.step("use")
        return tasks

    program.play(main)
    assert program.edges() == {f"{taken}>use"}


def test_what_a_step_sends_just_before_its_end_is_its_result(program):
    async def main():
        queue = asyncio.Queue()

        async def produce(name, seconds_after):
            with program.block(name):
                await asyncio.sleep(1)
                queue.put_nowait(name)
                if seconds_after:
                    await asyncio.sleep(seconds_after)

        tasks = [asyncio.create_task(produce(*how)) for how in [("ends", 0), ("goes_on", 1)]]
        await asyncio.sleep(9)
        await queue.get(), await queue.get()
        await program.step("use")
        return tasks

    program.play(main)
    assert program.edges() == {"ends>use"}


def test_joining_a_queue_follows_every_worker(program):
    async def main():
        queue = asyncio.Queue()

        async def work():
            while True:
                await program.step(*await queue.get())
                queue.task_done()

        workers = [asyncio.create_task(work()) for _ in range(2)]
        await program.step("plan")
        for job in [("a", 1), ("b", 5), ("c", 1)]:
            queue.put_nowait(job)
        await queue.join()
        await program.step("report")
        return workers

    program.play(main)
    assert program.edges() == {"plan>a", "plan>b", "a>c", "b>report", "c>report"}


def test_a_full_queue_is_a_limit(program):
    async def main():
        queue = asyncio.Queue(1)

        async def consume():
            await program.step("busy")
            queue.get_nowait()

        task = asyncio.create_task(consume())
        with program.block("produce"):
            await queue.put(1)
            await queue.put(2)
        await task

    program.play(main)
    assert (program.waits("produce"), program.waits("produce", "limit")) == ([], ["busy"])
    assert program.limits("produce") == [("Queue-1", 1)]


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("kind", [asyncio.Semaphore, asyncio.BoundedSemaphore])
def test_a_semaphore_is_a_limit_and_no_cause(program, kind, inside):
    async def main():
        limit = kind(2)

        async def job(name, seconds):
            if inside:
                with program.block(name):
                    async with limit:
                        await asyncio.sleep(seconds)
            else:
                async with limit:
                    await program.step(name, seconds)

        await asyncio.gather(job("a", 2), job("b", 4), job("c", 5), job("d", 1))

    program.play(main)
    assert program.edges() == set()
    assert [program.waits(name, "limit") for name in "abcd"] == [[None], [None], ["a"], ["b"]]
    assert [program.limits(name) for name in "abcd"] == [[("Semaphore-1", 2)]] * 4
    assert program.limits("main") == []


def test_a_limit_at_which_nobody_queued_leaves_no_wait(program):
    async def main():
        async with asyncio.Semaphore(2), asyncio.Lock():
            await program.step("a")

    program.play(main)
    assert program.limits("a") == program.limits("main") == []


@pytest.mark.parametrize("awaited", [False, True])
def test_a_helpers_queueing_counts_only_if_the_step_awaited_the_helper(program, awaited):
    async def main():
        lock = asyncio.Lock()

        async def use():
            async with lock:
                await asyncio.sleep(1)

        helpers = asyncio.gather(use(), use())
        await (helpers if awaited else asyncio.sleep(5))

    program.play(main)
    assert program.limits("main") == [("Lock-1", 1)] * awaited


def test_giving_up_on_a_slot_is_still_time_queued(program):
    async def main():
        lock = asyncio.Lock()
        await lock.acquire()
        with program.block("impatient"), suppress(TimeoutError):
            async with asyncio.timeout(1):
                await lock.acquire()

    program.play(main)
    assert program.waits("impatient", "limit") == [None]


def test_an_empty_semaphore_and_a_condition_are_signals(program):
    async def main():
        ready, changed = asyncio.Semaphore(0), asyncio.Condition()

        async def signal():
            await program.step("one")
            ready.release()
            await program.step("two", 5)
            async with changed:
                changed.notify_all()

        task = asyncio.create_task(signal())
        await ready.acquire()
        await program.step("first")
        async with changed:
            await changed.wait()
        await program.step("second")
        await task

    program.play(main)
    assert program.edges() == {"one>two", "one>first", "first>second", "two>second"}


def test_after_a_barrier_each_party_follows_all(program):
    async def main():
        barrier = asyncio.Barrier(3)

        async def party(name, seconds):
            for turn in "12":
                await program.step(name + turn, seconds)
                await barrier.wait()

        await asyncio.gather(party("a", 1), party("b", 2), party("c", 3))

    program.play(main)
    assert program.edges() == {f"{x}1>{y}2" for x in "abc" for y in "abc"}


def test_steps_that_overlap_in_one_task_do_not_follow_each_other(program):
    async def main():
        a, b = program.state.start_step("a"), program.state.start_step("b")
        a.end()
        b.end()
        await program.step("c")

    program.play(main)
    assert program.edges() == {"a>c", "b>c"}
    assert program.waits("b") == []


def test_a_step_that_another_task_ends_waits_for_what_that_task_heard(program):
    async def main():
        stream = program.state.start_step("stream")

        async def finish():
            await program.step("last_chunk", 5)
            stream.end()

        task = asyncio.create_task(finish())
        await asyncio.create_task(program.step("meanwhile"))
        await task
        await program.step("next")

    program.play(main)
    assert program.waits("stream") == ["last_chunk"]
    assert program.waits("main") == ["meanwhile", "stream", "next"]
    assert program.edges() == {"meanwhile>next", "stream>next"}


def test_a_backdated_step_does_not_follow_what_ended_after_its_start(program):
    with program.block("main"):
        start_ns = time.time_ns() - 10**9
        program.mark("a")
        program.state.start_step("reported_late", start_ns=start_ns).end()
    assert program.edges() == set()


def test_given_causes_are_left_alone(program):
    async def main():
        with program.block("a") as a:
            pass
        program.mark("b")
        with program.block("c", after=[a.id]):
            pass

    program.play(main)
    assert program.edges() == {"a>b", "a>c"}


def test_a_flow_keeps_its_schedulers_edges_and_its_nodes_have_waits(program):
    lock = asyncio.Lock()

    async def work(state):
        async with lock:
            await asyncio.sleep(1)
        return True

    flow = Flow([Node(name, work, register=False) for name in "abc"])
    program.play(lambda: flow.run("(a & b) ? c", program.state))
    assert program.edges() == {"a>c", "b>c"}
    assert (program.waits("b"), program.waits("b", "limit")) == ([], ["a"])


@pytest.fixture
def without_collections():
    """A collection's time is taken off a step's `blocking`, even one from just before the step."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("without_collections")
def test_a_step_that_holds_the_loop_is_blamed_for_the_delay(program):
    async def hog(set_timer=lambda: None):
        with program.block("hog"):
            await asyncio.sleep(0)
            set_timer()
            time.sleep(0.06)
            with program.block("inner"):
                time.sleep(0.02)

    async def timer(rang):
        with program.block("timer"):
            await rang.wait()

    async def main():
        loop, rang = asyncio.get_running_loop(), asyncio.Event()
        with program.block("main"):
            await asyncio.gather(timer(rang), hog(lambda: loop.call_later(0, rang.set)))
            await asyncio.to_thread(program.mark, "in_thread")

    async def hog_first():
        with program.block("main"):
            await asyncio.gather(hog(), program.step("victim", 0))

    asyncio.run(hog_first())
    steps = program.steps
    assert steps["hog"].id in [w.step for w in steps["victim"].waits if w.resource == "event loop"]
    asyncio.run(main())
    steps = program.steps
    assert steps["inner"].blocking >= 0.01
    assert 0.04 <= steps["hog"].blocking <= steps["hog"].duration - 0.019
    assert steps["in_thread"].blocking is None
    assert steps["hog"].id in [w.step for w in steps["timer"].waits if w.resource == "event loop"]


@pytest.mark.usefixtures("without_collections")
@pytest.mark.parametrize("has_slept", [False, True])
def test_a_step_that_stood_still_on_a_busy_machine_did_not_hold_the_loop(
    program, monkeypatch, has_slept
):
    """The system's counts are simulated: the thread used no processor time in its 20 ms."""
    usage = SimpleNamespace(ru_nvcsw=0)
    monkeypatch.setattr(holding, "getrusage", lambda _: usage)
    monkeypatch.setattr(holding, "thread_time_ns", lambda: 0)
    monkeypatch.setattr(holding, "process_time_ns", lambda: 0)

    async def stand_still():
        await asyncio.sleep(0)
        with program.block("still"):
            time.sleep(0.02)
            usage.ru_nvcsw += has_slept

    def main():
        program.play(lambda: asyncio.gather(stand_still(), program.step("other", 0)))

    with ThreadPoolExecutor(1) as new_thread:
        new_thread.submit(main).result()
    still, other = program.steps["still"], program.steps["other"]
    assert (still.blocking >= 0.02) == has_slept
    assert (still.id in [wait.step for wait in other.waits]) == has_slept


def test_a_step_is_not_blamed_for_a_collection_of_garbage(program):
    class Slow:
        def __del__(self):
            time.sleep(0.05)

    async def main():
        cycle = [Slow()]
        cycle.append(cycle)
        with program.block("unlucky"):
            del cycle
            gc.collect()

    program.play(main)
    assert program.steps["unlucky"].blocking <= program.steps["unlucky"].duration - 0.04


def test_a_step_that_a_siblings_failure_cancels_did_not_wait_for_its_result(program):
    async def fail():
        with program.block("fails"):
            await asyncio.sleep(1)
            raise OSError

    async def main():
        with pytest.raises(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
                group.create_task(program.step("cancelled", 9))

    program.play(main)
    assert program.waits("cancelled") == []


def test_no_edge_or_wait_joins_a_thousand_concurrent_requests(program):
    states = [State() for _ in range(1000)]

    async def main():
        limit, jobs = asyncio.Semaphore(7), asyncio.Queue()

        async def serve():
            while True:
                (await jobs.get()).set_result(None)

        async def request(state, extra_steps):
            with state.step("request"):
                for _ in range(extra_steps):  # so that an id from another run would show
                    with state.step("extra"):
                        await asyncio.sleep(1)
                async with limit:
                    with state.step("limited"):
                        await asyncio.sleep(1)
                jobs.put_nowait(answer := asyncio.get_running_loop().create_future())
                await answer
                with state.step("last"):
                    pass

        server = asyncio.create_task(serve())
        await asyncio.gather(*(request(state, n % 3) for n, state in enumerate(states)))
        return server

    program.play(main)
    for state in states:
        (run,) = runs_of(state)
        root, *children = run.steps
        assert [step.after for step in children] == [(), *((s.id,) for s in children[:-1])]
        assert [w.step for w in root.waits if w.reason == "result"] == [s.id for s in children]
        assert all(w.step is None for s in children for w in s.waits if w.resource != "event loop")
