"""What tracing costs a model call and a plain request, with content and the Journal on.

    python benchmarks/model_call.py [ROUNDS]

A call goes through the openai client with 31 kB of history, and is answered whole or in 500 chunks
by a mock transport. OpenInference's spans are discarded unencoded, while ours are written to disk.
A plain request goes through httpx2 to a server on loopback, in another process. The figures are
this process's CPU time, on all its threads. It exits with 1 if a ratio misses its target.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import httpx2
import openai
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider

from graphagent import step
from graphagent_exporters import Journal
from graphagent_trace import instrument, load

COMMON = {"id": "c", "created": 1, "model": "gpt-4o"}
USAGE = {"prompt_tokens": 9000, "completion_tokens": 500, "total_tokens": 9500}
SAID = {"role": "assistant", "content": "word " * 500}
CHOICE = {"index": 0, "finish_reason": "stop"}
WHOLE = json.dumps(COMMON | {"usage": USAGE, "choices": [CHOICE | {"message": SAID}]}).encode()
EVENTS = [
    *[{"choices": [{"index": 0, "delta": {"content": "word "}}]}] * 500,
    {"choices": [CHOICE | {"delta": {}}]},
    {"choices": [], "usage": USAGE},
]
CHUNK = COMMON | {"object": "chat.completion.chunk"}
CHUNKS = [
    *(f"data: {json.dumps(CHUNK | each)}\n\n".encode() for each in EVENTS),
    b"data: [DONE]\n\n",
]
HISTORY = [
    {"role": ("user", "assistant")[n % 2], "content": f"{n} " + "text " * 200} for n in range(31)
]
SERVER = """
import socket
with socket.create_server(("127.0.0.1", 0)) as server:
    print(server.getsockname()[1], flush=True)
    connection, _ = server.accept()
    while connection.recv(65536):
        connection.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\n{}")
"""
TARGETS = (
    ("call", "untraced", 1.6),
    ("call", "OpenInference", 1.0),
    ("stream", "untraced", 1.15),
    ("request", "untraced", 1.15),
    ("request outside a run", "untraced", 1.03),
)

Scope = Callable[[], AbstractContextManager[object]]


def answer(request: httpx2.Request) -> httpx2.Response:
    is_stream = b'"stream":true' in request.content
    headers = {"content-type": "text/event-stream" if is_stream else "application/json"}
    return httpx2.Response(200, headers=headers, content=iter(CHUNKS if is_stream else [WHOLE]))


@contextmanager
def openinference() -> Iterator[None]:
    OpenAIInstrumentor().instrument(tracer_provider=TracerProvider())
    yield
    OpenAIInstrumentor().uninstrument()


def least_cpu(
    work: Callable[[], object],
    times: int,
    around: Scope,
    tracers: dict[str, Scope],
    journal: Journal,
    rounds: int,
) -> dict[str, float]:
    """Milliseconds of each. The tracers take turns, so that a slow spell falls on them all."""
    least = dict.fromkeys(tracers, float("inf"))
    for _ in range(rounds):
        for name, tracer in tracers.items():
            with tracer():
                work()
                journal.flush()
                began = time.process_time()
                with around():
                    for _ in range(times):
                        work()
                journal.flush()
                least[name] = min(least[name], (time.process_time() - began) / times * 1e3)
    return least


def main(rounds: int) -> bool:
    mock = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = openai.OpenAI(base_url="http://mock.invalid/v1", api_key="none", http_client=mock)
    create = partial(client.chat.completions.create, model="gpt-4o", messages=HISTORY)
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server,
        httpx2.Client(limits=httpx2.Limits(keepalive_expiry=None)) as plain,
        Journal(folder) as journal,
    ):
        assert server.stdout is not None
        get = partial(plain.get, f"http://127.0.0.1:{int(server.stdout.readline())}/orders/A17")
        two: dict[str, Scope] = {
            "untraced": nullcontext,
            "traced": partial(instrument, observers=[journal], content=True),
        }
        three = two | {"OpenInference": openinference}
        measure = partial(least_cpu, journal=journal, rounds=rounds)
        cpu = {
            "request": measure(get, 200, partial(step, "work"), two),
            "request outside a run": measure(get, 200, nullcontext, two),
            "call": measure(create, 30, nullcontext, three),
            "stream": measure(lambda: list(create(stream=True)), 3, nullcontext, three),
        }
        steps = [each for run in load(folder) for each in run.steps]
        assert sum(each.operation == "chat" for each in steps) == (31 + 4) * rounds
        assert sum(each.node == "GET 127.0.0.1" for each in steps) == 200 * rounds
    for case, times in cpu.items():
        print(f"{case}: " + ", ".join(f"{name} {ms:.3f} ms" for name, ms in times.items()))
    met = True
    for case, peer, target in TARGETS:
        ratio = cpu[case]["traced"] / cpu[case][peer]
        met &= ratio <= target
        verdict = "" if ratio <= target else "  MISSED"
        print(f"  {case}, traced / {peer}: {ratio:.2f} (at most {target}){verdict}")
    return met


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 15))
