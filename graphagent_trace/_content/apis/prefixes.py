"""Finds what a list shares with an earlier one, since each call repeats its conversation so far."""

from typing import Any, Generic, TypeVar

Known = TypeVar("Known")


class Prefixes(Generic[Known]):
    """Remembers something of each list. Lists are matched only if they share their items."""

    def __init__(self) -> None:
        self._by_end: dict[tuple[int, int], tuple[list[Any], Known]] = {}

    def add(self, items: list[Any], known: Known) -> None:
        if items:
            self._by_end[len(items), id(items[-1])] = (items, known)

    def longest(self, items: list[Any]) -> tuple[int, Known | None]:
        """The length of the longest earlier list that this one starts with, and what is known."""
        for length in range(len(items), 0, -1):
            found = self._by_end.get((length, id(items[length - 1])))
            if found and found[0] == items[:length]:
                return length, found[1]
        return 0, None
