"""`step` and `current`."""

import asyncio
import inspect
import pickle
from dataclasses import dataclass

import pytest

from graphagent import State, current, step, subscribe
from recording import Recorder


@pytest.fixture
def ended():
    """Gives the metadata of each ended step, by name."""
    recorder = Recorder()
    with subscribe(recorder, content=True):
        yield lambda: {m["node"]: m for _, _, m in recorder.entries if m["kind"] != "log"}
    recorder.assert_paired()


@step
def double(number, factor=2):
    """Doubles."""
    return number * factor


def test_a_decorated_function_is_itself_when_nothing_records():
    assert double(4) == 8
    assert (double.__name__, double.__doc__) == ("double", "Doubles.")
    assert str(inspect.signature(double)) == "(number, factor=2)"
    assert pickle.loads(pickle.dumps(double)) is double


def test_with_nothing_open_current_takes_everything_and_says_nothing(caplog):
    current().annotate(a=1)
    current().log("hello")
    current().capture(input=1)
    current().tags["user.id"] = "u1"
    assert (current().trace_id, current().tags, caplog.text) == (None, {}, "")


def test_a_call_opens_a_run_and_those_inside_join_it(ended):
    @step("answer", tags={"team": "shop"})
    def outer():
        current().tags["user.id"] = "u1"
        current().annotate(size=3)
        return double(0), current().trace_id

    _, trace_id = outer()
    root, inner = ended()["answer"], ended()["double"]
    assert (root["trace_id"], root["tags"]) == (trace_id, {"team": "shop", "user.id": "u1"})
    assert root["attributes"]["size"] == 3
    assert (inner["run"], inner["parent"], inner["result"]) == (root["run"], 0, True)
    assert (inner["input"], inner["output"]) == ({"number": 0}, 0)


def test_values_are_recorded_only_when_asked_for():
    state = State()
    with state.step("request"):
        double(4)
    assert state.trace[0][2]["node"] == "double"
    assert not {"input", "output"} & state.trace[0][2].keys()


def test_arguments_are_named_and_self_is_left_out(ended):
    class Shop:
        @step(operation="tool")
        def find(self, order, *more, **options):
            return None

        @step
        @classmethod
        def make(cls, name):
            return name

    Shop().find("A1", 2, fast=True)
    Shop.make("corner")
    assert ended()["find"]["input"] == {"order": "A1", "more": [2], "fast": True}
    assert ended()["find"]["attributes"]["gen_ai.operation.name"] == "execute_tool"
    assert ended()["make"]["input"] == {"name": "corner"}


@dataclass
class Order:
    id: str


@pytest.mark.parametrize(
    ("value", "converted_from"),
    [
        ({"a": [1, 2.5, None, "x", True]}, None),
        (None, None),
        (Order("A1"), "Order"),
        ((1, 2), "tuple"),
        ({1: "a"}, "dict"),
        ([float("nan")], "list"),
        ("x " * 2**21, "str"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_that_was_not_recorded_exactly_says_so(ended, value, converted_from):
    assert step("give")(lambda: value)() is value
    assert ended()["give"]["attributes"].get("output.converted_from") == converted_from


async def test_coroutines_and_generators_are_current_only_while_they_run(ended):
    @step
    def count():
        yield double(1)
        yield (yield 3)

    @step
    async def stream():
        yield "a"
        yield "b"

    @step
    async def main():
        numbers = count()
        got = [next(numbers), next(numbers), numbers.send(4), *numbers]
        async for letter in stream():
            with step(f"got {letter}"):
                pass
        return got

    assert inspect.iscoroutinefunction(main) and inspect.isasyncgenfunction(stream)
    assert await main() == [2, 3, 4]
    steps = ended()
    assert steps["double"]["parent"] == steps["count"]["id"]
    assert steps["got a"]["parent"] == steps["stream"]["parent"] == 0
    assert (steps["count"]["output"], steps["stream"]["output"]) == ([2, 3, 4], ["a", "b"])


async def test_a_task_that_outlasts_its_starter_ends_as_it_really_did(ended):
    started, go_on = asyncio.Event(), asyncio.Event()

    @step
    async def notify():
        started.set()
        await go_on.wait()

    with step("request"):
        task = asyncio.create_task(notify())
        await started.wait()
    go_on.set()
    await task
    assert (ended()["notify"]["status"], ended()["notify"]["parent"]) == ("OK", 0)


def test_a_failure_passes_through(ended):
    with pytest.raises(TypeError, match="number"):
        double()
    assert ended()["double"]["error"]["type"] == "TypeError"


def test_a_trace_id_makes_a_run_of_its_own(ended):
    with step("batch"), step("request", trace_id="r-17") as it:
        it.result = "refund"
        assert current().trace_id == it.trace_id == "r-17"
        with step("again", trace_id="r-17"):
            pass
    steps = ended()
    assert (steps["request"]["parent"], steps["request"]["result"]) == (None, "refund")
    assert steps["request"]["caller"]["run"] == steps["batch"]["run"]
    assert steps["again"]["run"] == steps["request"]["run"]


def test_mistakes_fail_where_they_are_made():
    with pytest.raises(ValueError, match="tool, retrieval"):
        step("find", operation="tools")
    with pytest.raises(TypeError, match="decorates a function"):
        step(Order)
    with pytest.raises(TypeError, match="needs a name"), step():
        pass
