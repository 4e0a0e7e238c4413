"""The edges that an expression or a Graph could take, known before it runs."""

from __future__ import annotations

from ._errors import FlowError
from ._graph import Graph
from ._parser import LINKS, Tree, parse
from ._plain import plain_text

MAX_EDGES = 100_000

Ends = dict[bool, list[int]]
"""The vertices that may be the last to run, by the result that they leave."""


class Outline:
    """The shape of an expression or a Graph, for drawing.

    Attributes:
        nodes: The name of each vertex. The first is where a Graph starts; None stands for END.
        edges: ``(source, target, label)``, by position in ``nodes``. The label is the ``via``
            of an expression's edge, or the action of a Graph's (None for the default one).
        inner: The outline of each vertex that is itself a Graph.
    """

    def __init__(self, source: str | Graph) -> None:
        self.nodes: list[str | None] = []
        self.edges: list[tuple[int, int, str | None]] = []
        self.inner: dict[int, Outline] = {}
        if isinstance(source, Graph):
            self._add_graph(source)
        else:
            self._add_tree(parse(source)[0])

    def _add_graph(self, graph: Graph) -> None:
        positions = {exits: position for position, exits in enumerate(graph._exits)}
        end = len(positions)
        for exits, position in positions.items():
            self.nodes.append(plain_text(exits.node.name))
            if isinstance(exits.node, Graph):
                self.inner[position] = Outline(exits.node)
            for action, target in exits.targets.items():
                self.edges.append((position, end if target is None else positions[target], action))
        if any(target == end for _, target, _ in self.edges):
            self.nodes.append(None)

    def _add_tree(self, tree: Tree) -> tuple[list[int], Ends]:
        """Returns the vertices that run first, and those that may run last."""
        if isinstance(tree, str):
            vertex = len(self.nodes)
            self.nodes.append(plain_text(tree))
            return [vertex], {True: [vertex], False: [vertex]}
        firsts, ends = self._add_tree(tree.operands[0])
        if tree.kind == "parallel":
            ends[False] = _either(ends)  # when one branch gives False, the others may give either
        for operator, operand in zip(tree.operators, tree.operands[1:], strict=True):
            starts, new_ends = self._add_tree(operand)
            via, condition = LINKS.get(operator, ("next", None))
            if tree.kind == "parallel":
                firsts += starts
                ends[True] += new_ends[True]
                ends[False] += _either(new_ends)
            elif condition is None:
                self._join(_either(ends), starts, via)
                ends = new_ends
            else:
                self._join(ends[condition], starts, via)
                ends[condition] = new_ends[condition]
                ends[not condition] += new_ends[not condition]
            if tree.kind == "loop" and int(operator) > 1:
                self._join(ends[False], firsts, "loop")
        return firsts, ends

    def _join(self, sources: list[int], targets: list[int], via: str) -> None:
        if len(self.edges) + len(sources) * len(targets) > MAX_EDGES:
            raise FlowError(f"Expression has more edges than the {MAX_EDGES:,} of an outline")
        self.edges += [(source, target, via) for source in sources for target in targets]


def _either(ends: Ends) -> list[int]:
    return sorted({*ends[True], *ends[False]})
