"""A graph's run as a step, from LangGraph's own loop. `trace_graphs` lists all that is wrapped."""

import asyncio
import inspect
from collections.abc import Callable
from importlib import import_module
from types import FunctionType, SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

from graphagent._adapting import RunningStep, current_step

from ...support.calls import Call, Inside, Recorder
from ...support.setup import Setup
from ...support.steps import Interrupts, begin_outermost, tag_context, tag_session
from .causes import Causes
from .nodes import EntryTask, TaskSteps
from .signals import SteeredCall

START = "__start__"
_GIVEN_THE_STATE = "__pregel_pull"  # where a `Send` has a value of its own
_LIBRARYS_OWN = ("ls_", "lc_", "langgraph_", "checkpoint_", "langsmith:", "seq:", "graph:", "map:")
_SLOT = "_graphagent_run"  # where a loop keeps its GraphRun


def trace_graphs(setup: Setup) -> None:
    loops = import_module("langgraph.pregel._loop")
    base, sync, concurrent = loops.PregelLoop, loops.SyncPregelLoop, loops.AsyncPregelLoop
    graphs = Graphs(setup)
    graphs.learn_graphs(import_module("langgraph.pregel").Pregel)
    graphs.wrap_runs(sync, concurrent)
    graphs.follow(base, "tick", GraphRun.begin_round)
    graphs.follow(base, "accept_push", GraphRun.add_call)
    graphs.follow(sync, "match_cached_writes", GraphRun.add_cache_hits)
    graphs.follow(concurrent, "amatch_cached_writes", GraphRun.add_cache_hits)
    graphs.wrap_saving(base, "after_tick", before=GraphRun.end_round)
    graphs.wrap_saving(base, "put_writes")
    _show_task_futures(graphs, import_module("langgraph.pregel._runner"))
    # Error handlers and time-outs for nodes came with later versions.
    if hasattr(sync, "schedule_error_handler"):
        graphs.follow(sync, "schedule_error_handler", GraphRun.add_error_handler)
        graphs.follow(concurrent, "aschedule_error_handler", GraphRun.add_error_handler)
    if hasattr(retries := import_module("langgraph.pregel._retry"), "_arun_with_timeout"):
        _report_timeouts(graphs, retries)
    setup.ignore_spans(
        "openinference.instrumentation.langchain",
        "opentelemetry.instrumentation.langchain",
        "opentelemetry.instrumentation.genai.langchain",
    )


class Graphs(Recorder):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "LangGraph")
        self.interrupts = Interrupts()
        self.by_nodes: WeakValueDictionary[int, Any] = WeakValueDictionary()
        # The tasks whose node is itself a compiled graph, by their checkpoint namespace.
        self.subgraph_tasks: WeakValueDictionary[str, TaskSteps] = WeakValueDictionary()

    def learn_graphs(self, pregel: Any) -> None:
        """A loop is given its graph's nodes but not the graph, which has the name."""
        original = pregel._defaults

        def defaults(graph: Any, *args: Any, **kwargs: Any) -> Any:
            with self:
                self.by_nodes[id(graph.nodes)] = graph
            return original(graph, *args, **kwargs)

        self.replace(pregel, "_defaults", defaults)

    def wrap_runs(self, sync: Any, concurrent: Any) -> None:
        """The loop's `with` block spans a run, even a stream that is abandoned."""
        enter, leave = sync.__enter__, sync.__exit__
        aenter, aleave = concurrent.__aenter__, concurrent.__aexit__

        def entered(loop: Any) -> Any:
            with _Entering(self, loop):
                return enter(loop)

        async def aentered(loop: Any) -> Any:
            with _Entering(self, loop):
                return await aenter(loop)

        def left(loop: Any, kind: Any, error: Any, traceback: Any) -> Any:
            with _Leaving(self, loop, error):
                return leave(loop, kind, error, traceback)

        async def aleft(loop: Any, kind: Any, error: Any, traceback: Any) -> Any:
            with _Leaving(self, loop, error):
                return await aleave(loop, kind, error, traceback)

        self.replace(sync, "__enter__", entered)
        self.replace(sync, "__exit__", left)
        self.replace(concurrent, "__aenter__", aentered)
        self.replace(concurrent, "__aexit__", aleft)

    def follow(self, owner: Any, name: str, then: Callable[..., None]) -> None:
        """Calls `then(run, result, *args)` whenever the loop's method gives something."""
        original = getattr(owner, name)

        def tell(loop: Any, result: Any, args: Any) -> Any:
            if result and (run := getattr(loop, _SLOT, None)):
                with self:
                    then(run, result, *args)
            return result

        def plain(loop: Any, *args: Any, **kwargs: Any) -> Any:
            return tell(loop, original(loop, *args, **kwargs), args)

        async def awaited(loop: Any, *args: Any, **kwargs: Any) -> Any:
            return tell(loop, await original(loop, *args, **kwargs), args)

        self.replace(owner, name, awaited if inspect.iscoroutinefunction(original) else plain)

    def wrap_saving(self, owner: Any, name: str, before: Callable[..., None] | None = None) -> None:
        """Puts what a checkpointer does, such as its database's spans, in the graph's step."""
        original = getattr(owner, name)

        def saving(loop: Any, *args: Any, **kwargs: Any) -> Any:
            run = getattr(loop, _SLOT, None)
            if run and before:
                with self:
                    before(run)
            if not run or loop.checkpointer is None:
                return original(loop, *args, **kwargs)
            with Inside(run.step):
                return original(loop, *args, **kwargs)

        self.replace(owner, name, saving)


