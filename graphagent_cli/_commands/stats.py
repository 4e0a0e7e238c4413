"""`graphagent stats`: where the time goes."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING

import click

from .._sources import Selection, reads_runs
from .._tables import limit_option, node_names, percent, print_notes, print_table
from .._terminal import console, duration, json_option, print_json, printable, table
from .._words import counted

if TYPE_CHECKING:
    from graphagent_trace import Stats

_MOST_PATHS = 5
_MOST_CHARACTERS = 240


@click.command()
@reads_runs
@limit_option
@json_option
def command(selection: Selection, limit: int, as_json: bool) -> None:
    """Show where the time goes: nodes, paths and errors."""
    from graphagent_trace import stats

    found = stats(selection.runs())
    if as_json:
        print_json(found)
        return
    summary = f"{counted(found.runs, 'run')}, {counted(found.steps, 'step')}"
    summary += f", {found.failed_runs:,} failed"
    if runs := found.latency:
        summary += f". p50 {duration(runs.p50)}, p95 {duration(runs.p95)}, p99 {duration(runs.p99)}"
    console().print(summary, style="bold")
    _print_time(found, limit)
    _print_usage(found, limit)
    _print_paths(found)
    _print_errors(found, limit)
    print_notes(found.notes)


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


def _print_usage(found: Stats, limit: int) -> None:
    used = [
        (node.cost_usd, node.input_tokens, node.output_tokens, name)
        for name, node in zip(node_names(found.nodes), found.nodes, strict=True)
    ]
    total = (found.cost_usd, found.input_tokens, found.output_tokens, "(all)")
    rows = [
        [name, f"{inputs:,}", f"{outputs:,}", f"${cost:,.4f}" if cost else "-"]
        for cost, inputs, outputs, name in [total, *sorted(used, reverse=True)]
        if cost or inputs or outputs
    ]
    print_table(table("node", ">input", ">output", ">cost", title="Tokens"), rows, limit + 1)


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
    shown = text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"
    return f"{printable(shown)}\n  in trace {printable(trace_id)}"
