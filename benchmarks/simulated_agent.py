"""A simulated research agent on the real engine, with faults that depend on the path and drift.

Two readers work in parallel. Each fetches a page and parses it; a `skim` straight after a `scrape`
garbles the page, though either step is harmless in other company. Then an agent loops over tools,
and `code` straight after `sql` garbles the notes too. Nothing fails at that point: garbled notes
make `review` ask for rewrites, and mostly reject the answer in the end. One of two models writes
the answer. Meanwhile the world drifts: `model_a` grows less reliable, and `search` slower.
"""

import asyncio
import random

from graphagent import END, Flow, Graph, Node, State
from graphagent_trace import runs_of

TICK = 0.01
AT_ONCE = 20
EXPRESSION = "plan >> (news & papers) >> agent ? write <3> review"


async def work(state, ticks):
    await asyncio.sleep(TICK * ticks * state["random"].lognormvariate(0, 0.25))


def chance(state, probability):
    return state["random"].random() < probability


def chooser(name, choose):
    async def fn(state):
        await work(state, 1)
        return choose(state["random"])

    return Node(name, fn, register=False)


def reader(name):
    def source(kind, ticks):
        async def fn(state):
            await work(state, ticks)
            state[f"{name}.source"] = kind
            return state["random"].choice(["skim", "read"])

        return Node(kind, fn, register=False)

    def parser(kind, ticks):
        async def fn(state):
            await work(state, ticks)
            if kind == "skim" and state[f"{name}.source"] == "scrape":
                state["garbled"] = state["garbled"] or chance(state, 0.7)

        return Node(kind, fn, register=False)

    pick = chooser("pick", lambda random: random.choice(["api", "api", "scrape"]))
    api, scrape, skim, read = (
        source("api", 2),
        source("scrape", 3),
        parser("skim", 1),
        parser("read", 3),
    )
    edges = [pick - "api" >> api, pick - "scrape" >> scrape]
    edges += [fetch - parse.name >> parse for fetch in (api, scrape) for parse in (skim, read)]
    return Graph(name, pick, edges, register=False)


def agent():
    def tool(kind):
        async def fn(state):
            await work(state, 2 + 2 * state["age"] if kind == "search" else 2)
            if chance(state, 0.1):
                raise ConnectionError(f"{kind} is busy")
            if kind == "code" and state["last_tool"] == "sql":
                state["garbled"] = state["garbled"] or chance(state, 0.7)
            state["last_tool"] = kind

        return Node(kind, fn, retries=1, register=False)

    tools = [tool(kind) for kind in ("search", "sql", "code")]
    decide = chooser("decide", lambda random: random.choice(["search", "sql", "code", "done"]))
    edges = [decide - tool.name >> tool >> decide for tool in tools]
    return Graph("agent", decide, [*edges, decide - "done" >> END], register=False)


def writer():
    def model(name, ticks, failure_rate):
        async def fn(state):
            await work(state, ticks)
            state["written"] = not chance(state, failure_rate(state["age"]))
            if not state["written"]:
                raise TimeoutError(f"{name} did not answer")

        return Node(name, fn, register=False)

    assign = chooser("assign", lambda random: random.choice(["a", "b"]))
    model_a = model("model_a", 4, lambda age: 0.05 + 0.6 * age)
    model_b = model("model_b", 8, lambda age: 0.15)
    return Graph(
        "write", assign, [assign - "a" >> model_a, assign - "b" >> model_b], register=False
    )


async def review(state):
    await work(state, 2)
    return state["written"] and chance(state, 0.1 if state["garbled"] else 0.9)


async def simulate(count, seed):
    """`count` runs, oldest first. The seed fixes the dice; the times are really measured."""
    nodes = [chooser("plan", lambda random: True), reader("news"), reader("papers"), agent()]
    flow = Flow([*nodes, writer(), Node("review", review, register=False)], name="research")
    slots = asyncio.Semaphore(AT_ONCE)

    async def one(number):
        data = {"age": number / count, "garbled": False, "last_tool": None}
        async with slots:
            state = State({**data, "random": random.Random(f"{seed}/{number}")})
            await flow.run(EXPRESSION, state)
        return runs_of(state)[0]

    return await asyncio.gather(*map(one, range(count)))
