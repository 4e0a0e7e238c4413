"""Advice against the truth: each program is run as it is, and then with the advice followed.

python benchmarks/advice.py

Models and services are scripted stand-ins that sleep.
"""

import asyncio
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from graphagent import Flow, Map, Node, State, threaded
from graphagent_trace import advice, instrument, runs_of
from real_runs import finish, is_close, parallel_branches, record, span, work

ROOT = Path(__file__).parents[1]
GUIDE = ROOT / "docs/guides/make-it-faster.md"
sys.path.append(str(ROOT))


async def waiting(milliseconds, state, key=None):
    await asyncio.sleep(milliseconds / 1000)
    await state.set(key or "done", True)
    return True


async def run_flow(state, expression, *nodes):
    await Flow(nodes).run(expression, state)


async def langgraph_barrier(state, followed):
    branches = {"a1": 50, "a2": 400}, {"b1": 400, "b2": 50}
    await parallel_branches(*branches, as_subgraphs=followed).ainvoke({"log": []})


async def semaphore_limit(state, followed):
    limit = asyncio.Semaphore(4 if followed else 2)

    async def job(milliseconds):
        async with limit:
            await work("fetch", milliseconds)
            await work("store", 20)

    with span("main"):
        await asyncio.gather(*map(job, [150, 40, 90, 120, 60, 180, 70, 100]))


async def pool_limit(state, followed):
    def job(milliseconds):
        with span("fetch"):
            time.sleep(milliseconds / 1000)

    with span("main"), ThreadPoolExecutor(4 if followed else 2) as pool:
        list(pool.map(job, [150, 40, 90, 120, 60, 180, 70, 100]))


async def map_limit(state, followed):
    async def read(state, milliseconds):
        await asyncio.sleep(milliseconds / 1000)

    await state.set("pages", [150, 40, 90, 120, 60, 180, 70, 100])
    size = 4 if followed else 2
    await run_flow(state, "read", Map("read", read, over="pages", concurrency=size, register=False))


async def node_blocking(state, followed):
    def parse(state):
        time.sleep(0.3)
        return True

    async def parse_on_the_loop(state):
        return parse(state)

    await run_flow(
        state,
        "(fetch >> store) & parse",
        Node("fetch", partial(waiting, 50), register=False),
        Node("store", partial(waiting, 200), register=False),
        Node("parse", threaded(parse) if followed else parse_on_the_loop, register=False),
    )


async def keys_independent(state, followed):
    async def answer(state):
        return await state.get("web") and await state.get("memory") and await waiting(50, state)

    await run_flow(
        state,
        "(search & recall) >> answer" if followed else "search >> recall >> answer",
        Node("search", partial(waiting, 300, key="web"), register=False),
        Node("recall", partial(waiting, 200, key="memory"), register=False),
        Node("answer", answer, register=False),
    )


async def call_tool(state, name, arguments, result, milliseconds):
    with state.step(name) as step:
        step.annotate(**{"gen_ai.operation.name": "execute_tool"})
        await asyncio.sleep(milliseconds / 1000)
        step.capture(input=arguments, output=result)


async def content_independent(state, followed):
    weather = call_tool(state, "weather", {"city": "Oslo"}, "clear", 200)
    hotels = call_tool(state, "hotels", {"city": "Oslo"}, ["Grand"], 300)
    with state.step("main"):
        if followed:
            await asyncio.gather(weather, hotels)
        else:
            await weather
            await hotels
        await work("answer", 50)


async def tool_repeated(state, followed):
    with state.step("main"):
        for turn in range(3):
            if turn == 0 or not followed:
                await call_tool(state, "profile", {"user": 7}, {"plan": "basic"}, 120)
            await work("think", 40)


async def node_retries(state, followed):
    outcomes = [True] if followed else [True, False, False]

    async def ask(state):
        await asyncio.sleep(0.1)
        if not outcomes.pop():
            raise ConnectionError
        return True

    await run_flow(state, "ask", Node("ask", ask, retries=2, backoff=0.05, register=False))


async def example_barrier(state, followed):
    """The example agent, and then the program of docs/guides/make-it-faster.md."""
    from examples import langgraph_agent as agent

    guide = {"__name__": "guide"}
    exec(re.findall(r"```python\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)[0], guide)
    with redirect_stdout(None):
        await agent.main(guide["faster"] if followed else agent.build())


PROGRAMS = [
    example_barrier,
    langgraph_barrier,
    semaphore_limit,
    pool_limit,
    map_limit,
    node_blocking,
    keys_independent,
    content_independent,
    tool_repeated,
    node_retries,
]


def cpu_ms_a_run(count=200):
    """For the example agent: 16 steps with content, in which advice has the most to read."""
    state = State()
    with instrument(state, content=True):
        asyncio.run(example_barrier(state, followed=False))
    runs = runs_of(state) * count
    advice(runs[:1])
    start = time.process_time()
    advice(runs)
    return (time.process_time() - start) / len(runs) * 1000


if __name__ == "__main__":
    print(f"advice takes {cpu_ms_a_run():.1f} ms of CPU a run (target: 2)\n")
    print(f"{'milliseconds':20}{'recorded':>10}{'predicted saving':>18}{'real saving':>13}")
    missed = []
    for program in PROGRAMS:
        kind = program.__name__.rpartition("_")[2]
        run, changed = record(program, followed=False), record(program, followed=True)
        predicted = sum(item.seconds for item in advice(run) if item.kind == kind)
        real = run.root.duration - changed.root.duration
        print(
            f"{program.__name__:20}{run.root.duration * 1000:10.0f}"
            f"{predicted * 1000:18.0f}{real * 1000:13.0f}"
        )
        if not is_close(predicted, real):
            missed.append(program.__name__)
    finish(missed)
