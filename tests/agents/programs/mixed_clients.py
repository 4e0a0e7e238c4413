"""One task that asks the openai client once and google-genai twice.

Packages: openai, google-genai, graphagent.

Truth: 1 task, 3 model calls in series, 3,006 input tokens, 150 output tokens, 0 tool calls.
"""

import model_server  # first, since it turns telemetry off
from google import genai
from openai import OpenAI

from graphagent import State

URL = model_server.start()
router = OpenAI(base_url=f"{URL}/v1", api_key="none")
writer = genai.Client(api_key="none", http_options={"base_url": URL})

with State().step("task"):
    router.chat.completions.create(
        model="gpt-4o-mini", messages=[{"role": "user", "content": "Which team answers this?"}]
    )
    for question in model_server.TASKS:
        print(writer.models.generate_content(model="gemini-2.5-flash", contents=question).text)
