"""A tool gives the program's own value again, and has no effect. Nor has anything else."""

import asyncio
import dataclasses
import datetime
import socket
import sys
from collections.abc import Iterator

import pytest
import requests

from graphagent import step
from graphagent_trace import ReplayError, replay
from http_server import Server
from plain_loop import asking_for, converse, unregistered
from replaying import firsts, record
from scripted_model import Reply, ScriptedModel

REFUND = ("refund", {"order": "A1"})


@dataclasses.dataclass
class Order:
    id: str
    placed: datetime.date
    items: tuple[str, ...]


class Opaque:
    pass


class OutOfStock(LookupError):
    def __init__(self, item, count):
        super().__init__(f"{count} of {item} left")


ORDER = Order("A1", datetime.date(2020, 2, 29), ("kettle",))


def tool_giving(value, annotation=None):
    """A program that calls one tool, and the list of that tool's real runs."""
    ran = []

    def look_up():
        ran.append(value)
        if isinstance(value, Exception):
            raise value
        return value

    look_up.__annotations__ = {} if annotation is None else {"return": annotation}
    tool = step(operation="tool")(look_up)

    def program():
        with step("program"):
            return tool()

    return program, ran


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        *(
            (plain, None)
            for plain in (None, "", '{"a": 1}', 0, -(2**60), 1.0, False, [1, {"a": []}])
        ),
        (ORDER, Order),
        ([ORDER], list[Order]),
        (ORDER, Order | None),
        ({1: "one"}, dict[int, str]),
        ((1, "a"), tuple[int, str]),
        ({"a", "b"}, set[str]),
    ],
)
def test_a_result_is_the_programs_own_value_again(value, annotation):
    program, ran = tool_giving(value, annotation)
    run, _ = record(program)
    with replay(run):
        result = program()
    assert (result, type(result), len(ran)) == (value, type(value), 1)


@pytest.mark.real
def test_a_pydantic_model_is_made_by_its_annotation():
    model = pytest.importorskip("pydantic").create_model("Parcel", order=Order, kg=(float, 1.0))
    program, _ = tool_giving(model(order=ORDER), model)
    run, parcel = record(program)
    with replay(run):
        assert program() == parcel


