"""`graphagent replay`, on a plain tool loop that was recorded by `graphagent run --content`."""

import json
import shutil

import pytest

from clickhouse_server import new_database
from graphagent_trace import load
from scripted_model import Reply, ScriptedModel
from support import run_command

APP = """
import json, os, pathlib, requests

PROMPT = "You answer for a shop."

def refund(order):
    with open("refunds.txt", "a") as file:
        print(order, file=file)
    return {"refunded": order}

def answer(question):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
    while True:
        body = {"model": "gpt-4o-mini", "messages": messages}
        reply = requests.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
        messages.append(said := reply.json()["choices"][0]["message"])
        if "tool_calls" not in said:
            return said["content"]
        for call in said["tool_calls"]:
            result = refund(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})

if __name__ == "__main__":
    for question in ("Refund A1", "Hello", "Refund B2"):
        print(answer(question))
"""


def reply(request):
    last = request["messages"][-1]["content"]
    if last.startswith("Refund"):
        return Reply(calls=[("refund", {"order": last.split()[1]})])
    return f"Done: {last}"


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(reply) as model:
        yield model


@pytest.fixture(scope="module")
def recorded(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "app.py").write_text(APP)
    done = run_command("run", "--content", "app.py", cwd=folder, env=model.env)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def replay(cli, model, recorded, tmp_path):
    """Runs the command in a copy of the recorded folder, after an edit of the program."""
    shutil.copytree(recorded, tmp_path, dirs_exist_ok=True)
    model.requests.clear()

    def replay(*args, edit=("", ""), status=0):
        (tmp_path / "app.py").write_text(APP.replace(*edit))
        done = cli("replay", *args, env=model.env)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout if status in (0, 3) else done.stderr

    yield replay
    assert (tmp_path / "refunds.txt").read_text().split() == ["A1", "B2"]


def test_a_script_runs_once_against_its_latest_process(replay, model, tmp_path):
    for _ in range(2):  # the first replay is not itself replayed
        printed = replay("app.py")
        assert "Done: {'refunded': 'B2'}\nReplayed 3 runs: no difference." in printed
        assert "Model calls: 5 answered from the record" in printed
        assert "Tools: 2 answered from the record, 0 run.\nA change inside a tool" in printed
    runs = list(load(tmp_path / ".graphagent"))
    originals = [run.id for run in runs if "replay.of" not in run.tags]
    assert sorted(filter(None, (run.tags.get("replay.of") for run in runs))) == sorted(
        originals * 2
    )
    assert model.requests == []


def test_runs_are_grouped_by_their_first_difference(replay):
    printed = replay("--call", "app:answer", edit=("str(result)", "str(result) + '!'"), status=3)
    assert "Replayed 3 runs: 2 would change." in printed
    assert printed.count("chat gpt-4o-mini  message") == 1


@pytest.mark.real
def test_the_runs_that_a_stop_cut_short_are_not_said_to_change(replay):
    printed = replay("app.py", edit=('"Hello"', '"Hi"'), status=3)
    assert "Replayed 3 runs: 1 would change, and the stop cut 1 short." in printed


def test_a_stopped_replay_is_listed_as_a_replay_that_did_not_finish(replay, cli, tmp_path):
    edit = 'refund(**json.loads(call["function"]["arguments"]))', 'refund("C3")'
    replay("--call", "app:answer", "--search", "A1", edit=edit, status=3)
    original, *_, again = sorted(load(tmp_path / ".graphagent"), key=lambda run: run.root.start_ns)
    assert again.root.status == "CANCELLED"
    assert again.notes[-1].startswith("The replay stopped: refund")
    assert cli("list").stdout.endswith(f"(replay of {original.id[:8]})\n")


def test_json_lists_each_run_with_its_differences(replay):
    args = "--call", "app:answer", "--search", "hello", "--json"
    [listed] = json.loads(replay(*args, edit=("a shop", "a bank"), status=3))
    assert listed.keys() == {"run", "trace_id", "differences"}
    text = "system message: You answer for a [-shop.-]{+bank.+}"
    assert listed["differences"] == [
        {"kind": "message", "node": "chat gpt-4o-mini", "text": text, "first": True}
    ]


@pytest.mark.real
def test_live_says_what_was_sent_and_what_was_saved(replay, model):
    args = "--call", "app:answer", "--changed", "live"
    printed = replay(*args, edit=("str(result)", "json.dumps(result) + '!'"), status=3)
    assert "3 answered from the record" in printed
    assert f"{len(model.requests)} sent" in printed
    assert len(model.requests) == 2


