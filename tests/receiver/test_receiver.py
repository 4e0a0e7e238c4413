"""The receiver, over real HTTP on loopback: what it answers, and what `load` then gives."""

import asyncio
import gzip
import json
import os
import shutil
import subprocess
import sys
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from random import Random

import pytest
import requests
import zstandard
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from starlette.applications import Starlette

from graphagent import State, subscribe
from graphagent_cli._server.receiver.routes import receiver_routes
from graphagent_exporters import Journal, OtlpExporter
from graphagent_trace import load, runs_of, to_otlp_json
from otlp_messages import log_record, mangled, otlp_logs, protobuf
from support import ROOT
from trace_files import TRACE, Span, check_shape, otlp, otlp_span

pytestmark = pytest.mark.real

PROTOBUF, JSON = "application/x-protobuf", "application/json"
SPANS = [
    Span("agent", None, 0, 100, {"session.id": "s-1"}),
    Span("chat", "agent", 10, 40, {"gen_ai.usage.input_tokens": 40, "ratio": 0.5}),
    Span("tool", "agent", 50, 90, {"cached": False, "note": ""}),
]
LOGS = otlp_logs(log_record("chat", 20, "asking", severityNumber=9))
COMPRESS = {
    "": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstandard.compress,
}


def post(address, body, kind=JSON, encoding="", signal="traces"):
    body = body.encode() if isinstance(body, str) else body
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Content-Type": kind, "Content-Encoding": encoding}
        return session.post(f"{address}/v1/{signal}", body, headers=headers)


def one_trace(number, padding=0):
    spans = otlp(Span("job", None, number, number + 1, {"padding": "x" * padding}))
    return spans.replace(TRACE, f"{number + 1:032x}")


@contextmanager
def receiver_process(folder, *args, **options):
    """Gives the address and the process of a real `graphagent ui`."""
    argv = [sys.executable, "-m", "graphagent_cli", "ui", "--port", "0", *map(str, (folder, *args))]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process.stdout.readline().split()[-1], process
        finally:
            process.kill()


@contextmanager
def receiving(folder, *args):
    with receiver_process(folder, *args) as (address, _):
        yield address


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("receiver") / "runs"
    with receiving(folder) as address:
        yield address, folder


@pytest.fixture
def folder(server):
    shutil.rmtree(server[1], ignore_errors=True)
    server[1].mkdir()
    return server[1]


@pytest.fixture
def address(server, folder):
    return server[0]


@pytest.fixture
def expected(tmp_path):
    """The same spans and logs, read from a file."""
    (tmp_path / "spans.jsonl").write_text(otlp(*SPANS) + LOGS)
    [run] = load(tmp_path / "spans.jsonl")
    assert (len(run.steps), len(run.logs)) == (3, 1)
    return run


@pytest.mark.parametrize("encoding", COMPRESS)
@pytest.mark.parametrize("kind", [PROTOBUF, JSON])
def test_every_encoding_gives_the_run_that_a_file_does(address, folder, expected, kind, encoding):
    for signal, text in (("logs", LOGS), ("traces", otlp(*SPANS))):
        body = COMPRESS[encoding](protobuf(text) if kind == PROTOBUF else text.encode())
        answer = post(address, body, f"{kind}; charset=utf-8", encoding, signal)
        assert (answer.status_code, answer.headers["Content-Type"]) == (200, kind)
        assert answer.content == (b"" if kind == PROTOBUF else b"{}")
    assert list(load(folder)) == [expected]
    [file] = folder.glob("[!.]*")
    assert file.stat().st_mode & 0o777 == 0o600


def test_spans_may_come_in_any_order_twice_and_across_a_restart(address, folder, expected):
    post(address, otlp(SPANS[2]))
    [early] = load(folder)
    assert (early.id, early.partial) == (expected.id, True)
    post(address, LOGS, signal="logs")
    with receiving(folder) as restarted:
        for text in (otlp(SPANS[0]), otlp(*SPANS[1:])):
            post(restarted, text)
        post(restarted, LOGS, signal="logs")
    [run] = load(folder)
    assert (run.steps, run.logs, run.partial) == (expected.steps, expected.logs, False)


