import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from collectors import Receiver, attributes_of, refusing_url, wait_until
from graphagent import Flow, Node, State, subscribe
from graphagent_exporters import OtlpExporter
from graphagent_trace import to_spans
from support import node, run_python

OK = (200, {}, b"")


def counts(exporter):
    """sent, dropped, failed, skipped, queued"""
    return astuple(exporter.stats)[:5]


@pytest.fixture
def hung():
    """A receiver that answers once its `release` is set."""
    release = threading.Event()
    with Receiver(lambda: release.wait(100) and OK) as receiver:
        receiver.release = release
        yield receiver
        release.set()


async def test_spans_sent_piece_by_piece_are_those_of_the_whole_run(receiver):
    async def talk(state):
        state.log("before")
        with state.step("chat"):
            state.annotate(model="m", nested={"a": [1]})
        assert await asyncio.to_thread(exporter.flush)
        assert [span.name for span in receiver.spans][-1] == "chat"
        state.log("after")
        return True

    state = State(trace_id="req", tags={"v": 1})
    nodes = [node("bad", ValueError("no"), retries=1), Node("talk", talk), node("end")]
    async with OtlpExporter(receiver.url) as exporter:
        assert await Flow(nodes, observers=[exporter]).run("bad | talk ? end", state)

    expected = encode_spans(to_spans(state)).resource_spans[0].scope_spans[0].spans
    assert sorted(receiver.spans, key=lambda span: span.start_time_unix_nano) == list(expected)
    assert counts(exporter) == (6, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("suffix", "path"),
    [("", ""), ("/", ""), ("/v1/traces", ""), ("/v1/traces/", ""), ("/otel/", "/otel")],
)
def test_the_endpoint_is_a_base_url(receiver, record, suffix, path):
    with OtlpExporter(receiver.url + suffix) as exporter:
        record(exporter, "run")
    assert [asked for asked, _ in receiver.heads] == [f"{path}/v1/traces"]


@pytest.mark.parametrize(("name", "path"), [("", "/x/v1/traces"), ("TRACES_", "/x")])
def test_the_standard_variables_apply(receiver, record, monkeypatch, name, path):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}ENDPOINT", f"{receiver.url}/x")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}HEADERS", "x-team=a")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "region=north")
    with OtlpExporter() as exporter:
        record(exporter, "run")

    [(asked, headers)] = receiver.heads
    assert (asked, headers["x-team"], headers["Content-Encoding"]) == (path, "a", "gzip")
    resource = attributes_of(receiver.resource_spans[0].resource)
    assert (resource["service.name"], resource["region"]) == ("shop", "north")


