"""Map: a node that does the same work for each item of a list."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from ._checks import check_count, check_name
from ._node import Node, any_value, make_part, own_frame, summary
from ._observers import logger
from ._state import State
from ._tasks import together


class Map(Node):
    """Awaits ``fn(state, item)`` for each item of ``state[over]``, ``concurrency`` at a time.

    The values go to ``state[into]``, in the items' order. An item fails only by raising or
    timing out: it leaves None and makes the Map False or, with ``raise_errors``, cancels the
    rest. ``timeout``, ``retries`` and ``backoff`` apply to each item.
    """

    def __init__(
        self,
        name: str,
        fn: Callable[[State, Any], Awaitable[object]],
        *,
        over: str,
        into: str | None = None,
        concurrency: int = 8,
        timeout: float | None = None,
        retries: int = 0,
        raise_errors: bool = False,
        backoff: float = 0.0,
        register: bool = True,
    ) -> None:
        check_name("over", over)
        if into is not None:
            check_name("into", into)
        check_count("concurrency", concurrency, least=1)
        self.over = over
        self.into = into
        self.concurrency = concurrency
        self._item = make_part(f"{name}.item", fn, timeout, retries, backoff)
        super().__init__(name, self._map, raise_errors=raise_errors, register=register)

    async def _map(self, state: State) -> bool:
        frame = own_frame()
        items = self._items(state)
        state.annotate({"map.items": len(items), "map.concurrency": self.concurrency})
        values: list[object] = [None] * len(items)
        failures: dict[int, str] = {}
        waiting = enumerate(items)
        attempt = self._item._run

        async def work() -> None:
            for index, item in waiting:
                succeeded, _, value = await attempt(
                    frame, state, (), None, any_value, (state, item)
                )
                if succeeded:
                    values[index] = value
                    continue
                failures[index] = summary(value)
                if self.raise_errors:
                    items.clear()  # other workers may run before they are cancelled
                    raise value

        try:
            await together([work() for _ in range(min(self.concurrency, len(items)))], frame.halt)
        finally:
            if failures:
                state.annotate({"map.failed": sorted(failures)})
        if self.into is not None:
            state[self.into] = values
        if failures:
            first = min(failures)
            message = "Map %r: %d of %d items failed; the first, at index %d: %s"
            logger.warning(message, self.name, len(failures), len(values), first, failures[first])
        return not failures

    def _items(self, state: State) -> list[object]:
        if self.over not in state:
            raise KeyError(f"Map {self.name!r} is over {self.over!r}, a key that the state lacks")
        items = state[self.over]
        if isinstance(items, str | bytes | bytearray) or not isinstance(items, Iterable):
            raise TypeError(
                f"Map {self.name!r} needs state[{self.over!r}] to be an iterable of items, "
                f"such as a list, not {type(items).__name__}"
            )
        return list(items)
