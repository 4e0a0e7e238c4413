"""Counts and percentiles of a stream, in bounded memory."""

from array import array
from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

from msgspec import Struct

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

EXACT_VALUES = 500_000
MOST_GROUPS = 10_000
_BUCKET_WIDTH = 0.002  # in log space, so that a folded value is within 0.1% of the truth


class Latency(Struct, frozen=True):
    """A distribution of durations, in seconds."""

    mean: float
    p50: float
    p95: float
    p99: float
    max: float


class Durations:
    """Nanoseconds. Append to ``fresh``; they stay exact until `fold` puts them in buckets."""

    __slots__ = ("_buckets", "_most", "_total", "fresh")

    def __init__(self) -> None:
        self.fresh = array("d")
        self._buckets: Counter[float] = Counter()
        self._total = self._most = 0.0

    def __len__(self) -> int:
        return len(self.fresh) + self._buckets.total()

    def total_seconds(self) -> float:
        return (self._total + sum(self.fresh)) / 1e9

    def fold(self) -> None:
        import numpy as np

        values = np.array(self.fresh)
        del self.fresh[:]
        self._total += float(values.sum())
        self._most = float(values.max(initial=self._most))
        buckets, counts = np.unique(np.rint(np.log1p(values) / _BUCKET_WIDTH), return_counts=True)
        middles = np.expm1(buckets * _BUCKET_WIDTH)
        self._buckets.update(dict(zip(middles.tolist(), counts.tolist(), strict=True)))

    def latency(self) -> Latency | None:
        """Percentiles interpolate between the nearest two values. None if there are none."""
        count = len(self)
        if not count:
            return None
        most = max(self._most, max(self.fresh, default=0))
        ranks = [(count - 1) * share for share in (0.99, 0.95, 0.5)]
        found: list[float] = []
        seen, below = 0, 0.0
        for value, repeats in sorted((Counter(self.fresh) + self._buckets).items()):
            while ranks and ranks[-1] <= seen + repeats - 1:
                short = max(seen - ranks.pop(), 0)
                found.append(min(value - short * (value - below), most) / 1e9)
            seen, below = seen + repeats, value
        p50, p95, p99 = found
        return Latency(self.total_seconds() / count, p50, p95, p99, most / 1e9)


class Commonest(Generic[K, T]):
    """Counts keys, and keeps an example of each. When full, it forgets the rarer half."""

    def __init__(self) -> None:
        self.forgot = False
        self._counts: Counter[K] = Counter()
        self._examples: dict[K, T] = {}

    def add(self, key: K, example: T) -> None:
        if len(self._counts) >= MOST_GROUPS and key not in self._counts:
            self.forgot = True
            self._counts = Counter(dict(self._counts.most_common(MOST_GROUPS // 2)))
            self._examples = {kept: self._examples[kept] for kept in self._counts}
        self._counts[key] += 1
        self._examples.setdefault(key, example)

    def top(self, most: int) -> list[tuple[K, int, T]]:
        return [(key, count, self._examples[key]) for key, count in self._counts.most_common(most)]
