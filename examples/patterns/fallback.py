"""Workflow with fallback: try the live service twice, then make do with the cache."""

import asyncio

from graphagent import Flow, Node, State


async def fetch_live(state):
    raise ConnectionError("a simulated outage")


async def read_cache(state):
    state["forecast"] = "Rain, as of an hour ago"
    return True


async def show(state):
    print(state["forecast"])
    return True


nodes = [
    Node("fetch_live", fetch_live, timeout=5, retries=1, backoff=0.01),
    Node("read_cache", read_cache),
    Node("show", show),
]


async def main():
    state = State()
    await Flow(nodes, name="forecast").run("(fetch_live | read_cache) ? show", state)
    return state


if __name__ == "__main__":
    asyncio.run(main())
