"""All that `stats` needs from one run, packed so that the index can keep it."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from msgspec import Struct, structs

from .failures import ErrorOrigin
from .paths import path_of
from .timing.critical_path import critical_times
from .timing.timeline import Timeline
from .usage.spend import CALL_NAMES, CallKey, Calls

NodeKey = tuple[str, str, str | None]
"""A step's name, kind and service."""

ROOT_FLOW: NodeKey = "", "root flow", None
FAILED, TIMED_OUT, RETRIED, UNFINISHED = 1, 2, 4, 8
AMOUNTS = len(Calls.__struct_fields__) - CALL_NAMES
STEP_COLUMNS = [
    ("node", "<u4"),  # a place in Shape.nodes
    ("flags", "u1"),
    ("duration", "<i8"),
    ("own", "<i8"),
    ("critical", "<i8"),
]

_pack_step = struct.Struct("<IBqqq").pack
_pack_amounts = struct.Struct(f"<{AMOUNTS}d").pack
_BATCH_BYTES = 2**20
_FLAGS = {"ERR": FAILED, "TIMEOUT": FAILED | TIMED_OUT}


class Shape(Struct, frozen=True, eq=False, gc=False, array_like=True):
    """What a run's numbers are of, and its path.

    Many runs have the same, and mostly share one object, so it hashes by identity.
    """

    nodes: tuple[NodeKey, ...]
    calls: tuple[CallKey, ...]
    path: tuple[str, ...]


_shared_shape = lru_cache(256)(Shape)


class Figures(Struct, gc=False, array_like=True):
    """One run's numbers.

    Attributes:
        guessed: Whether any order among its steps was guessed from timing.
        steps: A row of `STEP_COLUMNS` for each step, in nanoseconds.
        calls: A row of `AMOUNTS` doubles for each of `Shape.calls`.
    """

    run: str
    trace_id: str
    start_ns: int
    duration_ns: int | None
    failed: bool
    cancelled: bool
    partial: bool
    guessed: bool
    steps: bytes
    calls: bytes
    causes: Sequence[ErrorOrigin]
    scores: Mapping[str, bool | float | str]


class FigureColumns(NamedTuple):
    """The shapes and `Figures` of some runs, a column for each field, as a database gives them."""

    shape: Sequence[Shape]
    run: Sequence[str]
    trace_id: Sequence[str]
    start_ns: Sequence[int]
    duration_ns: Sequence[int | None]
    failed: Sequence[int]
    cancelled: Sequence[int]
    partial: Sequence[int]
    guessed: Sequence[int]
    steps: Sequence[bytes]
    calls: Sequence[bytes]
    causes: Sequence[Sequence[ErrorOrigin]]
    scores: Sequence[Mapping[str, bool | float | str] | None]

    def example(self, at: int) -> tuple[int, str, str]:
        """What names a run, so that the earliest is the least."""
        return self.start_ns[at], self.trace_id[at], self.run[at]


def in_columns(all_figures: Iterable[tuple[Shape, Figures]]) -> Iterator[FigureColumns]:
    """In batches of a bounded size."""
    rows, size = [], 0
    for shape, figures in all_figures:
        rows.append((shape, *structs.astuple(figures)))
        if (size := size + len(figures.steps)) >= _BATCH_BYTES:
            yield FigureColumns(*zip(*rows, strict=True))
            rows, size = [], 0
    if rows:
        yield FigureColumns(*zip(*rows, strict=True))


def summed_calls(keys: Sequence[CallKey], packed: Iterable[bytes]) -> list[Calls]:
    """Adds up `Figures.calls` of runs whose `Shape.calls` are ``keys``."""
    joined, width = b"".join(packed), AMOUNTS * len(keys)
    amounts = struct.unpack(f"<{len(joined) // 8}d", joined)
    totals = (int(sum(amounts[at::width])) for at in range(width))
    return [Calls(*key, *islice(totals, AMOUNTS)) for key in keys]


def figures_of(
    timeline: Timeline, causes: Sequence[ErrorOrigin], calls: Sequence[Calls]
) -> tuple[Shape, Figures]:
    run, root = timeline.run, timeline.run.root
    own, critical = timeline.index.own_times(), critical_times(timeline)
    root_flow = root if root.kind == "flow" else None
    nodes: dict[NodeKey, int] = {}
    steps = []
    for step in run.steps:
        step_id, end_ns = step.id, step.end_ns
        key = ROOT_FLOW if step is root_flow else (step.node, step.kind, step.service)
        flags = 0 if step.status == "OK" else _FLAGS.get(step.status, 0)
        if step.attempt > 1:
            flags |= RETRIED
        if end_ns is None:
            flags, end_ns = flags | UNFINISHED, timeline.index.ends[step_id]
        node, duration = nodes.setdefault(key, len(nodes)), end_ns - step.start_ns
        steps.append(_pack_step(node, flags, duration, own[step_id], critical.get(step_id, 0)))
    call_keys, amounts = [], []
    for row in map(structs.astuple, calls):
        call_keys.append(row[:CALL_NAMES])
        amounts.append(_pack_amounts(*row[CALL_NAMES:]))
    return _shared_shape(tuple(nodes), tuple(call_keys), path_of(run)), Figures(
        run.id,
        run.trace_id,
        root.start_ns,
        None if root.end_ns is None else root.end_ns - root.start_ns,
        run.failed,
        root.status == "CANCELLED",
        run.partial,
        timeline.guessed,
        b"".join(steps),
        b"".join(amounts),
        causes,
        run.scores,
    )
