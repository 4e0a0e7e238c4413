"""Knows the span of a tool as it starts, so that it joins its task and makes no second step."""

from typing import Any

from graphagent._adapting import RunningStep

from ..._schema.genai import OPERATION, TOOL_NAME, declared_kind, tool_call_id_of, tool_name_of
from ..support.setup import Setup
from .calls import SPAN, ToolCall, begin_tool

_PREFIX = "execute_tool "  # of the names that the conventions give such spans


def begin_tool_span(
    setup: Setup, span: Any, parent: RunningStep | None, **options: Any
) -> ToolCall | None:
    """None if the span does not yet look like a tool's."""
    attributes = span.attributes or {}
    if not span.name.startswith(_PREFIX) and declared_kind(attributes) != "tool":
        return None
    name = tool_name_of(attributes) or span.name.removeprefix(_PREFIX)
    call_id = tool_call_id_of(attributes)
    call = begin_tool(setup, name, None, layer=SPAN, call_id=call_id, parent=parent, **options)
    if call.owns_step and declared_kind(attributes) is None:
        call.step.annotate({OPERATION: "execute_tool", TOOL_NAME: name})
    return call
