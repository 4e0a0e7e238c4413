"""Every kind of tool can be answered in its place, which is what a replay builds on."""

import asyncio
from typing import get_type_hints

import pytest

from framework_runs import recording
from graphagent import step
from graphagent_trace._adapters.tools.calls import ToolCall
from plain_loop import asking_for, converse, tools_of

WEATHER = ("weather", {"city": "Oslo"})


def weather(city: str) -> str:
    """Today's weather."""
    raise AssertionError("the tool ran")


def plain(model):
    converse(model, {"weather": weather})


def declared(model):
    converse(model, {"weather": step(operation="tool")(weather)})


def langchain(model):
    client = pytest.importorskip("langchain_openai").ChatOpenAI(model="m", **model.openai)
    agent = pytest.importorskip("langchain.agents").create_agent(client, [weather])
    agent.invoke({"messages": [("user", "Umbrella?")]})


def pydantic_ai(model):
    client = pytest.importorskip("openai").AsyncOpenAI(**model.openai)
    provider = pytest.importorskip("pydantic_ai.providers.openai").OpenAIProvider
    chat = pytest.importorskip("pydantic_ai.models.openai").OpenAIChatModel
    agent = pytest.importorskip("pydantic_ai").Agent(
        chat("m", provider=provider(openai_client=client)), tools=[weather]
    )
    asyncio.run(agent.run("Umbrella?"))


def agents_sdk(model):
    agents = pytest.importorskip("agents")
    agents.set_trace_processors([])  # the default one uploads
    client = pytest.importorskip("openai").AsyncOpenAI(**model.openai)
    chat = agents.OpenAIChatCompletionsModel("m", client)
    agent = agents.Agent("forecaster", model=chat, tools=[agents.function_tool(weather)])
    asyncio.run(agents.Runner.run(agent, "Umbrella?"))


@pytest.mark.parametrize(
    "program",
    [
        plain,
        declared,
        *(pytest.param(p, marks=pytest.mark.real) for p in (langchain, pydantic_ai, agents_sdk)),
    ],
)
def test_a_tool_is_answered_once_and_does_not_run(monkeypatch, program):
    asked = []

    class StandIn:
        def answer(self, call, run):
            asked.append((call.name, call.arguments, get_type_hints(call.function)["return"]))
            return call.as_returned("snow")

        async def answer_async(self, call, run):
            return self.answer(call, run)

    monkeypatch.setattr(ToolCall, "stand_in", StandIn())
    with asking_for(WEATHER) as model, recording(content=True) as recorded:
        program(model)
    assert asked == [(*WEATHER, str)]
    assert model.requests[-1]["messages"][-1]["content"] == "snow"
    assert [step.output for step in tools_of(recorded.run)] == ["snow"]
