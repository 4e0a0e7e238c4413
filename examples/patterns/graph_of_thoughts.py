"""Graph of thoughts: the model plans thoughts that build on each other, in any shape.

Each thought starts as soon as those that it needs have ended, and names them in ``after``.
"""

import asyncio
import json
from graphlib import TopologicalSorter

from scripted import scripted

from graphagent import Flow, Node, State

PLAN = "As JSON, map each thought to the thoughts that it needs. Name the last one 'verdict'."


def build_flow(model):
    async def plan(state):
        needs = json.loads(await model(state, f"{state['problem']}\n{PLAN}"))
        order = TopologicalSorter(needs).static_order()  # a circular plan raises, and is retried
        state["plan"] = {name: needs.get(name, []) for name in order}
        return "verdict" in needs

    async def thought(state, name, needed):
        earlier = [await task for task in needed]
        with state.step(name, after=[step_id for step_id, _ in earlier]) as step:
            known = " ".join(text for _, text in earlier)
            return step.id, await model(state, f"{state['problem']} {known}\nWork out: {name}")

    async def think(state):
        tasks = {}
        async with asyncio.TaskGroup() as group:
            for name, needs in state["plan"].items():
                tasks[name] = group.create_task(thought(state, name, [tasks[n] for n in needs]))
        _, state["verdict"] = tasks["verdict"].result()
        return True

    nodes = [Node("plan", plan, retries=2, retry_on_false=True), Node("think", think)]
    return Flow(nodes, name="thoughts")


STAND_IN = scripted(
    {
        "As JSON": """{"time": ["distance"], "cost": ["distance", "fares"],
                       "verdict": ["time", "cost"]}""",
        "out: distance": "It is 400 km.",
        "out: fares": "Rail costs 0.10 a km, and air 0.30.",
        "out: time": "Both take four hours, door to door.",
        "out: cost": "The train costs 40, and the plane 120.",
        "out: verdict": "Take the train: as fast, at a third of the price.",
    }
)


async def main(model=STAND_IN):
    state = State({"problem": "Train or plane to the coast?"})
    if await build_flow(model).run("plan ? think", state):
        print(state["verdict"])
    return state


if __name__ == "__main__":
    asyncio.run(main())
