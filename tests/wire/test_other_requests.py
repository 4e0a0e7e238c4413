"""Requests that are no model calls, and calls that we cannot read."""

import ssl

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from graphagent import State
from graphagent_exporters import OtlpExporter
from graphagent_trace import instrument, runs_of
from http_server import Ask, Canned, Server, through_requests


def test_a_path_keeps_its_words_and_loses_its_tokens():
    kept = ["/v1beta2/getUserOrders/A17/2026-01-31/line-items.json", "/wiki/HTTP_cookie/123456"]
    hidden = {
        "/services/T024BE7LD/B0ABCDE12/aBcDeFgHiJkLmNoPq": "/services/[secret]/[secret]/[secret]",
        "/bot110201543:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw/sendMessage": "/[secret]/sendMessage",
        "/ping/5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278": "/ping/[secret]",
        "/hooks/catch/123456/b7x2k9q/": "/hooks/catch/123456/[secret]/",
        "/reset/qwhzkxmcnvbtrlpsdfgjyuioae": "/reset/[secret]",
    }
    state = State(content=True)
    with Server() as server, instrument(), state.step("work"):
        through_requests(*(Ask(server.url + path) for path in (*kept, *hidden)))
    assert [step.input for step in runs_of(state)[0].steps[1:]] == [*kept, *hidden.values()]


def test_a_request_that_gets_no_reply_has_the_error_but_not_the_address():
    with Server() as server:
        pass
    state = State()
    with instrument(), state.step("work"), pytest.raises(OSError, match="planted"):
        through_requests(Ask(f"{server.url}/planted?planted"))
    [run] = runs_of(state)
    assert (run.steps[1].status, run.steps[1].error["type"]) == ("ERR", "NewConnectionError")
    assert "planted" not in repr(run.steps)


def test_a_request_outside_a_run_makes_none():
    state = State()
    with Server() as server, instrument(state):
        through_requests(Ask(server.url))
    assert (len(server.received), runs_of(state)) == (1, [])


def test_our_exporter_and_the_apps_telemetry_make_no_steps():
    state, provider = State(), TracerProvider()
    with Server(Canned(b"")) as server:
        ours = OtlpExporter(f"{server.url}/v1/traces")
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{server.url}/spans")))
        with instrument(observers=[ours]), state.step("work"):
            provider.get_tracer("app").start_span("theirs").end()
            ours.flush()
            through_requests(Ask(f"{server.url}/api/public/ingestion", b"{}"))
        ours.close()
    assert {request.target for request in server.received} >= {"/v1/traces", "/spans"}
    assert [step.node for step in runs_of(state)[0].steps] == ["work", "theirs"]


@pytest.mark.parametrize(
    ("hosts", "is_sent"),
    [(None, True), ((), False), (["billing"], False), ("127.0.0.1", True), (["127.*"], True)],
)
def test_naming_hosts_replaces_loopback(hosts, is_sent):
    with Server() as server, instrument(propagate=hosts), State().step("work"):
        through_requests(Ask(server.url))
    headers = server.received[0].headers
    assert ("traceparent" in headers, "tracestate" in headers) == (is_sent, is_sent)


def test_a_url_is_no_host():
    with pytest.raises(ValueError, match="propagate takes hosts"):
        instrument(propagate=["http://billing/"])


def start_tls(host):
    """As a client that opens its own connections does. There is no socket."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname=host)


def test_a_provider_that_an_unwatched_client_reaches_is_noted_on_the_run():
    state = State()
    with instrument(), state.step("work"), state.step("inner"):
        start_tls("api.anthropic.com")
        start_tls("example.invalid")
    assert runs_of(state)[0].root.attributes["unread_calls"] == 1


@pytest.mark.real
def test_a_watched_client_is_noted_only_for_what_is_billed_and_not_read():
    httpx2, state = pytest.importorskip("httpx2"), State()

    def answer(request):
        start_tls(request.url.host)
        return httpx2.Response(200, json={})

    with (
        instrument(),
        httpx2.Client(transport=httpx2.MockTransport(answer)) as client,
        state.step("work"),
    ):
        client.post(
            "https://api.anthropic.com/v1/messages/count_tokens",
            json={"messages": [{"role": "user"}]},
        )
        client.post("https://api.openai.com/v1/images/generations", json={"prompt": "planted"})
        client.post("https://api.anthropic.com/v1/messages/batches", json={"requests": []})
        client.post("https://generativelanguage.googleapis.com/v1beta/interactions", json={})
    [run] = runs_of(state)
    assert [(s.operation, s.attributes.get("unread_calls")) for s in run.steps] == [
        (None, None),
        (None, None),
        *[(None, 1)] * 3,
    ]


PROGRAM = """
import ssl, sys, requests
from graphagent import State
with State().step("work"):
    requests.get(sys.argv[1])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="api.openai.com")
"""


def test_the_command_takes_hosts_and_its_summary_names_unread_calls(cli, tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    with Server() as server:
        summary = cli("run", "--propagate", "none", "app.py", server.url).stderr
    assert "traceparent" not in server.received[0].headers
    assert "at least 1 call to api.openai.com by a client that we don't watch" in summary
