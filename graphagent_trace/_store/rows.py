"""All that a database keeps of a run in order to answer without reading it."""

from collections import Counter
from typing import NamedTuple

from .._analysis.figures import Figures, Shape, figures_of
from .._analysis.summary import RunSummary, summary_of
from .._analysis.timing.timeline import Timeline
from .._model.index import FlowEdge
from .._model.run import Run
from .._query.fields import NUMBER_COLUMNS, Fact, common_facts, own_facts


class RunRow(NamedTuple):
    """A run without its content. Its scores change, so `score_facts` gives their facts apart.

    Attributes:
        numbers: Its value of each of `NUMBER_COLUMNS`.
        common_facts, own_facts: Its values of every other field but those of time and attributes.
    """

    summary: RunSummary
    shape: Shape
    figures: Figures
    edges: tuple[tuple[FlowEdge, int], ...]
    numbers: tuple[float | None, ...]
    common_facts: tuple[Fact, ...]
    own_facts: list[Fact]


def rows_of(runs: list[Run]) -> list[RunRow]:
    """Each stage goes through all of the runs, which keeps its code in the processor's cache."""
    summaries, timelines = list(map(summary_of, runs)), list(map(Timeline, runs))
    pairs = list(zip(timelines, summaries, strict=True))
    figures = [figures_of(timeline, summary.causes, summary.calls) for timeline, summary in pairs]
    edges = [tuple(Counter(timeline.index.flow_edges()).items()) for timeline in timelines]
    return [
        RunRow(
            summary,
            *own_figures,
            own_edges,
            tuple([number(summary) for number in NUMBER_COLUMNS.values()]),
            tuple(common_facts(run, summary)),
            own_facts(summary),
        )
        for run, summary, own_figures, own_edges in zip(
            runs, summaries, figures, edges, strict=True
        )
    ]
