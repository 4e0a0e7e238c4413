"""The wiring syntax of a Graph: ``a >> b - "action" >> END``."""

from __future__ import annotations

from ._checks import check_name


class Wirable:
    """Something that an edge can leave or reach. Wiring builds a value and changes nothing."""

    def __sub__(self, action: str) -> Path:
        return Path((), self, None) - action

    def __rshift__(self, target: Wirable | Path) -> Path:
        return Path((), self, None) >> target


Edge = tuple[Wirable, str | None, Wirable]
"""Source, action (None for the default edge) and target."""


class Path:
    """Edges in a row, ending at ``last``. An ``action`` is still waiting for its target."""

    def __init__(self, edges: tuple[Edge, ...], last: Wirable, action: str | None) -> None:
        self.edges = edges
        self.last = last
        self.action = action

    def __sub__(self, action: str) -> Path:
        if self.action is not None:
            raise ValueError(f"action {self.action!r} needs a target before another action")
        return Path(self.edges, self.last, check_name("an action", action))

    def __rshift__(self, target: Wirable | Path) -> Path:
        if isinstance(target, Wirable):
            target = Path((), target, None)
        elif not isinstance(target, Path):
            raise TypeError(f"an edge must lead to a Node or END, not {type(target).__name__}")
        first = target.edges[0][0] if target.edges else target.last
        edges = (*self.edges, (self.last, self.action, first), *target.edges)
        return Path(edges, target.last, target.action)


class _End(Wirable):
    def __repr__(self) -> str:
        return "END"


END: Wirable = _End()
"""The target of an edge that ends its Graph with True."""
