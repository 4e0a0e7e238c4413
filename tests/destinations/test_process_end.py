"""A run that has ended reaches the journal, however its process ends and its files are moved."""

import gc
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest

from collectors import wait_until
from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load, runs_of
from support import run_python

# Redaction takes long enough that only a wait at the exit can save a run.
SLOW_JOURNAL = """
import time
from graphagent import State, subscribe
from graphagent_exporters import Journal

journal = Journal("runs", redact=lambda text: time.sleep(0.3) or text)

def work(number=0):
    with subscribe(journal), (state := State()).step("work"):
        state.annotate(text="words")
"""


def ended(folder):
    return sum(run.root.status == "OK" for run in load(folder / "runs"))


@pytest.mark.posix
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os._exit(7)", 7),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
        ("os.kill(os.getpid(), 0); os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        # The program's own handler is called, and the journal stays open for what follows.
        ("signal.signal(15, lambda *_: work()); signal.raise_signal(15); os._exit(3)", 3),
    ],
)
def test_exits_that_skip_atexit(tmp_path, ending, status):
    check = "assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL"
    program = f"{SLOW_JOURNAL}\nimport os, signal\nwork()\n{check}\n{ending}"
    done = run_python("-c", program, cwd=tmp_path)
    assert (done.returncode, done.stderr, ended(tmp_path)) == (status, "", 1 + (status == 3))


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.real)])
def test_leaving_a_pool_loses_no_run(tmp_path, method):
    (tmp_path / "app.py").write_text(f"""{SLOW_JOURNAL}
if __name__ == "__main__":
    import multiprocessing
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        pool.map(work, range(2))
""")
    done = run_python("app.py", cwd=tmp_path)
    assert (done.returncode, done.stderr, ended(tmp_path)) == (0, "", 2)


@contextmanager
def running(folder, *args, **options):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
    environment = inherited | {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    command = [sys.executable, "-m", *args]
    process = subprocess.Popen(command, cwd=folder, env=environment, process_group=0, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


WEB_APPS = """
async def asgi(scope, receive, send):
    assert scope["type"] == "http"
    work()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"ok"})

def wsgi(environ, respond):
    work()
    respond("200 OK", [])
    return [b"ok"]
"""


@pytest.mark.real
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("uvicorn app:asgi --lifespan off --fd {}", -signal.SIGTERM),
        ("uvicorn app:asgi --lifespan off --workers 2 --fd {}", 0),
        ("gunicorn app:wsgi --preload --max-requests 2 --bind fd://{}", 0),
        ("gunicorn app:asgi -k uvicorn.workers.UvicornWorker --bind fd://{}", 0),
    ],
)
def test_servers_stopped_by_sigterm(tmp_path, command, status):
    pytest.importorskip(command.split()[0])
    (tmp_path / "app.py").write_text(SLOW_JOURNAL + WEB_APPS)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = command.format(listener.fileno()).split()
        with running(tmp_path, *arguments, pass_fds=[listener.fileno()]) as server:
            for _ in range(3):
                client = HTTPConnection(*listener.getsockname(), timeout=120)
                client.request("GET", "/")
                assert client.getresponse().read() == b"ok"
                client.close()
            server.terminate()
            assert server.wait(120) == status
    assert ended(tmp_path) == 3


@pytest.mark.real
def test_celery_recycles_its_workers(tmp_path):
    pytest.importorskip("celery")
    (tmp_path / "queue").mkdir()
    (tmp_path / "jobs.py").write_text(f"""{SLOW_JOURNAL}
from celery import Celery

app = Celery("jobs", broker="filesystem://")
app.conf.broker_transport_options = dict(
    data_folder_in="queue", data_folder_out="queue", polling_interval=0.1
)

@app.task
def job(number):
    work()
    open(f"done-{{number}}", "w").close()
""")
    run_python("-c", "import jobs; [jobs.job.delay(n) for n in range(3)]", cwd=tmp_path, check=True)
    options = "-c1 --max-tasks-per-child=1 --without-mingle --without-gossip --without-heartbeat"
    with running(tmp_path, "celery", "-A", "jobs", "worker", *options.split()) as worker:
        wait_until(lambda: len(list(tmp_path.glob("done-*"))) == 3)
        worker.terminate()
        assert worker.wait(120) == 0
    assert ended(tmp_path) == 3


