import gzip
import json
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load, to_otlp_json
from graphagent_trace._store.sources import open_store
from graphagent_trace._store.store import StoreOptions
from made_runs import chain
from queried_runs import graphagent, random_tickets, record_tickets

INDEX = ".index.sqlite"
QUESTIONS = [
    ["list"],
    ["list", "--where", "score.helpful=false"],
    ["list", "--where", "cost<0.1", "--sort", "tag.user.id", "-n", "9"],
    ["list", "--trace-id", "t3"],
    ["list", "--where", "tag.user.id>=2", "--search", "REFUND"],
    ["stats", "--where", "node!=none"],
    ["stats", "--by", "model"],
    ["stats", "--by", "score.helpful", "--where", "name=support"],
    ["show", "--where", "tokens>200"],
]


def assert_agrees_with_a_scan(folder, questions=QUESTIONS):
    for command, *options in questions:
        with warnings.catch_warnings(action="ignore"):
            indexed = graphagent(command, folder, *options, "--json", status=None)
            # Only a single source is indexed, and a file counts once however often it is named.
            scanned = graphagent(command, folder, folder, *options, "--json", status=None)
        if isinstance(scanned, str):
            scanned = scanned.replace(f"{folder}, ", "")
        assert indexed == scanned, (command, options)


def trace_files(folder):
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def write_in_parts(folder, seed, scratch):
    """Yields as files grow by any number of bytes. Runs overlap, and cross from file to file."""
    chance = random.Random(seed)
    record_tickets(scratch, random_tickets(seed, 25))
    for path in trace_files(scratch):
        header, *lines = path.read_bytes().splitlines(keepends=True)
        parts = [header + b"".join(lines)]
        if not path.name.startswith("scores"):
            values = [line for line in lines if "run" not in json.loads(line)]
            lines = [line for line in lines if line not in values]
            cuts = [0, *sorted(chance.sample(range(len(lines)), 2)), len(lines)]
            parts = [b"".join([header, *values, *lines[a:b]]) for a, b in pairwise(cuts)]
        for number, data in enumerate(parts):
            cut = chance.randrange(len(data))
            for piece in (data[:cut], data[cut:]):
                name = (
                    path.name
                    if len(parts) == 1
                    else path.name.replace("1.jsonl", f"{number}.jsonl")
                )
                with (folder / name).open("ab") as file:
                    file.write(piece)
                yield


def disturb(folder, chance):
    path = chance.choice(trace_files(folder))
    match chance.choice(["delete", "gzip", "copytruncate", "copy", "spoil", "spans"]):
        case "delete":
            path.unlink()
        case "gzip" if path.suffix != ".gz":
            path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()
        case "copytruncate" if path.suffix == ".jsonl":
            shutil.copy(path, path.with_name(f"{path.name}.1"))
            path.write_bytes(b"")
        case "copy":
            shutil.copy(path, path.with_name(f"z-{path.name}"))
        case "spoil" if path.suffix == ".jsonl":
            path.write_bytes(path.read_bytes().replace(b'"look_up"', b'"look_up ', 1))
        case "spans":
            spans = to_otlp_json(chain(chance.randrange(10**6), trace_id="t3"))
            (folder / f"spans-{chance.randrange(2)}.json").write_text(spans)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.real) for seed in range(1, 7))]
)
def test_the_index_answers_as_a_scan_does_whatever_happens_to_the_files(tmp_path, seed):
    chance, folder = random.Random(seed), tmp_path / "journal"
    folder.mkdir()
    record_tickets(folder, random_tickets(-1, 3))
    for _ in write_in_parts(folder, seed, tmp_path / "scratch"):
        assert_agrees_with_a_scan(folder, [["list"], chance.choice(QUESTIONS)])
    for _ in range(6):
        disturb(folder, chance)
        assert_agrees_with_a_scan(folder, [["list"], chance.choice(QUESTIONS)])
    assert_agrees_with_a_scan(folder)
    assert (folder / INDEX).exists()


def test_a_run_that_crosses_files_is_found_whole(tmp_path):
    for seed in range(4):
        (folder := tmp_path / str(seed)).mkdir()
        list(write_in_parts(folder, seed, tmp_path / f"scratch-{seed}"))
        for text in ("refund", "found order"):
            expected = [run for run in load(folder) if text in repr((run.steps, run.logs))]
            assert list(load(folder, search=text)) == expected != []


@pytest.fixture
def journal(tmp_path):
    record_tickets(tmp_path / "journal", random_tickets(0, 40))
    return tmp_path / "journal"


