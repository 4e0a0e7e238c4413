"""Flowcharts of what could run: an expression or a Graph."""

from graphagent import Outline

from .chart import MAX_DEPTH, Arrow, Box, Chart, largest_that_fits
from .text import escape


def outline_chart(outline: Outline, *, is_graph: bool) -> str:
    def draw(size: int) -> str | None:
        drawing = _Drawing(size)
        chart = drawing.chart
        chart.boxes = drawing.add(outline, "n", 0, is_graph)
        if drawing.cut:
            chart.notes.append(f"Too large to draw whole, so cut at {size} nodes or edges")
        return chart.text()

    return largest_that_fits(draw)


class _Drawing:
    """Takes the first ``size`` boxes, and the first ``size`` arrows between them."""

    def __init__(self, size: int) -> None:
        self.chart = Chart()
        self.size = self.room = size
        self.cut = False

    def add(self, outline: Outline, prefix: str, depth: int, is_graph: bool) -> list[Box]:
        boxes = [
            Box(f"{prefix}{position}", ["END"], "terminal")
            if name is None
            else Box(f"{prefix}{position}", [escape(name)], "plain")
            for position, name in enumerate(outline.nodes[: self.room])
        ]
        self.room -= len(boxes)
        arrows = [
            Arrow(boxes[source].id, boxes[target].id, _label(label, is_graph))
            for source, target, label in outline.edges
            if max(source, target) < len(boxes)
        ][: max(self.size - len(self.chart.arrows), 0)]
        self.chart.arrows += arrows
        self.cut |= len(boxes) < len(outline.nodes) or len(arrows) < len(outline.edges)
        for position, inner in outline.inner.items():
            if position < len(boxes) and depth < MAX_DEPTH and self.room:
                frame = boxes[position]
                frame.children = self.add(inner, f"{frame.id}_", depth + 1, is_graph=True)
                frame.look = "group"
            else:
                self.cut = True
        if is_graph and boxes:
            self.chart.arrows.append(Arrow(f"{prefix}start", boxes[0].id))
            boxes.insert(0, Box(f"{prefix}start", ["START"], "terminal"))
        return boxes


def _label(label: str | None, is_graph: bool) -> str:
    return "" if label is None or (label == "next" and not is_graph) else escape(label)
