"""The SOURCE arguments and the filters that every reading command shares."""

from __future__ import annotations

import functools
import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._terminal import progress

if TYPE_CHECKING:
    from graphagent_trace import Run

DEFAULT_SOURCE = ".graphagent"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class Selection:
    """Which runs a command was asked about."""

    sources: tuple[str, ...]
    trace_id: str | None
    run_id: str | None
    tags: tuple[tuple[str, str], ...]
    failed: bool
    since_ns: int | None

    def accepts(self, run: Run) -> bool:
        return (
            (self.trace_id is None or _has_trace_id(run, self.trace_id))
            and (self.run_id is None or run.id.startswith(self.run_id))
            and all(has_tag(run, key, value) for key, value in self.tags)
            and (not self.failed or run.failed)
            and (self.since_ns is None or run.root.start_ns >= self.since_ns)
        )

    def runs(self) -> Iterator[Run]:
        """Streams the runs, in no promised order. Raises ValueError if there is none."""
        from graphagent_trace import load

        for source in self.sources:
            if not Path(source).exists():
                raise ValueError(f"{source}: No such file or directory{_advice(source)}")
        seen = accepted = 0
        for run in progress(load(*self.sources), "Reading runs"):
            seen += 1
            if self.accepts(run):
                accepted += 1
                yield run
        if not accepted:
            cause = f"none of the {seen:,} runs matches the filters" if seen else "holds no runs"
            raise ValueError(f"{', '.join(self.sources)}: {cause}")

    def latest(self) -> Run:
        return max(self.runs(), key=lambda run: run.root.start_ns)

    def refuse_to_spoil(self, output: Path) -> None:
        """Raises ValueError if writing ``output`` would change what the sources hold."""
        is_trace = output.suffix.lower() in (".json", ".jsonl", ".ndjson", ".csv", ".gz")
        for source in map(Path, self.sources):
            if output.is_file() and output.samefile(source):
                raise ValueError(f"{output}: is being read as a source; write to another file")
            # Even a new file there would be read from then on.
            if is_trace and source.resolve() in output.resolve().parents:
                raise ValueError(f"{output}: would be read as part of {source}; write outside it")


def _advice(missing: str) -> str:
    if missing == DEFAULT_SOURCE:
        return "; record runs with `graphagent run SCRIPT`, or name a SOURCE"
    return "" if "/" in missing or "." in missing else "; to choose a trace, use --trace-id"


def has_tag(run: Run, key: str, value: str) -> bool:
    if key not in run.tags:
        return False
    tag = run.tags[key]
    return value in (str(tag), json.dumps(tag))


def _has_trace_id(run: Run, wanted: str) -> bool:
    """By the user's own id, or by the one that Jaeger shows."""
    from graphagent_trace import otel_trace_id

    return run.trace_id == wanted or otel_trace_id(run.trace_id) == otel_trace_id(wanted)


def _parse_tags(
    ctx: click.Context, param: click.Parameter, tags: tuple[str, ...]
) -> tuple[tuple[str, str], ...]:
    for tag in tags:
        if "=" not in tag:
            raise click.BadParameter(f"{tag!r} is not KEY=VALUE")
    return tuple((key, value) for key, _, value in (tag.partition("=") for tag in tags))


def _parse_since(ctx: click.Context, param: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            return time.time_ns() - int(float(age[1]) * _SECONDS[age[2]] * 1e9)
        return round(datetime.fromisoformat(text).timestamp() * 1e6) * 1000
    except (ValueError, OverflowError):
        expected = "an age such as 15m, 2h or 7d, or a time such as 2026-03-01T09:00"
        raise click.BadParameter(f"{text!r} is not {expected}") from None


def filters(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the filter options, and passes the command one ``selection`` in their place."""

    @click.option("--trace-id", metavar="ID", help="Only the runs of this trace.")
    @click.option("--run", "run_id", metavar="ID", help="Only the run whose id starts so.")
    @click.option(
        "--tag",
        "tags",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_parse_tags,
        help="Only runs with this tag. Repeatable.",
    )
    @click.option("--failed", is_flag=True, help="Only runs that failed.")
    @click.option(
        "--since",
        "since_ns",
        metavar="WHEN",
        callback=_parse_since,
        help="Only runs since an age (15m, 2h, 7d) or an ISO time, local unless it says.",
    )
    @functools.wraps(command)
    def with_selection(sources: tuple[str, ...] = (), **options: Any) -> None:
        chosen = [
            options.pop(name) for name in ("trace_id", "run_id", "tags", "failed", "since_ns")
        ]
        command(selection=Selection(sources or (DEFAULT_SOURCE,), *chosen), **options)

    return with_selection


def reads_runs(command: Callable[..., None]) -> Callable[..., None]:
    """`filters`, and the SOURCE arguments."""
    return click.argument("sources", nargs=-1, metavar="[SOURCE]...")(filters(command))