def test_only_new_lines_are_read(journal):
    before = graphagent("list", journal, "--json")
    path = trace_files(journal)[0]
    data = path.read_bytes()
    with path.open("r+b") as file:  # no reader could miss this, if it read the middle again
        file.seek(len(data) // 2)
        file.write(b"?" * 2000)
        file.seek(len(data))
        file.write(data.splitlines(keepends=True)[-1].replace(before[-1]["run"].encode(), b"new"))
    after = graphagent("list", journal, "--json")
    assert [row for row in after if row["run"] != "new"] == before
    assert len(after) == len(before) + 1


@pytest.mark.posix
def test_it_holds_no_content_and_forgets_what_the_journal_dropped(journal):
    old = trace_files(journal)
    record_tickets(journal, [{"trace_id": "kept", "question": "a planted prompt"}])
    graphagent("list", journal)
    stored = (journal / INDEX).read_bytes()
    assert b"user.id" in stored
    assert b"planted" not in stored
    assert (journal / INDEX).stat().st_mode & 0o777 == 0o600
    for path in old:
        path.unlink()
    assert [row["trace_id"] for row in graphagent("list", journal, "--json")] == ["kept"]
    assert b"user.id" not in (journal / INDEX).read_bytes()


@pytest.mark.parametrize("damage", ["garbage", "cut", "middle", "text", "version", "table"])
def test_a_damaged_index_is_rebuilt(journal, damage):
    expected = graphagent("list", journal, "--json")
    data = (journal / INDEX).read_bytes()
    if damage in ("version", "table"):
        with closing(sqlite3.connect(journal / INDEX)) as db:
            db.execute("DROP TABLE runs" if damage == "table" else "PRAGMA user_version = -1")
    else:
        spoilt = {
            "garbage": b"no database" * 999,
            "cut": data[: len(data) // 2],
            "middle": data[:20_000] + random.Random(0).randbytes(len(data) - 20_000),
            "text": data.replace(b"support", b"suppert"),
        }
        (journal / INDEX).write_bytes(spoilt[damage])
    assert graphagent("list", journal, "--json") == expected
    with closing(sqlite3.connect(journal / INDEX)) as db:
        assert db.execute("SELECT count(*) FROM runs").fetchone() == (40,)


def test_a_folder_that_cannot_hold_an_index_is_scanned(journal):
    (journal / INDEX).mkdir()  # which stops even a user whom no permission stops
    assert len(graphagent("list", journal, "--json")) == 40


def test_a_command_does_not_wait_for_another_that_is_building(journal):
    graphagent("list", journal)
    record_tickets(journal, [{"trace_id": "late"}])
    with closing(sqlite3.connect(journal / INDEX, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert len(graphagent("list", journal, "--trace-id", "late", "--json")) == 1


def test_skipped_input_is_warned_of_every_time(journal):
    with trace_files(journal)[0].open("ab") as file:
        file.write(b"not a record\n")
    for _ in range(2):
        with warnings.catch_warnings(action="always"):
            assert "skipped a damaged part" in graphagent("list", journal)


def test_a_running_run_is_listed_and_then_replaced(tmp_path):
    with Journal(tmp_path) as journal, subscribe(journal), State().step("slow"):
        journal.flush()
        assert [row["status"] for row in graphagent("list", tmp_path, "--json")] == ["UNFINISHED"]
    assert [row["status"] for row in graphagent("list", tmp_path, "--json")] == ["OK"]


def test_received_spans_join_as_they_come_and_give_way_to_a_journal(journal):
    def line(trace, span, parent):
        spans = [
            [f"{span:016x}", parent and f"{parent:016x}", "support", span, 9, None, None, {}, []]
        ]
        programs = [{"service": "shop", "resource": {}, "spans": spans}]
        return json.dumps({"trace": f"{trace:032x}", "programs": programs}) + "\n"

    paths = [journal / f"received-20260101T000000Z-1-0123abcd-{n:08d}.jsonl" for n in (1, 2)]
    for number, (trace, span, parent) in enumerate(
        [(1, 3, 2), (2, 1, None), (1, 1, None), (1, 2, 1)]
    ):
        with paths[number // 3].open("a") as file:
            file.write(line(trace, span, parent))
        assert_agrees_with_a_scan(journal, [["list"], ["show", "--trace-id", f"{1:032x}"]])
    assert graphagent("list", journal, "--trace-id", f"{1:032x}", "--json")[0]["steps"] == 3
    record_tickets(journal / "app", [{"trace_id": f"{2:032x}"}])  # the same run, journalled
    assert len(graphagent("list", journal, "--trace-id", f"{2:032x}", "--json")) == 1
    assert_agrees_with_a_scan(journal, [["list"]])
    shutil.rmtree(journal / "app")
    assert graphagent("list", journal, "--trace-id", f"{2:032x}", "--json")[0]["steps"] == 1
    paths[0].unlink()
    assert_agrees_with_a_scan(journal, [["list"]])


def test_a_file_is_read_once_it_may_be(journal, monkeypatch):
    shut, path_open = trace_files(journal)[0], Path.open
    record_tickets(journal, [{"trace_id": "late"}])

    def refusing(path, *args, **options):  # as a mode would, were the tests not run by root
        if path == shut:
            raise PermissionError(13, "Permission denied")
        return path_open(path, *args, **options)

    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(Path, "open", refusing)
        assert len(graphagent("list", journal, "--json")) == 1
    assert len(graphagent("list", journal, "--json")) == 41


def test_it_needs_no_shared_memory_which_a_network_file_system_lacks(journal):
    graphagent("list", journal)
    with closing(sqlite3.connect(journal / INDEX)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("delete",)


@pytest.mark.real
@pytest.mark.parametrize(("steps", "is_kept"), [(1, False), (30, True)])
def test_the_folder_stays_near_max_bytes_with_its_index(tmp_path, steps, is_kept):
    limit = 2_000_000
    with Journal(tmp_path, max_bytes=limit) as journal, subscribe(journal):
        for _ in range(2):
            for _ in range(10_000 // steps):
                with (state := State()).step("request"):
                    for _ in range(steps - 1):
                        with state.step("work"):
                            pass
            journal.flush()
            [last] = graphagent("list", tmp_path, "-n", "1", "--json")
            assert last["trace_id"] == state.trace_id
            assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1.25 * limit
    (tmp_path / ".index-is-large").unlink()  # so that the page tries the folder first
    with open_store([tmp_path], StoreOptions(live=True)) as store:
        store.refresh()
        assert store.count() == sum(1 for _ in load(tmp_path))
    assert bool((tmp_path / INDEX).stat().st_size) == is_kept


def copies_of(journal, count):
    """Files of other runs, each with traces of its own."""
    path = trace_files(journal)[0]
    data = path.read_bytes()
    for number in range(count):
        copy = data.replace(b'"run":"', b'"run":"%d-' % number)
        copy = copy.replace(b'"trace_id":"', b'"trace_id":"%d-' % number)
        (journal / f"copy-{number:04d}.jsonl").write_bytes(copy)


@pytest.mark.real
def test_a_look_up_leaves_unrelated_files_unread(journal):
    copies_of(journal, 2 + 17 * 2**20 // trace_files(journal)[0].stat().st_size)
    expected = [run.id for run in load(journal / "copy-0007.jsonl") if run.trace_id == "7-t3"]
    rows = graphagent("list", journal, "--trace-id", "7-t3", "--json")
    assert [row["run"] for row in rows] == expected != []
    with closing(sqlite3.connect(journal / INDEX)) as db:
        assert db.execute("SELECT count(*) FROM runs").fetchone() == (40,)


KILLED_HALF_WAY = """
import os, runpy, sys

def kill_at_the_middle_file(event, arguments):
    if event == "open" and str(arguments[0]).endswith("copy-0030.jsonl"):
        if any(name.endswith(".sqlite") for name in os.listdir(sys.argv[2])):
            os.kill(os.getpid(), 9)

sys.addaudithook(kill_at_the_middle_file)
runpy.run_module("graphagent_cli", run_name="__main__")
"""


@pytest.mark.real
def test_commands_at_once_and_one_killed_while_it_builds(journal):
    copies_of(journal, 60)
    argv = [sys.executable, "-m", "graphagent_cli", "stats", journal, "--by", "model", "--json"]
    killed = subprocess.run([argv[0], "-c", KILLED_HALF_WAY, *argv[3:]], timeout=120)
    assert killed.returncode == -signal.SIGKILL
    assert (journal / INDEX).exists()
    commands = [subprocess.Popen(argv, stdout=subprocess.PIPE) for _ in range(3)]
    answers = [json.loads(command.communicate()[0]) for command in commands]
    assert answers == [graphagent("stats", journal, journal, "--by", "model", "--json")] * 3
    assert_agrees_with_a_scan(journal, [["list"]])