def test_requests_at_once_are_all_kept(address, folder):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: post(address, one_trace(n, 9000)), range(24)))
    assert {answer.status_code for answer in answers} == {200}
    assert len({run.trace_id for run in load(folder)}) == 24


def check_agent(folder, service):
    [run] = load(folder)
    _, chat = run.steps
    assert (run.name, run.tags["session.id"], run.partial) == ("agent", "s-1", False)
    assert (chat.parent, chat.service, chat.attributes["input_tokens"]) == (0, service, 40)
    assert (chat.status, chat.error["message"]) == ("ERR", "too long")
    assert [(log.text, log.parent) for log in run.logs] == [("asking", 1)]
    return chat


@pytest.mark.parametrize("compression", Compression)
def test_the_python_sdk(address, folder, compression):
    resource = Resource({"service.name": "shop"})
    traces, logs = TracerProvider(resource=resource), LoggerProvider(resource)
    spans = OTLPSpanExporter(f"{address}/v1/traces", compression=compression)
    records = OTLPLogExporter(f"{address}/v1/logs", compression=compression)
    traces.add_span_processor(SimpleSpanProcessor(spans))
    logs.add_log_record_processor(SimpleLogRecordProcessor(records))
    start = traces.get_tracer("test").start_as_current_span
    with (
        start("agent", attributes={"session.id": "s-1"}),
        pytest.raises(ValueError, match="too long"),
        start("chat", attributes={"gen_ai.usage.input_tokens": 40}),
    ):
        logs.get_logger("test").emit(body="asking")
        raise ValueError("too long")
    traces.shutdown()
    logs.shutdown()
    assert check_agent(folder, "shop").error["type"] == "ValueError"


@pytest.mark.real
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("encoding", ["json", "proto"])
def test_the_node_sdk(address, folder, tools, encoding, compression):
    script = Path(__file__).with_name("export.cjs")
    environment = os.environ | {"NODE_PATH": str(tools / "node-sdk/node_modules")}
    subprocess.run(["node", script, address, encoding, compression], env=environment, check=True)
    chat = check_agent(folder, "node-shop")
    assert chat.error["type"] == "RangeError"
    assert chat.attributes["cut"].rstrip("\ufffd?") == "soon "


def record(*observers):
    state = State(trace_id="ticket 7", tags={"version": 2})
    with subscribe(observers[0]), subscribe(observers[1]), state.step("agent"):
        with state.step("chat") as chat:
            state.annotate(model="small", input_tokens=12, shape={"rows": [1, 2]})
            state.log("found ☕", {"hits": 2})
        with pytest.raises(KeyError), state.step("tool", after=[chat.id]):
            raise KeyError("order")
    return runs_of(state)


def test_our_own_export_gives_the_runs_that_a_journal_does(address, folder, tmp_path, monkeypatch):
    monkeypatch.delenv("OTEL_SERVICE_NAME", raising=False)
    with Journal(tmp_path) as journal, OtlpExporter(address) as exporter:
        runs = record(journal, exporter)
    assert list(load(folder)) == list(load(tmp_path)) == runs


@pytest.mark.real
def test_a_program_run_with_otlp_appears_as_in_its_journal(address, folder, tmp_path, cli):
    program = (
        "from graphagent import State\nwith (s := State()).step('a'), s.step('b'): s.log('hi')"
    )
    (tmp_path / "app.py").write_text(program)
    done = cli("run", "--otlp", address, "app.py")
    assert done.returncode == 0, done.stderr
    [run] = load(folder)
    assert ([run], len(run.steps)) == (list(load(tmp_path / ".graphagent")), 2)


@pytest.mark.real
def test_a_run_that_was_also_journalled_counts_once(address, folder, cli):
    runs = []
    for _ in range(6):
        with Journal(folder) as journal, OtlpExporter(address) as exporter:
            runs += record(journal, exporter)
    post(address, otlp(*SPANS))
    assert len(list(load(folder))) == 7
    assert sum(len(list(load(folder, shard=(index, 3)))) for index in range(3)) == 7
    assert json.loads(cli("stats", folder, "--json").stdout)["runs"] == 7


