"""examples/langgraph_agent.py as a service, for soak.py."""

from fastapi.responses import StreamingResponse
from langchain_core.messages import HumanMessage
from langgraph_agent import build

from soak_service import app

agent = build().copy({"checkpointer": None})  # the example's own keeps every run in memory


def ticket(question):
    return {"email": "customer@example.com", "messages": [HumanMessage(question)]}


@app.get("/ask")
async def ask(question: str):
    await agent.ainvoke(ticket(question))
    return f"about {question}"


@app.get("/ask/events")
async def ask_with_events(question: str):
    async def events():
        async for update in agent.astream(ticket(question)):
            yield f"{list(update)} about {question}\n"

    return StreamingResponse(events())
