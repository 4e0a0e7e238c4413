"""A tool-calling agent of smolagents, on OpenAI. Packages: smolagents[openai].

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls; the two of a
task run in parallel (0.2 s and 0.1 s). Each task also ends with a call of final_answer, so the
server counts 6.
It rewrites the first reply as plain text, so each model call is an example of its own.
"""

import time

import model_server  # first, since it turns telemetry off
from smolagents import OpenAIModel, ToolCallingAgent, tool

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


model = OpenAIModel("gpt-4o-mini", api_base=f"{URL}/v1", api_key="none")
support = ToolCallingAgent(tools=[get_order, get_weather], model=model, verbosity_level=-1)


def agent(question):
    return support.run(question)


for task in model_server.TASKS:
    print(agent(task))