def test_a_disabled_sdk_sends_nothing(receiver, record, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    with OtlpExporter(receiver.url) as exporter:
        record(exporter, "run", 2)
    assert counts(exporter) == (0, 0, 0, 2, 0) and not receiver.heads


def test_bad_settings_are_refused(receiver):
    with pytest.raises(ValueError, match="must be a URL"):
        OtlpExporter(receiver.url.removeprefix("http://"))
    with pytest.raises(ValueError, match="must be a URL"):
        OtlpExporter(receiver.url + "v1/traces")
    with pytest.raises(ValueError, match="http/protobuf or grpc"):
        OtlpExporter(receiver.url, protocol="thrift")
    with pytest.raises(ValueError, match="not both"):
        OtlpExporter(receiver.url, span_exporter=InMemorySpanExporter())


@pytest.mark.real
def test_a_burst_to_a_slow_receiver_loses_nothing(record):
    with Receiver(lambda: threading.Event().wait(0.05) or OK) as slow:
        exporter = OtlpExporter(slow.url)
        for _ in range(1000):
            record(exporter, "run", 100)
        assert exporter.close(300)
    assert len({span.span_id for span in slow.spans}) == exporter.stats.sent == 100_000


def test_a_hung_collector_fills_the_queue_but_never_blocks_the_program(hung, record, caplog):
    exporter, state = OtlpExporter(hung.url), State(max_trace=0)
    record(exporter, "first")
    wait_until(lambda: hung.heads)
    half_a_megabyte = {str(key): "x" * 4000 for key in range(128)}
    with subscribe(exporter):
        for _ in range(200):
            with state.step("heavy"):
                state.annotate(half_a_megabyte)

    assert not exporter.flush(0.01)
    _, dropped, _, _, queued = counts(exporter)
    assert dropped + queued == 201 and queued < 140
    assert len(caplog.records) == 1 and "the queue is full" in caplog.text
    assert not exporter.close(0.01)
    assert counts(exporter) == (0, dropped, queued, 0, 0)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, {}, b""), "HTTP 400"),
        ((500, {}, b""), "HTTP 500"),
        ((302, {"Location": "/elsewhere"}, b""), "redirects are not followed"),
        ((200, {"Content-Type": "text/html"}, b"<html>"), "a web page"),
        ((429, {"Retry-After": "3600"}, b""), "HTTP 429"),
    ],
)
def test_a_refusal_is_counted_logged_once_and_not_retried(answer, cause, record, caplog):
    with Receiver(lambda: answer) as refusing, OtlpExporter(refusing.url) as exporter:
        for _ in range(3):
            record(exporter, "run")
            assert not exporter.flush(60)
        assert caplog.text.count("So far") == 1 and cause in caplog.text
        assert counts(exporter) == (0, 0, 3, 0, 0) and len(refusing.heads) == 3
        refusing.answer = lambda: OK
        record(exporter, "run")
        assert exporter.flush(60)


def test_every_refusal_over_grpc_is_named_and_not_retried(record, caplog):
    import grpc

    requests = []

    def refuse(request, context):
        requests.append(request)
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "no key")

    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    methods = {"Export": grpc.unary_unary_rpc_method_handler(refuse)}
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler(service, methods)])
        url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            with OtlpExporter(url, protocol="grpc") as exporter:
                for _ in range(3):
                    record(exporter, "run")
                    assert not exporter.flush(60)
        finally:
            server.stop(0).wait()
    assert len(requests) == 3 and counts(exporter) == (0, 0, 3, 0, 0)
    assert all("UNAUTHENTICATED" in line for line in caplog.messages) and caplog.messages


def test_a_partial_success_is_counted(record, caplog):
    partial = {"rejected_spans": 1, "error_message": "too old"}
    body = ExportTraceServiceResponse(partial_success=partial).SerializeToString()
    answers = iter([(200, {}, body)])
    with Receiver(lambda: next(answers, OK)) as picky, OtlpExporter(picky.url) as exporter:
        record(exporter, "run", 5)
        assert not exporter.flush(60)
    assert counts(exporter) == (4, 0, 1, 0, 0) and "too old" in caplog.text


