"""How `show` reads a conversation: history apart, and every tool in its place."""

import pytest
from msgspec.structs import replace

from graphagent_trace import to_otlp_json
from said_runs import CHAT, TOOL, asks, model, recorded, result, user

HISTORY = [user("first question"), asks(order_id="A-1"), result("old result"), model("old answer")]


@pytest.fixture
def shown(cli, tmp_path):
    def conversation_of(run, *options):
        (tmp_path / "run.json").write_text(to_otlp_json(run))
        text = cli("show", "run.json", *options).stdout
        return [line.strip() for line in text[text.index("Conversation") :].splitlines()]

    return conversation_of


def test_history_is_folded_and_the_last_tools_are_shown(shown):
    run = recorded(
        (CHAT, [*HISTORY, user("second question")], asks("c2", order_id="B-2")),
        (TOOL, {"order_id": "B-2"}, "never sent back"),
        (TOOL, {"audit": True}, "named by no message"),
    )
    assert shown(run)[:11] == [
        "Conversation",
        "… history: 4 messages from before this run; see --all",
        *("user", "second question"),
        *("assistant  step 1", '→ find({"order_id": "B-2"})'),
        *("tool  step 2, in no message", "← never sent back"),
        *("tool  step 3, in no message", '→ find({"audit": true})', "← named by no message"),
    ]


def test_a_node_that_failed_on_its_messages_called_no_model(shown):
    run = recorded(({}, {"messages": [*HISTORY, user("second question")]}, None))
    error = {"type": "KeyError", "message": "x", "stack": ""}
    run = replace(run, steps=(run.root, replace(run.steps[1], status="ERR", error=error)))
    lines = shown(run, "--all")
    assert lines[0] == "Conversation  no model call was recorded"
    assert [line for line in lines if line.startswith(("user", "assistant"))] == [
        *("user  history", "assistant  history", "assistant  history", "user")
    ]


def test_what_another_agent_said_in_this_run_and_a_prefill_are_no_history(shown):
    critic = {"role": "system", "content": "Review it."}
    run = recorded(
        (CHAT, [user("Write."), model("Once")], model(" upon a time")),
        (CHAT, [critic, user("Write."), model(" upon a time"), user("Good?")], model("Yes")),
    )
    assert not any("history" in line for line in shown(run))


def test_tool_calls_that_a_framework_retells_as_text_are_no_history(shown):
    retold = model("Calling tools: [{'id': 'c2', 'name': 'find'}]")
    run = recorded(
        (CHAT, [user("Where?")], asks("c2", order_id="B-2")),
        (CHAT, [user("Where?"), retold, user("Observation: shipped")], model("Shipped.")),
    )
    assert not any("history" in line for line in shown(run))


def test_a_step_says_that_it_appended_what_the_state_already_held(cli, tmp_path):
    run = recorded(({}, {"log": ["x"]}, {"log": ["x"]}), ({}, {"log": ["x", "x"]}, None))
    (tmp_path / "run.json").write_text(to_otlp_json(run))
    assert "state   log appended" in cli("show", "run.json", "--step", "1").stdout