class _Entering(Inside):
    def __init__(self, graphs: Graphs, loop: Any) -> None:
        self._graphs = graphs
        self._run = graphs.begin(GraphRun, (graphs, loop), {})
        setattr(loop, _SLOT, self._run)
        super().__init__(self._run.step if self._run else None)

    def __exit__(self, *failure: Any) -> None:
        super().__exit__()
        if self._run and failure[1] is not None:
            self._graphs.end(self._run, error=failure[1])


class _Leaving(Inside):
    def __init__(self, graphs: Graphs, loop: Any, error: BaseException | None) -> None:
        self._graphs, self._loop, self._error = graphs, loop, error
        self._run: GraphRun | None = getattr(loop, _SLOT, None)
        super().__init__(self._run.step if self._run else None)

    def __exit__(self, *failure: Any) -> None:
        super().__exit__()
        if self._run:
            setattr(self._loop, _SLOT, None)  # the two refer to each other
            self._graphs.end(self._run, error=failure[1] or self._error)


class GraphRun(SteeredCall):
    """One `invoke` or `stream` of a graph."""

    def __init__(self, graphs: Graphs, loop: Any) -> None:
        self._graphs, self._loop = graphs, loop
        self._causes = Causes()
        graph = graphs.by_nodes[id(loop.nodes)]
        options = loop.config["configurable"]
        name = loop.config.get("run_name") or graph.get_name()
        thread = options.get("thread_id")
        has_thread = thread is not None and loop.checkpointer and not loop.is_nested
        self._thread = (graph.get_name(), str(thread)) if has_thread else None

        # A graph that was added as a node has that node's step, and needs no second one.
        task = graphs.subgraph_tasks.get(options.get("checkpoint_ns", ""))
        self._has_own_step = not (task and task.subgraph is graph and task.step is current_step())
        if task and task.step and not self._has_own_step:
            self.step = task.step
            return
        caller = self._interrupt_resumed(options.get("checkpoint_id"))
        self.step = begin_outermost(graphs.setup, "langgraph", name, caller=caller, is_agent=True)
        if not loop.is_nested:
            _tag_with_config(self.step, loop.config)
        tag_session(self.step, thread)
        if self.step.wants_content:
            self.step.capture_if_asked(input=loop.input)

    def _interrupt_resumed(self, checkpoint_id: str | None) -> Any:
        if self._thread is None:
            return None
        interrupts, input = self._graphs.interrupts, self._loop.input
        latest = interrupts.take(self._thread)
        if input is not None and not isinstance(input, import_module("langgraph.types").Command):
            return None
        return interrupts.find((self._thread, checkpoint_id)) if checkpoint_id else latest

    def begin_round(self, _: object) -> None:
        loop = self._loop
        nodes = [task for task in loop.tasks.values() if not _handles_error(task)]
        causes = self._causes.take(nodes, loop.channels)
        for task in loop.tasks.values():
            if task.name == START:
                _stand_in(task, EntryTask(task, self.step))
            elif not task.writes:  # or else it ran before an interrupt, in an earlier run
                self._add_node(task, causes.get(task.id, ()), "route")

    def _add_node(self, task: Any, after: tuple[int, ...], via: str) -> None:
        runnable = self._loop.nodes[task.name].bound
        subgraph = runnable if hasattr(runnable, "trigger_to_nodes") else None
        steps = TaskSteps(
            self._graphs,
            task,
            self.step,
            after=after,
            via=via,
            round=self._loop.step,
            subgraph=subgraph,
            reader=runnable if task.path[0] == _GIVEN_THE_STATE else None,
        )
        _stand_in(task, steps)
        if subgraph is not None:
            self._graphs.subgraph_tasks[task.config["configurable"]["checkpoint_ns"]] = steps

    def add_call(self, task: Any, caller: Any, *_: object) -> None:
        """A `@task`. Plain code orders these, so their causes are left to the runtime."""
        _stand_in(task, TaskSteps(self._graphs, task, _step_of(caller) or self.step, after=None))

    def add_error_handler(self, task: Any, failed: Any, *_: object) -> None:
        cause = _step_of(failed)
        self._add_node(task, (cause.id,) if cause else (), "failure")

    def add_cache_hits(self, tasks: list[Any]) -> None:
        for task in tasks:
            if isinstance(task.proc, TaskSteps):
                attempt = task.proc.begin(task.input)
                attempt.step.annotate({"cached": True})
                attempt.returned(None)

    def end_round(self) -> None:
        for task in self._loop.tasks.values():
            if step := _step_of(task):
                self._causes.note(step.id, task.writes, self._loop.trigger_to_nodes)

    def raised(self, error: BaseException) -> None:
        if self._has_own_step:
            super().raised(error)

    def returned(self, value: Any) -> None:
        loop = self._loop
        if not self._has_own_step:
            return
        # LangGraph raises these two only once its loop has ended.
        if loop.status == "out_of_steps":
            limit = f"Recursion limit of {loop.config['recursion_limit']} reached"
            self.step.finish(error=import_module("langgraph.errors").GraphRecursionError(limit))
        elif loop.status == "draining":
            self.interrupted()
        else:
            if self.step.wants_content:
                self.step.capture_if_asked(output=value or loop.output)
            self.step.finish()

    def interrupted(self) -> None:
        if self._thread is not None:
            # The last is the innermost, where a `@task` and its caller were both interrupted.
            stand_ins = (task.proc for task in reversed(getattr(self._loop, "tasks", {}).values()))
            asking = (s.step for s in stand_ins if isinstance(s, TaskSteps) and s.was_interrupted)
            step = next(asking, None) or self.step
            self._graphs.interrupts.note(self._thread, step)
            self._graphs.interrupts.note((self._thread, self._loop.checkpoint["id"]), step)
        super().interrupted()


