"""A program whose spans have fresh ids in their names, and no parent unless a step is open."""

import time
import uuid

import pytest
from opentelemetry import trace

from graphagent_trace import differences, load
from replaying import record
from scripted_model import ScriptedModel
from support import run_command

APP = """
import os, uuid, requests
from opentelemetry import trace

span = trace.get_tracer("bus").start_as_current_span

def answer(question):
    team = uuid.uuid4()
    with span(f"create writer_{team}"):
        pass
    with span(f"publish writer_{team}"), span(f"process writer_{team}"):
        body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": question}]}
        requests.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    with span("ack"):
        pass

if __name__ == "__main__":
    answer("Refund A1")
    answer("Hello")
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bus")
    (folder / "app.py").write_text(APP)
    with ScriptedModel(lambda request: "Done") as model:

        def command(*args, status=0):
            done = run_command(*args, cwd=folder, env=model.env)
            assert done.returncode == status, done.stdout + done.stderr
            return done.stdout + done.stderr

        command.summary = command("run", "--content", "app.py")
        command.folder = folder
        command.runs = list(load(folder / ".graphagent"))
        yield command


def test_the_summary_says_how_to_make_a_task_one_run(command):
    assert len(command.runs) == 6
    assert "4 runs are spans with no model call or tool" in command.summary
    assert "put @step on the function" in command.summary


def test_show_prefers_a_run_with_a_call(command):
    printed = command("show")
    assert "Hello" in printed
    assert "Later runs hold no model call or tool" in printed
    assert "Hello" not in command("show", "--where", "name=ack")


@pytest.mark.parametrize("program", [["app.py"], ["--call", "app:answer"]])
def test_runs_with_nothing_to_answer_neither_differ_nor_lack_content(command, program):
    printed = command("replay", "--journal", "again", *program)
    assert "Replayed 2 runs: no difference." in printed
    assert "Not replayed: 4 runs" in printed
    assert "--content" not in printed


def test_one_change_is_one_group_whatever_ids_the_names_have(command):
    (command.folder / "edited.py").write_text(APP.replace("process writer", "process editor"))
    printed = command("replay", "--journal", "again", "--call", "edited:answer", status=3)
    assert "\n2 runs  " in printed
    assert "Each run may be only a part of what edited:answer does" in printed


def test_choosing_only_such_runs_is_an_error(command):
    printed = command("replay", "--where", "name=ack", "app.py", status=1)
    assert "it holds no model call or tool" in printed


def run_with(*names):
    span = trace.get_tracer("bus").start_as_current_span

    def program():
        with span("task"):
            for name in names:
                with span(name):
                    pass

    return record(program)[0]


@pytest.mark.parametrize(
    "fresh", [uuid.uuid4, lambda: uuid.uuid4().hex, time.time_ns], ids=["uuid", "hex", "time"]
)
def test_what_is_fresh_in_a_name_is_no_difference(fresh):
    before = run_with(f"send writer_{fresh()}_in")
    assert differences(before, run_with(f"send writer_{fresh()}_in")) == []
    found = differences(before, run_with(f"send editor_{fresh()}_in"))
    assert sorted(each.kind for each in found) == ["absent", "added"]


def test_an_id_that_both_runs_have_tells_steps_apart():
    one, other = (f"load order_{uuid.uuid4()}" for _ in range(2))
    [found] = differences(run_with(one, other), run_with(other))
    assert (found.kind, found.node) == ("absent", one)
