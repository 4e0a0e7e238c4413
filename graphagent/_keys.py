"""Which keys of a State a step touched: what race detection works from."""

import asyncio
import threading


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
    """Names the caller's task or thread. The steps that one of those opens are in order."""
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    return threading.current_thread().name if task is None else task.get_name()
