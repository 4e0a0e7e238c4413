import json
import random
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphagent import Flow, State
from graphagent_exporters import write_dataset
from graphagent_trace import prefix, to_edge_list
from made_runs import EPOCH_NS, MS, chain, contents, sample_runs
from support import ROOT, node

SPLITS = "train", "val", "test"


def rows(folder, table):
    return sorted(pq.read_table(folder / table).to_pylist(), key=lambda row: row["run"])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "data"


def test_runs_are_split_by_time(out):
    summary = write_dataset([chain(n) for n in reversed(range(20))], out)
    runs = rows(out, "runs")
    assert [run["trace_id"] for run in runs] == [f"trace-{n}" for n in range(20)]
    assert [run["split"] for run in runs] == ["train"] * 14 + ["val"] * 3 + ["test"] * 3
    assert summary["splits"]["val"] == {
        "runs": 3,
        "steps": 9,
        "edges": 6,
        "parts": 1,
        "first_start_ns": EPOCH_NS + 14 * 10**9,
        "last_start_ns": EPOCH_NS + 16 * 10**9,
    }
    assert json.loads((out / "dataset.json").read_text()) == summary


@settings(max_examples=30)
@given(st.lists(st.integers(0, 8), max_size=30).filter(lambda traces: len(set(traces)) >= 3))
def test_a_trace_is_in_one_split_and_train_ends_first(tmp_path_factory, traces):
    out = tmp_path_factory.mktemp("data")
    summary = write_dataset([chain(n, trace_id=f"t{t}") for n, t in enumerate(traces)], out)
    runs = rows(out, "runs")
    assert len(runs) == len(traces)
    assert len({(run["trace_id"], run["split"]) for run in runs}) == len(set(traces))
    last = {run["trace_id"]: (run["start_ns"], SPLITS.index(run["split"])) for run in runs}
    order = [split for _, split in sorted(last.values())]
    assert order == sorted(order)
    assert set(order) == {0, 1, 2}
    begins = {"train": 0} | {
        split: summary["splits"][before]["last_start_ns"]
        for before, split in [("train", "val"), ("val", "test")]
    }
    assert summary["early_runs"] == sum(run["start_ns"] < begins[run["split"]] for run in runs)


def test_the_numbers_are_those_of_the_edge_list(out):
    runs = sample_runs()
    write_dataset(runs, out)
    for number, run in enumerate(runs):
        graph = to_edge_list(run)
        steps, edges = ([r for r in rows(out, t) if r["run"] == number] for t in ("steps", "edges"))
        assert [step["node"] for step in steps] == graph.nodes
        assert [[e["source"], e["target"]] for e in edges] == graph.edge_index.T.tolist()
        for table, matrix in [(steps, graph.x), (edges, graph.edge_attr)]:
            stored = [[v for k, v in r.items() if k.startswith(("x_", "outcome_"))] for r in table]
            assert stored == matrix.tolist()


def test_vocabulary_and_scaling_come_from_train_alone(out):
    train = [chain(n, "ab", step_ms=n + 1) for n in range(14)]
    later = [chain(n, "az", step_ms=400) for n in range(14, 20)]
    summary = write_dataset(train + later, out)
    assert summary["vocabulary"] == ["(unseen)", "a", "b"]
    slots = {(step["node"], step["node_id"]) for step in rows(out, "steps")}
    assert slots == {("a", 1), ("b", 2), ("z", 0)}
    logs = np.log1p(np.arange(1, 15) * 1000)
    scaling = summary["scaling"]["steps"]
    expected = {"mean": logs.mean(), "std": logs.std()}
    assert scaling["outcome_log_duration_us"] == pytest.approx(expected, rel=1e-5)
    assert scaling["x_log_depth"]["std"] == 1


def test_features_are_blind_to_the_labels(out):
    runs = [chain(n, failed=n == 1, step_ms=10**n, tags={"score": n}) for n in range(3)]
    summary = write_dataset(runs, out)
    assert [(r["failed"], r["duration"], r["tags"]) for r in rows(out, "labels")] == [
        (False, 0.004, '{"score":0}'),
        (True, 0.031, '{"score":1}'),
        (False, 0.301, '{"score":2}'),
    ]
    for table in ("steps", "edges"):
        names = [name for name, c in summary["columns"][table].items() if c["role"] == "feature"]
        by_run = [
            [[row[name] for name in names] for row in rows(out, table) if row["run"] == number]
            for number in range(3)
        ]
        assert names
        assert by_run[0] == by_run[1] == by_run[2]


@pytest.mark.parametrize("moment", [{"at_step": 2}, {"at_seconds": 0.01}])
def test_the_future_changes_only_the_labels_of_a_prefix_dataset(tmp_path, moment):
    short = chain(9, "a", step_ms=1)
    summary = write_dataset([*map(chain, range(3)), short], tmp_path / "good", **moment)
    bad = [chain(n, "abxyz", failed=True) for n in range(3)]
    write_dataset([*bad, short], tmp_path / "bad", **moment)
    one, other = contents(tmp_path / "good"), contents(tmp_path / "bad")
    assert {name.split("/")[0] for name in one if one[name] != other[name]} == {"labels"}
    assert summary["skipped"]["too_short"] == 1
    assert [step["status"] for step in rows(tmp_path / "bad", "steps")] == ["OK", "UNFINISHED"] * 3
    label = rows(tmp_path / "bad", "labels")[0]
    assert (label["failed"], label["duration"], label["remaining"]) == (True, 0.051, 0.041)


