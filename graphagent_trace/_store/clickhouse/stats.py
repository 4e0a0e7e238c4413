"""`Stats`, added up by the database."""

from typing import Any

import numpy as np

from ..._analysis.figures import FAILED, RETRIED, ROOT_FLOW, TIMED_OUT, UNFINISHED
from ..._analysis.stats import OTHER_NODES, NodeTotals, Stats, Totals
from ..._analysis.tallies import BUCKET_WIDTH, EXACT_VALUES, MOST_GROUPS, MOST_LISTED, Durations
from .groups import scores_by
from .sql import Selection
from .tables import CALL_AMOUNTS

_EXAMPLE = "start_ns, trace_id, run"
_COMMONEST = f"GROUP BY key ORDER BY times DESC, example LIMIT {MOST_LISTED}"
_NODE = "(s.node, s.kind, s.service)"


def stats_of(chosen: Selection) -> Stats:
    totals = Totals()
    flags = "countIf(failed), countIf(cancelled), countIf(partial), countIf(guessed)"
    [[totals.runs, totals.steps, *counts]] = chosen.ask(f"count(), sum(step_count), {flags}")
    totals.failed, totals.cancelled, totals.partial, totals.guessed = counts
    is_exact = totals.steps <= EXACT_VALUES
    totals.folded_steps = 0 if is_exact else totals.steps
    whole = _durations_sql("assumeNotNull(duration_ns)", "duration_ns IS NOT NULL", is_exact)
    totals.durations = _durations(*chosen.ask(whole)[0])

    node = _NODE
    if not _add_nodes(totals, chosen, node, is_exact):
        kept = chosen.select(
            node,
            f"GROUP BY {node} ORDER BY count() DESC LIMIT {MOST_GROUPS}",
            "ARRAY JOIN steps AS s",
        )
        node = f"if({node} IN ({kept}), {node}, ({chosen.bind(OTHER_NODES)}, 'step', ''))"
        _add_nodes(totals, chosen, node, is_exact)
    amounts = ", ".join(f"sum(s.{amount})" for amount in CALL_AMOUNTS)
    columns = f"{node} AS key, s.caller, s.model, [{amounts}]"
    for key, caller, model, sums in chosen.ask(columns, "GROUP BY ALL", "ARRAY JOIN calls AS s"):
        totals.calls[key[0], key[1], key[2] or None, caller, model or None] = np.array(sums, float)

    columns = f"path AS key, count() AS times, min(({_EXAMPLE})) AS example"
    for path, count, example in chosen.ask(columns, _COMMONEST):
        totals.paths.add(tuple(path), tuple(example), count)
    columns = "(e.node, e.service, e.type, e.pattern) AS key, count() AS times, "
    columns += f"min(({_EXAMPLE}, e.step, e.message)) AS example"
    for key, count, example in chosen.ask(columns, _COMMONEST, "ARRAY JOIN errors AS e"):
        totals.errors.add((key[0], key[1] or None, key[2], key[3]), tuple(example), count)
    return totals.result(tuple(scores_by(chosen, "0")["0"]))


def _add_nodes(totals: Totals, chosen: Selection, node: str, is_exact: bool) -> bool:
    """False, and nothing is added, if there are too many names."""
    marks = (f"countIf(bitAnd(s.flags, {flag}) > 0)" for flag in (FAILED, TIMED_OUT, RETRIED))
    times = (f"sum(toFloat64(s.{name}_ns))" for name in ("duration", "own", "critical"))
    durations = _durations_sql("s.duration_ns", f"bitAnd(s.flags, {UNFINISHED}) = 0", is_exact)
    columns = f"{node} AS key, (count(), {', '.join([*marks, *times])}), ({durations})"
    rows = chosen.ask(columns, f"GROUP BY key LIMIT {MOST_GROUPS + 2}", "ARRAY JOIN steps AS s")
    if len(rows) > MOST_GROUPS + 1:
        return False
    for (name, kind, service), sums, own in rows:
        added = totals.nodes[name, kind, service or None] = NodeTotals()
        added.add(np.empty(0), sums)
        added.durations = _durations(*own)
    totals.nodes.setdefault(ROOT_FLOW, NodeTotals())
    return True


def _durations_sql(column: str, has_ended: str, is_exact: bool) -> str:
    """The arguments of `_durations`: each of a few, or else the buckets that a scan would make."""
    if is_exact:
        return f"groupArrayIf({column}, {has_ended}), NULL"
    bucket = f"toUInt16(round(log(1 + greatest({column}, 0)) / {BUCKET_WIDTH}))"
    return (
        f"sumMapIf([{bucket}], [toUInt64(1)], {has_ended}), "
        f"(sumIf(toFloat64({column}), {has_ended}), maxIf({column}, {has_ended}))"
    )


def _durations(values: list[Any], total_and_most: list[float] | None) -> Durations:
    durations = Durations()
    if total_and_most is None:
        durations.fresh.fromlist(values)
    else:
        durations.add_buckets(values[0], values[1], *total_and_most)
    return durations
