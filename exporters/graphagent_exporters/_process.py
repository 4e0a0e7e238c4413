"""What a fork and the process's exit mean for its destinations."""

from __future__ import annotations

import atexit
import os
import sys
from time import monotonic
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from ._destination import Destination

DRAIN_SECONDS = 30
EXIT_STALL_SECONDS = 5

destinations: WeakSet[Destination] = WeakSet()


def watch_worker_exit() -> None:
    """A process that multiprocessing forked runs its finalizers at the end, but not atexit's."""
    if "multiprocessing.util" in sys.modules:  # as in any such process; the import is slow
        from multiprocessing import parent_process, util

        if parent_process() is not None:
            util.Finalize(None, _close_all, exitpriority=0)


def drain(these: list[Destination], stall_seconds: float) -> None:
    """Close them all at once, waiting long while steps are leaving, and briefly if none are."""
    finished = [destination._begin_closing() for destination in these]
    started = progressed = monotonic()
    delivered = 0
    while waiting := [done for done in finished if not done.is_set()]:
        before, delivered = delivered, sum(d.stats.sent + d.stats.skipped for d in these)
        now = monotonic()
        if delivered > before:
            progressed = now
        if now > min(started + DRAIN_SECONDS, progressed + stall_seconds):
            break
        waiting[0].wait(0.1)
    for destination in these:
        destination.close(0)


def _close_all() -> None:
    drain(list(destinations), EXIT_STALL_SECONDS)


def _start_afresh() -> None:
    for destination in list(destinations):
        destination._after_fork()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
