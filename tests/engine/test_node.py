import asyncio
import functools
import re
import threading
import time

import pytest

from graphagent import Flow, Node, State, threaded
from recording import edges, events, forever, scripted, step, steps
from support import node


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fn": print}, TypeError, "must be an async callable"),
        ({"fn": None}, TypeError, "must be an async callable"),
        ({"name": ""}, ValueError, "name cannot be empty"),
        ({"timeout": 0}, ValueError, "timeout must be > 0"),
        ({"timeout": float("nan")}, ValueError, "timeout must be > 0"),
        ({"timeout": "1"}, TypeError, "timeout must be a number"),
        ({"retries": -1}, ValueError, "retries must be >= 0"),
        ({"retries": 1.5}, TypeError, "retries must be an integer"),
        ({"backoff": -1}, ValueError, "backoff must be >= 0"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        Node(**{"name": "a", "fn": forever, **options})


async def test_any_async_callable_will_do():
    class Callable:
        async def __call__(self, state, value=True):
            return value

    for fn in (Callable(), Callable().__call__, functools.partial(Callable(), value=1)):
        assert await Node("a", fn, register=False).execute(State()) is True


async def test_the_entry_of_a_step(monkeypatch):
    state = State(trace_id="t", tags={"v": 1})
    monkeypatch.setattr(time, "time_ns", lambda: 10**18)
    before_ns = time.perf_counter_ns()
    await Flow([node("a", "truthy")], name="f").run("a", state)
    (ended, event, metadata), (_, _, root) = state.trace
    start_ns, duration = metadata.pop("start_ns"), metadata.pop("duration")
    assert 1e9 <= start_ns / 1e9 <= ended <= (10**18 + time.perf_counter_ns() - before_ns) / 1e9
    assert start_ns / 1e9 + duration == pytest.approx(ended, abs=1e-6)
    assert event == "a:OK"
    assert metadata == {
        **{"kind": "node", "node": "a", "status": "OK", "result": True, "run": root["run"]},
        **{"id": 1, "parent": 0, "after": (), "via": None, "attempt": 1},
    }
    expected = {"kind": "flow", "node": "f", "id": 0, "parent": None, "expr": "a"}
    assert root.items() >= {**expected, "trace_id": "t", "tags": {"v": 1}, "step_count": 2}.items()


@pytest.mark.parametrize(("retry_on_false", "attempts"), [(False, 1), (True, 3)])
async def test_falsy_is_ok_and_retried_only_on_request(retry_on_false, attempts):
    state = State()
    assert await node("a", None, retries=2, retry_on_false=retry_on_false).execute(state) is False
    assert [(m["status"], m["result"]) for m in steps(state)[1:]] == [("OK", False)] * attempts


async def test_a_retry_comes_after_the_failed_attempt(caplog):
    state = State()
    flow = Flow([scripted("a", KeyError("k"), True, retries=5), node("b")])
    assert await flow.run("a >> b", state)
    assert events(state) == ["a:ERR", "a:OK", "b:OK", "flow:OK"]
    assert [(m["attempt"], m["after"]) for m in steps(state)[1:]] == [(1, ()), (2, (1,)), (1, (2,))]
    assert edges(state) == [("a", "retry", "a"), ("a", "next", "b")]
    assert not caplog.records


async def test_the_last_failure_gives_false_and_one_log_line(caplog):
    state = State()
    assert await node("a", TimeoutError("own\nline"), retries=1, timeout=60).execute(state) is False
    assert events(state) == ["a:ERR", "a:ERR", "a:OK"]
    error = state.trace[0][2]["error"]
    assert (error["type"], error["message"]) == ("TimeoutError", "own\nline")
    assert "raise value" in error["stack"]
    (record,) = caplog.records
    assert (record.levelname, "\n" in record.getMessage()) == ("WARNING", False)
    assert re.search(rf"{state.trace_id}.* at .*support\.py:\d+$", record.getMessage())


async def test_raise_errors_raises_the_exception_itself():
    state, error = State(), ValueError("boom")
    with pytest.raises(ValueError) as caught:
        await Flow([node("a", error, raise_errors=True), node("b")]).run("a >> b", state)
    assert caught.value is error
    assert events(state) == ["a:ERR", "flow:ERR"]


async def test_an_unprintable_or_huge_error_is_recorded():
    class Odd(Exception):
        def __str__(self):
            raise RuntimeError

    state = State()
    await Flow([node("a", Odd()), node("b", OSError("\ud800" * 10**6))]).run("a >> b", state)
    assert step(state, "a")["error"]["message"] == "<unprintable Odd>"
    error = step(state, "b")["error"]
    assert len(error["message"].encode()) <= 4096
    assert "raise value" in error["stack"]


async def swallow(state):
    try:
        await forever()
    except asyncio.CancelledError:
        return True


async def convert(state):
    try:
        await forever()
    finally:
        raise OSError("clean-up failed")


async def block(state):
    time.sleep(0.02)
    return True


@pytest.mark.parametrize("fn", [forever, swallow, convert, block])
async def test_passing_the_timeout_is_a_timeout_however_it_ends(fn):
    state = State()
    assert await Node("a", fn, 0.01, retries=1, register=False).execute(state) is False
    assert events(state) == ["a:TIMEOUT", "a:TIMEOUT", "a:OK"]
    assert asyncio.current_task().cancelling() == 0
    with pytest.raises(TimeoutError, match=r"'a' timed out after 0\.01 s"):
        await Node("a", fn, 0.01, raise_errors=True, register=False).execute(state)


@pytest.mark.parametrize("timeout", [None, 60])
async def test_failing_clean_up_does_not_hide_a_cancellation(timeout):
    state = State()
    task = asyncio.create_task(Node("a", convert, timeout, 3, register=False).execute(state))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert events(state) == ["a:ERR", "a:CANCELLED"]


@pytest.mark.real
@pytest.mark.parametrize("timeout", [None, 60])
async def test_an_anyio_scope_knows_its_cancellation_after_failing_clean_up(timeout):
    import anyio

    state = State()
    with anyio.CancelScope() as scope:
        asyncio.get_running_loop().call_soon(scope.cancel)
        await Node("a", convert, timeout, 3, register=False).execute(state)
    assert scope.cancelled_caught
    assert events(state) == ["a:ERR", "a:CANCELLED"]


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit, asyncio.CancelledError])
async def test_an_interruption_is_never_retried(interrupt):
    state = State()
    with pytest.raises(interrupt):
        await node("a", interrupt(), retries=3).execute(state)
    assert events(state) == ["a:CANCELLED", "a:CANCELLED"]


