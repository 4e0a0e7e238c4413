import json
import signal
import subprocess
import sys

import pytest

from support import node
from view_cases import record, scripted


@pytest.fixture
def runs(tmp_path):
    journal, flaky = tmp_path / ".graphagent", scripted("A", OSError(), True, retries=1)
    return [
        record("A", [flaky], journal=journal, name="first", tags={"v": 1}),
        record("A", [node("A", False)], journal=journal, name="second", trace_id="order-7"),
        record("A", "A", journal=journal, name="[red]\x1b[2J検索", trace_id="a\nb"),
    ]


def test_the_table(cli, runs):
    heading, *lines = cli("list").stdout.splitlines()
    assert heading.split()[:4] == ["started", "run", "name", "status"]
    assert [line.split()[2:5] + line.split()[7:] for line in lines] == [
        [runs[0].id[:8], "first", "OK", "3", "1", runs[0].trace_id],
        [runs[1].id[:8], "second", "False", "2", "-", "order-7"],
        [runs[2].id[:8], r"[red]\x1b[2J検索", "OK", "2", "-", r"a\nb"],
    ]


@pytest.mark.parametrize(
    ("options", "expected"), [(["--failed"], [1]), (["--tag", "v=1"], [0]), (["-n", "2"], [1, 2])]
)
def test_choosing(cli, runs, options, expected):
    rows = json.loads(cli("list", "--json", *options).stdout)
    assert [row["run"] for row in rows] == [runs[i].id for i in expected]


def test_no_journal(cli):
    done = cli("list")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count("\n") == 1
    assert ".graphagent" in done.stderr


@pytest.mark.posix
@pytest.mark.parametrize("as_json", [False, True])
def test_following(tmp_path, runs, as_json):
    argv = [sys.executable, "-m", "graphagent_cli", "list", "--follow", "--failed"]
    argv += ["--json"] * as_json
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not as_json:
                assert process.stdout.readline().startswith("started")
            assert "second" in process.stdout.readline()
            record("A", [node("A", False)], journal=tmp_path / ".graphagent", name="later")
            assert "later" in process.stdout.readline()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
