"""A call or a request is one step, whichever of the app's spans report it too."""

from functools import partial

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

from graphagent import State
from graphagent_exporters import LiveSpans
from graphagent_trace import instrument, runs_of, stats, to_spans
from http_server import CHAT, QUESTION, Ask, Canned, Server, encoded, through_requests

CALL = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
WRONG_USAGE = {"gen_ai.usage.input_tokens": 999, "gen_ai.usage.output_tokens": 999}


@pytest.fixture(params=["the SDK's", "none"])
def tracer(request):
    provider = TracerProvider() if request.param != "none" else trace.ProxyTracerProvider()
    return provider.get_tracer("app")


@pytest.fixture
def server():
    with Server() as started:
        yield started


def call(server):
    through_requests(Ask(server.url + CHAT, encoded(QUESTION)))


def recorded(work):
    state = State()
    with instrument(), state.step("work"):
        work(state)
    [run] = runs_of(state)
    return run, [(step.node, step.parent, step.operation) for step in run.steps[1:]]


def test_nested_spans_of_a_call_make_one_step_with_the_wires_tokens(tracer, server):
    def work(_):
        with tracer.start_as_current_span("summarise", attributes=CALL | {"tenant": "t1"}) as span:
            with tracer.start_as_current_span("chat m", kind=SpanKind.CLIENT):
                call(server)
            span.set_attributes(WRONG_USAGE | {"session.id": "s1", "grade": 3})

    run, steps = recorded(work)
    assert (steps, stats([run]).input_tokens) == ([("summarise", 0, "chat")], 20)
    assert (run.steps[1].attributes["tenant"], run.tags["session.id"]) == ("t1", "s1")
    assert [log.attributes["grade"] for log in run.logs] == [3]


def test_each_attempt_inside_a_span_is_a_step(tracer):
    def work(_):
        with tracer.start_as_current_span("chat", attributes=CALL):
            call(server)
            call(server)

    with Server(Canned(b"{}", 503), Canned()) as server:
        run, steps = recorded(work)
    assert (steps, [step.attempt for step in run.steps[1:]]) == ([("chat", 0, "chat")] * 2, [1, 2])


def test_a_model_that_makes_no_request_has_its_spans_step_and_what_ran_inside(tracer):
    def work(state):
        with tracer.start_as_current_span("local", attributes=CALL) as span:
            tracer.start_span("tokenize").end()
            with state.step("decode"):
                span.set_attributes(WRONG_USAGE)
        tracer.start_span("cached", attributes=CALL).end()

    run, steps = recorded(work)
    assert steps == [
        ("local", 0, "chat"),
        ("tokenize", 1, None),
        ("decode", 1, None),
        ("cached", 0, "chat"),
    ]
    assert (stats([run]).input_tokens, run.steps[4].after) == (999, (1,))


@pytest.mark.parametrize("is_around", [True, False])
def test_a_span_that_says_only_at_its_end_that_it_was_the_call_counts_nothing(
    tracer, server, is_around
):
    def work(_):
        if not is_around:
            call(server)
        with tracer.start_as_current_span("late") as span:
            if is_around:
                call(server)
            span.set_attributes(CALL | WRONG_USAGE | {"gen_ai.response.id": "c"})

    run, steps = recorded(work)
    assert ([name for name, _, kind in steps if kind], stats([run]).input_tokens) == (
        ["chat m"],
        20,
    )


def test_a_span_that_only_names_a_model_stays(tracer, server):
    def work(_):
        with tracer.start_as_current_span("chat with user", attributes={"model": "m"}):
            call(server)

    assert recorded(work)[1] == [("chat with user", 0, None), ("chat m", 1, "chat")]


def test_the_span_of_a_request_leaves_its_id_on_that_requests_step(server):
    tracer, ids = TracerProvider().get_tracer("app"), []

    def work(_):
        about = {"http.request.method": "GET", "url.full": f"{server.url}?key=planted"}
        with tracer.start_as_current_span("GET", kind=SpanKind.CLIENT, attributes=about) as span:
            through_requests(Ask(server.url))
        ids.append(f"{span.get_span_context().span_id:016x}")

    run, steps = recorded(work)
    assert (steps, [run.steps[1].attributes["otel.span_id"]]) == ([("GET 127.0.0.1", 0, None)], ids)
    assert "planted" not in repr(run.steps)


def test_calls_and_requests_are_client_spans_and_none_repeats_the_apps_own(server):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    state = State()
    with instrument(observers=[LiveSpans(tracer_provider=provider)]), state.step("work"):
        call(server)
        through_requests(Ask(server.url))
        with provider.get_tracer("app").start_as_current_span("theirs", attributes=CALL):
            call(server)
    live = exporter.get_finished_spans()
    assert [span.name for span in live[:-1]] == ["chat m", "GET 127.0.0.1", "theirs"]
    for chat, request in (live[:2], to_spans(state)[1:3]):
        assert chat.kind is request.kind is SpanKind.CLIENT
        assert chat.attributes["gen_ai.usage.input_tokens"] == 20
        names = "http.request.method", "server.address", "server.port", "http.response.status_code"
        assert [request.attributes[name] for name in names] == [
            "GET",
            "127.0.0.1",
            server.port,
            200,
        ]


@pytest.mark.parametrize("is_beneath_us", [True, False])
def test_the_apps_http_spans_replace_ours_of_requests_but_not_of_calls(server, is_beneath_us):
    """OpenTelemetry instruments httpx at its transport, and requests around the whole request."""
    httpx2 = pytest.importorskip("httpx2")
    provider, exporter, state = TracerProvider(), InMemorySpanExporter(), State()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def in_a_span(send, request):
        about = {"kind": SpanKind.CLIENT, "attributes": {"http.request.method": request.method}}
        with provider.get_tracer("app").start_as_current_span(request.method, **about):
            return send(request)

    answer = partial(in_a_span, httpx2.HTTPTransport().handle_request)
    with (
        httpx2.Client(transport=httpx2.MockTransport(answer) if is_beneath_us else None) as client,
        instrument(observers=[LiveSpans(tracer_provider=provider)]),
        state.step("work"),
    ):
        send = client.send if is_beneath_us else partial(in_a_span, client.send)
        send(client.build_request("GET", server.url))
        send(client.build_request("POST", server.url + CHAT, json=QUESTION))
    *inner, _ = exporter.get_finished_spans()
    assert sorted(span.name for span in inner) == ["GET", "POST", "chat m"]
    assert [step.node for step in runs_of(state)[0].steps] == ["work", "GET 127.0.0.1", "chat m"]
