"""`show`, the page and the notebook tell the same story of a run."""

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from graphagent_cli._commands import advise, show
from graphagent_exporters._page.detail import run_detail
from graphagent_exporters._page.text import Allowance
from graphagent_trace import to_otlp_json
from said_runs import CHAT, model, user
from simulated_runs import error
from waiting_runs import held_up, program, span, wait


@pytest.fixture
def printed(tmp_path):
    def text(command, *runs, options=()):
        for number, run in enumerate(runs):
            (tmp_path / f"{number}.jsonl").write_text(to_otlp_json(run), "utf-8")
        done = CliRunner().invoke(
            command.command, [str(tmp_path), *options], catch_exceptions=False
        )
        return " ".join(done.output.split())

    return text


def on_the_page(run):
    return run_detail(run, Allowance(10**6, 10**4))


def test_a_providers_pauses_show_everywhere(printed):
    said = "Held up by the provider: 2 failed attempts (HTTP 429), and 1.5 s of pauses"
    for text in (printed(show, held_up()), str(on_the_page(held_up())), held_up()._repr_html_()):
        assert said in text
    assert "tried again after a pause of 1 s" in printed(show, held_up())


def test_a_step_that_a_siblings_error_cancelled_did_not_wait_for_it(printed):
    steps = [
        span(1, "a", 0, 100, **error("x")),
        span(2, "b", 0, 101, [wait(1, 0, 100)], status="CANCELLED"),
    ]
    run = program(102, [wait(1, 0, 100), wait(2, 100, 101)], *steps)
    text = printed(show, run)
    assert "cancelled when a failed" in text
    assert "waited" not in text
    assert "waits" not in on_the_page(run)["steps"][2]


def test_a_step_that_only_held_the_loop_is_not_drawn_as_critical():
    held = wait(1, 0, 100, "limit", "event loop")
    steps = span(1, "short", 0, 120, blocking=0.1), span(2, "long", 100, 200, [held])
    detail = on_the_page(program(200, [wait(1, 0, 120), wait(2, 120, 200)], *steps))
    assert [each["name"] for each in detail["vertices"] if each.get("critical")] == ["main", "long"]


def test_show_draws_a_called_run_inside_its_caller(printed):
    caller = program(100, [wait(1, 0, 100)], span(1, "ask", 0, 100))
    called = program(90, [wait(1, 10, 90)], span(1, "search", 10, 90))
    called = replace(called, id="5" * 16, caller={"trace_id": "trace", "run": caller.id, "id": 1})
    text = printed(show, caller, called)
    assert "4 steps" in text
    assert f"stored as run {called.id} search" in text


@pytest.mark.parametrize("step_id", ["0", "1"])
def test_a_call_and_its_task_show_the_output_schema(printed, step_id):
    shape = {"type": "json_schema", "json_schema": {"schema": {"description": "The depot's city"}}}
    asked = {"messages": [user("Where?")], "response_format": shape}
    run = program(
        10, [], span(1, "chat", 0, 10, attributes=CHAT, input=asked, output=model("Oslo"))
    )
    root = replace(run.root, attributes={"is_task": True}, input="Where?", output="Oslo")
    run = replace(run, steps=(root, run.steps[1]))
    assert "The depot's city" in printed(show, run, options=["--step", step_id])


def test_no_view_shows_a_credential(printed):
    run = program(10, [], span(1, "ask", 0, 10, attributes={"api_key": "hunter2"}))
    assert "hunter2" not in printed(show, run) + str(on_the_page(run))


@pytest.mark.parametrize(
    ("fields", "unseen"),
    [
        ({}, "only with --content"),
        ({"input": "hi"}, "inside itself is not seen"),
        ({"input": "hi", "attributes": {"tool.inferred": True}}, "no known time or order: ask"),
        ({"input": "hi", "attributes": {"unread_calls": 2}}, "2 calls to a model's provider"),
    ],
)
def test_no_advice_comes_with_what_could_not_be_seen(printed, fields, unseen):
    text = printed(advise, program(10, [], span(1, "ask", 0, 10, **fields)))
    assert text.startswith("No advice")
    assert unseen in text
    assert ("--content" in text) == (not fields)
