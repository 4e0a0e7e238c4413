"""A Journal keeps its promises when it writes to ClickHouse."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier
from urllib.parse import quote

import pytest
from msgspec import structs

from clickhouse_server import PASSWORD, sql
from collectors import wait_until
from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load, runs_of
from graphagent_trace._store.held import HeldRuns
from graphagent_trace._store.sources import open_store
from support import run_python

pytestmark = pytest.mark.real

WRITER = "graphagent_exporters._journal_database"
PROGRAM = """
import os, signal, sys
from graphagent import State, subscribe
from graphagent_exporters import Journal

journal = Journal(os.environ["GRAPHAGENT_JOURNAL"])

def record(name):
    with subscribe(journal), State().step(name):
        pass
"""


def record(journal, name="work", steps=0):
    with subscribe(journal), (state := State(trace_id=name)).step(name):
        for _ in range(steps):
            with state.step("inner"):
                pass


def names(url):
    return sorted(run.name for run in load(url))


def assert_same(url, folder):
    with open_store([url]) as store:
        expected = HeldRuns(load(folder))
        assert sorted(store.runs(), key=lambda r: r.id) == sorted(load(folder), key=lambda r: r.id)
        assert store.summaries() == expected.summaries()
        assert store.stats() == expected.stats()


def test_sampling_and_redaction_come_first(url):
    options = {"sample": lambda run: run.name == "kept", "redact": lambda t: t.replace("Ann", "X")}
    with Journal(url, **options) as journal:
        record(journal, "left out")
        with subscribe(journal), (state := State(tags={"who": "Ann"})).step("kept"):
            state.capture(input={"text": "Ask Ann", "api_key": "planted"})
            state.log("Ann asked")
        journal.score(state.trace_id, "note", "Ann liked it")
    [run] = load(url)
    assert (run.root.input, run.scores) == (
        {"text": "Ask X", "api_key": "[secret]"},
        {"note": "X liked it"},
    )
    assert (journal.stats.sent, journal.stats.skipped) == (1, 1)
    for table in ("runs", "records", "scores"):
        [stored] = sql(url, f"SELECT * FROM graphagent_{table} FINAL FORMAT JSONCompactEachRow")
        assert "X" in stored and not any(w in stored for w in ("Ann", "ann ", "planted", "left"))


def test_an_outage_loses_nothing_and_a_retry_stores_nothing_twice(url, relay, caplog):
    with Journal(relay.url) as journal:
        relay.is_down = True
        record(journal, "during", steps=2)
        wait_until(lambda: relay.refused > 2)
        assert journal.stats.queued == 3
        relay.lost_answers, relay.is_down = 1, False
        wait_until(lambda: relay.inserts)
        assert journal.flush(60)
        sql(url, "SYSTEM STOP MERGES graphagent_runs")
        with subscribe(journal), (state := State()).step("after"):
            state.log("once")
            relay.lost_answers = 3
        assert journal.flush(60)
    assert (journal.stats.sent, relay.lost_answers) == (4, 0)
    assert {run.name: (len(run.steps), len(run.logs)) for run in load(url)} == {
        "during": (3, 0),
        "after": (1, 1),
    }
    assert sql(url, "SELECT count(), sum(step_count) FROM graphagent_runs FINAL") == ["2\t4"]
    assert caplog.text.count("trying again") == len(caplog.records) == 1


def test_a_slow_server_holds_up_nobody_and_what_finds_no_room_is_counted(url, relay, monkeypatch):
    monkeypatch.setattr("graphagent_exporters._delivery.destination.QUEUE_BYTES", 20_000)
    relay.gate.clear()
    with Journal(relay.url) as journal:
        record(journal)
        assert relay.asked.wait(60)
        for _ in range(499):
            record(journal)
        stats = journal.stats
        assert (stats.sent, stats.queued + stats.dropped) == (0, 500) and stats.queued < 100
        relay.gate.set()
    assert journal.stats.sent == len(names(url)) == stats.queued
    assert relay.inserts <= 6


def test_what_an_outage_outlasts_is_counted(relay, caplog):
    relay.is_down = True
    journal = Journal(relay.url)
    record(journal, steps=1)
    assert not journal.close(0.2)
    assert journal.stats.failed == 2 and "undelivered" in caplog.text
    with pytest.raises(OSError, match="cannot reach"):
        journal.score("work", "helpful", True)


def test_a_refusal_is_counted_at_once_and_quotes_no_password(url, caplog):
    with Journal(url.replace("@127", "-wrong@127").replace("@local", "-wrong@local")) as journal:
        record(journal)
        assert not journal.flush(60)
    assert journal.stats.failed == 1
    assert "Authentication failed" in caplog.text and "-wrong" not in caplog.text


def test_a_fork_stores_only_its_own_and_sigterm_loses_nothing(url, tmp_path):
    ending = """
record("flushed")
journal.flush(60)
record("queued")
if os.fork() == 0:
    record("child")
    sys.exit()
os.wait()
import multiprocessing
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(record, ["pooled"])
record("last")
signal.raise_signal(signal.SIGTERM)
"""
    done = run_python("-Wignore", "-c", PROGRAM + ending, env={"GRAPHAGENT_JOURNAL": url})
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")
    assert names(url) == ["child", "flushed", "last", "pooled", "queued"]


def test_a_child_that_is_forked_while_the_prices_load_can_store_its_runs(url):
    ending = """
