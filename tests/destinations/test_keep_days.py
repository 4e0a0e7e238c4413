import gzip
import os
import time

import pytest

from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load

DAY = 86400


def record(journal, trace_id):
    with subscribe(journal), State(trace_id=trace_id).step("answer"):
        pass
    assert journal.flush()


def record_days_ago(folder, trace_id, days):
    """Gives the journal's file."""
    before = set(folder.glob("*.jsonl"))
    with Journal(folder) as journal:
        record(journal, trace_id)
    [path] = set(folder.glob("*.jsonl")) - before
    set_age(path, days)
    return path


def set_age(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


def traces(folder):
    return {run.trace_id for run in load(folder)}


def test_old_runs_leave_with_their_scores_and_the_idle_index(tmp_path, cli):
    folder = tmp_path / "runs"
    record_days_ago(folder, "expired", 32)
    record_days_ago(folder, "recent", 29)
    rotated = record_days_ago(folder, "expired-and-compressed", 32)
    rotated.write_bytes(gzip.compress(rotated.read_bytes()))
    set_age(rotated.rename(f"{rotated}.1.gz"), 32)
    Journal(folder).score("expired", "helpful", True)
    set_age(next(folder.glob("scores-*")), 32)
    (folder / "notes.txt").write_text("the user's own")
    set_age(folder / "notes.txt", 99)
    assert "expired" in cli("list", folder).stdout
    set_age(folder / ".index.sqlite", 2)
    (tmp_path / "app.py").write_text(
        "from graphagent import step\nwith step('answer', trace_id='new'): pass"
    )

    assert cli("run", "--journal", folder, "--keep-days", "30", "app.py").returncode == 0

    assert traces(folder) == {"recent", "new"}
    assert (folder / "notes.txt").exists()
    assert not [path for path in folder.iterdir() if b"expired" in path.read_bytes()]


def test_a_quiet_writer_that_never_fills_a_file_still_lets_its_runs_go(tmp_path, monkeypatch):
    now = time.time()
    with Journal(tmp_path, keep_days=7) as journal:
        for day in range(10):
            monkeypatch.setattr(time, "time", lambda day=day: now + day * DAY)
            record(journal, f"day-{day}")
            os.utime(max(tmp_path.glob("*.jsonl")), (time.time() + 60,) * 2)
    assert traces(tmp_path) == {f"day-{day}" for day in range(2, 10)}


def test_the_shortest_time_holds_for_the_journals_of_one_folder(tmp_path):
    record_days_ago(tmp_path, "expired", 3)
    with Journal(tmp_path, keep_days=2), Journal(tmp_path) as other:
        record(other, "new")
    assert traces(tmp_path) == {"new"}


@pytest.mark.parametrize("days", [0, -1, float("nan"), float("inf")])
def test_a_time_that_would_remove_everything_or_nothing_is_refused(tmp_path, days):
    with pytest.raises(ValueError, match="keep_days must be a number above 0"):
        Journal(tmp_path, keep_days=days)
