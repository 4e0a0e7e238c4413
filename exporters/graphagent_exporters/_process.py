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

EXIT_SECONDS = 30
EXIT_SECONDS_WITHOUT_PROGRESS = 5

destinations: WeakSet[Destination] = WeakSet()


def watch_worker_exit() -> None:
    """A process that multiprocessing forked runs its finalizers at the end, but not atexit's."""
    if "multiprocessing" in sys.modules:
        from multiprocessing import parent_process, util

        if parent_process() is not None:
            util.Finalize(None, _close_all, exitpriority=0)


def _close_all() -> None:
    """Wait for all at once: for long while steps are leaving, briefly if none are."""
    closing = {destination: destination._begin_closing() for destination in list(destinations)}
    started = progressed = monotonic()
    queued = 0
    while waiting := [done for done in closing.values() if not done.is_set()]:
        before, queued = queued, sum(destination.stats.queued for destination in closing)
        now = monotonic()
        if queued != before:
            progressed = now
        if now > min(started + EXIT_SECONDS, progressed + EXIT_SECONDS_WITHOUT_PROGRESS):
            break
        waiting[0].wait(0.1)
    for destination in closing:
        destination.close(0)


def _start_afresh() -> None:
    for destination in list(destinations):
        destination._after_fork()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
