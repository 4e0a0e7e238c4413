"""What-if against the truth: in each program, one step is really made ten times faster.

python benchmarks/what_if.py

In the last, that step is in a second process, whose recorded clock is then set 2 s ahead.
"""

import asyncio
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from msgspec.structs import replace

from graphagent_trace import critical_path, join_calls, load, what_if
from real_runs import finish, is_close, parallel_branches, record, span, work


async def two_chains(slow):
    async def chain(*steps):
        for name, milliseconds in steps:
            await work(name, milliseconds)

    await asyncio.gather(chain(("slow", slow), ("a2", 200)), chain(("b1", 410), ("b2", 30)))


async def queue(slow):
    items = asyncio.Queue()

    async def produce():
        with span("producer"):
            for _ in range(2):
                await work("slow", slow)
                await items.put(None)

    async def consume():
        with span("consumer"):
            for _ in range(2):
                await items.get()
                await work("use", 30)

    await asyncio.gather(produce(), consume())


async def semaphore(slow):
    limit = asyncio.Semaphore(2)

    async def job(name, milliseconds):
        async with limit:
            await work(name, milliseconds)

    await asyncio.gather(job("slow", slow), *(job(f"job{n}", 55 + 5 * n) for n in range(5)))


async def lock_inside_steps(slow):
    lock = asyncio.Lock()

    async def job(name, before, inside):
        with span(name):
            await asyncio.sleep(before / 1000)
            async with lock:
                await asyncio.sleep(inside / 1000)
            await asyncio.sleep(before / 1000)

    await asyncio.gather(job("slow", 0, slow), job("second", 20, 30), job("third", 30, 30))


async def thread_pool(slow):
    def job(name, milliseconds):
        with span(name):
            time.sleep(milliseconds / 1000)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(job, ["slow", "a", "b", "c", "d"], [slow, 60, 70, 80, 90]))


async def hedged_call(slow):
    calls = [asyncio.create_task(work(*call)) for call in (("slow", slow), ("backup", 900))]
    _, losers = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    await asyncio.wait(losers)
    await work("answer", 10)


async def hedged_after_a_delay(slow):
    primary = asyncio.create_task(work("slow", slow))
    if not (await asyncio.wait([primary], timeout=0.1))[0]:
        backup = asyncio.create_task(work("backup", 900))
        await asyncio.wait([primary, backup], return_when=asyncio.FIRST_COMPLETED)
        backup.cancel()
    await work("answer", 10)


async def background_task(slow):
    logging = asyncio.create_task(work("log", 390))
    await work("slow", slow)
    await work("answer", 10)
    logging.cancel()


async def blocked_loop(slow):
    async def parse():
        with span("slow"):
            time.sleep(slow / 1000)

    await asyncio.gather(work("fetch", 50), parse())


async def langgraph_barrier(slow):
    await parallel_branches({"a1": 50, "a2": 250}, {"slow": slow, "b2": 50}).ainvoke({"log": []})


PROGRAMS = [
    two_chains,
    queue,
    semaphore,
    lock_inside_steps,
    thread_pool,
    hedged_call,
    hedged_after_a_delay,
    background_task,
    blocked_loop,
    langgraph_barrier,
]


async def in_a_run(state, program, slow):
    # A graph opens a run of its own, which leaves out the time that compiling it takes.
    with nullcontext() if program is langgraph_barrier else span("main"):
        await program(slow)


SERVICE = """
import asyncio, socket, sys, uvicorn
from fastapi import FastAPI
from graphagent import step

app = FastAPI()

@app.get("/search")
async def search(ms: int):
    with step("slow"):
        await asyncio.sleep(ms / 1000)
    with step("rank"):
        await asyncio.sleep(0.1)

uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket.socket(fileno=int(sys.argv[1]))])
"""
CLIENT = """
import sys, time, httpx
from graphagent import step

with httpx.Client(base_url=sys.argv[1], timeout=60, trust_env=False) as http:
    for ms in (1, 400, 400, 400, 40, 40, 40):
        with step("main", tags={"ms": ms}):
            http.get("/search", params={"ms": ms})
            time.sleep(0.05)
"""


def two_processes():
    """The quickest joined runs with a slow and with a fast step in the service."""
    traced = [sys.executable, "-m", "graphagent_cli", "run"]
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as port:
        Path(folder, "service.py").write_text(SERVICE)
        Path(folder, "client.py").write_text(CLIENT)
        quiet = {"cwd": folder, "stderr": subprocess.DEVNULL}
        command = [*traced, "service.py", str(port.fileno())]
        with subprocess.Popen(command, pass_fds=[port.fileno()], **quiet) as service:
            try:
                url = f"http://127.0.0.1:{port.getsockname()[1]}"
                subprocess.run([*traced, "client.py", url], check=True, **quiet)
            finally:
                service.terminate()
        runs = [ahead(run) if run.caller else run for run in load(Path(folder, ".graphagent"))]
    joined = sorted(join_calls(runs), key=lambda run: run.root.duration)
    return [next(run for run in joined if run.tags["ms"] == ms) for ms in (400, 40)]


def ahead(run):
    def moved(part):
        return replace(part, start_ns=part.start_ns + 2 * 10**9, end_ns=part.end_ns + 2 * 10**9)

    steps = (replace(moved(s), waits=s.waits and tuple(map(moved, s.waits))) for s in run.steps)
    return replace(run, steps=tuple(steps))


def before_and_after(program):
    if program is two_processes:
        return two_processes()
    return record(in_a_run, program, 400), record(in_a_run, program, 40)


def longest_on_path(run):
    held = Counter()
    for step, start_ns, end_ns in critical_path(run):
        held[step.node] += end_ns - start_ns
    return held.most_common(1)[0][0]


if __name__ == "__main__":
    print(f"{'milliseconds':22}{'recorded':>10}{'predicted':>10}{'real':>10}  most of the path")
    missed = []
    for program in (*PROGRAMS, two_processes):
        run, changed = before_and_after(program)
        predicted, longest = what_if(run, {"slow": 0.1}).after.mean, longest_on_path(run)
        seconds = run.root.duration, predicted, changed.root.duration
        print(f"{program.__name__:22}{''.join(f'{s * 1000:10.0f}' for s in seconds)}  {longest}")
        if longest != "slow" or not is_close(predicted, changed.root.duration):
            missed.append(program.__name__)
    finish(missed)
