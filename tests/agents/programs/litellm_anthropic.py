"""A plain agent loop on LiteLLM, with the provider anthropic. Packages: litellm.

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls, in series
(0.2 s, then 0.1 s).
"""

import json
import time

import model_server  # first, since it turns telemetry off

# isort: split
import litellm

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


FUNCTIONS = {"get_order": get_order, "get_weather": get_weather}
SCHEMAS = {
    name: {"type": "object", "properties": {arg: {"type": "string"}}, "required": [arg]}
    for name, arg in [("get_order", "order_id"), ("get_weather", "city")]
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
litellm.telemetry = False


def agent(question):
    messages = [
        {"role": "system", "content": model_server.SYSTEM},
        {"role": "user", "content": question},
    ]
    while True:
        message = (
            litellm.completion(
                model="anthropic/claude-haiku-4-5",
                api_base=URL,
                api_key="none",
                messages=messages,
                tools=TOOLS,
            )
            .choices[0]
            .message
        )
        messages.append(message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


for task in model_server.TASKS:
    print(agent(task))
