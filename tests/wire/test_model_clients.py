"""The real openai and anthropic clients, against a scripted stand-in for their servers."""

import asyncio
import copy
import gc
import os
import socket
import threading
from contextlib import nullcontext

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from graphagent import State
from graphagent_trace import conversations, instrument, load, messages, runs_of, stats
from http_server import EVENTS, SAID, SSE, Canned, Server, encoded
from scripted_model import Reply, ScriptedModel

pytestmark = pytest.mark.real

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
QUESTION = [{"role": "user", "content": "planted question"}]


def ask_openai(model, said, stream):
    client = pytest.importorskip("openai").OpenAI(**model.openai)
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    reply = client.chat.completions.create(model="m", messages=said, tools=tools, **options)
    return list(reply)


def ask_responses(model, said, stream):
    client = pytest.importorskip("openai").OpenAI(**model.openai)
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    return list(client.responses.create(model="m", input=said, tools=tools, stream=stream))


def ask_anthropic(model, said, stream, **options):
    client = pytest.importorskip("anthropic").Anthropic(**model.anthropic, **options)
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    return list(
        client.messages.create(model="m", max_tokens=9, messages=said, tools=tools, stream=stream)
    )


def openai_at(server, **options):
    return pytest.importorskip("openai").OpenAI(base_url=f"{server.url}/v1", api_key="-", **options)


@pytest.fixture
def model():
    with ScriptedModel(Reply("Let me look.", [("weather", {"city": "Oslo"})])) as scripted:
        yield scripted


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ask", [ask_openai, ask_responses, ask_anthropic])
def test_a_call_appears_once_under_its_step_with_its_content(model, ask, stream):
    said = [{"role": ("user", "assistant")[n % 2], "content": f"turn {n}"} for n in range(501)]
    state, environment = State(content=True), dict(os.environ)
    with instrument(), state.step("answer"):
        ask(model, said, stream)
        assert os.environ == environment
    [run] = runs_of(state)
    _, call = run.steps
    assert (call.parent, call.operation, call.status) == (0, "chat", "OK")
    assert (stats([run]).input_tokens, stats([run]).output_tokens) == (20, 5)
    given = messages(call)
    assert [(m["role"], m["parts"][0]["content"]) for m in given[:501]] == [
        (m["role"], m["content"]) for m in said
    ]
    text, tool_call = (part for message in given[501:] for part in message["parts"])
    assert (text["content"], tool_call["arguments"]) == ("Let me look.", {"city": "Oslo"})
    assert call.input == model.requests[0]
    assert call.node == "chat m"
    assert not [head for head in model.heads if "traceparent" in str(head).lower()]


@pytest.mark.parametrize("stream", [False, True])
async def test_the_async_clients_calls_are_read_too(model, stream):
    openai = pytest.importorskip("openai").AsyncOpenAI(**model.openai)
    anthropic = pytest.importorskip("anthropic").AsyncAnthropic(**model.anthropic)
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    state = State(content=True)
    async with openai, anthropic:
        with instrument(), state.step("answer"):
            for create, asked in (
                (openai.chat.completions.create, {"messages": QUESTION, **usage}),
                (openai.responses.create, {"input": QUESTION}),
                (anthropic.messages.create, {"messages": QUESTION, "max_tokens": 9}),
            ):
                reply = await create(model="m", stream=stream, **asked)
                assert not stream or [event async for event in reply]
    [run] = runs_of(state)
    assert [(step.node, step.status) for step in run.steps[1:]] == [("chat m", "OK")] * 3
    assert (stats([run]).input_tokens, stats([run]).output_tokens) == (60, 15)
    assert {messages(s)[-1]["parts"][0]["content"] for s in run.steps[1:]} == {"Let me look."}


