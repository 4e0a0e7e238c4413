"""`graphagent forget`. All that must go holds the word GONE, so that any byte of it shows."""

import gzip
import json
import random
import signal
import subprocess
import sys
import warnings
from contextlib import contextmanager

import pytest
import requests
import zstandard

from collectors import wait_until
from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load, to_otlp_json, traceparent
from graphagent_trace._journal import rewriting
from graphagent_trace._query.filters import Query
from graphagent_trace._store.forgetting import plan_forgetting
from queried_runs import graphagent
from store_kinds import KINDS
from support import ROOT, run_python
from trace_files import TRACE, Span, hex_id, otlp

USER = "--tag", "user.id=GONE"
SYSTEM = {"role": "system", "content": "You answer questions about refunds, briefly and kindly."}


def said(text):
    return {"role": "user", "content": f"{text}, in a message that is long enough to be shared"}


def turn(user, trace_id, *messages, **tags):
    state = State(trace_id=trace_id, tags={"user.id": user, **tags})
    with state.step("agent"), state.step("chat"):
        state.log(f"answering {user}")
        state.capture(input=[SYSTEM, *messages], output=f"Dear {user}")
    return state


@contextmanager
def recording(folder, **options):
    with Journal(folder, **options) as journal, subscribe(journal):
        yield journal


def forget(folder, *filters, status=0):
    return graphagent("forget", folder, *(filters or USER), "--yes", status=status)


def runs_in(folder):
    with warnings.catch_warnings(action="error"):
        return {run.id: run for run in load(folder)}


def others_in(folder):
    runs = runs_in(folder).items()
    return {key: run for key, run in runs if "GONE" not in f"{run.name} {run.tags}"}


def traces_in(folder):
    return sorted(run.trace_id for run in runs_in(folder).values())


def holders(folder, word=b"GONE"):
    def content(path):
        unpack = {".gz": gzip.open, ".zst": zstandard.open}.get(path.suffix, open)
        with unpack(path, "rb") as file:
            return file.read()

    return [path.name for path in folder.rglob("*") if path.is_file() and word in content(path)]


def check_forgets(folder, *filters):
    """Gives what the command printed."""
    others = others_in(folder)
    assert holders(folder)
    shown = forget(folder, *filters)
    assert holders(folder) == []
    assert runs_in(folder) == others
    if others:
        assert {run["run"] for run in graphagent("list", folder, "--json")} == others.keys()
    return shown


@pytest.fixture
def folder(tmp_path):
    """Three writers' files, of which two are compressed, with scores and an index."""
    folder = tmp_path / "runs"
    for suffix, pack in (".1.gz", gzip.compress), (".zst", zstandard.compress), ("", bytes):
        with recording(folder) as journal:
            turn("GONE", f"GONE{suffix}", said("Hello"), said("I am GONE"))
            turn("kept", f"kept{suffix}", said("Hello"), {"then": 3, "extends": 3})
            journal.score(f"GONE{suffix}", "helpful", False, comment="GONE was rude")
            journal.score(f"kept{suffix}", "helpful", True)
        [path] = folder.glob("2*.jsonl")
        path.write_bytes(pack(path.read_bytes()))
        path.rename(f"{path}{suffix}")
    graphagent("list", folder)
    return folder


def test_no_byte_is_left_in_any_file_and_the_other_runs_are_whole(folder):
    (folder / ".graphagent-0123.tmp").write_text("a killed command's scores for GONE")
    (folder / ".index.sqlite-wal").write_text("GONE")
    assert len(holders(folder)) == 7
    assert "Erased 3 runs and 3 scores." in check_forgets(folder)
    assert [run.scores for run in load(folder)] == [{"helpful": True}] * 3


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_store_erases(kind, folder, tmp_path):
    with kind(folder, tmp_path / "scratch") as store:
        store.erase(plan_forgetting(store, Query.parse("tag.user.id=GONE")).erasure)
        store.refresh()
        assert {run.id: run for run in store.runs()} == others_in(folder)
        assert store.values("tag.user.id") == ["kept"]
        assert store.unfinished_erasure() is None


@pytest.mark.posix
def test_a_file_keeps_its_age_and_its_readers(folder):
    [path] = folder.glob("2*.jsonl")
    path.chmod(0o640)
    before = path.stat()
    forget(folder)
    assert (path.stat().st_mtime_ns, path.stat().st_mode) == (before.st_mtime_ns, before.st_mode)
    assert path.stat().st_size < before.st_size


