"""Content, tags, scores and errors of other systems' spans, and spans made inside our steps."""

import json

import pytest

from graphagent import State
from graphagent_trace import messages, runs_of, to_otlp_json
from otlp_messages import log_record, otlp_logs, pairs
from trace_files import TRACE, Span, check_shape, hex_id, otlp, otlp_span

CHAT = {"gen_ai.operation.name": "chat"}


def test_content_becomes_input_and_output_and_leaves_the_attributes(read):
    attributes = {
        "openinference.span.kind": "TOOL",
        "input.value": '{"id": 7}',
        "output.value": "sent",
    }
    [run] = read(otlp(Span("refund", None, 0, 9, attributes)))
    assert (run.root.input, run.root.output) == ({"id": 7}, "sent")
    assert run.root.attributes == {"openinference.span.kind": "TOOL"}


def test_content_in_log_records_is_content_and_not_a_log(read):
    def said(time, event, **body):
        return log_record("chat", time, eventName=event) | {
            "body": {"kvlistValue": {"values": pairs(body)}}
        }

    logs = otlp_logs(
        said(8, "gen_ai.choice", message="Hello"), said(1, "gen_ai.user.message", content="Hi")
    )
    [run] = read(logs + otlp(Span("chat", None, 0, 9, CHAT)))
    assert [(m["role"], m["parts"][0]["content"]) for m in messages(run.root)] == [
        ("user", "Hi"),
        ("assistant", "Hello"),
    ]
    assert run.logs == ()


def test_content_of_any_depth_never_costs_the_run(read):
    texts = ['[{"content":' * depth + "1" + "}]" * depth for depth in range(400, 520, 5)]
    spans = [Span(f"s{i}", "agent", 1, 2, CHAT | {"input.value": t}) for i, t in enumerate(texts)]
    [run] = read(otlp(Span("agent", None, 0, 9), *spans))
    unread = sum(step.input is None for step in run.steps[1:])
    assert len(run.steps) == len(texts) + 1
    assert bool(unread) == any("nested too deeply" in note for note in run.notes)


def test_links_to_siblings_are_causes_and_no_guess(read):
    def linked(span, *causes):
        links = [{"traceId": TRACE, "spanId": hex_id(cause)} for cause in causes]
        return otlp_span(span) | {"links": links}

    quick, slow = Span("quick", "agent", 0, 2), Span("slow", "agent", 0, 4)
    answer = linked(Span("answer", "agent", 5, 8), "quick", "far")
    [run] = read(otlp(Span("agent", None, 0, 9), quick, slow, answer))
    assert (run.steps[3].after, run.steps[3].via, run.notes) == ((1,), "link", ())
    assert run.steps[3].attributes["span.links"][1] == f"{TRACE}-{hex_id('far')}"


def test_the_earliest_session_and_user_become_tags(read):
    [run] = read(
        otlp(
            Span("agent", None, 0, 9),
            Span("a", "agent", 1, 2, {"gen_ai.conversation.id": "s-1"}),
            Span("b", "agent", 3, 4, {"session.id": "s-2", "user.id": 7}),
        )
    )
    assert run.tags == {"session.id": "s-1", "user.id": 7}


def test_evaluation_results_are_scores_and_the_latest_wins(read):
    def result(time, name, **score):
        values = {f"gen_ai.evaluation.score.{key}": value for key, value in score.items()}
        attributes = pairs({"gen_ai.evaluation.name": name} | values)
        return log_record("chat", time, eventName="gen_ai.evaluation.result", attributes=attributes)

    attributes = {
        "trace.evaluations.0.evaluation.name": "grounded",
        "trace.evaluations.0.evaluation.score": 0,
        "annotations.0.annotation.name": "tone",
        "annotations.0.annotation.label": "curt",
    }
    event = result(5, "helpful", value=0.25) | {"name": "gen_ai.evaluation.result"}
    span = otlp_span(Span("chat", None, 0, 9, attributes)) | {"events": [event]}
    assert read(otlp(span))[0].scores == {"grounded": 0, "tone": "curt", "helpful": 0.25}
    later = otlp_logs(
        result(70, "helpful", value=0.9, label="yes"), result(60, "helpful", value=0.5)
    )
    assert read(later + otlp(span))[0].scores["helpful"] == 0.9


