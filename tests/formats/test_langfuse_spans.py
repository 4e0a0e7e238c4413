"""The attributes that Langfuse's SDK writes."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider

from graphagent import State
from graphagent_trace import instrument, messages, runs_of, stats

USAGES = [
    {"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 60}},
    {"input": 40, "input_cached_tokens": 60, "output": 5, "output_reasoning_tokens": 4},
    {"input": 40, "cache_read_input_tokens": 60, "output": 9, "total": 109},
]


@pytest.mark.parametrize("usage", USAGES)
@pytest.mark.parametrize("content", [False, True])
def test_a_generation_gives_its_usage_and_its_messages_only_on_request(usage, content):
    details = {
        "type": "generation",
        "model.name": "gpt-4o",
        "input": json.dumps([{"role": "user", "content": "Where is my kettle?"}]),
        "output": json.dumps({"role": "assistant", "content": "The kettle has shipped."}),
        "usage_details": json.dumps(usage),
    }
    attributes = {f"langfuse.observation.{name}": value for name, value in details.items()}
    with instrument(state := State(), content=content):
        TracerProvider().get_tracer("langfuse-sdk").start_span("ask", attributes=attributes).end()
    [run] = runs_of(state)
    totals = stats([run])
    assert (totals.input_tokens, totals.cache_read_tokens, totals.output_tokens) == (100, 60, 9)
    assert "kettle" not in str(run.root.attributes)
    assert len(messages(run.root)) == 2 * content