def test_it_shows_what_will_go_and_asks(folder, cli):
    refused = cli("forget", folder, *USER, input="n\n")
    assert refused.returncode == 1
    assert "This erases 3 runs and 3 scores" in refused.stdout
    assert "GONE.zst" in refused.stdout
    assert "Of 1 user: GONE (3)" in refused.stdout
    assert len(runs_in(folder)) == 6
    assert (
        cli("forget", *USER, input="y\n", env={"GRAPHAGENT_JOURNAL": str(folder)}).returncode == 0
    )
    assert holders(folder) == []


@pytest.mark.parametrize("filters", [(), ("--run", ""), ("--search", "")])
def test_it_refuses_to_run_with_no_filter(folder, filters):
    assert "with a filter" in graphagent("forget", folder, *filters, "--yes", status=2)
    assert len(runs_in(folder)) == 6


def test_it_says_why_nothing_was_erased(folder):
    assert "none of the 6 runs matches" in forget(folder, "--tag", "user.id=none", status=1)
    assert "name its folder" in forget(next(folder.glob("2*.jsonl")), status=1)
    (folder / "dump.json").write_text(to_otlp_json(turn("GONE", "elsewhere")))
    assert "dump.json: holds spans of these runs" in forget(folder, status=1)
    assert len(runs_in(folder)) == 7


def test_it_names_the_files_that_it_could_not_search(folder, cli):
    (folder / "report.html").write_text("GONE")
    done = cli("forget", folder, *USER, "--yes")
    assert f"not searched: {folder / 'report.html'}" in done.stderr


def test_called_runs_and_replays_go_and_a_caller_stays_with_its_traces_scores(tmp_path):
    with recording(tmp_path) as journal:
        with State(trace_id="shared").step("gateway"):
            agent = State(trace_id="shared", tags={"user.id": "GONE"})
            with agent.step("agent"):
                header = traceparent(agent)
                with State(trace_id="inner").step("GONE tool"):
                    pass
        with State(traceparent=header).step("GONE service"):
            pass
        agent_id = next(r.id for r in load_after(journal, tmp_path) if r.name == "agent")
        with State(tags={"replay.of": agent_id}).step("GONE again"), State().step("GONE inside"):
            pass
        journal.score("shared", "helpful", True)
        journal.score("shared", "tone", "GONE was rude", run=agent_id[:6])
    gateway = next(run for run in load(tmp_path) if run.name == "gateway")

    shown = check_forgets(tmp_path)

    assert "Called by those: 3" in shown
    assert "Replays: 1" in shown
    assert f"--run {gateway.id}" in shown
    assert [(run.name, run.scores) for run in load(tmp_path)] == [("gateway", {"helpful": True})]


def load_after(journal, folder):
    assert journal.flush()
    return load(folder)


def test_a_later_turn_stays_whole_and_is_pointed_out(tmp_path):
    session = {"session.id": "s-1"}
    with recording(tmp_path):
        turn("ann", "first", said("Hello"), **session)
        turn("ann", "second", said("Hello"), said("My card"), **session)
        turn("ann", "third", said("Hello"), said("My card"), said("Thanks"), **session)
    before = {key: run for key, run in runs_in(tmp_path).items() if run.trace_id != "second"}
    shown = forget(tmp_path, "--trace-id", "second")
    assert "1 later run of the same sessions" in shown
    assert "--tag session.id=s-1" in shown
    assert runs_in(tmp_path) == before


def test_the_scores_of_a_trace_with_no_run_go_too(folder):
    Journal(folder).score("unsampled", "topic", "a SECRET")
    assert "Erased 0 runs and 1 score." in forget(folder, "--trace-id", "unsampled")
    assert holders(folder, b"SECRET") == []


@pytest.mark.parametrize("seed", range(4))
def test_histories_that_share_messages_across_rotated_files(tmp_path, seed):
    chance = random.Random(seed)
    common = [said(f"Common {n}") for n in range(40)]
    with recording(tmp_path, max_bytes=2**17 if seed % 2 else None):
        for n in range(24):
            user = ("GONE", "kept")[n % 2] if n < 2 else chance.choice(["GONE", "kept"])
            history = common[chance.choice([0, 0, 3]) : chance.randrange(4, 40)]
            history.insert(chance.choice([0, 0, len(history)]), said(f"{user} {n % 3}"))
            turn(user, f"{user}-{n}", *history)
    check_forgets(tmp_path)


