"""A Strands agent on OpenAI. Packages: strands-agents[openai].

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls; the two of a
task run in parallel (0.2 s and 0.1 s).
"""

import time

import model_server  # first, since it turns telemetry off
from strands import Agent, tool
from strands.models.openai import OpenAIModel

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


model = OpenAIModel(
    client_args={"base_url": f"{URL}/v1", "api_key": "none"}, model_id="gpt-4o-mini"
)


def agent(question):
    return Agent(
        model=model,
        system_prompt=model_server.SYSTEM,
        tools=[get_order, get_weather],
        callback_handler=None,
    )(question)


for task in model_server.TASKS:
    print(agent(task))
