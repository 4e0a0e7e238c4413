"""Each program gives the truth in its docstring, and replays. The README lists what is checked."""

import ast
import re
from collections import Counter

import pytest

from agent_environments import PROGRAMS, command_in, trace_program
from graphagent_trace import advice, load, stats, to_examples
from support import ROOT

# By the README's name for each: the environment, and the programs that run in it.
CHECKED = {
    "`openai`": (None, "plain_openai", "plain_openai_async", "plain_responses"),
    "`anthropic`": (None, "anthropic_runner"),
    "`google-genai`": ("genai", "genai_auto"),
    "LiteLLM": ("litellm", "litellm_anthropic", "litellm_async"),
    "Google ADK": ("adk", "adk_agent"),
    "Strands": ("strands", "strands_agent"),
    "Microsoft Agent Framework": ("agent-framework", "microsoft_agent"),
    "CrewAI": ("crewai", "crewai_agent"),
    "DSPy": ("dspy", "dspy_react"),
    "Agno": ("agno", "agno_agent"),
    "Haystack": ("haystack", "haystack_agent"),
    "smolagents": ("smolagents", "smolagents_agent"),
}
CHECKED_ELSEWHERE = {
    "LangGraph": "frameworks/test_langgraph.py",
    "LangChain": "frameworks/test_langchain.py",
    "OpenAI Agents SDK": "frameworks/test_agents_sdk.py",
    "pydantic-ai": "frameworks/test_pydantic_ai.py",
    "LlamaIndex workflows": "frameworks/test_llamaindex.py",
    "PocketFlow": "**/test_pocketflow*.py",
    "MCP": "agents/test_mcp.py",
}
TRUTH = (
    r"Truth: (\d+) tasks?.*?, (\d+) model calls.*?, ([\d,]+) input tokens, (\d+) output tokens, "
    r"(\d+) tool calls"
)
WORK = {
    "get_order": (0.2, [{"order_id": "A1042"}, {"order_id": "B2077"}], "shipped"),
    "get_weather": (0.1, [{"city": "Paris"}, {"city": "Oslo"}], "sunny"),
}


def test_the_readmes_table_lists_just_what_is_checked():
    table = re.search(
        r"^\| It follows \|.*\n.*\n((?:\|.*\n)+)", (ROOT / "README.md").read_text(), re.M
    )
    listed = [
        name.strip() for row in table[1].splitlines() for name in row.split("|")[1].split(",")
    ]
    assert sorted(listed) == sorted([*CHECKED, *CHECKED_ELSEWHERE])
    assert all(any((ROOT / "tests").glob(path)) for path in CHECKED_ELSEWHERE.values())


def traced(tools, folder, environment, program, *args):
    """The program's docstring and its tasks' runs, once their totals have been checked."""
    done = trace_program(tools, environment, f"{program}.py", *args, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "is not recorded" not in done.stderr
    doc = " ".join(ast.get_docstring(ast.parse((PROGRAMS / f"{program}.py").read_text())).split())
    runs = [run for run in load(folder / ".graphagent") if run.caller is None]
    total, operations = stats(runs), Counter(s.operation for run in runs for s in run.steps)
    assert [
        len(runs),
        operations["chat"],
        total.input_tokens,
        total.output_tokens,
        operations["tool"],
    ] == [int(number.replace(",", "")) for number in re.search(TRUTH, doc).groups()]
    return doc, runs


def check_replay(tools, folder, environment, program, *args, options=()):
    """Returns what the command printed."""
    script = PROGRAMS / f"{program}.py"
    done = command_in(tools, environment, "replay", *options, script, *args, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert 'TRUTH {"model_calls": 0,' in done.stderr
    assert "no difference" in done.stdout
    return done.stdout


def check_tools(doc, runs):
    in_series = "in series" in doc
    for number, run in enumerate(sorted(runs, key=lambda run: run.root.start_ns)):
        ran = {s.attributes["gen_ai.tool.name"]: s for s in run.steps if s.operation == "tool"}
        for name, (seconds, arguments, result) in WORK.items():
            assert "tool.inferred" not in ran[name].attributes
            assert ran[name].input == arguments[number]
            assert ran[name].failed or result in str(ran[name].output)
            assert ran[name].duration >= seconds * 0.99
        assert len([s for s in run.steps if s.node.startswith(("chat", "call_llm"))]) <= 2
        assert (ran["get_order"].id in ran["get_weather"].after) == in_series
    assert ("independent" in [found.kind for found in advice(runs)]) == in_series
    examples = list(to_examples(runs, "openai-chat"))
    assert len(examples) == len(runs) * (2 if "an example of its own" in doc else 1)


@pytest.mark.real
@pytest.mark.parametrize(
    ("program", "environment"),
    [(program, environment) for environment, *programs in CHECKED.values() for program in programs],
)
def test_an_unchanged_agent_gives_whole_runs_that_replay(tools, tmp_path, program, environment):
    check_tools(*traced(tools, tmp_path, environment, program))
    printed = check_replay(tools, tmp_path, environment, program)
    assert "Order B2077 has shipped, and it is sunny in Oslo." in printed
    assert "Tools: 4 answered from the record, 0 run." in printed


@pytest.mark.real
def test_a_task_that_uses_two_clients_has_the_calls_of_both(tools, tmp_path):
    _, [run] = traced(tools, tmp_path, "genai", "mixed_clients")
    assert [step.after for step in run.steps[1:]] == [(), (1,), (2,)]
    check_replay(tools, tmp_path, "genai", "mixed_clients")


@pytest.mark.real
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_an_mcp_servers_work_is_a_run_that_the_tools_step_called(tools, tmp_path, transport):
    doc, runs = traced(tools, tmp_path, None, "mcp_agent", transport, "traced")
    check_tools(doc, runs)
    by_id, served = {run.id: run for run in runs}, Counter()
    for run in load(tmp_path / ".graphagent"):
        for step in (step for step in run.steps if step.node.startswith("tools/call")):
            calling = by_id[run.caller["run"]]
            caller = calling.steps[run.caller["id"]]
            tool = caller if caller.operation == "tool" else calling.steps[caller.parent]
            assert (run.trace_id, step.input) == (calling.trace_id, tool.input)
            served[step.node, step.status, tool.status] += 1
    assert served == {
        ("tools/call get_order", "OK", "OK"): 1,
        ("tools/call get_order", "ERR", "ERR"): 1,
        ("tools/call get_weather", "OK", "OK"): 2,
    }
    options = ("--allow", "127.0.0.1") * (transport == "http")  # the client asks it for its tools
    printed = check_replay(tools, tmp_path, None, "mcp_agent", transport, options=options)
    assert "Tools: 4 answered from the record, 0 run." in printed


@pytest.mark.real
def test_a_services_requests_are_its_tasks(tools, tmp_path):
    _, runs = traced(tools, tmp_path, None, "two_services", "traced")
    assert [run.root.node for run in runs] == ["POST /ask"] * 2
    for run in runs:
        _, call, *requests, first, second, last = run.steps
        assert last.after == (first.id, second.id)
        for tool, request in zip((first, second), requests, strict=True):
            assert tool.attributes["tool.inferred"]
            assert (tool.after, [wait.step for wait in tool.waits]) == ((call.id,), [request.id])
    # Its tools are bare requests, for which nothing can answer.
    options = "--allow", "127.0.0.1", "--run-tool", "*"
    check_replay(tools, tmp_path, None, "two_services", options=options)
