"""What a file cannot work out in the browser: advice, what-ifs and comparisons, from a sample."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import combinations, islice
from typing import Any

from msgspec.structs import replace

from graphagent_trace import Run, stats, what_if
from graphagent_trace._analysis.advice import advice
from graphagent_trace._analysis.compare.diff import compare_sides

from ..overview import MAX_NOTE, diff_view
from ..rows import MAX_TAGS
from ..text import as_text, clipped, plain

MAX_FLOWS = 5
SAMPLE_STEPS = 6000
CONTENT_WEIGHT = 2  # a step with content counts as this many
REPLAYED_STEPS = 500
WHAT_IF_NODES = 12
FACTORS = (0.1, 0.25, 0.5, 2)
MAX_TAG_VALUES = 4
MAX_COMPARISONS = 8


class Sample:
    """An even sample of a stream of runs, of bounded size."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, int, Run]] = []
        self._weight = 0
        self._highest_lot = 2**32

    def offer(self, run: Run, lot: int, arrival: int) -> None:
        weight = sum(1 if s.input is None else CONTENT_WEIGHT for s in run.steps)
        if lot >= self._highest_lot or weight > SAMPLE_STEPS:
            return
        tags = {clipped(k): clipped(as_text(v)) for k, v in islice(run.tags.items(), MAX_TAGS)}
        heappush(self._heap, (-lot, arrival, weight, replace(run, tags=tags, logs=())))
        self._weight += weight
        while self._weight > SAMPLE_STEPS:
            negative_lot, _, weight, _ = heappop(self._heap)
            self._highest_lot, self._weight = -negative_lot, self._weight - weight

    def answers(self) -> list[dict[str, Any]]:
        """For each of the commonest flows."""
        flows = defaultdict(list)
        for *_, run in sorted(self._heap):
            flows[run.name].append(run)
        return [
            {
                "flow": clipped(name),
                "runs": len(runs),
                "advice": plain(advice(runs), MAX_NOTE),
                "whatIfs": list(_what_ifs(runs)),
                "comparisons": list(islice(_comparisons(runs), MAX_COMPARISONS)),
            }
            for name, runs in sorted(flows.items(), key=lambda flow: -len(flow[1]))[:MAX_FLOWS]
        ]


def _what_ifs(runs: list[Run]) -> Iterator[tuple[str, float, Any]]:
    mean_steps = sum(len(run.steps) for run in runs) // len(runs)
    if runs := runs[: REPLAYED_STEPS // mean_steps]:
        longest = sorted(stats(runs).nodes, key=lambda node: -node.total_time)
        for node in islice(dict.fromkeys(each.node for each in longest), WHAT_IF_NODES):
            for factor in FACTORS:
                found = replace(what_if(runs, {node: factor}), savings=())
                yield clipped(node), factor, plain(found, MAX_NOTE)


def _comparisons(runs: list[Run]) -> Iterator[tuple[str, str, Any]]:
    """Between the values of each tag that has few, the earlier first."""
    tags: defaultdict[str, defaultdict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(runs, key=lambda run: run.root.start_ns):
        for key, value in run.tags.items():
            tags[key][f"tag.{key}={value}"].append(run)
    for sides in sorted(tags.values(), key=len):
        if len(sides) <= MAX_TAG_VALUES:
            for before, after in combinations(sides, 2):
                found = compare_sides(sides[before], sides[after])[0]
                yield before, after, diff_view(found)
