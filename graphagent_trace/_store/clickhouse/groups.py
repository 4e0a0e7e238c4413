"""Groups of runs and their scores, added up by the database."""

from collections import defaultdict
from collections.abc import Sequence
from math import fsum
from typing import Any

from msgspec import structs

from ..._analysis.tallies import MOST_LISTED, Latency, ScoreStats
from ..._analysis.usage.spend import Calls, spend_of
from ..._analysis.usage.steps import UNNAMED_MODEL
from ..._query.fields import SCORE, TAG, Value, text_of
from ..._query.groups import RunGroup, in_order
from .rows import value_from
from .sql import Selection
from .tables import CALL_AMOUNTS, NUMBER, TEXT

_SHARES = 0.5, 0.95, 0.99
_FEW_SCORES = 100

# 2 and 2.0 are one group, which is named as its first run has it.
_KEY = f"({{v}}.1, if(v.1 = {NUMBER} AND endsWith(v.2, '.0'), left(v.2, -2), v.2))"


def groups_of(chosen: Selection, field: str, trend: str | None) -> list[RunGroup]:
    values, join = chosen.values_of(field)
    calls = {column: f"calls.{column}" for column in ("model", *CALL_AMOUNTS)}
    if field in ("model", "node"):  # each of which has only its own calls
        unnamed = chosen.bind(UNNAMED_MODEL)
        name = "x" if field == "node" else f"if(x = '', {unnamed}, x)"
        column = "calls.caller" if field == "node" else "calls.model"
        names = f"arrayMap(x -> normalizeUTF8NFC({name}), {column})"
        values = f"arrayDistinct(arrayConcat({values}, arrayMap(x -> ({TEXT}, x), {names})))"
        calls = {c: f"arrayFilter((x, n) -> n = v.2, {all_}, {names})" for c, all_ in calls.items()}
    if field.startswith(TAG) and field.isascii():  # one value at most, and a join copies rows
        key = _KEY.format(v=f"({values}[1] AS v)")
    else:
        key, join = _KEY.format(v="v"), f"{join} LEFT ARRAY JOIN {values} AS v"

    trends = defaultdict(list)
    if trend is not None:
        periods = _groups(chosen, f"({key}, {chosen.period(trend)})", join, calls)
        for (own_key, period), _, group in sorted(periods, key=lambda found: found[0][1]):
            trends[tuple(own_key)].append(structs.replace(group, value=period))
    groups: dict[Value | None, RunGroup] = {}
    for own_key, text, group in _groups(chosen, key, join, calls):
        value = value_from(own_key[0], text) if own_key[0] else None
        shown = None if value is None else text_of(value)
        groups[value] = structs.replace(group, value=shown, trend=tuple(trends[tuple(own_key)]))
    return in_order(groups, field)


def _groups(
    chosen: Selection, key: str, join: str, calls: dict[str, str]
) -> list[tuple[Any, str, RunGroup]]:
    """Each group, with its key and the text of its value."""
    ranks = ", ".join(f"toUInt64((length(sorted) - 1) * {share}) + 1" for share in _SHARES)
    durations = (
        "length(arraySort(groupArray(duration_ns)) AS sorted), sum(toFloat64(duration_ns)), "
        f"sorted[-1], arrayMap(r -> (sorted[r], sorted[least(r + 1, length(sorted))]), [{ranks}])"
    )
    lacking = (
        f"groupUniqArrayArray(arrayFilter((m, n) -> n > 0, {calls['model']}, {calls[column]}))"
        for column in ("unpriced", "unreported")
    )
    amounts = ", ".join(f"sum(arraySum({calls[amount]}))" for amount in CALL_AMOUNTS)
    counts = "count(), countIf(failed), min(start_ns)"
    columns = f"{key} AS key, argMin(v.2, start_ns), {counts}, ({durations}), [{amounts}], "
    columns += ", ".join(lacking)
    scores, groups = scores_by(chosen, key, join), []
    for row in chosen.ask(columns, "GROUP BY key", join):
        own_key, text, runs, failed, first_ns, times, sums, unpriced, unreported = row
        totals = dict(zip(CALL_AMOUNTS, map(int, sums), strict=True))
        spend = spend_of(
            [
                structs.replace(Calls(), **totals | {"unpriced": 0, "unreported": 0}),
                *(Calls(model=model, unpriced=1) for model in unpriced),
                *(Calls(model=model, unreported=1) for model in unreported),
            ]
        )
        figures = runs, failed, _latency(*times), tuple(scores[repr(own_key)]), first_ns
        groups.append((own_key, text, RunGroup(None, *figures, **structs.asdict(spend))))
    return groups


def _latency(count: int, total: float, most: int, pairs: Sequence[Sequence[int]]) -> Latency | None:
    """``pairs`` has the two durations between which each percentile lies."""
    if not count:
        return None
    p50, p95, p99 = (
        (low + (count - 1) * share % 1 * (high - low)) / 1e9
        for share, (low, high) in zip(_SHARES, pairs, strict=True)
    )
    return Latency(total / 1e9 / count, p50, p95, p99, most / 1e9)


def scores_by(chosen: Selection, key: str, join: str = "") -> defaultdict[str, list[ScoreStats]]:
    """By the ``repr`` of a key, the scores of the runs that have it."""
    number = f"ifNull(number, toFloat64OrZero(text)), kind != {TEXT}"
    texts = f"sumMapIf([text], [toInt64(1)], kind = {TEXT})"
    commonest = f"arraySort(t -> (-t.2, t.1), arrayZip({texts}.1, {texts}.2))"
    sql = f"""
        SELECT key, field, count(), countIf(kind != {TEXT}), avgIf({number}),
            groupArrayIf({_FEW_SCORES})({number}), arraySlice({commonest}, 1, {MOST_LISTED})
        FROM {chosen.scores(key, join)} GROUP BY key, field ORDER BY field"""
    found = defaultdict(list)
    for own_key, field, count, numbers, mean, first, counts in chosen.rows(sql):
        if numbers <= _FEW_SCORES:  # to the last digit, as a scan has it
            mean = fsum(each / numbers for each in first) if numbers else None
        found[repr(own_key)].append(
            ScoreStats(field.removeprefix(SCORE), count, mean, dict(counts))
        )
    return found
