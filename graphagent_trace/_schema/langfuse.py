"""What Langfuse's SDK says of a span, under the GenAI conventions' names."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .genai import AMOUNT_NAMES, MODEL_NAMES, OPERATION, declared_kind

_PREFIX = "langfuse.observation."
_OPERATIONS = {
    "generation": "chat",
    "embedding": "embeddings",
    "tool": "execute_tool",
    "retriever": "retrieval",
    "agent": "invoke_agent",
}


def langfuse_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The operation, model and usage that a span gives only in Langfuse's way."""
    if f"{_PREFIX}type" not in attributes and f"{_PREFIX}usage_details" not in attributes:
        return {}
    found: dict[str, Any] = {}
    if declared_kind(attributes) is None:
        found[OPERATION] = _OPERATIONS.get(str(attributes.get(f"{_PREFIX}type")))
    if attributes.keys().isdisjoint(MODEL_NAMES):
        found[MODEL_NAMES[0]] = attributes.get(f"{_PREFIX}model.name")
    for amount, value in _amounts(attributes).items():
        if attributes.keys().isdisjoint(AMOUNT_NAMES[amount]):
            found[AMOUNT_NAMES[amount][0]] = value
    return {name: value for name, value in found.items() if value is not None}


def _amounts(attributes: Mapping[str, Any]) -> dict[str, float | None]:
    usage, costs = (_details(attributes, name) for name in ("usage_details", "cost_details"))
    # A provider's own form nests its details, which are parts of its counts.
    parts = dict(usage)
    for details in usage.values():
        parts |= details if isinstance(details, dict) else {}
    return {
        # In Langfuse's form, "input" leaves out the likes of "input_cached_tokens".
        "input_tokens": _sum(usage, "prompt_tokens", "input"),
        "output_tokens": _sum(usage, "completion_tokens", "output"),
        "cache_read_tokens": _sum(parts, "cached", "cache_read"),
        "cache_write_tokens": _sum(parts, "cache_creation", "cache_write"),
        "reasoning_tokens": _sum(parts, "reasoning"),
        "cost_usd": _sum(costs, "total", ""),
    }


def _details(attributes: Mapping[str, Any], name: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(attributes.get(_PREFIX + name, "{}"), type=dict)
    except (TypeError, ValueError):
        return {}


def _sum(details: Mapping[str, Any], *words: str) -> float | None:
    """The sum of the numbers whose names hold a word: the first word that any of them holds."""
    for word in words:
        numbers = [n for name, n in details.items() if word in name and type(n) in (int, float)]
        if numbers:
            total: float = sum(numbers)
            return total
    return None
