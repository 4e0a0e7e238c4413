"""How the commands put runs, steps and their usage into words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from graphagent_trace._model import counted as counted

from ._terminal import duration, printable

if TYPE_CHECKING:
    from graphagent_trace import Advice, Step
    from graphagent_trace._analysis import Spend

STATUS_COLOURS = {
    "OK": "green",
    "False": "yellow",
    "ERR": "red",
    "TIMEOUT": "red",
    "CANCELLED": "cyan",
    "UNFINISHED": "magenta",
}


def outcome(step: Step) -> str:
    """Its status, or ``False`` if it ran well and gave that."""
    return "False" if step.status == "OK" and step.result is False else step.status


def dollars(amount: float) -> str:
    """Never rounds something to nothing."""
    return (
        f"${amount:,.{6 if 0 < amount < 0.001 else 4}f}" if not 0 < amount < 1e-6 else "<$0.000001"
    )


def cost_in_words(spend: Spend) -> str:
    """``~`` marks an estimate, and ``+?`` or ``?`` the calls whose cost is unknown."""
    if spend.known_cost is None:
        return "?" if spend.unpriced_models else "-"
    return "~" * spend.cost_estimated + dollars(spend.cost_usd) + "+?" * bool(spend.unpriced_models)


def usage_columns(spends: Sequence[Spend]) -> dict[str, list[str]]:
    """A table's cells by heading, without the columns that no row has anything for."""
    counts = {
        "input": [spend.input_tokens for spend in spends],
        "cached": [spend.cache_read_tokens for spend in spends],
        "cache write": [spend.cache_write_tokens for spend in spends],
        "output": [spend.output_tokens for spend in spends],
        "reasoning": [spend.reasoning_tokens for spend in spends],
    }
    columns = {name: [f"{n:,}" if n else "-" for n in column] for name, column in counts.items()}
    for name in ("input", "output"):
        marks = ("+?" * bool(spend.unreported_models) for spend in spends)
        columns[name] = [
            (cell + mark).replace("-+", "") for cell, mark in zip(columns[name], marks, strict=True)
        ]
    columns["cost"] = list(map(cost_in_words, spends))
    columns["first token"] = [duration(spend.first_token_seconds) for spend in spends]
    return {name: column for name, column in columns.items() if set(column) - {"-"}}


def usage_in_words(spend: Spend) -> str:
    def tokens(count: int, kind: str, parts: dict[str, int]) -> str:
        within = ", ".join(f"{part:,} {name}" for name, part in parts.items() if part)
        return f"{count:,} {kind}" + (f" ({within})" if within else "")

    cache = {"cached": spend.cache_read_tokens, "written to cache": spend.cache_write_tokens}
    words = []
    if spend.tokens:
        words.append(tokens(spend.input_tokens, "tokens in", cache))
        words.append(tokens(spend.output_tokens, "out", {"reasoning": spend.reasoning_tokens}))
    if spend.unreported_models:
        words.append("some usage not reported" if spend.tokens else "no usage reported")
    if spend.known_cost is not None:
        words.append(cost_in_words(spend))
    if spend.first_token_seconds is not None:
        words.append(f"first token after {duration(spend.first_token_seconds)}")
    return ", ".join(words)


def saving_in_words(advice: Advice) -> str:
    savings = [duration(advice.seconds)] if advice.seconds >= 0.0005 else []
    return " and ".join(savings + ([dollars(advice.cost_usd)] if advice.cost_usd else []))


def scores_in_words(scores: Mapping[str, bool | float | str]) -> str:
    def text(value: bool | float | str) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return value[:40] if isinstance(value, str) else f"{value:g}"

    return printable(" ".join(f"{name}={text(value)}" for name, value in sorted(scores.items())))


def local_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns // 10**9).isoformat(" ")


def cells(text: str) -> int:
    """How wide users' text is on a terminal."""
    from rich.cells import cell_len

    return cell_len(printable(text))


def fit(text: str, width: int) -> str:
    """Users' text, padded or cut to fill exactly so many of a terminal's cells."""
    from rich.cells import set_cell_size

    text = printable(text[: 4 * width])
    if cells(text) > width:
        return set_cell_size(text, width - 1) + "…"
    return set_cell_size(text, width)
