"""Tracing changes nothing in a PocketFlow program, and can be undone."""

import asyncio
import contextlib
import dataclasses
import itertools
import pickle
import sys
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphagent import State
from graphagent_trace import Run, load, runs_of, trace_pocketflow
from support import ROOT, run_python

pf = pytest.importorskip("pocketflow")

FLOWS = ["Flow", "BatchFlow", "AsyncFlow", "AsyncBatchFlow", "AsyncParallelBatchFlow"]
NODES = ["Node", "BatchNode", "AsyncNode", "AsyncBatchNode", "AsyncParallelBatchNode"]
ACTIONS = [None, "default", "on", "on", "typo"]


def programs(depth):
    node = st.tuples(
        st.sampled_from(NODES),
        st.sampled_from(ACTIONS),
        st.fixed_dictionaries(
            {"tries": st.integers(0, 3), "failures": st.integers(0, 2), "fallback": st.booleans()}
        ),
    )
    inner = node if depth == 0 else node | programs(depth - 1)
    return st.tuples(st.sampled_from(FLOWS), st.none(), st.lists(inner, min_size=1, max_size=3))


def build(program, calls, name="n", sync_only=False):
    """The PocketFlow node for a program. Each call of its methods is appended to `calls`."""
    kind, action, details = program
    if sync_only:
        kind = kind.replace("Async", "").replace("Parallel", "")
    is_async = "Async" in kind

    def prep(self, shared):
        return [{"item": 0}, {"item": 1}]

    def exec(self, prepared):
        if sum(call[:2] == (name, "exec") for call in calls) <= details["failures"]:
            raise ValueError(name)
        return prepared

    def exec_fallback(self, prepared, error):
        return repr(error)

    def post(self, shared, prepared, result):
        shared[name] = result
        return action

    def logged(method):
        def call(self, *args):
            own = {k: v for k, v in vars(self).items() if k not in ("successors", "start_node")}
            calls.append((name, method.__name__, type(self).__name__, repr(own), repr(args)))
            return method(self, *args)

        async def call_async(self, *args):
            await asyncio.sleep(0)
            return call(self, *args)

        return (f"{method.__name__}_async", call_async) if is_async else (method.__name__, call)

    base = (getattr(pf, kind),)
    if "Flow" not in kind:
        methods = [prep, exec, post, *[exec_fallback] * details["fallback"]]
        return type(name, base, dict(map(logged, methods)))(max_retries=details["tries"])
    nodes = [build(inner, calls, f"{name}{i}", not is_async) for i, inner in enumerate(details)]
    for node, following in itertools.pairwise(nodes):
        node - "on" >> following
        node >> following
    return type(name, base, dict([logged(prep)]))(nodes[0])


def behaviour(program):
    calls, shared = [], {}
    flow = build(program, calls)

    async def run():
        try:
            return await flow.run_async(shared) if "Async" in program[0] else flow.run(shared)
        except ValueError as error:
            return repr(error), repr(error.__context__)
        finally:
            while strays := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.gather(*strays, return_exceptions=True)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        outcome = asyncio.run(run())
    warned = [(str(w.message), w.filename, w.lineno) for w in caught if w.category is UserWarning]
    return outcome, shared, calls, warned


@given(programs(depth=2))
def test_random_programs_behave_the_same_and_their_edges_follow_the_wiring(program):
    untraced = behaviour(program)
    state = State(max_trace=100_000)
    with trace_pocketflow(state):
        assert behaviour(program) == untraced

    runs = runs_of(state)
    assert not any(run.partial for run in runs)
    steps = [step for run in runs for step in run.steps]
    _, _, calls, warned = untraced
    started = sorted(name for name, method, *_ in calls if method == "prep")
    assert sorted(step.node for step in steps if "." not in step.node) == started
    if not runs[0].failed:
        assert any("unwired_action" in step.attributes for step in steps) == bool(warned)
    first_run = runs[0].steps
    for step in first_run[1:]:
        if "." not in step.node:
            flow, place = step.node[:-1], int(step.node[-1])
            causes = [(first_run[i].node, first_run[i].parent) for i in step.after]
            assert causes == ([(f"{flow}{place - 1}", step.parent)] if place else [])


class Plain(pf.Node):
    def _run(self, shared):
        return super()._run(shared)


class Collector:
    def __init__(self):
        self.entries = []

    def on_entry(self, state, entry):
        self.entries.append(entry)


def definitions():
    classes = [Plain, *(cls for cls in vars(pf).values() if isinstance(cls, type))]
    return {cls: dict(vars(cls)) for cls in classes}


def test_stopping_restores_every_class_in_any_order():
    pf.Flow(Plain()).run({})  # copy.copy leaves a cache on the class
    before = definitions()
    first, second = trace_pocketflow(), trace_pocketflow()
    first.stop()
    first.stop()
    Plain().run({})
    assert len(second.state.trace) == 1
    second.stop()
    Plain().run({})
    assert len(runs_of(second.state)) == 1
    assert definitions() == before


