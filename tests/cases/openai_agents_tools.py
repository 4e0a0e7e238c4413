"""OpenAI Agents SDK: three parallel tools, one more, then a handoff. Nothing is uploaded.

Names: a tool's or agent's own, else the span's type; `name#2` is its second start.
"""

import asyncio

from agents.testing import ScriptedModel, assistant_message, function_call

from agents import Agent, Runner, function_tool, set_trace_processors

set_trace_processors([])  # drops the default processor, which uploads
TICK = 0.05

EDGES = [
    ("generation", "weather"),
    ("generation", "flights"),
    ("generation", "hotels"),
    ("turn", "turn#2"),
    ("generation#2", "book"),
    ("turn#2", "turn#3"),
    ("generation#3", "handoff"),
    ("planner", "writer"),
]


def tool(name, ticks):
    async def call() -> str:
        await asyncio.sleep(ticks * TICK)
        return name

    return function_tool(call, name_override=name)


def calls(*names):
    return [function_call(name, {}, call_id=name) for name in names]


model = ScriptedModel(
    [
        calls("weather", "flights", "hotels"),
        calls("book"),
        calls("transfer_to_writer"),
        [assistant_message("done")],
    ],
    emit_traces=True,
)
tools = [tool("weather", 0), tool("flights", 3), tool("hotels", 2), tool("book", 1)]
planner = Agent("planner", model=model, tools=tools, handoffs=[Agent("writer", model=model)])

if __name__ == "__main__":
    assert asyncio.run(Runner.run(planner, "go")).final_output == "done"
