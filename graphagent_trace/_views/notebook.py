"""A run as a picture for notebooks: a timeline, with a line from each cause to its effect.

There is no script and no style sheet, which notebooks remove. Text takes the notebook's own
colour, and the other colours suit both light and dark.
"""

from collections.abc import Iterator
from heapq import nlargest
from html import escape
from unicodedata import east_asian_width

from .._analysis.view.run_view import RunView, error_text
from .._model.run import Run, Step
from .._model.wording import counted, format_duration

MAX_ROWS = 40
MAX_MARKS = 8  # of causes, and of stretches on the critical path, for one row
MAX_INDENT = 8

_WIDTH, _ROW = 780, 22
_NAME_CELLS = 32
_BARS_LEFT, _BARS_WIDTH = 250, 380
_WAITED, _FAILED, _OTHER = "#6f76f2", "#e5485f", "#8790a4"


def to_html(run: Run) -> str:
    """Static HTML of bounded size. A long run shows its failed and its longest steps."""
    view = RunView(run)
    run, picture = view.run, _Picture(view)
    outcome = "failed" if run.failed else run.root.status
    count = counted(len(run.steps), "step")
    trace = f"trace <bdi>{_text(run.trace_id, 64)}</bdi>"
    facts = filter(None, [outcome, _duration(run.root), count, "partial" * run.partial, trace])
    notes = [f'<span style="color:{_WAITED}">■</span> critical path']
    if len(picture.rows) < len(run.steps):
        notes.append(f"showing {len(picture.rows)} steps: the failed and the longest")
    if any(step.via == "inferred" for step in run.steps):
        notes.append("dotted lines are order guessed from timing")
    elif any(note.kind == "order" for note in view.notes):
        notes.append("order guessed from timing")
    others = [note for note in view.notes if note.kind not in ("order", "partial", "usage")]
    notes += [_text(note.text, 200) for note in others[:3]]
    # The classes keep MathJax from reading a name's dollar signs as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font:13px/1.6 system-ui,sans-serif">'
        f"<div><b><bdi>{_text(run.name, 80)}</bdi></b> · {' · '.join(facts)}</div>"
        f"{picture.svg()}{_failure(view)}"
        f'<div style="opacity:.75;font-size:12px">{" · ".join(notes)}</div></div>'
    )


class _Picture:
    def __init__(self, view: RunView) -> None:
        self.index, self.origin, self.segments = view.index, view.origin, view.segments
        run = view.run
        self.first_ns = min(step.start_ns for step in run.steps)
        self.span_ns = max(self.index.ends.values()) - self.first_ns or 1

        kept = {step.id for step in nlargest(MAX_ROWS, run.steps, key=self._importance)}
        self.rows: list[tuple[Step, int]] = []
        waiting = [(run.root, 0)]
        while waiting:
            step, depth = waiting.pop()
            if step.id in kept:
                self.rows.append((step, depth))
            children = self.index.children.get(step.id, [])
            waiting += [(child, depth + (step.id in kept)) for child in reversed(children)]
        self.y = {step.id: (at + 0.5) * _ROW for at, (step, _) in enumerate(self.rows)}

    def svg(self) -> str:
        marks = [line for step, _ in self.rows for line in self._cause_lines(step)]
        marks += [mark for step, depth in self.rows for mark in self._row(step, depth)]
        return (
            f'<svg viewBox="0 0 {_WIDTH} {len(self.rows) * _ROW}" width="{_WIDTH}" role="group" '
            'aria-label="Timeline" fill="currentColor" font-size="12" font-family="monospace" '
            f'style="display:block;max-width:100%;height:auto;margin:6px 0">{"".join(marks)}</svg>'
        )

    def _importance(self, step: Step) -> tuple[bool, bool, int]:
        needed = step.id == 0 or step is self.origin
        return needed, step.failed, self.index.ends[step.id] - step.start_ns

    def _x(self, time_ns: int) -> float:
        return round(_BARS_LEFT + _BARS_WIDTH * (time_ns - self.first_ns) / self.span_ns, 1)

    def _cause_lines(self, step: Step) -> Iterator[str]:
        dashes = ' stroke-dasharray="2 2"' if step.via == "inferred" else ""
        causes = [cause for cause in step.after if cause in self.y]
        for cause in nlargest(MAX_MARKS, causes, key=self.index.ends.__getitem__):
            start = f"M{self._x(self.index.ends[cause])} {self.y[cause]}"
            path = f"{start}H{self._x(step.start_ns)}V{self.y[step.id]}"
            yield f'<path d="{path}" fill="none" stroke="{_OTHER}"{dashes}/>'

    def _row(self, step: Step, depth: int) -> Iterator[str]:
        y, indent = self.y[step.id], min(depth, MAX_INDENT)

        def bar(start_ns: int, end_ns: int, paint: str, least: float = 1.5) -> str:
            left = self._x(start_ns)
            width = max(self._x(end_ns) - left, least)
            return f'<rect x="{left}" y="{y - 6}" width="{width:.1f}" height="12" rx="2" {paint}/>'

        name = _text(step.node, _NAME_CELLS - 2 * indent)
        yield f"<g><title>{_text(step.node, 200)}</title>"
        yield f'<text x="{indent * 14}" y="{y + 4}">{name}</text>'
        faint = f'fill="{_FAILED if step.failed else _OTHER}" opacity=".4"'
        yield bar(step.start_ns, self.index.ends[step.id], faint)
        segments = self.segments.get(step.id, [])
        least = 0 if step.id in self.index.children else 1.5  # a parent's gaps are drawn to scale
        for _, start_ns, end_ns in nlargest(MAX_MARKS, segments, lambda s: s.end_ns - s.start_ns):
            yield bar(start_ns, end_ns, f'fill="{_FAILED if step.failed else _WAITED}"', least)
        yield f'<text x="{_WIDTH - 88}" y="{y + 4}" text-anchor="end">{_duration(step)}</text>'
        paint = f'fill="{_FAILED}" font-weight="bold"' if step.failed else 'opacity=".75"'
        yield f'<text x="{_WIDTH - 78}" y="{y + 4}" {paint}>{_text(_remark(step), 10)}</text></g>'


def _remark(step: Step) -> str:
    if step.status != "OK":
        return step.status
    if step.result not in (True, None):
        return f"→ {step.result}"
    return f"try {step.attempt}" if step.attempt > 1 else ""


def _failure(view: RunView) -> str:
    if (origin := view.origin) is None:
        return ""
    cause = "it gave False" if origin.status == "OK" else origin.status
    if view.origin_error:
        cause = error_text(view.origin_error)
    return (
        f'<div style="border-left:3px solid {_FAILED};padding-left:8px">'
        f"The failure began in <b><bdi>{_text(origin.node, 80)}</bdi></b> — "
        f"<bdi>{_text(cause, 300)}</bdi></div>"
    )


def _duration(step: Step) -> str:
    return "" if step.duration is None else format_duration(step.duration)


def _text(text: str, cells: int) -> str:
    """Escaped, on one line, and no wider than ``cells`` characters of a monospaced font."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: cells + 1])
    for at, character in enumerate(shown):
        cells -= 2 if east_asian_width(character) in "WF" else 1
        if cells < 0:
            return escape(shown[: at - 1]) + "…"
    return escape(shown)