def _tag_with_config(step: RunningStep, config: Any) -> None:
    """LangChain adds entries of its own, and copies the settings, which may be content."""
    settings = config["configurable"]
    metadata = {
        key: value
        for key, value in (config.get("metadata") or {}).items()
        if key not in settings and not key.startswith(_LIBRARYS_OWN)
    }
    tags = [tag for tag in config.get("tags") or () if not tag.startswith(_LIBRARYS_OWN)]
    if metadata or tags or "user_id" in settings:
        tag_context(step, {"user_id": settings.get("user_id"), **metadata}, tags)


def _stand_in(task: Any, runnable: object) -> None:
    object.__setattr__(task, "proc", runnable)  # a task is frozen, and is made anew for each start


def _step_of(task: Any) -> RunningStep | None:
    return task.proc.step if isinstance(task.proc, TaskSteps) else None


def _handles_error(task: Any) -> bool:
    return "node_error_handler" in task.path[2:]


def _report_timeouts(graphs: Graphs, retries: Any) -> None:
    """A node that runs out of time is cancelled, and only this function knows why."""
    original = retries._arun_with_timeout
    timeout_error = import_module("langgraph.errors").NodeTimeoutError

    async def run(task: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return await original(task, *args, **kwargs)
        except timeout_error as error:
            if step := _step_of(task):
                Call(step).timed_out(error)
            raise

    graphs.replace(retries, "_arun_with_timeout", run)


def _show_task_futures(graphs: Graphs, runner: Any) -> None:
    """An async `@task` gives an `asyncio.Future()`, and the runtime sees only a loop's futures.

    Chaining one to the other would cost a turn of the loop, and so change the order of tasks. So
    the same function runs, with another `Future` in its view of asyncio.
    """
    original = runner._acall
    view = SimpleNamespace(**vars(asyncio) | {"Future": lambda loop: loop.create_future()})
    same = FunctionType(original.__code__, vars(runner) | {"asyncio": view})
    same.__defaults__, same.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    graphs.replace(runner, "_acall", same)
