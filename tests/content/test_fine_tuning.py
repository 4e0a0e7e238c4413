import json
import math
import os

import pytest

from exchanges import (
    ANTHROPIC,
    GEMINI,
    OPENAI,
    RESPONSES,
    call,
    claude_says,
    completion,
    events,
    response,
)
from graphagent_trace import to_examples, to_otlp_json
from said_runs import CHAT, TOOLS, asks, model, recorded, result, talk, user

SAID = [user("Where is A1?"), asks(order_id="A1"), result("sent"), model("It was sent.")]
IN_TRL = [
    SAID[0],
    {
        **model(""),
        "tool_calls": [
            {"type": "function", "function": {"name": "find", "arguments": {"order_id": "A1"}}}
        ],
    },
    {"role": "tool", "name": "find", "content": "sent"},
    SAID[3],
]


def answered(text, call_id="c1", **scores):
    said = (SAID[0], asks(call_id, order_id="A1"), result("sent", call_id), model(text))
    return talk(*said, tools=TOOLS, **scores)


def examples_and_warning(runs, name, **options):
    with pytest.warns(UserWarning, match="Left out") as caught:
        found = list(to_examples(runs, name, **options))
    [warning] = caught
    return found, str(warning.message)


def test_a_conversation_comes_back_whole_and_ends_with_the_models_turn():
    run = recorded(
        (CHAT, {"messages": SAID[:3], "tools": TOOLS}, SAID[3]),
        (CHAT, [*SAID, user("Thanks.")], None),
    )
    assert list(to_examples([run], "openai-chat")) == [{"messages": SAID, "tools": TOOLS}]
    assert list(to_examples([run], "trl-chat")) == [{"messages": IN_TRL, "tools": TOOLS}]


def test_results_that_came_out_of_order_stay_with_their_calls():
    both = {
        "role": "assistant",
        "tool_calls": asks("a", n=1)["tool_calls"] + asks("b", n=2)["tool_calls"],
    }
    said = [user("q"), both, result("two", "b"), result("one", "a"), model("done")]
    assert list(to_examples([talk(*said)], "openai-chat")) == [{"messages": said}]
    [example] = to_examples([talk(*said)], "trl-chat")
    assert [each["content"] for each in example["messages"][2:4]] == ["one", "two"]


def test_a_score_keeps_the_good_runs_and_the_rest_are_counted():
    runs = [answered("a", ok=True), answered("b", ok=0.5), answered("c", ok=0), answered("d")]
    runs.append(answered("a", call_id="other", ok=True))
    found, warning = examples_and_warning(runs, "openai-chat", score="ok")
    assert [example["messages"][-1]["content"] for example in found] == ["a", "b"]
    for reason in ("1 run in which 'ok' is not", "1 run with no score 'ok'", "1 duplicate"):
        assert reason in warning


@pytest.mark.parametrize(
    ("asked", "answer", "reason"),
    [
        ([user("word " * 500_000)], "a", "cut content"),
        ([user("q")], {**model("It wa"), "finish_reason": "length"}, "cut content"),
        (None, "a", "missing content"),
        ([user("q"), asks(), user("well?")], "a", "missing content"),
        ([user("q"), result("sent")], "a", "missing content"),
        ({"input": "more", "previous_response_id": "r0"}, "a", "missing content"),
        ([user([{"type": "image_url", "image_url": "https://a.test/a.png"}])], "a", "images"),
        ([user("q")], None, "never answered"),
        (None, None, "--content"),
    ],
    ids=range(9),
)
def test_what_is_not_whole_is_left_out(asked, answer, reason):
    found, warning = examples_and_warning([recorded((CHAT, asked, answer))], "trl-chat")
    assert found == []
    assert reason in warning


ASK = {"model": "m", "messages": [user("q")]}
INPUT = {"model": "m", "input": "q"}
CUSTOM = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "{}"}}
CITED = {"type": "text", "text": "green", "citations": [{"cited_text": "green"}]}


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (call(RESPONSES, INPUT, response("Ha", status="incomplete")), "cut content"),
        (call(ANTHROPIC, ASK, claude_says("Ha", reason="refusal")), "cut content"),
        (call(OPENAI, ASK, events({"choices": [{"delta": model("Ha")}]})), "cut content"),
        ((CHAT | {"gen_ai.response.finish_reasons": ["length"]}, "q", "Ha"), "cut content"),
        (call(RESPONSES, INPUT | {"conversation": "c"}, response("a")), "missing content"),
        (call(RESPONSES, INPUT | {"prompt": {"id": "pmpt_1"}}, response("a")), "missing content"),
        (
            call(
                RESPONSES, INPUT | {"input": [{"type": "item_reference"}, user("q")]}, response("a")
            ),
            "not text",
        ),
        (
            call(
                f"{GEMINI}:generateContent",
                {"contents": [{"parts": [{"text": "q"}]}], "cachedContent": "c"},
                {"candidates": [{"content": {"parts": [{"text": "a"}]}}]},
            ),
            "missing content",
        ),
        (
            call(
                OPENAI,
                ASK | {"tools": [CUSTOM]},
                completion(model(None) | {"tool_calls": [CUSTOM]}),
            ),
            "no functions",
        ),
    ],
    ids=range(9),
)
def test_what_a_provider_cut_or_kept_is_left_out(step, reason):
    found, warning = examples_and_warning([recorded(step)], "openai-chat")
    assert found == []
    assert reason in warning


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        (call(ANTHROPIC, ASK, claude_says("Grass is ", CITED, ".")), "Grass is green."),
        (call(ANTHROPIC, ASK, claude_says({"type": "redacted_thinking", "data": "x"}, "a")), "a"),
        (
            call(ANTHROPIC, ASK | {"messages": [user("q"), model("One,")]}, claude_says(" two.")),
            "One, two.",
        ),
        (call(RESPONSES, INPUT, response("Let me see.", "Yes.")), "Let me see.\nYes."),
    ],
    ids=range(4),
)
def test_an_answer_in_pieces_is_one_turn(step, answer):
    assert list(to_examples([recorded(step)], "trl-chat")) == [
        {"messages": [user("q"), model(answer)]}
    ]


