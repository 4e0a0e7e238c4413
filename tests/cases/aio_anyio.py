"""An anyio task group and a buffered memory stream (needs anyio)."""

import asyncio

import anyio
from opentelemetry import trace

tracer = trace.get_tracer(__name__)
TICK = 0.05

EDGES = [
    ("plan", "p1"),
    ("plan", "other"),
    ("p1", "p2"),
    ("p1", "c_p1"),
    ("p2", "c_p2"),
    ("c_p1", "c_p2"),
    ("c_p2", "merge"),
    ("other", "merge"),
]


async def step(name, ticks=1):
    with tracer.start_as_current_span(name):
        await asyncio.sleep(ticks * TICK)
    return name


async def produce(send):
    async with send:
        await send.send(await step("p1"))
        await send.send(await step("p2"))


async def consume(receive):
    async for name in receive:
        await step("c_" + name, 3)


async def main():
    await step("plan")
    send, receive = anyio.create_memory_object_stream(5)
    async with anyio.create_task_group() as group:
        group.start_soon(produce, send)
        group.start_soon(consume, receive)
        group.start_soon(step, "other", 3)
    await step("merge")


if __name__ == "__main__":
    with tracer.start_as_current_span("main"):
        asyncio.run(main())
