"""The frameworks whose graphs we follow, and the official clients, against a scripted model."""

import asyncio
import dataclasses
import operator
from typing import Annotated, TypedDict

import pytest

from exchanges import response
from graphagent import step
from graphagent_trace import ReplayError, replay
from http_server import Canned, Server, encoded
from replaying import firsts, record
from scripted_model import Reply, ScriptedModel

pytestmark = pytest.mark.real

RAN = []
ASKED = [{"role": "user", "content": "Well?"}]
ASKS = Reply(calls=[("weather", {"city": "Oslo"}), ("weather", {"city": "Bergen"})])


@dataclasses.dataclass
class Forecast:
    city: str
    degrees: int


def weather(city: str) -> Forecast:
    """Today's weather."""
    RAN.append(city)
    if city == "Atlantis":
        raise LookupError("no such city")
    return Forecast(city, len(city))


def langchain(model, prompt, *, streams):
    chat = pytest.importorskip("langchain_openai").ChatOpenAI(model="m", **model.openai)
    agent = pytest.importorskip("langchain.agents").create_agent(chat, [weather])
    asked = {"messages": [("user", prompt)]}

    async def stream():
        return "".join(
            [
                m.text
                async for m, _ in agent.astream(asked, stream_mode="messages")
                if m.type != "tool"
            ]
        )

    return asyncio.run(stream()) if streams else agent.invoke(asked)["messages"][-1].content


def pydantic_agent(model, **options):
    client = pytest.importorskip("openai").AsyncOpenAI(**model.openai)
    provider = pytest.importorskip("pydantic_ai.providers.openai").OpenAIProvider
    chat = pytest.importorskip("pydantic_ai.models.openai").OpenAIChatModel
    return pytest.importorskip("pydantic_ai").Agent(
        chat("m", provider=provider(openai_client=client)), tools=[weather], **options
    )


def pydantic_ai(model, prompt, *, streams):
    async def main(agent):
        if not streams:
            return (await agent.run(prompt)).output
        async with agent.run_stream(prompt) as result:
            return await result.get_output()

    return asyncio.run(main(pydantic_agent(model)))


def agents_sdk(model, prompt, *, streams):
    agents = pytest.importorskip("agents")
    agents.set_trace_processors([])  # the default one uploads
    client = pytest.importorskip("openai").AsyncOpenAI(**model.openai)
    chat = agents.OpenAIResponsesModel("m", client)
    agent = agents.Agent("forecaster", model=chat, tools=[agents.function_tool(weather)])

    async def main():
        if not streams:
            return (await agents.Runner.run(agent, prompt)).final_output
        result = agents.Runner.run_streamed(agent, prompt)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(main())


each_framework = pytest.mark.parametrize("framework", [langchain, pydantic_ai, agents_sdk])


@pytest.fixture(autouse=True)
def no_tool_has_run():
    RAN.clear()


@each_framework
@pytest.mark.parametrize("streams", [False, True])
def test_an_agent_is_the_same_again(framework, streams):
    with ScriptedModel(ASKS, "Take an umbrella.") as model:
        run, answer = record(lambda: framework(model, "Umbrella?", streams=streams))
        with replay(run):
            assert framework(model, "Umbrella?", streams=streams) == answer == "Take an umbrella."
    assert (len(model.requests), len(RAN)) == (2, 2)


@each_framework
@pytest.mark.parametrize("streams", [False, True])
def test_a_changed_prompt_stops_it(framework, streams):
    with ScriptedModel(ASKS, "Take an umbrella.") as model:
        run, _ = record(lambda: framework(model, "Umbrella?", streams=streams))
        with pytest.raises(ReplayError, match=r"\[-Umbrella\?-\]\{\+Boots\?\+\}"), replay(run):
            framework(model, "Boots?", streams=streams)
    assert (len(model.requests), len(RAN)) == (2, 2)


@each_framework
def test_a_tools_failure_has_the_same_outcome(framework):
    def outcome():
        try:
            return framework(model, "Umbrella?", streams=False)
        except LookupError as error:
            return str(error)

    with ScriptedModel(Reply(calls=[("weather", {"city": "Atlantis"})]), "Sorry.") as model:
        run, first = record(outcome)
        with replay(run):
            assert outcome() == first
    assert RAN == ["Atlantis"]


