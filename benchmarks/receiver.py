"""The CPU that a span costs from its arrival until it is stored and indexed.

python benchmarks/receiver.py [RUNS]        (500 runs of 10 small spans, 500 spans a request)

The peer is protobuf's own conversion of the same requests to dictionaries, which is where a
receiver in Python would ordinarily begin. The client's few system calls are in our figures.
"""

import os
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from http.client import HTTPConnection
from pathlib import Path

import uvicorn
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.applications import Starlette

from graphagent_cli._main import main as graphagent
from graphagent_cli._server.receiver.routes import receiver_routes
from graphagent_trace import load

SPANS_A_RUN = 10
SPANS_A_REQUEST = 500
ROUNDS = 5
TARGET_MS = 0.11  # a fiftieth of Phoenix's 5.8 ms
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o-mini",
    "gen_ai.usage.input_tokens": 120,
    "gen_ai.usage.output_tokens": 30,
}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}


def requests_of(runs: int) -> list[bytes]:
    """Each run is an agent that makes three model calls and six calls to a tool."""
    memory, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(memory))
    tracer = provider.get_tracer("benchmark")
    for number in range(runs):
        with tracer.start_as_current_span("agent", attributes={"session.id": f"s{number % 50}"}):
            for step in range(SPANS_A_RUN - 1):
                name, attributes = ("search", TOOL) if step % 3 else ("chat", CHAT)
                tracer.start_span(name, attributes=attributes).end()
    spans = memory.get_finished_spans()
    starts = range(0, len(spans), SPANS_A_REQUEST)
    return [encode_spans(spans[at : at + SPANS_A_REQUEST]).SerializeToString() for at in starts]


@contextmanager
def receiver(folder: str) -> Iterator[HTTPConnection]:
    app = Starlette(routes=receiver_routes(folder))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        connection = HTTPConnection(*listener.getsockname())
        try:
            post(connection, [b""])  # waits for the server to start
            yield connection
        finally:
            connection.close()
            server.should_exit = True
            thread.join()


def post(connection: HTTPConnection, bodies: list[bytes]) -> None:
    for body in bodies:
        connection.request("POST", "/v1/traces", body, {"Content-Type": "application/x-protobuf"})
        answer = connection.getresponse()
        assert (answer.status, answer.read()) == (200, b"")


def index(folder: str) -> None:
    """Asking for the costliest run makes the command index them all."""
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        graphagent(["list", folder, "--sort", "cost", "-n", "1", "--json"], standalone_mode=False)


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def one_round(bodies: list[bytes], spans: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder, receiver(folder) as connection:
        storing = cpu_seconds(lambda: post(connection, bodies))
        indexing = cpu_seconds(lambda: index(folder))
        assert any(Path(folder).glob(".*")), "no index was built"
        assert sum(len(run.steps) for run in load(folder)) == spans
    peer = cpu_seconds(lambda: [MessageToDict(TracesData.FromString(body)) for body in bodies])
    return storing, indexing, peer


def main(runs: int = 500) -> None:
    bodies, spans = requests_of(runs), runs * SPANS_A_RUN
    rounds = [one_round(bodies, spans) for _ in range(1 + ROUNDS)][1:]  # the first imports
    storing, indexing, peer = (
        statistics.median(seconds) / spans * 1000 for seconds in zip(*rounds, strict=True)
    )
    total = storing + indexing
    print(f"ms of CPU a span: {storing:.3f} to store + {indexing:.3f} to index = {total:.3f}")
    print(f"target {TARGET_MS}: {'met' if total <= TARGET_MS else 'MISSED'}")
    print(f"MessageToDict alone takes {peer:.3f}; we take {total / peer:.2f} times that")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
