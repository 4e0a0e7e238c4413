"""The forms that files of spans come in, and the files that are refused."""

import base64
import gzip
import json

import pytest

from graphagent_trace import load
from trace_files import (
    CSV_HEADER,
    GUESSED,
    HEADER,
    TRACE,
    Span,
    hex_id,
    jaeger,
    jaeger_span,
    journal_run,
    otlp,
    otlp_span,
    table,
    time_ns,
)

SPANS = [Span("café", None, 0, 100), Span("b", "café", 10, 40), Span("c", "café", 50, 90)]
each_format = pytest.mark.parametrize("write", [otlp, jaeger, table])


@each_format
def test_every_format_gives_the_same_steps(read, write):
    [run] = read(write(*SPANS))
    assert (run.trace_id, run.partial, run.notes, run.failed) == (TRACE, False, (GUESSED,), False)
    assert [(s.node, s.parent, s.after, s.via, s.service) for s in run.steps] == [
        ("café", None, (), None, "shop"),
        ("b", 0, (), None, "shop"),
        ("c", 0, (1,), "inferred", "shop"),
    ]
    assert (run.steps[1].start_ns, run.steps[1].end_ns) == (time_ns(10), time_ns(40))


@pytest.mark.parametrize(
    "text", [otlp(*SPANS), jaeger(*SPANS), table(*SPANS), HEADER + journal_run("a")], ids="ojtr"
)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"\n\n{text}\n \n",
        lambda text: text.rstrip(),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["bom", "powershell", "crlf", "blank-lines", "no-last-newline", "gzip"],
)
def test_files_read_the_same_however_they_were_saved(read, text, save):
    assert read(save(text), "saved") == read(text) != []


@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: f"[{line}]",
        lambda line: f'{{"result": {line}}}',
        lambda line: f'{{"trace": {line}}}',
        lambda line: line.replace("resourceSpans", "batches"),
        lambda line: line.replace("scopeSpans", "instrumentationLibrarySpans"),
        lambda line: line.replace(TRACE, TRACE.upper()),
        lambda line: line.replace(TRACE, base64.b64encode(bytes.fromhex(TRACE)).decode()),
        lambda line: line.replace(f'"{time_ns(10)}"', str(time_ns(10))),
        lambda line: line.replace('"parentSpanId": ""', '"parentSpanId": "0000000000000000"'),
        lambda line: line.replace('"attributes": []', '"attributes": null, "new": {"a": 1}'),
        lambda line: '{"resourceMetrics": []}\n' + line,
    ],
)
def test_otlp_as_it_is_really_written(read, wrap):
    assert read(wrap(otlp(*SPANS))) == read(otlp(*SPANS))


def test_jaeger_as_it_is_really_written(read):
    [trace] = json.loads(jaeger(*SPANS))["data"]
    expected = read(jaeger(*SPANS))
    assert read(json.dumps(trace)) == read(json.dumps([trace])) == expected
    assert read(jaeger(*SPANS).replace(TRACE, TRACE.lstrip("0"))) == expected
    assert read(jaeger(SPANS[0]) + jaeger(*SPANS[1:])) == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: "Spans of Monday\n\n" + text,
        lambda text: text.replace("TraceID,SpanID", '"trace_id","Span ID"'),
        lambda text: text + ",,,,,,\n" + CSV_HEADER,
        lambda text: "".join(",".join(row.split(",")[::-1]) + "\n" for row in text.splitlines()),
    ],
)
def test_tables_as_they_are_really_saved(read, change):
    assert read(change(table(*SPANS)), "t.csv") == read(table(*SPANS))


def test_one_trace_over_lines_files_and_formats(tmp_path, read):
    folder = tmp_path / "traces"
    (folder / "deeper").mkdir(parents=True)
    (folder / "a.jsonl").write_text(otlp(SPANS[2]) + otlp(SPANS[0]), "utf-8")
    (folder / "deeper" / "b.json.gz").write_bytes(gzip.compress(jaeger(SPANS[1]).encode()))
    (folder / "LICENSE").write_text("Not a trace")
    (folder / "._a.jsonl").write_bytes(b"\0\5\26\7")
    (folder / "package.json").write_text('{"name": "shop"}')
    with pytest.warns(UserWarning, match=r"skipped .*package\.json") as warned:
        assert list(load(folder)) == read(otlp(*SPANS))
    assert len(warned) == 1


def test_otlp_values_errors_and_events(read):
    def pairs(**values):
        return [{"key": key.replace("_", "."), "value": value} for key, value in values.items()]

    def exception(kind):
        details = pairs(
            exception_type={"stringValue": kind}, exception_stacktrace={"stringValue": "line 3"}
        )
        return {"name": "exception", "timeUnixNano": time_ns(5), "attributes": details}

    span = otlp_span(SPANS[0]) | {
        "kind": "SPAN_KIND_CLIENT",
        "status": {"code": "STATUS_CODE_ERROR", "message": "no route"},
        "events": [exception("Survived"), exception("Fatal")],
        "attributes": pairs(
            big={"intValue": str(2**63 - 1)},
            nan={"doubleValue": "NaN"},
            no={"boolValue": False},
            items={"arrayValue": {"values": [{"doubleValue": 1}, {}]}},
            nested={"kvlistValue": {"values": pairs(a={"stringValue": ""})}},
        ),
    }
    [run] = read(otlp(span))
    assert run.root.attributes == {
        "big": 2**63 - 1,
        "nan": "nan",
        "no": False,
        "items": [1.0, None],
        "nested": {"a": ""},
        "span.kind": "client",
    }
    assert run.failed
    assert run.root.error == {"type": "Fatal", "message": "no route", "stack": "line 3"}
    assert [(log.text, log.attributes["exception.type"]) for log in run.logs] == [
        ("exception", "Survived")
    ]


