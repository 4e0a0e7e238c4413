"""Advice names the right steps, predicts the saving, and leaves well-built flows alone."""

import asyncio
import json
import re
import shutil

import pytest
from msgspec.structs import replace

from graphagent import Flow, Map, State
from graphagent_exporters import Journal
from graphagent_trace import advice, load
from simulated_runs import error, flow, simulate, step
from support import ROOT, run_command
from waiting_runs import held_up, in_rounds, limited, program, span, wait

TOOL = {"gen_ai.operation.name": "execute_tool"}
CHAT = {"gen_ai.operation.name": "chat", "model": "scripted", "cost_usd": 0.25}


def summary(runs):
    return [(item.kind, item.nodes, round(item.seconds * 1000)) for item in advice(runs)]


def series(*uses, length=100, **root):
    """A flow of nodes in series. Each use is a name and that step's other fields."""
    steps = [
        step(n, name, (n - 1) * length, n * length, after=(n - 1,) if n > 1 else (), **fields)
        for n, (name, fields) in enumerate(uses, 1)
    ]
    return flow(len(steps) * length, *steps, **{"expr": "…", **root})


def keys(name, reads="", writes="", **more):
    return name, {"reads": tuple(reads), "writes": tuple(writes), **more}


def tool(name, arguments, result, **more):
    return name, {"kind": "step", "attributes": TOOL, "input": arguments, "output": result, **more}


def chat(prompt, *parts):
    said = [{"role": "user", "parts": [{"type": "text", "content": prompt}]}]
    parts = [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]
    content = {"input": {"messages": said}, "output": [{"role": "assistant", "parts": parts}]}
    return "chat", {"kind": "step", "attributes": CHAT, **content}


def asks_for(name, **arguments):
    return {"type": "tool_call", "id": "call-1", "name": name, "arguments": arguments}


def test_a_barrier_is_worded_for_its_framework():
    run = in_rounds({"a1": 50, "b1": 250}, {"a2": 250, "b2": 50})
    assert summary(run) == [("barrier", ("a2",), 200)]
    assert "superstep" in advice(run)[0].text


def test_a_semaphore_is_doubled():
    times = dict(zip("abcdefg", [90, 20, 50, 70, 30, 60, 40], strict=True))
    run, doubled = limited(times, 2), limited(times, 4)
    [item] = advice(run)
    assert item.seconds == pytest.approx(run.root.duration - doubled.root.duration)
    assert (item.kind, item.nodes) == ("limit", tuple("cdefg"))
    assert "Semaphore(4)" in item.text


def test_a_maps_limit_is_doubled():
    before, after = (simulate(("map", "m", size, 9), lambda _, n: 20 + 7 * n) for size in (2, 4))
    [item] = advice(before)
    assert item.seconds == pytest.approx(before.root.duration - after.root.duration)
    assert item.nodes == ("m",)
    assert "concurrency=4" in item.text


def test_a_limit_that_other_runs_hold_is_an_estimate():
    queued = wait(None, 0, 80, "limit", "Semaphore-1", 4)
    [item] = advice(program(100, [wait(1, 0, 100)], span(1, "call", 0, 100, waits=[queued])))
    assert item.seconds == pytest.approx(0.04)
    assert any("outside the run" in note for note in item.notes)


def test_a_blocking_step_is_moved_to_a_thread():
    late = wait(1, 0, 200, "limit", "event loop", 1)
    run = program(
        350,
        [wait(1, 0, 350), wait(2, 0, 350)],
        span(1, "parse", 0, 200, blocking=0.2),
        span(2, "fetch", 200, 350, blocking=0.0, waits=[late]),
    )
    assert summary(run) == [("blocking", ("parse",), 150)]
    assert "held the event loop for 200 ms" in advice(run)[0].text
    healthy = [WELL_BUILT["no evidence"]] * 30
    assert advice([run, *healthy]) == []
    assert [each.kind for each in advice([run, run, *healthy])] == ["blocking"]