APP_WITH_AN_EXPORTER = """
import sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{sys.argv[1]}/v1/traces")))
trace.set_tracer_provider(provider)
start = trace.get_tracer("app").start_as_current_span
with start("agent"), start("chat", attributes={"gen_ai.usage.input_tokens": 40}):
    pass
"""


@pytest.mark.real
@pytest.mark.parametrize("export_too", [False, True])
def test_a_journalled_app_that_exports_its_own_spans_counts_once(
    address, folder, tmp_path, cli, export_too
):
    (tmp_path / "app.py").write_text(APP_WITH_AN_EXPORTER)
    options = ["--otlp", address] if export_too else []
    done = cli("run", "--journal", folder, *options, "app.py", address)
    assert done.returncode == 0, done.stderr
    assert [len(run.steps) for run in load(*folder.glob("received-*"))] == [2]
    assert [len(run.steps) for run in load(folder)] == [2]
    found = json.loads(cli("stats", folder, "--json").stdout)
    assert (found["runs"], found["input_tokens"]) == (1, 40)


@pytest.mark.real
def test_commands_follow_a_trace_as_it_arrives(address, folder, cli):
    def counted():
        found = json.loads(cli("stats", folder, "--json").stdout)
        return found["runs"], found["steps"], found["input_tokens"]

    post(address, otlp(SPANS[2]))
    assert counted() == (1, 1, 0)
    post(address, otlp(*SPANS))
    post(address, LOGS, signal="logs")
    assert counted() == (1, 3, 40)
    assert "asking" in cli("show", folder, "--trace-id", TRACE).stdout


@pytest.mark.real
def test_what_was_answered_survives_a_kill(tmp_path):
    answered = []
    with receiver_process(tmp_path) as (address, process), ThreadPoolExecutor(4) as pool:

        def send(number):
            if post(address, one_trace(number, 20_000)).status_code == 200:
                answered.append(f"{number + 1:032x}")

        sending = [pool.submit(send, number) for number in range(60)]
        sending[20].result()
        process.kill()
    assert f"{21:032x}" in answered
    assert set(answered) <= {run.trace_id for run in load(tmp_path)}


def test_a_line_that_a_kill_cut_short_costs_nothing_else(address, folder):
    post(address, one_trace(0))
    [file] = folder.glob("[!.]*")
    file.write_bytes(file.read_bytes() + file.read_bytes().splitlines()[1][:80])
    post(address, one_trace(1))
    assert len(list(load(folder))) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="changes another process's limits")
@pytest.mark.real
def test_a_full_disk_gets_503_and_keeps_nothing_of_that_request(tmp_path):
    import resource

    with receiver_process(tmp_path, stderr=subprocess.PIPE) as (address, process):
        assert post(address, one_trace(0)).status_code == 200
        room = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2000, room[1]))
        both = f"[{one_trace(1)}, {one_trace(2, 5000)}]"
        for _ in range(2):
            answer = post(address, both)
            assert (answer.status_code, answer.headers["Retry-After"]) == (503, "2")
            assert "cannot store" in answer.json()["message"]
        assert (len(list(load(tmp_path))), len(list(tmp_path.glob("[!.]*")))) == (1, 1)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, room)
        assert post(address, both).status_code == 200
        process.kill()
        assert process.stderr.read().count("cannot be stored") == 1
    assert [run.notes for run in load(tmp_path)] == [(), (), ()]


def with_fields(**fields):
    return otlp(otlp_span(SPANS[0]) | fields)


