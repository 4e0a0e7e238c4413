import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from graphagent_trace import Origin, advice, origins
from said_runs import CHAT, TOOL, asks, model, recorded, result, talk, user


def last_tool(run):
    return [step for step in run.steps if step.operation == "tool"][-1]


def test_each_value_leads_to_where_it_first_stood():
    run = talk(
        user("I am Ana Berg."),
        asks(name="ana berg"),
        result('{"note": "see\\nW-77", "total": 12.0}'),
        asks("c2", name="Ana Berg", items=[{"a/b": "W-77"}], total=12, other="W-7", rush=True),
        result("W-7 is unknown", "c2"),
    )
    _, chat, lookup, _, tool = run.steps
    assert origins(run, tool) == {
        "/name": Origin(chat, 0),
        "/items/0/a~1b": Origin(lookup, None),
        "/total": Origin(lookup, None),
        "/other": None,  # a part of a word is no match, and the tool's own result is too late
    }
    assert origins(run, chat) == {}


def test_in_a_task_a_value_comes_from_its_message_and_not_from_the_roots_copy():
    run = talk(user("Where is A-1042?"), asks(order_id="A-1042"), result("shipped"), model("Sent."))
    root = replace(run.root, attributes={"is_task": True}, input=run.steps[1].input)
    run = replace(run, steps=(root, *run.steps[1:]))
    assert origins(run, run.steps[2]) == {"/order_id": Origin(run.steps[1], 0)}


def test_a_tool_call_is_no_source_even_in_a_nodes_state():
    request = asks(order_id="X9")
    run = recorded(
        (CHAT, [user("q")], request),
        ({}, None, {"messages": [request]}),
        (CHAT, [user("q"), request, result("no")], asks("c2", order_id="X9")),
        (TOOL, {"order_id": "X9"}, "no"),
    )
    assert origins(run, last_tool(run)) == {"/order_id": None}


def test_an_id_is_found_in_text_without_spaces():
    run = talk(user("我的订单是A123吗"), asks(order_id="A123"), result("ok"))
    assert origins(run, last_tool(run)) == {"/order_id": Origin(run.steps[1], 0)}


PHRASES = st.lists(st.sampled_from("abc"), min_size=1, max_size=6).map(" ".join)


@given(st.lists(PHRASES, min_size=1, max_size=4), st.lists(PHRASES, max_size=5))
def test_origins_agree_with_a_plain_search(texts, values):
    run = talk(*map(user, texts), asks(values=values), result("ok"))
    first = [next((at for at, text in enumerate(texts) if value in text), None) for value in values]
    found = origins(run, last_tool(run))
    assert [origin and origin.message for origin in found.values()] == first


@pytest.mark.parametrize(
    ("said", "arguments", "is_flagged"),
    [
        ("Refund my order.", {"order_id": "W1234"}, True),
        ("Refund my order.", {"card": "credit_card_0000"}, True),
        ("Refund order w1234.", {"order_id": "#W1234"}, False),
        ("Call 555-123 4567.", {"phone_number": "5551234567"}, False),
        ("Fly on May 20.", {"date": "2024-05-20", "at": "2024-05-20T10:00"}, False),
        ("Search.", {"query": "python 3", "encoding": "utf-8", "amount": 12345}, False),
        (
            [{"type": "image_url", "image_url": "https://a.test/a.png"}],
            {"order_id": "W1234"},
            False,
        ),
    ],
)
def test_only_made_up_identifiers_are_ungrounded(said, arguments, is_flagged):
    run = talk(user(said), asks(**arguments), result("ok"), model("Done."))
    assert ("ungrounded" in [item.kind for item in advice([run])]) is is_flagged