import threading, time

class SlowImport:
    def find_spec(name, *_):
        if name == "genai_prices.data" and not loading.is_set():
            loading.set()
            time.sleep(0.3)

def call(name):
    with subscribe(journal), (state := State()).step(name):
        state.annotate(model="gpt-4o", input_tokens=9)

loading = threading.Event()
sys.meta_path.insert(0, SlowImport)
call("parent")
assert loading.wait(60)
call("child") if os.fork() == 0 else os.wait()
assert journal.flush(30)
"""
    done = run_python("-Wignore", "-c", PROGRAM + ending, env={"GRAPHAGENT_JOURNAL": url})
    assert (done.stderr, names(url)) == ("", ["child", "parent"])


def test_a_run_that_is_killed_from_outside_shows_as_far_as_it_went(url, monkeypatch):
    monkeypatch.setenv("GRAPHAGENT_JOURNAL", url)
    ending = """
with subscribe(journal), (state := State()).step("agent"):
    with state.step("done"):
        pass
    with state.step("stuck"):
        print(journal.flush(60), flush=True)
        sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM + ending], **pipes) as program:
        assert program.stdout.readline() == b"True\n"
        program.terminate()
        program.wait()
    [run] = load(url)
    assert [(step.node, step.end_ns is None) for step in run.steps] == [
        ("agent", True),
        ("done", False),
        ("stuck", True),
    ]


@pytest.mark.parametrize("held_bytes", [2**24, 3000], ids=["in memory", "read back"])
def test_a_run_of_an_hour_shows_while_it_goes_and_is_one_run(
    url, tmp_path, monkeypatch, held_bytes
):
    """The writer's clock is simulated: a turn takes six minutes."""

    class Clock:
        ahead, sleep = 0, time.sleep

        def monotonic():
            return time.monotonic() + Clock.ahead

        def time_ns():
            return time.time_ns() + Clock.ahead * 10**9

    monkeypatch.setattr(f"{WRITER}.time", Clock)
    monkeypatch.setattr(f"{WRITER}.HELD_BYTES", held_bytes)
    with ExitStack() as stack:
        journal, _ = journals = [stack.enter_context(Journal(each)) for each in (url, tmp_path)]
        for each in journals:
            stack.enter_context(subscribe(each))
        history, store = [], stack.enter_context(open_store([url]))
        with (state := State()).step("agent"):
            for turn in range(1, 11):
                history.append({"role": "user", "content": f"Question {turn}. " * 9})
                with state.step("chat"):
                    state.capture(input=history, output="Go on.")
                    state.annotate(model="m", input_tokens=turn, cost_usd=0.5)
                Clock.ahead += 360
                assert journal.flush(60)
                [listed] = store.summaries()
                assert (listed.steps, listed.duration) == (1 + turn, None)
    assert_same(url, tmp_path)
    assert [run.name for run in load(url, search="question 7")] == ["agent"]


def test_a_step_that_ends_long_after_its_run_makes_no_second_run(url, monkeypatch):
    monkeypatch.setattr(f"{WRITER}.REMEMBERED_RUNS", 0)
    with Journal(url) as journal:
        state = State()
        with subscribe(journal), state.step("request"):
            pass
        journal.flush(60)
        [before] = load(url)
        late = {"kind": "step", "run": before.id, "id": 1, "parent": 0, "node": "late"}
        journal.on_entry(state, (0, "", late | {"start_ns": time.time_ns(), "duration": 1.0}))
    assert list(load(url)) == [before]
    assert sql(url, "SELECT uniqExact(first_ns), count() > 1 FROM graphagent_records") == ["1\t1"]


def test_several_writers_make_the_tables_at_once(url):
    ready = Barrier(5)

    def write(number):
        # Each has a connection of its own, as another machine's would.
        with open_store([url]) as store:
            ready.wait()
            return store.add_runs([(structs.replace(run, id=f"{number:032x}"), [])])

    with (state := State()).step("work"):
        pass
    [run] = runs_of(state)
    with ThreadPoolExecutor(4) as pool, Journal(url) as journal:
        added = pool.map(write, range(4))
        ready.wait()
        record(journal)
        assert (journal.flush(60), list(added)) == (True, [1] * 4)
    assert names(url) == ["work"] * 5


def test_no_password_is_in_what_a_traced_program_or_its_child_shows(url, cli, tmp_path):
    (tmp_path / "app.py").write_text("""
import subprocess, sys
from graphagent import step
with step(sys.argv[1]):
    print(sys.orig_argv)
if sys.argv[1] == "parent":
    subprocess.run([sys.executable, "app.py", "child"], env={}, check=True)
""")
    done = cli("run", "--journal", url, "--subprocesses", "app.py", "parent")
    assert names(url) == ["child", "parent"], done.stderr
    assert f"show clickhouse://default@{url.rpartition('@')[2]}" in done.stderr
    assert not any(word in done.stdout + done.stderr for word in (PASSWORD, quote(PASSWORD, "")))
    assert [len(run.steps) for run in load(url)] == [1, 1]  # none for our own requests
