"""Human in the loop: nothing is sent until a person approves it.

The reviewer is a scripted stand-in too. Run this with --ask to take its place.
"""

import asyncio
import sys

from scripted import scripted

from graphagent import Graph, Node, State, threaded


@threaded
def at_the_terminal(state, question):
    return input(f"{question}\n> ")


async def send(state):
    print(f"Sent: {state['draft']}")


def build_graph(model, reviewer):
    async def write(state):
        state["draft"] = await model(state, f"{state['task']} {state['feedback']}")

    async def ask(state):
        state["feedback"] = await reviewer(state, f"{state['draft']}\nSay ok, or what to change.")
        return "approve" if state["feedback"].strip().lower() == "ok" else "revise"

    draft, review = Node("draft", write), Node("review", ask)
    edges = [
        draft >> review,
        review - "revise" >> draft,
        review - "approve" >> Node("send", send),
    ]
    return Graph("approval", start=draft, edges=edges)


STAND_IN = scripted({"polite": "Sorry, we can't refund this order.", "refund": "No refund."})
STAND_IN_REVIEWER = scripted({"Sorry": "ok", "No refund": "Be more polite."})


async def main(model=STAND_IN, reviewer=STAND_IN_REVIEWER):
    state = State({"task": "Decline the refund.", "feedback": ""})
    await build_graph(model, reviewer).execute(state)
    return state


if __name__ == "__main__":
    asyncio.run(main(reviewer=at_the_terminal if "--ask" in sys.argv else STAND_IN_REVIEWER))
