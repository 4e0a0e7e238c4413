"""A run's graph, nested as its steps were, and folded until it can be read."""

from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterator
from heapq import nsmallest
from itertools import accumulate, chain
from typing import Any

from graphagent_trace import Step
from graphagent_trace._analysis import EVENT_LOOP, RunView
from graphagent_trace._model import Edge

from .text import clipped, without_blanks

MAX_VERTICES = 150
MAX_DEPTH = 12
MAX_SIBLINGS = 40
MAX_ALIKE = 3


class RunGraph:
    """Vertices for as many steps as fit, the outermost first.

    Attributes:
        groups: The steps that each vertex stands for.
        vertex_of: Each step's vertex or, if it has none, that of the nearest step around it.
    """

    def __init__(self, view: RunView) -> None:
        self._view, self.index = view, view.index
        run, index = view.run, view.index
        self.groups = [[run.root]]
        self._parents: list[int | None] = [None]
        waiting = deque([(0, 0)])
        while waiting:
            vertex, depth = waiting.popleft()
            inside = [c for step in self.groups[vertex] for c in index.children.get(step.id, ())]
            groups = _grouped(inside, by_name=len(self.groups[vertex]) > 1)
            room = min(MAX_SIBLINGS, MAX_VERTICES - len(self.groups)) if depth < MAX_DEPTH else 0
            kept = nsmallest(room, groups, key=lambda group: not any(s.failed for s in group))
            for group in sorted(kept, key=lambda group: group[0].id):
                waiting.append((len(self.groups), depth + 1))
                self.groups.append(group)
                self._parents.append(vertex)

        self._drawn = {step.id: at for at, group in enumerate(self.groups) for step in group}
        self.vertex_of = dict(self._drawn)
        for step in run.steps:
            if step.id not in self._drawn:
                self.vertex_of[step.id] = self.vertex_of[index.parent_id(step)]

    def vertices(self) -> Iterator[dict[str, Any]]:
        """``seconds`` is the mean of a vertex's steps, and ``step`` the most telling of them."""
        sizes, critical = Counter(self.vertex_of.values()), self._view.critical
        followed = {cause for step in self.index.run.steps for cause in step.after}
        for at, group in enumerate(self.groups):
            telling = max(group, key=lambda s: (s.failed, s.id in critical, s.duration or 0))
            seconds = [step.duration for step in group if step.duration is not None]
            is_one = len(group) == 1
            fields = {
                "name": clipped(telling.node),
                "parent": self._parents[at],
                "step": telling.id,
                "count": len(group),
                "item": self._view.item_indexes.get(telling.id) if is_one else None,
                "atOnce": None if is_one else self._most_at_once(group),
                "failures": sum(step.failed for step in group) or None,
                "seconds": round(sum(seconds) / len(seconds), 9) if seconds else None,
                "critical": any(step.id in critical for step in group),
                "hidden": sizes[at] - len(group) or None,
                "exit": next(filter(None, (self._exit(s, followed) for s in group)), None),
            }
            yield without_blanks(fields)

    def _most_at_once(self, group: list[Step]) -> int:
        ends = self.index.ends
        moves = sorted([(s.start_ns, 1) for s in group] + [(ends[s.id], -1) for s in group])
        return max(1, *accumulate(move for _, move in moves))

    def _exit(self, step: Step, followed: Container[int]) -> str | None:
        """The action by which a step left its graph, unless it only passed on a child's."""
        if not isinstance(step.result, str) or step.parent is None or step.id in followed:
            return None
        inside = self.index.children.get(step.id, ())
        return None if any(c.result == step.result for c in inside) else clipped(step.result)

    def edges(self) -> list[dict[str, Any]]:
        """One for each pair of vertices, named only if all that it stands for agree."""
        edges: dict[tuple[int, int], dict[str, Any]] = {}
        critical = self._view.critical
        for drawn in self._drawn_edges():
            cause, step = drawn.source, drawn.target
            source, target = self._drawn[cause.id], self._drawn[step.id]
            names = {"via": drawn.kind, "action": drawn.action and clipped(drawn.action)}
            blank = {"source": source, "target": target, "count": 0, "critical": False, **names}
            edge = edges.setdefault((source, target), blank)
            edge["count"] += 1
            edge["critical"] |= cause.id in critical and step.id in critical
            edge.update({key: None for key, name in names.items() if edge[key] != name})
        for source, target, reason in self._drawn_waits():
            cause, step = self.groups[source][0], self.groups[target][0]
            blank = {"source": source, "target": target, "count": 0, "critical": False}
            blank["overlaps"] = self.index.ends[cause.id] > step.start_ns
            edge = edges.setdefault((source, target), {**blank, "wait": reason})
            edge["count"] += "wait" in edge
        return [without_blanks(e) for e in sorted(edges.values(), key=lambda e: not e["critical"])]

    def _drawn_waits(self) -> Iterator[tuple[int, int, str]]:
        """A wait between cousins is drawn between the siblings that they lie in.

        Waits for the event loop, which would join most steps to most others, are left out.
        """
        for step_id, waits in self._view.waits.items():
            for wait in waits:
                if wait.step in self.vertex_of and wait.resource != EVENT_LOOP:
                    pairs = zip(self._lineage(wait.step or 0), self._lineage(step_id), strict=False)
                    if parted := next((pair for pair in pairs if pair[0] != pair[1]), None):
                        yield *parted, wait.reason

    def _lineage(self, step_id: int) -> list[int]:
        """The vertices from the root's down to the step's."""
        lineage = [self.vertex_of[step_id]]
        while (parent := self._parents[lineage[-1]]) is not None:
            lineage.append(parent)
        return lineage[::-1]

    def _drawn_edges(self) -> Iterator[Edge]:
        """Those between siblings. Nesting shows the calls."""
        drawn, parents = self._drawn, self._parents
        for edge in chain(self.index.edges(), self._view.guessed_edges()):
            source, target = drawn.get(edge.source.id), drawn.get(edge.target.id)
            if source is not None and target is not None and parents[source] == parents[target]:
                yield edge


def _grouped(siblings: list[Step], *, by_name: bool) -> list[list[Step]]:
    """A group for each step, or for each name where there are many, or many alike (as in a Map)."""
    alike = Counter((step.node, step.after) for step in siblings)
    folded = {node for (node, _), count in alike.items() if count > MAX_ALIKE}
    by_name = by_name or sum(step.node not in folded for step in siblings) > MAX_SIBLINGS // 2
    groups: defaultdict[str | int, list[Step]] = defaultdict(list)
    for step in siblings:
        groups[step.node if by_name or step.node in folded else step.id].append(step)
    return list(groups.values())
