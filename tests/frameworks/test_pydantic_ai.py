import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from framework_runs import edges, named, parents, recording, said, tokens
from graphagent_trace import messages
from scripted_model import Reply, ScriptedModel

pytestmark = pytest.mark.real

CALL = Reply(calls=[("weather", {"city": "Oslo"})])
ANSWER = Reply("Wet.", input_tokens=70)


@pytest.fixture
def ai():
    return pytest.importorskip("pydantic_ai")


def model_of(server):
    client = pytest.importorskip("openai").AsyncOpenAI(**server.openai)
    provider = pytest.importorskip("pydantic_ai.providers.openai").OpenAIProvider
    model = pytest.importorskip("pydantic_ai.models.openai").OpenAIChatModel
    return model("gpt-4o-mini", provider=provider(openai_client=client))


def weather(city: str) -> str:
    return "rain"


@pytest.mark.parametrize("streamed", [False, True])
def test_each_model_and_tool_call_appears_once(ai, streamed):
    async def main():
        forecaster = ai.Agent(model_of(server), instructions="Be brief.", tools=[weather])
        if not streamed:
            return (await forecaster.run("Umbrella?")).output
        async with forecaster.run_stream("Umbrella?") as result:
            return await result.get_output()

    with ScriptedModel(CALL, ANSWER) as server, recording(content=True) as recorded:
        assert asyncio.run(main()) == "Wet."

    run, steps = recorded.run, named(recorded.run)
    assert parents(run) == {"forecaster": None} | dict.fromkeys(
        ["chat", "weather", "chat#2"], "forecaster"
    )
    assert edges(run) == {("chat", "weather"), ("weather", "chat#2")}
    assert (tokens(steps["chat"]), tokens(steps["chat#2"])) == ([20, 5], [70, 5])
    assert said(messages(steps["chat#2"])) == [
        ("system", "Be brief."),
        ("user", "Umbrella?"),
        ("assistant", "weather"),
        ("tool", "rain"),
        ("assistant", "Wet."),
    ]
    assert [tool["function"]["name"] for tool in steps["chat"].input["tools"]] == ["weather"]
    assert (steps["weather"].input, steps["weather"].output) == ({"city": "Oslo"}, "rain")
    assert steps["forecaster"].attributes["framework"] == "pydantic-ai"
    assert {step.status for step in run.steps} == {"OK"}
    assert not any("baggage" in headers or "traceparent" in headers for _, headers in server.heads)


def test_an_agent_still_takes_its_variables_name(ai):
    async def main():
        nameless = ai.Agent("test")
        async with nameless.iter("hi") as run:
            async for _ in run:
                pass
        return nameless.name

    with recording() as recorded:
        assert asyncio.run(main()) == recorded.run.steps[0].node == "nameless"


def test_retries_and_fallbacks(ai):
    def weather(context: ai.RunContext, city: str) -> str:
        if not context.retry:
            raise ai.ModelRetry("try again")
        return "rain"

    fallback = pytest.importorskip("pydantic_ai.models.fallback").FallbackModel
    script = Reply("down", status=500), CALL, CALL, "Wet."
    with ScriptedModel(*script) as server, recording() as recorded:
        agent = ai.Agent(fallback(model_of(server), model_of(server)), tools=[weather])
        asyncio.run(agent.run("Umbrella?"))
    assert [(s.node, s.attempt, s.status) for s in recorded.run.steps[1:]] == [
        *(("chat", 1, "ERR"), ("chat", 2, "OK"), ("weather", 1, "ERR")),
        *(("chat", 1, "OK"), ("weather", 2, "OK"), ("chat", 1, "OK")),
    ]
    assert not any(word in repr(recorded.run.steps) for word in ("Umbrella", "Oslo", "Wet"))


def test_an_approval_is_an_interrupt(ai):
    async def main():
        tool = ai.Tool(weather, requires_approval=True)
        agent = ai.Agent(model_of(server), tools=[tool], output_type=[str, ai.DeferredToolRequests])
        asked = await agent.run("Umbrella?")
        answers = ai.DeferredToolResults(approvals={"call_1_1": True})
        await agent.run(message_history=asked.all_messages(), deferred_tool_results=answers)

    with ScriptedModel(CALL, "Wet.") as server, recording() as recorded:
        asyncio.run(main())
    asked, resumed = recorded.runs
    assert (asked.steps[0].result, resumed.steps[0].result) == ("interrupt", True)
    assert resumed.caller["run"] == asked.id


def test_newest_a_conversation_is_a_session(ai):
    with recording() as recorded:
        asyncio.run(ai.Agent("test").run("hi", conversation_id="chat-7"))
    assert recorded.run.tags == {"session.id": "chat-7"}


def test_a_model_defined_later_that_calls_its_base_is_one_step(ai):
    base = pytest.importorskip("pydantic_ai.models.test").TestModel
    with recording() as recorded:

        class Mine(base):
            async def request(self, *args):
                with recorded.state.step("prepare"):
                    pass
                return await super().request(*args)

        asyncio.run(ai.Agent(Mine(), name="agent").run("hi"))
    assert parents(recorded.run) == {"agent": None, "chat": "agent", "prepare": "chat"}


def test_the_apps_own_instrumentation_is_untouched_and_doubles_nothing(ai):
    def exported():
        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        settings = ai.InstrumentationSettings(tracer_provider=provider, include_content=False)
        ai.Agent.instrument_all(settings)
        try:
            asyncio.run(ai.Agent("test", name="agent", tools=[weather]).run("Umbrella?"))
        finally:
            ai.Agent.instrument_all(False)
        spans = exporter.get_finished_spans()
        assert not any("Umbrella" in span.to_json() for span in spans)
        return [(span.name, sorted(span.attributes), span.parent is None) for span in spans]

    with recording(content=True) as recorded:
        traced = exported()
    assert traced == exported()
    assert list(named(recorded.run)) == ["agent", "chat", "weather", "chat#2"]