@pytest.mark.real
@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ((), 2, "give either --call"),
        (("absent.py",), 2, "does not exist"),
        (("-m", "absent"), 1, "absent"),
        (("--call", "app"), 1, "MODULE:FUNCTION"),
        (("--call", "app:absent"), 1, "has no attribute 'absent'"),
        (("--call", "app:PROMPT"), 1, "not a function"),
        (("--from", "1", "app.py"), 2, "must be 'live'"),
        (("--trace-id", "absent", "--call", "app:answer"), 1, "none of the 3 runs"),
    ],
)
def test_bad_input_gets_a_clear_error(replay, args, status, message):
    printed = replay(*args, status=status)
    assert message in printed
    assert "Traceback" not in printed


@pytest.fixture
def url():
    with new_database() as url:
        yield url


@pytest.mark.real
def test_a_clickhouse_journal_is_a_source_and_keeps_the_new_runs(replay, cli, url):
    assert cli("send", "--journal", url).returncode == 0
    for program in (("--call", "app:answer"), ("--since", "1d", "app.py")):
        assert "Replayed 3 runs: no difference." in replay(
            "--source", url, "--journal", url, *program
        )
    assert len(json.loads(cli("list", url, "--json").stdout)) == 9


FUNCTIONS = """
import asyncio, dataclasses, app
from graphagent import Flow, Node, State, step

@dataclasses.dataclass
class Ticket:
    text: str

@step
async def own_step(ticket: Ticket, *more, polite=False):
    yield app.answer(f"{ticket.text} {more} {polite}")

async def reply(state):
    return bool(app.answer(state["text"] + state["end"]))

async def by_keys(text, end):
    await Flow([Node("reply", reply)]).run("reply", State({"text": text, "end": end}))

def rewriting(question):
    return app.answer(f"The customer says: {question}")

def needing_more(question, user): ...

async def main():
    with step("request", trace_id="own_step"):
        [_ async for _ in own_step(Ticket("Hi"), 1, 2, polite=True)]
    with step("request", trace_id="by_keys"):
        await by_keys("Hi", "!")
    with step("request", trace_id="rewriting"):
        rewriting("Hi")

if __name__ == "__main__":
    asyncio.run(main())
"""


@pytest.mark.real
def test_what_a_function_is_given(replay, cli, model, tmp_path):
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    assert cli("run", "--content", "functions.py", env=model.env).returncode == 0

    def call(name, trace_id=None, status=0):
        return replay("--trace-id", trace_id or name, "--call", f"functions:{name}", status=status)

    assert "Returned: ['Done: Hi (1, 2) True']" in call("own_step")
    assert "no difference" in call("by_keys")
    assert "The input of functions:rewriting was guessed" in call("rewriting", status=3)
    assert "missing a required argument: 'user'" in call("needing_more", "rewriting", status=1)


SERVICE = """
import json, sys
from fastapi import FastAPI
from fastapi.testclient import TestClient
from openai import OpenAI
from pydantic import BaseModel

app, client = FastAPI(), OpenAI()

class Question(BaseModel):
    text: str

def refund(order: str) -> dict:
    print("REFUNDED", order)
    return {"refunded": order}

def answer(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    while True:
        said = client.chat.completions.create(model="m", messages=messages).choices[0].message
        if not said.tool_calls:
            return said.content
        messages.append(said)
        for call in said.tool_calls:
            result = json.dumps(refund(**json.loads(call.function.arguments)))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

@app.post("/ask")
def ask(question: Question):
    return {"answer": answer(question.text)}

if __name__ == "__main__":
    for n in (16, 17):
        headers = {"X-Request-ID": f"r-{n}"}
        TestClient(app).post("/ask", json={"text": f"Refund A{n}"}, headers=headers)
"""


@pytest.mark.real
def test_a_services_request_is_replayed_through_its_handler_or_what_that_calls(
    cli, model, tmp_path
):
    (tmp_path / "app.py").write_text(SERVICE)
    assert "REFUNDED A17" in cli("run", "--content", "app.py", env=model.env).stdout
    model.requests.clear()
    for function in ("app:answer", "app:ask"):
        done = cli("replay", "--trace-id", "r-17", "--call", function, env=model.env)
        assert done.returncode == 0, done.stdout + done.stderr
        assert done.stdout.startswith("Replayed 1 run: no difference.\nReturned: ")
        assert 'Done: {"refunded": "A17"}' in done.stdout
    assert model.requests == []
