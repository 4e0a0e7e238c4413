"""`graphagent ui`: how soon it is ready, its memory, and how quickly it answers the page.

python benchmarks/ui.py [STEPS]    a million by default

Answers are timed by the clock, over HTTP, and each view before any of it is remembered. The peer
for the start is a Python that only imports Starlette and uvicorn. The runs are simulated.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import psutil

from agent_traffic import write_journal


class Server:
    def __init__(self, process):
        self.process = psutil.Process(process.pid)
        self.connection = HTTPConnection(process.stdout.readline().split("//")[-1].strip())

    def ask(self, name, /, **question):
        headers = {"Content-Type": "application/json"}
        self.connection.request("POST", f"/api/{name}", json.dumps(question), headers)
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        return json.load(response)

    def cpu_seconds(self):
        return sum(self.process.cpu_times()[:2])

    def megabytes(self):
        return self.process.memory_info().rss / 1e6


@contextmanager
def started(folder):
    argv = [sys.executable, "-m", "graphagent_cli", "ui", folder, "--port", "0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def seconds(work, repeats=1):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return median(once() for _ in range(repeats))


def show(what, amount, target=None, unit="s"):
    judged = f"{amount / target:6.2f} of {target} {unit}" if target else ""
    print(f"  {what:44}{amount:8.3f} {unit:2}{judged}")


def wait_until(is_done):
    while not is_done():
        time.sleep(0.02)


def measure_start(folder):
    imports = [sys.executable, "-c", "import starlette.applications, uvicorn"]
    peer = seconds(lambda: subprocess.run(imports, check=True))
    began = time.perf_counter()
    with started(folder) as server:
        server.ask("runs")
        ready = time.perf_counter() - began
        show(f"ready ({ready / peer:.1f}× the bare imports)", ready, 2)
        show("its CPU time", server.cpu_seconds())
        show("memory", server.megabytes(), 150, "MB")


def runs_view(server, asked):
    rows = server.ask("runs", limit=15, **asked)["rows"]
    server.ask("gists", runs=[row["id"] for row in rows])
    server.ask("totals", **asked)
    server.ask("points", **asked)


def view_of(question):
    return lambda server, asked: [server.ask(name, limit=0, **asked) for name in ("runs", question)]


# What the page asks for each. Advice, what-if and comparisons read whole runs, and come later.
VIEWS = {
    "runs": runs_view,
    "flow": view_of("flow"),
    "trends": view_of("trends"),
    "compare": view_of("sides"),
}


def measure_views(folder):
    for where in ([], ["error=ConnectionError"], ["tag.tenant=acme", "cost>0.2"]):
        print(" and ".join(where) or "No filter")
        for name, view in VIEWS.items():
            # Views share answers, so each gets a server that remembers none of them.
            with started(folder) as server:
                wait_until(lambda: server.ask("state")["progress"] is None)
                view(server, {"filter": {"where": ["duration>1h"]}})  # which loads its modules
                before = server.cpu_seconds()
                took = seconds(partial(view, server, {"filter": {"where": where}}))
                show(
                    f"the whole {name} view ({server.cpu_seconds() - before:.2f} s of CPU)",
                    took,
                    0.4,
                )


def measure_answers(server):
    for view in VIEWS.values():
        view(server, {})
    print("Other questions")
    runs = iter(server.ask("runs", offset=50, limit=5)["rows"])
    show("open a run", seconds(lambda: server.ask("run", run=next(runs)["id"]), 5), 0.3)
    show("a sample, and its nodes ranked", seconds(lambda: server.ask("savings")))
    show("advice", seconds(lambda: server.ask("advice")))
    show("a what-if", seconds(lambda: server.ask("what_if", name="draft", factor=0.5), 5))
    sides = {"before": "cost<0.2", "after": "cost>0.2"}
    show("two samples, compared", seconds(lambda: server.ask("compare", **sides)))

    def search():
        return server.ask("runs", filter={"search": "did not answer"})

    show("a search's first hits", seconds(lambda: wait_until(lambda: search()["rows"])))
    show("the rest of them", seconds(lambda: wait_until(lambda: not search()["isSearching"])))
    show("memory after all of this", server.megabytes(), 150, "MB")


def main(folder, steps):
    print("With no runs")
    measure_start(folder)
    print(f"With {write_journal(folder, steps):,} steps")
    with started(folder) as server:
        indexing = seconds(lambda: wait_until(lambda: server.ask("state")["progress"] is None))
        show("indexing, once", indexing)
    measure_start(folder)
    measure_views(folder)
    with started(folder) as server:
        measure_answers(server)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
