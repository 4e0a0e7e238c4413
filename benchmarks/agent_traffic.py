"""Simulated agent runs on the real engine, for measuring what is stored and sent.

A run plans, then drafts and reviews for some rounds, with two look-ups at once in each. Model
calls have usage attributes, and 2% of the look-ups fail with a stack and are retried.
"""

import asyncio
import logging
import random

from graphagent import Flow, Node, State

STEPS_PER_FLUSH = 2000


def simulate(destination, steps, rounds=4):
    """Send at least ``steps`` steps, waiting for the destination so that none is dropped."""
    chance = random.Random(0)

    async def think(state):
        tokens = chance.randrange(200, 8000), chance.randrange(10, 900)
        cost = round(tokens[0] * 3e-6 + tokens[1] * 15e-6, 6)
        state.annotate(
            model="simulated-large", input_tokens=tokens[0], output_tokens=tokens[1], cost_usd=cost
        )
        return True

    async def look_up(state):
        if chance.random() < 0.02:
            raise ConnectionError("the index did not answer")
        return True

    async def review(state):
        await think(state)
        state["round"] += 1
        return state["round"] >= rounds

    functions = {"plan": think, "search": look_up, "recall": look_up, "draft": think}
    nodes = [Node(name, fn, retries=2) for name, fn in (functions | {"review": review}).items()]
    flow = Flow(nodes, name="assistant", observers=[destination])
    expr = f"plan >> (((search & recall) >> draft) <{rounds}> review)" if rounds else "plan"

    async def traffic():
        made = 0
        while made < steps:
            until = min(steps, made + STEPS_PER_FLUSH)
            while made < until:
                state = State({"round": 0}, tags={"version": "1.4.2", "tenant": "acme"})
                await flow.run(expr, state)
                made += len(state.trace)
            if not destination.flush(timeout=120):
                raise RuntimeError(f"steps were lost: {destination.stats}")
        return made

    logging.getLogger("graphagent").setLevel(logging.ERROR)
    return asyncio.run(traffic())


def folder_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
