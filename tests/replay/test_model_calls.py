"""Model calls are answered from the record, and a changed one is stopped, kept or sent."""

import datetime
import json
import queue
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import requests
from msgspec.structs import replace

from framework_runs import recording
from graphagent import step
from graphagent_trace import ReplayError, replay, stats
from http_server import (
    ANSWER,
    BREAK,
    CHAT,
    EVENTS,
    QUESTION,
    SSE,
    Ask,
    Canned,
    Server,
    each_client,
    encoded,
)
from plain_loop import ask, asking_for, converse, outline
from replaying import firsts, record
from scripted_model import Reply, ScriptedModel

CALL = "chat gpt-4o-mini"


def say(model, text, **options):
    messages = [{"role": "user", "content": text}]
    ask(model, messages, **options)
    return messages[-1]["content"]


def echo(request):
    return f"<{request['messages'][-1]['content']}>"


@pytest.fixture
def model():
    with ScriptedModel(echo) as model:
        yield model


@step
def report(model, left="left", right="right"):
    """Two branches, and a call that joins them."""

    def branch(name, text):
        with step(name):
            return say(model, say(model, text))

    with ThreadPoolExecutor() as pool:
        parts = list(pool.map(branch, ("one", "other"), (left, right)))
    return say(model, " & ".join(parts))


def report_with(model, **changes):
    with step("report"):
        return report.__wrapped__(model, **changes)


def test_a_tool_loop_is_the_same_again_with_no_request_and_no_tool_run():
    ran = []

    def find_order(order):
        ran.append(order)
        return {"order": order, "late": True}

    with asking_for(("find_order", {"order": "A1"})) as model:
        run, answer = record(converse, model, {"find_order": find_order})
        with replay(run) as again:
            assert converse(model, {"find_order": find_order}) == answer
    assert (ran, len(model.requests), again.differences) == (["A1"], 2, [])
    assert outline(again.run) == outline(run) == ["chat", "find_order", "chat"]
    assert again.run.tags["replay.of"] == run.id
    assert again.run.trace_id != run.trace_id
    assert find_order("B2")["order"] == ran[-1] == "B2"


def test_an_answered_call_costs_nothing(model):
    run, _ = record(say, model, "hello")
    run.steps[1].attributes["server.address"] = "api.openai.com"  # a local model has no price
    with replay(run) as again:
        say(model, "hello")
    assert stats([run]).cost_usd > 0
    assert not stats([again.run]).cost_usd


def test_a_changed_call_stops_whatever_the_program_catches(model):
    run, _ = record(say, model, "be brief and kind")
    with pytest.raises(ReplayError) as raised, replay(run) as again:
        for _ in range(2):
            with suppress(BaseException):
                say(model, "be brief and rude")
    assert isinstance(raised.value, AssertionError)
    assert (stats([again.run]).cost_usd, stats([again.run]).input_tokens) == (0, 0)
    assert "user message: be brief and [-kind-]{+rude+}" in str(raised.value)
    assert firsts(raised.value.differences) == [(CALL, "message")]
    assert len(model.requests) == 1


def test_keep_gives_a_changed_call_the_answer_from_its_place(model):
    run, answer = record(report_with, model)
    with replay(run, changed="keep") as again:
        assert report_with(model, left="port", right="starboard") == answer
    assert sorted(each.text for each in again.differences) == [
        "user message: [-left-]{+port+}",
        "user message: [-right-]{+starboard+}",
    ]
    assert len(model.requests) == 5


def test_live_sends_the_changed_branch_and_what_depends_on_it(model):
    run, _ = record(report_with, model)
    del model.requests[:]
    with replay(run, changed="live") as again:
        assert report_with(model, left="port") == "<<<port>> & <<right>>>"
    sent = [request["messages"][0]["content"] for request in model.requests]
    assert sent == ["port", "<port>", "<<port>> & <<right>>"]
    assert [d.text for d in again.differences if d.first] == ["user message: [-left-]{+port+}"]


def test_start_sends_a_step_anyway_and_later_calls_are_still_answered(model):
    run, answer = record(report_with, model)
    del model.requests[:]
    with replay(run, changed="live", start="other") as again:
        assert report_with(model) == answer
    assert [request["messages"][0]["content"] for request in model.requests] == ["right", "<right>"]
    assert again.differences == []


def test_a_call_that_is_no_longer_made_is_a_difference(model):
    def program(*texts):
        with step("program"):
            for text in texts:
                say(model, text)

    run, _ = record(program, "one", "two")
    with pytest.raises(ReplayError) as raised, replay(run):
        program("two")
    assert firsts(raised.value.differences) == [(CALL, "absent")]


def test_equal_requests_get_their_answers_in_turn():
    with ScriptedModel("heads", "tails", "edge") as model:
        toss = step("toss")(lambda: [say(model, "toss") for _ in range(3)])
        run, tosses = record(toss)
        with replay(run):
            assert toss() == tosses == ["heads", "tails", "edge"]


def test_the_time_and_a_fresh_uuid_do_not_make_a_request_another_one(model):
    def program():
        ticket = str(uuid.uuid4())
        return ticket in say(model, f"It is {datetime.datetime.now()}. File {ticket}.")

    run, _ = record(program)
    with replay(run):
        assert program()


def test_a_failed_attempt_fails_again_before_the_retry():
    @step
    def patient():
        try:
            return say(model, "hello")
        except requests.HTTPError as error:
            return error.response.status_code, error.response.json()["error"], say(model, "hello")

    with ScriptedModel(Reply("Slow down.", status=429), "Hi.") as model:
        run, result = record(patient)
        with replay(run) as again:
            assert patient() == result
    assert [each.status for each in again.run.steps] == ["OK", "ERR", "OK"]


