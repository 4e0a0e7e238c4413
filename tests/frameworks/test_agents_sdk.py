import asyncio

import pytest

from framework_runs import edges, named, parents, recording, said, tokens
from graphagent_trace import messages
from scripted_model import Reply, ScriptedModel

pytestmark = pytest.mark.real

CALL = Reply(calls=[("weather", {"city": "Oslo"})])
ANSWER = Reply("Wet.", input_tokens=70)


@pytest.fixture(params=["tracing on", "tracing off"])
def agents(request):
    sdk = pytest.importorskip("agents")
    sdk.set_trace_processors([])  # the default one uploads
    sdk.set_tracing_disabled(request.param == "tracing off")
    return sdk


def forecaster(agents, server, api="OpenAIResponsesModel", forecast="rain", **tool_options):
    def weather(city: str) -> str:
        if isinstance(forecast, Exception):
            raise forecast
        return forecast

    client = pytest.importorskip("openai").AsyncOpenAI(**server.openai)
    return agents.Agent(
        "forecaster",
        instructions="Be brief.",
        model=getattr(agents, api)("gpt-4o-mini", client),
        model_settings=agents.ModelSettings(include_usage=True),
        tools=[agents.function_tool(weather, **tool_options)],
    )


async def run(agents, streamed, *args, **options):
    if not streamed:
        return await agents.Runner.run(*args, **options)
    result = agents.Runner.run_streamed(*args, **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def test_each_model_and_tool_call_appears_once(agents, api, streamed):
    config = agents.RunConfig(workflow_name="forecast", group_id="chat-7")
    with ScriptedModel(CALL, ANSWER) as server, recording(content=True) as recorded:
        agent = forecaster(agents, server, api)
        result = asyncio.run(run(agents, streamed, agent, "Umbrella?", run_config=config))
    assert result.final_output == "Wet."

    steps = named(recorded.run)
    first, second = (step for step in steps.values() if step.operation == "chat")
    assert (tokens(first), tokens(second)) == ([20, 5], [70, 5])
    assert "gpt-4o-mini" in second.attributes.values()
    assert steps["weather"].after == (first.id,)
    assert (steps["weather"].input, steps["weather"].output) == ({"city": "Oslo"}, "rain")
    assert said(messages(second)) == [
        ("system", "Be brief."),
        ("user", "Umbrella?"),
        ("assistant", "weather"),
        ("tool", "rain"),
        ("assistant", "Wet."),
    ]
    assert (parents(recorded.run)["forecaster"], steps["forecaster"].operation) == (
        "forecast",
        "agent",
    )
    assert steps["forecast"].attributes["framework"] == "openai-agents"
    assert recorded.run.tags == {"session.id": "chat-7"}
    assert {step.status for step in steps.values()} == {"OK"}


def test_without_content_there_is_none(agents):
    with ScriptedModel(CALL, "Wet.") as server, recording() as recorded:
        asyncio.run(agents.Runner.run(forecaster(agents, server), "Umbrella?"))
    assert "weather" in named(recorded.run)
    assert not any(
        word in repr(recorded.run.steps) for word in ("Umbrella", "Oslo", "Wet", "brief")
    )


def test_failures(agents):
    failure = pytest.importorskip("openai").InternalServerError
    with ScriptedModel(CALL, Reply("down", status=500)) as server, recording() as recorded:
        agent = forecaster(agents, server, forecast=OSError("no signal"))
        with pytest.raises(failure):
            asyncio.run(agents.Runner.run(agent, "Umbrella?"))
    steps = named(recorded.run)
    assert steps["weather"].error["message"].startswith("Error running tool")
    assert [steps[name].status for name in ("response", "response#2")] == ["OK", "ERR"]
    assert steps["Agent workflow"].error["type"].endswith("InternalServerError")


def test_a_run_inside_an_except_block_has_not_failed(agents):
    async def recover(agent):
        try:
            raise KeyError("earlier")
        except KeyError:
            await agents.Runner.run(agent, "Umbrella?")

    with ScriptedModel(CALL, "Wet.") as server, recording() as recorded:
        asyncio.run(recover(forecaster(agents, server)))
    assert {step.status for step in recorded.run.steps} == {"OK"}


@pytest.mark.parametrize("streamed", [False, True])
def test_an_approval_is_an_interrupt(agents, streamed):
    async def main(agent):
        asked = await run(agents, streamed, agent, "Umbrella?")
        state = asked.to_state()
        state.approve(asked.interruptions[0])
        await run(agents, streamed, agent, state)

    with ScriptedModel(CALL, "Wet.") as server, recording() as recorded:
        asyncio.run(main(forecaster(agents, server, needs_approval=True)))
    asked, resumed = recorded.runs
    assert (asked.steps[0].result, resumed.steps[0].result) == ("interrupt", True)
    assert resumed.caller["run"] == asked.id


@pytest.mark.parametrize("agents", ["tracing on"], indirect=True)
def test_the_programs_own_trace_holds_its_runs(agents):
    async def main(agent):
        with agents.trace("two questions"):
            for _ in range(2):
                await agents.Runner.run(agent, "Umbrella?")

    with ScriptedModel("Wet.") as server, recording() as recorded:
        asyncio.run(main(forecaster(agents, server)))
    root, first, *_ = recorded.run.steps
    assert root.node == "two questions"
    assert (first.node, f"{first.node}#2") in edges(recorded.run)


def test_a_programs_own_packages_of_these_names_are_left_alone(cli, tmp_path):
    for name in ("agents", "workflows"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
        (tmp_path / name / "run.py").write_text("print('imported')")
    (tmp_path / "app.py").write_text("import agents, workflows")
    ran = cli("run", "app.py")
    assert (ran.returncode, ran.stdout) == (0, "")
    assert "Cannot trace" not in ran.stderr
