"""`graphagent stats`: where the time goes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import click

from .._sources import field_option, reads_runs
from .._tables import limit_option, node_names, percent, print_notes, print_table
from .._terminal import console, duration, json_option, print_json, printable, table
from .._words import counted, usage_columns

if TYPE_CHECKING:
    from graphagent_trace import Stats
    from graphagent_trace._analysis import ScoreStats, Spend
    from graphagent_trace._query import Query, RunGroup
    from graphagent_trace._store import Store

_MOST_PATHS = 5
_MOST_SCORE_COLUMNS = 4
_MOST_CHARACTERS = 240


@click.command()
@reads_runs
@field_option("--by", "Group the runs by a field, such as tag.user.id, model or day.")
@limit_option
@json_option
def command(store: Store, query: Query, by: str | None, limit: int, as_json: bool) -> None:
    """Show where the time and money go: nodes, models, paths and errors."""
    if by is None:
        if not (found := store.stats(query)).runs:
            raise store.no_runs(query.without_replays())
        print_json(found) if as_json else _print_stats(found, limit)
    else:
        if not (groups := store.groups(query, by)):
            raise store.no_runs(query.without_replays(by))
        if all(group.value is None for group in groups):
            store.require_field(by)
        print_json(groups) if as_json else _print_groups(groups, by, limit)


def _print_stats(found: Stats, limit: int) -> None:
    summary = f"{counted(found.runs, 'run')}, {counted(found.steps, 'step')}"
    summary += f", {found.failed_runs:,} failed"
    if found.cancelled_runs:
        summary += f", {found.cancelled_runs:,} cancelled"
    if runs := found.latency:
        summary += f". p50 {duration(runs.p50)}, p95 {duration(runs.p95)}, p99 {duration(runs.p99)}"
    console().print(summary, style="bold")
    _print_time(found, limit)
    if found.calls:
        callers: list[tuple[str, Spend]] = [
            ("(all)", found),
            *((row.name, row) for row in found.callers),
        ]
        _print_usage("Tokens and cost, by the node that called", "node", callers, limit + 1)
        _print_usage("By model", "model", [(row.name, row) for row in found.models], limit)
    scores = [[printable(s.name), f"{s.count:,}", _score_in_words(s)] for s in found.scores]
    print_table(table("score", ">runs", "mean", title="Scores"), scores, limit)
    _print_paths(found)
    _print_errors(found, limit)
    print_notes(found.notes)


def _print_groups(groups: list[RunGroup], field: str, limit: int) -> None:
    from graphagent_trace._analysis import cost_notes
    from graphagent_trace._query import TIME_FIELDS

    shown = groups[-limit:] if field in TIME_FIELDS else groups[:limit]
    columns = {
        "runs": [f"{group.runs:,}" for group in shown],
        "failed": [percent(group.failed_runs / group.runs) for group in shown],
        **{p: [duration(getattr(g.latency, p, None)) for g in shown] for p in ("p50", "p95")},
        **usage_columns(shown),
    }
    scores = [{score.name: _score_in_words(score) for score in group.scores} for group in shown]
    score_names = sorted(set[str]().union(*scores))
    for name in score_names[:_MOST_SCORE_COLUMNS]:
        columns[printable(f"score.{name}")] = [own.get(name, "-") for own in scores]
    names = ["(none)" if group.value is None else _cut(group.value) for group in shown]
    _print_columns(None, printable(field), names, columns, limit)
    notes = []
    if hidden := len(groups) - len(shown):
        notes.append(
            f"… and {hidden:,} {'earlier' if field in TIME_FIELDS else 'more'}; see --limit."
        )
    if len(score_names) > _MOST_SCORE_COLUMNS:
        notes.append("There are more scores; see --json.")
    unpriced = (model for group in groups for model in group.unpriced_models)
    unreported = (model for group in groups for model in group.unreported_models)
    estimated = any(group.cost_estimated for group in groups)
    print_notes([*notes, *cost_notes(estimated, unpriced, unreported)])


def _score_in_words(score: ScoreStats) -> str:
    parts = [] if score.mean is None else [f"{score.mean:.3g}"]
    parts += [f"{text[:20]} {percent(count / score.count)}" for text, count in score.texts.items()]
    return printable(", ".join(parts[:3]))


def _print_time(found: Stats, limit: int) -> None:
    rates = {
        ">failed": [node.failure_rate for node in found.nodes],
        ">timeout": [node.timeout_rate for node in found.nodes],
        ">retry": [node.retry_rate for node in found.nodes],
    }
    rates = {heading: column for heading, column in rates.items() if any(column)}
    rows = [
        [
            name,
            f"{node.count:,}",
            percent(node.critical_share),
            duration(node.own_time),
            *(duration(getattr(node.latency, p, None)) for p in ("p50", "p95", "p99")),
            *map(percent, shares),
        ]
        for name, node, *shares in zip(
            node_names(found.nodes), found.nodes, *rates.values(), strict=True
        )
    ]
    headings = "node", ">count", ">critical", ">own time", ">p50", ">p95", ">p99", *rates
    print_table(table(*headings), rows, limit)
    if found.between_steps_share >= 0.005:
        share = percent(found.between_steps_share)
        console().print(f"{share} of the critical path lay between steps.", style="dim")


def _print_usage(title: str, heading: str, rows: Sequence[tuple[str, Spend]], limit: int) -> None:
    spends = [spend for _, spend in rows]
    columns = {"calls": [f"{spend.calls:,}" for spend in spends], **usage_columns(spends)}
    _print_columns(title, heading, [_cut(name) for name, _ in rows], columns, limit)


def _print_columns(
    title: str | None, heading: str, names: list[str], columns: dict[str, list[str]], limit: int
) -> None:
    headings = heading, *(f">{name}" for name in columns)
    rows = list(zip(names, *columns.values(), strict=True))
    print_table(table(*headings, title=title), rows, limit)


def _print_paths(found: Stats) -> None:
    rows = []
    for path in found.paths[:_MOST_PATHS]:
        repeats = [(name, len(list(same))) for name, same in groupby(path.nodes)]
        names = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in repeats)
        rows.append([f"{path.count:,}", percent(path.share), _with_example(names, path.trace_id)])
    title = "Commonest paths (parallel steps are listed by name)"
    print_table(table(">runs", ">share", "path", title=title), rows)


def _print_errors(found: Stats, limit: int) -> None:
    rows = []
    for name, error in zip(node_names(found.errors), found.errors, strict=True):
        cause = ": ".join(filter(None, (error.type, error.message)))
        rows.append([f"{error.count:,}", name, _with_example(cause, error.trace_id)])
    print_table(table(">count", "node", "error", title="Errors"), rows, limit)


def _with_example(text: str, trace_id: str) -> str:
    return f"{_cut(text)}\n  in trace {printable(trace_id)}"


def _cut(text: str) -> str:
    return printable(text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…")
