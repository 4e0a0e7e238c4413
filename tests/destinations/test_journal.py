import _thread
import asyncio
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from collectors import wait_until
from graphagent import Flow, Node, State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load, runs_of
from support import node, run_python


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("2*.jsonl"))


async def test_a_journal_reads_back_equal_and_leaves_the_record_alone(tmp_path):
    async def talk(state):
        state.log("said", {"kind": "greeting", "text": "héllo\n", "time": [1, {"a": None}]})
        state.annotate(model="m", odd="\ud800", huge=2**80)
        return True

    state = State(tags={"tenant": "a"}, track_keys=True)
    nodes = [Node("talk", talk), node("bad", ValueError("no"), retries=1), node("end")]
    async with Journal(tmp_path) as journal:
        await Flow(nodes, observers=[journal]).run("(talk & bad) >> end", state)

    assert list(load(tmp_path)) == runs_of(state)
    assert (journal.stats.sent, journal.stats.queued) == (5, 0)


def test_nothing_is_made_before_the_first_step(tmp_path):
    with Journal(tmp_path / "unused") as journal:
        assert journal.flush()
    assert not (tmp_path / "unused").exists()


def test_the_header_names_the_service_only_if_there_is_one(tmp_path, record, monkeypatch):
    with Journal(tmp_path / "plain") as journal:
        record(journal, "run")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    with Journal(tmp_path / "named") as journal:
        record(journal, "run")

    [file] = tmp_path.glob("plain/*.jsonl")
    header = json.loads(file.read_text().splitlines()[0])
    assert header == {"format": "graphagent-journal", "version": 3}
    assert next(load(tmp_path / "named")).root.service == "shop"


@pytest.mark.posix
def test_after_kill_9_show_names_the_steps_in_flight(tmp_path, script, cli):
    path = script("""
        async def quick(state):
            return True

        async def stuck(state):
            time.sleep(600)  # even with the loop blocked

        flow = Flow([Node("quick", quick), Node("stuck", stuck)], observers=[Journal()])
        asyncio.run(flow.run("quick >> stuck", State()))
    """)
    with subprocess.Popen([sys.executable, path], cwd=tmp_path) as process:
        try:
            files = lambda: tmp_path.glob(".graphagent/*")  # noqa: E731
            wait_until(lambda: any('"result"' in file.read_text() for file in files()))
            wait_until(lambda: any('"node":"stuck"' in file.read_text() for file in files()))
        finally:
            process.send_signal(signal.SIGKILL)

    [run] = load(tmp_path / ".graphagent")
    assert [step.status for step in run.steps] == ["UNFINISHED", "OK", "UNFINISHED"]
    assert "stuck" in cli("show").stdout


@pytest.mark.posix
def test_forked_workers_share_a_folder_and_repeat_nothing(tmp_path, script):
    path = script("""
        import multiprocessing, threading
        journal = Journal("runs")
        record(journal, "flushed")
        journal.flush()

        def keep_busy():
            while not stop.wait(0.0001):
                record(journal, "busy")

        stop = threading.Event()
        busy = threading.Thread(target=keep_busy)
        busy.start()
        record(journal, "queued")
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=record, args=(journal, f"w{i}", 50)) for i in range(8)]
        for worker in workers:
            worker.start()
        stop.set()
        for worker in workers:
            worker.join()
        if os.fork() == 0:
            record(journal, "child")
            sys.exit()
        os.wait()
    """)
    assert run_python("-Wignore", path, cwd=tmp_path).stderr == ""

    runs = list(load(tmp_path / "runs"))
    names = sorted(run.name for run in runs if run.name != "busy")
    assert names == ["child", "flushed", "queued", *(f"w{i}" for i in range(8))]
    assert len({run.id for run in runs}) == len(runs) and not any(run.partial for run in runs)
    assert len(list(tmp_path.glob("runs/*.jsonl"))) == 10


def test_threads_share_a_journal(tmp_path, record):
    with Journal(tmp_path) as journal, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: (record(journal, f"r{i}", 20), journal.flush()), range(100)))
    assert journal.stats.sent == sum(len(run.steps) for run in load(tmp_path)) == 2000


def test_max_bytes_removes_the_oldest_files_and_no_others(tmp_path, record):
    (tmp_path / "mine.txt").write_text("x" * 100_000)
    for batch in range(3):
        with Journal(tmp_path, max_bytes=50_000) as journal:
            for i in range(300):
                record(journal, f"r{batch * 300 + i}")
        assert 30_000 < size_of(tmp_path) <= 50_000

    (tmp_path / "mine.txt").unlink()
    names = [run.name for run in load(*sorted(tmp_path.iterdir()))]
    assert names == [f"r{i}" for i in range(900 - len(names), 900)]


def test_an_open_run_keeps_its_root_when_its_first_file_goes(tmp_path, record):
    state = State(trace_id="long")
    with Journal(tmp_path, max_bytes=10_000) as journal, subscribe(journal), state.step("root"):
        journal.flush()
        [first] = tmp_path.iterdir()
        for _ in range(200):
            with state.step("inner"):
                pass
        journal.flush()
        [run] = load(tmp_path)
        assert not first.exists()
        assert (run.name, run.trace_id, run.partial) == ("root", "long", True)


