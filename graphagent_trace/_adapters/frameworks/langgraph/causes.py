"""Which steps started a task.

LangGraph starts a node when a channel that it subscribes to has been written, and a `Send` when
it finds one in a list. So a task's causes are the steps that made those writes.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

SENDS = "__pregel_tasks"
PUSHED = "__pregel_push"


class Causes:
    """The writes of one graph's run that have not started a task yet."""

    def __init__(self) -> None:
        self._writers: defaultdict[str, list[int]] = defaultdict(list)
        self._senders: dict[int, tuple[Any, list[int]]] = {}  # by the Send's id; it is kept alive

    def note(self, step_id: int, writes: Iterable[tuple[str, Any]], triggers: Any) -> None:
        for channel, value in writes:
            if channel == SENDS:
                self._senders.setdefault(id(value), (value, []))[1].append(step_id)
            elif channel in triggers:
                self._writers[channel].append(step_id)

    def take(self, tasks: Iterable[Any], channels: Any) -> dict[str, tuple[int, ...]]:
        """The causes of a round's tasks, by task id. The writes that they use are forgotten."""
        causes: dict[str, tuple[int, ...]] = {}
        used: set[str] = set()
        sends = channels[SENDS].get() if self._senders else ()
        for task in tasks:
            if task.path[0] == PUSHED:
                causes[task.id] = self._take_sender(sends[task.path[1]]) if sends else ()
                continue
            # A join or a deferred node may hold writes and not be ready, and then started nothing.
            fired = [name for name in task.triggers if channels[name].is_available()]
            used.update(fired)
            causes[task.id] = tuple(sorted({w for n in fired for w in self._writers.get(n, ())}))
        for name in used:
            self._writers.pop(name, None)
        self._senders.clear()
        return causes

    def _take_sender(self, send: Any) -> tuple[int, ...]:
        _, senders = self._senders.get(id(send), (None, []))
        return (senders.pop(),) if senders else ()
