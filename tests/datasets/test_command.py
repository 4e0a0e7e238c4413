import json

import pytest

from support import run_python


def test_a_journal_becomes_a_dataset(cli, tmp_path, write_journal):
    write_journal(20)
    done = cli("dataset", "-o", "data", "--tag", "arm=1", "--val", "0.2", "--test", "0.2")
    assert (done.returncode, done.stderr) == (0, "")
    assert [line.split()[:4] for line in done.stdout.splitlines()[1:4]] == [
        ["train", "6", "24", "24"],
        ["val", "2", "8", "8"],
        ["test", "2", "8", "8"],
    ]
    assert "Skipped 10 runs: left out by the filters" in done.stdout

    again = cli("dataset", ".graphagent", "-o", "data", "--at-step", "1", "--json")
    assert json.loads(again.stdout) == json.loads((tmp_path / "data/dataset.json").read_text())
    assert json.loads(again.stdout)["vocabulary"] == ["(unseen)", "a"]


def test_other_systems_traces_become_a_dataset(cli, public_traces):
    done = cli("dataset", public_traces / "nezha/construct_data", "-o", "data", "--json")
    splits = json.loads(done.stdout)["splits"]
    assert [split["runs"] for split in splits.values()] == [93, 20, 20]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["empty", "-o", "data"], "empty: holds no runs"),
        (["absent", "-o", "data"], "absent: No such file"),
        (["-o", "data"], ".graphagent: too few runs to split"),
        (["-o", ".graphagent"], ".graphagent: holds files and is not a dataset"),
        (["-o", "broken.jsonl"], "broken.jsonl: Not a directory"),
        (["-o", "broken.jsonl/data"], "broken.jsonl/data: Not a directory"),
        ([".graphagent", "broken.jsonl", "-o", "data"], "broken.jsonl:2:"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, tmp_path, write_journal, args, message):
    write_journal(2)
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.jsonl").write_text('{"format":"graphagent-journal","version":1}\n{\n\n')
    before = set(tmp_path.rglob("*"))
    done = cli("dataset", *args)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("missing", "use", "extra"),
    [
        ("pyarrow", "write_dataset([], 'data')", "data"),
        ("distributed", "write_dataset([], 'data', scheduler='never dialled')", "dask"),
        ("torch", "TraceDataset('data')", "gnn"),
        ("torch", "to_pyg(None)", "gnn"),
        ("torch", "to_temporal([])", "gnn"),
    ],
)
def test_a_missing_extra_says_how_to_install_it(tmp_path, missing, use, extra):
    program = f"""
import sys
sys.modules["{missing}"] = sys.modules["torch_geometric"] = None
from graphagent_exporters import TraceDataset, write_dataset
from graphagent_trace import to_pyg, to_temporal
try:
    {use}
except ImportError as error:
    print(error)
"""
    assert f'pip install ".[{extra}]"' in run_python("-c", program, cwd=tmp_path).stdout
