"""The answers that a file holds, each with its question as `file_source.js` looks it up."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, permutations
from typing import Any

from graphagent_trace import what_if
from graphagent_trace._analysis import RunSummary, stats_from, summary_of
from graphagent_trace._query import TIME_FIELDS, Query, RunGroup, RunMatcher, run_groups, values_of
from graphagent_trace._store import JoinedSample

from ..overview import error_rows, flow_view, totals_view
from ..samples import advice_view, comparison_view, what_if_view
from ..text import clipped, script_json
from ..trends import grouping_fields, likely_sides, trends_view, usual_period
from .seen import Seen

SAMPLED_FLOWS = 5
WHAT_IF_NODES = 12
FACTORS = (0.1, 0.25, 0.5, 2)
COMPARED_SIDES = 3
TREND_FIELDS = 8
TREND_BYTES = 1_000_000

Answer = tuple[list[Any], Any]


def answers(seen: Seen) -> Iterator[Answer]:
    yield from _totals(seen)
    yield from _trends(seen)
    for name, flow in sorted(seen.flows.items(), key=lambda it: -it[1].count)[:SAMPLED_FLOWS]:
        if name is not None and (sample := seen.sample(flow)).runs:
            yield ["advice", clipped(name)], advice_view(sample)
            yield from _what_ifs(clipped(name), sample)
            yield from _comparisons(clipped(name), sample, seen.fields)


def _totals(seen: Seen) -> Iterator[Answer]:
    by_flow = {name: stats_from(flow.figures()) for name, flow in seen.flows.items()}
    named = [(name, stats) for name, stats in by_flow.items() if name is not None]
    for name, stats in named:
        errors = error_rows([(name, stats)])
        yield ["totals", clipped(name)], {"stats": totals_view(stats), "errors": errors}
        yield ["flow", clipped(name)], flow_view(stats, seen.flows[name].edges)
    every_run = chain.from_iterable(flow.figures() for flow in seen.flows.values())
    totals = totals_view(named[0][1] if len(by_flow) == 1 else stats_from(every_run))
    if None in by_flow:
        totals["notes"].append(f"Errors are of the first {len(named)} flows.")
    yield ["totals", None], {"stats": totals, "errors": error_rows(named)}


def _trends(seen: Seen) -> Iterator[Answer]:
    period = usual_period(max(seen.latest).start_ns - seen.first_start_ns)
    fields = [f for f in grouping_fields(seen.fields) if f == period or f not in TIME_FIELDS]
    views, room = {}, TREND_BYTES
    for field in fields[:TREND_FIELDS]:
        view = trends_view(_groups(seen.summaries, field, period), field, period)
        if (size := len(script_json(view))) <= room:
            views[field], room = view, room - size
    for at, (field, view) in enumerate(views.items()):
        view |= {"fields": list(views), "periods": [period]}
        yield from [(["trends", None], view)] * (at == 0)
        yield ["trends", field], view


def _groups(runs: Iterable[RunSummary], field: str, period: str | None = None) -> list[RunGroup]:
    return run_groups(((run, values_of(field, run)) for run in runs), field, period)


def _what_ifs(flow: str, sample: JoinedSample) -> Iterator[Answer]:
    """One simulation at each speed tells what every node would save alone, in the mean."""
    ranking = what_if_view(sample, {})
    yield ["savings", flow], ranking
    names = {step.node for run in sample.runs for step in run.steps}
    ranked = dict.fromkeys(saving["node"] for saving in ranking["savings"])
    nodes = list(islice(filter(names.__contains__, ranked), WHAT_IF_NODES))
    for factor in FACTORS if nodes else ():
        found = what_if(sample.runs, dict.fromkeys(nodes, factor))
        for node in nodes:
            saved = [saving.seconds for saving in found.savings if saving.node == node]
            if len(saved) == 1:  # the savings of one name in two services do not add up
                before, after = {"mean": found.before.mean}, {"mean": found.before.mean - saved[0]}
                view = {"before": before, "after": after, "notes": ranking["notes"]}
                yield ["what_if", flow, node, factor], view


def _comparisons(flow: str, sample: JoinedSample, fields: set[str]) -> Iterator[Answer]:
    groups_by = partial(_groups, list(map(summary_of, sample.runs)))
    likely = likely_sides(fields, groups_by)[-COMPARED_SIDES:]
    sides = {side: some for side in likely if (some := _side(sample, side)).runs}
    yield ["sides", flow], list(sides)
    for before, after in permutations(sides, 2):
        yield ["compare", flow, before, after], comparison_view(sides[before], sides[after])


def _side(sample: JoinedSample, condition: str) -> JoinedSample:
    matcher = RunMatcher(Query.parse(condition))
    return sample._replace(runs=list(filter(matcher.accepts, sample.runs)))
