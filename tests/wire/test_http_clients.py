"""Each watched HTTP client gives the same record, and behaves as it does untraced."""

import gzip
import threading
import tracemalloc
from contextlib import contextmanager
from itertools import repeat

import pytest

from graphagent import State
from graphagent_trace import instrument, messages, runs_of, to_spans
from http_server import (
    ANSWER,
    BREAK,
    CHAT,
    EVENTS,
    QUESTION,
    Ask,
    Canned,
    Server,
    each_client,
    encoded,
)

pytestmark = each_client

ASKED, STREAMED = encoded(QUESTION), encoded(QUESTION | {"stream": True})


@contextmanager
def recording(content=True):
    """Gives a list that holds, after the block, the steps inside it."""
    state, steps = State(content=content), []
    with instrument(), state.step("work"):
        yield steps
    [run] = runs_of(state)
    steps += run.steps[1:]


def tokens(step):
    return tuple(step.attributes.get(f"gen_ai.usage.{way}_tokens") for way in ("input", "output"))


def text(step):
    return messages(step)[-1]["parts"][0]["content"]


def test_calls_are_recorded_and_pass_as_untraced(send):
    def exchanges():
        one_byte_each = [bytes([byte]) for byte in b"".join(EVENTS)]
        zipped = {"content-encoding": "gzip"}
        replies = [
            Canned(),
            Canned(one_byte_each),
            Canned(gzip.compress(encoded(ANSWER)), headers=zipped),
        ]
        with Server(*replies, Canned()) as server:
            url = server.url + CHAT
            got = send(
                Ask(url, ASKED),
                Ask(url, STREAMED),
                Ask(url, gzip.compress(ASKED, mtime=0), zipped),
                Ask(url, [ASKED[:9], ASKED[9:]]),
            )
        assert len({request.connection for request in server.received}) == 1
        return got, [(r.headers | {"host": ""}, r.body) for r in server.received]

    with recording() as steps:
        traced = exchanges()
    assert traced == exchanges()
    assert [(s.node, s.status, tokens(s), text(s)) for s in steps] == [
        ("chat m", "OK", (20, 5), "Smørrebrød.")
    ] * 4
    assert [step.input["messages"] for step in steps] == [QUESTION["messages"]] * 4
    assert [step.after for step in steps] == [(), (1,), (2,), (3,)]
    assert ["gen_ai.response.time_to_first_chunk" in step.attributes for step in steps] == [
        False,
        True,
        False,
        False,
    ]


def test_a_chunk_is_passed_on_before_the_next_is_sent(send):
    got_first, got = threading.Event(), []

    def on_chunk(chunk):
        got.append((chunk, got_first.is_set()))
        got_first.set()

    with Server(Canned([EVENTS[0], got_first, *EVENTS[1:]])) as server, recording() as steps:
        send(Ask(server.url + CHAT, STREAMED, on_chunk=on_chunk))
    assert got[0] == (EVENTS[0], False)
    assert [tokens(step) for step in steps] == [(20, 5)]


def test_a_stream_that_is_left_is_cancelled_with_what_it_had(send):
    left = threading.Event()
    with Server(Canned([EVENTS[0], left, *EVENTS[1:]])) as server, recording() as steps:
        send(Ask(server.url + CHAT, STREAMED, on_chunk=bool))
        left.set()
    assert [(s.status, text(s), tokens(s)) for s in steps] == [
        ("CANCELLED", "Smørre", (None, None))
    ]


def test_a_stream_that_breaks_fails_as_untraced(send):
    def error():
        got_first = threading.Event()
        with (
            Server(Canned([EVENTS[0], got_first, BREAK])) as server,
            pytest.raises(Exception, match=r".") as raised,
        ):
            send(Ask(server.url + CHAT, STREAMED, on_chunk=lambda _: got_first.set()))
        return type(raised.value)

    with recording() as steps:
        traced = error()
    assert traced is error()
    assert [(step.status, text(step)) for step in steps] == [("ERR", "Smørre")]


