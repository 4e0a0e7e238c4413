"""Providers' own clients, and libraries that mock HTTP, against servers on loopback."""

import asyncio
import json
from contextlib import contextmanager

import pytest

from agent_environments import trace_program
from graphagent import State
from graphagent_trace import instrument, load, messages, runs_of, stats
from graphagent_trace._content.apis import read_request, write_reply
from http_server import ANSWER, CHAT, QUESTION, SSE, Canned, Server, encoded, event
from scripted_model import ScriptedModel

pytestmark = pytest.mark.real


@contextmanager
def expecting_calls(count, text="Smørrebrød."):
    state = State(content=True)
    with instrument(), state.step("ask"):
        yield
    [run] = runs_of(state)
    assert [(s.operation, s.status) for s in run.steps[1:]] == [("chat", "OK")] * count
    assert (stats([run]).input_tokens, stats([run]).output_tokens) == (20 * count, 5 * count)
    assert {messages(step)[-1]["parts"][0]["content"] for step in run.steps[1:]} == {text}


async def listed(stream):
    return [item async for item in await stream]


def test_google_genai():
    genai = pytest.importorskip("google.genai")

    def reply(text, **more):
        return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **more}]}

    usage = {"usageMetadata": {"promptTokenCount": 20, "candidatesTokenCount": 5}}
    whole = Canned(encoded(reply("Smørrebrød.", finishReason="STOP") | usage))
    events = [event(reply("Smørre")), event(reply("brød.", finishReason="STOP") | usage)]
    asked = {"model": "gemini-2.5-flash", "contents": "Lunch?"}

    async def ask(models):
        await models.generate_content(**asked)
        await listed(models.generate_content_stream(**asked))
        await client.aio.aclose()

    with Server(*[whole, Canned(events, headers=SSE)] * 2) as server, expecting_calls(4):
        client = genai.Client(api_key="-", vertexai=False, http_options={"base_url": server.url})
        assert client.models.generate_content(**asked).text == "Smørrebrød."
        assert len(list(client.models.generate_content_stream(**asked))) == 2
        asyncio.run(ask(client.aio.models))


def test_ollama():
    ollama = pytest.importorskip("ollama")

    def line(text, **more):
        said = {"role": "assistant", "content": text}
        return encoded({"model": "m", "message": said, "done": bool(more), **more}) + b"\n"

    last = {"done_reason": "stop", "prompt_eval_count": 20, "eval_count": 5}
    replies = Canned(line("Smørrebrød.", **last)), Canned([line("Smørre"), line("brød.", **last)])

    async def ask(client):
        await client.chat(**QUESTION)
        await listed(client.chat(**QUESTION, stream=True))

    with Server(*replies * 2) as server, expecting_calls(4):
        assert ollama.Client(server.url).chat(**QUESTION).message.content == "Smørrebrød."
        assert len(list(ollama.Client(server.url).chat(**QUESTION, stream=True))) == 2
        asyncio.run(ask(ollama.AsyncClient(server.url)))


def test_boto3():
    said = [{"role": "user", "content": [{"text": "Lunch?"}]}]
    answer = {
        "output": {"message": {"role": "assistant", "content": [{"text": "Smørrebrød."}]}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 20, "outputTokens": 5, "totalTokens": 25},
    }
    claude = {"type": "message", "role": "assistant", "stop_reason": "end_turn"} | {
        "content": [{"type": "text", "text": "Smørrebrød."}],
        "usage": {"input_tokens": 20, "output_tokens": 5},
    }
    # botocore checks the frames that we write here.
    streamed = read_request("POST", "/model/m/converse-stream", encoded({"messages": said}))
    content_type, frames = write_reply(streamed, answer)
    replies = Canned(encoded(answer)), Canned(frames, headers={"content-type": content_type})
    with Server(*replies, Canned(encoded(claude))) as server, expecting_calls(3):
        session = pytest.importorskip("boto3").Session("key", "secret", region_name="us-east-1")
        client = session.client("bedrock-runtime", endpoint_url=server.url)
        assert client.converse(modelId="us.nova:0", messages=said)["stopReason"] == "end_turn"
        assert len(list(client.converse_stream(modelId="m", messages=said)["stream"])) == len(
            frames
        )
        body = {"anthropic_version": "1", "max_tokens": 9, "messages": QUESTION["messages"]}
        reply = client.invoke_model(modelId="anthropic.claude", body=encoded(body))
        assert json.load(reply["body"]) == claude


