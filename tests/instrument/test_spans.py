"""OpenTelemetry spans as steps, and the app's own telemetry beside them."""

import asyncio
import sys
from contextlib import contextmanager

import pytest
from opentelemetry import context, propagate, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from graphagent import State
from graphagent_exporters import LiveSpans
from graphagent_trace import Run, instrument, load, runs_of
from recording import Recorder
from support import run_python

HEADER = f"00-{'a' * 32}-{'b' * 16}-01"


def apps_provider(**options):
    provider, exporter = TracerProvider(**options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter


@pytest.fixture(params=["no provider", "the app's provider"])
def tracer(request):
    if request.param == "no provider":
        return trace.get_tracer("app")
    return apps_provider()[0].get_tracer("app")


def tree(run):
    return [(s.node, None if s.parent is None else run.steps[s.parent].node) for s in run.steps]


def test_spans_become_steps(tracer):
    with instrument() as tracing, tracer.start_as_current_span("GET") as request:
        request.update_name("GET /ask")
        with tracer.start_as_current_span("search", attributes={"session.id": "s1"}) as search:
            search.add_event("miss", {"key": "q"})
        with tracing.state.step("block"), pytest.raises(KeyError):  # noqa: SIM117
            with tracer.start_as_current_span("tool"):
                raise KeyError("k")
    [run] = runs_of(tracing.state)
    assert tree(run) == [
        ("GET /ask", None),
        ("search", "GET /ask"),
        ("block", "GET /ask"),
        ("tool", "block"),
    ]
    assert run.trace_id == f"{request.get_span_context().trace_id:032x}"
    assert run.tags == {"session.id": "s1"}
    assert [(log.text, log.parent, log.attributes) for log in run.logs] == [
        ("miss", 1, {"key": "q"})
    ]
    assert (run.steps[2].after, run.steps[3].error["type"]) == ((1,), "KeyError")


def test_a_link_to_no_span_is_left_out(tracer):
    with instrument() as tracing:
        tracer.start_span("process", links=[trace.Link(trace.INVALID_SPAN_CONTEXT)]).end()
    [run] = runs_of(tracing.state)
    assert "span.links" not in run.root.attributes


def test_a_run_continues_a_remote_parent(tracer):
    with instrument() as tracing:
        tracer.start_span("serve", propagate.extract({"traceparent": HEADER})).end()
    [run] = runs_of(tracing.state)
    assert (run.trace_id, run.traceparent) == ("a" * 32, HEADER)


def test_a_state_of_the_programs_own_keeps_its_run(tracer):
    own = State(trace_id="request-1", tags={"v": 2})
    with instrument() as tracing, tracer.start_as_current_span("server"), own.step("handle"):
        tracer.start_span("model").end()
    [outer], [inner] = runs_of(tracing.state), runs_of(own)
    assert tree(inner) == [("handle", None), ("model", "handle")]
    assert (inner.trace_id, inner.tags, inner.caller["run"]) == ("request-1", {"v": 2}, outer.id)


async def test_a_cancelled_span_is_cancelled_and_its_clean_up_is_not(tracer):
    async def call():
        with tracer.start_as_current_span("call"):
            try:
                await asyncio.Event().wait()
            finally:
                tracer.start_span("clean up").end()

    with instrument() as tracing:
        task = asyncio.create_task(call())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    assert [step.status for step in runs_of(tracing.state)[0].steps] == ["CANCELLED", "OK"]


@pytest.mark.parametrize("content", [False, True])
def test_content_is_kept_only_when_asked_for(tracer, content):
    recorder = Recorder()
    attributes = {"openinference.span.kind": "TOOL", "input.value": "planted", "size": 1}
    with instrument(observers=[recorder], content=content):
        tracer.start_span("tool", attributes=attributes).end()
    [run] = Run.from_entries(recorder.entries)
    assert run.root.input == ("planted" if content else None)
    assert run.root.attributes == {"openinference.span.kind": "TOOL", "size": 1}


def test_spans_that_only_we_record_reach_no_header_and_are_no_parent_of_the_apps():
    provider, exporter = apps_provider()
    headers = {}
    with instrument() as tracing, trace.get_tracer("library").start_as_current_span("ours"):
        propagate.inject(headers)
        provider.get_tracer("app").start_span("theirs").end()
    [span] = exporter.get_finished_spans()
    assert (headers, span.name, span.parent) == ({}, "theirs", None)
    assert tree(runs_of(tracing.state)[0]) == [("ours", None), ("theirs", "ours")]


def test_live_spans_make_no_second_steps_and_spans_no_second_spans():
    provider, exporter = apps_provider()
    state = State()
    with instrument(state, observers=[LiveSpans(provider)]), state.step("job"):
        provider.get_tracer("app").start_span("query").end()
    assert tree(runs_of(state)[0]) == [("job", None), ("query", "job")]
    assert len(exporter.get_finished_spans()) == 2


def test_spans_that_a_sampler_drops_are_counted(caplog):
    state, tracer = State(), apps_provider(sampler=ALWAYS_OFF)[0].get_tracer("app")
    with instrument(), state.step("job"):
        for _ in range(2):
            tracer.start_span("hidden").end()
    assert runs_of(state)[0].root.attributes == {"hidden_spans": 2}
    assert caplog.text.count("sampler") == 1


def test_stopping_undoes_all(tracer):
    def surroundings():
        return [dict(vars(type(tracer))), list(sys.meta_path), asyncio.gather]

    before = surroundings()
    first, second = instrument(), instrument()
    first.stop()
    tracer.start_span("seen").end()
    second.stop()
    tracer.start_span("unseen").end()
    assert [run.name for run in runs_of(second.state)] == ["seen"]
    assert surroundings() == before


def test_an_adapter_waits_for_an_import_that_is_under_way():
    program = """
import graphagent_trace
tracing = graphagent_trace.instrument()
import opentelemetry.sdk.trace as sdk  # which imports the API, and so starts the adapter
sdk.TracerProvider().get_tracer("app").start_span("seen").end()
print(tracing.state.trace[0][1])
"""
    done = run_python("-c", program)
    assert (done.stdout, done.stderr) == ("seen:OK\n", "")


def test_instrument_imports_no_framework():
    program = """
import sys, graphagent_trace
graphagent_trace.instrument()
print(*{"opentelemetry", "openai", "langchain_core", "pocketflow", "numpy"} & set(sys.modules))
"""
    done = run_python("-c", program)
    assert (done.stdout, done.stderr) == ("\n", "")


async def test_two_server_spans_of_one_request_are_one_run(tracer):
    @contextmanager
    def serve(name):  # as FastAPI does
        token = context.attach(headers := propagate.extract({}))
        attributes = {"http.request.method": "GET"}
        with tracer.start_as_current_span(name, headers, trace.SpanKind.SERVER, attributes):
            yield
        context.detach(token)

    async def next_request():  # a server's task may inherit the context of an earlier request
        with serve("next"):
            pass

    states = []

    def new_state():
        states.append(State())
        return states[-1]

    with instrument(new_state), serve("middleware"), serve("framework"):
        await asyncio.create_task(next_request())
    assert [tree(run) for state in states for run in runs_of(state)] == [
        [("middleware", None), ("framework", "middleware")],
        [("next", None)],
    ]


def test_a_live_span_and_its_stored_copy_make_the_same_step(tmp_path):
    provider, exporter, state = TracerProvider(), InMemorySpanExporter(), State()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("app")
    request = {
        "http.request.method": "GET",
        "http.route": "/cart",
        "http.response.status_code": 503,
    }
    judged = {"evaluations.0.evaluation.name": "helpful", "evaluations.0.evaluation.score": 0.5}
    with instrument(state, runtime=False), tracer.start_as_current_span("agent", attributes=judged):
        with tracer.start_as_current_span("plan") as plan:
            pass
        links = [trace.Link(plan.get_span_context())]
        with tracer.start_as_current_span("cart", attributes=request, links=links) as span:
            span.set_status(trace.StatusCode.ERROR)
    (tmp_path / "spans.json").write_text(
        "\n".join(s.to_json() for s in exporter.get_finished_spans())
    )
    [live], [stored] = runs_of(state), load(tmp_path / "spans.json")
    assert live.scores == stored.scores == {"helpful": 0.5}
    assert live.steps[2].error == stored.steps[2].error
    assert live.steps[2].error["message"] == "503 Service Unavailable for GET /cart"
    assert live.steps[2].attributes["span.links"] == stored.steps[2].attributes["span.links"]
