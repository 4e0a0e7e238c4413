"""google-genai with automatic function calling. Packages: google-genai.

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls, in series
(0.2 s, then 0.1 s).
"""

import time

import model_server  # first, since it turns telemetry off
from google import genai
from google.genai import types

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


client = genai.Client(api_key="none", http_options=types.HttpOptions(base_url=URL))


def agent(question):
    config = types.GenerateContentConfig(
        system_instruction=model_server.SYSTEM, tools=[get_order, get_weather]
    )
    return client.chats.create(model="gemini-2.5-flash", config=config).send_message(question).text


for task in model_server.TASKS:
    print(agent(task))
