"""`graphagent run` on modules, child processes and servers."""

import signal
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphagent_trace import load
from support import free_port

CHILDREN = """
import multiprocessing, subprocess, sys
from graphagent import State

def work(name):
    State().start_step(name).end()

if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.apply(work, [method])
    subprocess.run([sys.executable, "-c", "import app; app.work('subprocess')"], check=True)
    print(sys.argv[1:])
"""


@pytest.mark.posix
def test_a_modules_multiprocessing_children_are_traced_however_they_start(cli, tmp_path):
    (tmp_path / "app.py").write_text(CHILDREN)
    done = cli("run", "-m", "app", "--content", "-m")
    assert (done.returncode, done.stdout) == (0, "['--content', '-m']\n")
    assert done.stderr.count("graphagent: ") == 1
    names = sorted(run.name for run in load(tmp_path / ".graphagent"))
    assert names == ["fork", "forkserver", "spawn"]


def test_when_nothing_was_recorded_the_summary_says_what_we_trace(cli, tmp_path):
    (tmp_path / "app.py").write_text("import asyncio; print(asyncio.gather.__module__)")
    done = cli("run", "--no-runtime", "app.py")
    assert done.stdout == "asyncio.tasks\n"
    assert "LangGraph" in done.stderr


@pytest.mark.parametrize("redact", ["missing:text", "os:sep"])
def test_a_bad_redact_stops_before_the_program(cli, tmp_path, redact):
    (tmp_path / "app.py").write_text("print('ran')")
    done = cli("run", "--redact", redact, "app.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert f"--redact {redact}" in done.stderr


SERVICE = """
import asyncio
from opentelemetry import trace
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

tracer = trace.get_tracer("app")

async def step(name):
    with tracer.start_as_current_span(name):
        await asyncio.sleep(0)

async def ask(request):
    with tracer.start_as_current_span("request"):
        await asyncio.gather(step("a"), step("b"))
        await step("c")
    return PlainTextResponse("ok")

app = Starlette(routes=[Route("/", ask)])
"""


@pytest.mark.real
@pytest.mark.parametrize("workers", [1, 2])
def test_uvicorn_and_its_workers_are_traced(tmp_path, workers):
    (tmp_path / "app.py").write_text(SERVICE)
    port = free_port()
    options = f"app:app --host 127.0.0.1 --port {port} --workers {workers} --log-level error"
    argv = [sys.executable, "-m", "graphagent_cli", "run", "-m", "uvicorn", *options.split()]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(_):
        for _ in range(1200):
            try:
                return opener.open(f"http://127.0.0.1:{port}/").read()
            except urllib.error.URLError:
                time.sleep(0.1)
        return None

    with subprocess.Popen(argv, cwd=tmp_path) as server, ThreadPoolExecutor(8) as clients:
        try:
            assert set(clients.map(ask, range(40))) == {b"ok"}
        finally:
            server.send_signal(signal.SIGTERM)
    runs = list(load(tmp_path / ".graphagent"))
    assert len(runs) == 40
    assert {(run.caller, run.name, run.steps[4].node, run.steps[4].after) for run in runs} == {
        (None, "GET /", "c", (2, 3))
    }


FROM_CODE = """
import multiprocessing
from graphagent import State
from graphagent_exporters import Journal
from graphagent_trace import instrument

def scrub(text):
    return text.replace("secret", "[key]")

def work(name, traces_itself=False):
    if traces_itself:
        instrument(observers=[Journal(redact=scrub)])
    State(tags={"said": "a secret"}).start_step(name).end()

def spawn(*args):
    child = multiprocessing.get_context("spawn").Process(target=work, args=args)
    child.start()
    child.join()
    assert child.exitcode == 0

if __name__ == "__main__":
    with instrument(observers=[Journal(redact=scrub)]):
        spawn("inherits")
        spawn("traces itself", True)
    with instrument(observers=[Journal(redact=lambda text: text)]):
        spawn("cannot be pickled")
"""


@pytest.mark.real
def test_instrument_reaches_spawned_children_once_and_redacted(tmp_path):
    (tmp_path / "app.py").write_text(FROM_CODE)
    done = subprocess.run([sys.executable, "app.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Spawned children do not reach Journal" in done.stderr
    runs = sorted((run.name, run.tags["said"]) for run in load(tmp_path / ".graphagent"))
    assert runs == [("inherits", "a [key]"), ("traces itself", "a [key]")]


def test_a_program_that_writes_to_the_same_journal_stores_its_runs_once(cli, tmp_path):
    (tmp_path / "app.py").write_text(
        "from graphagent import State\n"
        "from graphagent_exporters import Journal\n"
        "from graphagent_trace import instrument\n"
        "with Journal() as journal, instrument(observers=[journal]):\n"
        "    State().start_step('work').end()\n"
    )
    cli("run", "--journal", "other", "app.py")
    assert [len(list(load(tmp_path / name))) for name in ("other", ".graphagent")] == [1, 1]
    cli("run", "app.py")
    assert len(list(load(tmp_path / ".graphagent"))) == 2
