import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider

from graphagent import State, step
from graphagent_trace import (
    conversations,
    instrument,
    load,
    messages,
    runs_of,
    to_examples,
    to_otlp_json,
)
from graphagent_trace._readers.span_files import message_records
from said_runs import CHAT, TOOL, TOOLS, asks, model, recorded, result, talk, turns, user
from trace_files import Span, otlp

ARGUMENTS = {"order_id": "A1"}
TEXT = json.dumps(ARGUMENTS)


def text(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


CALL = {"type": "tool_call", "id": "c1", "name": "find", "arguments": ARGUMENTS}
EXPECTED = [
    text("system", "Be brief."),
    text("user", "Where is A1?"),
    {"role": "assistant", "parts": [CALL]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "sent"}]},
    text("assistant", "It was sent."),
]
OPENAI = [
    {"role": "system", "content": "Be brief."},
    user("Where is A1?"),
    asks(**ARGUMENTS),
    result("sent"),
]
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "find", "input": ARGUMENTS}
CAPTURED = {
    "openai": ({"messages": OPENAI}, {"choices": [{"message": model("It was sent.")}]}),
    "bare": (OPENAI, "It was sent."),
    "responses": (
        {
            "instructions": "Be brief.",
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Where is A1?"}]},
                {
                    "type": "function_call",
                    "id": "fc",
                    "call_id": "c1",
                    "name": "find",
                    "arguments": TEXT,
                },
                {"type": "function_call_output", "call_id": "c1", "output": "sent"},
            ],
        },
        {
            "output": [
                {"type": "message", **model([{"type": "output_text", "text": "It was sent."}])}
            ]
        },
    ),
    "anthropic": (
        {
            "system": [{"type": "text", "text": "Be brief."}],
            "messages": [
                user("Where is A1?"),
                model([TOOL_USE]),
                user([{"type": "tool_result", "tool_use_id": "c1", "content": "sent"}]),
            ],
        },
        {"type": "message", **model([{"type": "text", "text": "It was sent."}])},
    ),
    "langchain": (
        [
            ("system", "Be brief."),
            {"lc": 1, "id": ["langchain", "HumanMessage"], "kwargs": {"content": "Where is A1?"}},
            {
                "type": "ai",
                "content": [TOOL_USE],
                "tool_calls": [{"id": "c1", "name": "find", "args": ARGUMENTS}],
            },
            {"type": "tool", "data": {"content": "sent", "tool_call_id": "c1", "id": "m4"}},
        ],
        {"generations": [[{"message": {"type": "AIMessageChunk", "content": "It was sent."}}]]},
    ),
    "genai": ({"messages": EXPECTED[:-1]}, EXPECTED[-1:]),
}


def flat(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        name: leaf for key, item in items for name, leaf in flat(f"{prefix}.{key}", item).items()
    }


def with_calls(*calls):
    return [*OPENAI[:2], {"role": "assistant", "tool_calls": list(calls)}, OPENAI[3]]


IN_SPANS = {
    "genai": {
        "gen_ai.system_instructions": json.dumps(EXPECTED[0]["parts"]),
        "gen_ai.input.messages": json.dumps(EXPECTED[1:-1]),
        "gen_ai.output.messages": json.dumps(EXPECTED[-1:]),
    },
    "openinference": {
        **flat(
            "llm.input_messages",
            [{"message": said} for said in with_calls({"tool_call": OPENAI[2]["tool_calls"][0]})],
        ),
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.contents.0.message_content.type": "text",
        "llm.output_messages.0.message.contents.0.message_content.text": "It was sent.",
        "input.value": json.dumps({"messages": OPENAI}),
    },
    "openllmetry": {
        **flat("gen_ai.prompt", with_calls({"id": "c1", "name": "find", "arguments": TEXT})),
        **flat("gen_ai.completion", [model("It was sent.")]),
    },
}


@pytest.fixture
def read(tmp_path):
    def read(document):
        path = tmp_path / "spans.json"
        path.write_text(document)
        [run] = load(path)
        return run

    return read


@pytest.mark.parametrize("shape", CAPTURED)
def test_each_captured_shape_gives_the_same_messages(shape, read):
    run = recorded((CHAT, *CAPTURED[shape]))
    assert messages(run.steps[1]) == EXPECTED
    assert messages(run.root) == []
    assert conversations(read(to_otlp_json(run))) == [EXPECTED]


@pytest.mark.parametrize("convention", IN_SPANS)
def test_each_convention_gives_the_same_messages(convention, read):
    run = read(otlp(Span("chat", None, 0, 1, {**CHAT, **IN_SPANS[convention]})))
    assert messages(run.root) == EXPECTED


def test_numbered_attributes_keep_their_order_past_ten(read):
    said = flat("gen_ai.prompt", [user(str(number)) for number in range(12)])
    run = read(otlp(Span("chat", None, 0, 1, {**CHAT, **dict(sorted(said.items()))})))
    assert messages(run.root) == [text("user", str(number)) for number in range(12)]


def test_a_gap_in_numbered_messages_is_marked_and_makes_no_example(read):
    kept = {key: value for key, value in IN_SPANS["openllmetry"].items() if "prompt.0" not in key}
    run = read(otlp(Span("chat", None, 0, 1, {**CHAT, **kept})))
    assert run.root.input["incomplete"]
    with pytest.warns(UserWarning, match="cut content"):
        assert not list(to_examples([run], "openai-chat"))