def test_steps_with_separate_keys_run_together_up_to_the_first_that_reads_them():
    run = series(keys("a", "q", "x"), keys("b", "q", "y"), keys("c", "q", "z"), keys("d", "x", "w"))
    assert summary(run) == [("independent", ("a", "b", "c"), 200)]
    [item] = advice(run)
    assert "(a & b & c)" in item.text
    assert "Side effects" in item.notes[0]


def test_content_is_evidence_too():
    weather = tool("weather", {"city": "Oslo"}, {"city": "Oslo", "sky": "clear"})
    run = series(weather, tool("hotels", {"city": "Oslo"}, ["Grand"]))
    assert summary(run) == [("independent", ("weather", "hotels"), 100)]
    assert "asyncio.gather" in advice(run)[0].text


def test_a_repeated_call_saves_its_time_and_cost():
    run = series(chat("Sum it up", "Short."), ("wait", {}), chat("Sum it up", "Brief."))
    assert summary(run) == [("repeated", ("chat",), 100)]
    assert advice(run)[0].cost_usd == 0.25


def test_failed_attempts_and_their_backoff_are_saved():
    run = flow(
        400,
        step(1, "ask", 0, 100, attributes={"cost_usd": 0.5}, **error("busy", "RateLimitError")),
        step(2, "ask", 150, 250, after=(1,), via="retry", attempt=2, status="TIMEOUT"),
        step(3, "ask", 350, 400, after=(2,), via="retry", attempt=3, attributes={"cost_usd": 2}),
    )
    assert summary(run) == [("retries", ("ask",), 350)]
    assert advice(run)[0].cost_usd == 0.5


def test_a_made_up_identifier_is_named_without_its_value():
    arguments = {"order": "ZX-90417"}
    run = series(
        chat("Refund me", asks_for("refund", **arguments)), tool("refund", arguments, "no")
    )
    assert summary(run) == [("ungrounded", ("refund",), 0)]
    assert "/order" in advice(run)[0].text
    assert "90417" not in advice(run)[0].text


def test_savings_are_for_the_mean_run_and_the_example_saves_most():
    def runs():
        yield series(keys("a", "", "x"), keys("b", "", "y"))
        yield replace(series(keys("a", "", "x"), keys("b", "", "y"), length=300), id="best")
        yield series(keys("a", "", "x"))
        yield in_rounds({"a1": 50, "b1": 2050}, {"a2": 2050, "b2": 50})

    first, second = advice(runs())
    assert (first.kind, first.seconds, first.runs) == ("barrier", 0.5, 1)
    assert (second.seconds, second.runs, second.run) == (pytest.approx(0.1), 2, "best")
    assert advice([]) == []


def test_advice_on_guessed_order_says_so():
    [item] = advice(series(keys("a", "", "x"), keys("b", "", "y", via="inferred")))
    assert any("guessed from timing" in note for note in item.notes)


def sampled_at_once():
    calls = (chat("A name?", name) for name in ("Ash", "Elm", "Oak"))
    return flow(100, *(step(n, name, 0, 100, **more) for n, (name, more) in enumerate(calls, 1)))


