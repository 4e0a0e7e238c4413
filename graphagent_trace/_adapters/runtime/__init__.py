"""The runtime: finds each step's true causes and waits by watching asyncio and threads.

Each task, thread and callback is a strand (strands.py) with a frontier (frontier.py): the latest
steps whose ends it has heard of. Whatever passes control or data from one strand to another
passes news too: a wake-up (loops.py), finished work (futures.py, threads.py), a queue's item
(queues.py) or a signal (locks.py). The watcher reads the frontier as each step starts and ends.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, ModuleType

from graphagent._adapting import RunningStep, check_tasks, reraise_if_from_signal, set_watcher

from ..support.batches import note_senders_in_threads
from ..support.patcher import Patcher
from ..support.setup import Setup
from .futures import patch_joins
from .holding import time_collections
from .libraries import LIBRARIES
from .locks import patch_locks
from .loops import patch_asyncio_loop, patch_uvloop
from .ownership import serves_other_runs
from .queues import patch_queues
from .threads import patch_threads
from .watcher import step_ends, step_starts


def install(setup: Setup) -> None:
    runtime = Runtime(setup)
    if runtime.is_working():
        runtime.start()


class Runtime:
    """The engine's watcher. If it cannot follow the program, it undoes its patches."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def start(self) -> None:
        for patch in (patch_asyncio_loop, patch_joins, patch_queues, patch_locks, patch_threads):
            patch(self._setup)
        note_senders_in_threads(self._setup)
        self._setup.on_stop(check_tasks(serves_other_runs))
        time_collections(self._setup)
        for name, patch_library in {"uvloop": patch_uvloop, **LIBRARIES}.items():
            self._setup.when_imported(name, partial(_patch_library, name, patch_library))
        set_watcher(self)
        self._setup.on_stop(partial(set_watcher, None))

    def before_start(self, step: RunningStep) -> None:
        try:
            if self.is_working():
                step_starts(step)
        except Exception as error:
            self._fail(error)

    def before_end(self, step: RunningStep) -> None:
        try:
            step_ends(step, is_recorded=self.is_working())
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        reraise_if_from_signal(error)
        if isinstance(error, RecursionError):
            raise error  # the program's own, which merely struck here
        self._stand_down(f"The runtime failed with {error!r}")

    def _stand_down(self, why: str) -> None:
        if self._setup.is_on:
            self._setup.undo()
            self._setup.warn(f"{why}, so causes and waits are not watched, and order is inferred")

    def is_working(self) -> bool:
        """Asked at each step, since a program may replace asyncio's parts at any time."""
        if self._setup.is_on and (rival := _rival()):
            self._stand_down(rival)
        return self._setup.is_on


def _patch_library(name: str, patch: Callable[[Patcher, ModuleType], None], setup: Setup) -> None:
    patch(setup, sys.modules[name])


def _rival() -> str | None:
    """Why the runtime cannot follow this program, if it cannot."""
    if "_nest_patched" in vars(asyncio):
        return "nest_asyncio has replaced asyncio's loop and tasks"
    if type(threading.get_ident) is not BuiltinFunctionType:
        return "A library such as gevent has replaced threads"
    in_trio_run = getattr(sys.modules.get("trio.lowlevel"), "in_trio_run", None)
    if in_trio_run is not None and in_trio_run():
        return "trio's tasks would all look like one thread"
    return None
