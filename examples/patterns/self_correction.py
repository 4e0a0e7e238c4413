"""Self-correction: draft, check, and draft again with the complaint, up to three times."""

import asyncio
import json

from scripted import scripted

from graphagent import Flow, Node, State


async def check(state):
    try:
        state["order"] = json.loads(state["draft"])
    except ValueError as error:
        state["complaint"] = f"{state['draft']} is not valid JSON: {error}"
        state.log("rejected", {"why": str(error)})
        return False
    return True


def build_flow(model):
    async def draft(state):
        prompt = f"Write this order as JSON: {state['request']}\n{state['complaint']}"
        state["draft"] = await model(state, prompt)
        return True

    return Flow([Node("draft", draft), Node("check", check)], name="order")


STAND_IN = scripted({"not valid JSON": '{"tea": 2}', "two teas": "{tea: 2}"})


async def main(model=STAND_IN):
    state = State({"request": "two teas, please", "complaint": ""})
    if await build_flow(model).run("draft <3> check", state):
        print(state["order"])
    return state


if __name__ == "__main__":
    asyncio.run(main())
