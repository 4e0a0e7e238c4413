"""Runs and scores as rows of the tables, and a run's record read back."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

import msgspec

from ..._journal.reading import JournalFile, OpenRuns
from ..._journal.retention import DAY_SECONDS
from ..._journal.scores import Score
from ..._model.run import Run
from ..._query.fields import (
    ATTRIBUTE,
    NUMBER_COLUMNS,
    SCORE,
    TRACE,
    Fact,
    Value,
    composed,
    keyed_values,
    number_of,
    score_facts,
    text_of,
    value_of,
)
from ..._readers.files import TraceFile, warn_skipped
from ..._schema.ids import otel_ids_meant_by
from ..rows import RunRow, rows_of
from .tables import CALL_AMOUNTS, JSON, NUMBER, TEXT

Row = dict[str, Any]

_DAY_NS = DAY_SECONDS * 10**9
_LAST_DAY = 2**16 - 1  # of ClickHouse's Date
_ENDED = 2**62
_unpack_steps = struct.Struct("<IBqqq").iter_unpack


class RunKey(NamedTuple):
    """Where a run's rows are."""

    first_ns: int
    run: str

    def columns(self) -> Row:
        return {"day": day_of(self.first_ns), "first_ns": self.first_ns, "run": self.run}


def day_of(time_ns: int) -> date:
    """In UTC."""
    return date(1970, 1, 1) + timedelta(min(max(time_ns // _DAY_NS, 0), _LAST_DAY))


def kind_of(value: Value) -> int:
    return TEXT if isinstance(value, str) else JSON if isinstance(value, bytes) else NUMBER


def value_from(kind: int, text: str) -> Value:
    if kind == NUMBER:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    return text if kind == TEXT else text.encode()


def record_row(key: RunKey, piece: int, lines: Iterable[bytes], words: Iterable[str]) -> Row:
    """Some of a run's lines, and the folded texts in them that a search looks through."""
    text = b"\n".join([*lines, b""]).decode()
    return key.columns() | {"piece": piece, "lines": text, "words": "\0".join(words)}


def run_rows(runs: Sequence[tuple[RunKey, Run, int]]) -> Iterator[Row]:
    """Takes each run with its key, and the size of its record."""
    for (key, run, size), row in zip(runs, rows_of([run for _, run, _ in runs]), strict=True):
        yield key.columns() | {"record_bytes": size} | _run_columns(run, row)


def _run_columns(run: Run, row: RunRow) -> Row:
    summary, figures, nodes = row.summary, row.figures, row.shape.nodes
    attributes = (f for step in run.steps for f in keyed_values(ATTRIBUTE, step.attributes))
    ended = sum(step.end_ns is not None for step in run.steps)
    steps = ((*nodes[node], *rest) for node, *rest in _unpack_steps(figures.steps))
    call_columns = "node", "kind", "service", "caller", "model", *CALL_AMOUNTS
    calls = ([getattr(each, column) for column in call_columns] for each in summary.calls)
    errors = ((*cause.key, cause.message, cause.step) for cause in summary.causes)
    # ClickHouse stores a null as the empty text, where a column cannot hold one.
    return {
        "revision": len(run.steps) + ended + len(run.logs) + _ENDED * (run.root.end_ns is not None),
        "trace_id": run.trace_id,
        "otel_ids": summary.otel_ids,
        "caller": run.caller and run.caller["run"],
        "name": summary.name,
        "start_ns": summary.start_ns,
        "duration_ns": figures.duration_ns,
        "step_count": summary.steps,
        "failed": figures.failed,
        "cancelled": figures.cancelled,
        "partial": figures.partial,
        "guessed": figures.guessed,
        **dict(zip(NUMBER_COLUMNS, row.numbers, strict=True)),
        **_facts("common", row.common_facts),
        **_facts("own", (fact for fact in row.own_facts if fact[0] != TRACE)),
        **_facts("attributes", dict.fromkeys(attributes)),
        **_facts("logged_scores", score_facts(run.scores)),
        **_nested("steps", "node kind service flags duration_ns own_ns critical_ns", steps),
        **_nested("calls", " ".join(call_columns), calls),
        **_nested("errors", "node service type pattern message step", errors),
        **_nested("edges", "source target kind action count", ((*e, n) for e, n in row.edges)),
        "path": row.shape.path,
        "summary": msgspec.json.encode(summary).decode(),
    }


def _facts(name: str, facts: Iterable[Fact]) -> Row:
    rows = ((field, kind_of(value), text_of(value), number_of(value)) for field, value in facts)
    return _nested(name, "field kind text number", rows)


def _nested(name: str, columns: str, rows: Iterable[Sequence[Any]]) -> Row:
    arrays = zip(columns.split(), zip(*rows, strict=True), strict=False)  # none, without rows
    return {f"{name}.{column}": values for column, values in arrays}


def score_rows(score: Score, run_start_ns: int = 0) -> Iterator[Row]:
    """One for each trace that it may mean. It is kept at least as long as a run of that start."""
    row = {
        "day": day_of(max(score.time_ns, run_start_ns)),
        "field": composed(SCORE + score.name),
        "run": score.run,
        "time_ns": score.time_ns,
        "line": msgspec.json.encode(score).decode(),
    }
    if score.value is not None:
        value = value_of(score.value)
        row |= {"kind": kind_of(value), "text": text_of(value), "number": number_of(value)}
    return (row | {"trace": trace} for trace in otel_ids_meant_by(score.trace_id))


class _Record(TraceFile):
    """Only names the lines in warnings. They are fed to the reader."""

    def __init__(self, name: str) -> None:
        self.name, self.named, self.warn, self.damaged_parts = name, False, warn_skipped, 0


def run_in(lines: bytes, name: str, *, content: bool = True) -> Run | None:
    """The run that a record holds, as far as it goes."""
    open_runs = OpenRuns()
    ended = JournalFile(_Record(name), open_runs, content=content).feed(lines)
    return next((run for run, _ in ended), None) or next(open_runs.unfinished(), None)
