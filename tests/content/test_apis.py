import json
from contextlib import suppress
from random import Random

import pytest

from exchanges import (
    ANTHROPIC,
    BEDROCK,
    GEMINI,
    OLLAMA,
    OPENAI,
    RESPONSES,
    asked,
    asked_for_a_stream,
    call,
    claude_says,
    completion,
    events,
    real_exchanges,
)
from graphagent_trace import conversations, load, messages, stats, to_examples, to_otlp_json
from graphagent_trace._content.apis import read_reply, read_request, write_reply
from said_runs import model, recorded, user

HELLO = {"model": "m", "messages": [user("Hello")]}
STREAM = HELLO | {"stream": True}
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers"


def said_in(step):
    """The text and the tool calls' names of a step's answer."""
    parts = messages(step)[-1]["parts"]
    text = "".join(part["content"] for part in parts if part["type"] == "text")
    return text, [part["name"] for part in parts if part["type"] == "tool_call"]


def test_real_exchanges_give_their_tokens_tool_calls_and_text(public_traces):
    checked = 0
    for exchange, request, data in real_exchanges(public_traces):
        reply, truth = read_reply(request, data), exchange["truth"]
        checked += 1
        if truth is None:
            assert reply.error["message"], exchange["source"]
            continue
        run = recorded((request.attributes | reply.attributes, request.body, reply.body))
        counts = [
            reply.attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output")
        ]
        assert counts == [truth["input_tokens"], truth["output_tokens"]], exchange["source"]
        assert [each["name"] for each in reply.tool_calls] == truth["tool_calls"]
        if truth["text"] or truth["tool_calls"]:
            assert said_in(run.steps[1]) == (truth["text"], truth["tool_calls"]), exchange["source"]
    assert checked == 442


def test_a_real_reply_says_the_same_when_it_is_streamed_anew(public_traces):
    for exchange, request, data in real_exchanges(public_traces):
        reply = read_reply(request, data)
        if reply.finished:
            again = asked_for_a_stream(exchange)
            streamed = read_reply(again, b"".join(write_reply(again, reply.body)[1]))
            assert streamed.attributes == reply.attributes, exchange["source"]
            assert streamed.tool_calls == reply.tool_calls, exchange["source"]
            assert streamed == reply or not request.streamed, exchange["source"]


