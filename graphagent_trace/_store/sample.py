"""An even sample of runs, which depends on their ids alone, and so hardly changes as more come."""

import zlib
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import NamedTuple, TypeVar

from .._model.run import Run

T = TypeVar("T")

SAMPLE_RUNS = 1000
SAMPLE_STEPS = 50_000


class Sample(NamedTuple):
    """Some of ``total`` runs, or all of them, oldest first."""

    runs: list[Run]
    total: int

    @staticmethod
    def of(runs: Iterable[Run], total: int) -> "Sample":
        return Sample(sorted(runs, key=lambda run: (run.root.start_ns, run.id)), total)


def lot_of(run_id: str) -> int:
    """The runs with the lowest are drawn. Databases have this function too."""
    return zlib.crc32(run_id.encode(errors="replace"))


def sample_of(
    runs: Iterable[tuple[str, int, T]], most_runs: int, most_steps: int
) -> tuple[list[T], int]:
    """Takes each run's id, number of steps and any item. Gives the items drawn, and a count.

    They are drawn in order of `lot_of` until the next would pass a limit, but at least one is.
    """
    kept: list[tuple[int, str, int, T]] = []  # a heap, with the last to be drawn on top
    total = steps = 0
    first_left_out = -(2**32), ""
    for run_id, size, item in runs:
        total += 1
        if (rank := (-lot_of(run_id), run_id)) > first_left_out:
            heappush(kept, (*rank, size, item))
            steps += size
            while len(kept) > most_runs or (steps > most_steps and len(kept) > 1):
                last = heappop(kept)
                first_left_out, steps = last[:2], steps - last[2]
    return [item for *_, item in kept], total