@pytest.mark.parametrize(
    ("value", "annotation", "why"),
    [
        (ORDER, None, "no return annotation"),
        ([ORDER], None, "no return annotation"),
        ((1, 2), None, "no return annotation"),
        ({1: "one"}, None, "no return annotation"),
        (Opaque(), Opaque, "cannot be made into the Opaque"),
        (b"\x89PNG\r\n\x1a\n" * 99, bytes, "bytes"),
        ("long " * 2**20, str, "was cut"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_that_cannot_be_made_again_stops_and_says_why(value, annotation, why):
    program, ran = tool_giving(value, annotation)
    run, _ = record(program)
    with pytest.raises(ReplayError, match=f"look_up cannot be answered: .*{why}"), replay(run):
        program()
    assert len(ran) == 1


@pytest.mark.parametrize(
    "error",
    [
        KeyError("A1"),
        OutOfStock("kettle", 0),
        TimeoutError("slow"),
        FileNotFoundError(2, "No file", "a"),
    ],
    ids=repr,
)
def test_a_tools_error_is_caught_as_it_was(error):
    program, ran = tool_giving(error)
    run, _ = record(program)
    with pytest.raises(type(error)) as raised, replay(run):
        program()
    assert (str(raised.value), len(ran)) == (str(error), 1)


@pytest.mark.real
def test_a_langchain_retriever_gives_its_documents_again():
    document, asked = pytest.importorskip("langchain_core.documents").Document, []

    class Articles(pytest.importorskip("langchain_core.retrievers").BaseRetriever):
        def _get_relevant_documents(self, query):
            asked.append(query)
            return [document(f"About {query}", metadata={"page": 1})]

    program = step("program")(lambda: Articles().invoke("kettles"))
    run, found = record(program)
    with replay(run):
        assert program() == found
    assert asked == ["kettles"]


def test_nothing_that_a_record_names_is_imported():
    program, _ = tool_giving(ValueError("no"))
    run, _ = record(program)
    run.steps[1].error.update(type="Zen", stack="Traceback\nthis.Zen: no")
    with replay(run, changed="keep"), pytest.raises(Exception, match="no"):
        program()
    assert "this" not in sys.modules


def test_generators_coroutines_and_retrievers_are_answered():
    ran = []

    @step(operation="tool")
    def orders() -> Iterator[Order]:
        ran.append("orders")
        yield ORDER

    @step(operation="tool")
    async def lines():
        ran.append("lines")
        yield "one"
        yield "two"

    @step(operation="retrieval")
    async def search(query):
        ran.append("search")
        return [query]

    @step
    async def program():
        return list(orders()), [line async for line in lines()], await search("kettle")

    run, result = record(lambda: asyncio.run(program()))
    with replay(run):
        assert asyncio.run(program()) == result == ([ORDER], ["one", "two"], ["kettle"])
    assert ran == ["orders", "lines", "search"]


REFUNDED = []


def refund(order):
    REFUNDED.append(order)
    return "refunded"


@pytest.fixture
def refunds():
    REFUNDED.clear()
    return REFUNDED


@pytest.mark.parametrize("names", [["refund"], "*"])
def test_a_tool_that_is_named_runs(refunds, names):
    with asking_for(REFUND) as model:
        run, _ = record(converse, model, {"refund": refund})
        with replay(run, run_tools=names):
            converse(model, {"refund": refund})
    assert (refunds, len(model.requests)) == (["A1", "A1"], 2)


@pytest.mark.parametrize("changed", ["stop", "keep", "live"])
def test_other_arguments_stop_the_replay_before_the_tool_runs(refunds, changed):
    with asking_for(REFUND) as model:
        run, _ = record(converse, model, {"refund": refund})
        with pytest.raises(ReplayError) as raised, replay(run, changed=changed):
            converse(model, {"refund": lambda order: refund(order.lower())})
    assert firsts(raised.value.differences) == [("refund", "arguments")]
    assert refunds == ["A1"]


def test_a_tool_that_only_a_live_reply_asks_for_does_not_run(refunds):
    with ScriptedModel("No.", Reply(calls=[REFUND])) as model:
        run, _ = record(converse, model, {"refund": refund}, "Refund?")
        with pytest.raises(ReplayError, match=r"refund.* no recorded"), replay(run, changed="live"):
            converse(model, {"refund": refund}, "Refund, please?")
    assert refunds == []


def test_a_tool_that_cannot_be_intercepted_does_not_run(refunds):
    tools = {"refund": unregistered(lambda order: refunds.append(order))}
    with asking_for(("pay_back", {"order": "A1"})) as model:
        run, _ = record(converse, model, {"pay_back": tools["refund"]})
        with pytest.raises(ReplayError, match="cannot be intercepted"), replay(run):
            converse(model, {"pay_back": tools["refund"]})
    assert refunds == ["A1"]


def test_a_tool_that_is_a_block_does_not_run(refunds):
    def program():
        with step("program"), step("refund", operation="tool") as it:
            it.capture(input="A1")
            refunds.append("A1")

    run, _ = record(program)
    with pytest.raises(ReplayError, match="not a call that can be intercepted"), replay(run):
        program()
    assert refunds == ["A1"]


def test_a_tool_that_the_changed_program_calls_unasked_does_not_run(refunds):
    with asking_for(REFUND) as model:
        run, _ = record(converse, model, {"refund": refund})
        with pytest.raises(ReplayError, match="refund is called otherwise"), replay(run):
            converse(model, {"refund": lambda order: refund(order) + refund(order)})
    assert refunds == ["A1"]


def test_a_connection_is_refused_unless_it_is_allowed():
    @step
    def program(url):
        return requests.get(url, timeout=60).status_code

    with Server() as server:
        run, _ = record(program, server.url)
        refused = f"Refused to connect to 127.0.0.1:{server.port}"
        with pytest.raises(ReplayError, match=refused), replay(run):
            program(server.url)
        assert len(server.received) == 1
        with replay(run, allow=[f"127.0.0.1:{server.port}"]):
            assert program(server.url) == 200
        assert program(server.url) == 200


def test_a_connection_from_before_the_replay_is_refused_too():
    program, _ = tool_giving("fine")
    run, _ = record(program)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
        listener.accept()[0] as peer,
    ):
        with replay(run):
            program()
            with pytest.raises(ConnectionRefusedError):
                client.sendall(b"during")
        client.sendall(b"after")
        assert peer.recv(99) == b"after"


def test_live_lets_only_model_calls_reach_the_provider():
    with ScriptedModel() as model:
        run, _ = record(converse, model, {})
        with replay(run, changed="live"):
            converse(model, {}, "Something else?")
            with pytest.raises(requests.ConnectionError, match="does not allow"):
                requests.post(f"{model.url}/v1/files", json={}, timeout=60)
    assert len(model.requests) == 2
