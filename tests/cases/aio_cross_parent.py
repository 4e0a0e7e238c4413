"""Dependencies that are no sibling `after`.

LINKS cross parents; WAITS are (cause, step that waited for it while open).
"""

import asyncio

from opentelemetry import trace

tracer = trace.get_tracer(__name__)
TICK = 0.05

EDGES = [
    ("draft", "polish"),
    ("warm", "review"),
    ("writer", "answer"),
    ("critic", "answer"),
    ("answer", "done"),
]
LINKS = [
    ("draft", "review"),
]
WAITS = [
    ("docs", "answer"),
]


async def step(name, ticks=1):
    with tracer.start_as_current_span(name):
        await asyncio.sleep(ticks * TICK)
    return name


async def writer(queue):
    with tracer.start_as_current_span("writer"):
        queue.put_nowait(await step("draft", 2))
        await step("polish", 4)


async def critic(queue):
    with tracer.start_as_current_span("critic"):
        await step("warm", 1)
        await queue.get()
        await step("review", 1)


async def main():
    queue = asyncio.Queue()
    docs = asyncio.create_task(step("docs", 9))
    await asyncio.gather(writer(queue), critic(queue))
    with tracer.start_as_current_span("answer"):
        await docs
    await step("done")


if __name__ == "__main__":
    with tracer.start_as_current_span("main"):
        asyncio.run(main())
