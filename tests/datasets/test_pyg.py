import json
import random
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

import graphagent_exporters
from graphagent import Flow, State
from graphagent_exporters import write_dataset
from graphagent_trace import prefix, to_edge_list, to_pyg, to_temporal
from made_runs import EPOCH_NS, MS, chain, sample_runs
from support import ROOT, node, run_python

pytestmark = pytest.mark.real
SAMPLE = ROOT / "tests/samples/dataset-v1"


def dataset(*args, **options):
    return graphagent_exporters.TraceDataset(*args, **options)  # which imports torch


@pytest.mark.parametrize("features", ["all", "structure"])
async def test_to_pyg_is_the_edge_list_and_batches(features):
    from torch_geometric.data import Batch

    state = State()
    await Flow(map(node, "ABCD")).run("A >> (B & C) >> D", state)
    data, graph = to_pyg(state, features), to_edge_list(state, features)
    assert data.validate()
    assert data.nodes == ["A", "B", "C", "D"]
    assert data.edge_index.tolist() == [[0, 0, 1, 2], [1, 2, 3, 3]]
    assert data.x.tolist() == graph.x.tolist()
    assert data.edge_attr.tolist() == graph.edge_attr.tolist()
    batch = Batch.from_data_list(
        [to_pyg(chain(0, "a"), features), to_pyg(chain(0, ""), features), data]
    )
    assert batch.edge_index.tolist() == [[1, 1, 2, 3], [2, 3, 4, 4]]
    assert batch.step_ids.tolist() == [1, 1, 2, 3, 4]


def test_the_edge_stream_interleaves_runs_in_time():
    from torch_geometric.loader import TemporalDataLoader

    slow, quick = chain(0, "abc", step_ms=900, failed=True), chain(1, "xb")
    stream = to_temporal([quick, slow])
    assert stream.nodes == ["a", "b", "x", "c"]
    assert (stream.src.tolist(), stream.dst.tolist()) == ([0, 2, 1], [1, 1, 3])
    assert stream.t.tolist() == [EPOCH_NS + ms * MS for ms in (900, 1010, 1800)]
    assert stream.y.tolist() == [0, 0, 1]
    assert stream.msg[:, stream.msg_columns.index("kind_next")].tolist() == [1, 1, 1]
    assert [len(batch) for batch in TemporalDataLoader(stream, batch_size=2)] == [2, 1]
    assert stream.train_val_test_split(0.3, 0.3)[2].nodes == stream.nodes

    early = to_temporal(prefix(run, EPOCH_NS + 1010 * MS) for run in (slow, quick))
    for key in ("src", "dst", "t", "msg"):
        assert early[key].tolist() == stream[key][:2].tolist()
    assert early.y.tolist() == [-1, -1]
    with pytest.raises(ValueError, match="no edges"):
        to_temporal(chain(0, "a"))


def test_a_dataset_of_version_1_opens():
    from torch_geometric.loader import DataLoader

    train, test = dataset(SAMPLE), dataset(SAMPLE, "test")
    assert train.vocabulary == test.vocabulary == ["(unseen)", "a", "b", "c"]
    assert [graph.y.item() for graph in train] == [1, 0, 0, 1, 0, 0, 1]
    assert train[-1].trace_id == train[2:][-1].trace_id == "trace-6"
    (batch,) = DataLoader(test, batch_size=8)
    assert batch.node_id.tolist() == [1, 2, 0, 1, 2, 0]
    assert batch.edge_index.tolist() == [[0, 1, 3, 4], [1, 2, 4, 5]]
    assert batch.x.shape == (6, len(test.x_columns))
    assert batch.x[:, test.x_columns.index("log_causes")].tolist() == pytest.approx(
        [-(2**0.5), 0.5**0.5, 0.5**0.5] * 2, rel=1e-5
    )
    assert dataset(SAMPLE, "val", label="duration")[0].y.item() == pytest.approx(0.052)


def test_graphs_are_scaled_by_train_and_equal_those_of_live_runs(tmp_path):
    runs = sample_runs()
    write_dataset(runs, tmp_path, at_step=3)
    train, test = (dataset(tmp_path, split, features="all") for split in ("train", "test"))
    assert train.x_columns == to_edge_list(runs[0]).x_columns
    column = np.concatenate([g.x[:, train.x_columns.index("log_duration_us")] for g in train])
    assert (column.mean(), column.std()) == pytest.approx((0, 1), abs=1e-4)
    live = train.encode(prefix(runs[9], runs[9].steps[3].start_ns))
    for key in ("x", "edge_index", "edge_attr", "node_id"):
        assert live[key].tolist() == test[1][key].tolist()
    assert dataset(tmp_path, label="remaining")[0].y.item() == pytest.approx(0.011)


