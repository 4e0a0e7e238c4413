import asyncio
import json
from importlib.metadata import entry_points

import pytest
from click.testing import CliRunner

from graphagent import Flow, Node, State
from graphagent_exporters import Journal
from made_runs import chain
from simulated_runs import agent_runs, simulate
from trace_files import HEADER

HOSTILE = "[red]\x1b[2Jx"


def write_journal(path, runs, version, first_id=0):
    lines = [HEADER]
    for number, run in enumerate(runs, first_id):
        for s in reversed(run.steps):
            fields = (
                "kind id node start_ns parent after via status result duration error attributes"
            )
            line = {name: getattr(s, name) for name in fields.split()} | {"run": f"{number:016x}"}
            if s.id == 0:
                line |= {"trace_id": f"trace-{number}", "tags": {"version": version}}
            lines.append(json.dumps(line) + "\n")
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(lines))


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_journal(tmp_path / ".graphagent/1.jsonl", agent_runs(1, 40), 1)
    write_journal(tmp_path / ".graphagent/2.jsonl", agent_runs(2, 40, {"answer": 2.5}), 2, 40)

    main = entry_points(group="console_scripts")["graphagent"].load()

    def invoke(*args, status=0):
        done = CliRunner().invoke(main, args, env={"COLUMNS": "120"}, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in args else done.output

    return invoke


def test_stats(command):
    found = command("stats", "--tag", "version=2", "--json")
    assert (found["runs"], found["nodes"][0]["node"]) == (40, "answer")
    text = command("stats", "--limit", "3")
    assert text.startswith("80 runs")
    assert "plan, recall, search, cache, read, read.item, answer" in text
    assert "parallel steps are listed by name" in text
    assert "more; see --limit" in text
    assert command("stats", "--json")["errors"][0]["trace_id"] in text


def test_names_stay_text(command, tmp_path):
    runs = agent_runs(3, 30, last=HOSTILE, failing={HOSTILE: 1})
    write_journal(tmp_path / "odd.jsonl", runs, 3)
    for args in (["stats"], ["what-if"], ["diff", ".graphagent"]):
        text = command(*args, "odd.jsonl")
        assert r"[red]\x1b[2Jx" in text
        assert "\x1b" not in text


def test_what_if(command):
    assert command("what-if", "--json")["savings"][0]["node"] == "answer"
    found = command("what-if", "--scale", "answer=0.5", "--scale", "plan=2", "--json")
    assert [(s["node"], s["seconds"] > 0) for s in found["savings"]] == [
        ("answer", True),
        ("plan", False),
    ]
    assert "predicted" in command("what-if", "--scale", "answer=0.5")
    assert "NODE=FACTOR" in command("what-if", "--scale", "answer", status=2)
    assert "'answer'" in command("what-if", "--scale", "anser=2", status=1)


def test_diff_takes_files_tags_and_ids(command):
    by_tag = command("diff", "version=1", "version=2", "--json")
    assert by_tag == command("diff", ".graphagent/1.jsonl", ".graphagent/2.jsonl", "--json")
    assert [change["node"] for change in by_tag["changes"]] == [None, "answer"]
    assert "untested" in command("diff", "trace-0", f"{40:016x}")
    assert "version=9: no such file" in command("diff", "version=1", "version=9", status=1)


def test_diff_of_two_runs_says_where_they_part(command, tmp_path):
    write_journal(tmp_path / "good.jsonl", [chain(0, "abc")], 1)
    write_journal(tmp_path / "bad.jsonl", [chain(1, "ab", failed=True)], 2)
    parting, followed = command("diff", "good.jsonl", "bad.jsonl").split("What followed")
    assert "{+KeyError: private+}" in parting
    assert "no longer runs" in followed
    first = command("diff", "good.jsonl", "bad.jsonl", "--json")["differences"][0]
    assert first == {"kind": "error", "node": "b", "text": "{+KeyError: private+}", "first": True}


def test_diff_names_a_map_whose_concurrency_changed(command, tmp_path):
    for limit in (1, 6):
        runs = [simulate(("map", "read", limit, 6), lambda *_: 20)] * 10
        write_journal(tmp_path / f"{limit}.jsonl", runs, limit)
    rows = [line.split() for line in command("diff", "1.jsonl", "6.jsonl").splitlines()]
    assert ["read", "parallelism", "1×", "6×", "-100", "ms"] in rows


def test_a_source_that_is_empty_or_missing_is_named(command):
    assert "empty path" in command("diff", "", ".graphagent", status=1)
    assert "empty path" in command("stats", "", status=1)
    assert "nor is there nope" in command("diff", "a=1", "a=2", "--source", "nope", status=1)


def test_diff_can_fail_a_build(command):
    flag = "--fail-on-regression"
    assert "with a regression" in command("diff", "version=1", "version=2", flag, status=3)
    assert "no regression" in command("diff", "version=2", "version=1", flag)
    assert "too few runs" in command("diff", "trace-0", "trace-40", flag, status=1)


def test_races(command):
    assert "--track-keys" in command("races", status=1)

    async def write(state):
        state[HOSTILE] = 1

    with Journal() as journal:
        flow = Flow([Node(name, write, register=False) for name in "ab"], observers=[journal])
        for trace_id, expr in [("x", "a & b"), ("y", "a & b"), ("safe", "a >> b")]:
            asyncio.run(flow.run(expr, State(trace_id=trace_id, track_keys=True)))
    found = command("races", "--json")
    assert (found["runs"], found["untracked_runs"]) == (3, 80)
    assert [(r["nodes"], r["runs"], r["trace_id"]) for r in found["races"]] == [
        (["a", "b"], 2, "x")
    ]
    text = command("races")
    assert r"[red]\x1b[2Jx" in text
    assert "80 more runs could not be checked" in text
    assert command("races", "--trace-id", "safe").startswith("No races in 1 run")


@pytest.mark.parametrize("factor", ["-1", "nan", "inf"])
def test_an_impossible_factor_is_bad_usage(command, factor):
    assert "must be finite and >= 0" in command("what-if", "--scale", f"answer={factor}", status=2)
