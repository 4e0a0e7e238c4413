import json
import os
import signal

import pytest

from dask_cluster import dask_client
from graphagent_exporters import write_dataset
from graphagent_trace import load, to_otlp_json
from made_runs import chain, contents, sample_runs
from support import free_port

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def client():
    with dask_client() as client:
        yield client


@pytest.fixture
def sources(tmp_path, write_journal):
    """Three writers, each with a run cut in two by rotation, and a trace cut across span files."""
    for _ in range(3):
        folder = write_journal(30)
    for path in list(folder.glob("*.jsonl")):
        header, *lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join([header, *lines[:7]]))
        sequel = path.with_name(path.name.replace("1.jsonl", "2.jsonl"))
        sequel.write_text("".join([header, *lines[7:]]))
    document = json.loads(to_otlp_json(chain(0)))
    scope = document["resourceSpans"][0]["scopeSpans"][0]
    for number, span in enumerate(list(scope["spans"])):
        scope["spans"] = [span]
        (folder / f"spans-{number}.json").write_text(json.dumps(document))
    return folder


def test_the_command_builds_the_same_dataset_on_a_cluster(client, cli, tmp_path, sources):
    with min(sources.glob("*.jsonl")).open("a") as file:
        file.write('{"kind": "no')
    local = cli("dataset", "-o", "local", "--at-step", "2", "--json")
    spread = cli(
        "dataset", "-o", "spread", "--at-step", "2", "--scheduler", client.scheduler.address
    )
    assert spread.returncode == 0, spread.stderr
    assert contents(tmp_path / "spread") == contents(tmp_path / "local")
    assert sum(split["runs"] for split in json.loads(local.stdout)["splits"].values()) == 91
    assert spread.stderr.count("torn last line") == local.stderr.count("torn last line") == 1


def test_a_worker_killed_while_reading_changes_nothing(client, tmp_path, sources):
    victim = list(load(sources))[45].id
    killed, test_pid = tmp_path / "killed", os.getpid()

    def die_once(run):
        assert os.getpid() != test_pid, "the workers must do the parsing"
        if run.id == victim and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return True

    write_dataset(sources, tmp_path / "spread", where=die_once, scheduler=client.scheduler.address)
    write_dataset(sources, tmp_path / "local")
    assert killed.exists()
    assert contents(tmp_path / "spread") == contents(tmp_path / "local")


def test_a_worker_killed_while_writing_changes_nothing(client, tmp_path):
    from distributed import WorkerPlugin

    killed = tmp_path / "killed"

    class DieOnce(WorkerPlugin):
        def transition(self, key, start, finish, **details):
            # Its files are in place, and the scheduler has not heard of it.
            if str(key).startswith("write_part") and finish == "memory" and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    client.wait_for_workers(2, timeout=120)
    client.register_plugin(DieOnce())
    write_dataset(sample_runs(), tmp_path / "spread", scheduler=client.scheduler.address)
    write_dataset(sample_runs(), tmp_path / "local")
    assert killed.exists()
    assert contents(tmp_path / "spread") == contents(tmp_path / "local")
    assert {path.name for path in tmp_path.iterdir()} == {"killed", "spread", "local"}


def test_a_workers_error_names_the_file_and_leaves_nothing(client, cli, tmp_path, sources):
    (sources / "broken.jsonl").write_text('{"format":"graphagent-journal","version":1}\n{\n\n')
    on_cluster = "-o", "data", "--scheduler", client.scheduler.address
    done = cli("dataset", sources / "broken.jsonl", *on_cluster)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "broken.jsonl:2:" in done.stderr
    assert list(tmp_path.iterdir()) == [sources]

    in_a_folder = cli("dataset", sources, *on_cluster)
    assert (in_a_folder.returncode, in_a_folder.stderr.count("broken.jsonl:2:")) == (0, 1)


def test_a_scheduler_that_is_not_there(cli, tmp_path, sources):
    address = f"tcp://127.0.0.1:{free_port()}"
    hurry = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
    done = cli("dataset", "-o", "data", "--scheduler", address, env=hurry)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert f"{address}: cannot reach a Dask scheduler" in done.stderr
    assert list(tmp_path.iterdir()) == [sources]