@pytest.mark.parametrize(
    ("attributes", "kind", "message"),
    [
        (
            {"http.request.method": "GET", "url.full": "https://me:key@shop.test/cart?token=1"}
            | {"http.response.status_code": 503, "error.type": "503"},
            "HTTP 503",
            "503 Service Unavailable for GET https://shop.test/cart",
        ),
        (
            {"http.method": "POST", "http.route": "/pay/{id}", "http.status_code": "500"},
            "HTTP 500",
            "500 Internal Server Error for POST /pay/{id}",
        ),
        ({"error.type": "429"}, "HTTP 429", "429 Too Many Requests"),
        ({"http.status_code": 504, "error.type": "Timeout"}, "Timeout", "504 Gateway Timeout"),
        (
            {"rpc.grpc.status_code": 14, "rpc.service": "Cart", "rpc.method": "Add"},
            "gRPC UNAVAILABLE",
            "UNAVAILABLE for Cart/Add",
        ),
        ({"http.status_code": 200}, "Error", ""),
    ],
)
def test_a_failed_request_has_a_type_and_a_message(read, attributes, kind, message):
    [run] = read(otlp(otlp_span(Span("call", None, 0, 9, attributes)) | {"status": {"code": 2}}))
    assert run.root.error == {"type": kind, "message": message, "stack": ""}


def test_an_exception_may_come_as_a_log_record(read):
    details = pairs({"exception.type": "KeyError", "exception.message": "order"})
    span = otlp_span(Span("call", None, 0, 9)) | {"status": {"code": 2}}
    [run] = read(otlp(span) + otlp_logs(log_record("call", 8, "failed", attributes=details)))
    assert run.root.error == {"type": "KeyError", "message": "order", "stack": ""}


@pytest.fixture
def ours():
    """A run inside the span "request", its OTLP, and the id of its step "draft"'s span."""
    request_id = otlp_span(Span("request", None, 0, 1))["spanId"]
    state = State(traceparent=f"00-{TRACE}-{request_id}-01")
    with state.step("agent"):
        with state.step("draft"):
            state.annotate(input_tokens=100)
        with state.step("review"):
            state.annotate(input_tokens=30)
    text = to_otlp_json(state)
    draft = json.loads(text)["resourceSpans"][0]["scopeSpans"][0]["spans"][1]
    return runs_of(state)[0], text + "\n", draft["spanId"]


def test_an_apps_spans_inside_a_step_join_its_run_and_those_around_make_another(read, ours):
    own, text, draft_id = ours
    usage = {"gen_ai.usage.input_tokens": 100, "session.id": "s-1"}
    chat = otlp_span(Span("chat", None, 10, 20, usage)) | {"parentSpanId": draft_id}
    others = (
        Span("request", None, 0, 100),
        Span("POST", "chat", 11, 19),
        Span("db", "request", 1, 2),
    )
    logs = otlp_logs(
        log_record("POST", 12, "sent"), log_record("x", 13, "drafted", spanId=draft_id)
    )
    agent, app = read(otlp(chat, *others) + text + logs)
    check_shape(agent)
    assert (agent.id, agent.partial, agent.tags) == (own.id, False, {"session.id": "s-1"})
    assert [(s.id, s.node, s.parent, s.attributes.get("input_tokens")) for s in agent.steps] == [
        (0, "agent", None, None),
        (1, "draft", 0, None),
        (2, "review", 0, 30),
        (3, "chat", 1, 100),
        (4, "POST", 3, None),
    ]
    assert [(log.text, log.parent) for log in agent.logs] == [("sent", 4), ("drafted", 1)]
    assert ([step.node for step in app.steps], app.partial) == (["request", "db"], False)


def test_a_joined_span_never_takes_the_id_of_a_lost_step(read, ours):
    _, text, draft_id = ours
    document = json.loads(text)
    del document["resourceSpans"][0]["scopeSpans"][0]["spans"][2]
    chat = otlp_span(Span("chat", None, 10, 20)) | {"parentSpanId": draft_id}
    [run] = read(otlp(chat) + json.dumps(document))
    assert ([step.id for step in run.steps], run.partial) == ([0, 1, 3], True)


def test_spans_and_our_export_of_them_make_one_run(read):
    spans = otlp(Span("agent", None, 0, 100), Span("chat", "agent", 10, 40))
    [run] = read(spans)
    assert read(spans + to_otlp_json(run)) == [run]


def test_a_span_around_a_run_stays_though_it_has_the_runs_name(read, ours):
    own, text, _ = ours
    times = {"startTimeUnixNano": own.root.start_ns - 5, "endTimeUnixNano": own.root.end_ns + 5}
    around = otlp_span(Span("agent", None, 0, 0, id="request")) | times
    assert [len(run.steps) for run in read(otlp(around) + text)] == [3, 1]
