import json

import networkx as nx
import pytest

from graphagent_trace import load, to_edge_list, to_mermaid, to_networkx
from view_cases import agent, record


@pytest.fixture
def runs(tmp_path):
    journal = tmp_path / ".graphagent"
    record("A >> (B & C) >> D", "ABCD", journal=journal)
    record("agent", [agent()], journal=journal, trace_id="<é>\x00")
    return sorted(load(journal), key=lambda run: run.root.start_ns)


def test_mermaid(cli, runs):
    one = cli("export", "--format", "mermaid", "--run", runs[0].id).stdout
    assert one == to_mermaid(runs[0])
    assert cli("export", "--format", "mermaid", "--latest").stdout == to_mermaid(runs[1])
    assert '"2 runs"' in cli("export", "--format", "mermaid").stdout


def test_gantt_says_which_run_it_drew(cli, runs):
    done = cli("export", "--format", "gantt")
    assert done.stdout == to_mermaid(runs[1], style="gantt")
    assert "latest of 2 runs" in done.stderr


def test_graphml(cli, runs, tmp_path):
    cli("export", "--format", "graphml", "-o", "out.graphml")
    graph = nx.read_graphml(tmp_path / "out.graphml")
    assert sorted(map(len, nx.weakly_connected_components(graph))) == [4, 6]
    decide, search = f"{runs[1].id}:2", f"{runs[1].id}:3"
    assert graph.edges[decide, search] == {"kind": "route", "action": "search"}
    known = {
        key: value for key, value in to_networkx(runs[1]).nodes[2].items() if value is not None
    }
    added = {"run": runs[1].id, "trace_id": r"<é>\x00", "step": 2, "partial": False}
    assert graph.nodes[decide] == known | added


def test_edges(cli, runs):
    lines = map(json.loads, cli("export", "--format", "edges").stdout.splitlines())
    first, _ = sorted(lines, key=lambda line: line["start_ns"])
    assert (first["run"], first["nodes"]) == (runs[0].id, ["A", "B", "C", "D"])
    assert first["edge_index"] == [[0, 0, 1, 2], [1, 2, 3, 3]]
    assert first["x"] == to_edge_list(runs[0]).x.tolist()


def test_spans_read_back(cli, runs, tmp_path):
    cli("export", "--format", "otlp", "-o", "otlp.jsonl")
    assert set(load(tmp_path / "otlp.jsonl")) == set(runs)
    cli("export", "--format", "jaeger", "-o", "jaeger.json")
    assert {run.id for run in load(tmp_path / "jaeger.json")} == {run.id for run in runs}


def test_a_failure_leaves_the_old_output(cli, runs, tmp_path):
    (tmp_path / "bad.jsonl").write_text("{broken\n")
    (tmp_path / "out").write_text("precious")
    done = cli("export", ".graphagent", "bad.jsonl", "--format", "edges", "-o", "out")
    assert done.returncode == 1
    assert "bad.jsonl" in done.stderr
    assert (tmp_path / "out").read_text() == "precious"
    assert {path.name for path in tmp_path.iterdir()} == {".graphagent", "bad.jsonl", "out"}
    assert cli("export", ".graphagent", "bad.jsonl", "--format", "edges").stdout == ""


@pytest.mark.parametrize("through_folder", [False, True])
def test_a_source_is_never_replaced(cli, runs, tmp_path, through_folder):
    file = next((tmp_path / ".graphagent").glob("*.jsonl"))
    before = file.read_bytes()
    done = cli("export", file.parent if through_folder else file, "--format", "otlp", "-o", file)
    assert (done.returncode, file.read_bytes()) == (1, before)


def test_a_source_folder_never_gets_its_runs_twice(cli, runs, tmp_path):
    done = cli("export", "--format", "otlp", "-o", ".graphagent/spans.jsonl")
    assert done.returncode == 1
    assert "would be read as part of .graphagent" in done.stderr
    assert len(list(load(tmp_path / ".graphagent"))) == len(runs)
    assert cli("export", "--format", "mermaid", "-o", ".graphagent/run.mmd").returncode == 0


@pytest.mark.posix
def test_links_modes_and_devices_are_respected(cli, runs, tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    cli("export", "--format", "gantt", "-o", "link")
    assert (tmp_path / "private").read_text("utf-8").startswith("gantt")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert cli("export", "--format", "gantt", "-o", "/dev/stdout").stdout.startswith("gantt")


def test_a_missing_folder_is_named(cli, runs):
    done = cli("export", "--format", "mermaid", "-o", "nowhere/out.mmd")
    assert done.returncode == 1
    assert done.stderr == "Error: nowhere/out.mmd: No such file or directory\n"
