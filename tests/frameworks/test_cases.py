"""Programs that list their own true edges, from the folder `cases`."""

import asyncio
import runpy
import sys

import pytest

from framework_runs import barriers, edges, names_of, recording
from support import ROOT
from watched import VirtualLoop

GRAPHS = ["lg_static_join", "lg_send", "lg_retry", "lg_subgraph", "lg_interrupt", "lg_functional"]
WAYS = [[], ["async"], ["exit-durability"], ["async", "sync-durability"]]


@pytest.fixture
def run_case(monkeypatch):
    def run(name, arguments=(), **options):
        path = ROOT / "tests/cases" / f"{name}.py"
        monkeypatch.setattr(sys, "argv", [path.name, *arguments])
        with recording(**options) as recorded:
            program = runpy.run_path(str(path), run_name="__main__")
        return program, recorded

    return run


def run_on_virtual_clock(main):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main)


@pytest.mark.parametrize(
    "case", ["aio_cross_parent", "aio_finished", "aio_gather", "aio_queue", "aio_semaphore"]
)
def test_asyncio(run_case, monkeypatch, case):
    monkeypatch.setattr(asyncio, "run", run_on_virtual_clock)
    program, recorded = run_case(case)
    assert edges(recorded.run) == set(program["EDGES"])


@pytest.mark.real
@pytest.mark.parametrize("case", ["aio_anyio", "aio_ratelimit", "threads_pool"])
def test_libraries_and_threads(run_case, case):
    program, recorded = run_case(case)
    assert edges(recorded.run) == set(program["EDGES"])


def name_with_send(step):
    return f"work[{step.input['id']}]" if step.node == "work" else step.node


@pytest.mark.real
@pytest.mark.parametrize("arguments", WAYS, ids=" ".join)
@pytest.mark.parametrize("case", GRAPHS)
def test_langgraph(run_case, case, arguments):
    pytest.importorskip("langgraph.graph")
    needs_runtime = case == "lg_functional"
    runtime = needs_runtime or not any("durability" in each for each in arguments)
    program, recorded = run_case(case, arguments, runtime=runtime, content=True)

    expected = set(program["EDGES"])
    if case == "lg_interrupt":
        first, second = recorded.runs
        assert edges(first) == {("plan", "ask"), ("plan", "side")}
        assert edges(second) == {("ask", "act"), ("act", "merge")}
        return
    names = names_of(recorded.run, name_with_send)
    assert edges(recorded.run, names) == expected
    if "BARRIER_EDGES" in program:
        assert barriers(recorded.run) == set(program["BARRIER_EDGES"])


@pytest.mark.real
@pytest.mark.parametrize("runtime", [True, False])
@pytest.mark.parametrize(
    ("case", "library"),
    [
        ("llama_workflow", "workflows"),
        ("openai_agents_tools", "agents.testing"),
        ("pydantic_ai_tools", "pydantic_ai"),
    ],
)
def test_other_frameworks(run_case, case, library, runtime):
    pytest.importorskip(library)
    program, recorded = run_case(case, runtime=runtime)
    assert edges(recorded.run) == set(program["EDGES"])
