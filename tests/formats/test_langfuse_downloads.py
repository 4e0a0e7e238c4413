"""The JSON that Langfuse's page downloads, and JSON that only looks like a trace."""

import json

import pytest

from graphagent_trace import conversations, load, stats
from queried_runs import graphagent
from trace_files import Span, otlp


@pytest.mark.parametrize(
    ("name", "tokens", "cost"),
    [
        ("openai-agents-2025-09-30", (140, 44), 0.000632),
        ("google-adk-2025-08-28", (67, 9), 1.03e-5),
    ],
)
def test_real_downloads_give_their_steps_usage_and_conversation(public_traces, name, tokens, cost):
    [run] = load(path := public_traces.parent / "langfuse" / f"{name}.trace.json")
    totals = stats([run])
    assert (len(run.steps), run.partial) == (5, False)
    assert [step.operation for step in run.steps[2:]] == ["chat", "tool", "chat"]
    assert (totals.input_tokens, totals.output_tokens) == tokens
    assert totals.cost_usd == pytest.approx(cost)
    assert [message["role"] for message in conversations(run)[-1]][-2:] == ["tool", "assistant"]
    assert "in no message" not in graphagent("show", path)


def test_a_trace_of_the_older_sdks_is_the_root_of_its_observations(read):
    def at(second):
        return f"2026-03-01T09:00:0{second}.000Z"

    score = {"name": "helpful", "timestamp": at(9), "value": 0, "dataType": "BOOLEAN"}
    trace = {"id": "t-1", "name": "ask", "timestamp": at(0), "userId": "u1", "scores": [score]}
    chat = {"id": "a", "type": "GENERATION", "model": "gpt-4o", "startTime": at(1)} | {
        "endTime": at(2),
        "input": [{"role": "user", "content": "Hi"}],
        "output": "Hello",
        "usageDetails": {"input": 6, "input_cached_tokens": 4, "output": 2, "total": 12},
    }
    event = {"id": "b", "type": "EVENT", "name": "save", "startTime": at(3), "metadata": [1]}
    failed = event | {"level": "ERROR", "statusMessage": "disk full"}
    [run] = read(json.dumps({"trace": trace, "observations": [chat, failed]}, indent=2))
    assert (run.name, run.root.duration, run.partial) == ("ask", 3, False)
    assert (run.tags, run.scores) == ({"user.id": "u1"}, {"helpful": False})
    assert (stats([run]).input_tokens, stats([run]).cache_read_tokens) == (10, 4)
    assert run.steps[2].error["message"] == "disk full"


def observation(name, second, **fields):
    times = {"startTime": f"2026-03-01T09:00:0{second}Z", "endTime": "2026-03-01T09:00:09Z"}
    return (
        {"id": name, "name": name, "traceId": "t-1", "parentObservationId": None} | times | fields
    )


@pytest.mark.parametrize("source", ["the newer page", "the API"])
def test_a_download_with_no_trace_key_is_read(read, source):
    about = {"userId": "u1", "tags": ["beta"]}
    chat = observation("chat", 1, type="GENERATION", parentObservationId="agent", model="gpt-4o")
    chat["completionStartTime"] = "2026-03-01T09:00:01.250Z"
    given = {"name": "tone", "timestamp": "2026-03-01T10:00:00Z", "observationId": "chat"}
    scores = [
        given | {"dataType": "CATEGORICAL", "stringValue": "kind"},
        given | {"dataType": "CORRECTION", "name": "output", "stringValue": "A better answer"},
    ]
    if source == "the API":
        trace = {"id": "t-1", "timestamp": "2026-03-01T09:00:00Z", **about}
        download = trace | {"observations": [chat, observation("agent", 0)]}
    else:
        download = {"observations": [chat | about, observation("agent", 0)]}
    [run] = read(json.dumps(download | {"scores": scores}))
    assert (run.trace_id, [step.node for step in run.steps]) == ("t-1", ["agent", "chat"])
    assert (run.tags, run.scores) == ({"beta": True, "user.id": "u1"}, {"tone": "kind"})
    assert [log.parent for log in run.logs] == [1]
    assert stats([run]).first_token_seconds == 0.25


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"data": [], "spanID": 1}, {"data": [], "spanID": 1}),
        (json.dumps(json.dumps({"user_name": "Zoë"})), {"user_name": "Zoë"}),
    ],
)
def test_a_traces_input_is_its_roots_whatever_it_holds(read, written, meant):
    trace = {"id": "t-1", "timestamp": "2026-03-01T09:00:00Z", "input": written}
    [run] = read(json.dumps({"trace": trace, "observations": [observation("agent", 0)]}))
    assert run.root.input == meant


@pytest.mark.parametrize("form", ['{{"data": {}}}', '{{"data": [{}]}}'])
def test_otlp_under_a_data_key_is_read(read, form):
    spans = otlp(Span("agent", None, 0, 9))
    assert read(form.format(spans)) == read(spans)


@pytest.mark.parametrize(
    "other",
    [
        *({"data": {"a": 1}}, {"observations": []}, {"trace": {}}, [1], {"batches": [1, 2]}),
        *({"page": {"data": []}}, {"trace": {"x": 1}, "observations": [1]}),
    ],
)
def test_other_json_gets_the_line_that_says_what_is_read(read, other):
    with pytest.raises(ValueError, match=r"so not a journal, OTLP .*a Langfuse trace"):
        read(json.dumps(other))
