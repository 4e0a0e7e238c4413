"""A flowchart's boxes and arrows, and the Mermaid that draws them. All text comes escaped."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .text import fits

MAX_ARROWS = 500  # Mermaid 11 refuses more
MAX_BOXES = 500
MAX_DEPTH = 12
LONGEST_ROW = 8  # a longer path reads better down the page

# Each sets a text colour too, so that it reads on a dark page.
LOOKS = {
    "plain": "fill:#eef2ff,stroke:#6366f1,color:#1e1b4b",
    "ok": "fill:#dcfce7,stroke:#16a34a,color:#14532d",
    "warning": "fill:#fef9c3,stroke:#ca8a04,color:#713f12",
    "err": "fill:#fee2e2,stroke:#dc2626,color:#7f1d1d",
    "timeout": "fill:#ffedd5,stroke:#ea580c,color:#7c2d12",
    "cancelled": "fill:#e2e8f0,stroke:#64748b,color:#334155",
    "unfinished": "fill:#f3e8ff,stroke:#9333ea,color:#581c87,stroke-dasharray:5 4",
    "group": "fill:#f8fafc,stroke:#94a3b8,color:#334155",
    "terminal": "fill:#475569,stroke:#475569,color:#ffffff",
    "note": "fill:#f8fafc,stroke:#94a3b8,color:#334155,stroke-dasharray:2 3",
    "critical": "stroke-width:3px",
}


@dataclass
class Box:
    """One with ``children`` is drawn as a frame around them."""

    id: str
    lines: list[str]
    look: str
    critical: bool = False
    children: list["Box"] = field(default_factory=list)


class Arrow(NamedTuple):
    source: str
    target: str
    label: str = ""
    line: str = "-->"


@dataclass
class Chart:
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def text(self) -> str | None:
        """None if Mermaid would refuse it."""
        if len(self.arrows) > MAX_ARROWS:
            return None
        boxes = list(self.boxes)
        if self.notes:
            boxes.insert(0, Box("note", self.notes, "note"))
        direction = "LR" if self._length(self.boxes) <= LONGEST_ROW else "TB"
        lines = [f"flowchart {direction}", *_declare(boxes, direction, "  ")]
        for source, target, label, line in self.arrows:
            lines.append(f"  {source} {line}{f'|{_quoted(label)}|' if label else ''} {target}")
        wearers: dict[str, list[str]] = {look: [] for look in LOOKS}
        for box in boxes:  # which grows, to take in the nested ones
            boxes += box.children
            wearers[box.look].append(box.id)
            if box.critical:
                wearers["critical"].append(box.id)
        for look, ids in wearers.items():
            if ids:
                lines += [f"  classDef {look} {LOOKS[look]}", f"  class {','.join(ids)} {look}"]
        diagram = "\n".join(lines) + "\n"
        return diagram if fits(diagram) else None

    def _length(self, siblings: list[Box]) -> int:
        """How many boxes lie along the longest path, without going round a loop."""
        reach: dict[str, int] = {}
        for box in siblings:
            before = (reach.get(a.source, 0) for a in self.arrows if a.target == box.id)
            reach[box.id] = max(before, default=0) + (self._length(box.children) or 1)
        return max(reach.values(), default=0)


def largest_that_fits(draw: Callable[[int], str | None], size: int = MAX_BOXES) -> str:
    """Ask ``draw`` for ever smaller diagrams, until it has one that Mermaid takes."""
    while (diagram := draw(size)) is None:
        size = size * 3 // 4
    return diagram


def _declare(boxes: list[Box], direction: str, indent: str) -> Iterator[str]:
    for box in boxes:
        if box.children:
            # Mermaid leaves room for only one line above a frame's contents.
            yield f"{indent}subgraph {box.id}[{_quoted(' · '.join(box.lines))}]"
            yield f"{indent}  direction {direction}"
            yield from _declare(box.children, direction, indent + "  ")
            yield f"{indent}end"
        else:
            label = _quoted("<br>".join(box.lines))
            yield f"{indent}{box.id}" + (f"([{label}])" if box.look == "terminal" else f"({label})")


def _quoted(text: str) -> str:
    return f'"{text}"'
