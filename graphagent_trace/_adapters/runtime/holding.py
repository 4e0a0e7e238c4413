"""Tells how long a turn really held its loop, from how long it only seemed to.

On a busy machine a thread may stand still for milliseconds in the midst of any code, and so may
one that waits for the GIL or collects garbage.
Linux counts what a thread did. Elsewhere we go by the clock.
"""

import gc
import sys
import threading
from time import perf_counter_ns, process_time_ns, thread_time_ns
from typing import NamedTuple

from ..support.patcher import Patcher

SHORT_NS = 1_000_000
"""A turn this short is not worth a system call, and a reading this old still serves."""
IDLE_NS = 50_000
"""The loop cannot have slept in less time than this."""


class _Collections(threading.local):
    """The time that this thread has spent collecting garbage, which is everyone's."""

    total_ns = started_ns = 0

    def note(self, phase: str, info: object) -> None:
        if phase == "start":
            self.started_ns = perf_counter_ns()
        elif self.started_ns:
            self.total_ns += perf_counter_ns() - self.started_ns


_collections = _Collections()


def time_collections(patcher: Patcher) -> None:
    gc.callbacks.append(_collections.note)
    patcher.on_stop(lambda: gc.callbacks.remove(_collections.note))


class Reading(NamedTuple):
    collecting_ns: int = 0
    own_cpu_ns: int = 0
    process_cpu_ns: int = 0
    sleeps: int | None = None
    """How often the thread has given up the processor of its own accord."""

    def held_since(self, earlier: "Reading", elapsed_ns: int) -> int:
        return max(
            0, self._busy_since(earlier, elapsed_ns) - self.collecting_ns + earlier.collecting_ns
        )

    def _busy_since(self, earlier: "Reading", elapsed_ns: int) -> int:
        if self.sleeps is None or earlier.sleeps is None:
            return elapsed_ns
        own_ns, sleeps = self.own_cpu_ns - earlier.own_cpu_ns, self.sleeps - earlier.sleeps
        if sleeps == 0:
            return min(own_ns, elapsed_ns)
        # A thread that wants the GIL wakes once in each switch interval, while another one runs.
        others_ns = self.process_cpu_ns - earlier.process_cpu_ns - own_ns
        for_gil_ns = max(0, min(others_ns, int(sleeps * sys.getswitchinterval() * 1e9)))
        return min(max(own_ns, elapsed_ns - for_gil_ns), elapsed_ns)


if sys.platform == "linux":
    from resource import RUSAGE_THREAD, getrusage

    def read() -> Reading:
        sleeps = getrusage(RUSAGE_THREAD).ru_nvcsw
        return Reading(_collections.total_ns, thread_time_ns(), process_time_ns(), sleeps)
else:

    def read() -> Reading:
        return Reading(_collections.total_ns)