REFUSED = {
    "JSON is malformed": (400, "{oops}"),
    "truncated": (400, otlp(*SPANS)[:90]),
    "Expected `array | null`": (400, '{"resourceSpans": 7}'),
    "has no start time": (400, with_fields(startTimeUnixNano="0")),
    "do not have 32 and 16 hex digits": (400, with_fields(traceId="ticket 7")),
    "malformed, cut short": (400, protobuf(otlp(*SPANS))[:-9], PROTOBUF),
    "mostly empty parts": (400, b"\x0a\x00" * 200_000, PROTOBUF),
    "damaged gzip data": (400, gzip.compress(b"{}")[:-3], JSON, "gzip"),
    "damaged deflate data": (400, zlib.compress(b"{}")[:-3], JSON, "deflate"),
    "damaged zstd data": (400, zstandard.compress(b"{}")[:-1], JSON, "zstd"),
    "may hold 64 MiB": (413, gzip.compress(b" " * 2**20) * 65, JSON, "gzip"),
    "Content-Type must be": (415, otlp(*SPANS), "text/plain"),
    "must be application/x-protobuf": (415, otlp(*SPANS), ""),
    "Content-Encoding must be": (415, otlp(*SPANS), JSON, "br"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause_and_stores_nothing(address, folder, cause):
    status, *request = REFUSED[cause]
    answer = post(address, *request)
    is_protobuf = PROTOBUF in request
    said = Status.FromString(answer.content).message if is_protobuf else answer.json()["message"]
    assert (answer.status_code, cause in said) == (status, True), said
    assert list(folder.glob("[!.]*")) == []


def test_a_body_past_the_limit_is_refused_before_it_is_sent(address):
    connection = HTTPConnection(address.removeprefix("http://"))
    headers = {"Content-Type": JSON, "Content-Length": str(64 * 2**20 + 1)}
    connection.request("POST", "/v1/traces", headers=headers)
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.real
def test_a_body_of_no_stated_length_has_the_same_limit(address):
    assert post(address, (b" " * 2**20 for _ in range(65))).status_code == 413


def test_an_empty_request_succeeds(address, folder):
    assert post(address, "{}").status_code == post(address, b"", PROTOBUF).status_code == 200
    assert list(folder.glob("[!.]*")) == []


def test_what_cannot_be_kept_is_counted_in_the_answer(address, folder):
    damaged = Span("ours", "agent", 1, 2, {"graphagent.run": "r", "graphagent.id": "seven"})
    answer = post(address, otlp(*SPANS, otlp_span(SPANS[1]) | {"spanId": ""}, damaged))
    assert answer.json() == {
        "partialSuccess": {"rejectedSpans": "2", "errorMessage": "the span 'chat' has no span id"}
    }
    logs = otlp_logs(log_record(None, 1, "started"), log_record("tool", 60, "found"))
    answer = post(address, protobuf(logs), PROTOBUF, signal="logs")
    assert (
        ExportLogsServiceResponse.FromString(answer.content).partial_success.rejected_log_records
        == 1
    )
    [run] = load(folder)
    assert (len(run.steps), [log.text for log in run.logs]) == (3, ["found"])


def test_max_bytes_removes_the_oldest_received_files_and_no_others(tmp_path):
    (tmp_path / "mine.json").write_text(one_trace(999, 70_000))
    with receiving(tmp_path, "--max-bytes", 2**16) as address:
        for number in range(40):
            assert post(address, one_trace(number, 3000)).status_code == 200
            assert sum(path.stat().st_size for path in tmp_path.glob("received-*")) <= 2**16
        assert post(address, one_trace(50, 2**16)).status_code == 413
    *kept, mine = sorted(int(run.trace_id, 16) - 1 for run in load(tmp_path))
    assert (kept, mine) == (list(range(40 - len(kept), 40)), 999)
    assert len(kept) >= 16


def test_rotation_by_another_program_loses_nothing(address, folder):
    post(address, one_trace(0))
    [file] = folder.glob("[!.]*")
    Path(f"{file}.1.gz").write_bytes(gzip.compress(file.read_bytes()))
    file.write_bytes(b"")
    post(address, one_trace(1))
    assert len(list(load(folder))) == 2


def test_a_damaged_line_costs_only_itself(address, folder):
    for number in range(4):
        post(address, one_trace(number))
    [file] = folder.glob("[!.]*")
    header, first, second, third, fourth = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(header + first + b"#" + second + third[:60] + b"\n" + fourth)
    with pytest.warns(UserWarning, match=f"{file.name}: skipped a damaged part") as warned:
        assert [int(run.trace_id, 16) for run in load(folder)] == [1, 4]
    assert len(warned) == 2
    with pytest.raises(ValueError, match=file.name):
        list(load(file))


def test_files_of_version_2_keep_links():
    [run] = load(ROOT / "tests/samples/received-v2.jsonl")
    assert [(step.node, step.after, step.via) for step in run.steps[2:]] == [("b", (1,), "link")]


def test_files_of_version_1_open_and_a_later_version_is_named(tmp_path, expected):
    sample = ROOT / "tests/samples/received-v1.jsonl"
    assert list(load(sample)) == [expected]
    (tmp_path / "later.jsonl").write_text(sample.read_text().replace('"version":1', '"version":9'))
    with pytest.raises(ValueError, match="version 9 of received spans is unknown; upgrade"):
        list(load(tmp_path / "later.jsonl"))


@pytest.mark.parametrize("kind", [PROTOBUF, JSON])
def test_any_body_is_refused_or_reads_back_soundly(address, folder, kind):
    state = State(trace_id="ticket 7")
    with state.step("agent"), state.step("chat"):
        state.annotate(shape={"rows": [1, 2]})
    samples = [("traces", otlp(*SPANS)), ("traces", to_otlp_json(state)), ("logs", LOGS)]
    statuses = set()
    for seed in range(int(os.environ.get("GRAPHAGENT_FUZZ_ROUNDS", 60))):
        signal, text = samples[seed % 3]
        body = mangled(protobuf(text) if kind == PROTOBUF else text.encode(), Random(seed))
        statuses.add(post(address, body, kind, signal=signal).status_code)
    assert statuses == {200, 400}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "log records left out")
        runs = list(load(folder))
    assert runs
    for run in runs:
        check_shape(run)


def test_credentials_and_what_redact_hides_are_never_stored(tmp_path):
    (tmp_path / "privacy_rules.py").write_text(
        "import re\ndef hide(text): return re.sub(r'[0-9a-f]{16}', '[card]', text)"
    )
    state, card = State(tags={"card": "4111111111111111"}), 4111111111111111
    with state.step("pay"):
        state.annotate(url="https://example.com/?api_key=PLACE", input_tokens=5)
        state.capture(input={"card": card, "note": "PLACE"})
    sent = to_otlp_json(state).replace("[secret]", "hunter2").replace("PLACE", "password=hunter2")
    options = "--redact", "privacy_rules:hide"
    with receiver_process(tmp_path / "runs", *options, cwd=tmp_path) as (address, _):
        assert post(address, sent).status_code == 200
    [file] = tmp_path.glob("runs/*.jsonl")
    assert "hunter2" not in file.read_text() and str(card) not in file.read_text()
    [run] = load(tmp_path / "runs")
    assert (run.id, run.tags) == (runs_of(state)[0].id, {"card": "[card]"})
    assert run.root.input == {"card": "[card]", "note": "password=[secret]"}


async def test_stalled_senders_share_a_bound_and_run_out_of_time(tmp_path, monkeypatch):
    import httpx

    app = Starlette(routes=receiver_routes(tmp_path))
    stalled = asyncio.Queue()

    async def send(body, *, stalls=False):
        async def parts():
            yield body
            if stalls:
                stalled.put_nowait(None)
                await asyncio.Event().wait()

        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            headers = {"Content-Type": JSON}
            answer = await client.post(
                "http://localhost/v1/traces", content=parts(), headers=headers
            )
            return answer.status_code

    large = b"{}" + b" " * 60_000_000
    senders = [asyncio.create_task(send(large, stalls=True)) for _ in range(2)]
    for _ in senders:
        await stalled.get()
    assert (await send(large), await send(one_trace(1).encode())) == (503, 200)
    for sender in senders:
        sender.cancel()
    await asyncio.wait(senders)
    assert await send(large) == 200
    monkeypatch.setattr("graphagent_cli._server.receiver.bodies.BODY_SECONDS", 0)
    assert await send(b"{", stalls=True) == 503
