"""The ten patterns do what they say, and the page shows their runs."""

import asyncio
import importlib
import re
from collections import Counter

import pytest

from graphagent import RouteError, StepLimitError, subscribe
from graphagent_trace import load, races, runs_of, to_mermaid
from support import ROOT, run_python

EXAMPLES = ROOT / "examples/patterns"
LAST_LINES = {
    "agent_loop": "81 days",
    "fallback": "Rain, as of an hour ago",
    "rag": "In 1874.",
    "map_reduce": "A good battery behind a dim screen.",
    "mixture_of_experts": "Give notice first, and budget without the deposit.",
    "graph_of_thoughts": "Take the train: as fast, at a third of the price.",
    "self_correction": "{'tea': 2}",
    "orchestrator": "Fit solar panels, and skip the turbine.",
    "two_agents": "buyer: Deal.",
    "human_in_the_loop": "Sent: Sorry, we can't refund this order.",
}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def always(reply):
    async def model(state, prompt):
        return reply

    return model


def diagrams_on_page(name):
    page = (ROOT / "examples/patterns/README.md").read_text("utf-8")
    section = page.split(f"<!-- drawn from {name}.py -->")[1].split("\n## ")[0]
    return re.findall(r"```mermaid\n(.*?)```", section, re.DOTALL)


def shape(diagram):
    """The boxes and labelled edges of a flowchart, whatever its ids, times and styles."""
    boxes, edges, groups, seen = {}, [], [()], Counter()
    for line in map(str.strip, diagram.splitlines()):
        if line == "end":
            groups.pop()
        elif box := re.match(r'(subgraph )?(\w+)\W{1,3}"([^<" ]+)', line):
            place = (*groups[-1], box[3])
            seen[place] += 1
            boxes[box[2]] = (*place, seen[place])
            if box[1]:
                groups.append(boxes[box[2]])
        elif edge := re.fullmatch(r'(\w+) [-=.]+>(?:\|"(.*)"\|)? (\w+)', line):
            edges.append(edge.groups())
    assert edges
    return set(boxes.values()), {(boxes[a], label, boxes[b]) for a, label, b in edges}


def test_every_example_is_tested():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*LAST_LINES, "scripted", "local_model"}


@pytest.mark.parametrize("name", LAST_LINES)
def test_runs_by_itself(name, tmp_path):
    done = run_python(EXAMPLES / f"{name}.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == LAST_LINES[name]


@pytest.mark.parametrize("name", LAST_LINES)
async def test_the_page_shows_its_run(name, example):
    runs = runs_of(await example(name).main())
    assert not any(run.failed or run.partial for run in runs)
    drawn = [shape(to_mermaid(run)) for run in runs]
    assert list(map(shape, diagrams_on_page(name))) == drawn, "run docs/draw_patterns.py"


@pytest.mark.parametrize("name", LAST_LINES)
async def test_has_no_races(name, example):
    class Idle:
        def on_entry(self, state, entry):
            pass

    with subscribe(Idle(), track_keys=True):
        runs = runs_of(await example(name).main())
    assert any(step.writes for run in runs for step in run.steps)
    assert not any(races(run) for run in runs)


@pytest.mark.parametrize(
    ("reply", "error"), [("browse: the web", RouteError), ("look_up: cats", StepLimitError)]
)
async def test_a_wayward_agent_is_stopped(example, reply, error):
    with pytest.raises(error):
        await example("agent_loop").main(always(reply))


async def test_rag_calls_no_model_when_nothing_is_retrieved(example):
    state = await example("rag").main(always("A guess."), "Who won the cup?")
    assert "answer" not in state


async def test_self_correction_gives_up_after_three_drafts(example):
    (run,) = runs_of(await example("self_correction").main(always("{")))
    assert run.failed
    assert [step.node for step in run.steps[1:]] == ["draft", "check"] * 3


async def test_a_circular_plan_is_asked_for_again(example):
    plan = always('{"verdict": ["doubt"], "doubt": ["verdict"]}')
    (run,) = runs_of(await example("graph_of_thoughts").main(plan))
    assert [(step.node, step.status) for step in run.steps[1:]] == [("plan", "ERR")] * 3


async def test_one_agents_failure_does_not_leave_the_other_waiting(example):
    async with asyncio.timeout(60):
        with pytest.raises(LookupError):
            await example("two_agents").main(example("scripted").scripted({}))


def test_a_person_can_be_the_reviewer():
    done = run_python(EXAMPLES / "human_in_the_loop.py", "--ask", input="OK\n")
    assert done.stdout.endswith("Sent: No refund.\n")


@pytest.mark.real
def test_rag_on_a_real_model_records_its_tokens(cli, tmp_path):
    pytest.importorskip("transformers")
    done = cli("run", EXAMPLES / "local_model.py", timeout=900)
    assert done.returncode == 0, done.stderr
    assert "1874" in done.stdout
    runs = {run.name: run for run in load(tmp_path / ".graphagent")}
    *_, generate, chat = runs["query"].steps
    assert (generate.node, chat.parent) == ("generate", generate.id)
    assert chat.attributes["model"] == "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert 20 < chat.attributes["input_tokens"] < 100
    assert len(done.stdout.split()) <= chat.attributes["output_tokens"] <= 40