def test_structured_output_by_a_tool_that_never_runs():
    def program():
        return asyncio.run(pydantic_agent(model, output_type=Forecast).run("Umbrella?")).output

    final = Reply(calls=[("final_result", {"city": "Oslo", "degrees": 4})])
    with ScriptedModel(ASKS, final) as model:
        run, _ = record(program)
        with replay(run):
            assert program() == Forecast("Oslo", 4)


def test_a_handoff_and_an_agent_that_is_a_tool():
    agents = pytest.importorskip("agents")
    agents.set_trace_processors([])

    def program():
        client = pytest.importorskip("openai").AsyncOpenAI(**model.openai)
        chat = agents.OpenAIResponsesModel("m", client)
        tool = agents.Agent("helper", model=chat).as_tool("ask_helper", "Asks.")
        second = agents.Agent("Second line", model=chat, tools=[tool])
        first = agents.Agent("first", model=chat, handoffs=[second])
        return asyncio.run(agents.Runner.run(first, "Umbrella?")).final_output

    asks = ("transfer_to_second_line", {}), ("ask_helper", {"input": "Rain?"})
    with ScriptedModel(*(Reply(calls=[ask]) for ask in asks), "Yes.", "Take one.") as model:
        run, _ = record(program)
        for run_tools in ((), ["ask_helper"]):
            with replay(run, run_tools=run_tools):
                assert program() == "Take one."
    assert len(model.requests) == 4


def test_a_clients_own_retries_and_its_parsed_output():
    @step
    def program():
        client = pytest.importorskip("openai").OpenAI(**model.openai | {"max_retries": 1})
        shape = pytest.importorskip("pydantic").create_model("Shape", sides=int)
        reply = client.chat.completions.parse(model="m", messages=ASKED, response_format=shape)
        return reply.choices[0].message.parsed.sides

    with ScriptedModel(Reply("Busy.", status=503), '{"sides": 3}') as model:
        run, _ = record(program)
        with replay(run) as again:
            assert program() == 3
    assert [(each.status, each.attempt) for each in again.run.steps[1:]] == [("ERR", 1), ("OK", 2)]


def test_a_background_call_is_done_at_its_first_poll():
    @step
    def program():
        openai = pytest.importorskip("openai")
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        reply = client.responses.create(model="gpt-5", input="Well?", background=True)
        while reply.status == "queued":
            reply = client.responses.retrieve(reply.id)
        return reply.output_text

    bodies = *[response(id="resp_1", status="queued")] * 3, response("Done.", id="resp_1")
    headers = {"content-type": "application/json"}
    with Server(*(Canned(encoded(body), headers=headers) for body in bodies)) as server:
        run, _ = record(program)
        with replay(run):
            assert program() == "Done."
    assert len(server.received) == 4


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_that_the_program_left(is_async):
    openai, asked = pytest.importorskip("openai"), {"model": "m", "messages": ASKED, "stream": True}

    async def leave():
        async with await openai.AsyncOpenAI(**model.openai).chat.completions.create(**asked) as it:
            async for chunk in it:
                if text := chunk.choices[0].delta.content:
                    return text[:4]
        return None

    def program():
        if is_async:
            return asyncio.run(leave())
        with openai.OpenAI(**model.openai).chat.completions.create(**asked) as chunks:
            return next(filter(None, (chunk.choices[0].delta.content for chunk in chunks)))[:4]

    with ScriptedModel("Once upon a time. " * 99) as model:
        run, _ = record(program)
        with replay(run):
            assert program() == "Once"


def test_live_sends_one_branch_of_a_graph_and_the_node_that_joins_them():
    graphs = pytest.importorskip("langgraph.graph")

    class Notes(TypedDict):
        notes: Annotated[list, operator.add]

    def program(**prompts):
        chat = pytest.importorskip("langchain_openai").ChatOpenAI(model="m", **model.openai)

        def asking(name):
            return lambda state: {"notes": [chat.invoke(f"{prompts.get(name, name)} {state}").text]}

        graph = graphs.StateGraph(Notes)
        for name in ("pros", "cons", "verdict"):
            graph.add_node(name, asking(name))
        graph.add_edge(graphs.START, "pros").add_edge(graphs.START, "cons")
        graph.add_edge(["pros", "cons"], "verdict").compile().invoke({"notes": []})

    def first_word(request):
        return request["messages"][0]["content"].split()[0]

    with ScriptedModel(first_word) as model:
        run, _ = record(program)
        with replay(run, changed="live") as again:
            program(cons="risks")
    assert list(map(first_word, model.requests[3:])) == ["risks", "verdict"]
    assert [kind for _, kind in firsts(again.differences)] == ["message"]
