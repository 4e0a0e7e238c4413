"""A CrewAI crew of one agent, on OpenAI. Packages: crewai.

Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls; the two of a
task run in parallel (0.2 s and 0.1 s).
"""

import time

import model_server  # first, since it turns telemetry off
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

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


llm = LLM(model="openai/gpt-4o-mini", base_url=f"{URL}/v1", api_key="none")


def agent(question):
    support = Agent(
        role="Support",
        goal="Answer customers",
        backstory=model_server.SYSTEM,
        llm=llm,
        tools=[get_order, get_weather],
    )
    return Crew(
        agents=[support],
        tasks=[Task(description=question, expected_output="One sentence", agent=support)],
    ).kickoff()


for task in model_server.TASKS:
    print(agent(task))