@pytest.mark.parametrize("ask", [ask_openai, ask_anthropic])
def test_iterators_reach_the_server_whole(model, ask):
    def said():
        yield {"role": "user", "content": iter([{"type": "text", "text": "hello"}])}

    ask(model, said(), False)
    with instrument(content=True) as tracing:
        ask(model, said(), False)
    assert model.requests[1] == model.requests[0]
    assert messages(runs_of(tracing.state)[0].steps[1])[0]["parts"][0]["content"] == "hello"


@pytest.mark.parametrize("ask", [ask_openai, ask_anthropic])
def test_a_failed_call_has_its_error(ask):
    with ScriptedModel(Reply("slow down", status=429)) as model, instrument() as tracing:  # noqa: SIM117
        with pytest.raises(Exception, match="slow down"):
            ask(model, QUESTION, False)
    [run] = runs_of(tracing.state)
    assert [(s.status, s.error["type"]) for s in run.steps] == [("ERR", "HTTP 429")] * 2
    assert "planted" not in repr(tracing.state.trace)


@pytest.mark.parametrize("app_first", [False, True])
@pytest.mark.parametrize(
    "module", ["opentelemetry.instrumentation.genai.openai", "openinference.instrumentation.openai"]
)
def test_the_apps_own_instrumentation_reports_as_without_us(model, module, app_first):
    theirs = pytest.importorskip(module).OpenAIInstrumentor()
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    theirs.instrument(tracer_provider=provider)
    ask_openai(model, QUESTION, False)
    if not app_first:
        theirs.uninstrument()
    with instrument(content=True) as tracing:
        if not app_first:
            theirs.instrument(tracer_provider=provider)
        ask_openai(model, QUESTION, False)
    theirs.uninstrument()
    untraced, traced = exporter.get_finished_spans()
    assert (traced.name, traced.parent) == (untraced.name, None)
    assert set(traced.attributes) == set(untraced.attributes)
    [run] = runs_of(tracing.state)
    assert ([s.node for s in run.steps[1:]], stats([run]).input_tokens) == (["chat m"], 20)


SCRIPT = """
import warnings
warnings.filterwarnings("error", ".*opentelemetry")
import openai
reply = openai.OpenAI().chat.completions.create(
    model="gpt-4o-mini", messages=[{"role": "user", "content": "planted, with sk-secret"}]
)
"""


def test_the_command_records_content_only_when_asked_and_redacted(cli, model, tmp_path):
    (tmp_path / "app.py").write_text(SCRIPT)
    (tmp_path / "scrub.py").write_text("def text(t): return t.replace('sk-secret', '[key]')")
    cli("run", "--journal", "plain", "app.py", env=model.env)
    cli("run", "--content", "--redact", "scrub:text", "app.py", env=model.env)
    [plain], [full] = load(tmp_path / "plain"), load(tmp_path / ".graphagent")
    assert plain.steps[1].operation == "chat"
    assert messages(full.steps[1])[0]["parts"][0]["content"] == "planted, with [key]"
    for folder, absent in (("plain", b"planted"), (".graphagent", b"sk-secret")):
        files = [path for path in (tmp_path / folder).rglob("*") if path.is_file()]
        assert not [path for path in files if absent in path.read_bytes()]


def test_a_prompt_is_what_the_client_sent(model):
    openai = pytest.importorskip("openai").OpenAI(**model.openai)
    anthropic = pytest.importorskip("anthropic").Anthropic(**model.anthropic)
    document = {"type": "document", "source": {"type": "text", "data": "the terms"}}
    failure = {"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": True}
    thought = {"role": "assistant", "content": "Yes.", "reasoning_content": "hmm"}
    tools = [{"type": "function", "function": {"name": "f", "strict": True}}]
    tools += [{"type": "custom", "custom": {"name": "sql"}}]
    state = State(content=True)
    with instrument(), state.step("answer"):
        said = [{"role": "user", "content": [failure, document]}]
        anthropic.messages.create(model="m", max_tokens=9, system="Be brief.", messages=said)
        openai.chat.completions.create(model="m", messages=[thought], tools=tools)
    _, first, second = runs_of(state)[0].steps
    assert [message["parts"] for message in messages(first)[:3]] == [
        [{"type": "text", "content": "Be brief."}],
        [{"type": "tool_call_response", "id": "c", "response": "no", "is_error": True}],
        [{"type": "text", "content": "the terms"}],
    ]
    assert messages(second)[0]["parts"][0] == {"type": "reasoning", "content": "hmm"}
    assert second.input["tools"] == tools


