"""What is captured, who sees it, and its limits."""

import base64
import collections
import dataclasses
import datetime
import gc
import json
import weakref

import pydantic
import pytest

from graphagent import Flow, Node, State, subscribe
from recording import Recorder, step, steps

MIB = 2**20


def captured(value):
    state = State()
    with state.step("s"):
        state.capture(input=value)
    return step(state, "s")


@dataclasses.dataclass
class Point:
    x: int
    tags: tuple = ("a",)


class Message(pydantic.BaseModel, extra="allow"):
    role: str


def test_values_become_plain_data():
    cycle = []
    cycle.append(cycle)
    value = [Point(1), Message(role="user", text="hi"), {1: {2}}, datetime.date(2026, 1, 2), cycle]
    assert captured([*value, float("nan"), "\ud83d", None, 1.5])["input"] == [
        {"x": 1, "tags": ["a"]},
        {"role": "user", "text": "hi"},
        {"1": [2]},
        "2026-01-02",
        ["<cycle>"],
        *["nan", "\\ud83d", None, 1.5],
    ]


def test_capturing_consumes_and_keeps_nothing():
    numbers, point, state = (n for n in range(3)), Point(1), State()
    messages = [{"text": "first"}]
    with state.step("s"):
        state.capture(input=[numbers, point], output=messages)
        messages[0]["text"] = "changed"
    reference = weakref.ref(point)
    del point
    gc.collect()
    assert (list(numbers), reference()) == ([0, 1, 2], None)
    assert step(state, "s")["output"] == [{"text": "first"}]


PICTURE = base64.b64encode(b"x" * 1000).decode()


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}},
        {"type": "input_audio", "input_audio": {"data": PICTURE, "format": "wav"}},
        {"type": "blob", "mime_type": "image/png", "content": b"x" * 1000},
    ],
)
def test_media_become_their_type_and_size(part):
    text = json.dumps(captured(part)["input"])
    assert "[image/png, 1000 bytes]" in text or "[wav, 1000 bytes]" in text
    assert len(text) < 200


PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(992)).decode()


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (PNG, "[image/png, 1000 bytes]"),
        (f"![a cat](data:image/png;base64,{PICTURE}).", "![a cat]([image/png, 1000 bytes])."),
        (f"data:image/png;base64,{PICTURE} What is it?", "[image/png, 1000 bytes] What is it?"),
        ("/9j/notes", "/9j/notes"),
        (PICTURE, PICTURE),
    ],
    ids=["bare", "in Markdown", "before a question", "a path", "of no known format"],
)
def test_media_in_a_text_go_and_the_rest_stays(text, kept):
    assert captured({"images": [text]})["input"] == {"images": [kept]}


def test_a_large_store_that_looks_like_a_mapping_is_not_read():
    class Store(collections.UserDict):
        def __getitem__(self, key):
            fetched.append(key)

    fetched = []
    value = [Store(dict.fromkeys(range(5000))), collections.UserDict(a=1)]
    assert (captured(value)["input"], fetched) == (["<Store>", {"a": 1}], [])


def test_past_the_limit_the_longest_texts_lose_their_middles():
    short = [{"role": "user", "content": f"question {n} " * 50} for n in range(500)]
    metadata = captured([*short, "start " + "é word " * MIB + "end"])
    *kept, long = metadata["input"]
    assert kept == short
    assert (long[:6], long[-3:], "…[cut]" in long) == ("start ", "end", True)
    size = len(json.dumps(metadata["input"], ensure_ascii=False, separators=",:").encode())
    assert 1.3 * MIB < size <= 2 * MIB + 4096
    assert metadata["attributes"] == {"content.cut": True}


def test_the_deque_sheds_its_oldest_content_and_keeps_the_steps():
    state, recorder, text = State(), Recorder(), "x" * MIB
    with subscribe(recorder):
        for _ in range(100):
            with state.step("s"):
                state.capture(output=text)
    kept = ["output" in metadata for metadata in steps(state)]
    assert kept == [False] * 37 + [True] * 63
    assert steps(state)[0]["attributes"] == {"content.shed": True}
    assert all("output" in metadata for _, _, metadata in recorder.entries)


async def edit(state):
    state["draft"].append("more")
    await state.update("count", lambda count: count + 1)
    state["answer"] = "yes"
    return state["answer"]


async def run_edit(state):
    await Flow([Node("edit", edit, register=False)]).run("edit", state)


def content_of(entries):
    (metadata,) = [m for _, _, m in entries if m["node"] == "edit"]
    return metadata.get("input"), metadata.get("output")


READ_AND_WRITTEN = {"draft": ["text"], "count": 1}, {"count": 2, "answer": "yes"}


async def test_content_asked_for_with_an_observer_reaches_only_that_one():
    state, asked, other = State({"draft": ["text"], "count": 1}), Recorder(), Recorder()
    with subscribe(asked, content=True), subscribe(other):
        await run_edit(state)
    assert content_of(asked.entries) == READ_AND_WRITTEN
    assert content_of(other.entries) == content_of(state.trace) == (None, None)


async def test_content_asked_for_on_a_state_reaches_all():
    state, recorder = State({"draft": ["text"], "count": 1}, content=True), Recorder()
    with subscribe(recorder):
        await run_edit(state)
    assert content_of(recorder.entries) == content_of(state.trace) == READ_AND_WRITTEN


def test_tracked_keys_are_bounded_and_the_rest_counted():
    state = State(track_keys=True, content=True)
    with state.step("index"):
        for number in range(10_005):
            state[str(number)] = number
    assert len(step(state, "index")["writes"]) == 10_000
    assert len(step(state, "index")["output"]) == 10_000
    assert step(state, "index")["attributes"] == {"dropped_keys": 5, "content.cut": True}
