"""A plain tool loop on OpenAI's client as a service, for soak.py, which scripts the model."""

import asyncio
import json
import time
from uuid import uuid4

from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI

from soak_service import app

client = AsyncOpenAI(max_retries=1)


async def find_order(order):
    await asyncio.sleep(0.005)
    return {"order": order, "status": "shipped", "receipt": str(uuid4())}


def read_policy(topic):
    time.sleep(0.005)
    return f"The policy on {topic}. " * 40


TOOLS = {"find_order": find_order, "read_policy": read_policy}
DEFINITIONS = [{"type": "function", "function": {"name": name}} for name in TOOLS]


async def result_of(call):
    tool, arguments = TOOLS[call.function.name], json.loads(call.function.arguments)
    is_async = asyncio.iscoroutinefunction(tool)
    result = await (tool(**arguments) if is_async else asyncio.to_thread(tool, **arguments))
    return {"role": "tool", "tool_call_id": call.id, "content": str(result)}


async def research(question):
    """The request for the answer, with the tools' results. No two conversations are alike."""
    messages = [{"role": "user", "content": f"Ticket {uuid4()}: {question}"}]
    request = {"model": "gpt-4o-mini", "messages": messages, "tools": DEFINITIONS}
    message = (await client.chat.completions.create(**request)).choices[0].message
    messages.append(message.model_dump(exclude_none=True))
    messages += await asyncio.gather(*map(result_of, message.tool_calls))
    return request


@app.get("/ask")
async def ask(question: str):
    reply = await client.chat.completions.create(**await research(question))
    return reply.choices[0].message.content


@app.get("/ask/events")
async def ask_with_events(question: str):
    async def events():
        request = await research(question) | {"stream_options": {"include_usage": True}}
        answer = ""
        async for chunk in await client.chat.completions.create(**request, stream=True):
            answer += "".join(choice.delta.content or "" for choice in chunk.choices)
            yield f"{answer}\n"

    return StreamingResponse(events())
