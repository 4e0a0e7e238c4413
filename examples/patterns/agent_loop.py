"""Agent loop with tools: the model picks the next tool until it can answer."""

import asyncio
import math

from scripted import scripted

from graphagent import END, Graph, Node, State

FACTS = {"lunar orbit": "27 days"}
PROMPT = "Reply 'look_up: TOPIC', 'multiply: NUMBERS' or 'answer: TEXT'.\n{notes}"


async def look_up(state):
    topic = state["argument"]
    state["notes"] += f"\n{topic}: {FACTS.get(topic, 'unknown')}"


async def multiply(state):
    product = math.prod(map(float, state["argument"].split()))
    state["notes"] += f"\nproduct: {product:g}"


def build_agent(model):
    async def choose(state):
        reply = await model(state, PROMPT.format(notes=state["notes"]))
        action, state["argument"] = reply.split(": ", 1)  # a malformed reply raises, and is retried
        return action

    decide = Node("decide", choose, retries=2)
    edges = [
        decide - "look_up" >> Node("look_up", look_up) >> decide,
        decide - "multiply" >> Node("multiply", multiply) >> decide,
        decide - "answer" >> END,
    ]
    return Graph("agent", start=decide, edges=edges, max_steps=12)


STAND_IN = scripted(
    {
        "product: 81": "answer: 81 days",
        "27 days": "multiply: 27 3",
        "lunar orbits": "look_up: lunar orbit",
    }
)


async def main(model=STAND_IN):
    state = State({"notes": "How long do three lunar orbits take?"})
    if await build_agent(model).execute(state):
        print(state["argument"])
    return state


if __name__ == "__main__":
    asyncio.run(main())
