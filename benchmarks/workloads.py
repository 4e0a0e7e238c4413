"""The same no-op workloads, built on GraphAgent and on each peer engine through its API.

Shapes, for a size n:
    chain    n nodes in a row                             n executions
    fanout   a source, n concurrent branches, a join      n + 2 executions
    map      the same, with one function over n items     n + 2 executions
    loop     two nodes taking turns for n rounds          2n executions
    graph    the same, with a node choosing the edge      2n executions

Only GraphAgent tells map from fanout and graph from loop; a peer builds the one it has.

Graphs are built once, outside ``run``; only per-run state is made inside it.
Peers are imported on first use. Nothing here opens a socket.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from itertools import pairwise
from typing import Any, TypedDict

import graphagent as ga

os.environ["BURR_TELEMETRY_ENABLED"] = "false"
os.environ["LANGSMITH_TRACING"] = "false"
os.environ["LANGCHAIN_TRACING_V2"] = "false"

Run = Callable[[], Awaitable[Any]]
Body = Callable[[str], Run]
"""Given a node's name, returns the async function that the node awaits."""


def noop(name: str) -> Run:
    async def body() -> bool:
        return True

    return body


def names_of(size: int) -> list[str]:
    return [f"n{i}" for i in range(size)]


# No engine: the floor.


def bare(shape: str, size: int, body: Body = noop) -> Run:
    if shape == "fanout":
        source, join = body("source"), body("join")
        branches = [body(name) for name in names_of(size)]

        async def fan_out() -> None:
            await source()
            await asyncio.gather(*[branch() for branch in branches])
            await join()

        return fan_out

    names = names_of(size) if shape == "chain" else ["a", "b"] * size
    steps = [body(name) for name in names]

    async def in_order() -> None:
        for step in steps:
            await step()

    return in_order


def graphagent(shape: str, size: int, body: Body = noop, observers: tuple = ()) -> Run:
    """The record is on. Each node wraps its body as PocketFlow's do, so both pay that await."""

    def step(name):
        work = body(name)

        async def call(state):
            await work()
            return True

        return ga.Node(name, call, register=False)

    def repeat(again, done):
        work = body("b")

        async def call(state):
            await work()
            state["round"] += 1
            return again if state["round"] < size else done

        return ga.Node("b", call, register=False)

    async def item(state, branch):
        await branch()

    data = {"round": 0}
    if shape == "chain":
        nodes, expr = map(step, names_of(size)), " >> ".join(names_of(size))
    elif shape == "fanout":
        nodes = map(step, ["source", *names_of(size), "join"])
        expr = f"source >> {' & '.join(names_of(size))} >> join"
    elif shape == "map":
        data = {"branches": [body(name) for name in names_of(size)]}
        # As many workers as items, since PocketFlow's batch has no limit either.
        each = ga.Map("each", item, over="branches", into="out", concurrency=size, register=False)
        nodes, expr = [step("source"), each, step("join")], "source >> each >> join"
    elif shape == "loop":
        nodes, expr = [step("a"), repeat(False, True)], f"a <{size}> b"
    else:
        a, b = step("a"), repeat("again", "done")
        edges = [a >> b - "again" >> a, b - "done" >> ga.END]
        nodes, expr = [ga.Graph("g", a, edges, max_steps=2 * size, register=False)], "g"
    flow = ga.Flow(nodes, observers=observers)
    return lambda: flow.run(expr, ga.State(data))


def pocketflow(shape: str, size: int, body: Body = noop) -> Run:
    """PocketFlow has no fork edge, so fan-out is one AsyncParallelBatchNode."""
    from pocketflow import AsyncFlow, AsyncNode, AsyncParallelBatchNode

    class Step(AsyncNode):
        def __init__(self, name):
            super().__init__()
            self.work = body(name)

        async def exec_async(self, _):
            await self.work()

    class Repeat(Step):
        async def post_async(self, shared, _prep, _result):
            shared["round"] += 1
            return "again" if shared["round"] < size else "done"

    if shape == "chain":
        steps = [Step(name) for name in names_of(size)]
    elif shape == "fanout":
        branches = [body(name) for name in names_of(size)]

        class Branches(AsyncParallelBatchNode):
            async def prep_async(self, _shared):
                return branches

            async def exec_async(self, branch):
                await branch()

        steps = [Step("source"), Branches(), Step("join")]
    else:
        steps = [Step("a"), Repeat("b")]
        steps[1].next(steps[0], "again")
        steps[1].next(AsyncNode(), "done")  # an exit with no node warns
    for before, after in pairwise(steps):
        before.next(after)
    flow = AsyncFlow(start=steps[0])
    return lambda: flow.run_async({"round": 0})


