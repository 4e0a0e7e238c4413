"""The forms that OpenTelemetry's own tools write, and its log records."""

import gzip
import io
import json

import pytest
import zstandard
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import ConsoleLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from graphagent_trace import load
from otlp_messages import console, framed, log_record, message, otlp_logs, pairs, protobuf
from trace_files import Span, otlp, otlp_span, table, time_ns

SPANS = [
    Span("agent", None, 0, 100, {"ratio": 0.5, "empty": "", "no": False, "zero": 0}),
    Span("chat", "agent", 10, 40, {"gen_ai.usage.input_tokens": 40, "snake_case": '"trace_id": 1'}),
    Span("café", "agent", 50, 90),
]
LINES = [otlp(*SPANS[1:]), otlp_logs(log_record("chat", 20, "asking")), otlp(SPANS[0])]
METRICS = MetricsData(
    resource_metrics=[
        {
            "scope_metrics": [
                {"metrics": [{"name": "sixteen.letters.", "sum": {"data_points": [{}]}}]}
            ]
        }
    ]
).SerializeToString()


def snake_case(line):
    return MessageToJson(message(line), preserving_proto_field_name=True)


FORMS = {
    "snake case": lambda: "".join(map(snake_case, LINES)),
    "framed protobuf": lambda: framed(*map(protobuf, LINES), METRICS, b""),
    "framed zstd protobuf": lambda: framed(*(zstandard.compress(protobuf(x)) for x in LINES)),
    "framed zstd JSON": lambda: framed(*(zstandard.compress(x.encode()) for x in LINES)),
    "zstd frames": lambda: b"".join(zstandard.compress(x.encode()) for x in LINES),
    "zstd of framed": lambda: zstandard.compress(framed(*map(protobuf, LINES))),
    "gzip of framed": lambda: gzip.compress(framed(*map(protobuf, LINES))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_run_that_otlp_json_does(read, form):
    [expected] = read("".join(LINES))
    assert (len(expected.steps), len(expected.logs)) == (3, 1)
    assert read(FORMS[form](), "saved") == [expected]


def test_bare_protobuf_of_spans_and_of_logs(read, tmp_path):
    folder = tmp_path / "bodies"
    folder.mkdir()
    (folder / "spans.pb").write_bytes(protobuf(LINES[0]) + protobuf(LINES[2]))
    (folder / "logs.binpb").write_bytes(protobuf(LINES[1]))
    assert list(load(folder)) == read("".join(LINES))


def test_protobuf_values_are_those_of_json(read):
    values = [
        {"arrayValue": {"values": [{"doubleValue": "NaN"}, {}, {"bytesValue": "AAE="}]}},
        {"kvlistValue": {"values": pairs({"a": -(2**63)})}},
    ]
    span = otlp_span(SPANS[0]) | {
        "kind": 3,
        "status": {"code": 2, "message": "no route"},
        "attributes": [{"key": f"k{i}", "value": value} for i, value in enumerate(values)],
        "events": [{"name": "retrying", "attributes": pairs({"try": 2})}],
    }
    [run] = read(protobuf(otlp(span)))
    assert run.root.attributes["k0"] == ["nan", None, "AAE="]
    assert [run] == read(otlp(span))


def test_console_output_among_all_else_that_a_program_prints(read):
    out, resource = io.StringIO(), Resource({"service.name": "shop", "service.version": "2"})
    traces, logs = TracerProvider(resource=resource), LoggerProvider(resource)
    traces.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
    logs.add_log_record_processor(SimpleLogRecordProcessor(ConsoleLogRecordExporter(out=out)))
    start = traces.get_tracer("test").start_as_current_span
    print("Starting {", file=out)
    with start("agent") as agent:
        with pytest.raises(KeyError), start("chat", attributes={"loss": float("nan")}):
            logs.get_logger("test").emit(body="asking", severity_text="INFO")
            print('{"answer": 42}\nThinking...', end="", file=out)
            raise KeyError("order")
        agent.add_event("done", {"turns": 1})
    [run] = read(out.getvalue(), "app.log")
    assert run.trace_id == f"{agent.get_span_context().trace_id:032x}"
    assert (run.tags, run.notes) == ({"service.version": "2"}, ())
    assert abs(run.root.end_ns - agent.end_time) < 2000
    chat = run.steps[1]
    assert (chat.service, chat.parent, chat.error["type"]) == ("shop", 0, "KeyError")
    assert chat.attributes == {"loss": "nan", "span.kind": "internal"}
    assert [(log.text, log.parent, log.attributes) for log in run.logs] == [
        ("asking", 1, {"severity": "INFO"}),
        ("done", 0, {"turns": 1}),
    ]


@pytest.mark.parametrize("indent", [None, 4])
def test_console_spans_on_lines_or_in_an_array(read, indent):
    printed = [json.loads(console(span)) for span in SPANS]
    [run] = read("".join(json.dumps(span, indent=indent) + "\n" for span in printed))
    assert [(step.node, step.start_ns) for step in run.steps] == [
        (span.name, time_ns(span.start)) for span in SPANS
    ]
    assert read(json.dumps(printed, indent=indent)) == [run]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace('"status"', 'Thinking...\n"status"'),
        lambda text: text[:-40],
        lambda text: text[20:],
    ],
)
def test_a_console_span_that_is_not_whole_is_named(read, damage):
    with pytest.raises(ValueError, match=r"trace\.json:\d+: a printed span is not whole"):
        read(damage(console(SPANS[1])) + console(SPANS[0]))