def test_a_crashed_writers_torn_line_goes(tmp_path):
    with recording(tmp_path):
        turn("kept", "kept")
        turn("GONE", "GONE")
    [path] = tmp_path.glob("*.jsonl")
    with path.open("ab") as file:
        file.write(b'{"kind":"value","id":9,"is":"GONE was say')
    with warnings.catch_warnings(action="ignore"):
        forget(tmp_path)
    assert (holders(tmp_path), traces_in(tmp_path)) == ([], ["kept"])


@pytest.mark.parametrize("name", ["journal-v1.jsonl", "journal-v2/2*", "journal-v3.jsonl"])
def test_every_version_of_the_journal_is_erased(tmp_path, name):
    [sample] = (ROOT / "tests/samples").glob(name)
    with recording(tmp_path):
        turn("kept", "kept")
    [path] = tmp_path.glob("*.jsonl")
    kept = path.read_bytes()
    path.write_bytes(sample.read_bytes() + kept)
    for run in load(sample):
        if run.id in runs_in(tmp_path):
            forget(tmp_path, "--run", run.id)
    assert traces_in(tmp_path) == ["kept"]
    rest = path.read_bytes().removesuffix(kept).splitlines()
    assert all("format" in json.loads(line) for line in rest)


WRITER = """
import sys
from graphagent import State, subscribe
from graphagent_exporters import Journal

with Journal(sys.argv[1]) as journal, subscribe(journal):
    for line in sys.stdin:
        user, trace_id = line.split()
        state = State(trace_id=trace_id, tags={"user.id": user})
        with state.step("agent"):
            state.log("once")
            state.capture(input=[{"role": "user", "content": trace_id.split("-")[0] * 20}])
        journal.score(trace_id, "helpful", True)
        print(journal.flush(), flush=True)
"""


@contextmanager
def writer_process(folder):
    """Gives a function that has it store a run, whose message is the same for the same prefix."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITER, folder], **pipes) as process:

        def write(user, trace_id):
            print(user, trace_id, file=process.stdin, flush=True)
            assert process.stdout.readline() == "True\n"

        yield write
    assert process.returncode == 0


@pytest.mark.parametrize("moment", ["before the read", "after the read", "afterwards"])
def test_a_writer_goes_on_and_repeats_a_message_that_was_erased(tmp_path, monkeypatch, moment):
    read, written = rewriting.lines_of, []

    def write_at(now):
        if now == moment:
            written.append(f"hello-{len(written)}")
            write("kept", written[-1])

    def interrupted(path):
        write_at("before the read")
        yield from read(path)
        write_at("after the read")

    monkeypatch.setattr(rewriting, "lines_of", interrupted)
    with writer_process(tmp_path) as write:
        write("GONE", "hello-GONE")
        forget(tmp_path)
        write_at("afterwards")
        write("kept", "hello-last")
    assert written
    assert holders(tmp_path) == []
    assert traces_in(tmp_path) == [*written, "hello-last"]
    assert len(graphagent("list", tmp_path, "--json")) == len(written) + 1
    for run in runs_in(tmp_path).values():
        assert run.root.input == [{"role": "user", "content": "hello" * 20}]
        assert (len(run.logs), run.scores, run.partial) == (1, {"helpful": True}, False)


def test_a_run_that_is_open_meanwhile_stays_whole(tmp_path):
    with recording(tmp_path) as journal:
        turn("GONE", "GONE", said("Hello"))
        state = State(trace_id="long")
        with state.step("agent"):
            for _ in range(2):
                with state.step("chat"):
                    state.capture(input=[said("Hello")])
                assert journal.flush()
                if holders(tmp_path):
                    forget(tmp_path)
    [run] = runs_in(tmp_path).values()
    assert [step.input for step in run.steps] == [None, [said("Hello")], [said("Hello")]]
    assert not run.partial


def test_one_who_follows_the_folder_misses_no_run(tmp_path):
    with recording(tmp_path) as journal:
        turn("kept", "first")
        turn("GONE", "GONE")
        assert journal.flush()
        followed = load(tmp_path, follow=True)
        assert [next(followed).trace_id for _ in range(2)] == ["first", "GONE"]
        turn("kept", "unread")
        assert journal.flush()
        forget(tmp_path)
        turn("kept", "last")
    assert next(followed).trace_id == "unread"


KILLED = """
import os, signal, sys
from graphagent_cli._main import main

