"""Map-reduce: summarise every review, a few at a time, and then combine the summaries."""

import asyncio

from scripted import scripted

from graphagent import Flow, Map, Node, State

REVIEWS = [
    "The battery lasted all week.",
    "I can't read the screen in sunlight.",
    "I charged it once and forgot where the cable was.",
]


def build_flow(model):
    async def summarise(state, review):
        return await model(state, f"Summarise in two words: {review}")

    async def combine(state):
        state["verdict"] = await model(state, f"Give one verdict: {', '.join(state['summaries'])}")
        return True

    nodes = [
        Map("summarise", summarise, over="reviews", into="summaries", concurrency=4, retries=2),
        Node("combine", combine),
    ]
    return Flow(nodes, name="reviews")


STAND_IN = scripted(
    {
        "good battery, dim screen, good battery": "A good battery behind a dim screen.",
        "all week": "good battery",
        "sunlight": "dim screen",
        "charged it once": "good battery",
    }
)


async def main(model=STAND_IN):
    state = State({"reviews": REVIEWS})
    if await build_flow(model).run("summarise ? combine", state):
        print(state["verdict"])
    return state


if __name__ == "__main__":
    asyncio.run(main())