async def test_backoff_doubles_with_jitter_up_to_a_cap(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    await node("a", False, retries=1100, retry_on_false=True, backoff=1).execute(State())
    assert all(2**n <= wait < 1.25 * 2**n for n, wait in enumerate(waits[:5]))
    assert waits[:5] != [1, 2, 4, 8, 16]
    assert waits[5:] == [30] * 1095


async def test_threaded_work_runs_inside_its_step():
    def work(state):
        state.annotate(main=threading.current_thread() is threading.main_thread())
        with state.step("inner"):
            return True

    state = State()
    assert await Flow([Node("a", threaded(work), register=False)]).run("a", state)
    assert step(state, "a")["attributes"] == {"main": False}
    assert step(state, "inner")["parent"] == step(state, "a")["id"]


async def test_a_thread_that_outlasts_its_node_leaves_the_run_whole():
    opened, release = threading.Event(), threading.Event()

    def work(state):
        with state.step("inner"):
            opened.set()
            release.wait()
            state.annotate(late=True)
        state.log("late")

    async def start_then_fail(state):
        state["thread"] = asyncio.ensure_future(threaded(work)(state))
        await asyncio.to_thread(opened.wait)
        raise ValueError

    state = State()
    await Flow([Node("a", start_then_fail, register=False)]).run("a", state)
    release.set()
    await state["thread"]
    assert events(state) == ["inner:CANCELLED", "a:ERR", "flow:OK", "late"]
    assert "attributes" not in step(state, "inner")
    assert state.trace[-1][2]["run"] is None


async def test_threaded_survives_stop_iteration_and_refuses_async():
    state = State()
    await Node("a", threaded(lambda state: next(iter(()))), register=False).execute(state)
    assert state.trace[0][2]["error"]["type"] == "RuntimeError"
    with pytest.raises(TypeError, match="blocking function"):
        threaded(forever)


@pytest.mark.parametrize(("fn", "shown"), [(forever, "in forever"), (convert, "clean-up failed")])
async def test_a_timeouts_stack_shows_where_the_node_was(fn, shown):
    state = State()
    await Node("a", fn, 0.01, register=False).execute(state)
    assert shown in state.trace[0][2]["error"]["stack"]


async def test_a_lambda_around_async_work_cannot_skip_it_silently():
    skipped = Node("a", threaded(lambda state: forever()), raise_errors=True, register=False)
    with pytest.raises(TypeError, match="returned a coroutine"):
        await skipped.execute(State())


async def test_a_long_stack_is_never_cut_into_the_start_of_a_secret():
    error = None
    for _ in range(3):
        cause, error = error, ValueError(" ".join(["sk-" + "SECRET" * 12] * 50))
        error.__cause__ = cause
    state = State()
    await node("a", error).execute(state)
    stack = state.trace[0][2]["error"]["stack"]
    assert stack.startswith("…[cut]")
    assert len(stack) <= 8192
    assert "SECRET" not in re.sub(r"sk-\w+", "", stack)