def test_bedrock_counts_an_embeddings_tokens_in_a_header():
    reply = Canned(b'{"embeddings": [[0.5]]}', headers={"X-Amzn-Bedrock-Input-Token-Count": "8"})
    state = State()
    with Server(reply) as server, instrument(), state.step("ask"):
        session = pytest.importorskip("boto3").Session("key", "secret", region_name="us-east-1")
        client = session.client("bedrock-runtime", endpoint_url=server.url)
        client.invoke_model(modelId="cohere.embed-v4:0", body='{"texts": ["a"]}')["body"].read()
    total = stats(runs_of(state))
    assert (total.input_tokens, total.unreported_models) == (8, ())


def test_respx():
    httpx = pytest.importorskip("httpx")
    with Server() as server, expecting_calls(1), pytest.importorskip("respx").mock() as mock:
        route = mock.post(server.url + CHAT, json=QUESTION).respond(json=ANSWER)
        response = httpx.post(server.url + CHAT, json=QUESTION)
        assert (response.json(), route.call_count, server.received) == (ANSWER, 1, [])
        assert response.elapsed.total_seconds() > 0


@pytest.mark.parametrize("library", ["httpx", "requests", "aiohttp"])
def test_vcrpy_records_and_plays_back(library, tmp_path):
    client, vcr = pytest.importorskip(library), pytest.importorskip("vcr")

    async def with_aiohttp(url):
        async with client.ClientSession() as session, session.post(url, json=QUESTION) as reply:
            return await reply.json()

    def ask(url):
        with vcr.use_cassette(str(tmp_path / "cassette.yaml")):
            if library == "aiohttp":
                return asyncio.run(with_aiohttp(url))
            return client.post(url, json=QUESTION).json()

    # It takes the place of the part of aiohttp that we watch.
    with Server() as server, instrument() if library == "aiohttp" else expecting_calls(2):
        assert [ask(server.url + CHAT), ask(server.url + CHAT)] == [ANSWER] * 2
    assert len(server.received) == 1


OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
PROGRAMS = {
    "litellm": """
import litellm
async def ask_async(**asked):
    await litellm.acompletion(**asked)
    [chunk async for chunk in await litellm.acompletion(**asked, **STREAM)]
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
for model, base in (("openai/m", "OPENAI_BASE_URL"), ("anthropic/m", "ANTHROPIC_BASE_URL")):
    asked = {"model": model, "api_base": os.environ[base]}
    asked["messages"] = [{"role": "user", "content": "Hi"}]
    litellm.completion(**asked)
    list(litellm.completion(**asked, **STREAM))
    asyncio.run(ask_async(**asked))
""",
    "dspy": """
import dspy
dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
lm = dspy.LM("openai/m", api_base=os.environ["OPENAI_BASE_URL"], api_key="-", cache=False)
lm("Hi")
asyncio.run(lm.acall("Hi"))
async def ask_for_a_stream():
    [piece async for piece in dspy.streamify(lambda: dspy.Prediction(said=lm("Hi")))()]
asyncio.run(ask_for_a_stream())
""",
}


@pytest.mark.parametrize("library", PROGRAMS)
def test_libraries_with_transports_of_their_own(library, tools, tmp_path):
    (tmp_path / "app.py").write_text("import asyncio, os" + PROGRAMS[library])
    with ScriptedModel() as model:
        env = model.env | OFFLINE
        done = trace_program(tools, library, tmp_path / "app.py", cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    runs = list(load(tmp_path / ".graphagent"))
    assert [[(s.node, s.status) for s in run.steps[1:]] for run in runs] == [
        [("chat m", "OK")]
    ] * len(model.requests)
    assert any(request.get("stream") for request in model.requests)
    assert stats(runs).input_tokens == 20 * len(model.requests) > 0
