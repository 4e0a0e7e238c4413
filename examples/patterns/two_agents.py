"""Two agents talking over queues: a buyer and a seller haggle until one says "Deal"."""

import asyncio

from scripted import scripted

from graphagent import END, Flow, Graph, Node, State


def build_agent(model, role, inbox, outbox):
    async def hear(state):
        state[f"{role} heard"] = message = await inbox.get()
        return "deal" if "Deal" in message else "offer"

    async def say(state):
        heard = state[f"{role} heard"]
        message = await model(state, f"You are the {role}. Say 'Deal' or haggle. You hear: {heard}")
        print(f"{role}: {message}")
        await outbox.put(message)
        return "deal" if "Deal" in message else "offer"

    # An agent that fails raises, which cancels the other instead of leaving it waiting.
    listen = Node(f"{role}.listen", hear)
    speak = Node(f"{role}.speak", say, raise_errors=True)
    edges = [
        listen - "offer" >> speak - "offer" >> listen,
        listen - "deal" >> END,
        speak - "deal" >> END,
    ]
    return Graph(role, start=listen, edges=edges, max_steps=20)


STAND_IN = scripted(
    {"It costs 100": "I can pay 80.", "pay 80": "Make it 90.", "Make it 90": "Deal."}
)


async def main(model=STAND_IN):
    to_buyer, to_seller = asyncio.Queue(), asyncio.Queue()
    buyer = build_agent(model, "buyer", inbox=to_buyer, outbox=to_seller)
    seller = build_agent(model, "seller", inbox=to_seller, outbox=to_buyer)
    to_buyer.put_nowait("It costs 100.")
    state = State()
    await Flow([buyer, seller], name="market").run("buyer & seller", state)
    return state


if __name__ == "__main__":
    asyncio.run(main())
