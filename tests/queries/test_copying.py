import json

import pytest

from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load
from queried_runs import graphagent, random_tickets, record_tickets
from support import ROOT


def by_id(runs):
    return {run.id: run for run in runs}


def stored(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.jsonl")}


def test_runs_arrive_equal_with_their_scores_and_twice_is_the_same_as_once(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    record_tickets(source, random_tickets(0, 20))
    failed = by_id(load(source, where="failed=true"))
    assert f"Copied {len(failed)} runs" in graphagent(
        "send", source, "--failed", "--journal", target
    )
    assert by_id(load(target)) == failed
    assert f"had {len(failed)} already" in graphagent("send", source, "--journal", target)
    before = stored(target)
    assert "Copied 0 runs" in graphagent("send", source, "--journal", target)
    assert stored(target) == before
    assert by_id(load(target)) == by_id(load(source))


def test_the_later_score_wins_on_whichever_side_it_was_given(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    record_tickets(source, [{"trace_id": "t", "scores": {"a": 1, "b": 1, "c": 1}}])
    graphagent("send", source, "--journal", target)
    graphagent("score", "t", "a=2", "--journal", target)
    graphagent("score", "t", "c=", "--journal", source)
    Journal(source).score("t", "b", 3, comment="says Ada")
    graphagent("send", source, "--journal", target, "--redact", "string:capwords")
    assert [run.scores for run in load(target)] == [{"a": 2, "b": 3}]
    lines = [line for data in stored(target).values() for line in data.splitlines()]
    assert "Says Ada" in [json.loads(line).get("comment") for line in lines]


def test_a_run_that_was_still_going_is_completed_by_the_next_copy(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    with Journal(source) as journal, subscribe(journal), (state := State()).step("slow"):
        state.log("begun")
        journal.flush()
        graphagent("send", source, "--journal", target)
        assert list(load(target)) == list(load(source))
    graphagent("send", source, "--journal", target)
    assert list(load(target)) == list(load(source))
    assert graphagent("list", target, "--json")[0]["status"] == "OK"


@pytest.mark.parametrize("sample", ["journal-v1.jsonl", "journal-v2", "received-v2.jsonl"])
def test_each_stored_format_can_be_copied(tmp_path, sample):
    graphagent("send", ROOT / "tests/samples" / sample, "--journal", tmp_path)
    assert by_id(load(tmp_path)) == by_id(load(ROOT / "tests/samples" / sample))


def test_it_needs_one_place_to_send_to(tmp_path):
    record_tickets(tmp_path, [{"trace_id": "t"}])
    assert "either --otlp URL or --journal" in graphagent("send", tmp_path, status=2)
    [file] = tmp_path.glob("*.jsonl")
    assert "a journal is a folder" in graphagent("send", tmp_path, "--journal", file, status=1)
