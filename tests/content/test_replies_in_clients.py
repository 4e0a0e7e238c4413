"""Each provider's own client reads a reply that we stream anew as it read the original."""

import io
import json
from types import SimpleNamespace

import pytest

from exchanges import (
    BEDROCK,
    OLLAMA,
    asked,
    asked_for_a_stream,
    claude_says,
    filled,
    real_exchanges,
)
from graphagent_trace._content.apis import read_reply, write_reply
from said_runs import model, user

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]

ASK = {"model": "m", "messages": [user("q")]}


class Answers:
    """An in-process transport that gives what it was last told to."""

    def __init__(self, library="httpx2"):
        self.httpx = pytest.importorskip(library)
        self.transport = self.httpx.MockTransport(self.answer)
        self.client = self.httpx.Client(transport=self.transport)

    def give(self, content_type, chunks):
        self.content_type, self.data = content_type, b"".join(chunks)

    def answer(self, request):
        return self.httpx.Response(
            200, headers={"content-type": self.content_type}, content=self.data
        )


def replies(public_traces, api):
    """Each whole reply, with its stream as we write it, and the provider's if there was one."""
    for exchange, request, data in real_exchanges(public_traces):
        if exchange["api"] == api and (reply := read_reply(request, data)).finished:
            yield reply.body, write_reply(asked_for_a_stream(exchange), reply.body)
            if request.streamed:
                yield reply.body, (exchange["content_type"], [data])


def test_openais_chat(public_traces):
    openai, answers = pytest.importorskip("openai"), Answers()
    client = openai.OpenAI(api_key="none", http_client=answers.client)
    for body, stream in replies(public_traces, "chat"):
        if body["choices"][0]["finish_reason"] in ("length", "content_filter"):
            continue  # for which the client's helper raises
        answers.give(*stream)
        with client.chat.completions.stream(**ASK) as events:
            got = events.get_final_completion().to_dict(warnings=False)
        keys = ("content", "tool_calls", "function_call", "reasoning", "reasoning_content")
        for key in keys:
            ours, theirs = (each["choices"][0]["message"].get(key) for each in (body, got))
            assert (filled(ours) or None) == (filled(theirs) or None)
        assert filled(got.get("usage")) == filled(body.get("usage"))


def test_openais_responses(public_traces):
    openai, answers = pytest.importorskip("openai"), Answers()
    client = openai.OpenAI(api_key="none", http_client=answers.client)
    for body, stream in replies(public_traces, "responses"):
        answers.give(*stream)
        with client.responses.stream(model="m", input="q") as events:
            seen = list(events)
        assert filled(seen[-1].response.to_dict(warnings=False)["output"]) == filled(body["output"])
        text = "".join(event.delta for event in seen if event.type == "response.output_text.delta")
        assert text == seen[-1].response.output_text


def test_anthropics_messages(public_traces):
    anthropic, answers = pytest.importorskip("anthropic"), Answers()
    client = anthropic.Anthropic(api_key="none", http_client=answers.client)
    for body, stream in replies(public_traces, "anthropic"):
        answers.give(*stream)
        with client.beta.messages.stream(max_tokens=1, **ASK) as events:
            got = events.get_final_message().to_dict(mode="json", warnings=False)
        assert filled(got) == filled(body)


def test_geminis_contents(public_traces):
    genai, answers = pytest.importorskip("google.genai"), Answers()
    models = (
        client := genai.Client(api_key="none", http_options={"httpx_client": answers.client})
    ).models
    for body, stream in replies(public_traces, "gemini"):
        answers.give("application/json", [json.dumps(body).encode()])
        whole = models.generate_content(model="m", contents="q")
        answers.give(*stream)
        chunks = list(models.generate_content_stream(model="m", contents="q"))
        assert "".join(chunk.text or "" for chunk in chunks) == (whole.text or "")
        calls = [call for chunk in chunks for call in chunk.function_calls or ()]
        assert calls == (whole.function_calls or [])
        assert chunks[-1].usage_metadata == whole.usage_metadata
    client.close()


@pytest.fixture
def bedrock():
    boto3, answers = pytest.importorskip("boto3"), Answers()
    from botocore.awsrequest import AWSResponse

    def answer(request, **_):
        raw = SimpleNamespace(stream=lambda: [answers.data], read=io.BytesIO(answers.data).read)
        return AWSResponse(request.url, 200, {"content-type": answers.content_type}, raw)

    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("bedrock-runtime", "us-east-1", **keys)
    client.meta.events.register("before-send", answer)
    return client, answers


def test_bedrocks_converse(public_traces, bedrock):
    client, answers = bedrock
    for body, stream in replies(public_traces, "converse"):
        answers.give(*stream)
        seen = list(client.converse_stream(modelId="m")["stream"])
        deltas = [
            each["contentBlockDelta"]["delta"] for each in seen if "contentBlockDelta" in each
        ]
        blocks = body["output"]["message"]["content"]
        assert "".join(d.get("text", "") for d in deltas) == "".join(
            b.get("text", "") for b in blocks
        )
        assert {"messageStop": {"stopReason": body["stopReason"]}} in seen
        assert seen[-1]["metadata"]["usage"]["totalTokens"] == body["usage"]["totalTokens"]


def test_claude_at_bedrocks_invoke_model(bedrock):
    client, answers = bedrock
    request = asked(f"{BEDROCK}/m/invoke-with-response-stream", ASK | {"anthropic_version": "v"})
    answers.give(*write_reply(request, claude_says("Hi.")))
    stream = client.invoke_model_with_response_stream(modelId="m", body="{}")["body"]
    seen = [json.loads(each["chunk"]["bytes"]) for each in stream]
    assert seen[2]["delta"] == {"type": "text_delta", "text": "Hi."}


def test_ollamas_chat():
    ollama, answers = pytest.importorskip("ollama"), Answers("httpx")
    said = model("Hi.") | {"tool_calls": [{"function": {"name": "find", "arguments": {"n": 1}}}]}
    body = {"model": "m", "message": said, "done": True, "done_reason": "stop", "eval_count": 2}
    request = asked(f"{OLLAMA}/chat", ASK)
    answers.give(*write_reply(request, body))
    first, last = ollama.Client(transport=answers.transport).chat(**ASK, stream=True)
    assert first.message.model_dump(exclude_none=True) == said
    assert (last.done, last.eval_count, last.message.content) == (True, 2, "")
    assert read_reply(request, answers.data).body == body