changes = int(sys.argv.pop(1))

def kill_at_a_change(event, arguments):
    global changes
    if event in ("os.rename", "os.remove") and os.path.exists(arguments[0]):
        if (changes := changes - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_at_a_change)
main()
"""


@pytest.mark.real
@pytest.mark.parametrize("changes", range(9))
def test_killed_at_any_change_it_harms_no_other_run_and_is_finished_by_the_next(folder, changes):
    with recording(folder) as journal, State(tags={"user.id": "GONE"}).step("caller"):
        assert journal.flush()
        with recording(folder), State().step("GONE, and found only through its caller"):
            pass
    others = others_in(folder)
    killed = run_python("-c", KILLED, changes, "forget", folder, *USER, "--yes")
    assert killed.returncode == -signal.SIGKILL
    assert all(run == runs_in(folder)[key] for key, run in others.items())
    assert ("Finished erasing 5 runs" in forget(folder)) == (changes > 0)
    assert (holders(folder), runs_in(folder)) == ([], others)
    assert not [*folder.glob(".graphagent-*"), *folder.glob(".erasing")]


def test_two_at_once_would_undo_each_other_so_the_second_is_refused(folder, monkeypatch, cli):
    read, second = rewriting.lines_of, []

    def interrupted(path):
        second[:] = second or [cli("forget", folder, "--trace-id", "kept", "--yes")]
        return read(path)

    monkeypatch.setattr(rewriting, "lines_of", interrupted)
    check_forgets(folder)
    assert "is another command erasing runs there?" in second[0].stderr


@contextmanager
def ui_process(folder):
    """Gives a function that sends it spans, and its address."""
    argv = [sys.executable, "-m", "graphagent_cli", "ui", "--port", "0", folder]
    with (
        subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process,
        requests.Session() as session,
    ):
        session.trust_env = False
        try:
            url = process.stdout.readline().split()[-1]

            def send(spans):
                headers = {"Content-Type": "application/json"}
                session.post(f"{url}/v1/traces", spans, headers=headers).raise_for_status()

            yield send, lambda: session.post(f"{url}/api/runs", json={}).text
        finally:
            process.kill()


def in_trace_of(header, *spans, service="shop"):
    """Another system's spans. The parent "caller" is the step that the header names."""
    _, trace, span, _ = header.split("-")
    text = otlp(*spans).replace(TRACE, trace).replace(hex_id("caller"), span)
    return text.replace('"shop"', f'"{service}"')


@pytest.mark.real
def test_received_spans_go_while_the_page_is_served(tmp_path):
    with ui_process(tmp_path) as (send, listed):
        send(otlp(Span("job", None, 0, 9, {"user.id": "GONE"})))
        send(otlp(Span("GONE", "job", 1, 2)))
        # Two of our runs in one trace, each with another system's span inside.
        for user in "GONE", "kept":
            state = State(trace_id="ticket-7", tags={"user.id": user})
            with state.step("agent"):
                header = traceparent(state)
            send(to_otlp_json(state))
            send(in_trace_of(header, Span(user, "caller", 0, 1)))
        wait_until(lambda: listed().count("ticket-7") >= 2)

        check_forgets(tmp_path)

        send(otlp(Span("later", None, 0, 9)).replace(TRACE, "1" * 32))
        wait_until(lambda: "later" in listed() and listed().count("ticket-7") == 1)
    assert sorted(len(run.steps) for run in runs_in(tmp_path).values()) == [1, 2]
    assert holders(tmp_path) == []


@pytest.mark.real
@pytest.mark.parametrize("is_sent_too", [False, True])
@pytest.mark.parametrize("erased", ["agent", "service"])
def test_a_journals_run_that_called_a_service_which_sent_spans(tmp_path, erased, is_sent_too):
    with recording(tmp_path):
        turn("kept", "ticket-7")
        state = State(trace_id="ticket-7")
        with state.step("GONE" if erased == "agent" else "agent"):
            header = traceparent(state)
    with ui_process(tmp_path) as (send, _):
        spans = Span("GONE", "caller", 0, 9), Span("GONE too", "GONE", 1, 2)
        send(in_trace_of(header, *spans, service="billing"))
        if is_sent_too:
            send(to_otlp_json(state))
    first = next(run for run in load(tmp_path) if run.name == "GONE")
    check_forgets(tmp_path, "--run", first.id)
    assert len(runs_in(tmp_path)) == (1 if erased == "agent" else 2)
