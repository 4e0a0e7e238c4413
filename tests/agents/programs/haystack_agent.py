"""A Haystack agent on OpenAI. Packages: haystack-ai.

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls; the two of a
task run in parallel (0.2 s and 0.1 s).
"""

import time

import model_server  # first, since it turns telemetry off
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool
from haystack.utils import Secret

URL = model_server.start()


@tool
def get_order(order_id: str) -> str:
    """Look up an order.

    Args:
        order_id: The order's id.
    """
    time.sleep(0.2)
    return f"{order_id}: shipped"


@tool
def get_weather(city: str) -> str:
    """Look up the weather.

    Args:
        city: The city's name.
    """
    time.sleep(0.1)
    return f"{city}: sunny"


model = OpenAIChatGenerator(
    Secret.from_token("none"), model="gpt-4o-mini", api_base_url=f"{URL}/v1"
)
support = Agent(
    chat_generator=model, system_prompt=model_server.SYSTEM, tools=[get_order, get_weather]
)


def agent(question):
    return support.run(messages=[ChatMessage.from_user(question)])["last_message"].text


for task in model_server.TASKS:
    print(agent(task))
