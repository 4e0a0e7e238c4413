import asyncio
import hashlib

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import StatusCode

from graphagent import Flow, Node, State
from graphagent_trace import otel_trace_id, runs_of, to_spans, traceparent
from support import node, run_python

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
HEADER = f"00-{TRACE}-00f067aa0ba902b7-03"


def by_name(source):
    return {span.name: span for span in to_spans(source)}


def linked(span):
    return {link.context.span_id for link in span.links}


@pytest.mark.parametrize("given", [TRACE, TRACE.upper(), "4bf92f35-77b3-4da6-a3ce-929d0e0e4736"])
def test_an_otel_id_or_a_uuid_stands_for_itself(given):
    assert otel_trace_id(given) == TRACE


@pytest.mark.parametrize("given", ["req-1", "задача", "0" * 32, TRACE[:-1], f"{TRACE}\n"])
def test_any_other_id_is_hashed(given):
    assert otel_trace_id(given) == hashlib.sha256(given.encode()).hexdigest()[:32]


async def test_a_diamond_has_parents_and_links():
    state = State(trace_id="req-1", tags={"version": 2})
    await Flow(map(node, "ABCD"), name="diamond").run("A >> (B & C) >> D", state)
    spans = by_name(state)
    root = spans.pop("invoke_workflow diamond")
    ids = {name: span.context.span_id for name, span in spans.items()}

    assert root.parent is None
    assert root.attributes["gen_ai.operation.name"] == "invoke_workflow"
    assert root.attributes["gen_ai.workflow.name"] == "diamond"
    assert root.attributes["graphagent.tag.version"] == 2
    assert len({root.context.span_id, *ids.values()}) == 5
    assert [linked(spans[name]) for name in "ABD"] == [set(), {ids["A"]}, {ids["B"], ids["C"]}]
    assert spans["D"].attributes["graphagent.after"] == (2, 3)
    for span in spans.values():
        assert span.parent == root.context
        assert span.context.trace_id == int(otel_trace_id("req-1"), 16)
        assert span.context.trace_flags.sampled
        assert span.attributes["graphagent.trace_id"] == "req-1"


async def test_only_failed_steps_are_errors():
    async def hang(state):
        await asyncio.Event().wait()

    nodes = [node("no", False), node("bad", KeyError("k")), Node("slow", hang, timeout=0.001)]
    state = State()
    await Flow(nodes).run("no >> bad >> slow", state)
    root, no, bad, slow = to_spans(state)

    assert root.status.is_unset and no.status.is_unset and not no.events
    assert (bad.status.status_code, bad.status.description) == (StatusCode.ERROR, "'k'")
    assert bad.attributes["error.type"] == "KeyError"
    [event] = bad.events
    assert (event.name, event.attributes["exception.type"]) == ("exception", "KeyError")
    assert "Traceback" in event.attributes["exception.stacktrace"]
    assert slow.status.status_code is StatusCode.ERROR
    assert slow.attributes["error.type"] == "TimeoutError"


def test_usage_has_the_genai_names_and_users_cannot_take_ours():
    state = State()
    with state.step("run"), state.step("chat"):
        state.annotate(model="m", input_tokens=3, output_tokens=4, error=True, city="Oslo")
        state.annotate({"graphagent.id": 99})
        state.log("asked", {"words": 2})
    chat = by_name(state)["chat"]

    assert chat.attributes["gen_ai.request.model"] == "m"
    assert chat.attributes["gen_ai.usage.input_tokens"] == 3
    assert chat.attributes["gen_ai.usage.output_tokens"] == 4
    assert (chat.attributes["city"], chat.attributes["graphagent.id"]) == ("Oslo", 1)
    assert "error" not in chat.attributes  # Jaeger would mark the span as failed
    assert [(event.name, event.attributes) for event in chat.events] == [("asked", {"words": 2})]


def test_an_open_step_is_marked_and_keeps_its_id_once_it_ends():
    state = State()
    with state.step("run"):
        [early] = to_spans(state)
    [late] = to_spans(state)

    assert early.attributes["graphagent.status"] == "UNFINISHED"
    assert early.attributes["graphagent.partial"] and early.end_time >= early.start_time
    assert early.context == late.context and late.attributes["graphagent.step_count"] == 1


def test_a_run_links_to_its_caller():
    outer, inner = State(), State()
    with outer.step("outer"), inner.step("inner"):
        pass
    [link] = to_spans(inner)[0].links
    assert link.context == to_spans(outer)[0].context


def test_the_resource_names_the_service():
    state = State()
    with state.step("run"):
        pass
    for given, expected in [(None, "graphagent"), (Resource({"service.name": "shop"}), "shop")]:
        assert to_spans(state, resource=given)[0].resource.attributes["service.name"] == expected


def test_a_traceparent_of_another_trace_is_a_link_not_a_parent():
    state = State(trace_id="mine", traceparent=HEADER)
    with state.step("run"):
        assert traceparent(state).startswith(f"00-{otel_trace_id('mine')}-")
    [root] = to_spans(state)
    assert root.parent is None and linked(root) == {0x00F067AA0BA902B7}


def test_traceparent_names_the_current_step_and_passes_flags_on():
    state = State(traceparent=HEADER)
    assert traceparent(state) == HEADER and traceparent(State()) is None
    with state.step("run"), state.step("call"):
        header = traceparent(state)
    root, call = to_spans(runs_of(state)[0])

    assert header == f"00-{TRACE}-{call.context.span_id:016x}-03"
    assert root.parent.span_id == 0x00F067AA0BA902B7 and root.parent.is_remote


def test_two_processes_make_one_trace(receiver, script):
    path = script("""
        import subprocess
        from graphagent_trace import traceparent

        url, service, *header = sys.argv[1:]
        state = State(traceparent=header[0]) if header else State(trace_id="order-7")
        with subscribe(OtlpExporter(url, service_name=service)), state.step(service):
            if not header:
                with state.step("call"):
                    subprocess.run([sys.executable, __file__, url, "back", traceparent(state)])
    """)
    assert run_python(path, receiver.url, "front").stderr == ""
    spans = {span.name: span for span in receiver.spans}

    assert {span.trace_id.hex() for span in spans.values()} == {otel_trace_id("order-7")}
    assert spans["invoke_workflow back"].parent_span_id == spans["call"].span_id