def test_alternatives_are_not_merged():
    run = recorded(call(OPENAI, ASK, completion(asks("a", n=1), asks("b", n=2))))
    assert list(to_examples([run], "openai-chat")) == [{"messages": [user("q"), asks("a", n=1)]}]


def test_openais_file_has_only_its_roles_and_functions():
    given = [{"role": "developer", "content": "s"}, user("q")]
    step = call(
        RESPONSES, INPUT | {"input": given, "tools": [{"type": "web_search"}]}, response("a")
    )
    assert list(to_examples([recorded(step)], "openai-chat")) == [
        {"messages": [{"role": "system", "content": "s"}, user("q"), model("a")]}
    ]


def test_a_history_that_is_both_named_and_recorded_is_not_doubled():
    said = [user("q"), model("a"), user("more"), model("b")]
    named = CHAT | {"gen_ai.request.previous_response.id": "r1"}
    run = recorded(call(RESPONSES, INPUT, response("a")), (named, said[:3], said[3]))
    assert list(to_examples([run], "openai-chat")) == [{"messages": said}]


@pytest.mark.parametrize("order", [1, -1])
def test_no_example_is_the_start_of_another(order):
    said = [user("q"), model("a"), user("more"), model("b")]
    runs = [recorded((CHAT, said[:at], said[at])) for at in (1, 3)]
    found, warning = examples_and_warning(runs[::order], "openai-chat")
    assert found == [{"messages": said}]
    assert "1 conversation that a longer example starts with" in warning


def test_a_pair_is_made_where_conversations_part():
    runs = [answered("bad", ok=-1), answered("good", call_id="c1", ok=2)]
    assert list(to_examples(runs, "openai-pairs", score="ok")) == [
        {
            "input": {"messages": SAID[:3], "tools": TOOLS},
            "preferred_output": [model("good")],
            "non_preferred_output": [model("bad")],
        }
    ]
    runs[0] = answered("bad", call_id="another", ok=-1)
    assert list(to_examples(runs, "trl-pairs", score="ok")) == [
        {
            "prompt": IN_TRL[:3],
            "chosen": [model("good")],
            "rejected": [model("bad")],
            "tools": TOOLS,
        }
    ]


def test_equal_scores_and_other_prompts_make_no_pair():
    runs = [answered("a", ok=1), answered("b", ok=1), talk(user("else"), model("c"), ok=0)]
    found, warning = examples_and_warning(runs, "trl-pairs", score="ok")
    assert found == []
    assert "3 conversations with no better or worse answer" in warning


def test_labels_follow_the_score():
    runs = [answered("good", ok=True), answered("bad", ok=False)]
    assert list(to_examples(runs, "trl-labelled", score="ok")) == [
        {"prompt": IN_TRL[:3], "completion": [model(text)], "label": label, "tools": TOOLS}
        for text, label in (("good", True), ("bad", False))
    ]


def test_mistakes_are_refused():
    with pytest.raises(ValueError, match="is the text 'fine'"):
        list(to_examples([answered("a", ok="fine")], "trl-chat", score="ok"))
    with pytest.raises(ValueError, match="needs the name of a score"):
        to_examples([], "trl-pairs")
    with pytest.raises(ValueError, match="the formats are openai-chat"):
        to_examples([], "chat")


@pytest.mark.posix
def test_the_command_writes_a_private_file_or_nothing(cli, tmp_path):
    (tmp_path / "runs.json").write_text(to_otlp_json(answered("It was sent.")))
    output = tmp_path / "out.jsonl"
    export = ("export", "runs.json", "--format", "openai-chat", "-o", output)
    refused = cli(*export, "--score", "ok")
    assert refused.returncode == 1
    assert "No example qualifies. Left out: 1 run with no score 'ok'" in refused.stderr
    assert not output.exists()
    assert cli(*export).stderr == "1 example.\n"
    assert json.loads(output.read_text()) == {"messages": SAID, "tools": TOOLS}
    assert output.stat().st_mode & 0o777 == 0o600


@pytest.mark.real
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "method"), [("trl-chat", "SFT"), ("trl-pairs", "DPO"), ("trl-labelled", "KTO")]
)
def test_trls_trainers_learn_from_each_format(name, method, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "HF_HUB_DISABLE_TELEMETRY", "1")
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    transformers = pytest.importorskip("transformers")
    runs = [answered("Sent.", ok=True), answered("No.", ok=False)]
    runs += [talk(user("Hi"), model("Hello."), ok=True), talk(user("Hi"), model("No."), ok=False)]
    path = tmp_path / "examples.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in to_examples(runs, name, score="ok")))
    rows = datasets.load_dataset(
        "json", data_files=str(path), split="train", cache_dir=str(tmp_path)
    )

    network = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32"
    )
    network.requires_grad_(False)
    weights = network.model.norm.weight.requires_grad_()  # training only these keeps the test short
    before = weights.detach().clone()
    config = getattr(trl, f"{method}Config")(
        str(tmp_path),
        max_steps=2,
        per_device_train_batch_size=2,
        learning_rate=1e-3,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
    )
    trainer = getattr(trl, f"{method}Trainer")(network, args=config, train_dataset=rows)
    assert len(trainer.train_dataset) == len(rows) >= 2
    assert math.isfinite(trainer.train().training_loss)
    assert not weights.equal(before)