def test_every_run_left_out_is_counted(out):
    runs = [*map(chain, range(5)), chain(1), prefix(chain(7), EPOCH_NS + 7000 * MS)]
    summary = write_dataset(runs, out, where=lambda run: run.trace_id != "trace-4")
    assert summary["skipped"] == {"partial": 1, "duplicate": 1, "too_short": 0, "filtered": 1}
    assert len(rows(out, "runs")) == 4


@pytest.mark.real
def test_many_parts_do_not_depend_on_the_order_of_the_runs(tmp_path):
    runs = [chain(n, "abcde" * 600, step_ms=0) for n in range(20)]
    shares = {"val": 0.05, "test": 0.05}
    assert write_dataset(runs, tmp_path / "one", **shares)["splits"]["train"]["parts"] == 2
    random.Random(0).shuffle(runs)
    write_dataset(iter(runs), tmp_path / "other", **shares)
    assert contents(tmp_path / "one") == contents(tmp_path / "other")
    assert [run["run"] for run in rows(tmp_path / "one", "runs")] == list(range(20))


def test_a_vocabulary_keeps_the_commonest_names(out):
    runs = [chain(n, ["zebra", *(f"user/{n}/{i}" for i in range(25_100))]) for n in range(2)]
    vocabulary = write_dataset([*runs, chain(2), chain(3)], out)["vocabulary"]
    assert (len(vocabulary), vocabulary[-1]) == (50_001, "zebra")


def test_the_card_describes_every_column_and_messages_stay_out(out):
    write_dataset(sample_runs(), out)
    card = (out / "README.md").read_text()
    for table in ("runs", "steps", "edges", "labels"):
        section = card.split(f"## {table}\n")[1].split("## ")[0]
        for field in pq.read_table(out / table).schema:
            assert f"| `{field.name}` | {field.type} |" in section
        assert "private" not in str(rows(out, table))


async def test_states_odd_names_and_runs_without_edges(out):
    states = [State(trace_id=f"追跡 {n}") for n in range(3)]
    for state in states:
        await Flow([node("=検索")]).run("=検索", state)
    summary = write_dataset([*states, chain(0, ""), chain(1, ["(unseen)"])], out)
    assert summary["vocabulary"] == ["(unseen)", "(unseen)", "=検索"]
    assert [step["node_id"] for step in rows(out, "steps")] == [1, 2, 2, 2]
    assert rows(out, "edges") == []


def test_a_dataset_is_replaced_whole_or_not_at_all(out):
    write_dataset(map(chain, range(3)), out)
    before = contents(out)

    def interrupted():
        yield from sample_runs()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_dataset(interrupted(), out)
    assert contents(out) == before
    write_dataset(sample_runs(), out)
    assert len(rows(out, "runs")) == 10
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("name", ["model.pt", "steps/mine.parquet"])
def test_a_dataset_with_a_users_file_in_it_is_not_replaced(out, name):
    shutil.copytree(ROOT / "tests/samples/dataset-v1", out)
    (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(ValueError, match=f"{name}: is no part of the dataset"):
        write_dataset(sample_runs(), out)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("thesis.tex", "mine", "is not a dataset"),
        ("dataset.json", '{"images": []}', "not the manifest of a dataset"),
        ("dataset.json", '{"format": "graphagent-dataset", "version": 3}', "version 3 is unknown"),
    ],
)
def test_another_folder_is_left_alone(out, name, text, message):
    out.mkdir()
    (out / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        write_dataset(sample_runs(), out)
    assert contents(out.parent) == {f"data/{name}": text.encode()}


def test_a_file_that_appears_meanwhile_is_left_alone(out):
    def runs():
        yield from sample_runs()
        out.mkdir()
        (out / "notes.txt").write_text("mine")

    with pytest.raises(ValueError, match="is not a dataset"):
        write_dataset(runs(), out)
    assert contents(out.parent) == {"data/notes.txt": b"mine"}


def test_the_working_directory_is_not_swapped_from_under_the_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="cannot replace the working directory"):
        write_dataset(sample_runs(), ".")


@pytest.mark.posix
def test_a_link_stays_a_link(tmp_path, out):
    (tmp_path / "big-disk").mkdir()
    out.symlink_to(tmp_path / "big-disk")
    write_dataset(sample_runs(), out)
    assert out.is_symlink()
    assert len(rows(tmp_path / "big-disk", "runs")) == 10


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([], {}, "no runs"),
        ([chain(n, trace_id=f"t{n % 2}") for n in range(9)], {}, "need 3 trace ids, not 2"),
        ([chain(n, partial=True) for n in range(4)], {}, r"not 0 \(skipped: 4 partial\)"),
        (sample_runs(), {"val": 0.5, "test": 0.5}, "add up to < 1"),
        (sample_runs(), {"at_step": 0}, "at_step must be"),
        (sample_runs(), {"at_seconds": float("nan")}, "at_seconds must be"),
        (sample_runs(), {"at_step": 1, "at_seconds": 1}, "not at both"),
    ],
)
def test_bad_input_leaves_nothing(tmp_path, runs, options, message):
    with pytest.raises(ValueError, match=message):
        write_dataset(runs, tmp_path / "new" / "data", **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.real
def test_pandas_and_duckdb_read_the_tables(out):
    import duckdb
    import pandas as pd

    write_dataset(sample_runs(), out)
    steps = pd.read_parquet(out / "steps")
    assert steps.groupby("split").size().to_dict() == {"train": 21, "val": 3, "test": 6}
    query = """
        select (tags ->> 'arm') as arm, count(*) from read_parquet(?) join read_parquet(?)
        using (run) where status = 'ERR' and failed group by arm order by arm
    """
    tables = [str(out / table / "*.parquet") for table in ("steps", "labels")]
    offline = {"autoinstall_known_extensions": False}
    assert duckdb.connect(config=offline).execute(query, tables).fetchall() == [("0", 2), ("1", 2)]
