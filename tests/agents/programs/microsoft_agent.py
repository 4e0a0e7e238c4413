"""An agent of Microsoft's Agent Framework, on OpenAI. Packages: agent-framework-openai.

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls; the two of a
task run in parallel (0.2 s and 0.1 s).
"""

import asyncio
import time

import model_server  # first, since it turns telemetry off
from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient

URL = model_server.start()


def get_order(order_id: str) -> str:
    """Look up an order.

    Args:
        order_id: The order's id.
    """
    time.sleep(0.2)
    return f"{order_id}: shipped"


def get_weather(city: str) -> str:
    """Look up the weather.

    Args:
        city: The city's name.
    """
    time.sleep(0.1)
    return f"{city}: sunny"


client = OpenAIChatClient(model="gpt-4o-mini", base_url=f"{URL}/v1", api_key="none")
support = Agent(
    client=client, name="support", instructions=model_server.SYSTEM, tools=[get_order, get_weather]
)


async def main():
    for task in model_server.TASKS:
        print((await support.run(task)).text)


asyncio.run(main())