@pytest.mark.parametrize("written", [rb"a\ud83d", rb"\uDE00\ud83d", "a😀".encode()[:-1]])
def test_half_an_emoji_is_named_and_in_a_folder_costs_only_its_line(tmp_path, written):
    cut = otlp(Span("chat", "agent", 0, 1, {"said": "HALF"})).encode().replace(b"HALF", written)
    (tmp_path / "spans.jsonl").write_bytes(cut + otlp(SPANS[0]).encode())
    with pytest.raises(ValueError, match=r"spans.jsonl:1: .*half of a character"):
        list(load(tmp_path / "spans.jsonl"))
    with pytest.warns(UserWarning, match="half of a character"):
        assert [run.name for run in load(tmp_path)] == ["agent"]


@pytest.mark.parametrize("error_ns", [-400, 900])
def test_a_copy_with_times_in_microseconds_is_the_same_span(tmp_path, error_ns):
    exact = otlp_span(SPANS[0]) | {"startTimeUnixNano": str(time_ns(0) + error_ns)}
    (tmp_path / "exact.json").write_text(otlp(exact))
    (tmp_path / "printed.json").write_text(console(SPANS[0]))
    [run] = load(tmp_path)
    assert [step.start_ns for step in run.steps] == [time_ns(0) + error_ns]


def test_half_an_emoji_in_protobuf(read):
    body = protobuf(otlp(Span("chat", None, 0, 1, {"said": "aHALF", "other": "☕"})))
    with pytest.raises(ValueError, match="has text that is not UTF-8"):
        read(body.replace(b"HALF", "b😀".encode()[:-1]))


def test_log_records_join_their_span_in_another_file_and_the_rest_are_counted(tmp_path):
    (tmp_path / "spans.csv").write_text(table(*SPANS), "utf-8")
    named = {"eventName": "cache.miss", "body": {"kvlistValue": {"values": pairs({"key": "k"})}}}
    records = [
        log_record("café", 60) | named,
        log_record("chat", 20, "slow", severityNumber=14, attributes=pairs({"try": 2})),
        log_record("agent", 0, "no time", timeUnixNano="-1"),
        log_record("gone", 30, "its span is in no file"),
        log_record(None, 30, "made outside any span"),
    ]
    (tmp_path / "logs.json").write_text(otlp_logs(*records) + otlp_logs(records[1]))
    with pytest.warns(UserWarning, match="log records left out.*: 2$"):
        [run] = load(tmp_path)
    assert [(log.time_ns, log.text, log.parent, log.attributes) for log in run.logs] == [
        (time_ns(0), "no time", 0, {}),
        (time_ns(20), "slow", 1, {"try": 2, "severity": "WARN"}),
        (time_ns(60), "cache.miss", 2, {"key": "k"}),
    ]


def test_braces_in_a_text_are_not_taken_for_empty_objects(read):
    [run] = read(otlp(Span("chat", None, 0, 1, {"code": "{}," * 200_000})))
    assert run.root.attributes["code"] == "{}," * 200_000


REFUSED = {
    ": the JSON is mostly empty objects": otlp(*[{}] * 200_000),
    ": the protobuf message is mostly empty parts": protobuf(LINES[0]) + b"\n\0" * 200_000,
    ": the protobuf message is malformed, cut short, or": protobuf(LINES[0])[:-3],
    r": at byte \d+: the last \d+ bytes are no whole message": FORMS["framed protobuf"]()[:-9],
    ": protobuf with no span and no log record, so not a journal, OTLP": METRICS,
    r": damaged zstd data \(it is cut short": zstandard.compress(LINES[0].encode())[:-1],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_and_the_cause(read, cause):
    with pytest.raises(ValueError, match=rf"^\S*trace\.json{cause}"):
        read(REFUSED[cause])


@pytest.mark.real
def test_the_limit_holds_after_zstd(read):
    bomb = zstandard.compress(b"{" + b" " * 2**24) * 1000
    with pytest.raises(ValueError, match="holds more than 512 MiB"):
        read(framed(bomb))
