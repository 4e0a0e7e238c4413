"""Which keys of a State a step touched: what race detection works from."""

from contextlib import suppress
from contextvars import ContextVar
from itertools import count
from typing import Any

_task: ContextVar[list[Any]] = ContextVar("graphagent.task")
_task_numbers = count(1)


class KeyUse:
    """The key names that one step read, wrote outright, and changed with `update`."""

    __slots__ = ("read", "updated", "written")

    def __init__(self) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()
        self.updated: set[str] = set()

    def names(self) -> dict[str, tuple[str, ...]]:
        groups = {
            "reads": self.read,
            "writes": self.written | self.updated,
            "updates": self.updated - self.written,
        }
        return {group: tuple(sorted(names)) for group, names in groups.items() if names}


def running_task() -> str:
    """Names the caller's task, or its call in a thread. The steps that one opens are in order.

    A pool's thread serves many calls, so it is their contexts that tell them apart.
    """
    name = f"task-{next(_task_numbers)}"
    if held := _task.get(None):
        with suppress(ValueError, RuntimeError):  # a token resets only in its own context
            _task.reset(held[1])
            name = held[0]
    held = [name]
    held.append(_task.set(held))
    return name
