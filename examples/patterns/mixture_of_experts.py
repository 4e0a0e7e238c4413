"""Mixture of experts: a gate picks some experts, they answer at once, and the answers are mixed."""

import asyncio

from scripted import scripted

from graphagent import Flow, Node, State

FIELDS = ["law", "finance", "medicine"]


def build_expert(model, field):
    async def advise(state):
        opinion = await model(state, f"As an expert in {field}: {state['question']}")
        await state.update("opinions", lambda others: [*others, opinion])
        return True

    return Node(field, advise)


def build_flow(model):
    panel = Flow([build_expert(model, field) for field in FIELDS], name="panel")

    async def gate(state):
        reply = await model(state, f"Which of {FIELDS} bear on this? {state['question']}")
        state["chosen"] = [field for field in FIELDS if field in reply] or FIELDS
        return True

    async def consult(state):
        return await panel.run(" & ".join(state["chosen"]), state)

    async def mix(state):
        state["advice"] = await model(state, f"Merge these opinions: {state['opinions']}")
        return True

    return Flow([Node("gate", gate), Node("consult", consult), Node("mix", mix)], name="experts")


STAND_IN = scripted(
    {
        "Which of": "law and finance",
        "expert in law": "Check the notice period.",
        "expert in finance": "Count the deposit as lost.",
        "Merge": "Give notice first, and budget without the deposit.",
    }
)


async def main(model=STAND_IN):
    state = State({"question": "Should I end my lease early?", "opinions": []})
    if await build_flow(model).run("gate ? consult ? mix", state):
        print(state["advice"])
    return state


if __name__ == "__main__":
    asyncio.run(main())
