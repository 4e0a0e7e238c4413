"""What the destinations cost, beside PocketFlow with one OpenTelemetry SDK span per node.

python benchmarks/exporters.py [cost] [burst] [memory]        (all three by default)

The collector is another process on loopback, so its work is in nobody's figures.
"""

import asyncio
import gc
import logging
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from graphagent import subscribe
from graphagent_exporters import Journal, OtlpExporter, TailSampler
from peers import Workload, build, null_provider

CASES = (("chain", 10), ("chain", 100), ("fanout", 100), ("loop", 50))
ROUNDS = 9
NODES_PER_SAMPLE = 1500  # with their roots, they fit the SDK's queue, so the peer drops none
BURST_STEPS = 100_000
MEMORY_RUNS = 1_000_000


@contextmanager
def collector(seconds_per_request: float = 0) -> Iterator[tuple[str, Any]]:
    """Gives its URL, and the number of spans that it has taken."""
    forking = multiprocessing.get_context("fork")
    taken = forking.Value("q")

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            groups = ExportTraceServiceRequest.FromString(body).resource_spans
            with taken.get_lock():
                taken.value += sum(len(s.spans) for group in groups for s in group.scope_spans)
            time.sleep(seconds_per_request)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        process = forking.Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", taken
        finally:
            process.kill()


def sdk_provider(url: str) -> TracerProvider:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    return provider


def observed(observer: object, shape: str, size: int) -> Workload:
    work = build("graphagent", shape, size)
    return Workload(work.run, work.nodes, lambda: subscribe(observer))


async def sample(work: Workload, flush: Callable[[], bool]) -> tuple[float, float]:
    """CPU µs per node: of all threads, flush included, and of the loop's thread, before it."""
    runs = NODES_PER_SAMPLE // work.nodes
    with work.scope():
        gc.collect()
        process, thread = time.process_time(), time.thread_time()
        for _ in range(runs):
            await work.run()
        thread = time.thread_time() - thread
        if not flush():
            raise RuntimeError("steps were lost, so the figures would flatter")
        process = time.process_time() - process
    return process / runs / work.nodes * 1e6, thread / runs / work.nodes * 1e6


async def cost(folder: str) -> None:
    print("CPU µs per node, ours / the peer's: medians of interleaved rounds")
    with collector() as (url, _), Journal(folder) as journal, OtlpExporter(url) as exporter:
        null, sending = null_provider()[0], sdk_provider(url)
        for shape, size in CASES:
            contenders = [
                (observed(journal, shape, size), journal.flush),
                (build("pocketflow", shape, size, tracing="sdk", provider=null), null.force_flush),
                (observed(exporter, shape, size), exporter.flush),
                (
                    build("pocketflow", shape, size, tracing="sdk", provider=sending),
                    sending.force_flush,
                ),
            ]
            gc.freeze()
            rounds = [[await sample(*each) for each in contenders] for _ in range(ROUNDS)]
            for label, ours, clock, target in (
                ("Journal / null exporter", 0, 0, 0.2),
                ("OTLP, all threads", 2, 0, 0.9),
                ("OTLP, the loop's thread", 2, 1, 0.15),
            ):
                we, they = (
                    statistics.median(row[who][clock] for row in rounds) for who in (ours, ours + 1)
                )
                figures = f"{we:6.1f} /{they:6.1f} = {we / they:.2f}"
                print(f"  {f'{shape} {size}':12}{label:25}{figures}   target <= {target}")
        sending.shutdown()


async def burst(folder: str) -> None:
    print(f"A burst of {BURST_STEPS:,} steps, to a collector that takes 50 ms a request")
    logging.getLogger("opentelemetry").setLevel(logging.ERROR)  # we count the peer's losses
    with collector(0.05) as (url, taken):
        exporter, provider = OtlpExporter(url), sdk_provider(url)
        peer = build("pocketflow", "chain", 99, tracing="sdk", provider=provider)
        for label, work, close in (
            ("OtlpExporter (target: 0)", observed(exporter, "chain", 99), exporter.__exit__),
            ("BatchSpanProcessor", peer, provider.shutdown),
        ):
            taken.value, started = 0, time.perf_counter()
            with work.scope():
                for _ in range(BURST_STEPS // 100):
                    await work.run()
            close()
            seconds = time.perf_counter() - started
            print(f"  {label:26}lost {BURST_STEPS - taken.value:6,}, done in {seconds:.1f} s")


async def memory(folder: str) -> None:
    print(f"Resident MiB over {MEMORY_RUNS:,} runs, with a Journal and a sampled OtlpExporter")
    work = build("graphagent", "chain", 2)
    with (
        collector() as (url, _),
        Journal(folder, max_bytes=50 * 2**20) as journal,
        OtlpExporter(url, sample=TailSampler(0.1)) as exporter,
        subscribe(journal),
        subscribe(exporter),
    ):
        sizes = []
        for done in range(1, MEMORY_RUNS + 1):
            await work.run()
            if done % 2000 == 0:  # at full tilt, this would measure the queue's bound instead
                exporter.flush(120)
            if done % (MEMORY_RUNS // 10) == 0:
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                sizes.append(pages * os.sysconf("SC_PAGE_SIZE") / 2**20)
    growth = f"last / first = {sizes[-1] / sizes[0]:.2f}   target: flat"
    print(" ", *(f"{size:.0f}" for size in sizes), " ", growth)
    print(f"  Journal {journal.stats}\n  OTLP    {exporter.stats}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, burst, memory)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(parts[name](scratch))
