"""Tells change from noise, for many measures at once.

This is Westfall and Young's permutation test. Runs are dealt out to the two sides at random, and
a difference counts only if it is larger than the largest that any measure shows in nearly all
of those deals. So the chance of even one false alarm is `FALSE_ALARMS`, however many measures
there are, however they are distributed, and however they depend on each other.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

FALSE_ALARMS = 0.02
DEALS = 999
_MEASURES_AT_ONCE = 128

Column = tuple[NDArray[np.intp], NDArray[np.float64]]
"""The runs that have a measure, numbered from the first side on, and its values in them."""


def p_values(columns: Sequence[Column], before: int, after: int) -> list[float]:
    """For each measure, how often chance gives any measure so large a difference of means."""
    random = np.random.default_rng(0)  # the same runs always give the same answer
    deals = np.zeros((DEALS + 1, before + after), np.float32)
    deals[:, before:] = 1
    for deal in deals[1:]:  # the first is the real one
        random.shuffle(deal)
    real: list[float] = []
    largest = np.zeros(DEALS + 1, np.float32)
    for first in range(0, len(columns), _MEASURES_AT_ONCE):
        batch = columns[first : first + _MEASURES_AT_ONCE]
        scores = np.zeros((len(batch), before + after), np.float32)
        for row, (runs, values) in zip(scores, batch, strict=True):
            if values.min() < values.max():
                centred = values - values.mean()
                row[runs] = centred / np.linalg.norm(centred)
        differences = np.abs(scores @ deals.T)
        real += differences[:, 0].tolist()
        largest = np.maximum(largest, differences.max(axis=0))
    # Equal differences, summed in another order, must still count as equal.
    smaller = np.searchsorted(np.sort(largest), np.array(real) * (1 - 1e-4))
    return [(DEALS + 1 - count) / (DEALS + 1) for count in smaller.tolist()]


def ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Equal values share a rank. A test of ranks is not swayed by outliers."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[groups], np.float64)
