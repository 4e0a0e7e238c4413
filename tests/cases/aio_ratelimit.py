"""Four independent jobs behind a time-based limiter (needs aiolimiter)."""

import asyncio

from aiolimiter import AsyncLimiter
from opentelemetry import trace

tracer = trace.get_tracer(__name__)
TICK = 0.05

EDGES = [
    ("plan", "j1"),
    ("plan", "j2"),
    ("plan", "j3"),
    ("plan", "j4"),
    ("j1", "merge"),
    ("j2", "merge"),
    ("j3", "merge"),
    ("j4", "merge"),
]


async def step(name, ticks=1):
    with tracer.start_as_current_span(name):
        await asyncio.sleep(ticks * TICK)
    return name


async def job(limit, name, ticks):
    async with limit:
        await step(name, ticks)


async def main():
    limit = AsyncLimiter(1, 3 * TICK)
    await step("plan")
    await asyncio.gather(*(job(limit, *j) for j in [("j1", 2), ("j2", 4), ("j3", 5), ("j4", 1)]))
    await step("merge")


if __name__ == "__main__":
    with tracer.start_as_current_span("main"):
        asyncio.run(main())
