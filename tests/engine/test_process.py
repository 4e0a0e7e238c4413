"""Signals and forks."""

import json
import signal
import sys
from types import SimpleNamespace

import pytest

from graphagent import State, subscribe
from recording import Recorder, events
from support import run_python


class TimeLimitError(Exception):
    pass


@pytest.fixture
def interrupt():
    def handler(*_):
        raise TimeLimitError

    previous = signal.signal(signal.SIGUSR1, handler)
    yield lambda *_: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.posix
@pytest.mark.parametrize("hook", ["on_start", "on_entry"])
def test_a_signals_exception_passes_through_a_hook_and_leaves_a_whole_record(hook, interrupt):
    state, recorder = State(), Recorder()
    interrupted = SimpleNamespace(**{hook: interrupt})
    with subscribe(interrupted), subscribe(recorder), pytest.raises(TimeLimitError):  # noqa: SIM117
        with state.step("a"):
            pass
    assert len(events(state)) == 1
    assert state.current_step is None
    recorder.assert_paired()


@pytest.mark.posix
@pytest.mark.parametrize("method", ["annotate", "capture"])
def test_a_signals_exception_passes_through_the_copying_of_a_value(method, interrupt):
    value = type("Slow", (), {"__str__": lambda self: interrupt()})()
    state = State()
    with pytest.raises(TimeLimitError), state.step("a"):
        getattr(state, method)(input=value)


@pytest.mark.posix
@pytest.mark.parametrize("slow", ["written value", "error"])
def test_a_signals_exception_as_a_step_ends_still_ends_its_run(slow, interrupt):
    value = type("Slow", (Exception,), {"__str__": lambda self: interrupt()})()
    state, recorder = State(content=True), Recorder()
    with subscribe(recorder), pytest.raises(TimeLimitError), state.step("a"):
        if slow == "error":
            raise value
        state["key"] = value
    assert (len(events(state)), state.snapshot()[1]) == (1, [])
    recorder.assert_paired()


@pytest.mark.posix
def test_an_exception_at_any_point_of_the_last_steps_end_leaves_no_run_open():
    """A signal handler can raise wherever a function is entered or a call returns."""

    def interrupt(frame, event, _):
        nonlocal countdown
        if event in ("call", "c_return") and (countdown := countdown - 1) == 0:
            raise TimeLimitError

    for place in range(1, 1000):
        state, countdown = State(), place
        with state.step("root"):
            stream = state.start_step("stream")
        try:
            sys.setprofile(interrupt)
            stream.end()
        except TimeLimitError:
            pass
        finally:
            sys.setprofile(None)
        stream.end()
        assert state.snapshot()[1] == [], place
        assert len(set(events(state))) == len(events(state))
        if countdown > 0:
            break
    assert place > 10


FORKING = """
import json, multiprocessing, os
from graphagent import State, subscribe

class Printer:
    def on_entry(self, state, entry):
        os.write(1, json.dumps(entry[2]).encode() + b"\\n")

def work(name):
    with state.step(name):
        pass

state, fork = State(), multiprocessing.get_context("fork")
with subscribe(Printer()), state.step("request"):
    child = fork.Process(target=work, args=["shard"])
    child.start()
    child.join()
    with fork.Pool(1) as pool:
        pool.apply(work, ["job"])
    if os.fork():
        os.wait()
        work("answer")
"""


@pytest.mark.posix
def test_a_childs_work_is_a_run_of_its_own_with_a_caller_only_where_that_is_true():
    done = run_python("-W", "ignore", "-c", FORKING)
    entries = [json.loads(line) for line in done.stdout.splitlines()]
    assert [entry["node"] for entry in entries] == ["shard", "job", "answer", "request"]
    shard, job, answer, request = entries
    assert len({shard["run"], job["run"], request["run"]}) == 3
    assert (shard["caller"]["run"], shard["caller"]["id"]) == (request["run"], 0)
    assert "caller" not in job
    assert (answer["id"], request["step_count"]) == (1, 2)
