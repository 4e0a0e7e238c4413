"""A Google ADK agent on Gemini. Packages: google-adk.

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls; the two of a
task run in parallel (0.2 s and 0.1 s).
"""

import asyncio
import os

import model_server  # first, since it turns telemetry off
from google.adk.agents import Agent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.genai import types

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


os.environ["GOOGLE_API_KEY"] = "none"
support = Agent(
    name="support",
    model=Gemini(model="gemini-2.5-flash", base_url=URL),
    instruction=model_server.SYSTEM,
    tools=[get_order, get_weather],
)
runner = InMemoryRunner(agent=support, app_name="shop")


async def agent(question):
    session = await runner.session_service.create_session(app_name="shop", user_id="u1")
    async for event in runner.run_async(
        user_id="u1",
        session_id=session.id,
        new_message=types.Content(role="user", parts=[types.Part(text=question)]),
    ):
        if event.is_final_response():
            answer = event.content.parts[0].text
    return answer


async def main():
    for task in model_server.TASKS:
        print(await agent(task))


asyncio.run(main())