@pytest.mark.parametrize("slow", ["redact", "sample"])
def test_slow_code_does_not_hold_back_what_is_ready(tmp_path, slow):
    calls, started, resume = [], threading.Event(), threading.Event()

    def take_long(given):
        calls.append(given)
        started.set()
        resume.wait(120 if len(calls) == 1 else 0)
        threading.Event().wait(0.3 if len(calls) == 2 else 0)
        written.append(journal.stats.sent)
        return given

    written, journal = [], Journal(tmp_path, **{slow: take_long})
    with journal, subscribe(journal):
        for number in range(3):  # the last two are one batch
            with State().step("run") as step:
                step.result = f"words {number}"
            assert started.wait(120)
        resume.set()
    assert written == [0, 1, 2]


def test_an_unclosed_journal_keeps_no_file_and_can_be_collected(tmp_path, record):
    journal = Journal(tmp_path)
    record(journal, "run")
    assert journal.flush()
    held = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]  # noqa: PTH208
    assert not [path for path in held if path.startswith(str(tmp_path))]

    idle, gone = Journal(tmp_path), weakref.ref(journal)
    record(idle, "before")
    del journal
    wait_until(lambda: gc.collect() is None or gone() is None)
    record(idle, "after")
    assert idle.close() and len(list(load(tmp_path))) == 3


def test_an_exception_at_any_point_of_a_hook_leaves_the_journal_working(tmp_path, record):
    """A signal handler can raise wherever a function is entered or a call returns."""

    class TimeLimit(Exception):
        pass

    def interrupt(frame, event, _):
        nonlocal countdown
        if event in ("call", "c_return") and (countdown := countdown - 1) == 0:
            raise TimeLimit

    with (state := State()).step("run"):
        state.capture(input=["words"])
    for place in range(1, 1000):
        journal, countdown = Journal(tmp_path / str(place)), place
        try:
            sys.setprofile(interrupt)
            journal.on_entry(state, state.trace[-1])
        except TimeLimit:
            pass
        finally:
            sys.setprofile(None)
        other = threading.Thread(target=record, args=(journal, "later"), daemon=True)
        other.start()
        other.join(60)
        journal.close(60)
        assert journal.stats.failed == 0
        assert journal.stats.sent == len(list(load(tmp_path / str(place)))) >= 1
        if countdown > 0:
            break
    assert place > 10


@pytest.mark.posix
def test_the_functions_that_we_wrap_can_still_be_given_to_a_pool(tmp_path, record):
    with Journal(tmp_path) as journal:
        record(journal, "first")
    for function in (os._exit, os.kill, signal.raise_signal):
        assert pickle.loads(pickle.dumps(function)) is function


def test_close_stays_false_after_a_loss(tmp_path, record):
    (tmp_path / "runs").touch()
    with Journal(tmp_path / "runs") as journal:
        record(journal, "lost")
    assert not journal.close() and not journal.close()


def by_hand(mode):
    def rotate(folder):
        [path] = [path for path in folder.glob("*.jsonl") if path.stat().st_size]
        (shutil.copy if mode == "copytruncate" else shutil.move)(path, f"{path}.1")
        path.write_bytes(b"")

    return rotate


def by_logrotate(mode):
    def rotate(folder):
        if not (program := shutil.which("logrotate", path=f"{os.environ['PATH']}:/usr/sbin")):
            pytest.skip("logrotate is not installed")
        options = "\n".join([mode, "rotate 9", "compress", "notifempty"])
        settings = folder.parent / "logrotate.conf"
        settings.write_text(f"{folder}/*.jsonl {{\n{options}\n}}\n")
        settings.chmod(0o644)
        subprocess.run([program, "-f", "-s", folder.parent / "status", settings], check=True)

    return rotate


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["create", "copytruncate"])
@pytest.mark.parametrize("rotator", [by_hand, pytest.param(by_logrotate, marks=pytest.mark.real)])
def test_log_rotation_hides_and_repeats_nothing(tmp_path, rotator, mode):
    folder, state = tmp_path / "runs", State()
    folder.mkdir(mode=0o755)
    following, followed = load(folder, follow=True), []
    with Journal(folder) as journal, subscribe(journal):
        for _ in range(3):
            with state.step("call"):
                state.capture(input=["the same long system prompt, " * 5])
            journal.flush()
            followed.append(next(following))
            rotator(mode)(folder)
    assert list(load(folder)) == followed == runs_of(state)


@pytest.mark.real
def test_gevent_may_patch_threads_after_the_journal_is_made(tmp_path):
    pytest.importorskip("gevent")
    patch = "from gevent import monkey; monkey.patch_all()"
    program = f"{SLOW_JOURNAL}\n{patch}\nwork(); print(journal.flush(60)); work()"
    done = run_python("-c", program, cwd=tmp_path)
    assert (done.returncode, done.stdout, ended(tmp_path)) == (0, "True\n", 2)
