"""What the OTLP specification asks of a client, live and in `send`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from email.utils import formatdate

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from collectors import Receiver, attributes_of, self_signed, wait_until
from graphagent import State, subscribe
from graphagent_exporters import OtlpExporter
from graphagent_trace import Run, Step, runs_of, to_otlp_json
from support import run_python

OK = (200, {}, b"")


def stored(steps=1, **fields):
    children = (Step(i, "node", "n", "OK", True, 1, 2, 0) for i in range(1, steps))
    return Run("r", "t", (Step(0, "flow", "f", "OK", True, 1, 2, **fields), *children))


@contextmanager
def grpc_collector(answer, options=(), credentials=None):
    """`answer(context)` gives each reply. Yields the address, and the requests with their times."""
    requests = []

    def export(body, context):
        requests.append((time.monotonic(), ExportTraceServiceRequest.FromString(body)))
        return answer(context)

    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    with ThreadPoolExecutor(1) as pool:
        handlers = [grpc.method_handlers_generic_handler(service, methods)]
        server = grpc.server(pool, handlers, options=options)
        if credentials is None:
            url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        else:
            url = f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
        server.start()
        try:
            yield url, requests
        finally:
            server.stop(0).wait()


def failing_once(code, retry_nanos=None):
    codes = [code]

    def answer(context):
        if not codes:
            return b""
        if retry_nanos is not None:
            status = Status(code=code.value[0], message="busy")
            status.details.add().Pack(RetryInfo(retry_delay={"nanos": retry_nanos}))
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        return context.abort(codes.pop(), "busy")

    return answer


@pytest.mark.parametrize("as_date", [False, True])
def test_a_throttled_exporter_keeps_its_steps_and_sends_nothing(record, caplog, as_date):
    later = formatdate(time.time() + 100, usegmt=True) if as_date else "100"
    with Receiver(lambda: (429, {"Retry-After": later}, b"")) as busy:
        exporter = OtlpExporter(busy.url)
        record(exporter, "first")
        assert not exporter.flush(0)
        wait_until(lambda: "trying again" in caplog.text)
        record(exporter, "second")
        assert not exporter.flush(0.1)
        assert (len(busy.heads), exporter.stats.failed, exporter.stats.queued) == (1, 0, 2)
        assert float(caplog.text.split("trying again in ")[1].split()[0]) > 30
        assert not exporter.close(0)


def test_after_a_very_long_pause_is_asked_for_only_a_flush_sends(record, caplog):
    answers = iter([(503, {"Retry-After": "3600"}, b"")])
    with Receiver(lambda: next(answers, OK)) as busy, OtlpExporter(busy.url) as exporter:
        record(exporter, "lost")
        wait_until(lambda: exporter.stats.failed)
        record(exporter, "kept")
        wait_until(lambda: "spans wait" in caplog.text)
        assert len(busy.heads) == 1
        exporter.flush(60)
    assert [span.name for span in busy.spans] == ["invoke_workflow kept"]


@pytest.mark.real
@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_send_retries_with_growing_pauses(status):
    times = []

    def answer():
        times.append(time.monotonic())
        return OK if len(times) > 2 else (status, {"Retry-After": "soon"}, b"")

    with Receiver(answer) as receiver, OtlpExporter(receiver.url) as exporter:
        assert exporter.send([stored(3)]) == len(receiver.spans) == 3
    assert times[1] - times[0] >= 0.4 and times[2] - times[1] >= 0.8


def test_a_request_that_is_too_large_is_split_and_never_repeated():
    def answer():
        return (413, {}, b"") if int(receiver.heads[-1][1]["Content-Length"]) > 2000 else OK

    with Receiver(answer) as receiver, OtlpExporter(receiver.url) as exporter:
        assert exporter.send([stored(50)]) == 50
        assert [attributes_of(span)["graphagent.id"] for span in receiver.spans] == [*range(50)]
        assert exporter.send([stored(input="x" * 3000)]) == 1
        shed = attributes_of(receiver.spans[-1])
        assert shed["content.shed"] and "xxx" not in str(shed)
        with pytest.raises(ConnectionError, match="HTTP 413"):
            exporter.send([stored(attributes={"large": "x" * 3000})])


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/x-protobuf", Status(message="bad key\x1b").SerializeToString()),
        ("application/json; charset=utf-8", b'{"code": 16, "message": "bad key\\u001b"}'),
        ("text/plain", b"bad key\x1b\n"),
    ],
)
def test_the_collectors_own_words_are_passed_on(content_type, body):
    with (
        Receiver(lambda: (401, {"Content-Type": content_type}, body)) as receiver,
        OtlpExporter(receiver.url) as exporter,
        pytest.raises(ConnectionError, match=r"HTTP 401 Unauthorized: 'bad key\\x1b'"),
    ):
        exporter.send([stored()])


def test_a_warning_in_a_success_is_logged_and_costs_nothing(caplog):
    body = ExportTraceServiceResponse(partial_success={"error_message": "old"}).SerializeToString()
    with Receiver(lambda: (200, {}, body)) as receiver, OtlpExporter(receiver.url) as exporter:
        assert exporter.send([stored()]) == len(receiver.heads) == 1
    assert "the collector warns: 'old'" in caplog.text


def test_an_endless_answer_is_not_read():
    with (
        Receiver(lambda: (200, {}, bytes(5 * 2**20))) as receiver,
        OtlpExporter(receiver.url) as exporter,
        pytest.raises(ConnectionError, match="too long"),
    ):
        exporter.send([stored()])


def test_json_is_spoken_both_ways(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    partial = b'{"partialSuccess": {"rejectedSpans": "1", "errorMessage": "old"}, "new": 1}'
    with (
        Receiver(lambda: (200, {"Content-Type": "application/json"}, partial)) as receiver,
        OtlpExporter(receiver.url) as exporter,
        pytest.raises(ConnectionError, match="'old'; 2 steps had arrived"),
    ):
        exporter.send([stored(3)])
    [[sent]] = (document["resourceSpans"] for document in receiver.documents)
    [written] = json.loads(to_otlp_json(stored(3)))["resourceSpans"]
    assert sent["scopeSpans"] == written["scopeSpans"]


@pytest.mark.real
@pytest.mark.parametrize(
    "code",
    ["ABORTED", "CANCELLED", "DATA_LOSS", "DEADLINE_EXCEEDED", "OUT_OF_RANGE", "UNAVAILABLE"],
)
def test_grpcs_passing_failures_are_retried(code):
    with (
        grpc_collector(failing_once(grpc.StatusCode[code])) as (url, requests),
        OtlpExporter(url, protocol="grpc") as exporter,
    ):
        assert exporter.send([stored()]) == 1 and len(requests) == 2


def test_exhaustion_is_retried_only_with_retry_info_and_no_sooner():
    exhausted = grpc.StatusCode.RESOURCE_EXHAUSTED
    with (
        grpc_collector(failing_once(exhausted, 700_000_000)) as (url, requests),
        OtlpExporter(url, protocol="grpc") as exporter,
    ):
        assert exporter.send([stored()]) == 1 and requests[1][0] - requests[0][0] >= 0.7
    with (
        grpc_collector(failing_once(exhausted)) as (url, requests),
        OtlpExporter(url, protocol="grpc") as exporter,
        pytest.raises(ConnectionError, match="RESOURCE_EXHAUSTED: 'busy'"),
    ):
        exporter.send([stored()])


def test_grpc_splits_for_a_small_server_and_counts_a_partial_success(record):
    small = [("grpc.max_receive_message_length", 2000)]
    answers = [ExportTraceServiceResponse(partial_success={"rejected_spans": 1})]

    def answer(context):
        return answers.pop().SerializeToString() if answers else b""

    with grpc_collector(answer, small) as (url, _), OtlpExporter(url, protocol="grpc") as exporter:
        record(exporter, "run", 40)
    assert (exporter.stats.sent, exporter.stats.failed) == (39, 1)


@pytest.mark.parametrize("compression", ["none", "", "GZIP", "deflate", "brotli"])
def test_no_compression_stops_grpc(record, monkeypatch, compression):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "GRPC")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    with grpc_collector(lambda _: b"") as (url, _), OtlpExporter(url) as exporter:
        record(exporter, "run")
    assert exporter.stats.sent == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [("PROTOCOL", "thrift"), ("COMPRESSION", "zip"), ("TIMEOUT", "10s"), ("TIMEOUT", "-1")],
)
def test_a_mistyped_variable_is_named_and_ignored(
    receiver, record, monkeypatch, caplog, name, value
):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    with OtlpExporter(receiver.url) as exporter:
        record(exporter, "run")
    assert len(receiver.spans) == 1 and f"OTEL_EXPORTER_OTLP_{name} is ignored" in caplog.text


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "no url", "must be a URL"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "key=hunter%0A2", "header"),
        ("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "absent", "named absent"),
    ],
)
def test_an_unusable_setting_costs_steps_and_not_the_program(
    receiver, record, monkeypatch, caplog, name, value, cause
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv(name, value)
    with OtlpExporter() as exporter:
        record(exporter, "run")
    assert exporter.stats.failed == 1 and cause in caplog.text and "hunter" not in caplog.text


def test_a_mistyped_setting_of_the_sdk_stops_nothing(receiver, script):
    path = script("record(OtlpExporter(sys.argv[1]), 'run')")
    done = run_python(path, receiver.url, env={"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "many"})
    assert done.returncode == 0 and len(receiver.spans) == 1


@pytest.mark.real
def test_the_otlp_certificate_is_the_one_trusted(tmp_path, monkeypatch):
    certificate, key = self_signed(tmp_path, "collector")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(self_signed(tmp_path, "other")[0]))
    with Receiver(tls=(certificate, key)) as receiver:
        with OtlpExporter(receiver.url) as doubter, pytest.raises(ConnectionError, match="trusted"):
            doubter.send([stored()])
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(certificate))
        with OtlpExporter(receiver.url) as exporter:
            assert exporter.send([stored()]) == len(receiver.spans) == 1
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])
    with (
        grpc_collector(lambda _: b"", credentials=credentials) as (url, requests),
        OtlpExporter(url, protocol="grpc") as exporter,
    ):
        assert exporter.send([stored()]) == len(requests) == 1


def test_tracestate_is_on_every_span(receiver):
    state = State(traceparent=f"00-{'ab' * 16}-{'cd' * 8}-01", tracestate="acme=1,other=2")
    with OtlpExporter(receiver.url) as exporter, subscribe(exporter):
        with state.step("run"):
            with state.step("sent before the root"):
                pass
            exporter.flush(60)
            with state.step("sent with the root"):
                pass
        exporter.flush(60)
        exporter.send(runs_of(state))
    assert [span.trace_state for span in receiver.spans] == ["acme=1,other=2"] * 6
