"""Real exchanges with providers, through a watched client and an in-process mock transport."""

import base64
import gzip
import json
import random

import pytest
from msgspec.structs import replace

from graphagent import State
from graphagent_trace import instrument, messages, runs_of, stats

pytestmark = pytest.mark.real


def cut(data, dice):
    """Chunks of any size, which may end inside a character."""
    at, most = 0, dice.choice([7, 100, 5000]) + len(data) // 500
    while at < len(data):
        size = dice.randint(1, most)
        yield data[at : at + size]
        at += size


def recorded(httpx2, exchange, dice):
    reply = exchange.get("reply_base64")
    reply = exchange["reply"].encode() if reply is None else base64.b64decode(reply)
    headers = {"content-type": exchange["content_type"]}
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(exchange["status"], headers=headers, content=cut(reply, dice))
    )
    state = State(content=True)
    with state.step("ask"), httpx2.Client(transport=transport) as client:
        assert client.post(exchange["url"], json=exchange["request"]).content == reply
    [run] = runs_of(state)
    _, call = run.steps
    if exchange["status"] >= 400:
        return None if call.failed else call
    totals, said = stats([run]), messages(call)[len(messages(replace(call, output=None))) :]
    parts = [part for message in said[:1] for part in message["parts"]]
    has_usage = "gen_ai.usage.input_tokens" in call.attributes
    return {
        "input_tokens": totals.input_tokens if has_usage else None,
        "output_tokens": totals.output_tokens if has_usage else None,
        "tool_calls": [part["name"] for part in parts if part["type"] == "tool_call"],
        "text": "".join(part["content"] for part in parts if part["type"] == "text"),
    }


def test_each_exchange_gives_its_true_tokens_tool_calls_and_text(public_traces):
    httpx2, dice = pytest.importorskip("httpx2"), random.Random(0)
    with gzip.open(public_traces.parent / "exchanges" / "exchanges.jsonl.gz") as lines:
        exchanges = list(map(json.loads, lines))
    with instrument():
        found = [recorded(httpx2, exchange, dice) for exchange in exchanges]
    assert len(found) == 442
    pairs = zip(exchanges, found, strict=True)
    assert [
        (each["source"], ours, each["truth"]) for each, ours in pairs if ours != each["truth"]
    ] == []
