"""A compiled expression, and how each of its forms runs.

A row of operators of one rank is one flat form, so that length needs no recursion.
"""

from __future__ import annotations

from collections.abc import Mapping

from ._node import Node, Outcome
from ._record import Ids, OpenStep
from ._state import State
from ._tasks import together

Nodes = Mapping[str, Node]


class Chain:
    """``a >> b``, ``a ? b`` and ``a | b``: each link is a plan and the reason to start it."""

    def __init__(self, first: Plan) -> None:
        self.links: list[tuple[str | None, Plan]] = [(None, first)]

    async def run(
        self, nodes: Nodes, flow: OpenStep, state: State, after: Ids, via: str | None
    ) -> Outcome:
        result: bool | str = True
        for reason, plan in self.links:
            if reason == ("failure" if result else "success"):
                continue
            if isinstance(plan, str):
                result, after, _ = await nodes[plan]._run(flow, state, after, reason or via)
            else:
                result, after, _ = await plan.run(nodes, flow, state, after, reason or via)
        return result, after, None


class Parallel:
    """``a & b``."""

    def __init__(self, first: Plan) -> None:
        self.branches = [first]

    async def run(
        self, nodes: Nodes, flow: OpenStep, state: State, after: Ids, via: str | None
    ) -> Outcome:
        outcomes = await together(
            nodes[plan]._run(flow, state, after, via)
            if isinstance(plan, str)
            else plan.run(nodes, flow, state, after, via)
            for plan in self.branches
        )
        results, ends, _ = zip(*outcomes, strict=True)
        return all(results), tuple(sorted([end for ids in ends for end in ids])), None


class Loop:
    """``a <N> b <M> c``: a stage that gives False goes back to the first, while it has rounds."""

    def __init__(self, first: Plan) -> None:
        self.stages: list[tuple[int, Plan]] = [(1, first)]

    async def run(
        self, nodes: Nodes, flow: OpenStep, state: State, after: Ids, via: str | None
    ) -> Outcome:
        stages = self.stages
        rounds = [1] * len(stages)
        position = 0
        result: bool | str = True
        while position < len(stages):
            most_rounds, plan = stages[position]
            if isinstance(plan, str):
                result, after, _ = await nodes[plan]._run(flow, state, after, via)
            else:
                result, after, _ = await plan.run(nodes, flow, state, after, via)
            if result or rounds[position] == most_rounds:
                rounds[position] = 1
                position, via = position + 1, "next"
            else:
                rounds[position] += 1
                position, via = 0, "loop"
        return result, after, None


Plan = str | Chain | Parallel | Loop
"""A node's name, or a form."""