def test_what_was_queued_arrives_after_an_outage(record, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.75")  # the official exporter gives up
    with Receiver(lambda: (503, {}, b"")) as receiver, OtlpExporter(receiver.url) as exporter:
        record(exporter, "before", 3)
        wait_until(lambda: "trying again" in caplog.text)
        record(exporter, "during", 3)
        receiver.answer = lambda: OK
        assert exporter.flush(60)
    assert len({span.span_id for span in receiver.spans}) == exporter.stats.sent == 6


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_is_down_is_counted_and_named(protocol, record, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.2")
    with refusing_url() as url:
        exporter = OtlpExporter(url, protocol=protocol)
        record(exporter, "run", 3)
        assert not exporter.flush(0.01) and counts(exporter) == (0, 0, 0, 0, 3)
        assert not exporter.close(60) and counts(exporter) == (0, 0, 3, 0, 0)
    assert url in caplog.text and {line.name for line in caplog.records} == {"graphagent"}


@pytest.mark.real
def test_exit_does_not_wait_for_a_hung_collector(hung, script):
    path = script("record(OtlpExporter(sys.argv[1]), 'run', 3)")
    done = run_python(path, hung.url, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "1000"})
    assert done.returncode == 0 and "failed=3" in done.stderr and not hung.requests


@pytest.mark.posix
def test_a_forked_child_sends_only_its_own(receiver, script):
    path = script("""
        exporter = OtlpExporter(sys.argv[1])
        record(exporter, "sent")
        exporter.flush()
        record(exporter, "queued")
        record(exporter, "parent" if os.fork() and os.wait() else "child")
    """)
    assert run_python("-Wignore", path, receiver.url).stderr == ""
    names = sorted(span.name.split()[1] for span in receiver.spans)
    assert names == ["child", "parent", "queued", "sent"]


def test_an_exporter_that_raises_costs_only_its_request(record):
    class Fickle(InMemorySpanExporter):
        def export(self, spans):
            if "bad" in spans[0].name:
                raise RuntimeError("no")
            return super().export(spans)

    with OtlpExporter(span_exporter=Fickle()) as exporter:
        for name in ("bad", "good"):
            record(exporter, name)
            assert exporter.flush() == (name == "good")
    assert counts(exporter) == (1, 0, 1, 0, 0)


async def test_odd_values_cost_nothing(receiver):
    async def odd(state):
        state.annotate({"": None, "\ud800": 2**70}, nan=float("nan"), mixed=[1, "a"], raw=b"\xff")
        state.log("\udfff", {"object": object()})
        raise ValueError("\ud800")

    async with OtlpExporter(receiver.url) as exporter:
        await Flow([Node("odd", odd)], observers=[exporter]).run("odd", State())
    assert counts(exporter) == (2, 0, 0, 0, 0)
    [span] = [span for span in receiver.spans if span.name == "odd"]
    assert attributes_of(span)["mixed"] == '[1,"a"]' and len(span.events) == 2


async def test_a_join_of_500_keeps_its_edges(receiver):
    names = [f"n{i}" for i in range(500)]
    async with OtlpExporter(receiver.url) as exporter:
        flow = Flow(map(node, [*names, "join"]), observers=[exporter])
        await flow.run(f"({' & '.join(names)}) >> join", State())

    spans = {span.name: span for span in receiver.spans}
    assert {link.span_id for link in spans["join"].links} == {spans[n].span_id for n in names}


def test_requests_stay_under_4_mib(receiver):
    state = State(max_trace=0)
    with OtlpExporter(receiver.url) as exporter, subscribe(exporter), state.step("run"):
        for _ in range(12):
            with state.step("heavy"):
                for _ in range(4):
                    state.log("part", {str(key): "é" * 2000 for key in range(100)})

    assert exporter.stats.sent == 13 and sum(len(span.events) for span in receiver.spans) == 48
    assert max(request.ByteSize() for request in receiver.requests) < 4 * 2**20


def test_a_step_that_logs_without_end_loses_logs_and_says_so(receiver):
    state = State(max_trace=0)
    with OtlpExporter(receiver.url) as exporter, subscribe(exporter), state.step("run"):
        for _ in range(1000):
            state.log("x" * 4000)
    [span] = receiver.spans
    assert 0 < exporter.stats.lost_logs == 1000 - len(span.events) < 600


async def test_a_log_that_outlasts_its_step_goes_with_the_root(receiver):
    async def later():
        state.log("late")

    state = State()
    with OtlpExporter(receiver.url) as exporter, subscribe(exporter), state.step("run"):
        with state.step("quick"):
            task = asyncio.create_task(later())
        exporter.flush()
        await task
    [event] = receiver.spans[-1].events
    assert (event.name, attributes_of(event)) == ("late", {"graphagent.parent": 1})


def test_steps_open_at_the_close_are_sent_as_unfinished(receiver):
    state, exporter = State(), OtlpExporter(receiver.url)
    with subscribe(exporter), state.step("run"):
        with state.step("done"):
            pass
        assert exporter.close()
    statuses = [attributes_of(span).get("graphagent.status") for span in receiver.spans]
    assert statuses == [None, "UNFINISHED"] and counts(exporter) == (1, 1, 0, 0, 0)