def langgraph(shape: str, size: int, body: Body = noop) -> Run:
    """No checkpointer. The router is async, which keeps it off the thread pool."""
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        round: int

    builder = StateGraph(State)

    def add(name, counts=False):
        work = body(name)

        async def node(state):
            await work()
            return {"round": state["round"] + 1} if counts else None

        builder.add_node(name, node)
        return name

    if shape == "chain":
        for before, after in pairwise([START, *map(add, names_of(size)), END]):
            builder.add_edge(before, after)
    elif shape == "fanout":
        builder.add_edge(START, add("source"))
        for name in names_of(size):
            builder.add_edge("source", add(name))
        builder.add_edge(names_of(size), add("join"))
        builder.add_edge("join", END)
    else:

        async def route(state):
            return "a" if state["round"] < size else END

        builder.add_edge(START, add("a"))
        builder.add_edge("a", add("b", counts=True))
        builder.add_conditional_edges("b", route, ["a", END])
    graph = builder.compile()
    config = {"recursion_limit": 2 * size + 10}
    return lambda: graph.ainvoke({"round": 0}, config)


def pydantic_graph(shape: str, size: int, body: Body = noop) -> Run:
    """The GraphBuilder API, with its Logfire hooks switched off."""
    from pydantic_graph import GraphBuilder, reduce_null

    g = GraphBuilder(name=shape, state_type=dict, auto_instrument=False)

    def step(name, counts=False):
        work = body(name)

        async def call(ctx):
            await work()
            if counts:
                ctx.state["round"] += 1
                return ctx.state["round"]
            return None

        return g.step(call, node_id=name)

    if shape == "chain":
        path = [g.start_node, *map(step, names_of(size)), g.end_node]
        for before, after in pairwise(path):
            g.add_edge(before, after)
    elif shape == "fanout":
        source, join = step("source"), step("join")
        branches = [step(name) for name in names_of(size)]
        barrier = g.join(reduce_null, initial=None)
        g.add(
            g.edge_from(g.start_node).to(source),
            g.edge_from(source).to(*branches),
            g.edge_from(*branches).to(barrier),
            g.edge_from(barrier).to(join),
            g.edge_from(join).to(g.end_node),
        )
    else:
        a, b = step("a"), step("b", counts=True)
        route = (
            g.decision()
            .branch(g.match(int, matches=lambda done: done < size).to(a))
            .branch(g.match(int).to(g.end_node))
        )
        g.add(
            g.edge_from(g.start_node).to(a),
            g.edge_from(a).to(b),
            g.edge_from(b).to(route),
        )
    graph = g.build()
    return lambda: graph.run(state={"round": 0})


def burr(shape: str, size: int, body: Body = noop, hooks: tuple = ()) -> Run:
    """A Burr Application holds one run's state, so each run builds a new one from
    the prebuilt graph. Fan-out is MapActions: one sub-application per branch."""
    from burr.core import ApplicationBuilder, Condition, GraphBuilder, State, action
    from burr.core.parallelism import MapActions, RunnableGraph

    def step(name, counts=False):
        work = body(name)
        keys = ["round"] if counts else []

        @action(reads=keys, writes=keys)
        async def call(state: State) -> State:
            await work()
            return state.update(round=state["round"] + 1) if counts else state

        return call

    if shape == "chain":
        actions = {name: step(name) for name in names_of(size)}
        edges = list(pairwise(actions))
    elif shape == "fanout":
        branches = [
            RunnableGraph(GraphBuilder().with_actions(**{n: step(n)}).build(), n, [n])
            for n in names_of(size)
        ]

        class Branches(MapActions):
            reads = writes = property(lambda self: [])

            def is_async(self):
                return True

            async def actions(self, state, context, inputs):
                for branch in branches:
                    yield branch

            async def states(self, state, context, inputs):
                yield state

            async def reduce(self, state, states):
                async for _ in states:
                    pass
                return state

        actions = {"source": step("source"), "map": Branches(), "join": step("join")}
        edges = list(pairwise(actions))
    else:

        @action(reads=[], writes=[])
        async def done(state: State) -> State:
            return state

        again = Condition.lmda(lambda state: state["round"] < size, ["round"])
        actions = {"a": step("a"), "b": step("b", counts=True), "done": done}
        edges = [("a", "b"), ("b", "a", again), ("b", "done")]
    graph = GraphBuilder().with_actions(**actions).with_transitions(*edges).build()
    first, last = next(iter(actions)), next(reversed(actions))

    async def run() -> None:
        builder = ApplicationBuilder().with_graph(graph).with_hooks(*hooks)
        app = await builder.with_entrypoint(first).with_state(round=0).abuild()
        await app.arun(halt_after=[last])

    return run


PEERS = {f.__name__: f for f in (bare, graphagent, pocketflow, burr, pydantic_graph, langgraph)}