@each_client
@pytest.mark.parametrize(
    "reply",
    [
        Canned(),
        Canned(EVENTS, headers=SSE),
        Canned([*EVENTS[:2], BREAK], headers=SSE),
        Canned(encoded({"error": {"message": "Busy."}}), status=503),
    ],
    ids=["whole", "stream", "broken stream", "error"],
)
def test_each_http_client_is_answered(send, reply):
    is_stream = reply.headers == SSE

    def program():
        body = (
            QUESTION | {"stream": True, "stream_options": {"include_usage": True}}
            if is_stream
            else QUESTION
        )
        try:
            [(status, data)] = send(Ask(server.url + CHAT, encoded(body)))
        except Exception as error:
            return type(error)
        if not is_stream:
            return status, json.loads(data)
        chunks = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]
        return "".join(c["delta"].get("content") or "" for k in chunks for c in k["choices"])

    with Server(reply) as server:
        run, result = record(program)
        with replay(run):
            assert program() == result
    assert len(server.received) == 1
    assert reply != Canned() or result == (200, ANSWER)


@each_client
def test_a_refused_connection_is_refused_again_in_the_same_words(send):
    @step
    def program(port):
        send(Ask(f"http://127.0.0.1:{port}{CHAT}", encoded(QUESTION)))

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        run, error = record(program, port)
        with pytest.raises(type(error)), replay(run):
            program(port)


def test_a_call_times_out_again():
    @step
    def program():
        requests.post(model.url + CHAT, json=QUESTION, timeout=0.05)

    has_given_up = threading.Event()
    with ScriptedModel(lambda _: str(has_given_up.wait(60))) as model:
        run, _ = record(program)
        with pytest.raises(requests.ReadTimeout), replay(run):
            program()
        has_given_up.set()


def test_a_prompt_with_the_date_of_its_day_is_the_same_on_another(model):
    today, ago = datetime.date.today(), datetime.timedelta(days=40)
    run, _ = record(say, model, f"Today is {today - ago}.")
    ago_ns = int(ago.total_seconds()) * 10**9
    then = tuple(replace(each, start_ns=each.start_ns - ago_ns) for each in run.steps)
    with replay(replace(run, steps=then)):
        say(model, f"Today is {today}.")
    with pytest.raises(ReplayError), replay(run):  # in which it was another day's date
        say(model, f"Today is {today}.")


@pytest.mark.real
@pytest.mark.posix
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_stop_in_a_worker_ends_the_program_that_waits_for_it(model):
    def program(text):
        answers = queue.Queue()
        with step("program"):
            threading.Thread(target=lambda: answers.put(say(model, text))).start()
            answers.get()

    run, _ = record(program, "one")
    with pytest.raises(ReplayError, match="other"), replay(run):
        program("other")


def test_the_programs_own_failure_is_raised_again(model):
    @step
    def program():
        return int(say(model, "a number"))

    run, error = record(program)
    with pytest.raises(ValueError, match="invalid literal") as raised, replay(run) as again:
        program()
    assert (str(raised.value), again.differences) == (str(error), [])


def test_a_new_failure_is_the_first_difference_and_not_the_calls_that_it_cut_off(model):
    def program(count):
        with step("program"):
            say(model, say(model, "one") * int(count))

    run, _ = record(program, "2")
    with pytest.raises(ReplayError) as raised, replay(run):
        program("two")
    assert firsts(raised.value.differences) == [("program", "error")]
    assert isinstance(raised.value.__cause__, ValueError)


def test_a_redacted_run_is_the_same_again(model):
    def hide(text):
        return text.replace("ann@example.com", "[email]")

    run, _ = record(say, model, "Write to ann@example.com today.", redact=hide)
    with replay(run) as again:
        say(model, "Write to ann@example.com today.")
    assert "ann@" not in repr(again.run.steps)
    with pytest.raises(ReplayError, match="tomorrow"), replay(run):
        say(model, "Write to ann@example.com tomorrow.")


def test_brackets_in_a_run_that_was_not_redacted_are_only_text(model):
    run, _ = record(say, model, "Write to [email] today.")
    with pytest.raises(ReplayError, match="ann@example"), replay(run):
        say(model, "Write to ann@example.com today.")


def test_a_credential_in_a_prompt_makes_no_difference(model):
    text = f"My key is sk-proj-{'a1B2' * 12}, is it right?"
    run, _ = record(say, model, text)
    assert "a1B2" not in repr(run.steps)
    with replay(run):
        say(model, text)


def test_a_call_whose_content_was_shed_stops_and_says_so(model):
    run, _ = record(say, model, "hello")
    root, call = run.steps
    shed = replace(
        call, input=None, output=None, attributes=call.attributes | {"content.shed": True}
    )
    with pytest.raises(ReplayError, match="not kept"), replay(replace(run, steps=(root, shed))):
        say(model, "hello")


def test_a_run_with_no_content_is_refused(model):
    with recording() as recorded:
        say(model, "hello")
    with pytest.raises(ValueError, match="has no content"):
        replay(recorded.run)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"changed": "go"}, "changed must be"),
        ({"start": 1}, "must be 'live'"),
        ({"changed": "live", "start": 9}, r"the calls are: 1 \(chat"),
        ({"allow": ["http://localhost"]}, "allow takes hosts"),
    ],
)
def test_a_wrong_option_says_what_would_work(model, options, message):
    run, _ = record(say, model, "hello")
    with pytest.raises(ValueError, match=message):
        replay(run, **options)


def test_replays_do_not_nest(model):
    run, _ = record(say, model, "hello")
    with replay(run):
        with pytest.raises(RuntimeError, match="another replay"), replay(run):
            pass
        say(model, "hello")
