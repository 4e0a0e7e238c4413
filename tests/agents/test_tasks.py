"""Model calls outside any run are joined into one run for each task."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest
import requests
from opentelemetry import trace

from framework_runs import recording, said
from graphagent import State, step
from graphagent_trace import instrument, runs_of
from graphagent_trace import messages as messages_of
from graphagent_trace._adapters.tools import tasks
from plain_loop import ask, asking_for, converse, outline, result_of, tools_of, unregistered
from scripted_model import Reply, ScriptedModel

ORDER, WEATHER = ("look_up", {"order": "A1"}), ("forecast", {"city": "Oslo"})


def look_up(order, database="the default"):
    return {"order": order, "state": "shipped"}


def forecast(city):
    return "sunny"


TOOLS = {"look_up": look_up, "forecast": forecast}


def test_a_loop_is_one_run_with_its_tools_in_the_order_that_they_ran():
    with asking_for(ORDER, WEATHER) as model, recording(content=True) as recorded:
        converse(model, TOOLS)
    run = recorded.run
    assert (run.root.node, run.root.input, run.root.output) == (
        "ask",
        "Where is A1?",
        "It has shipped.",
    )
    assert outline(run) == ["chat", "look_up", "forecast", "chat"]
    assert [step.after for step in run.steps[1:]] == [(), (1,), (2,), (3,)]
    first = tools_of(run)[0]
    assert (first.input, first.output) == ({"order": "A1"}, look_up("A1"))
    assert first.attributes["gen_ai.tool.call.id"] == "call_1_1"


def test_tools_in_threads_are_drawn_side_by_side_and_nothing_is_kept_without_content():
    both = threading.Barrier(2)

    def meet(side):
        both.wait(60)

    model = asking_for(("meet", {"side": "left"}), ("meet", {"side": "right"}))
    with model, recording() as recorded, ThreadPoolExecutor(2) as pool:
        converse(model, {"meet": meet}, map=pool.map)
    assert outline(recorded.run) == ["chat", "meet", "meet", "chat"]
    assert [step.after for step in recorded.run.steps[1:4]] == [(), (1,), (1,)]
    assert {(step.input, step.output) for step in recorded.run.steps} == {(None, None)}


def test_a_function_is_a_step_only_when_a_reply_asked_for_it():
    def forecast(city):
        return look_up("A1")  # which is asked for too, and is called again later

    with asking_for(WEATHER, ORDER) as model, recording() as recorded:
        converse(model, TOOLS | {"forecast": forecast})
        look_up("A1")
    assert outline(recorded.run) == ["chat", "forecast", "look_up", "chat"]
    assert {step.parent for step in recorded.run.steps[1:]} == {0}


@pytest.mark.parametrize("runtime", [True, False])
def test_a_tool_with_no_function_to_watch_is_inferred_and_says_so(runtime):
    code = look_up.__code__
    model = asking_for(ORDER, ("nameless", {"n": 1}))
    with model, recording(content=True, runtime=runtime) as recorded:
        converse(model, TOOLS | {"nameless": unregistered(lambda n: n + 1)})
        assert (look_up.__code__ is code) is not runtime
    first = "look_up" if runtime else "look_up?"
    assert outline(recorded.run) == ["chat", first, "nameless?", "chat"]
    _, before, _, inferred, after = recorded.run.steps
    assert (inferred.input, inferred.output) == ({"n": 1}, "2")
    assert before.end_ns <= inferred.start_ns <= inferred.end_ns <= after.start_ns


def test_an_inferred_tool_takes_the_time_of_the_one_step_that_was_its_work():
    model = asking_for(("nameless", {}))
    with model, recording() as recorded, step("request"):
        converse(model, {"nameless": unregistered(step("query")(lambda: None))})
    _, _, query, tool, last = recorded.run.steps
    assert (tool.start_ns, tool.after, tool.waits[0].step) == (query.start_ns, (1,), query.id)
    assert last.after == (tool.id,)


def test_a_tool_that_the_program_declined_to_run_is_no_step():
    with asking_for(("nameless", {})) as model, recording() as recorded:
        messages = [{"role": "user", "content": "Hello"}]
        ask(model, messages)
        ask(model, [*messages, {"role": "user", "content": "Do without."}])
    assert outline(recorded.run) == ["chat", "chat"]


def test_a_tool_that_the_program_tries_again_has_a_step_for_each_attempt():
    failures = [OSError(), OSError()]

    def flaky():
        if failures:
            raise failures.pop()

    def patiently():
        while True:
            with suppress(OSError):
                return flaky()

    with asking_for(("flaky", {})) as model, recording() as recorded:
        converse(model, {"flaky": patiently})
    attempts = [(step.attempt, step.status, step.via) for step in tools_of(recorded.run)]
    assert attempts == [(1, "ERR", "next"), (2, "ERR", "retry"), (3, "OK", "retry")]


def test_a_span_around_the_whole_loop_is_not_taken_for_a_tool_of_its_name():
    span = trace.get_tracer("app").start_as_current_span
    with asking_for(ORDER) as model, recording() as recorded, span("look_up"):
        converse(model, TOOLS)
    assert [step.operation for step in recorded.run.steps] == [None, "chat", "tool", "chat"]


def in_a_step(order):
    return "shipped"


def in_a_span(order):
    span = trace.get_tracer("app").start_as_current_span
    with span("execute_tool look_up"), span("execute_tool look_up"):
        return look_up(order)


def in_a_block(order):
    with step("look_up", operation="tool"):
        return look_up(order)


@pytest.mark.parametrize(
    "tool",
    [
        step(look_up),
        step("look_up")(in_a_step),
        step("look_up", operation="tool")(in_a_step),
        in_a_span,
        in_a_block,
    ],
)
@pytest.mark.parametrize("runtime", [True, False])
def test_a_tool_that_is_declared_joins_its_task_once(tool, runtime):
    with asking_for(ORDER) as model, recording(runtime=runtime) as recorded:
        converse(model, {"look_up": tool})
    assert [step.operation for step in recorded.run.steps] == [None, "chat", "tool", "chat"]
    assert "tool.inferred" not in tools_of(recorded.run)[0].attributes


def test_inside_a_run_of_the_programs_no_task_is_opened():
    with asking_for(ORDER, ("nameless", {})) as model, recording() as recorded, step("request"):
        converse(model, TOOLS | {"nameless": dict})
    assert recorded.run.root.node == "request"
    assert outline(recorded.run) == ["chat", "look_up", "nameless?", "chat"]


def test_an_agent_inside_a_tool_stays_inside_it():
    def forecast(city):
        return converse(inner, TOOLS)

    with asking_for(WEATHER) as model, asking_for(WEATHER) as inner, recording() as recorded:
        converse(model, {"forecast": forecast})
    assert outline(recorded.run) == ["chat", "forecast", "chat", "forecast", "chat", "chat"]
    assert [step.parent for step in recorded.run.steps[1:]] == [0, 0, 2, 2, 2, 0]


def test_conversations_that_take_turns_in_one_thread_stay_apart():
    def reply(request):
        last = request["messages"][-1]
        return (
            "Done."
            if last["role"] == "tool"
            else Reply(calls=[("look_up", {"order": last["content"]})])
        )

    with ScriptedModel(reply) as model, recording(content=True) as recorded:
        histories = [[{"role": "user", "content": order}] for order in ("A1", "B2")]
        asked = [ask(model, messages) for messages in histories]
        for messages, [call] in zip(histories, asked, strict=True):
            messages.append(result_of(call, TOOLS))
        for messages in histories:
            ask(model, messages)
    assert [outline(run) for run in recorded.runs] == [["chat", "look_up", "chat"]] * 2
    assert [(run.root.input, tools_of(run)[0].input["order"]) for run in recorded.runs] == [
        ("A1", "A1"),
        ("B2", "B2"),
    ]


def test_a_task_that_continues_a_conversation_shares_its_session():
    states, first, second = [], [], []
    with asking_for(ORDER) as model, instrument(lambda: states.append(State()) or states[-1]):
        converse(model, TOOLS, history=first)
        converse(model, TOOLS, "And when?", history=first)
        converse(model, TOOLS, history=second)
    one, again, other = (runs_of(state)[0].tags["session.id"] for state in states)
    assert one == again != other


def test_a_task_that_nothing_continues_ends_with_its_last_step_and_as_that_did():
    def forecast(city):
        raise OSError("no signal")

    with asking_for(WEATHER) as model, recording() as recorded, pytest.raises(OSError):
        converse(model, {"forecast": forecast})
    root, _, tool = recorded.run.steps
    assert (root.status, root.error["message"]) == ("ERR", "no signal")
    assert root.end_ns == pytest.approx(tool.end_ns, abs=1000)


def test_the_messages_of_a_task_are_its_question_and_its_last_reply():
    with asking_for(ORDER) as model, recording(content=True) as recorded:
        converse(model, TOOLS)
        ask(model, [{"role": "user", "content": "And B2?"}])
    assert [said(messages_of(run.root)) for run in recorded.runs] == [
        [("user", "Where is A1?"), ("assistant", "It has shipped.")],
        [("user", "And B2?"), ("assistant", "look_up")],
    ]


def test_a_waiting_task_ends_by_itself(monkeypatch):
    class Watcher:
        ended = threading.Event()

        def on_entry(self, state, entry):
            if entry[2]["parent"] is None:
                self.ended.set()

    monkeypatch.setattr(tasks, "TOOLS_PATIENCE_SECONDS", 0.01)
    with asking_for(("final_answer", {})) as model, instrument(observers=[Watcher()]):
        ask(model, [{"role": "user", "content": "Hello"}])
        assert Watcher.ended.wait(60)


def test_a_failed_call_keeps_its_task_for_a_retry_and_no_longer():
    busy, hello = Reply("Busy.", status=429), [{"role": "user", "content": "Hello"}]
    with ScriptedModel(busy, "Hi.", busy, "Bye.") as model, recording() as recorded:
        for _ in range(2):
            with pytest.raises(requests.HTTPError):
                ask(model, list(hello))
            ask(
                model,
                list(hello) if len(model.requests) == 1 else [{"role": "user", "content": "Bye"}],
            )
        statuses = [[step.status for step in run.steps] for run in recorded.runs]
    assert statuses == [["OK", "ERR", "OK"], ["ERR", "ERR"], ["OK", "OK"]]


def test_stopping_ends_a_task_that_waits_for_a_retry():
    model = ScriptedModel(Reply("Busy.", status=429))
    with model, recording() as recorded, pytest.raises(requests.HTTPError):
        converse(model, TOOLS)
    assert [step.status for step in recorded.run.steps] == ["ERR", "ERR"]


async def fetch(order):
    await asyncio.sleep(0)
    return asyncio.current_task().get_name()


@pytest.mark.real
@pytest.mark.parametrize("ids", ["distinct", "all alike"])
async def test_200_concurrent_tasks_with_equal_prompts_stay_apart(ids):
    httpx = pytest.importorskip("httpx")
    numbers, all_asked, states = count(), asyncio.Barrier(200), []

    async def answer(request):
        last = json.loads(request.content)["messages"][-1]
        message = {"role": "assistant", "content": last["content"]}
        if last["role"] == "user":
            function = {"name": "fetch", "arguments": '{"order": "A1"}'}
            call_id = f"call_{next(numbers) if ids == 'distinct' else 0}"
            message["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
        await all_asked.wait()
        return httpx.Response(
            200, json={"choices": [{"message": message, "finish_reason": "stop"}]}
        )

    async def agent(client):
        messages = [{"role": "user", "content": "Where is A1?"}]
        while True:
            reply = await client.post(
                "/v1/chat/completions", json={"model": "m", "messages": messages}
            )
            messages.append(reply.json()["choices"][0]["message"])
            if "tool_calls" not in messages[-1]:
                return
            await all_asked.wait()
            call_id = messages[-1]["tool_calls"][0]["id"]
            messages.append({"role": "tool", "tool_call_id": call_id, "content": await fetch("A1")})

    with instrument(lambda: states.append(State()) or states[-1], content=True):
        client = httpx.AsyncClient(
            base_url="http://model.test", transport=httpx.MockTransport(answer)
        )
        await asyncio.gather(*(agent(client) for _ in range(200)))
    runs = [run for state in states for run in runs_of(state)]
    assert [outline(run) for run in runs] == [["chat", "fetch", "chat"]] * 200
    assert all(tools_of(run)[0].output == run.root.output for run in runs)
    assert len({run.root.output for run in runs}) == 200


@pytest.mark.parametrize(
    ("tool", "choice", "ends"),
    [("final_answer", "auto", True), ("Order", "named", True), ("Order", "auto", False)],
)
def test_a_task_whose_answer_comes_as_a_tool_call_ends_soon(monkeypatch, tool, choice, ends):
    waits, offer = [], {"type": "function", "function": {"name": tool}}
    with asking_for((tool, {})) as model, recording(), monkeypatch.context() as patch:
        patch.setattr(tasks.IdleEnding, "wait_for", lambda _, seconds: waits.append(seconds))
        messages = [{"role": "user", "content": "Hello"}]
        ask(model, messages, tools=[offer], tool_choice=offer if choice == "named" else choice)
    assert waits[-1] == (5 if ends else 600)


def test_a_task_is_not_named_after_a_private_helper():
    def _complete():
        requests.post(f"{model.url}/v1/chat/completions", json=body, timeout=60)

    def answer():
        _complete()

    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}
    with ScriptedModel(lambda _: "Hi") as model, recording() as recorded:
        answer()
    assert recorded.run.root.node == "answer"


def test_making_an_agent_is_no_run_of_its_own():
    def create():
        attributes = {"gen_ai.operation.name": "create_agent"}
        with trace.get_tracer("app").start_as_current_span("create", attributes=attributes):
            pass

    with recording() as recorded:
        create()
        with step("request"):
            create()
    assert [[step.node for step in run.steps] for run in recorded.runs] == [["request", "create"]]
