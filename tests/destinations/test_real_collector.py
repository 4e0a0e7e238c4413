"""Through rotel, a real OTLP collector, over both protocols."""

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from collectors import rotel, wait_until
from graphagent import Flow, Node, State, subscribe
from graphagent_exporters import Journal, OtlpExporter
from graphagent_trace import to_spans
from support import free_port, node, run_python

pytestmark = [pytest.mark.real, pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])]


@pytest.fixture
def url(receiver, protocol):
    with rotel(receiver) as urls:
        yield urls[protocol]


async def test_spans_arrive_whole(receiver, url, protocol):
    async def chat(state):
        state.log("asked", {"words": 3})
        state.annotate(model="m", input_tokens=5)
        return True

    state = State(tags={"version": "1"})
    nodes = [Node("chat", chat), node("bad", ValueError("no"), retries=1), node("join")]
    async with OtlpExporter(url, protocol=protocol) as exporter:
        await Flow(nodes, observers=[exporter]).run("(chat & bad) >> join", state)
    wait_until(lambda: len(receiver.spans) == 5)

    expected = encode_spans(to_spans(state)).resource_spans[0].scope_spans[0].spans
    assert sorted(receiver.spans, key=lambda span: span.start_time_unix_nano) == list(expected)


def test_a_run_larger_than_any_request_arrives(receiver, url, protocol):
    state = State(max_trace=0)
    with OtlpExporter(url, protocol=protocol) as exporter, subscribe(exporter), state.step("run"):
        for _ in range(30):
            with state.step("heavy"):
                state.annotate({str(key): "x" * 4000 for key in range(100)})
    assert exporter.stats.sent == 31
    wait_until(lambda: len(receiver.spans) == 31)


def test_what_was_queued_arrives_once_the_collector_is_back(
    receiver, protocol, record, monkeypatch, caplog
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2")
    ports = {"grpc": free_port(), "http/protobuf": free_port()}
    with rotel(receiver, ports) as urls:
        exporter = OtlpExporter(urls[protocol], protocol=protocol)
        record(exporter, "before")
        wait_until(lambda: receiver.spans)
    record(exporter, "during", 3)
    wait_until(lambda: "trying again" in caplog.text)
    with rotel(receiver, ports):
        assert exporter.flush(60) and exporter.close()
        wait_until(lambda: len({span.span_id for span in receiver.spans}) == 4)


def test_send_takes_the_protocol(receiver, url, protocol, tmp_path, record, cli):
    with Journal(tmp_path / ".graphagent") as journal:
        record(journal, "run", 3)
    assert cli("send", "--otlp", url, "--protocol", protocol).returncode == 0
    wait_until(lambda: len(receiver.spans) == 3)


@pytest.mark.parametrize("used_before", [False, True])
def test_forked_workers_send_their_own(receiver, url, protocol, script, used_before):
    path = script(f"""
        import multiprocessing
        exporter = OtlpExporter(sys.argv[1])
        if {used_before}:
            record(exporter, "early")
            assert exporter.flush()
        for _ in range(3):
            worker = multiprocessing.get_context("fork").Process(
                target=record, args=(exporter, "child")
            )
            worker.start()
            worker.join()
            assert worker.exitcode == 0
        record(exporter, "parent")
    """)
    done = run_python(path, url, env={"OTEL_EXPORTER_OTLP_PROTOCOL": protocol})
    assert done.returncode == 0 and "OtlpExporter" not in done.stderr, done.stderr
    wait_until(lambda: len(receiver.spans) == 4 + used_before)
