"""Finding a tool's function, and watching it with no harm."""

import dataclasses
import functools
import gc
import inspect
import pickle
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from framework_runs import recording
from graphagent import step
from graphagent_trace._adapters.tools import functions
from plain_loop import ask, asking_for, converse, outline, result_of, tools_of, unregistered
from support import ROOT, run_python


def refund(order: str, /, amount=1, *notes, urgent: bool = False, **more) -> str:
    """Pays back."""
    if amount < 0:
        raise ValueError("negative")
    return (order, amount, notes, urgent, more)


def facts_about(function):
    try:
        function("A1", -1)
    except ValueError as error:
        frames = [(frame.name, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    return (
        inspect.signature(function),
        inspect.getsource(function),
        function.__doc__,
        pickle.loads(pickle.dumps(function)),
        function("A1", 2, "late", urgent=True, by="phone"),
        frames,
    )


def test_a_function_is_as_it_was_while_watched_and_after():
    code, before = refund.__code__, facts_about(refund)
    with asking_for(("refund", {"amount": 2})) as model, recording() as recorded:
        converse(model, {"refund": functools.partial(refund, "A1")})
        assert refund.__code__ is not code
        assert facts_about(refund) == before
    assert outline(recorded.run) == ["chat", "refund", "chat"]
    assert refund.__code__ is code


class Store:
    def stock(self, item):
        return 3


class Shop(Store):
    def stock(self, item):
        return super().stock(item) + 1

    @staticmethod
    def price(item):
        return 5


class Wrapper:
    def __init__(self, function):
        self._function = function

    def __call__(self, **arguments):
        return self._function(**arguments)


@Wrapper
def weight(item):
    return 6


@functools.cache
def colour(item):
    return 7


def test_methods_and_wrapped_functions_are_found():
    tools = {"stock": Shop().stock, "price": Shop.price, "weight": weight, "colour": colour}
    model = asking_for(*((name, {"item": "pen"}) for name in tools))
    with model, recording(content=True) as recorded:
        converse(model, tools)
    assert outline(recorded.run) == ["chat", *tools, "chat"]
    assert [(step.input, step.output) for step in tools_of(recorded.run)] == [
        ({"item": "pen"}, result) for result in (4, 5, 6, 7)
    ]


def tools_for(user):
    def whoami():
        """Says who is asking."""
        return user, whoami.__doc__

    return {"whoami": whoami}


def test_closures_that_are_made_for_each_request_are_found_and_not_kept():
    code = tools_for.__code__
    with asking_for(("whoami", {})) as model, recording(content=True) as recorded:
        for user in ("ann", "bob"):
            tools = tools_for(user)
            converse(model, tools)
        dropped = weakref.ref(tools_for("eve")["whoami"])
        gc.collect()
        assert dropped() is None
    assert [tools_of(run)[0].output for run in recorded.runs] == [
        ["ann", "Says who is asking."],
        ["bob", "Says who is asking."],
    ]
    assert tools_for.__code__ is code
    assert tools["whoami"].__code__ is tools_for("eve")["whoami"].__code__


def pages(query):
    yield query


def search(index, depth):
    return "another thing of that name"


def test_a_generator_or_a_namesake_is_not_taken_for_the_tool():
    tools = {"pages": lambda query: list(pages(query)), "search": lambda query: search("i", 2)}
    model = asking_for(*((name, {"query": "pens"}) for name in tools))
    with model, recording() as recorded:
        converse(model, tools)
    assert outline(recorded.run) == ["chat", "pages?", "search?", "chat"]


def test_the_search_gives_up_when_it_has_had_its_share_of_time(monkeypatch):
    searched, clock = [], iter(range(10**6))
    monkeypatch.setattr(functions, "thread_time", lambda: next(clock) * 0.6)
    monkeypatch.setattr(functions, "functions_named", lambda name: searched.append(name) or ())
    names = [f"tool_{number}" for number in range(20)]
    with asking_for(*((name, {}) for name in names)) as model, recording() as recorded:
        converse(model, dict.fromkeys(names, dict))
    assert 1 <= len(searched) <= 4
    assert len(tools_of(recorded.run)) == 20


SENT_BY_VALUE = """
import subprocess, sys, cloudpickle
from graphagent_trace import instrument
from plain_loop import asking_for, converse

RATE = 3
def convert(amount):
    return amount * RATE

with asking_for(("convert", {"amount": 1})) as model, instrument():
    code = convert.__code__
    converse(model, {"convert": convert})
    assert convert.__code__ is not code
    pickled = cloudpickle.dumps(convert)
worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(2), 'graphagent' in sys.modules)"
subprocess.run([sys.executable, "-c", worker], input=pickled, check=True)
"""


@pytest.mark.real
def test_cloudpickle_sends_a_watched_function_to_a_process_without_us():
    pytest.importorskip("cloudpickle")
    done = run_python("-c", SENT_BY_VALUE, cwd=ROOT / "tests")
    assert done.stdout == "6 False\n", done.stderr


class Catalogue:
    name = "Page count"

    def run(self, item):
        return 8


class Endpoint:
    def __init__(self, name, answer):
        self.name, self.answer = name, answer

    def execute(self, **arguments):
        return self.answer


@dataclasses.dataclass
class Described:
    name: str
    function: object


def measure(item):
    return 11


class Assistant:
    """No function of its tools has the tool's name, and only its caller's frame holds it."""

    def __init__(self):
        self.objects = [Endpoint("height", 9), Endpoint("width", 10), Described("depth", measure)]
        self.catalogue = Catalogue()
        self.table = {"age": self._look_back, "maker": lambda item: 13}

    def _look_back(self, item):
        return 12

    def _handle_origin(self, item):
        return 14


def test_a_tool_whose_function_has_another_name_is_found_by_its_registration():
    names = ["page_count", "height", "width", "depth", "age", "maker", "origin"]
    codes = Assistant.__init__.__code__, Endpoint.execute.__code__

    def serve():
        assistant = Assistant()
        height, width, depth = assistant.objects
        functions = [assistant.catalogue.run, height.execute, width.execute, depth.function]
        functions += [*assistant.table.values(), assistant._handle_origin]
        tools = dict(zip(names, map(unregistered, functions), strict=True))
        with ThreadPoolExecutor(1) as frameworks_own:
            frameworks_own.submit(converse, model, tools).result()

    model = asking_for(*((name, {"item": "pen"}) for name in names))
    with model, recording(content=True) as recorded:
        serve(), serve()
    assert len(recorded.runs) == 2
    for run in recorded.runs:
        assert outline(run) == ["chat", *names, "chat"]
        assert [(step.input, step.output) for step in tools_of(run)] == [
            ({"item": "pen"}, result) for result in range(8, 15)
        ]
    assert (Assistant.__init__.__code__, Endpoint.execute.__code__) == codes


CHECKS = {"repay": lambda amount: amount < 100}


def test_a_table_of_checks_is_not_taken_for_the_tools():
    offer = [{"type": "function", "function": {"name": name}} for name in ("repay", "cancel")]
    with asking_for(("repay", {"amount": 5})) as model, recording() as recorded:
        messages = [{"role": "user", "content": "Pay me back."}]
        [call] = ask(model, messages, tools=offer)
        assert CHECKS["repay"](amount=5)
        ask(model, [*messages, result_of(call, {"repay": dict})], tools=offer)
    assert outline(recorded.run) == ["chat", "repay?", "chat"]


def test_with_two_functions_under_a_name_neither_is_taken_for_the_tool():
    with asking_for(("repay", {"amount": 5})) as model, recording() as recorded:
        converse(model, {"repay": lambda amount: "paid"})
    assert outline(recorded.run) == ["chat", "repay?", "chat"]


def test_the_search_keeps_no_variable_alive_and_leaves_locals_alone():
    def forgets():
        held = Store()
        watched = weakref.ref(held)
        converse(model, {"unheard_of": dict})
        del held
        return watched()

    def remembers(first):
        given = locals()
        return forgets(), given

    with asking_for(("unheard_of", {})) as model, recording():
        left, given = remembers(1)
    assert (left, sorted(given)) == (None, ["first", "forgets"])


@pytest.mark.parametrize("operation", [None, "tool"])
def test_a_declared_function_that_is_registered_under_another_name_is_one_step(operation):
    @step(operation=operation)
    def pay_back(amount):
        return "paid"

    with asking_for(("reimburse", {"amount": 5})) as model, recording() as recorded:
        converse(model, {"reimburse": pay_back})
    assert outline(recorded.run) == ["chat", "reimburse", "chat"]