def test_a_real_stream_that_is_cut_anywhere_gives_the_start_of_its_text(public_traces):
    random = Random(0)
    for exchange, request, data in real_exchanges(public_traces):
        if not (request.streamed and exchange["truth"] and exchange["truth"]["text"]):
            continue
        for end in random.sample(range(len(data) // 2), 4):
            if reply := read_reply(request, data[:end]):
                assert not reply.finished, exchange["source"]
                run = recorded((request.attributes | reply.attributes, "q", reply.body))
                if len(messages(run.steps[1])) > 1:
                    assert exchange["truth"]["text"].startswith(said_in(run.steps[1])[0])


ODD = (None, True, -1, 1e999, 2**70, "", "text", [], [None], [[]], {}, {"type": []}, [{"type": 1}])


def spoiled(value, random, chance):
    if random.random() < chance:
        return random.choice(ODD)
    if isinstance(value, dict):
        return {key: spoiled(item, random, chance) for key, item in value.items()}
    if isinstance(value, list):
        return [spoiled(item, random, chance) for item in value]
    return value


@pytest.mark.filterwarnings("ignore")
def test_nothing_raises_on_spoiled_exchanges(public_traces, seed=0):
    random, read = Random(seed), 0
    for exchange, request, data in random.sample(real_exchanges(public_traces), 150):
        chance = random.choice((0.01, 0.05, 0.2))
        body = read_reply(request, data).body
        stream = b"".join(write_reply(asked_for_a_stream(exchange), body)[1])
        lines = (line[5:] for line in stream.splitlines() if line.startswith(b"data: {"))
        at = random.randrange(len(data))
        odd = asked(exchange["url"], spoiled(request.body, random, chance)) or request
        assert all(isinstance(name, str) for name in odd.tool_names)
        assert all("parts" in message for message in odd.messages)
        for broken in (
            json.dumps(spoiled(body, random, chance)).encode(),
            events(*(spoiled(json.loads(line), random, chance) for line in lines)),
            data[:at] + random.randbytes(3) + data[at + 2 :],
        ):
            if reply := read_reply(odd, broken):
                read += 1
                assert all(isinstance(each["name"], str) for each in reply.tool_calls)
                run = recorded((odd.attributes | reply.attributes, odd.body, reply.body))
                list(to_examples([run], "openai-chat"))
                with suppress(ValueError):
                    write_reply(asked_for_a_stream(exchange), reply.body)
    assert read > 150


@pytest.mark.parametrize(
    ("url", "body", "api", "named", "provider"),
    [
        (
            "https://a.openai.azure.com/openai/deployments/ours/chat/completions?api-version=1",
            {"messages": [user("q")]},
            *("openai.chat", "ours", "azure.ai.openai"),
        ),
        (
            f"{VERTEX}/anthropic/models/claude-opus-4@20250514:streamRawPredict",
            {"anthropic_version": "v", "messages": [user("q")]},
            *("anthropic.messages", "claude-opus-4@20250514", "gcp.vertex_ai"),
        ),
        (
            f"{VERTEX}/mistralai/models/large:rawPredict",
            HELLO,
            "openai.chat",
            "large",
            "gcp.vertex_ai",
        ),
        (
            f"{BEDROCK}/us.anthropic.claude-v1%3A0/invoke",
            {"anthropic_version": "v", "messages": [user("q")]},
            *("anthropic.messages", "us.anthropic.claude-v1:0", "aws.bedrock"),
        ),
        (
            f"{BEDROCK}/amazon.nova-pro/invoke",
            {"messages": [user([{"text": "q"}])]},
            *("bedrock.converse", "amazon.nova-pro", "aws.bedrock"),
        ),
        (f"{OLLAMA}/generate", {"model": "m", "prompt": "q"}, "ollama.generate", "m", "ollama"),
        ("http://localhost:11434/v1/chat/completions", HELLO, "openai.chat", "m", "ollama"),
        (
            "http://gpu/v1/completions",
            {"model": "m", "prompt": "q"},
            "openai.completions",
            "m",
            "openai",
        ),
        (
            "http://gpu/v1/embeddings",
            {"model": "m", "input": "q"},
            "openai.embeddings",
            "m",
            "openai",
        ),
    ],
)
def test_a_call_is_known_by_its_path_and_body(url, body, api, named, provider):
    request = asked(url, body)
    assert (request.api.name, request.model) == (api, named)
    assert request.attributes["gen_ai.provider.name"] == provider
    assert read_request("GET", url, json.dumps(body)) is None


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("https://mail.test/v3/messages", {"messages": [{"to": "a@b.test"}], "model": "m"}),
        ("https://app.test/api/chat", {"messages": [user("q")]}),
        ("https://forms.test/responses", {"input": "yes"}),
        (f"{ANTHROPIC}/count_tokens", HELLO),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", HELLO | {"anthropic_version": "v"}),
        (f"{GEMINI}:countTokens", {"contents": []}),
        (OPENAI, [HELLO]),
        ("http://[bad/chat/completions", HELLO),
    ],
)
def test_other_requests_are_no_calls(url, body):
    assert asked(url, body) is None


def deltas(*pieces):
    choices = [{"delta": piece} for piece in pieces] + [{"delta": {}, "finish_reason": "stop"}]
    return events(*({"choices": [choice]} for choice in choices))


