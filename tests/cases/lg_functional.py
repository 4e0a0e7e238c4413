"""The functional API: futures of @task, one of them done before it is read.

Names: the node's; `name#2` is its second start; `name[x]` is the Send whose "id" is x.
Options: `async`; `sync-durability`, `async-durability` or `exit-durability` add a checkpointer.
"""

import asyncio
import operator
import sys
import time
from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task

TICK = 0.05
ASYNC = "async" in sys.argv
DURABILITY = next((a.split("-")[0] for a in sys.argv if a.endswith("-durability")), None)
SAVER = InMemorySaver() if DURABILITY else None

EDGES = [
    ("plan", "a"),
    ("plan", "b"),
    ("plan", "c"),
    ("b", "d"),
    ("a", "e"),
    ("d", "e"),
    ("c", "f"),
    ("e", "f"),
]


class State(TypedDict):
    log: Annotated[list, operator.add]


def node(ticks=1, then=lambda state: {"log": [1]}):
    def plain(state):
        time.sleep(ticks * TICK)
        return then(state)

    async def awaited(state):
        await asyncio.sleep(ticks * TICK)
        return then(state)

    return awaited if ASYNC else plain


def run(app, value):
    config = {"configurable": {"thread_id": "1"}}
    if ASYNC:
        return asyncio.run(app.ainvoke(value, config, durability=DURABILITY))
    return app.invoke(value, config, durability=DURABILITY)


def make(name, ticks):
    function = node(ticks)
    function.__name__ = name
    return task(name=name)(function)


plan, a, b, c, d, e, f = (
    make(*t) for t in zip(["plan", *"abcdef"], [1, 1, 3, 4, 2, 1, 1], strict=True)
)


def plain(value):
    plan(0).result()
    fa, fb, fc = a(0), b(0), c(0)
    fb.result()
    d(0).result()
    fa.result()
    e(0).result()
    fc.result()
    return f(0).result()


async def awaited(value):
    await plan(0)
    fa, fb, fc = a(0), b(0), c(0)
    await fb
    await d(0)
    await fa
    await e(0)
    await fc
    return await f(0)


if __name__ == "__main__":
    run(entrypoint(checkpointer=SAVER)(awaited if ASYNC else plain), 1)
