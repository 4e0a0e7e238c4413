"""The names under which tracing conventions describe models, tools, agents and their usage.

`content.py` has the names that hold prompts and results, and `chat.py` the shapes of messages.
"""

from collections.abc import Iterator, Mapping
from typing import Any

OPERATION = "gen_ai.operation.name"
TOOL_NAME = "gen_ai.tool.name"
TOOL_CALL_ID = "gen_ai.tool.call.id"
RESPONSE_ID = "gen_ai.response.id"
PREVIOUS_RESPONSE_ID = "gen_ai.request.previous_response.id"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
PROVIDER = "gen_ai.provider.name"
STREAMED = "gen_ai.request.stream"
FINISH_REASONS = "gen_ai.response.finish_reasons"
CHOICE_COUNT = "gen_ai.request.choice.count"
HOST = "server.address"
PORT = "server.port"

# The conventions have no names for these.
API = "gen_ai.request.api"  # on a call that was read from the wire, such as "openai.chat"
TIER = "gen_ai.response.service_tier"
REGION = "gen_ai.response.inference_geo"
ADVISOR_MODEL = "gen_ai.response.advisor_model"  # which the provider consulted within the call
TOOL_SEEN_BY = "tool.seen_by"  # the layer that recorded a tool, and so can answer for it
REPLAYED = "replay.answered"  # true on a call that was answered from a record, and cost nothing

# Where each convention says what a span is: GenAI, OpenInference, OpenLLMetry twice, and Vercel.
_KIND_NAMES = (
    OPERATION,
    "openinference.span.kind",
    "llm.request.type",
    "traceloop.span.kind",
    "ai.operationId",
)
_KINDS = {
    "chat": (
        *("chat", "generate_content", "text_completion", "completion", "LLM"),
        *("ai.generateText.doGenerate", "ai.generateObject.doGenerate"),
        *("ai.streamText.doStream", "ai.streamObject.doStream"),
    ),
    "embeddings": (
        *("embeddings", "embedding", "EMBEDDING"),
        *("ai.embed", "ai.embed.doEmbed", "ai.embedMany", "ai.embedMany.doEmbed"),
    ),
    "tool": ("execute_tool", "tool", "TOOL", "ai.toolCall"),
    "retrieval": ("retrieval", "RETRIEVER"),
    "agent": (
        *("invoke_agent", "agent", "AGENT"),
        *("ai.generateText", "ai.generateObject", "ai.streamText", "ai.streamObject"),
    ),
    "workflow": ("invoke_workflow", "workflow", "agent_step", "execute_task", "task", "CHAIN"),
}
_KIND_OF = {spelling: kind for kind, spellings in _KINDS.items() for spelling in spellings}

# In each list of names, the first that a step has is the one that counts.
MODEL_NAMES = (
    "gen_ai.request.model",
    "gen_ai.response.model",
    "llm.model_name",
    "llm.request.model_name",
    "llm.response.model_name",
    "embedding.model_name",
    "reranker.model_name",
    "ai.model.id",
)
PROVIDER_NAMES = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system")
AMOUNT_NAMES = {
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
        "gen_ai.aggregated_usage.input_tokens",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
        "gen_ai.aggregated_usage.output_tokens",
    ),
    "cache_read_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
        "gen_ai.aggregated_usage.cache_read.input_tokens",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        "gen_ai.aggregated_usage.cache_creation.input_tokens",
    ),
    "reasoning_tokens": (
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.details.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.outputTokenDetails.reasoningTokens",
        "ai.usage.reasoningTokens",
        "gen_ai.aggregated_usage.reasoning.output_tokens",
    ),
    "cost_usd": ("gen_ai.usage.cost", "llm.cost.total", "operation.cost"),
    "first_token_seconds": (
        "gen_ai.response.time_to_first_chunk",
        "gen_ai.client.operation.time_to_first_chunk",
    ),
}
"""Each of our amounts, with the conventions' names for it."""

PRICED_APART = {
    "hour_cache_write_tokens": (
        "gen_ai.usage.cache_write_1h.input_tokens",
        "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
    ),
    "compaction_input_tokens": (
        "gen_ai.usage.compaction.input_tokens",
        "anthropic.usage.compaction.input_tokens",
    ),
    "advisor_input_tokens": ("gen_ai.usage.advisor.input_tokens",),
    "advisor_output_tokens": ("gen_ai.usage.advisor.output_tokens",),
    "audio_input_tokens": ("gen_ai.usage.audio.input_tokens",),
    "audio_output_tokens": ("gen_ai.usage.audio.output_tokens",),
    "image_output_tokens": ("gen_ai.usage.image.output_tokens",),
    "web_searches": ("gen_ai.usage.web_searches",),
}
"""Counts that matter only to a call's price. Their tokens are among those above."""

GEN_AI_NAMES = {"model": MODEL_NAMES[0]} | {
    ours: theirs[0] for ours, theirs in AMOUNT_NAMES.items() if ours != "cost_usd"
}
"""The present GenAI name for each of our attributes. The conventions have none for cost."""