def test_a_tool_loop_and_a_chain_of_responses_are_each_one_conversation(model):
    client, state = pytest.importorskip("openai").OpenAI(**model.openai), State(content=True)
    with instrument(), state.step("answer"):
        reply = client.chat.completions.create(model="m", messages=QUESTION).choices[0].message
        result = {"role": "tool", "tool_call_id": "call_1_1", "content": "rain"}
        client.chat.completions.create(model="m", messages=[*QUESTION, reply, result])
        first = client.responses.create(model="m", input="one")
        client.responses.create(model="m", input="two", previous_response_id=first.id)
    assert [[m["role"] for m in each] for each in conversations(runs_of(state)[0])] == [
        ["user", "assistant", "tool", "assistant"],
        ["user", "assistant", "user", "assistant"],
    ]


@pytest.mark.parametrize("is_closed", [False, True])
def test_an_abandoned_stream_is_cancelled_and_has_its_prompt(is_closed):
    left = threading.Event()
    with Server(Canned([EVENTS[0], left, *EVENTS[1:]], headers=SSE)) as server:
        client = openai_at(server)
        with instrument(content=True) as tracing:
            stream = client.chat.completions.create(model="m", messages=QUESTION, stream=True)
            next(stream)
            if is_closed:
                stream.close()
            del stream
            gc.collect()
        left.set()
    [run] = runs_of(tracing.state)
    assert (run.steps[1].status, run.failed) == ("CANCELLED", False)
    assert messages(run.steps[1])[0]["parts"][0]["content"] == "planted question"


def test_a_stream_ends_with_its_last_event_though_it_is_never_closed():
    done, state = threading.Event(), State()
    with Server(Canned([*EVENTS, done], headers=SSE)) as server, instrument(), state.step("ask"):
        response = openai_at(server).chat.completions.with_raw_response.create(
            model="m", messages=QUESTION, stream=True
        )
        lines = response.http_response.iter_lines()
        assert "data: [DONE]" in lines
        with state.step("act"):
            done.set()
    [run] = runs_of(state)
    assert [(step.status, step.after) for step in run.steps[1:]] == [("OK", ()), ("OK", (1,))]


def test_what_the_reader_of_a_stream_does_is_no_part_of_that_call(model):
    client, state = pytest.importorskip("anthropic").Anthropic(**model.anthropic), State()
    with instrument(), state.step("answer"):
        with client.messages.stream(model="m", max_tokens=9, messages=QUESTION) as stream:
            ask_openai(model, QUESTION, False)
            ask_anthropic(model, QUESTION, False)
            stream.until_done()
        events = client.messages.create(model="m", max_tokens=9, messages=QUESTION, stream=True)
        ask_anthropic(model, QUESTION, True)
        list(events)
        raw = client.messages.with_streaming_response
        with raw.create(model="m", max_tokens=9, messages=QUESTION) as response:
            ask_openai(model, QUESTION, False)
            response.parse()
    [run] = runs_of(state)
    assert [step.parent for step in run.steps] == [None] + [0] * 7
    assert stats([run]).input_tokens == 140


def test_a_clients_own_retries_are_attempts_of_one_call():
    busy = Canned(b"{}", 429, {"retry-after-ms": "1"})
    with Server(busy, busy, Canned()) as server, instrument() as tracing:
        openai_at(server).chat.completions.create(model="m", messages=QUESTION)
    [run] = runs_of(tracing.state)
    assert [(step.attempt, step.status, step.after) for step in run.steps[1:]] == [
        *((1, "ERR", ()), (2, "ERR", (1,)), (3, "OK", (2,)))
    ]
    assert (run.failed, stats([run]).input_tokens) == (False, 20)


