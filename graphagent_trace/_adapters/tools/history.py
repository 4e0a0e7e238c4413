"""What the end of a request says of the conversation so far."""

from functools import cached_property
from typing import Any

from ..._content import apis
from ..._content.apis.chat import Message, Part, model_input, parts_of

_KEYS = ("messages", "contents", "input", "prompt")


class History:
    """Reads only the last messages, and only when asked, since a call repeats all earlier ones.

    Attributes:
        items: The messages as they were sent.
    """

    def __init__(self, request: apis.Request) -> None:
        self.request = request
        items = next((request.body[key] for key in _KEYS if key in request.body), None)
        self.items: list[Any] = items if isinstance(items, list) else [items]

    @cached_property
    def _tail(self) -> tuple[list[Message], Message, list[Message]]:
        """What came before the model's last message, that message, and what came after it."""
        for size in (4, 32, len(self.items)):
            messages = model_input(self.items[-size:])["messages"]
            is_whole = size >= len(self.items)
            for at in reversed(range(0 if is_whole else 1, len(messages))):
                if messages[at]["role"] == "assistant":
                    return messages[:at], messages[at], messages[at + 1 :]
            if is_whole:
                break
        return [], {"parts": []}, messages

    @property
    def calls(self) -> list[Part]:
        return parts_of(self._tail[1], "tool_call")

    @cached_property
    def results(self) -> list[Part]:
        return [part for said in self._tail[2] for part in parts_of(said, "tool_call_response")]

    @cached_property
    def results_by_id(self) -> dict[str, Part]:
        return {str(result.get("id")): result for result in self.results}

    @property
    def texts(self) -> list[str]:
        return [text_of(said) for said in (self._tail[1], *self._tail[2])]

    @property
    def question(self) -> str:
        return _last_said_by_user(self._tail[2])

    @property
    def last_exchange(self) -> tuple[str, str]:
        """The question before that one, unless tools lie between, and the model's answer to it."""
        return _last_said_by_user(self._tail[0][-1:]), text_of(self._tail[1])


def text_of(message: Message) -> str:
    return "".join(part["content"] for part in parts_of(message, "text"))


def _last_said_by_user(messages: list[Message]) -> str:
    return next((text_of(said) for said in reversed(messages) if said["role"] == "user"), "")
