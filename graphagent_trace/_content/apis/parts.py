"""Makes the parts of messages, and tools' definitions, in the shape of the GenAI conventions."""

import re
from typing import Any

import msgspec

from .api import field, listed, present
from .framing import Json

Message = dict[str, Any]
Part = dict[str, Any]

_DESCRIBED_MEDIA = re.compile(r"\[(.{1,100}), (\d{1,18}) bytes\]")  # as `capture` leaves it


def text(content: str) -> Part:
    return {"type": "text", "content": content}


def reasoning(said: Any) -> Part:
    """``said`` is text, or a list of texts or of parts that hold one. It may be hidden."""
    texts = (
        each if isinstance(each, str) else field(each, "text", "content") for each in listed(said)
    )
    return {"type": "reasoning", "content": "\n".join(t for t in texts if isinstance(t, str))}


def tool_call(call_id: Any, name: Any, arguments: Any) -> Part:
    return present(type="tool_call", id=call_id, name=str(name or ""), arguments=arguments)


def tool_result(call_id: Any, response: Any, *, failed: bool = False) -> Part:
    result = present(type="tool_call_response", id=call_id) | {"response": response}
    return result | {"is_error": True} if failed else result


def media(modality: str, data: Any, mime_type: Any = None) -> Part:
    """An image, a sound or a document: its address, or else its type and size."""
    if not isinstance(data, str):
        size = field(data, "size")
    elif described := _DESCRIBED_MEDIA.fullmatch(data):
        mime_type, size = mime_type or described[1], int(described[2])
    elif data.startswith("data:"):
        header, _, data = data.partition(",")
        mime_type, size = header.removeprefix("data:").partition(";")[0], _decoded_size(data)
    elif "://" in data[:20]:
        return {"type": "uri", "modality": modality, "uri": data}
    else:
        size = _decoded_size(data)
    return present(type="blob", modality=modality, mime_type=mime_type, size=size)


def function(tool: Json, schema: Any) -> Json:
    return present(
        type="function",
        name=tool["name"],
        description=tool.get("description"),
        parameters=parsed(schema),
        strict=tool.get("strict"),
    )


def parsed(value: Any) -> Any:
    """What a JSON text stands for. Any other value is given back."""
    if isinstance(value, str):
        try:
            return msgspec.json.decode(value)
        except (ValueError, RecursionError):
            pass
    return value


def _decoded_size(base64: str) -> int:
    return len(base64.rstrip("=")) * 3 // 4