def test_a_run_under_way_is_followed_to_its_end():
    before = vars(pf.Flow)["_run"]

    class Stop(pf.Node):
        def exec(self, prepared):
            tracing.stop()

    stop = Stop()
    stop >> Plain()
    tracing = trace_pocketflow()
    pf.Flow(stop).run({})
    assert [s.node for s in runs_of(tracing.state)[0].steps] == ["Flow(Stop)", "Stop", "Plain"]
    assert vars(pf.Flow)["_run"] is before


def test_another_tools_wrapper_survives():
    original, seen = vars(pf.BaseNode)["_run"], []
    with trace_pocketflow():
        ours = pf.BaseNode._run
        pf.BaseNode._run = lambda node, shared: seen.append(node) or ours(node, shared)
    try:
        pf.Node().run({})
        with trace_pocketflow() as tracing:
            pf.Node().run({})
    finally:
        pf.BaseNode._run = ours
        trace_pocketflow().stop()
    assert (len(seen), len(tracing.state.trace)) == (2, 1)
    assert vars(pf.BaseNode)["_run"] is original


def test_each_run_has_its_own_state_which_nodes_can_annotate():
    class Ask(pf.Node):
        def exec(self, prepared):
            tracing.state.annotate(input_tokens=12)

    collector = Collector()
    with trace_pocketflow(lambda: State(tags={"v": 2}), observers=[collector]) as tracing:
        Ask().run({})
        Ask().run({})
    with State().step("after the end"):
        pass
    first, second = Run.from_entries(collector.entries)
    assert first.trace_id != second.trace_id == tracing.state.trace_id
    assert (first.tags, first.root.attributes) == (
        {"v": 2},
        {"framework": "pocketflow", "input_tokens": 12},
    )


@pytest.mark.parametrize("new_state", [lambda: 1 / 0, dict])
def test_a_broken_state_function_does_not_break_the_program(new_state, caplog):
    with trace_pocketflow(new_state) as tracing:
        Plain().run({})
    assert "state function" in caplog.text
    assert runs_of(tracing.state)[0].name == "Plain"


@pytest.mark.parametrize("arguments", [{"state": {}}, {"observers": [Collector(), object()]}])
def test_bad_arguments_leave_nothing_on(arguments):
    before = definitions()
    with pytest.raises(TypeError, match="must"):
        trace_pocketflow(**arguments)
    assert definitions() == before


@pytest.mark.parametrize("error", [ValueError(), StopIteration(), KeyboardInterrupt()])
def test_the_very_same_exception_comes_out(error):
    class Raises(pf.Node):
        def exec(self, prepared):
            raise error

    with trace_pocketflow(), pytest.raises(type(error)) as caught:
        pf.Flow(Raises(max_retries=2)).run({})
    assert caught.value is error


@pytest.mark.filterwarnings("ignore:Node won't run")
def test_a_value_that_cannot_be_an_action_is_still_returned():
    class Lists(pf.Node):
        def post(self, shared, prepared, result):
            return shared

    node, shared = Lists(), ["unhashable"]
    node >> Plain()
    with trace_pocketflow():
        assert node.run(shared) is shared


def test_nothing_is_left_on_a_node():
    pickles = []
    for tracing in (contextlib.nullcontext, trace_pocketflow):
        node = pf.Node(max_retries=2)
        with tracing():
            node.run({})
            pickles.append(pickle.dumps(node))
    assert pickles[0] == pickles[1]


def test_without_pocketflow_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pocketflow", None)
    with pytest.raises(ImportError, match="pip install pocketflow"):
        trace_pocketflow()


def test_the_command_traces_the_unmodified_example(cli, tmp_path):
    app = ROOT / "examples/pocketflow_app.py"
    traced = cli("run", app)
    assert (traced.returncode, traced.stdout) == (0, run_python(app).stdout)
    (run,) = load(tmp_path / ".graphagent")
    assert [(s.node, s.result) for s in run.steps if s.parent == 0] == [
        ("Decide", "search"),
        ("Search", True),
        ("Read", True),
        ("Decide", "answer"),
        ("Answer", True),
    ]


@pytest.mark.parametrize("tries", [1, 2])
def test_an_exception_that_refuses_assignment_comes_out_as_itself(tries):
    @dataclasses.dataclass(frozen=True)
    class RefusedError(Exception):
        code: int

    class Ask(pf.Node):
        def exec(self, prepared):
            raise RefusedError(429)

    with trace_pocketflow() as tracing, pytest.raises(RefusedError):
        pf.Flow(Ask(max_retries=tries)).run({})
    (run,) = runs_of(tracing.state)
    assert {step.error["type"] for step in run.steps} == {"RefusedError"}
