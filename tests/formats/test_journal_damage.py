"""Versions 2 and 3 of the journal, later kinds of line, and what damage inside a folder costs."""

import json
import os
import re
from random import Random

import pytest

from graphagent_trace import load
from support import ROOT
from trace_files import HEADER, check_shape, journal_line, journal_run

ROUNDS = int(os.environ.get("GRAPHAGENT_FUZZ_ROUNDS", 300))
[SAMPLE] = (ROOT / "tests/samples/journal-v2").glob("2*.jsonl")
HEADER_2 = HEADER.replace("1", "2")


def value_line(number, value, **more):
    return json.dumps({"kind": "value", "id": number, "is": value, **more}) + "\n"


def test_the_version_2_sample_still_reads():
    [run] = load(SAMPLE)
    first, tool, second = run.steps[1:]
    assert second.input["messages"][:2] == first.input["messages"]
    assert [one["role"] for one in second.input["messages"]] == ["system", "user", "tool"]
    assert (tool.input, tool.output) == (
        {"$": 7},
        second.input["messages"][2]["parts"][0]["content"],
    )


def test_the_version_3_sample_still_reads():
    [run] = load(ROOT / "tests/samples/journal-v3.jsonl")
    history = [str(number) for number in range(18)]
    assert [[one["content"] for one in step.input] for step in run.steps[1:]] == [
        ["It is 9:00.", *history[:16]],
        ["It is 9:01.", *history],
    ]


def test_an_unknown_kind_of_line_is_skipped_with_a_note(read):
    later = '{"kind":"check-point","run":"a"}\n' * 2
    with pytest.warns(UserWarning, match=":3: skipped lines of the kind 'check-point'") as caught:
        [run] = read(HEADER + journal_line("a", 1) + later + journal_line("a", 0))
    assert len(caught) == 1 and len(run.steps) == 2 and "'check-point'" in run.notes[0]


@pytest.mark.parametrize(
    "damage",
    ["oops\n", "\0" * 50 + "\n", journal_line("b", 1, after=[2]), "x" * 17 * 2**20 + "\n"],
    ids=["text", "zeros", "cycle", "endless"],
)
def test_in_a_folder_a_bad_line_costs_only_itself(tmp_path, damage):
    (tmp_path / "j.jsonl").write_text(
        HEADER + journal_run("a") + damage + journal_run("c"), "utf-8"
    )
    with pytest.warns(UserWarning, match=r"j\.jsonl:6: skipped") as caught:
        assert [(run.id, run.partial) for run in load(tmp_path)] == [("a", False), ("c", False)]
    assert len(caught) == 1


def test_in_a_folder_a_headless_file_is_read_and_a_later_version_is_not(tmp_path):
    (tmp_path / "a.jsonl").write_text(journal_run("a"), "utf-8")
    (tmp_path / "b.jsonl").write_text(HEADER.replace("1", "4") + journal_run("b") + "?\n", "utf-8")
    with pytest.warns(UserWarning) as caught:
        assert [run.id for run in load(tmp_path)] == ["a"]
    missing, unknown = (str(warning.message) for warning in caught)
    assert "header, is missing" in missing and "version 4 is unknown" in unknown


def test_a_step_whose_message_is_missing_is_kept_without_it(tmp_path):
    path = tmp_path / "j.jsonl"
    path.write_text(HEADER_2 + journal_line("a", 0, input={"$": 4}, output="fine"), "utf-8")
    with pytest.warns(UserWarning, match=":2: .*value 4 is missing"):
        [run] = load(tmp_path)
    assert (run.root.input, run.root.output, len(run.notes)) == (None, "fine", 1)
    with pytest.raises(ValueError, match=":2: value 4 is missing"):
        list(load(path))


def test_values_that_double_each_other_are_refused(read):
    doubling = "".join(value_line(n + 1, [{"$": n}, {"$": n}]) for n in range(80))
    with pytest.raises(ValueError, match="holds more than 64 MiB"):
        read(HEADER_2 + value_line(0, "ha") + doubling + journal_line("a", 0, input={"$": 80}))


ODD = [
    None,
    True,
    -1,
    0,
    3,
    2**63,
    0.5,
    "",
    "$",
    "value",
    [],
    {},
    {"$": 1},
    {"$": [1, 2]},
    [{"$": 0}],
]
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\w.+-]+|{[^{}]*}')


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_damage_never_ends_the_load_of_a_folder(tmp_path):
    path, outcomes = tmp_path / "a.jsonl", set()
    (tmp_path / "z.jsonl").write_text(HEADER + journal_run("healthy"), "utf-8")
    for seed in range(ROUNDS):
        random, text = Random(seed), SAMPLE.read_text("utf-8")
        for _ in range(random.choice([1, 1, 3])):
            target = random.choice(list(TOKEN.finditer(text)))
            text = text[: target.start()] + json.dumps(random.choice(ODD)) + text[target.end() :]
        lines = text.splitlines(keepends=True)
        if random.random() < 0.3:
            lines[1:] = random.choices(lines, k=len(lines))
        path.write_text("".join(lines), "utf-8")
        runs = list(load(tmp_path))
        assert "healthy" in [run.id for run in runs], seed
        for run in runs:
            check_shape(run)
            json.dumps([(step.input, step.output) for step in run.steps])
        try:
            outcomes.add(bool(list(load(path))))
        except ValueError as error:
            assert re.fullmatch(r"\S*a\.jsonl(:\d+)?: .{5,300}", str(error)), seed
            outcomes.add("refused")
    assert {True, "refused"} <= outcomes
