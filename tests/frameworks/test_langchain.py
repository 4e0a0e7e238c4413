import asyncio
import json
import runpy

import pytest

from framework_runs import barriers, edges, invoke, named, parents, recording, said, tokens
from graphagent_trace import load, messages
from jaeger_server import running_jaeger
from scripted_model import Reply, ScriptedModel
from support import ROOT

pytestmark = pytest.mark.real

EXAMPLE = ROOT / "examples" / "langgraph_agent.py"


@pytest.fixture
def example():
    pytest.importorskip("langgraph.graph")
    return runpy.run_path(str(EXAMPLE))


def fake_model(*replies, **options):
    models = pytest.importorskip("langchain_core.language_models")
    return models.GenericFakeChatModel(messages=iter(replies), **options)


def test_the_example_shows_its_graph_calls_and_barrier(cli, tmp_path):
    pytest.importorskip("langgraph.graph")
    ran = cli("run", EXAMPLE)
    assert ran.returncode == 0, ran.stderr
    (run,) = load(tmp_path / ".graphagent")
    inside = parents(run)
    assert [inside[name] for name in ("chat", "list_orders", "chat#2", "refund", "chat#3")] == [
        *("classify", "fetch_orders", "answer", "tools", "answer#2")
    ]
    assert barriers(run) == {("search", "fetch_orders"), ("identify", "pick_policy")}
    assert named(run)["chat"].attributes["gen_ai.request.model"] == "gpt-4o-mini"
    assert all(tokens(named(run)["chat"]))
    assert not any(b"kettle" in f.read_bytes() for f in (tmp_path / ".graphagent").glob("*.jsonl"))


def test_content_of_a_model_that_has_no_instrumented_client(example):
    with recording(content=True) as recorded:
        asyncio.run(example["main"](example["build"]()))
    steps = named(recorded.run)
    assert said(steps["chat#3"].input["messages"])[1:] == [
        ("user", "My kettle arrived cracked. Can I have my money back?"),
        ("assistant", "refund"),
        ("tool", "refunded $39.00 for A-1042"),
    ]
    assert [tool["name"] for tool in steps["chat#3"].input["tools"]] == ["refund"]
    assert said(steps["chat#2"].output) == [("assistant", "refund")]
    assert steps["refund"].input == {"order_id": "A-1042", "usd": 39.0}
    assert steps["refund"].output == "refunded $39.00 for A-1042"
    assert steps["refund"].attributes["gen_ai.tool.call.id"] == "call_1"


def test_newest_a_graph_reaches_jaeger_with_its_links(example, tools, tmp_path):
    with running_jaeger(tools, tmp_path) as jaeger:
        with jaeger.exporter() as exporter, recording(observers=[exporter]) as recorded:
            asyncio.run(example["main"](example["build"]()))
        run = recorded.run
        (trace,) = json.loads(jaeger.trace(run.trace_id, len(run.steps)))["data"]
    names = {span["spanID"]: span["operationName"] for span in trace["spans"]}
    links = {
        (names[reference["spanID"]], span["operationName"])
        for span in trace["spans"]
        for reference in span["references"]
        if reference["refType"] == "FOLLOWS_FROM"
    }
    assert {(cause, step.partition("#")[0]) for cause, step in edges(run)} <= links
    assert {("fetch_orders", "answer"), ("pick_policy", "answer")} <= links


@pytest.mark.parametrize("streaming", [False, True])
def test_newest_an_agents_model_calls_appear_once(mode, streaming):
    agents = pytest.importorskip("langchain.agents")
    clients = pytest.importorskip("langchain_openai")

    def weather(city: str) -> str:
        """Today's weather."""
        return f"rain in {city}"

    calls = [("weather", {"city": city}) for city in ("Oslo", "Bergen")]
    script = Reply(calls=calls), Reply("Wet.", input_tokens=70, output_tokens=2)
    with ScriptedModel(*script) as server, recording(content=True) as recorded:
        model = clients.ChatOpenAI(
            model="gpt-4o-mini", streaming=streaming, stream_usage=True, **server.openai
        )
        agent = agents.create_agent(model, [weather], name="forecaster")
        invoke(mode, agent, {"messages": [("user", "Umbrella?")]})

    run = recorded.run
    chats = [step for step in run.steps if step.operation == "chat"]
    assert [tokens(step) for step in chats] == [[20, 5], [70, 2]]
    assert [parents(run)[name] for name in ("chat", "chat#2")] == ["model", "model#2"]
    assert edges(run) == {
        *(("model", "tools"), ("model", "tools#2"), ("tools", "model#2"), ("tools#2", "model#2"))
    }
    assert said(messages(chats[1])) == [
        ("user", "Umbrella?"),
        ("assistant", "weather", "weather"),
        ("tool", "rain in Oslo"),
        ("tool", "rain in Bergen"),
        ("assistant", "Wet."),
    ]


@pytest.mark.parametrize("can_stream", [True, False])
def test_a_streamed_answer_is_one_step_and_its_consumer_is_outside(mode, can_stream):
    model = fake_model("one two", disable_streaming=not can_stream)

    def consume(chunk):
        with recorded.state.step("consume"):
            return chunk.content

    async def consume_all():
        return [consume(chunk) async for chunk in model.astream("hi")]

    with recording(content=True) as recorded, recorded.state.step("request"):
        pieces = asyncio.run(consume_all()) if mode == "async" else map(consume, model.stream("hi"))
        assert "".join(pieces) == "one two"
    (chat,) = (step for step in recorded.run.steps if step.operation == "chat")
    assert {step.parent for step in recorded.run.steps[1:]} == {0}
    assert said(chat.input["messages"] + chat.output) == [("user", "hi"), ("assistant", "one two")]
    assert ("gen_ai.response.time_to_first_chunk" in chat.attributes) is can_stream


def test_an_abandoned_answer_is_cancelled_even_as_the_loop_shuts_down(mode, caplog):
    model, kept = fake_model("one two three"), []

    async def take_one():
        kept.append(model.astream("hi"))
        await anext(kept[0])

    with recording() as recorded:
        asyncio.run(take_one()) if mode == "async" else next(model.stream("hi"))
    assert [step.status for step in recorded.run.steps] == ["CANCELLED"]
    assert "asynchronous generator" not in caplog.text


def test_tools_that_fail_and_retrievers(mode):
    tools = pytest.importorskip("langchain_core.tools")
    retrievers = pytest.importorskip("langchain_core.retrievers")
    documents = pytest.importorskip("langchain_core.documents")

    class Shelf(retrievers.BaseRetriever):
        def _get_relevant_documents(self, query):
            return [documents.Document(f"on {query}")]

    @tools.tool
    def look_up(query: str) -> str:
        """Searches the shelf."""
        Shelf().invoke(query)
        raise tools.ToolException("nothing fits")

    look_up.handle_tool_error = True
    call = {"type": "tool_call", "id": "c1", "name": "look_up", "args": {"query": "owls"}}
    with recording(content=True) as recorded:
        assert invoke(mode, look_up, call).content == "nothing fits"
    tool, shelf = recorded.run.steps
    assert (tool.operation, tool.status, tool.output) == ("tool", "ERR", "nothing fits")
    assert (shelf.operation, shelf.parent, shelf.input) == ("retrieval", tool.id, "owls")
    assert shelf.output[0]["page_content"] == "on owls"
