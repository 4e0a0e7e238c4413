"""What a fork and the process's end mean for its destinations."""

import atexit
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, wraps
from threading import Event
from time import monotonic
from types import ModuleType
from typing import Any, Protocol
from weakref import WeakSet

DRAIN_SECONDS = 30
EXIT_STALL_SECONDS = 5

_ENDING_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")


class Drainable(Protocol):
    def _after_fork(self) -> None: ...
    def _begin_closing(self) -> Event: ...
    def _progress(self) -> int: ...
    def close(self, timeout: float) -> bool: ...


destinations: WeakSet[Drainable] = WeakSet()


def wait_while_steps_leave(
    wait: Callable[[float], bool], progress: Callable[[], int], stall_seconds: float
) -> bool:
    """Call ``wait`` until it gives True: for long while ``progress`` rises, and briefly if not."""
    started = progressed = monotonic()
    delivered = progress()
    while not wait(0.1):
        before, delivered, now = delivered, progress(), monotonic()
        if delivered > before:
            progressed = now
        if now > min(started + DRAIN_SECONDS, progressed + stall_seconds):
            return False
    return True


def drain(these: Sequence[Drainable], stall_seconds: float) -> None:
    """Close them all at once."""
    finished = [destination._begin_closing() for destination in these]
    wait_while_steps_leave(
        lambda seconds: all(done.wait(seconds) for done in finished),
        lambda: sum(destination._progress() for destination in these),
        stall_seconds,
    )
    for destination in these:
        destination.close(0)


def close_all() -> None:
    drain(list(destinations), EXIT_STALL_SECONDS)


@cache
def watch_abrupt_exits() -> None:
    """Close the destinations before the calls with which servers and workers skip atexit.

    multiprocessing's and Celery's children leave by ``os._exit``. uvicorn ends a clean shutdown
    by raising SIGTERM again, and others by sending it to themselves. A handler of ours could not
    see that, and would be the program's business besides.
    """
    _close_before(os, "_exit", lambda *_: True)
    _close_before(os, "kill", lambda pid, number: pid == os.getpid() and _is_fatal(number))
    _close_before(signal, "raise_signal", _is_fatal)


def _close_before(module: ModuleType, name: str, ends_process: Callable[..., bool]) -> None:
    original = getattr(module, name)

    @wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> None:
        try:
            with suppress(TypeError):  # wrong arguments are the original's to refuse
                if ends_process(*arguments):
                    close_all()
        finally:
            try:
                original(*arguments, **keywords)
            except BaseException as error:  # leave our frame out of the program's traceback
                error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
                raise

    wrapper.__module__ = module.__name__  # where pickle looks, as when it is given to a pool
    setattr(module, name, wrapper)


def _is_fatal(number: int) -> bool:
    ends = any(number == getattr(signal, name, None) for name in _ENDING_SIGNALS)
    return ends and signal.getsignal(number) == signal.SIG_DFL


def is_pool_worker() -> bool:
    """A pool kills its workers without notice, as soon as it has their results."""
    processes = sys.modules.get("multiprocessing.process")  # any worker has it; importing is slow
    return processes is not None and "PoolWorker" in processes.current_process().name


def _start_afresh() -> None:
    for destination in list(destinations):
        destination._after_fork()


atexit.register(close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
