"""Counts and percentiles of a stream, in bounded memory."""

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from math import expm1, fsum
from typing import Any, Generic, TypeVar

from msgspec import Struct

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=tuple[Any, ...])

EXACT_VALUES = 500_000
MOST_GROUPS = 10_000
MOST_LISTED = 100
_WORTH_NUMPY = 20_000
BUCKET_WIDTH = 0.002  # in log space, so that a folded value is within 0.1% of the truth


class Latency(Struct, frozen=True):
    """A distribution of durations, in seconds."""

    mean: float
    p50: float
    p95: float
    p99: float
    max: float


class ScoreStats(Struct, frozen=True):
    """The runs that have one score.

    Attributes:
        mean: Of its numbers, with true as 1 and false as 0; None if it is always text.
        texts: How many runs have each text, the commonest first.
    """

    name: str
    count: int
    mean: float | None
    texts: Mapping[str, int]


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
        counts = np.bincount(np.rint(np.log1p(values.clip(0)) / BUCKET_WIDTH).astype(np.intp))
        buckets = np.flatnonzero(counts)
        total, most = float(values.sum()), float(values.max(initial=0))
        self.add_buckets(buckets.tolist(), counts[buckets].tolist(), total, most)

    def add_buckets(
        self, buckets: Sequence[float], counts: Sequence[int], total: float, most: float
    ) -> None:
        """A value's bucket is the nearest whole number to ``log1p(value) / BUCKET_WIDTH``."""
        self._total, self._most = self._total + total, max(self._most, most)
        for bucket, count in zip(buckets, counts, strict=True):
            self._buckets[expm1(bucket * BUCKET_WIDTH)] += count

    def latency(self) -> Latency | None:
        """Percentiles interpolate between the nearest two values. None if there are none."""
        count = len(self)
        if not count:
            return None
        if self._buckets:  # all or none, so that the answer does not depend on their order
            self.fold()
        values = sorted(self._buckets) if self._buckets else self._sorted_fresh()
        ends = list(accumulate(map(self._buckets.__getitem__, values))) if self._buckets else None
        most = self._most if self._buckets else values[-1]

        def percentile(share: float) -> float:
            rank, beyond = divmod((count - 1) * share, 1)
            ranks = int(rank), min(int(rank) + 1, count - 1)
            low, high = (values[bisect_right(ends, at) if ends else at] for at in ranks)
            return min(low + beyond * (high - low), most) / 1e9

        p50, p95, p99 = map(percentile, (0.5, 0.95, 0.99))
        return Latency(self.total_seconds() / count, p50, p95, p99, most / 1e9)

    def _sorted_fresh(self) -> Sequence[float]:
        if len(self.fresh) < _WORTH_NUMPY:
            return sorted(self.fresh)
        import numpy as np

        return array("d", np.sort(self.fresh).tobytes())


class ScoreTally:
    """The scores of many runs, by name."""

    def __init__(self) -> None:
        self._numbers: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._texts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, scores: Mapping[str, bool | float | str]) -> None:
        for name, value in scores.items():
            if isinstance(value, str):
                self._texts[name][value] += 1
            else:
                self._numbers[name].append(value)

    def result(self) -> tuple[ScoreStats, ...]:
        return tuple(map(self._one, sorted({*self._numbers, *self._texts})))

    def _one(self, name: str) -> ScoreStats:
        numbers, texts = self._numbers[name], self._texts[name]
        mean = fsum(number / len(numbers) for number in numbers) if numbers else None
        commonest = sorted(texts.items(), key=lambda item: (-item[1], item[0]))
        return ScoreStats(name, len(numbers) + texts.total(), mean, dict(commonest[:MOST_LISTED]))


class _Group(Struct, Generic[T]):
    count: int
    example: T


class Commonest(Generic[K, T]):
    """Counts keys, and keeps the least example of each. When full, it forgets the rarer half."""

    def __init__(self) -> None:
        self.forgot = False
        self._groups: dict[K, _Group[T]] = {}

    def add(self, key: K, example: T, count: int = 1) -> None:
        if (group := self._groups.get(key)) is not None:
            group.count += count
            if example < group.example:
                group.example = example
            return
        if len(self._groups) >= MOST_GROUPS:
            self.forgot = True
            self._groups = dict(self._commonest(MOST_GROUPS // 2))
        self._groups[key] = _Group(count, example)

    def top(self) -> list[tuple[K, int, T]]:
        return [(key, group.count, group.example) for key, group in self._commonest(MOST_LISTED)]

    def _commonest(self, most: int) -> list[tuple[K, _Group[T]]]:
        return sorted(self._groups.items(), key=lambda it: (-it[1].count, it[1].example))[:most]