def test_a_transform_in_place_leaves_the_dataset_alone():
    def bump(graph):
        graph.x += 1
        return graph

    train = dataset(SAMPLE, transform=bump)
    assert train[0].x.tolist() == train[0].x.tolist() == (dataset(SAMPLE)[0].x + 1).tolist()


def test_a_tag_is_a_label(tmp_path):
    tags = [{"score": n / 2, "tier": "xyz"[n % 2 if n < 9 else 2]} for n in range(10)]
    tags[1] = {}
    tags[7]["score"] = "n/a"
    write_dataset([chain(n, tags=tags[n]) for n in range(10)], tmp_path)
    scores = dataset(tmp_path, label="tag:score", features="all")
    assert [(g.trace_id, g.y.item()) for g in scores[:2]] == [("trace-0", 0), ("trace-2", 1)]
    tiers = dataset(tmp_path, "test", label="tag:tier")
    assert (tiers.classes, [g.y.item() for g in tiers]) == (["(unseen)", "x", "y"], [1, 0])
    with pytest.raises(ValueError, match="a number in train, but 'n/a' in val"):
        dataset(tmp_path, "val", label="tag:score")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "all"}, "gives away the label 'failed'"),
        ({"features": "all", "label": "duration"}, "gives away the label 'duration'"),
        ({"label": "remaining"}, "no time remaining"),
        ({"label": "arm"}, "label must be"),
        ({"label": "tag:absent"}, "no run of train has the tag 'absent'"),
        ({"split": "valid"}, "split must be"),
    ],
)
def test_leaks_and_mistakes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        dataset(SAMPLE, **options)


def test_what_is_not_a_sound_dataset_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not a dataset"):
        dataset(tmp_path)
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    part = tmp_path / "steps/train-000000.parquet"
    shutil.copy(tmp_path / "steps/val-000000.parquet", part)
    with pytest.raises(ValueError, match="train has 3 rows, but had 21"):
        dataset(tmp_path)
    part.write_bytes(part.read_bytes()[:500])
    with pytest.raises(ValueError, match=r"train-000000\.parquet: damaged"):
        dataset(tmp_path)
    manifest = tmp_path / "dataset.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 9}))
    with pytest.raises(ValueError, match="dataset version 9 is unknown"):
        dataset(tmp_path)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("splits", {}, "dataset.json: .* splits lacks 'train'"),
        ("columns", {}, "dataset.json: .* columns lacks 'runs'"),
        ("scaling", {}, "dataset.json: .* scaling lacks 'steps'"),
        ("vocabulary", [], "dataset.json: .*vocabulary"),
        ("vocabulary", ["(unseen)"], "the vocabulary lacks names"),
    ],
)
def test_a_manifest_with_a_part_missing_is_refused(tmp_path, field, value, message):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    manifest = tmp_path / "dataset.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {field: value}))
    with pytest.raises(ValueError, match=message):
        dataset(tmp_path)


def test_a_moment_may_come_from_numpy(tmp_path):
    summary = write_dataset(sample_runs(), tmp_path / "data", at_seconds=np.float64(0.001))
    assert summary["at_seconds"] == 0.001


def test_the_example_learns_which_path_fails(tmp_path):
    """Both paths have the same nodes, so it takes the edges to tell them apart."""
    chance = random.Random(0)
    runs = []
    for number in range(200):
        risky = chance.random() < 0.5
        run = chain(number, "abcd", failed=risky)
        third = replace(run.steps[3], after=(1,) if risky else (2,))
        runs.append(replace(run, steps=(*run.steps[:3], third, run.steps[4])))
    write_dataset(runs, tmp_path / "data", at_step=3)
    done = run_python(ROOT / "examples/train_gnn.py", cwd=tmp_path, timeout=600)
    failed = sum(run.failed for run in runs[-30:]) / 30
    assert done.stdout.splitlines() == [
        f"100% right on 30 later runs, of which {failed:.0%} failed",
        f"{1 - failed:.0%} right by always guessing success",
    ], done
