"""A user's program. It must run, and pass ``mypy --strict``, against the installed package."""

import asyncio
from typing import assert_type

from graphagent import (
    END,
    Flow,
    Graph,
    Map,
    Node,
    Router,
    Staged,
    State,
    current,
    step,
    subscribe,
    threaded,
)
from graphagent_exporters import Journal, LiveEvents, TailSampler
from graphagent_trace import Run, critical_path, load, runs_of, stats, to_mermaid


async def decide(state: State) -> str:
    return "done" if "summaries" in state else "read"


async def summarise(state: State, text: str) -> str:
    with state.step("model") as step:
        state.annotate(model="none", input_tokens=len(text))
        assert_type(step.id, int)
        state.start_step("stream", parent=step).end()
    return text[:3]


def count(state: State) -> bool:
    state["count"] = len(state["summaries"])
    return True


async def shout(prepared: None) -> str:
    return "done"


@step
def double(number: int) -> int:
    return number * 2


@step("lookup", operation="tool")
async def find(order: str) -> list[str]:
    current().tags["order"] = order
    return [order]


async def main() -> None:
    chooser = Node("decide", decide, timeout=5, retries=1)
    each = Map("summarise", summarise, over="texts", into="summaries")
    agent = Graph(
        "agent", start=chooser, edges=[chooser - "read" >> each >> chooser - "done" >> END]
    )
    finish = Router("finish", [Node("count", threaded(count)), Staged("shout", exec=shout)])
    state = State({"texts": ["first", "second"]}, tags={"version": 1})

    async with Journal("kept", sample=TailSampler(1.0)) as journal:
        with LiveEvents() as events, subscribe(journal):
            flow = Flow([agent, finish], observers=[events])
            assert_type(await flow.run("agent >> finish", state), bool)
    print([event.name async for event in events])

    run = assert_type(runs_of(state)[-1], Run)
    assert_type(critical_path(run)[0].step.duration, float | None)
    assert_type(to_mermaid(run), str)
    with step("request", trace_id="r-17") as it:
        it.annotate(size=assert_type(double(2), int))
        assert_type(await find("A1"), list[str])
    print(stats(load("kept")).runs)


if __name__ == "__main__":
    asyncio.run(main())
