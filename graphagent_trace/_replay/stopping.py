"""Ends a replay, whatever the program catches."""

import _thread
import asyncio
import signal
import threading
from contextlib import ExitStack, suppress
from time import sleep
from typing import NamedTuple

from .record import Recorded

PATIENCE_SECONDS = 2


class Stopped(BaseException):
    """Not an Exception, so that no client tries again, and no framework tells the model."""


class Stop(NamedTuple):
    """Why a replay ended early.

    Attributes:
        run: The id of the new run in which it did, if there is one.
        recorded: The call at whose place it did.
        is_a_change: Whether the step's own differences say why.
    """

    reason: str
    run: str | None
    recorded: Recorded | None
    is_a_change: bool
    time_ns: int


class Interrupter:
    """`Stopped` may end only a worker, for which the rest of the program then waits for ever."""

    def __init__(self, undo: ExitStack) -> None:
        self._is_on, self._has_cancelled = True, False
        self._thread: int | None = None
        self._task: asyncio.Task[object] | None = None
        with suppress(RuntimeError):
            self._task = asyncio.current_task()
        is_main = threading.current_thread() is threading.main_thread()
        if self._task is None and is_main and hasattr(signal, "SIGURG"):
            # This signal is ignored by default, so one that comes too late does no harm.
            before = signal.signal(signal.SIGURG, self._raise)
            undo.callback(signal.signal, signal.SIGURG, before or signal.SIG_DFL)
            self._thread = _thread.get_ident()

    def start(self) -> None:
        _thread.start_new_thread(self._keep_interrupting, ())

    def close(self) -> None:
        self._is_on = False
        if self._has_cancelled and self._task is not None:
            self._task.uncancel()

    def _keep_interrupting(self) -> None:
        while sleep(PATIENCE_SECONDS) or self._is_on:  # type: ignore[func-returns-value]
            if self._thread is not None:
                signal.pthread_kill(self._thread, signal.SIGURG)
            elif self._task is not None:
                with suppress(RuntimeError):  # its loop has closed
                    self._task.get_loop().call_soon_threadsafe(self._cancel, self._task)

    def _cancel(self, task: "asyncio.Task[object]") -> None:
        if self._is_on and not self._has_cancelled:
            self._has_cancelled = task.cancel()

    def _raise(self, *_: object) -> None:
        if self._is_on:
            raise Stopped
