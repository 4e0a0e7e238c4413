"""In a folder, damage costs only the damaged part, and a warning names it."""

import gzip
import json
import os
import re
from random import Random

import pytest
import zstandard

from graphagent_trace import load
from otlp_messages import console, framed, protobuf
from trace_files import HEADER, Span, jaeger, journal_line, journal_run, otlp, otlp_span, table

A, B, C = Span("a", None, 0, 100), Span("b", "a", 10, 40), Span("c", "a", 50, 90)
NOISE = Span("b", "a", 10, 40, {"noise": Random(0).randbytes(200_000).hex()})


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


DAMAGED = {
    r":2: .*JSON is malformed": otlp(A) + "{oops}\n" + otlp(C),
    r":1: .*JSON is malformed": otlp(B)[70:] + otlp(A) + otlp(C),
    r":\d\d: .*JSON is malformed": jaeger(A) + jaeger(B).replace("[", "(", 2) + jaeger(C),
    r":1: .*'b' has no span id": otlp(A, otlp_span(B) | {"spanId": ""}, C),
    r":2: .*Expected `int": otlp(A) + otlp(otlp_span(B) | {"endTimeUnixNano": []}) + otlp(C),
    r": .*damaged graphagent attributes": otlp(
        A, B._replace(attributes={"graphagent.run": "r", "graphagent.id": "seven"}), C
    ),
    r":3: .*the row has 8 fields": table(A, B, C).replace(",b,", ",b,c,"),
    r":3: .*not UTF-8": table(A, B, C).replace(",b,", ",é,").encode("latin-1"),
    r":\d+: .*not whole": console(A) + console(B)[:150] + console(C),
    r": .*at byte \d+: the protobuf message is malformed": framed(
        protobuf(otlp(A)), protobuf(otlp(B))[:-3], protobuf(otlp(C))
    ),
    r": .*no whole message": framed(protobuf(otlp(A, C)), protobuf(otlp(B)))[:-3],
    r": .*damaged gzip data": gzip.compress((otlp(A, C) + otlp(NOISE)).encode())[:-99],
    r": .*damaged zstd data": zstandard.compress((otlp(A, C) + otlp(NOISE)).encode())[:-99],
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_the_rest_of_a_damaged_file_is_read_unless_it_was_named(tmp_path, cause):
    save(tmp_path / "spans.json", DAMAGED[cause])
    with pytest.warns(UserWarning, match="skipped") as warned:
        [run] = load(tmp_path)
    assert [step.node for step in run.steps] == ["a", "c"]
    assert re.search(rf"spans\.json{cause}", str(warned[0].message))
    assert {warning.category.__name__ for warning in warned} == {"SkippedInputWarning"}
    with pytest.raises(ValueError, match=r"spans\.json"):
        list(load(tmp_path, tmp_path / "spans.json"))


def test_much_damage_gives_few_warnings_and_a_count(tmp_path):
    save(tmp_path / "spans.jsonl", (otlp(A) + "{oops}\n") * 100)
    with pytest.warns(UserWarning, match="skipped") as warned:
        assert len(list(load(tmp_path))) == 1
    assert len(warned) == 4
    assert str(warned[-1].message).endswith("more damaged parts: 97")


OTHER_TOOLS = {
    "zipkin.json": json.dumps([{"traceId": "ab", "id": "cd", "name": "get", "timestamp": 1}]),
    "observations.json": json.dumps({"data": [{"id": "1", "traceId": "2", "type": "GENERATION"}]}),
    "flat.jsonl": json.dumps({"context": {"trace_id": "ab", "span_id": "cd"}, "name": "llm"}),
    "frame.csv": "name,context.span_id,start_time\nllm,cd,2026-01-01\n",
    "prices.csv": "model,price\nsmall,1\n",
    "graph.pb": b"\x08\x07\x12\x07pytorch",
}


@pytest.mark.parametrize("name", OTHER_TOOLS)
def test_another_tools_export_gets_one_line_that_says_what_is_read(tmp_path, name):
    save(tmp_path / name, OTHER_TOOLS[name])
    save(tmp_path / "spans.json", otlp(A))
    said = rf"{name}.*so not a journal, OTLP \(JSON or protobuf\), Jaeger JSON, a Langfuse trace"
    with pytest.warns(UserWarning, match=said) as warned:
        assert len(list(load(tmp_path))) == 1
    assert len(warned) == 1
    with pytest.raises(ValueError, match=said):
        list(load(tmp_path / name))


@pytest.mark.posix
def test_a_pipe_in_a_folder_is_skipped(tmp_path):
    os.mkfifo(tmp_path / "pipe.jsonl")
    save(tmp_path / "spans.json", otlp(A))
    with pytest.warns(UserWarning, match=r"skipped .*pipe\.jsonl: not a regular file"):
        assert len(list(load(tmp_path))) == 1


@pytest.mark.posix
def test_a_file_that_cannot_be_opened_is_skipped(tmp_path):
    (tmp_path / "loop.json").symlink_to("loop.json")
    save(tmp_path / "spans.json", otlp(A))
    with pytest.warns(UserWarning, match=r"skipped .*loop\.json: Too many levels"):
        assert len(list(load(tmp_path))) == 1


@pytest.mark.parametrize(
    "endings", [(".10.gz", ".2.zst", ".1"), ("-20260101.gz", "-20260102.zst", "-20260103")]
)
def test_rotated_files_are_read_oldest_first(tmp_path, endings):
    for number, compress in enumerate([gzip.compress, zstandard.compress, bytes]):
        lines = HEADER + journal_line("long", number + 1) + journal_run(f"short{number}")
        save(tmp_path / f"app.jsonl{endings[number]}", compress(lines.encode()))
    save(tmp_path / "app.jsonl", HEADER + journal_line("long", 0, step_count=4))
    save(tmp_path / "app.jsonl.bak", HEADER + journal_run("copy"))
    assert [(run.id, run.partial) for run in load(tmp_path)] == [
        (run_id, False) for run_id in ("short0", "short1", "short2", "long")
    ]
