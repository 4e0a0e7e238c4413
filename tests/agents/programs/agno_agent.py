"""An Agno agent on OpenAI. Packages: agno[openai].

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls, in series
(0.2 s, then 0.1 s).
"""

import time

import model_server  # first, since it turns telemetry off
from agno.agent import Agent
from agno.models.openai import OpenAIChat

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


model = OpenAIChat(id="gpt-4o-mini", base_url=f"{URL}/v1", api_key="none")
support = Agent(
    model=model, instructions=model_server.SYSTEM, tools=[get_order, get_weather], telemetry=False
)


def agent(question):
    return support.run(question).content


for task in model_server.TASKS:
    print(agent(task))
