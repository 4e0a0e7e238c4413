"""Orchestrator with sub-agents: each has a State of its own, and all share one trace."""

import asyncio

from scripted import scripted

from graphagent import Flow, Map, Node, State


def build_researcher(model):
    async def gather(state):
        state["notes"] = await model(state, f"List facts about {state['topic']}")
        return True

    async def condense(state):
        state["finding"] = await model(state, f"Condense: {state['notes']}")
        return True

    return Flow([Node("gather", gather), Node("condense", condense)], name="researcher")


def build_orchestrator(model):
    researcher = build_researcher(model)

    async def plan(state):
        reply = await model(state, f"Split into topics, one a line: {state['goal']}")
        state["topics"] = reply.splitlines()
        return True

    async def delegate(state, topic):
        own = state.child({"topic": topic})
        await researcher.run("gather ? condense", own)
        return own["finding"]

    async def report(state):
        state["report"] = await model(state, f"Report on {state['goal']}: {state['findings']}")
        return True

    nodes = [
        Node("plan", plan),
        Map("delegate", delegate, over="topics", into="findings"),
        Node("report", report),
    ]
    return Flow(nodes, name="orchestrator")


STAND_IN = scripted(
    {
        "Split": "sunlight\nwind",
        "about sunlight": "The roof faces south. Nothing shades it.",
        "about wind": "The valley is sheltered. Gusts are rare.",
        "faces south": "plenty of sun",
        "sheltered": "little wind",
        "['plenty of sun', 'little wind']": "Fit solar panels, and skip the turbine.",
    }
)


async def main(model=STAND_IN):
    state = State({"goal": "powering the cabin"})
    if await build_orchestrator(model).run("plan ? delegate ? report", state):
        print(state["report"])
    return state


if __name__ == "__main__":
    asyncio.run(main())
