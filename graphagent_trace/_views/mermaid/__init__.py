"""Mermaid diagrams of runs, and of expressions and Graphs that have not run yet."""

from collections.abc import Iterable
from typing import Literal

from graphagent import Graph, Outline, State

from ..._model.assembly import as_run
from ..._model.redaction import without_credentials
from ..._model.run import Run
from .gantt import gantt
from .outline import outline_chart
from .runs import flow_chart, run_chart


def to_mermaid(
    source: Run | State | Iterable[Run | State] | str | Graph,
    style: Literal["flowchart", "gantt"] = "flowchart",
) -> str:
    """Mermaid text that is always within Mermaid's default limits, and says what it left out.

    Args:
        source: One run; many, for their flow graph; or an expression or a Graph, for the
            edges that it could take.
        style: ``"gantt"`` gives a timeline of one run.
    """
    if style not in ("flowchart", "gantt"):
        raise ValueError(f"style must be 'flowchart' or 'gantt', not {style!r}")
    if isinstance(source, Run | State):
        run = without_credentials(as_run(source))
        return gantt(run) if style == "gantt" else run_chart(run)
    if not isinstance(source, str | Graph | Iterable):
        expected = "a Run, a State, runs, an expression or a Graph"
        raise TypeError(f"expected {expected}, not {type(source).__name__}")
    if style == "gantt":
        raise ValueError("a gantt chart shows one run: pass a Run or a State")
    if isinstance(source, str | Graph):
        return outline_chart(Outline(source), is_graph=isinstance(source, Graph))
    return flow_chart(source)
