"""A FastAPI service with a plain agent loop, whose tools call a second service.

Packages: fastapi, uvicorn, httpx, openai.

Neither has tracing code. With the argument `traced`, the second starts under `graphagent run
--content`. Truth: 2 tasks (requests to /ask), 4 model calls, 4,010 input tokens, 200 output
tokens, 4 tool calls, each one request to the second service; the two of a task run in parallel
(0.2 s and 0.1 s).
"""

import asyncio
import json
import socket
import subprocess
import sys

import httpx
import model_server  # first, since it turns telemetry off
import uvicorn
from fastapi import FastAPI, Request

back, front = FastAPI(), FastAPI()
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {"type": "object", "properties": {arg: {"type": "string"}}},
        },
    }
    for name, arg in [("get_order", "order_id"), ("get_weather", "city")]
]


@back.get("/get_order")
async def get_order(order_id: str, request: Request):
    await asyncio.sleep(0.2)
    print("traceparent received:", "traceparent" in request.headers, file=sys.stderr)
    return f"{order_id}: shipped"


@back.get("/get_weather")
async def get_weather(city: str):
    await asyncio.sleep(0.1)
    return f"{city}: sunny"


@front.post("/ask")
async def ask(question: str):
    messages = [
        {"role": "system", "content": model_server.SYSTEM},
        {"role": "user", "content": question},
    ]
    while True:
        message = (
            (
                await front.state.model.chat.completions.create(
                    model="gpt-4o-mini", messages=messages, tools=TOOLS
                )
            )
            .choices[0]
            .message
        )
        messages.append(message)
        if not message.tool_calls:
            return message.content
        replies = await asyncio.gather(
            *(
                front.state.http.get(c.function.name, params=json.loads(c.function.arguments))
                for c in message.tool_calls
            )
        )
        messages += [
            {"role": "tool", "tool_call_id": c.id, "content": r.json()}
            for c, r in zip(message.tool_calls, replies, strict=True)
        ]


async def main():
    from openai import AsyncOpenAI

    mine, theirs = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    launcher = ["graphagent", "run", "--content"] if "traced" in sys.argv else [sys.executable]
    child = subprocess.Popen(
        [*launcher, __file__, "back", str(theirs.fileno())], pass_fds=[theirs.fileno()]
    )
    try:
        front.state.model = AsyncOpenAI(base_url=f"{model_server.start()}/v1", api_key="none")
        front.state.http = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{theirs.getsockname()[1]}", timeout=90
        )
        server = uvicorn.Server(uvicorn.Config(front, log_level="error"))
        serving = asyncio.create_task(server.serve([mine]))
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{mine.getsockname()[1]}", timeout=90
        ) as user:
            for task in model_server.TASKS:
                print((await user.post("/ask", params={"question": task})).json())
        server.should_exit = True
        await serving
    finally:
        child.terminate()
        child.wait()


if "back" in sys.argv:
    uvicorn.Server(uvicorn.Config(back, log_level="error")).run(
        [socket.socket(fileno=int(sys.argv[2]))]
    )
else:
    asyncio.run(main())