WELL_BUILT = {
    "no evidence": series(("a", {}), ("b", {})),
    "a pipeline": series(keys("a", "q", "x"), keys("b", "x", "y"), keys("c", "y", "z")),
    "a read before a write": series(keys("a", "x", "y"), keys("b", "", "x")),
    "two writes": series(keys("a", "", "x"), keys("b", "", "x")),
    "a check first": series(keys("check", "q"), keys("act", "q", "y")),
    "a condition": series(keys("a", "", "x"), keys("b", "", "y", via="success")),
    "a route": series(keys("a", "", "x", result="web"), keys("web", "", "y", via="route")),
    "two that compute": series(keys("a", "", "x", blocking=0.1), keys("b", "", "y", blocking=0.1)),
    "quick steps": series(keys("a", "", "x"), keys("b", "", "y"), length=6),
    "a result passed on": series(tool("find", {"q": "kettle"}, 4417), tool("buy", {"id": 4417}, 1)),
    "a chosen tool": series(chat("Time?", asks_for("clock")), tool("clock", {}, "noon")),
    "polling": series(tool("poll", {"job": 7}, "job 7 runs"), tool("poll", {"job": 7}, "done")),
    "sampling": sampled_at_once(),
    "even rounds": in_rounds({"a1": 100, "b1": 101}, {"a2": 100, "b2": 100}),
    "a barrier off the path": in_rounds({"a1": 50, "b1": 250}, {"a2": 50, "b2": 250}),
    "a roomy Map": simulate(("map", "m", 8, 8), lambda *_: 100),
    "a roomy semaphore": limited({"a": 100, "b": 100}, 2),
    "a limit off the path": simulate(
        ("&", "slow", ("map", "m", 1, 3)), lambda name, _: 900 if name == "slow" else 100
    ),
    "blocking alone": program(100, [wait(1, 0, 100)], span(1, "parse", 0, 100, blocking=0.1)),
    "a fallback": series(("a", error("no")), ("b", {"via": "failure"})),
}


@pytest.mark.parametrize("name", WELL_BUILT)
def test_a_well_built_flow_gets_no_advice(name):
    assert advice(WELL_BUILT[name]) == []


def test_the_command_gives_the_same_as_text_and_as_json(tmp_path):
    async def fetch(state, item):
        await asyncio.sleep(0.05)
        return True

    with Journal(tmp_path) as journal:
        state = State({"pages": [1, 2]})
        pages = Map("pages", fetch, over="pages", concurrency=1, register=False)
        asyncio.run(Flow([pages], observers=[journal]).run("pages", state))
    [item] = json.loads(run_command("advise", str(tmp_path), "--json").stdout)
    assert (item["kind"], item["nodes"], item["runs"]) == ("limit", ["pages"], 1)
    shown = " ".join(run_command("advise", str(tmp_path)).stdout.split())
    assert item["text"] in shown
    assert f"graphagent show --run {item['run']}" in shown
    assert "only with --content" in shown


@pytest.mark.real
def test_the_guide_removes_the_barrier_that_advise_finds_in_the_example(tmp_path, monkeypatch):
    pytest.importorskip("langgraph")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    guide = (ROOT / "docs/guides/make-it-faster.md").read_text("utf-8")
    (tmp_path / "app.py").write_text(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[0])
    answers, barriers = [], []
    for folder, script in (("before", "examples/langgraph_agent.py"), ("after", "app.py")):
        answers.append(run_command("run", "--journal", folder, script, cwd=tmp_path).stdout)
        found = advice(load(tmp_path / folder))
        barriers.append([item.nodes for item in found if item.kind == "barrier"])
    assert answers[0] == answers[1] != ""
    assert barriers == [[("fetch_orders",)], []]


@pytest.mark.parametrize("content", [True, False])
def test_tools_that_one_reply_asked_for_can_run_together_whatever_words_they_share(content):
    def ran(name):
        named = TOOL | {"gen_ai.tool.call.id": name}
        return tool(name, {"order": "seven"}, "order seven is fine", attributes=named)

    calls = [{"type": "tool_call", "id": name, "name": name} for name in ("check", "track")]
    run = series(chat("Order seven?", *calls), ran("check"), ran("track"))
    if not content:
        run = replace(run, steps=tuple(replace(s, input=None, output=None) for s in run.steps))
    assert summary(run) == [("independent", ("check", "track"), 100)]
    assert "one reply asked for them together" in advice(run)[0].text
    assert "asyncio.gather() or a thread pool" in advice(run)[0].text


def test_a_providers_refusals_and_the_pauses_after_them_are_priced():
    run = held_up()
    assert summary(run) == [("retries", ("chat small",), 1540)]
    assert "2 failed attempts (HTTP 429), and 1.5 s of pauses" in advice(run)[0].text
