"""The anthropic client's own tool runner. Packages: anthropic.

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls, in series
(0.2 s, then 0.1 s).
"""

import time

import model_server  # first, since it turns telemetry off
from anthropic import Anthropic, beta_tool

URL = model_server.start()


@beta_tool
def get_order(order_id: str) -> str:
    """Look up an order.

    Args:
        order_id: The order's id.
    """
    time.sleep(0.2)
    return f"{order_id}: shipped"


@beta_tool
def get_weather(city: str) -> str:
    """Look up the weather.

    Args:
        city: The city's name.
    """
    time.sleep(0.1)
    return f"{city}: sunny"


client = Anthropic(base_url=URL, api_key="none")


def agent(question):
    runner = client.beta.messages.tool_runner(
        model="claude-haiku-4-5",
        max_tokens=500,
        system=model_server.SYSTEM,
        tools=[get_order, get_weather],
        messages=[{"role": "user", "content": question}],
    )
    return runner.until_done().content[0].text


for task in model_server.TASKS:
    print(agent(task))