def test_a_request_that_is_sent_again_after_a_failure_is_its_next_attempt(send):
    busy = Canned(encoded({"error": {"message": "slow down"}}), 429)
    with Server(busy, Canned(b"<html>", 502), Canned()) as server, recording() as steps:
        send(*[Ask(server.url + CHAT, ASKED)] * 4)
    assert [
        (s.attempt, s.via, s.status, s.attributes["http.response.status_code"]) for s in steps
    ] == [
        (1, None, "ERR", 429),
        (2, "retry", "ERR", 502),
        (3, "retry", "OK", 200),
        (1, "next", "OK", 200),
    ]
    assert (steps[0].error["type"], steps[0].error["message"]) == ("HTTP 429", "slow down")


def test_a_reply_that_cannot_be_read_is_passed_on_and_counted(send):
    with Server(Canned(b"\xff<html>")) as server, recording() as steps:
        assert send(Ask(server.url + CHAT, ASKED)) == [(200, b"\xff<html>")]
    assert [(step.status, step.attributes["unread_calls"]) for step in steps] == [("OK", 1)]


@pytest.mark.parametrize("content", [False, True])
def test_another_request_keeps_no_body_query_or_token(send, content):
    mail = encoded({"to": "planted", "messages": ["planted"]})
    with Server(Canned(b"planted"), Canned(b"planted", 404)) as server, recording(content) as steps:
        send(
            Ask(f"{server.url}/v1/messages?key=planted", mail),
            Ask(f"{server.url}/hooks/T0planted1/orders/A17"),
        )
    assert [
        (s.node, s.operation, s.status, s.attributes["http.response.status_code"]) for s in steps
    ] == [
        ("POST 127.0.0.1", None, "OK", 200),
        ("GET 127.0.0.1", None, "ERR", 404),
    ]
    paths = ["/v1/messages", "/hooks/[secret]/orders/A17"]
    assert [step.input for step in steps] == (paths if content else [None, None])
    assert "planted" not in repr(steps)


def test_a_download_is_not_held_in_memory(send):
    sizes = []
    with Server(Canned(b""), Canned(repeat(bytes(2**20), 48))) as server, recording() as steps:
        send(Ask(server.url))  # which imports all that is needed
        tracemalloc.start()
        try:
            send(Ask(server.url, on_chunk=lambda chunk: sizes.append(len(chunk))))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert (sum(sizes), steps[1].status) == (48 * 2**20, "OK")
    assert peak < 16 * 2**20


def test_context_goes_to_loopback_but_not_with_a_call_nor_over_the_apps_own(send):
    theirs = {"TraceParent": f"00-{'1' * 32}-{'2' * 16}-01"}
    state = State(trace_id="a" * 32)
    with Server() as server, instrument():
        with state.step("work"):
            send(Ask(server.url), Ask(server.url, headers=theirs), Ask(server.url + CHAT, ASKED))
        send(Ask(server.url))
    ours, *others = (request.headers.get("traceparent") for request in server.received)
    assert others == [theirs["TraceParent"], None, None]
    [run] = runs_of(state)
    assert ours == f"00-{'a' * 32}-{to_spans(run)[1].context.span_id:016x}-01"


def test_context_does_not_follow_a_redirect_to_a_host_that_was_not_named(send):
    with (
        Server() as other,
        Server(Canned(b"", 307, {"location": other.url})) as named,
        instrument(propagate=[f"127.0.0.1:{named.port}"]),
        State().step("work"),
    ):
        send(Ask(named.url))
    assert ["traceparent" in server.received[0].headers for server in (named, other)] == [
        True,
        False,
    ]


def test_a_call_that_is_redirected_is_one_call(send):
    with (
        Server(Canned(b"", 307, {"location": f"/moved{CHAT}"}), Canned()) as server,
        recording() as steps,
    ):
        send(Ask(server.url + CHAT, ASKED))
    assert [(step.node, step.operation) for step in steps] == [
        ("POST 127.0.0.1", None),
        ("chat m", "chat"),
    ]


def test_a_refusal_that_quotes_the_prompt_is_content(send):
    refusal = {"detail": [{"type": "missing", "input": QUESTION}]}
    with Server(Canned(encoded(refusal), 422)) as server, recording(content=False) as steps:
        send(Ask(server.url + CHAT, ASKED))
    assert [step.error["type"] for step in steps] == ["HTTP 422"]
    assert "planted" not in repr(steps)
