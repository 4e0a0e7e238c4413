"""The runtime leaves programs as they were, can be undone, and keeps bounded memory."""

import asyncio
import concurrent.futures
import copy
import gc
import os
import pickle
import queue
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import spawn
from textwrap import dedent

import pytest

from graphagent import State
from graphagent_exporters import Journal
from graphagent_trace import instrument
from support import run_python
from watched import Program

PACKAGES = ("asyncio", "concurrent", "queue", "threading")


def definitions():
    """Everything that those packages' modules and classes define."""
    modules = [m for name, m in list(sys.modules.items()) if name.split(".")[0] in PACKAGES]
    classes = [v for module in modules for v in vars(module).values() if isinstance(v, type)]
    found = {
        (owner, name): value
        for owner in modules + classes
        for name, value in vars(owner).items()
        if callable(value) or hasattr(value, "__get__")
    }
    if hasattr(asyncio, "eager_task_factory"):
        found["eager"] = asyncio.eager_task_factory.__closure__[0].cell_contents
    return found


def changed_since(before):
    now = definitions()
    return [key for key in before.keys() | now.keys() if before.get(key) is not now.get(key)]


def test_stop_undoes_every_patch():
    instrument().stop()  # so that all that it imports is there
    before = definitions()
    with instrument():
        assert len(changed_since(before)) > 40
    assert changed_since(before) == []


@pytest.mark.parametrize(("runtime", "variable"), [(False, "1"), (True, "0")])
def test_nothing_is_touched_when_it_is_turned_off(monkeypatch, runtime, variable):
    monkeypatch.setenv("GRAPHAGENT_RUNTIME", variable)
    before, program = definitions(), Program()
    with instrument(runtime=runtime):
        assert changed_since(before) == []
        program.play(lambda: program.step("a"))
    assert [(step.waits, step.blocking) for step in program.steps.values()] == [(None, None)] * 2


def test_handles_that_wrap_the_same_function_may_stop_in_any_order(tmp_path):
    original = spawn.get_preparation_data
    with Journal(tmp_path / "a") as a, Journal(tmp_path / "b") as b:
        first, second = instrument(observers=[a]), instrument(observers=[b])
        assert spawn.get_preparation_data is not original
        first.stop()
        second.stop()
    assert spawn.get_preparation_data is original


async def test_it_can_start_and_stop_inside_a_running_loop():
    program, box = Program(), asyncio.Queue()
    box.put_nowait("from before")
    with instrument() as tracing, program.block("main"):
        await program.step("a", 0)
        assert await box.get() == "from before"
        await asyncio.gather(program.step("b", 0), program.step("c", 0))
        await program.step("d", 0)
        late = asyncio.create_task(program.step("late", 0))
        tracing.stop()
        assert await late == "late"
    assert program.edges() == {"a>b", "a>c", "b>d", "c>d"}
    assert program.steps["main"].waits is None


def test_tasks_and_futures_print_the_same():
    async def main():
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(asyncio.sleep(0), name="t")
        printed = [repr(task), repr(loop.create_future()), repr(loop.call_soon(int))]
        await task
        return [*printed, repr(task), isinstance(task, asyncio.Task)]

    untraced = asyncio.run(main())
    with instrument():
        assert asyncio.run(main()) == untraced


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_events_and_queues_can_still_be_copied(program, clone):
    async def main():
        await program.step("a")
        event, box = asyncio.Event(), asyncio.Queue()
        event.set()
        box.put_nowait(1)
        box.put_nowait(2)
        box.task_done()
        event, box = clone((event, box))
        return await event.wait(), await box.get()

    assert program.play(main) == (True, 1)


class Value(Exception):
    pass


def test_results_and_exceptions_are_freed_without_the_collector(program):
    references = []

    def make(fails):
        references.append(weakref.ref(value := Value()))
        if fails:
            try:
                raise value
            finally:
                del value
        return value

    async def make_later(fails):
        await program.step("step")
        return make(fails)

    async def main():
        for fails in (False, True):
            await asyncio.gather(make_later(fails), return_exceptions=True)
            await asyncio.sleep(0)
        await asyncio.sleep(0)
        return [reference() for reference in references]

    gc.disable()
    try:
        assert program.play(main) == [None, None]
        with program.block("main"), ThreadPoolExecutor(1) as pool:
            pool.submit(make, False).result()
            pool.submit(make, True).exception()
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


