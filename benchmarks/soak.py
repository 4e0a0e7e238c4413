"""Loads a service on loopback, with clients that hang up and a collector that is killed.

The service is examples/service.py on our engine; or, under `instrument` with content on, a
LangGraph agent or a plain tool loop, whose model is a scripted stand-in.
It checks that every step is delivered or counted, that memory levels off, and that no task or
thread leaks. It exits 1 if not.
"""

import argparse
import asyncio
import itertools
import os
import random
import re
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

from graphagent_trace import load

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))

from scripted_model import Reply, ScriptedModel  # noqa: E402

SERVICES = {"engine": "service", "langgraph": "soak_langgraph", "tool-loop": "soak_tool_loop"}
CLIENTS = 24
# Shares of the whole time. The second outage is the longer, to outlast the exporter's patience.
OUTAGES = ((0.15, 0.18), (0.35, 0.50), (0.70, 0.72))


class Collector:
    """A process that can be killed, and started again on the same port."""

    def __init__(self, span_ids: Path) -> None:
        self.span_ids = span_ids
        self.port = free_port()
        self.start()

    def start(self) -> None:
        script = HERE / "soak_collector.py"
        self.process = subprocess.Popen([sys.executable, script, str(self.port), self.span_ids])

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def model_reply(request: dict) -> Reply | str:
    if request["messages"][-1]["role"] == "tool":
        return "Here is what we know about why it is late."
    return Reply(calls=[("find_order", {"order": "A1"}), ("read_policy", {"topic": "delays"})])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def client(port: int, deadline: float, seed: int, requests: Counter[str]) -> None:
    dice = random.Random(seed)
    while time.monotonic() < deadline:
        path, hangs_up = dice.choice(["/ask", "/ask/events"]), dice.random() < 0.2
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = f"GET {path}?question=why HTTP/1.1\r\nHost: soak\r\nConnection: close\r\n\r\n"
        writer.write(head.encode())
        if hangs_up:
            await asyncio.sleep(dice.uniform(0, 0.06))
            writer.transport.abort()
            requests["hung up"] += 1
        else:
            requests["answered" if b"about why" in await reader.read() else "unanswered"] += 1
            writer.close()


async def outages(collector: Collector, start: float, seconds: float) -> None:
    for share, act in zip(
        itertools.chain(*OUTAGES), itertools.cycle([collector.kill, collector.start])
    ):
        await asyncio.sleep(start + share * seconds - time.monotonic())
        act()


async def load_server(
    port: int, server: psutil.Process, collector: Collector, seconds: float
) -> dict[str, bool]:
    transport = httpx.AsyncHTTPTransport(retries=9)  # while the server starts
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", transport=transport) as http:
        await http.get("/ask?question=warm")
        before = (await http.get("/health")).json()
        start, requests, megabytes = time.monotonic(), Counter[str](), []
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(outages(collector, start, seconds))
            for seed in range(CLIENTS):
                tasks.create_task(client(port, start + seconds, seed, requests))
            for hundredth in range(100):
                if hundredth == 30:  # by now any pool of threads has filled
                    before["threads"] = server.num_threads()
                await asyncio.sleep(seconds / 100)
                megabytes.append(server.memory_info().rss / 2**20)
        await asyncio.sleep(2)
        after = (await http.get("/health")).json() | {"threads": server.num_threads()}
    tenths = [statistics.median(megabytes[first : first + 10]) for first in range(0, 100, 10)]
    print("requests:", dict(requests))
    print("resident MB, by tenth:", " ".join(f"{size:.0f}" for size in tenths))
    print(*(f"{what}: {before[what]} then {after[what]}" for what in ("tasks", "threads")))
    return {
        "every patient client was answered": not requests["unanswered"],
        "memory levels off": tenths[-1] <= 1.02 * max(tenths[4:7]),
        "no task leaks": after["tasks"] <= before["tasks"],
        "no thread leaks": after["threads"] <= before["threads"],
    }


def account(folder: Path) -> dict[str, bool]:
    """Compares the final stats, which the service logs, with what really arrived."""
    stats = {}
    for name, line in re.findall(
        r"(journal|otlp): DeliveryStats(.*)", (folder / "log").read_text()
    ):
        stats[name] = {key: int(count) for key, count in re.findall(r"(\w+)=(\d+)", line)}
        print(f"{name}: {stats[name]}")
        del stats[name]["shed_content"]  # those steps are also counted as sent
    runs = Counter[str]()
    for run in load(folder / ".graphagent"):
        runs.update({"steps": len(run.steps), "partial": run.partial, run.root.status: 1})
        runs.update(step.operation for step in run.steps if step.operation)
    arrived = len(set((folder / "span-ids").read_text().split()))
    print(f"in the journal: {dict(runs)}\ndistinct spans at the collector: {arrived}")
    otlp = stats["otlp"]
    return {
        "the journal holds every step": sum(stats["journal"].values()) == runs["steps"] > 0,
        "no run is partial": not runs["partial"],
        "OTLP's stats add up to every step": sum(otlp.values()) == runs["steps"],
        # A request may arrive though its answer does not.
        "all that counts as sent arrived": otlp["sent"] <= arrived <= otlp["sent"] + otlp["failed"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("service", nargs="?", choices=SERVICES, default="engine")
    options = parser.parse_args()
    seconds, app = options.seconds, f"{SERVICES[options.service]}:app"
    with (
        TemporaryDirectory() as name,
        Path(name, "log").open("w") as log,
        ScriptedModel(model_reply) as model,
    ):
        folder, port = Path(name), free_port()
        collector = Collector(folder / "span-ids")
        environment = {key: value for key, value in os.environ.items() if "OTEL_" not in key}
        environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.port}"
        environment |= {"PYTHONPATH": str(HERE), "LANGSMITH_TRACING": "false"} | model.env
        command = [sys.executable, "-m", "uvicorn", app, "--no-access-log"]
        command += ["--app-dir", str(HERE.parent / "examples"), "--port", str(port)]
        server = psutil.Popen(command, cwd=folder, env=environment, stderr=log)
        try:
            checks = asyncio.run(load_server(port, server, collector, seconds))
            server.send_signal(signal.SIGTERM)
            server.wait(30)
        finally:
            collector.kill()
            if server.is_running():
                server.kill()
        checks |= account(folder)
        lines = (folder / "log").read_text().splitlines()
        print(f"lines logged: {len(lines)}")
        checks["nothing raised"] = not any(line.startswith("Traceback") for line in lines)
    for check, held in checks.items():
        print(f"{'ok    ' if held else 'FAILED'} {check}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