@pytest.mark.parametrize("indexes", [(0, 1), (0, 0), (None, None)])
def test_streamed_tool_calls_stay_apart_however_they_are_numbered(indexes):
    pieces = [
        {"tool_calls": [{"index": index, **piece}]}
        for index, name in zip(indexes, "ab", strict=True)
        for piece in (
            {"id": name, "function": {"name": name, "arguments": '{"n":'}},
            {"function": {"arguments": f'"{name}"}}'}},
        )
    ]
    reply = read_reply(asked(OPENAI, STREAM), deltas(*pieces))
    assert [(each["id"], each["name"], each["arguments"]) for each in reply.tool_calls] == [
        (name, name, f'{{"n":"{name}"}}') for name in "ab"
    ]


@pytest.mark.parametrize(
    "pieces",
    [
        [{"message": model(s), "delta": model(s[-1])} for s in ("a", "ab", "abc")],
        [{"delta": model(s), "message": model("")} for s in "abc"],
        [*({"delta": model(s)} for s in "abc"), {"message": model("abc")}],
        [{"message": model(s)} for s in "abc"],
    ],
)
def test_a_message_in_a_stream_is_neither_doubled_nor_lost(pieces):
    reply = read_reply(asked(OPENAI, STREAM), events(*({"choices": [each]} for each in pieces)))
    assert reply.body["choices"][0]["message"]["content"] == "abc"


ENDED = {"choices": [{"delta": model("a"), "finish_reason": "stop"}]}
METRICS = {"inputTokenCount": 2, "cacheReadInputTokenCount": 7, "outputTokenCount": 3}


@pytest.mark.parametrize(
    ("url", "reply"),
    [
        (OPENAI, ENDED | {"timings": {"cache_n": 7, "prompt_n": 2, "predicted_n": 3}}),
        (
            f"{BEDROCK}/m/invoke-with-response-stream",
            ENDED | {"amazon-bedrock-invocationMetrics": METRICS},
        ),
        (
            f"{OLLAMA}/chat",
            {"done": True, "prompt_eval_count": 9, "prompt_eval_cached_count": 7, "eval_count": 3},
        ),
    ],
)
def test_tokens_are_found_outside_usage(url, reply):
    found = read_reply(asked(url, STREAM), events(reply)).attributes
    sides = ("input", "cache_read.input", "output")
    assert [found[f"gen_ai.usage.{side}_tokens"] for side in sides] == [9, 7, 3]


def test_mistrals_thinking_and_text_are_put_together():
    def thinks(text):
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}

    stream = deltas(
        {"content": ""}, thinks("H"), thinks("m."), {"content": "Y"}, {"content": "es."}
    )
    assert messages(recorded(call(OPENAI, STREAM, stream)).steps[1])[-1]["parts"] == [
        {"type": "reasoning", "content": "Hm."},
        {"type": "text", "content": "Yes."},
    ]


@pytest.mark.parametrize(
    "respell",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"data: ", b": ping\nid: 1\ndata:"),
        lambda data: data.replace(b'"choices":', b'"choices":\ndata: '),
        lambda data: data.rstrip(),
    ],
)
def test_each_spelling_of_server_sent_events_reads_alike(respell):
    request, data = asked(OPENAI, STREAM), deltas({"content": "a\u2028"}, {"content": "b"})
    assert read_reply(request, respell(data)) == read_reply(request, data)


def test_an_emoji_that_two_events_share_is_whole():
    reply = read_reply(asked(OPENAI, STREAM), deltas({"content": "\ud83d"}, {"content": "\ude00"}))
    assert reply.body["choices"][0]["message"]["content"] == "😀"


