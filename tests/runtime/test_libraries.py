"""The runtime with uvloop, anyio and HTTP clients, and on whole programs."""

import ast
import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from graphagent_trace import load
from support import ROOT

pytestmark = pytest.mark.real


def test_uvloop(program):
    uvloop = pytest.importorskip("uvloop")

    async def main():
        limit, queue = asyncio.Semaphore(1), asyncio.Queue()

        async def job(name):
            async with limit:
                queue.put_nowait(await program.step(name, 0.001))

        async def hog():
            with program.block("hog"):
                await asyncio.sleep(0)
                time.sleep(0.05)

        await program.step("plan", 0)
        jobs = asyncio.gather(job("a"), job("b"))
        await queue.get()
        await asyncio.to_thread(program.mark, "use")
        await jobs
        await asyncio.gather(program.step("timer", 0.002), hog())

    with program.block("main"):
        uvloop.run(main())
    joined = {f"{x}>{y}" for x in ("use", "b") for y in ("timer", "hog")}
    assert program.edges() == {"plan>a", "plan>b", "a>use", *joined}
    assert program.waits("b", "limit") == ["a"]
    assert program.steps["hog"].blocking >= 0.05


@pytest.mark.parametrize("room", [0, 1, 5])
def test_anyio_task_groups_and_streams(program, room):
    anyio = pytest.importorskip("anyio")

    async def main():
        send, receive = anyio.create_memory_object_stream(room)

        async def produce():
            with send:
                for name in "abc":
                    await send.send(await program.step(name))

        async with anyio.create_task_group() as group:
            group.start_soon(produce)
            group.start_soon(program.step, "other")
            with receive:
                async for name in receive:
                    await program.step(name.upper(), 5)
        await program.step("end")

    program.play(main)
    assert program.edges() == {
        "a>b",
        "b>c",
        "a>A",
        "b>B",
        "c>C",
        "A>B",
        "B>C",
        "C>end",
        "other>end",
    }


@pytest.mark.parametrize("kind", ["Lock", "Semaphore", "CapacityLimiter"])
def test_anyio_limits(program, kind):
    anyio = pytest.importorskip("anyio")

    async def main():
        limit = anyio.Lock() if kind == "Lock" else getattr(anyio, kind)(1)

        async def job(name):
            async with limit:
                await program.step(name)

        await asyncio.gather(job("a"), job("b"))

    program.play(main)
    assert program.edges() == set()
    assert program.waits("b", "limit") == ["a"]
    assert program.limits("b") == [(f"{kind}-1", 1)]


def test_calls_on_one_of_anyios_threads_do_not_follow_each_other(program):
    anyio = pytest.importorskip("anyio")

    async def main():
        first = asyncio.create_task(anyio.to_thread.run_sync(program.mark, "a"))
        while not first.done():
            await asyncio.sleep(0.001)
        await program.step("plan", 0)
        await anyio.to_thread.run_sync(program.mark, "b")
        await program.step("end", 0)

    with program.block("main"):
        asyncio.run(main())
    assert program.edges() == {"plan>b", "b>end"}


@pytest.fixture
def url():
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("library", ["httpx", "aiohttp"])
def test_a_connection_pool_is_a_limit(program, url, library):
    module = pytest.importorskip(library)

    async def main():
        if library == "httpx":
            client = module.AsyncClient(limits=module.Limits(max_connections=1), trust_env=False)
        else:
            client = module.ClientSession(connector=module.TCPConnector(limit=1))

        async def chain(name):
            program.mark(f"before_{name}")
            with program.block(name):
                await client.get(url)
            program.mark(f"after_{name}")

        async with client:
            await asyncio.gather(chain("a"), chain("b"))

    with program.block("main"):
        asyncio.run(main())
    assert program.edges() == {"before_a>a", "a>after_a", "before_b>b", "b>after_b"}
    request = "GET 127.0.0.1"  # of the two, this names the later
    assert (program.waits("b"), program.waits(request)) == ([request], [])
    assert ("ConnectionPool-1", 1) in program.limits(request)


def test_a_reused_urllib3_connection_is_no_cause(program, url):
    urllib3 = pytest.importorskip("urllib3")

    def get(name):
        program.mark(name)
        with program.block(f"get {name}"):
            connections.request("GET", url)
        program.mark(name.upper())

    with urllib3.PoolManager() as connections, program.block("main"), ThreadPoolExecutor(1) as pool:
        list(pool.map(get, "ab"))
    assert program.edges() == {"a>get a", "get a>A", "b>get b", "get b>B"}
    assert program.waits("GET 127.0.0.1") == []


def listed(path):
    """The lists of pairs that a program states at its top."""
    statements = [s for s in ast.parse(path.read_text()).body if isinstance(s, ast.Assign)]
    lists = [s for s in statements if isinstance(s.value, ast.List)]
    return {s.targets[0].id: set(ast.literal_eval(s.value)) for s in lists}


def test_sample_programs_give_the_edges_that_they_list(cli, tmp_path):
    folder = ROOT / "tests/cases"
    paths = [*folder.glob("aio_*.py"), *folder.glob("threads_*.py")]
    assert paths
    for path in paths:
        done = cli("run", "--journal", path.stem, path)
        assert done.returncode == 0, done.stderr
        (run,) = load(tmp_path / path.stem)
        names = {step.id: step.node for step in run.steps}
        edges = {(names[cause], step.node) for step in run.steps for cause in step.after}
        waits = {(w.reason, names.get(w.step), s.node) for s in run.steps for w in s.waits}
        lists = listed(path)
        assert edges == lists["EDGES"], path.name
        for name, reason in {
            "LINKS": "result",
            "WAITS": "result",
            "RESOURCE_EDGES": "limit",
        }.items():
            assert {(reason, *pair) for pair in lists.get(name, ())} <= waits, path.name
