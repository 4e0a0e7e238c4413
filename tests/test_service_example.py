"""The FastAPI example under a real server."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from collectors import Receiver
from graphagent_trace import load
from support import ROOT

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.mark.real
def test_requests_are_traced_streamed_and_flushed_at_shutdown(tmp_path):
    import httpx

    with Receiver() as receiver, socket.create_server(("127.0.0.1", 0)) as listener:
        environment = {key: value for key, value in os.environ.items() if "OTEL_" not in key}
        command = ["-m", "uvicorn", "service:app", "--app-dir", ROOT / "examples"]
        server = subprocess.Popen(
            [sys.executable, *command, "--fd", str(listener.fileno())],
            env={**environment, "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url},
            pass_fds=[listener.fileno()],
            cwd=tmp_path,
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx.Client(base_url=url, params={"question": "a\nb"}, timeout=60) as client:
                named = client.get("/ask", headers={"X-Request-ID": "order-17"}).json()
                client.get("/ask", headers={"traceparent": f"00-{TRACE}-{SPAN}-01"})
                stream = client.get("/ask/events", headers={"X-Request-ID": "streamed"}).text
                health = client.get("/health").json()
            server.send_signal(signal.SIGTERM)
            server.wait(60)
        finally:
            server.kill()

    assert named["trace_id"] == "order-17"
    assert health["otlp"]["failed"] == 0
    events = [event.split("\n") for event in stream.strip().split("\n\n")]
    events = [(kind[len("event: ") :], json.loads(data[len("data: ") :])) for kind, data in events]
    assert events[0] == ("start", {"name": "ask", "missed": 0})
    assert ("log", {"name": "writing", "missed": 0}) in events
    assert events[-1][0] == "answer"

    runs = list(load(tmp_path / ".graphagent"))
    assert [(run.trace_id, run.partial) for run in runs] == [
        (trace_id, False) for trace_id in ("order-17", TRACE, "streamed")
    ]
    assert len(receiver.spans) == sum(len(run.steps) for run in runs)
    assert [
        span.trace_id.hex() for span in receiver.spans if span.parent_span_id.hex() == SPAN
    ] == [TRACE]