def test_geminis_array_and_ollamas_lines_are_streams_too():
    pieces = [
        {"candidates": [{"content": {"role": "model", "parts": [{"text": t}]}}]} for t in "ab"
    ]
    pieces[1]["candidates"][0]["finishReason"] = "STOP"
    gemini = call(f"{GEMINI}:streamGenerateContent", {"contents": []}, json.dumps(pieces).encode())
    lines = [{"message": model(text), "done": False} for text in "ab"]
    lines.append({"message": model(""), "done": True, "prompt_eval_count": 7, "eval_count": 2})
    ollama = call(f"{OLLAMA}/chat", HELLO, "\n".join(map(json.dumps, lines)).encode())
    run = recorded(gemini, ollama)
    assert [said_in(step) for step in run.steps[1:]] == [("ab", [])] * 2
    assert (stats([run]).input_tokens, stats([run]).output_tokens) == (7, 2)


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (ANTHROPIC, claude_says("Half", reason=None)),
        (f"{BEDROCK}/m/invoke-with-response-stream", claude_says("Half", reason=None)),
        (f"{BEDROCK}/m/converse-stream", {"output": {"message": model([{"text": "Half"}])}}),
        (OPENAI, completion(model("Half"), reason=None)),
        (
            RESPONSES,
            {"status": "in_progress", "output": [model([{"type": "output_text", "text": "Half"}])]},
        ),
    ],
)
def test_an_error_in_the_midst_of_a_stream_keeps_what_came_before(url, body):
    error = {"type": "overloaded", "message": "Try later."}
    request = asked(url, STREAM | {"anthropic_version": "v", "input": "q"})
    reply = read_reply(request, b"".join(write_reply(request, body | {"error": error})[1]))
    assert (reply.error, reply.finished) == (error, False)
    run = recorded((request.attributes | reply.attributes, request.body, reply.body))
    assert said_in(run.steps[1]) == ("Half", [])
    assert messages(run.steps[1])[-1]["finish_reason"] == "error"


def test_spans_have_the_conventions_messages_and_read_back_in_the_providers_shape(tmp_path):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    run = recorded(call(ANTHROPIC, HELLO, claude_says(thought, "Hi.")))
    (tmp_path / "spans.json").write_text(document := to_otlp_json(run))
    assert "gen_ai.input.messages" in document
    assert "gen_ai.output.messages" in document
    [again] = load(tmp_path / "spans.json")
    assert again.steps == run.steps


def test_arguments_that_vertex_streams_value_by_value_are_put_together():
    values = [
        {"jsonPath": "$.cities[0]", "stringValue": "Os", "willContinue": True},
        {"jsonPath": "$.cities[0]", "stringValue": "lo"},
        {"jsonPath": "$.when['in days']", "numberValue": 0},
    ]
    pieces = [{"name": "find"}, *({"partialArgs": [value]} for value in values)]
    pieces = [*(piece | {"willContinue": True} for piece in pieces), {}, {"name": "track"}]
    stream = events(
        *({"candidates": [{"content": {"parts": [{"functionCall": p}]}}]} for p in pieces)
    )
    reply = read_reply(asked(f"{GEMINI}:streamGenerateContent", {"contents": []}), stream)
    assert [(each["name"], each.get("arguments")) for each in reply.tool_calls] == [
        ("find", {"cities": ["Oslo"], "when": {"in days": 0}}),
        ("track", None),
    ]


def test_a_document_for_bedrock_is_kept_as_its_size():
    document = {"document": {"format": "docx", "name": "d", "source": {"bytes": "QUJD" * 100}}}
    step = call(f"{BEDROCK}/m/converse", {"messages": [user([document])]}, {"output": {}})
    [run_step] = recorded(step).steps[1:]
    assert "QUJD" not in str(run_step.input)
    assert messages(run_step)[0]["parts"][0]["size"] == 300


def test_geminis_chunks_that_are_sent_back_one_by_one_are_one_turn():
    def says(text, role="model"):
        return {"role": role, "parts": [{"text": text}]}

    def turn(contents, text):
        body = {"contents": contents, "systemInstruction": says("Be brief.", "user")}
        return call(f"{GEMINI}:generateContent", body, {"candidates": [{"content": says(text)}]})

    first = [says("q", "user")]
    run = recorded(turn(first, "One two."), turn([*first, says("One "), says("two."), *first], "b"))
    [found] = conversations(run)
    assert [(each["role"], each["parts"][0]["content"]) for each in found[:3]] == [
        *(("system", "Be brief."), ("user", "q"), ("assistant", "One two."))
    ]