_TAG_NAMES = {
    "session.id": (
        "session.id",
        "gen_ai.conversation.id",
        "gcp.vertex.agent.session_id",
        "anthropic.session.id",
        "traceloop.association.properties.session_id",
        "traceloop.association.properties.thread_id",
        "ai.telemetry.metadata.sessionId",
    ),
    "user.id": (
        "user.id",
        "enduser.id",
        "traceloop.association.properties.user_id",
        "ai.telemetry.metadata.userId",
    ),
}
_FINISH_REASONS = {
    "stop": ("end_turn", "stop_sequence", "completed", "complete", "eos"),
    "tool_call": ("tool_calls", "tool-calls", "tool_use", "function_call"),
    "length": ("max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "content_filter": (
        *("content-filter", "content_filtered", "guardrail_intervened", "refusal", "safety"),
        *("recitation", "blocklist", "prohibited_content", "spii", "image_safety", "model_armor"),
    ),
    "error": ("failed", "malformed_function_call", "malformed_model_output", "malformed_tool_use"),
}
EARLY_ENDS = frozenset(
    ("length", "content_filter", "error", "incomplete", "cancelled", "pause_turn", "other")
)
"""The finish reasons of an answer that is not whole."""

_FINISH_REASON_OF = {theirs: ours for ours, each in _FINISH_REASONS.items() for theirs in each}
_ANY_TAG_NAME = frozenset().union(*_TAG_NAMES.values())
_ANY_MODEL_NAME = ("model", *MODEL_NAMES)
_ANSWERING_FIRST = tuple(sorted(_ANY_MODEL_NAME, key=lambda name: "response" not in name))
_PRICED_APART_OF = {name: ours for ours, names in PRICED_APART.items() for name in names}
_TIER_NAMES = (
    *(TIER, "openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    "anthropic.response.service_tier",
)
_OUTPUT_NAMES = frozenset(("output_tokens", *AMOUNT_NAMES["output_tokens"]))


def declared_kind(attributes: Mapping[str, Any]) -> str | None:
    """What a convention says that the step is: an operation, or ``"workflow"``."""
    for name in _KIND_NAMES:
        if name in attributes and (kind := _KIND_OF.get(str(attributes[name]))):
            return kind
    return None


def operation_of(attributes: Mapping[str, Any]) -> str | None:
    """A step's operation. One that declares none is a chat if it has a model and output tokens."""
    if not attributes:
        return None
    if kind := declared_kind(attributes):
        return None if kind == "workflow" else kind
    return "chat" if not _OUTPUT_NAMES.isdisjoint(attributes) and model_of(attributes) else None


def is_model_call(attributes: Mapping[str, Any]) -> bool:
    """Whether the step is declared a call to a model, or declares nothing and names a model."""
    kind = declared_kind(attributes)
    return kind in ("chat", "embeddings") if kind else model_of(attributes) is not None


def is_model_or_tool(attributes: Mapping[str, Any]) -> bool:
    return is_model_call(attributes) or declared_kind(attributes) in ("tool", "retrieval")


def model_of(attributes: Mapping[str, Any]) -> str | None:
    return _first_text(attributes, _ANY_MODEL_NAME)


def models_of(attributes: Mapping[str, Any]) -> Iterator[str]:
    """Each name that a step gives its model: the one that answered, then the one asked for."""
    return (
        name for key in _ANSWERING_FIRST if (name := attributes.get(key)) and isinstance(name, str)
    )


def provider_of(attributes: Mapping[str, Any]) -> str | None:
    return _first_text(attributes, PROVIDER_NAMES)


def host_of(attributes: Mapping[str, Any]) -> str | None:
    return _first_text(attributes, (HOST,))


def tier_of(attributes: Mapping[str, Any]) -> str | None:
    """The service tier that answered, such as ``"flex"`` or ``"priority"``."""
    tier = _first_text(attributes, _TIER_NAMES)
    return tier and tier.lower().removeprefix("on_demand_")  # as Vertex names them


def priced_apart(attributes: Mapping[str, Any]) -> dict[str, float]:
    """Those counts of `PRICED_APART` that a step has."""
    return {
        _PRICED_APART_OF[name]: count
        for name in _PRICED_APART_OF.keys() & attributes.keys()
        if type(count := attributes[name]) is int and 0 < count < 2**53
    }


def finish_reason(spelling: str) -> str:
    """The conventions' word for why a model stopped, if they have one."""
    return _FINISH_REASON_OF.get(spelling.lower(), spelling.lower())


def tool_name_of(attributes: Mapping[str, Any]) -> str | None:
    return _first_text(attributes, (TOOL_NAME, "tool.name", "ai.toolCall.name"))


def tool_call_id_of(attributes: Mapping[str, Any]) -> str | None:
    return _first_text(attributes, (TOOL_CALL_ID, "tool.id", "ai.toolCall.id"))


def conventional_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes with our names for usage changed to GenAI's, and those that are None left out.

    An adapter reports a call under these names, so that it counts once if a span repeats it.
    """
    return {
        GEN_AI_NAMES.get(key, key): value for key, value in attributes.items() if value is not None
    }


def session_tags(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The tags ``session.id`` and ``user.id``, as far as a span's attributes give them."""
    if _ANY_TAG_NAME.isdisjoint(attributes):
        return {}
    return {
        tag: attributes[name]
        for tag, names in _TAG_NAMES.items()
        for name in reversed(names)
        if attributes.get(name) not in (None, "")
    }


def _first_text(attributes: Mapping[str, Any], names: tuple[str, ...]) -> str | None:
    for name in names:
        if (value := attributes.get(name)) and isinstance(value, str):
            return value
    return None
