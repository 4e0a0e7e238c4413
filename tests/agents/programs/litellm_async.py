"""A plain async agent loop on LiteLLM, with the provider openai. Packages: litellm.

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls; the two of a
task run in parallel (0.2 s and 0.1 s).
"""

import asyncio
import json

import model_server  # first, since it turns telemetry off

# isort: split
import litellm

URL = model_server.start()


async def get_order(order_id: str) -> str:
    """Look up an order.

    Args:
        order_id: The order's id.
    """
    await asyncio.sleep(0.2)
    return f"{order_id}: shipped"


async def get_weather(city: str) -> str:
    """Look up the weather.

    Args:
        city: The city's name.
    """
    await asyncio.sleep(0.1)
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


async def agent(question):
    messages = [
        {"role": "system", "content": model_server.SYSTEM},
        {"role": "user", "content": question},
    ]
    while True:
        message = (
            (
                await litellm.acompletion(
                    model="openai/gpt-4o-mini",
                    api_base=f"{URL}/v1",
                    api_key="none",
                    messages=messages,
                    tools=TOOLS,
                )
            )
            .choices[0]
            .message
        )
        messages.append(message)
        if not message.tool_calls:
            return message.content
        results = await asyncio.gather(
            *(
                FUNCTIONS[c.function.name](**json.loads(c.function.arguments))
                for c in message.tool_calls
            )
        )
        messages += [
            {"role": "tool", "tool_call_id": c.id, "content": r}
            for c, r in zip(message.tool_calls, results, strict=True)
        ]


async def main():
    for task in model_server.TASKS:
        print(await agent(task))


asyncio.run(main())
