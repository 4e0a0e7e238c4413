"""Records the 481 tau conversations through the openai client, replays them, and plants changes.

python benchmarks/replay.py

Set GRAPHAGENT_DATA to the folder that holds `tau`. A loopback server, whose CPU is not counted,
gives the model's real turns, and the tools give their real results. The sets have no tool
definitions, so those are made up. A replay's CPU includes loading the runs and storing new ones.
It exits 1 if an unchanged run differs, if that CPU is over 1.5 times the recording's, or if the
first difference does not name a planted change in just the runs that it touches.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from tau import dialogues, up_to_last_reply

TARGET = 1.5

AGENT = """
import json, os, pathlib
from openai import OpenAI
from graphagent import step

client = OpenAI(base_url=os.environ["MODEL_URL"], api_key="placeholder")
results = []
{tools}

@step
def support(number, domain, policy, customer_says, tool_names):
    tools = [
        {{"type": "function", "function": {{"name": name, "description": globals()[name].__doc__}}}}
        for name in tool_names
    ]
    messages = [{{"role": "system", "content": policy}}]
    for said in customer_says:
        messages += said
        reply = client.chat.completions.create(
            model="gpt-4o", messages=messages, tools=tools, user=str(number)
        )
        messages.append(reply.choices[0].message.to_dict())
        for call in reply.choices[0].message.tool_calls or ():
            name, arguments = call.function.name, json.loads(call.function.arguments)
            result = globals()[name](**arguments)
            messages.append({{"role": "tool", "tool_call_id": call.id, "content": result}})

if __name__ == "__main__":
    for case in json.loads(pathlib.Path("cases.json").read_text()):
        results[:] = case.pop("results")
        support(**case)
"""
TOOL = '''
def {name}(**arguments):
    """Does {name}."""
    return results.pop(0)
'''

# The edit of the agent, the runs that it touches, and what their first difference must say.
CHANGES = {
    "a tool's description": (
        ("Does get_order_details.", "Does get_order_details, slowly."),
        lambda case, _: "get_order_details" in case["tool_names"],
        ("tools", "slowly"),
    ),
    "an argument": (
        (
            "            result = ",
            "            if name == 'cancel_reservation': arguments['reservation_id'] += '-b'\n"
            "            result = ",
        ),
        lambda _, called: "cancel_reservation" in called,
        ("arguments", "reservation_id"),
    ),
    "a prompt": (
        ('"content": policy}', '"content": policy + " Be brief." * (domain == "airline")}'),
        lambda case, _: case["domain"] == "airline",
        ("message", "Be brief."),
    ),
}


@cache
def conversations():
    """Each one's domain and messages, up to the model's last turn and its results."""
    found = []
    for dialogue in dialogues(Path(os.environ["GRAPHAGENT_DATA"]) / "tau"):
        messages = up_to_last_reply(dialogue.messages)
        if calls := messages[-1].get("tool_calls"):
            messages = dialogue.messages[: len(messages) + len(calls)]
        found.append((dialogue.domain, messages))
    return found


def tools_called(messages):
    return {call["function"]["name"] for said in messages for call in said.get("tool_calls", ())}


def cases():
    """The arguments of each run, and its tools' results."""
    offered = {}
    for domain, messages in conversations():
        offered.setdefault(domain, set()).update(tools_called(messages))
    for number, (domain, messages) in enumerate(conversations()):
        before_turns = [[]]
        for said in messages[1:]:
            if said["role"] == "assistant":
                before_turns.append([])
            elif said["role"] == "user":
                before_turns[-1].append(said)
        yield {
            "number": number,
            "domain": domain,
            "policy": messages[0]["content"],
            "customer_says": before_turns[:-1],
            "tool_names": sorted(offered[domain]),
            "results": [said["content"] for said in messages if said["role"] == "tool"],
        }


class Model(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1
    requests = 0

    def do_POST(self):
        Model.requests += 1
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = conversations()[int(request["user"])][1][len(request["messages"])]
        usage = {"prompt_tokens": 1000, "completion_tokens": 50}
        choice = {"index": 0, "message": said, "finish_reason": "stop"}
        body = json.dumps(
            {"id": f"c{Model.requests}", "choices": [choice], "usage": usage}
        ).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def graphagent(folder, *args):
    """What the command printed, and its seconds of CPU."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, "-m", "graphagent_cli", *args], cwd=folder, stdout=subprocess.PIPE
    )
    if done.returncode not in (0, 3):
        raise SystemExit(f"graphagent {args[0]} failed")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done.stdout, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def replayed(folder, agent):
    """Each run's differences, in the order of the conversations, and the seconds of CPU."""
    (folder / "agent.py").write_text(agent)
    with tempfile.TemporaryDirectory() as journal:
        args = "replay", "--json", "--journal", journal, "--call", "agent:support"
        printed, seconds = graphagent(folder, *args)
    return [run["differences"] for run in json.loads(printed)], seconds


def main(folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    Thread(target=server.serve_forever, daemon=True).start()
    os.environ["MODEL_URL"] = f"http://127.0.0.1:{server.server_port}/v1"
    all_cases, called = list(cases()), [tools_called(said) for _, said in conversations()]
    agent = AGENT.format(tools="".join(TOOL.format(name=n) for n in sorted(set().union(*called))))
    (folder / "cases.json").write_text(json.dumps(all_cases))
    (folder / "agent.py").write_text(agent)

    _, recording = graphagent(folder, "run", "--content", "agent.py")
    calls = Model.requests
    runs, replaying = replayed(folder, agent)
    differing, ratio = sum(map(bool, runs)), replaying / recording
    print(f"{len(runs)} runs with {calls:,} model calls: {differing} differ")
    print(f"CPU: {recording:.1f} s to record, {replaying:.1f} s to replay, {ratio:.2f} times")
    is_good = len(runs) == len(all_cases) and not differing and ratio <= TARGET

    for name, (edit, touches, (kind, words)) in CHANGES.items():
        runs, _ = replayed(folder, agent.replace(*edit))
        touched = list(map(touches, all_cases, called))
        own = [found for found, is_touched in zip(runs, touched, strict=True) if is_touched]
        named = sum(
            found[0]["kind"] == kind and words in found[0]["text"] for found in own if found
        )
        others = sum(map(bool, runs)) - sum(map(bool, own))
        print(
            f"{name}: named first in {named} of the {len(own)} runs touched; {others} others differ"
        )
        is_good &= named == len(own) > 0 and not others
    print(f"Requests during the replays: {Model.requests - calls}")
    return is_good and Model.requests == calls


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
