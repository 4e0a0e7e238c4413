"""The edges that an expression or a Graph could take, known before it runs."""

from __future__ import annotations

from ._errors import FlowError
from ._graph import Graph
from ._parser import compile_expr
from ._plain import plain_text
from ._plan import Chain, Parallel, Plan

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
            self._add_plan(compile_expr(source).plan)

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

    def _add_plan(self, plan: Plan) -> tuple[list[int], Ends]:
        """Returns the vertices that run first, and those that may run last."""
        if isinstance(plan, str):
            vertex = len(self.nodes)
            self.nodes.append(plain_text(plan))
            return [vertex], {True: [vertex], False: [vertex]}
        if isinstance(plan, Parallel):
            firsts: list[int] = []
            ends: Ends = {True: [], False: []}
            for branch in plan.branches:
                starts, branch_ends = self._add_plan(branch)
                firsts += starts
                ends[True] += branch_ends[True]
                ends[False] += _either(branch_ends)
            return firsts, ends
        if isinstance(plan, Chain):
            firsts, ends = self._add_plan(plan.links[0][1])
            for via, link in plan.links[1:]:
                starts, link_ends = self._add_plan(link)
                if via == "next":
                    self._join(_either(ends), starts, via)
                    ends = link_ends
                else:
                    needed = via == "success"
                    self._join(ends[needed], starts, via)
                    ends[needed] = link_ends[needed]
                    ends[not needed] += link_ends[not needed]
            return firsts, ends
        firsts, ends = self._add_plan(plan.stages[0][1])
        for rounds, stage in plan.stages[1:]:
            before = _either(ends)
            starts, ends = self._add_plan(stage)
            self._join(before, starts, "next")
            if rounds > 1:
                self._join(ends[False], firsts, "loop")
        return firsts, ends

    def _join(self, sources: list[int], targets: list[int], via: str | None) -> None:
        if len(self.edges) + len(sources) * len(targets) > MAX_EDGES:
            raise FlowError(f"Expression has more edges than the {MAX_EDGES:,} of an outline")
        self.edges += [(source, target, via) for source in sources for target in targets]


def _either(ends: Ends) -> list[int]:
    return sorted({*ends[True], *ends[False]})
