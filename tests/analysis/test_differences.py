import asyncio
import time
import uuid
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from graphagent import State
from graphagent_trace import Run, Step, differences, runs_of
from graphagent_trace._schema.genai import API
from made_runs import MS, chain
from said_runs import CHAT, FIND, TOOL, TOOLS, asks, model, recorded, result, talk, user

DAY_NS = 86400 * 10**9


def order_talk(system="Be brief and kind.", tools=TOOLS, order="A-1", call_id="c1"):
    said = [{"role": "system", "content": system}, user("Where is it?")]
    said += [asks(call_id, order_id=order), result("shipped", call_id), model("On its way.")]
    return talk(*said, tools=tools)


def told(found):
    return [(each.kind, each.node, each.text, each.first) for each in found]


def firsts(before, after):
    return [each[:3] for each in told(differences(before, after)) if each[3]]


def test_ids_and_times_make_no_difference():
    assert differences(order_talk(), order_talk(call_id="other")) == []


def test_an_edited_prompt_is_one_first_difference_however_often_it_is_sent():
    found = differences(order_talk(), order_talk("Be thorough and kind."))
    text = "system message: Be [-brief-]{+thorough+} and kind."
    assert told(found) == [("message", "chat", text, True), ("message", "chat", text, False)]
    assert (found[0].before.id, found[0].after.id) == (1, 1)


@pytest.mark.parametrize("starts", [(1, 8), (8, 1)])
def test_a_renamed_step_reads_the_same_whenever_it_started(starts):
    def run(name, start):
        root = Step(0, "step", "task", "OK", True, 0, 10 * MS)
        child = Step(1, "step", name, "OK", True, start * MS, 9 * MS, parent=0)
        return Run(name, "trace", (root, child))

    found = differences(*map(run, ("writer", "editor"), starts))
    assert [each.kind for each in found] == ["added", "absent"]


def test_an_edited_description_names_its_tool():
    tools = [{"type": "function", "function": FIND | {"description": "Finds a parcel."}}]
    assert firsts(order_talk(), order_talk(tools=tools)) == [
        ("tools", "chat", "find.description: Finds [-an order.-]{+a parcel.+}")
    ]


def test_another_answer_comes_before_the_arguments_that_it_changed():
    found = told(differences(order_talk(), order_talk(order="B-2")))
    assert found[:2] == [
        ("output", "chat", "find.order_id: [-A-1-]{+B-2+}", True),
        ("arguments", "find", "order_id: [-A-1-]{+B-2+}", False),
    ]


def test_an_edit_that_changed_no_answer_is_not_blamed_for_a_later_one():
    def run(prompt, order):
        return recorded((CHAT, [user(prompt)], model("ok")), (TOOL, {"id": order}, "found"))

    assert [kind for kind, *_ in firsts(run("a", 1), run("b", 2))] == ["message", "arguments"]


def test_another_model_is_the_same_call():
    def run(name):
        one = recorded((CHAT | {"model": name}, [user("hi")], model("ok")))
        return replace(one, steps=(one.root, replace(one.steps[1], node=f"chat {name}")))

    assert firsts(run("small"), run("big")) == [("settings", "chat big", "model: [-small-]{+big+}")]


def test_an_error_comes_before_the_steps_that_it_cut_off():
    assert told(differences(chain(0, "abc"), chain(1, "ab", failed=True))) == [
        ("error", "b", "{+KeyError: private+}", True),
        ("absent", "c", "no longer runs", False),
        ("route", "flow", "[-True-]{+False+}", False),
    ]


def test_a_step_in_the_middle_displaces_no_other():
    found = differences(chain(0, "abab"), chain(1, "axbab"))
    assert [(each.kind, each.before, each.after.id) for each in found] == [("added", None, 2)]


def fan_out(topics, instruction="Sum up"):
    async def branch(state, topic):
        with state.step("branch"), state.step("chat"):
            state.annotate(**CHAT)
            await asyncio.sleep(0)
            state.capture(input=[user(f"{instruction} {topic}")], output=model(topic.upper()))

    async def main(state):
        with state.step("agent"):
            await asyncio.gather(*(branch(state, topic) for topic in topics))

    asyncio.run(main(state := State()))
    return runs_of(state)[0]


def test_parallel_steps_line_up_in_any_start_order():
    before = fan_out(["cats", "dogs", "eels"])
    assert differences(before, fan_out(["eels", "cats", "dogs"])) == []
    found = differences(before, fan_out(["eels", "cats", "dogs"], "Describe"))
    assert [(each.kind, each.first) for each in found] == [("message", True)] * 3
    assert all(each.before.output == each.after.output for each in found)


def asked_at(time_ns, text):
    step = Step(0, "step", "ask", "OK", True, time_ns, time_ns + MS, input=text)
    return Run("run", "trace", (step,))


@pytest.mark.parametrize(
    "spell",
    [
        datetime.isoformat,
        datetime.ctime,
        lambda now: f"Today is {now:%A, %B %d, %Y}.",
        lambda now: f"{now:%d/%m/%Y} at {now:%I:%M %p}",
        lambda now: f"It is {now:%H:%M:%S}",
        lambda now: {"at": now.timestamp(), "key": str(uuid.uuid4()), "hex": uuid.uuid4().hex},
    ],
)
def test_the_date_the_time_and_fresh_uuids_make_no_difference(spell):
    moments = 1_780_000_123 * 10**9, 1_780_009_456 * 10**9 + 40 * DAY_NS
    runs = [asked_at(at, spell(datetime.fromtimestamp(at / 1e9, UTC))) for at in moments]
    assert differences(*runs) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Fly on 2024-05-20", "Fly on 2024-05-21"),
        ("Meet at 03:05", "Meet at 04:05"),
        ("2026-05-28T03:05:00", "2026-05-28T04:05:00"),
        ({"n": 1}, {"n": True}),
    ],
)
def test_what_a_user_chose_does(old, new):
    assert differences(*(asked_at(1_780_000_123 * 10**9, text) for text in (old, new)))


def test_a_uuid_that_both_runs_know_is_not_fresh():
    ids = [str(uuid.uuid4()) for _ in range(2)]
    runs = [recorded((TOOL, {}, ids), (TOOL, {"refund": chosen}, "done")) for chosen in ids]
    assert [kind for kind, *_ in firsts(*runs)] == ["arguments"]


def test_content_that_one_run_lacks_is_no_difference():
    run = order_talk()
    bare = replace(run, steps=tuple(replace(s, input=None, output=None) for s in run.steps))
    assert differences(run, bare) == differences(bare, run) == []


def test_edits_far_apart_in_a_long_prompt_stay_apart():
    lines = [f"Rule {number} holds." for number in range(400)]
    edited = ["Rule 0 fails.", *lines[1:-1], "Rule 399 bends."]
    [found] = differences(*(asked_at(time.time_ns(), "\n".join(t)) for t in (lines, edited)))
    assert found.text == "Rule 0 [-holds.-]{+fails.+}; Rule 399 [-holds.-]{+bends.+}"


def test_a_setting_of_the_request_is_compared():
    def run(effort):
        asked = {"messages": [user("hi")], "reasoning_effort": effort, "stream": effort == "low"}
        return recorded((CHAT | {API: "openai.chat"}, asked, model("ok")))

    text = "reasoning_effort: [-low-]{+high+}"
    assert firsts(run("low"), run("high")) == [("settings", "chat", text)]
