import json

import pytest

from graphagent_trace import OutcomeModel, to_otlp_json
from model_runs import logged_runs, normal_runs, pipeline, risky_runs
from support import ROOT, run_python

SAMPLE = ROOT / "tests/samples/anomaly-statistics-v1.json"


@pytest.fixture
def write(tmp_path):
    def write(name, runs):
        (tmp_path / name).write_text("\n".join(map(to_otlp_json, runs)), "utf-8")

    return write


def test_train_and_then_list_every_run_worst_first(cli, write):
    write("normal.json", normal_runs())
    slow, failed = (
        pipeline(51, ms={"search": 9000}, service="api"),
        pipeline(52, status={"plan": "ERR"}),
    )
    write("today.json", [*map(pipeline, range(60, 90)), failed, slow])
    assert cli("train", "normal.json", "-o", "m").stdout == "Wrote an anomaly model to m\n"
    rows = json.loads(cli("anomalies", "today.json", "--model", "m", "--json").stdout)
    assert len(rows) == 32
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    keys = ("trace_id", "run", "node", "service", "step", "reason")
    assert [tuple(row[key] for key in keys) for row in rows[:2]] == [
        ("trace-51", slow.id, "search", "api", 2, "slow"),
        ("trace-52", failed.id, "plan", None, 1, "failed"),
    ]


def test_the_table_keeps_users_text_as_text(cli, write):
    write("today.json", [pipeline(1), pipeline(2, ("plan", "[red]\x1b[2Jx"))])
    printed = cli("anomalies", "today.json", "--model", SAMPLE, "-n", 1).stdout
    assert "The 1 most unusual of 2 runs" in printed
    assert "unusual path: led to [red]\\x1b[2Jx, usually to search" in printed
    assert printed.split("Suspect")[1].splitlines()[1].startswith("plan")


@pytest.mark.real
def test_train_an_outcome_model(cli, write, tmp_path):
    runs = risky_runs()
    write("runs.json", runs)
    trained = cli("train", "runs.json", "--outcome", "--method", "gnn", "-o", "m", timeout=600)
    assert trained.returncode == 0
    assert OutcomeModel.load(tmp_path / "m").predict(runs[0], runs[0].steps[2].start_ns)[0] > 0.9


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["train", "empty", "-o", "m"], "empty: "),
        (["train", "few.json", "-o", "m"], "too few runs to train on: found 3 whole, and need 20"),
        (["train", "few.json", "-o", "none/m"], "the folder none does not exist"),
        (["train", "few.json", "-o", "few.json"], "is being read as a source"),
        (["anomalies", "few.json", "--model", "m"], "m: No such file"),
        (["anomalies", "few.json", "--model", "few.json"], "few.json: not a graphagent model"),
        (["anomalies", "few.json", "--model", SAMPLE.with_name("outcome-v1.json")], "an outcome"),
        (["anomalies", "empty", "--model", SAMPLE, "--json"], "empty: "),
    ],
)
def test_bad_input_gets_one_line_and_no_output(cli, write, tmp_path, args, message):
    write("few.json", normal_runs()[:3])
    (tmp_path / "empty").mkdir()
    done = cli(*args)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "few.json"]


def test_a_model_never_replaces_a_file_of_a_source_folder(cli, write, tmp_path):
    (tmp_path / "traces").mkdir()
    write("traces/runs.json", normal_runs())
    before = (tmp_path / "traces/runs.json").read_bytes()
    done = cli("train", "traces", "-o", "traces/runs.json")
    assert done.returncode == 1
    assert "would be read as part of traces" in done.stderr
    assert (tmp_path / "traces/runs.json").read_bytes() == before


def test_without_torch_training_a_gnn_says_how_to_install_it(write, tmp_path):
    write("runs.json", normal_runs())
    program = "import sys; sys.modules['torch'] = None; import runpy; "
    program += "runpy.run_module('graphagent_cli', run_name='__main__')"
    train = "-c", program, "train", "runs.json", "--outcome", "-o", "m"
    done = run_python(*train, "--method", "gnn", cwd=tmp_path)
    assert done.returncode == 1
    assert 'pip install ".[gnn]"' in done.stderr
    assert run_python(*train, cwd=tmp_path).returncode == 0


def test_the_command_says_that_a_model_holds_log_templates(cli, write):
    write("runs.json", logged_runs())
    assert (
        "It holds templates of the runs' log lines" in cli("train", "runs.json", "-o", "m").stdout
    )
