"""LlamaIndex workflows: two uneven branches, joined by collect_events.

Names: the step's; `join#2` is its second start (it runs once for each event).
"""

import asyncio

from workflows import Context, Workflow, step
from workflows.events import Event, StartEvent, StopEvent

TICK = 0.05

EDGES = [
    ("plan", "a1"),
    ("plan", "b1"),
    ("a1", "a2"),
    ("b1", "b2"),
    ("b2", "join"),
    ("a2", "join#2"),
    ("join", "join#2"),
]


class Go(Event): ...


class A(Event): ...


class B(Event): ...


class Done(Event): ...


class App(Workflow):
    @step
    async def plan(self, ev: StartEvent) -> Go:
        await asyncio.sleep(TICK)
        return Go()

    @step
    async def a1(self, ev: Go) -> A:
        await asyncio.sleep(TICK)
        return A()

    @step
    async def b1(self, ev: Go) -> B:
        await asyncio.sleep(3 * TICK)
        return B()

    @step
    async def a2(self, ev: A) -> Done:
        await asyncio.sleep(7 * TICK)
        return Done()

    @step
    async def b2(self, ev: B) -> Done:
        await asyncio.sleep(TICK)
        return Done()

    @step
    async def join(self, ctx: Context, ev: Done) -> StopEvent | None:
        if ctx.collect_events(ev, [Done, Done]):
            return StopEvent("done")
        return None


async def main():
    assert await App().run() == "done"


if __name__ == "__main__":
    asyncio.run(main())
