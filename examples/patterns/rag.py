"""RAG: one flow indexes the documents, and another answers each question from them."""

import asyncio
import re

from scripted import scripted

from graphagent import Flow, Map, Node, State

DOCUMENTS = [
    "The ferry leaves from Pier 9. Bicycles travel free.",
    "The lighthouse was built in 1874. Its lamp is visible for 20 miles.",
]


async def chunk(state):
    state["chunks"] = [part for text in state["documents"] for part in re.split(r"(?<=\.) ", text)]
    return True


async def embed(state, text):
    """A set of words, in place of an embedding model's vector."""
    return set(re.findall(r"\w{4,}", text.lower()))


async def retrieve(state):
    wanted = await embed(state, state["question"])
    scores = [len(wanted & vector) for vector in state["vectors"]]
    best, state["context"] = max(zip(scores, state["chunks"], strict=True))
    return best > 0


def build_indexer():
    nodes = [Node("chunk", chunk), Map("embed", embed, over="chunks", into="vectors")]
    return Flow(nodes, name="index")


def build_answerer(model):
    async def generate(state):
        prompt = f"{state['context']}\nAnswer from the text above: {state['question']}"
        state["answer"] = await model(state, prompt)
        return True

    return Flow([Node("retrieve", retrieve), Node("generate", generate)], name="query")


STAND_IN = scripted({"built in 1874": "In 1874."})


async def main(model=STAND_IN, question="When was the lighthouse built?"):
    state = State({"documents": DOCUMENTS, "question": question})
    await build_indexer().run("chunk ? embed", state)
    await build_answerer(model).run("retrieve ? generate", state)
    print(await state.get("answer", "No answer was found."))
    return state


if __name__ == "__main__":
    asyncio.run(main())