def test_an_answer_that_fails_to_parse_keeps_its_text_and_tokens():
    class Place(pytest.importorskip("pydantic").BaseModel):
        city: str

    with Server() as server, instrument(content=True) as tracing:
        parse = openai_at(server).chat.completions.parse
        with pytest.raises(ValueError, match="Invalid JSON"):
            parse(model="m", messages=QUESTION, response_format=Place)
        copy.deepcopy({"call": parse.__func__})
    [run] = runs_of(tracing.state)
    assert messages(run.steps[1])[-1]["parts"][0]["content"] == SAID["content"]
    assert stats([run]).input_tokens == 20


@pytest.mark.parametrize("is_in_a_step", [False, True])
def test_a_background_response_counts_once_however_often_it_is_fetched(is_in_a_step):
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Done."}],
    }
    queued = {"id": f"resp_{is_in_a_step}", "object": "response", "status": "queued", "output": []}
    usage = {"input_tokens": 1000, "output_tokens": 50}
    done = queued | {"status": "completed", "output": [said], "usage": usage}
    state = State(content=True)
    with (
        Server(*(Canned(encoded(reply)) for reply in (queued, queued, done))) as server,
        instrument(state),
        state.step("research") if is_in_a_step else nullcontext(),
    ):
        responses = openai_at(server).responses
        response = responses.create(model="m", input="Look it up.", background=True)
        for _ in range(3):
            response = responses.retrieve(response.id)
    [run] = runs_of(state)
    assert stats([run]).input_tokens == 1000
    assert [[m["parts"][0]["content"] for m in each] for each in conversations(run)] == [
        ["Look it up.", "Done."]
    ]


async def test_a_client_that_sends_through_another_makes_one_step(model):
    httpx2, aiohttp = pytest.importorskip("httpx2"), pytest.importorskip("aiohttp")

    async def through_aiohttp(request):
        url = model.url + request.url.path  # as a gateway's transport changes the address
        async with aiohttp.request("POST", url, data=request.content) as reply:
            return httpx2.Response(reply.status, content=await reply.read())

    http_client = httpx2.AsyncClient(transport=httpx2.MockTransport(through_aiohttp))
    settings = model.openai | {"base_url": "http://gateway.invalid/v1", "http_client": http_client}
    state = State()
    with instrument(), state.step("ask"):
        client = pytest.importorskip("openai").AsyncOpenAI(**settings)
        await client.chat.completions.create(model="m", messages=QUESTION)
    [run] = runs_of(state)
    assert ([step.node for step in run.steps], stats([run]).input_tokens) == (["ask", "chat m"], 20)


async def test_a_call_that_is_cancelled_is_cancelled():
    asked, state = asyncio.Event(), State()
    httpx2 = pytest.importorskip("httpx2")

    async def hang(request):
        asked.set()
        await asyncio.Future()

    with instrument(), state.step("ask"):
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(hang))
        body = {"model": "m", "messages": QUESTION}
        call = asyncio.create_task(
            client.post("http://mock.invalid/v1/chat/completions", json=body)
        )
        await asked.wait()
        call.cancel()
        await asyncio.wait([call])
    assert [step.status for step in runs_of(state)[0].steps] == ["OK", "CANCELLED"]


async def test_aiohttps_own_timeout_is_a_timeout():
    aiohttp, state = pytest.importorskip("aiohttp"), State()
    with socket.create_server(("127.0.0.1", 0)) as silent, instrument(), state.step("ask"):
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(0.01)) as session:
            with pytest.raises(TimeoutError):
                await session.get(f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert [step.status for step in runs_of(state)[0].steps] == ["OK", "TIMEOUT"]
