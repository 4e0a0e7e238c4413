"""Works out which nodes of an expression have certainly run, to find those named again."""

from __future__ import annotations


class Certainty:
    """What is known of the names in a piece of an expression, once it has run.

    Combining changes this object in place and costs only the size of the other piece.
    """

    __slots__ = ("always", "given", "offsets")

    def __init__(self, name: str, offset: int) -> None:
        self.offsets = {name: offset}  # where each name is first mentioned
        self.always = {name}
        # The names that are certain only once the piece's result is known.
        self.given: dict[bool, set[str]] = {True: set(), False: set()}

    def repeated(self, later: Certainty, condition: bool | None) -> str | None:
        """The first name in ``later`` that has certainly run, if ``later`` runs on that result."""
        also = () if condition is None else self.given[condition]
        return next((name for name in later.offsets if name in self.always or name in also), None)

    def then(self, later: Certainty, condition: bool | None) -> None:
        """Add a piece that runs next: always, or only if the result so far is ``condition``."""
        self._mention(later)
        if condition is None:
            self.always |= later.always
            self.given = later.given
            return
        if_skipped = self.given[not condition]
        self.always |= if_skipped & later.always
        self.given[condition] |= later.always | later.given[condition]
        self.given[not condition] = if_skipped & later.given[not condition]

    def beside(self, other: Certainty) -> None:
        """Add a piece that runs at the same time."""
        self._mention(other)
        self.always |= other.always
        self.given[True] |= other.given[True]
        self.given[False] = self.given[False] & other.given[False]

    def _mention(self, other: Certainty) -> None:
        for name, offset in other.offsets.items():
            self.offsets.setdefault(name, offset)
