"""The commonest agent: a loop around a model's API, with ordinary functions as tools."""

import json

import requests

from scripted_model import Reply, ScriptedModel


def asking_for(*calls, answer="It has shipped."):
    """A model that asks for these tools, and answers once it has their results."""

    def reply(request):
        return answer if request["messages"][-1]["role"] == "tool" else Reply(calls=calls)

    return ScriptedModel(reply)


def ask(model, messages, **options):
    body = {"model": "gpt-4o-mini", "messages": messages, **options}
    response = requests.post(f"{model.url}/v1/chat/completions", json=body, timeout=60)
    response.raise_for_status()
    messages.append(response.json()["choices"][0]["message"])
    return messages[-1].get("tool_calls", ())


def result_of(call, tools):
    result = tools[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": str(result)}


def converse(model, tools, question="Where is A1?", history=None, map=map):
    messages = [] if history is None else history
    messages.append({"role": "user", "content": question})
    while calls := ask(model, messages):
        messages += map(lambda call: result_of(call, tools), calls)
    return messages[-1]["content"]


def unregistered(function):
    """A library's wrapper, in which we do not look for a tool's function."""
    return eval("lambda **arguments: run(**arguments)", {"run": function})


def tools_of(run):
    return [step for step in run.steps if step.operation == "tool"]


def outline(run):
    """The steps inside the root: "chat" for a model call, and a name for any other."""
    return [
        "chat"
        if step.operation == "chat"
        else step.node + "?" * ("tool.inferred" in step.attributes)
        for step in run.steps[1:]
    ]
