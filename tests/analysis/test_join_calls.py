import pytest
from msgspec.structs import replace

from graphagent_trace import Log, critical_path, failure_origin, join_calls, otel_trace_id, what_if
from graphagent_trace._schema.ids import span_id
from simulated_runs import MS, error
from waiting_runs import program, span, wait

SECOND = 1000 * MS


def moved(run, shift_ns, **fields):
    def later(part):
        return replace(part, start_ns=part.start_ns + shift_ns, end_ns=part.end_ns + shift_ns)

    steps = [
        replace(later(step), waits=step.waits and tuple(map(later, step.waits)), **fields)
        for step in run.steps
    ]
    return replace(run, steps=tuple(steps))


def client(watched=True, **call):
    steps = span(1, "ask", 10, 210, **call), span(2, "cache", 10, 60)
    waits = [wait(1, 10, 210), wait(2, 10, 210)]
    return moved(program(220, waits, *steps, watched=watched), 10 * SECOND, service="app")


def server(skew_ns=0, *, end=190, watched=True, by_span=False, **rank):
    steps = span(1, "search", 0, 150), span(2, "rank", 150, 190, after=(1,), **rank)
    run = program(end, [wait(1, 0, 150), wait(2, 150, 190)], *steps, watched=watched)
    caller = client()
    return replace(
        moved(run, 10 * SECOND + 15 * MS + skew_ns, service="index"),
        id="5" * 16,
        caller=None if by_span else {"trace_id": caller.trace_id, "run": caller.id, "id": 1},
        traceparent=f"00-{otel_trace_id(caller.trace_id)}-{span_id(caller.id, 1):016x}-01",
    )


@pytest.mark.parametrize("skew_ns", [0, 2 * SECOND, -2 * SECOND])
@pytest.mark.parametrize("by_span", [False, True])
@pytest.mark.parametrize("watched", [False, True])
def test_the_critical_path_runs_through_the_service(skew_ns, by_span, watched):
    [run] = join_calls([server(skew_ns, by_span=by_span, watched=watched), client(watched)])
    assert [(step.id, step.node, step.parent) for step in run.steps[1:]] == [
        *[(1, "ask", 0), (2, "cache", 0)],
        *[(3, "main", 1), (4, "search", 3), (5, "rank", 3)],
    ]
    assert {"search", "rank"} <= {part.step.node for part in critical_path(run)}
    assert what_if(run, {"index:search": 0.5}).after.mean == pytest.approx(0.145)
    assert ["clock of index seems 2 s" in note for note in run.notes] == [True] * bool(skew_ns)


def test_work_after_the_answer_leaves_the_service_on_the_path():
    [run] = join_calls([client(), server(end=900)])
    assert what_if(run, {"search": 0.5}).after.mean == pytest.approx(0.145)


def test_logs_and_failures_are_found_in_the_service():
    called = server(2 * SECOND, **error("no index"))
    root = replace(called.root, **error("no index"))
    log = Log(called.root.start_ns, "looking", 1)
    called = replace(called, steps=(root, *called.steps[1:]), logs=(log,))
    caller = client(**error("500"))
    caller = replace(caller, steps=(replace(caller.root, **error("500")), *caller.steps[1:]))
    [run] = join_calls([caller, called])
    assert failure_origin(run).node == "rank"
    assert (run.logs[0].parent, run.logs[0].time_ns) == (4, run.steps[3].start_ns)


def test_a_run_that_was_not_inside_its_caller_stays_apart():
    later = replace(moved(server(SECOND), 0, service="app"), traceparent=None)
    assert join_calls([client(), later]) == [client(), later]
    assert len(join_calls([client(result="interrupt"), server()])) == 2
    assert join_calls([server()]) == [server()]


def test_runs_that_call_each_other_are_kept():
    caller = replace(client(), caller={"trace_id": "trace", "run": server().id, "id": 1})
    [run] = join_calls([caller, server()])
    assert len(run.steps) == 6