def test_a_job_takes_any_keyword(program):
    with ThreadPoolExecutor(1) as pool:
        keywords = {"self": 1, "fn": 2, "function": 3, "pool": 4}
        assert pool.submit(dict, **keywords).result() == keywords
        assert concurrent.futures.wait([]) == (set(), set())


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_causes_of_its_own(program):
    box = queue.Queue()
    thread = threading.Thread(target=box.get)
    with program.block("main"):
        program.mark("before")
        thread.start()
        if not (pid := os.fork()):
            is_right = False
            try:
                child = Program()
                child.play(lambda: asyncio.gather(child.step("a"), two_steps(child)))
                is_right = child.edges() == {"b>c"}
            finally:
                os._exit(0 if is_right else 1)
        box.put(None)
        thread.join()
        program.mark("after")
    assert os.waitpid(pid, 0)[1] == 0
    assert program.edges() == {"before>after"}


async def two_steps(program):
    await program.step("b")
    await program.step("c")


def test_a_long_lived_step_has_bounded_waits_and_counts_the_rest(program):
    with program.block("main"):
        for n in range(4500):
            program.mark(f"s{n}")
    steps = program.steps
    waits = steps["main"].waits
    assert len(waits) < 4000
    assert len(waits) + steps["main"].attributes["dropped_waits"] == 4500
    assert waits[0].start_ns == steps["s0"].start_ns


@pytest.mark.real
def test_two_wide_stages_have_a_linear_record(program):
    async def one(name):
        program.mark(name)

    async def main():
        for stage in "ab":
            await asyncio.gather(*(one(f"{stage}{n}") for n in range(600)))

    program.play(main)
    second = [step for name, step in program.steps.items() if name.startswith("b")]
    assert {len(s.after) + s.attributes.get("dropped_waits", 0) for s in second} == {600}
    assert 200_000 <= sum(len(step.after) for step in second) < 250_000


def test_runs_that_have_ended_leave_nothing_behind(program):
    async def serve(requests):
        for _ in range(requests):
            state = State()
            with state.step("request"), state.step("inner"):
                await asyncio.create_task(asyncio.sleep(0))
        gc.collect()
        return len(gc.get_objects())

    async def main():
        return -await serve(50) + await serve(400)

    with program.block("earlier"):  # finding a cause clears away what other tests left
        program.mark("a")
        program.mark("b")
    assert asyncio.run(main()) < 300


RIVALS = {
    "nest_asyncio": """
        import nest_asyncio
        nest_asyncio.apply()
        def work():
            async def inner():
                with state.step("a"):
                    return await asyncio.create_task(asyncio.sleep(0, 7))
            async def outer():
                return asyncio.run(inner())
            return asyncio.run(outer())
    """,
    "trio": """
        import trio
        def work():
            async def inner():
                with state.step("a"):
                    await trio.sleep(0)
                return 7
            return trio.run(inner)
    """,
    "gevent": """
        from gevent import monkey
        monkey.patch_all()
        def work():
            import queue, threading
            from concurrent.futures import ThreadPoolExecutor
            box = queue.Queue()
            thread = threading.Thread(target=box.put, args=(7,))
            with state.step("a"), ThreadPoolExecutor(2) as pool:
                answer = pool.submit(box.get)
                thread.start()
                thread.join()
                return answer.result()
    """,
}


@pytest.mark.real
@pytest.mark.parametrize("comes_first", [False, True])
@pytest.mark.parametrize("rival", RIVALS)
def test_it_stands_down_for_a_library_that_replaces_its_parts(rival, comes_first):
    ours = "import asyncio, graphagent, graphagent_trace\ngraphagent_trace.instrument()\n"
    theirs = dedent(RIVALS[rival])
    rest = """
        state = graphagent.State()
        with state.step("main"):
            print(work())
        print([step.waits for step in graphagent_trace.runs_of(state)[0].steps])
    """
    done = run_python("-c", (theirs + ours if comes_first else ours + theirs) + dedent(rest))
    assert done.stdout == "7\n[None, None]\n", done.stderr
    (warning,) = done.stderr.splitlines()
    assert rival in warning
    assert "order is inferred" in warning