def test_jaeger_values_errors_and_references(read):
    def reference(kind, name, trace=TRACE):
        return {"refType": kind, "traceID": trace, "spanID": hex_id(name)}

    b = jaeger_span(SPANS[1]) | {"references": [reference("FOLLOWS_FROM", "café")]}
    c = jaeger_span(SPANS[2]) | {
        "references": [
            reference("CHILD_OF", "b", trace="ff"),
            reference("FOLLOWS_FROM", "b"),
            reference("CHILD_OF", "café"),
        ],
        "tags": [
            {"key": "error", "type": "bool", "value": True},
            {"key": "otel.status_description", "type": "string", "value": "no route"},
            {"key": "big", "type": "int64", "value": str(2**63 - 1)},
        ],
        "logs": [{"timestamp": 7, "fields": [{"key": "event", "value": "retrying"}]}],
    }
    [run] = read(jaeger(SPANS[0], b, c))
    assert [step.parent for step in run.steps] == [None, 0, 0]
    assert run.steps[2].attributes == {
        "big": 2**63 - 1,
        "span.links": [f"ff-{hex_id('b')}", f"{TRACE}-{hex_id('b')}"],
    }
    assert (run.steps[2].status, run.steps[2].error["message"]) == ("ERR", "no route")
    assert [(log.time_ns, log.text, log.parent) for log in run.logs] == [(7000, "retrying", 2)]


def test_a_torn_last_line_of_spans_is_skipped(read):
    with pytest.warns(UserWarning, match=r"trace\.json:2: skipped a torn last line"):
        assert read(otlp(*SPANS) + otlp(*SPANS)[:50]) == read(otlp(*SPANS))


REFUSED = {
    r":1: expected a JSON object": b"\x89PNG\r\n\x1a\n" + bytes(range(256)),
    r":1: .*but found '// Monday": "// Monday\n" + jaeger(*SPANS),
    r": JSON with no .*not a journal": '{"name": "shop"}',
    r":2: JSON is malformed": otlp(*SPANS) + "{oops}\n" + otlp(*SPANS),
    r":\d\d: Input data was truncated": jaeger(*SPANS)[:500],
    r":1: .*UTF-8": otlp(*SPANS).encode("latin-1"),
    r":2: not UTF-8": table(*SPANS).encode("latin-1"),
    r":1: JSON is nested too deeply": "[" * 2_000_000,
    r":2: the span 'b' has no span id": otlp() + otlp(otlp_span(SPANS[1]) | {"spanId": ""}),
    r":1: the span 'b' has no trace id": otlp(otlp_span(SPANS[1]) | {"traceId": "0" * 32}),
    r":1: .*no start time": otlp(otlp_span(SPANS[1]) | {"startTimeUnixNano": None}),
    r":1: .*'b' has no start time": otlp(otlp_span(SPANS[1]) | {"startTimeUnixNano": "0"}),
    r":1: .*missing required field `startTime`": jaeger({"spanID": "1"}),
    r":1: Expected `int.*startTime": jaeger(jaeger_span(SPANS[0]) | {"startTime": "noon"}),
    r":1: its spans are in a wrapper": f'{{"hits": {jaeger(*SPANS)}}}',
    r":1: .*one column named PodName": table(*SPANS).replace("PodName", "Host"),
    r":3: .*a spreadsheet rounds": table(*SPANS).replace(str(time_ns(10)), "1.7E+18"),
    r":3: the row has 8 fields": table(*SPANS).replace(",b,", ",b,c,"),
    r":4: .*ends before it starts": table(*SPANS)[:-5],
    r": damaged gzip data": gzip.compress(otlp(*SPANS).encode())[:-20],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_and_the_cause(read, cause):
    with pytest.raises(ValueError, match=rf"^\S*trace\.json{cause}.*$"):
        read(REFUSED[cause])


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.json").open("wb") as sparse:
        sparse.write(otlp(*SPANS).encode())
        sparse.truncate(513 * 2**20)
    with pytest.raises(ValueError, match=r"big\.json: holds more than 512 MiB"):
        next(load(tmp_path / "big.json"))


@pytest.mark.real
def test_the_limit_holds_after_gunzip(read):
    bomb = gzip.compress(otlp(*SPANS).encode()) + gzip.compress(b" " * 2**20) * 4096
    with pytest.raises(ValueError, match=r"bomb\.json\.gz: holds more than 512 MiB"):
        read(bomb, "bomb.json.gz")


def test_a_missing_path_is_reported_before_any_run(tmp_path):
    (tmp_path / "a.jsonl").write_text(HEADER + journal_run("a"), "utf-8")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        next(load(tmp_path, tmp_path / "nowhere"))


@pytest.mark.posix
def test_spans_can_come_through_a_pipe(cli):
    listed = cli("list", "/dev/stdin", "--json", input=otlp(*SPANS), encoding="utf-8")
    assert TRACE in listed.stdout
