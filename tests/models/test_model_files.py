import json
import os
import pickle

import pytest

from graphagent_trace import AnomalyModel, OutcomeModel
from model_runs import logged, normal_runs, pipeline, risky_runs, scored_runs, search_lines
from support import ROOT, run_python

SAMPLES = ROOT / "tests/samples"
KINDS = {
    "anomaly-statistics-v1.json": AnomalyModel,
    "anomaly-gnn-v1.json": AnomalyModel,
    "outcome-v1.json": OutcomeModel,
    "anomaly-logs-v2.json": AnomalyModel,
    "outcome-linear-v2.json": OutcomeModel,
}


@pytest.mark.parametrize(
    ("name", "score"), [("anomaly-statistics-v1.json", 34.165), ("anomaly-gnn-v1.json", 34.140)]
)
def test_an_anomaly_model_of_version_1_scores_as_it_did(name, score):
    anomaly = AnomalyModel.load(SAMPLES / name).score(pipeline(99, ms={"search": 1000}))
    assert (anomaly.step.node, anomaly.score) == ("search", pytest.approx(score, rel=1e-3))


def test_an_outcome_model_of_version_1_predicts_as_it_did():
    run = risky_runs()[1]
    outcome = OutcomeModel.load(SAMPLES / "outcome-v1.json").predict(run, run.root.start_ns)
    assert outcome == pytest.approx((0.3610, 0.1632), rel=1e-3)


@pytest.mark.posix
def test_models_of_version_2_answer_as_they_did():
    run = logged(pipeline(99), search=search_lines(99)[:2])
    anomaly = AnomalyModel.load(SAMPLES / "anomaly-logs-v2.json").score(run)
    assert (anomaly.reason, anomaly.score) == ("unusual logs", pytest.approx(40.11, rel=1e-3))
    model, [run] = OutcomeModel.load(SAMPLES / "outcome-linear-v2.json"), scored_runs(1)
    assert model.predict(run, run.root.start_ns) == pytest.approx((0.3445, 0.1379), rel=1e-3)
    assert model.predict(run) == pytest.approx((0.9079, 0.0), rel=1e-3)


@pytest.mark.parametrize(("name", "kind"), KINDS.items())
def test_a_model_survives_an_editor_and_saving(name, kind, tmp_path):
    document = json.loads((SAMPLES / name).read_bytes())
    (tmp_path / "edited").write_text(json.dumps(document, indent=1), "utf-8-sig", newline="\r\n")
    kind.load(tmp_path / "edited").save(tmp_path / "saved")
    saved = json.loads((tmp_path / "saved").read_bytes())
    model = saved["model"]["gnn"] if name == "outcome-v1.json" else saved["model"]
    assert (saved["version"], model) == (2, document["model"])


def test_using_a_gnn_does_not_import_torch():
    program = f"""
import sys
from graphagent import State
from graphagent_trace import AnomalyModel, OutcomeModel
state = State()
with state.step("flow"):
    OutcomeModel.load({str(SAMPLES / "outcome-v1.json")!r}).predict(state)
AnomalyModel.load({str(SAMPLES / "anomaly-gnn-v1.json")!r}).score(state)
print("torch" in sys.modules)
"""
    assert run_python("-c", program).stdout == "False\n"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("outcome-v1.json", lambda data: b"", "not a graphagent model"),
        ("outcome-v1.json", lambda data: data[:2000], "damaged.*truncated"),
        ("outcome-v1.json", lambda data: pickle.dumps({"version": 1}), "not a graphagent model"),
        ("outcome-v1.json", lambda data: b'{"model":' + b"[" * 10**5, "not a graphagent model"),
        ("outcome-v1.json", (b'"version":1', b'"version":3'), "version 3 is unknown; upgrade"),
        ("outcome-v1.json", (b"-outcome-", b"-anomaly-"), "an anomaly model, but an outcome"),
        ("outcome-v1.json", (b'"pool":[[', b'"pool":[[1,'), "damaged.*'pool' should be 6 by 6"),
        ("outcome-v1.json", (b'"pool":[[', b'"pool":[[1e99,'), "damaged"),
        ("outcome-linear-v2.json", (b'"linear"', b'"forest"'), "damaged.*either gnn or linear"),
        ("anomaly-logs-v2.json", (b'fresh":40', b'fresh":0'), "damaged"),
        ("anomaly-gnn-v1.json", (b'"words":["', b'"words":["extra","'), "damaged.*'words'"),
        ("anomaly-statistics-v1.json", (b'"OK":40', b'"OK":0'), "damaged"),
        ("anomaly-statistics-v1.json", (b'"statistics"', b'"forest"'), "damaged.*forest"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_it(name, damage, message, tmp_path):
    data = (SAMPLES / name).read_bytes()
    (tmp_path / "bad.json").write_bytes(damage(data) if callable(damage) else data.replace(*damage))
    with pytest.raises(ValueError, match=rf"bad\.json: .*{message}"):
        KINDS[name].load(tmp_path / "bad.json")


def test_a_full_disk_leaves_the_old_model(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        AnomalyModel.train(normal_runs()).save(tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.posix
def test_saving_follows_a_link_and_replaces_no_pipe(tmp_path):
    model = AnomalyModel.train(normal_runs())
    (tmp_path / "link").symlink_to("model.json")
    model.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "model.json").is_file()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="only an ordinary file"):
        model.save(tmp_path / "pipe")
