"""The shapes of messages that are no provider's: the conventions' own, and frameworks'."""

from typing import Any

from . import parts
from .api import Places, Shapes, field
from .framing import Json


class Frameworks(Shapes):
    """The GenAI conventions, LangChain, pydantic-ai and the Vercel AI SDK."""

    places = Places(messages=("prompt", "prompts"), schema=("output_schema",))

    def choices(self, reply: Json) -> list[tuple[Any, Any]] | None:
        match reply:
            case {"generations": [*choices]}:
                return [(choice, None) for choice in choices]
        return None

    def part(self, item: Json) -> Json | None:
        match item:
            case {"type": "text", "content": str(text)}:
                return parts.text(text)
            case {"type": "text"} if not isinstance(item.get("text"), str):
                return {"type": "withheld"}  # pydantic-ai's, when it is to leave content out
            case {"type": "reasoning"}:
                said = field(item, "content", "reasoning", "text") or item.get("summary")
                return parts.reasoning(said)
            case {"type": "tool_call" | "tool-call"}:
                return self.call(item)
            case {"type": "tool_call_response"}:
                response = field(item, "response", "result")
                return parts.tool_result(
                    item.get("id"), response, failed=bool(item.get("is_error"))
                )
            case {"type": "tool-result", "output": {"value": result}}:
                return parts.tool_result(item.get("toolCallId"), result)
            case {"type": "tool-result"}:
                return parts.tool_result(item.get("toolCallId"), field(item, "output", "result"))
            case {"type": "blob", "content": str(data)}:
                return parts.media(str(item.get("modality", "image")), data, item.get("mime_type"))
            case {"type": "image" | "audio" as modality} if "source" not in item:
                source = item.get("image") or item
                source = field(source, "image") or source
                held = field(source, "url", "data", "base64") or source
                return parts.media(
                    modality, held, field(source, "mime_type", "mediaType", "media_type")
                )
        return None

    def call(self, call: Json) -> Json:
        """Frameworks spell the fields of a tool call as any provider does."""
        function = call["function"] if isinstance(call.get("function"), dict) else call
        return parts.tool_call(
            field(call, "call_id", "toolCallId", "id"),
            field(function, "name", "toolName"),
            field(function, "arguments", "args", "input"),
        )

    def definitions(self, tool: Json) -> list[Json] | None:
        if isinstance(tool.get("name"), str) and tool.get("type") in (None, "function"):
            schema = field(tool, "parameters", "inputSchema", "parameters_json_schema")
            return [parts.function(tool, schema)]
        return None