def test_a_removed_file_is_replaced(tmp_path, record):
    with Journal(tmp_path) as journal:
        record(journal, "before")
        journal.flush()
        next(tmp_path.iterdir()).unlink()
        record(journal, "after")
    assert [run.name for run in load(tmp_path)] == ["after"]


def test_a_folder_that_cannot_be_written_is_counted_until_it_can(tmp_path, record, caplog):
    (tmp_path / "runs").write_text("a file, where the folder should be")
    with Journal(tmp_path / "runs") as journal:
        for _ in range(5):
            record(journal, "lost", 2)
            assert not journal.flush()
        assert len(caplog.records) == 1 and "File exists" in caplog.text
        (tmp_path / "runs").unlink()
        record(journal, "kept")
        assert journal.flush()

    assert (journal.stats.sent, journal.stats.failed) == (1, 10)
    assert "failed=10" in caplog.records[-1].getMessage()


@pytest.mark.posix
@pytest.mark.filterwarnings("error")
def test_a_full_disk_leaves_whole_lines_and_true_counts(tmp_path, script):
    path = script("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        with Journal("runs") as journal:
            for steps in (2, 50, 50, 3):
                record(journal, "run", steps)
                print(journal.flush())
        print(journal.stats.sent, journal.stats.failed)
    """)
    done = run_python("-B", path, cwd=tmp_path)

    assert done.stdout.split() == ["True", "False", "False", "True", "5", "100"]
    assert "File too large" in done.stderr
    assert [len(run.steps) for run in load(tmp_path / "runs")] == [2, 3]


def test_without_a_thread_the_close_delivers(tmp_path, record, monkeypatch):
    def refuse(*_):  # as Python 3.12 does once the main thread has ended
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    with Journal(tmp_path) as journal:
        record(journal, "run", 3)
        assert not journal.flush()
    assert journal.stats.sent == len(next(load(tmp_path)).steps) == 3


def test_the_first_run_waits_for_no_thread_and_no_import(tmp_path, script):
    path = script("""
        import multiprocessing
        journal, slow = Journal("runs"), []

        def watch(frame, event, _):
            if event == "call" and frame.f_code.co_name in ("wait", "<module>"):
                slow.append(frame.f_code.co_filename)

        sys.setprofile(watch)
        record(journal, "first", 2)
        sys.setprofile(None)
        print(slow, journal.close(60), journal.stats.sent)
    """)
    assert run_python(path, cwd=tmp_path).stdout.split() == ["[]", "True", "2"]


async def test_a_flow_inside_an_unobserved_step_keeps_its_trace_id(tmp_path):
    state = State(trace_id="request-1")
    with Journal(tmp_path) as journal, state.step("request"):
        await Flow([node("a")], name="inner", observers=[journal]).run("a", state)

    [run] = load(tmp_path)
    assert (run.trace_id, run.partial) == ("request-1", True)
    assert run.steps[1:] == runs_of(state)[0].steps[1:]


def test_steps_after_the_close_are_counted(tmp_path, record, caplog):
    with Journal(tmp_path) as journal:
        record(journal, "in time")
    record(journal, "late", 2)

    assert (journal.stats.sent, journal.stats.dropped) == (1, 2)
    assert not journal.flush() and "after its close" in caplog.text


async def test_async_with_leaves_the_loop_free(tmp_path, record):
    loop, loop_ran = asyncio.get_running_loop(), threading.Event()

    def wait_for_the_loop(run):
        loop.call_soon_threadsafe(loop_ran.set)
        return loop_ran.wait(30)

    async with Journal(tmp_path, sample=wait_for_the_loop) as journal:
        record(journal, "run")
    assert loop_ran.is_set() and journal.stats.sent == 1


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max_bytes": 0}, ValueError),
        ({"sample": 0.1}, TypeError),
        ({"sample": asyncio.sleep}, TypeError),
        ({"redact": "x"}, TypeError),
        ({"redact": asyncio.sleep}, TypeError),
    ],
)
def test_bad_settings_are_refused(tmp_path, options, error):
    with pytest.raises(error, match=next(iter(options))):
        Journal(tmp_path, **options)


def test_many_open_runs_leave_room_for_those_that_ended(tmp_path, record):
    with Journal(tmp_path, max_bytes=100_000) as journal:
        with subscribe(journal):
            idle = [State().start_step("idle") for _ in range(1000)]
        for _ in range(500):
            record(journal, "quick")
        journal.flush()
        assert size_of(tmp_path) <= 100_000
        assert sum(not run.partial for run in load(tmp_path)) > 150
        for step in idle:
            step.end()


def test_a_line_too_long_to_read_loses_the_end_of_its_longest_list(tmp_path):
    with (state := State()).step("index"):
        pass
    time, event, metadata = state.trace[-1]
    writes = [f"{number:0250}" for number in range(70_000)]
    with Journal(tmp_path) as journal:
        journal.on_entry(state, (time, event, metadata | {"writes": writes, "reads": ["a"]}))
    [run] = load(*tmp_path.iterdir())
    kept = len(run.root.writes)
    assert run.root.writes == tuple(writes[:kept]) and run.root.reads == ("a",)
    assert run.root.attributes == {"dropped_writes": 70_000 - kept}
