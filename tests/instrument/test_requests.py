"""A request to an unchanged web app is a run."""

import asyncio
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from graphagent import State
from graphagent_exporters import Journal
from graphagent_trace import instrument, load, traceparent
from recording import Recorder

pytestmark = pytest.mark.real

tracer = trace.get_tracer("app")

SHARED = """
from opentelemetry import trace

def work(name):
    with trace.get_tracer("app").start_as_current_span(name):
        return name

def chunks():
    yield work("first")
    yield work("second")
"""
FASTAPI = """
from fastapi import APIRouter, FastAPI
from fastapi.responses import StreamingResponse
app, orders = FastAPI(), APIRouter()
orders.get("/{number}")(lambda number: work("look up"))
app.include_router(orders, prefix="/orders")
app.get("/stream")(lambda: StreamingResponse(chunks()))
app.get("/fail")(lambda: work("try") / 0)
app.get("/")(lambda: "up")
"""
FLASK = """
from flask import Flask
app = Flask("app")
app.add_url_rule("/orders/<number>", "order", lambda number: work("look up"))
app.add_url_rule("/stream", "stream", chunks)
app.add_url_rule("/fail", "fail", lambda: work("try") / 0)
app.add_url_rule("/", "up", lambda: "up")
"""
DJANGO = """
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
settings.configure(ROOT_URLCONF="app", ALLOWED_HOSTS=["127.0.0.1"])
urlpatterns = [
    path("orders/<number>", lambda request, number: HttpResponse(work("look up"))),
    path("stream", lambda request: StreamingHttpResponse(chunks())),
    path("fail", lambda request: work("try") / 0),
    path("", lambda request: HttpResponse("up")),
]
app, asgi = get_wsgi_application(), get_asgi_application()
"""
UVICORN = "uvicorn --fd {} --log-level critical app:"
GUNICORN = "gunicorn --bind fd://{} --no-control-socket --log-level critical app:"


@pytest.mark.parametrize(
    ("app", "server", "route"),
    [
        (FASTAPI, UVICORN + "app", "/orders/{number}"),
        (FLASK, GUNICORN + "app --threads 4", "/orders/<number>"),
        (DJANGO, GUNICORN + "app", "/orders/<number>"),
        (DJANGO, UVICORN + "asgi", "/orders/<number>"),
    ],
    ids=["fastapi", "flask", "django wsgi", "django asgi"],
)
def test_each_request_in_which_something_happens_is_a_run(tmp_path, cli, app, server, route):
    (tmp_path / "app.py").write_text(SHARED + app)
    paths = {f"r-{n}": f"/orders/{n}" for n in range(12)}
    paths |= {"streamed": "/stream", "failed": "/fail", "idle": "/", "lost": "/nowhere"}

    def ask(request_id):
        connection = HTTPConnection(*listener.getsockname(), timeout=120)
        connection.request("GET", paths[request_id], headers={"X-Request-ID": request_id})
        with connection.getresponse() as response:
            answer = response.status, response.read()
        connection.close()
        return answer

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(6) as clients:
        argv = [sys.executable, "-m", "graphagent_cli", "run", "-m"]
        argv += server.format(listener.fileno()).split()
        with subprocess.Popen(argv, cwd=tmp_path, pass_fds=[listener.fileno()]) as process:
            try:
                answers = dict(zip(paths, clients.map(ask, paths), strict=True))
            finally:
                process.send_signal(signal.SIGTERM)
    assert answers["streamed"] == (200, b"firstsecond")
    assert [answers[name][0] for name in ("failed", "idle", "lost")] == [500, 200, 404]
    found = [
        (run.trace_id, run.root.status, run.caller, [step.node for step in run.steps])
        for run in load(tmp_path / ".graphagent")
    ]
    assert sorted(found) == sorted(
        [(f"r-{n}", "OK", None, [f"GET {route}", "look up"]) for n in range(12)]
        + [("streamed", "OK", None, ["GET /stream", "first", "second"])]
        + [("failed", "ERR", None, ["GET /fail", "try"])]
    )
    assert f"GET {route}" in cli("show", "--trace-id", "r-7").stdout


@pytest.fixture
def runs(tmp_path):
    """Traces the test, and gives its runs when called."""
    with Journal(tmp_path) as journal, instrument(observers=[journal]):

        def read():
            assert journal.flush()
            return list(load(tmp_path)) if any(tmp_path.glob("*.jsonl")) else []

        yield read


def work(name="work"):
    with tracer.start_as_current_span(name):
        return name


def client_of(**routes):
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    app = FastAPI()
    for name, handler in routes.items():
        app.get(f"/{name}")(handler)
    return TestClient(app)