@pytest.mark.parametrize("content", [False, True])
def test_real_instrumentations_content_is_recorded_only_when_asked_for(public_traces, content):
    spans = []
    for path in (public_traces / "usage").glob("*.json*"):
        spans += message_records(path.read_bytes(), True, "traces", pytest.fail)
    tracer, state = TracerProvider().get_tracer("replay"), State()
    with instrument(content=content, runtime=False, state=lambda: state):
        for span in spans:
            tracer.start_span(span.name, attributes=span.attributes).end()
    steps = [step for run in runs_of(state) for step in run.steps]
    assert len(steps) == len(spans)
    assert ("be brief" in str(steps)) is content
    left = {str(value) for step in steps for value in step.attributes.values()}
    assert not {"q", "{q}", "hi", '"hi"', "x", '"x"'} & left
    assert not [value for value in left if "be brief" in value or '"q"' in value or "sun" in value]


@pytest.mark.parametrize("asked", ["Why?", [{"role": "user", "content": "Why?"}]])
def test_the_only_argument_of_a_function_that_is_a_model_call_is_its_prompt(asked):
    @step(operation="chat")
    def ask(anything):
        return "Because."

    state = State()
    with instrument(state, content=True, runtime=False):
        ask(asked)
    [example] = to_examples(runs_of(state), "openai-chat")
    assert [said["content"] for said in example["messages"]] == ["Why?", "Because."]


def test_an_image_becomes_its_type_and_size():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 100}}
    [message] = messages(recorded((CHAT, [user([image])], None)).steps[1])
    assert message["parts"] == [
        {"type": "blob", "modality": "image", "mime_type": "image/png", "size": 300}
    ]


def test_a_call_that_continues_another_extends_its_conversation():
    assert conversations(talk(*OPENAI, model("It was sent."))) == [EXPECTED]


def test_interleaved_conversations_stay_apart():
    first, second = ([user(name), model("a"), user("more"), model(name)] for name in "xy")
    steps = [step for pair in zip(turns(first), turns(second), strict=True) for step in pair]
    assert conversations(recorded(*steps)) == [
        [text(said["role"], said["content"]) for said in each] for each in (first, second)
    ]


def test_a_retry_continues_the_call_that_got_no_reply():
    run = recorded((CHAT, [user("q")], None), (CHAT, [user("q")], "a"))
    assert conversations(run) == [[text("user", "q"), text("assistant", "a")]]


def test_reasoning_that_is_not_sent_back_does_not_split_a_conversation():
    reply = model([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "a\n"}])
    run = recorded((CHAT, [user("q")], reply), (CHAT, [user("q"), model("a"), user("more")], "b"))
    [found] = conversations(run)
    assert len(found) == 4
    assert found[1]["parts"][0] == {"type": "reasoning", "content": "Hm."}


def test_history_that_the_provider_keeps_is_joined():
    run = recorded(
        (CHAT, {"instructions": "s", "input": "q"}, {"id": "r1", "output": [model("a")]}),
        (CHAT, {"instructions": "s", "input": "more", "previous_response_id": "r1"}, "b"),
    )
    [found] = conversations(run)
    assert [said["parts"][0]["content"] for said in found] == ["s", "q", "a", "more", "b"]


def test_a_turn_that_is_sent_back_in_pieces_or_only_answered_is_joined():
    said = text("assistant", "Looking.")
    whole = {**said, "parts": [*said["parts"], CALL]}
    first, last = (CHAT, EXPECTED[:2], [whole]), EXPECTED[-1]
    for second in ([*EXPECTED[:2], said, *EXPECTED[2:4]], [EXPECTED[0], EXPECTED[3]]):
        run = recorded(first, (CHAT, second, [last]))
        assert conversations(run) == [[*EXPECTED[:2], whole, *EXPECTED[3:]]]


def test_a_nodes_state_and_a_tools_values_are_no_conversation():
    state = {"messages": [user("q")]}
    assert conversations(recorded(({}, state, state), (TOOL, state, "done"))) == []


def test_five_hundred_messages_come_back():
    said = [(model if number % 2 else user)(f"turn {number}") for number in range(500)]
    run = recorded(*[(CHAT, said[:at], said[at]) for at in range(19, 500, 20)])
    assert conversations(run) == [[text(each["role"], each["content"]) for each in said]]


def test_tool_definitions_survive_a_file_of_spans(read):
    run = read(to_otlp_json(talk(user("q"), model("a"), tools=TOOLS)))
    [example] = to_examples([run], "openai-chat")
    assert example["tools"] == TOOLS


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        ("agentevals/helm.json", [5]),
        ("agentevals/tempo_export_with_batches.json", [5]),
        ("agent-prism/rag_earnings_agent.json", [2]),
        ("usage/oi_langchain_openai_true1000.json", [2]),  # one call, reported twice
        ("usage/adk_tool_v1.40.0_true200.json", [5]),
        ("usage/pai_delegate_true3000.json", [4, 2]),
        ("usage/vercel5_subagent_true300.json", [4, 2]),
        ("usage/vercel7_subagent_true300.json", [4, 2]),
    ],
)
def test_real_traces_read_as_conversations(public_traces, name, lengths):
    [run] = load(public_traces / name)
    found = conversations(run)
    assert [len(each) for each in found] == lengths
    assert {each[-1]["role"] for each in found} == {"assistant"}


KEYS = "role content parts type text tool_calls function name id message messages choices output"
KINDS = "user assistant tool tool_call tool_result blob image reasoning tools arguments source"
WORDS = st.sampled_from(KEYS.split() + KINDS.split())
ANYTHING = st.recursive(
    WORDS | st.none() | st.integers(0, 2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(ANYTHING, ANYTHING)
def test_content_of_any_shape_gives_well_formed_messages(asked, answer):
    for conversation in conversations(recorded((CHAT, asked, answer))):
        for message in conversation:
            assert isinstance(message["role"], str)
            assert all(isinstance(part["type"], str) for part in message["parts"])
