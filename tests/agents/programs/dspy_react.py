"""DSPy's ReAct on OpenAI. Packages: dspy.

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls in series (0.2
s, then 0.1 s). Each task also ends with a call of submit, so the server counts 6.
"""

import time

import model_server  # first, since it turns telemetry off

# isort: split
import dspy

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


dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
dspy.configure(lm=dspy.LM("openai/gpt-4o-mini", api_base=f"{URL}/v1", api_key="none", cache=False))
react = dspy.ReAct("question -> answer", tools=[get_order, get_weather])

for task in model_server.TASKS:
    print(react(question=task).answer)