def test_a_traced_callers_request_continues_its_trace_even_if_nothing_happens(runs):
    state = State(trace_id="ticket 7")
    with state.step("call") as call:
        run_id, header = state.current_step["run"], traceparent(state)
    headers = {"traceparent": header, "X-Request-ID": "r-1"}
    client = client_of(idle=lambda: "")
    client.get("/idle", headers=headers | {"tracestate": f"a=1,graphagent={run_id}-{call.id}"})
    client.get("/idle", headers=headers | {"tracestate": f"graphagent={run_id}-9"})
    client.get("/idle", headers={"traceparent": "00-damaged"})
    _, ours, passed_on = runs()
    assert (ours.name, ours.traceparent, ours.trace_id) == ("GET /idle", header, header[3:35])
    assert ours.caller == {"trace_id": header[3:35], "run": run_id, "id": call.id}
    assert (passed_on.traceparent, passed_on.caller) == (header, None)


def test_observers_hear_nothing_of_health_checks_and_pair_the_rest():
    recorder, header = Recorder(), f"00-{'1' * 32}-{'2' * 16}-01"
    with instrument(observers=[recorder]):
        client = client_of(up=lambda: "", healthz=lambda: "", ask=work)
        client.get("/up")
        client.get("/healthz", headers={"traceparent": header})
        client.get("/ask")
    assert [event for _, event, _ in recorder.entries] == ["work:OK", "GET /ask:OK"]
    recorder.assert_paired()


@pytest.mark.parametrize("where", ["fastapi", "inside", "outside"])
def test_it_is_one_run_if_the_app_has_opentelemetry_too(runs, where):
    from fastapi import FastAPI
    from fastapi.testclient import TestClient
    from starlette.middleware.opentelemetry import OpenTelemetryMiddleware

    provider, trace_ids = TracerProvider(), []
    app = FastAPI(telemetry={"tracer_provider": provider} if where == "fastapi" else None)

    @app.get("/ask")
    def ask():
        trace_ids.append(f"{trace.get_current_span().get_span_context().trace_id:032x}")
        return work()

    app.get("/up")(lambda: "")
    if where == "inside":
        app.add_middleware(OpenTelemetryMiddleware, tracer_provider=provider)
    elif where == "outside":
        app = OpenTelemetryMiddleware(app, tracer_provider=provider)
    TestClient(app).get("/ask")
    if where != "outside":
        TestClient(app).get("/up")
    (run,) = runs()
    assert ([step.node for step in run.steps], [run.trace_id]) == (["GET /ask", "work"], trace_ids)


def test_a_run_that_the_app_names_itself_stays_the_only_one(runs):
    def handler(trace_id=None):
        State(trace_id=trace_id, tags={"tenant": "a"}).start_step("own").end()

    client = client_of(ask=handler)
    client.get("/ask", params={"trace_id": "mine"})
    client.get("/ask", headers={"X-Request-ID": "r-1"})
    named, *others = runs()
    inner, request = sorted(others, key=lambda run: run.caller is None)
    assert (named.trace_id, named.caller) == ("mine", None)
    assert (request.trace_id, request.tags) == ("r-1", {"tenant": "a"})
    assert inner.caller["run"] == request.id


def test_a_named_runs_workers_take_what_its_request_queued(runs):
    async def worker(jobs):
        work(jobs.get_nowait())

    async def ask():
        (jobs := asyncio.Queue()).put_nowait("job")
        with State(trace_id="mine").step("own"):
            await asyncio.gather(worker(jobs))

    client_of(ask=ask).get("/ask")
    assert [[step.node for step in run.steps] for run in runs()] == [["own", "job"]]


def test_a_routes_name_holds_no_value_of_the_path(runs):
    from starlette.applications import Starlette
    from starlette.responses import PlainTextResponse
    from starlette.routing import Mount, Route
    from starlette.testclient import TestClient

    files = Starlette(routes=[Route("/files/{name:path}", lambda _: PlainTextResponse(work()))])
    client = TestClient(Starlette(routes=[Mount("/users/{user:int}", files)]))
    client.get("/users/17/files/a/b")
    client.get("/users/017/files/a")
    assert [run.name for run in runs()] == ["GET /users/{user}/files/{name}", "GET /files/{name}"]


def test_flasks_test_client_ends_its_runs(runs):
    from flask import Flask

    app = Flask("app")
    app.add_url_rule("/ask", "ask", work)
    assert app.test_client().get("/ask").text == "work"
    work("later")
    assert [[step.node for step in run.steps] for run in runs()] == [
        ["GET /ask", "work"],
        ["later"],
    ]
