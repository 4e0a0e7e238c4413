"""Numbers lists of messages, so that those which say the same get the same number."""

from collections.abc import Hashable

from .apis.chat import Message
from .apis.prefixes import Prefixes
from .calls import meaning


class Histories:
    """0 is the empty history. A prompt costs only as much as it adds to an earlier one."""

    def __init__(self) -> None:
        self._meanings: dict[Hashable, int] = {}
        self._by_id: dict[int, tuple[Message, int]] = {}
        self._longer: dict[tuple[int, int], int] = {}
        self._shorter = [0]
        self._prompts: Prefixes[int] = Prefixes()

    def of(self, prompt: list[Message]) -> int:
        length, known = self._prompts.longest(prompt)
        history = self.after(known or 0, prompt[length:])
        self._prompts.add(prompt, history)
        return history

    def after(self, history: int, messages: list[Message]) -> int:
        for message in messages:
            if id(message) not in self._by_id:
                number = self._meanings.setdefault(meaning(message), len(self._meanings))
                self._by_id[id(message)] = (message, number)
            key = (history, self._by_id[id(message)][1])
            if key not in self._longer:
                self._longer[key] = len(self._shorter)
                self._shorter.append(history)
            history = self._longer[key]
        return history

    def without_last(self, history: int, count: int = 1) -> int:
        for _ in range(count):
            history = self._shorter[history]
        return history
