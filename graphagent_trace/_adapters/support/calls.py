"""What the frameworks' adapters share: turning a call of the library's into a step.

An adapter's own mistakes, as with a version that it has not met, never reach the program. They
give one warning, and the call goes on.
"""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any

from graphagent._adapting import (
    RunningStep,
    leave,
    make_current,
    reraise_if_from_signal,
    restore_current,
)

from .setup import Setup

Begin = Callable[..., "Call | None"]
"""Takes a call's arguments and starts its step, or gives None to leave the call alone."""


class Call:
    """One call's step. A subclass reads what the call gave."""

    def __init__(self, step: RunningStep) -> None:
        self.step = step

    def returned(self, value: Any) -> None:
        self.step.finish()

    def raised(self, error: BaseException) -> None:
        # `leave` is safe in the garbage collector, which is what closes some abandoned streams.
        leave(self.step, make_current(self.step), False, error)

    def timed_out(self, error: BaseException) -> None:
        described = {"type": type(error).__name__, "message": str(error), "stack": ""}
        self.step.end("TIMEOUT", False, described)

    def yielded(self, value: Any) -> None:
        """Takes each item of a stream, or what a context manager gave."""


class Recorder:
    """Wraps one library's functions. As a context manager, it contains the adapter's errors."""

    def __init__(self, setup: Setup, library: str) -> None:
        self.setup = setup
        self._library = library
        self._warned = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        reraise_if_from_signal(error)
        if not self._warned:
            self._warned = True
            self.setup.warn(f"part of what {self._library} did is not recorded: {error!r}")
        return True

    def wrap(self, owner: Any, name: str, begin: Begin) -> None:
        """Makes a step of each call of a function, coroutine function or generator function."""
        original = getattr(owner, name)
        run: Callable[..., Any]
        if inspect.isasyncgenfunction(original):
            run = self._async_generator(original, begin)
        elif inspect.isgeneratorfunction(original):
            run = self._generator(original, begin)
        elif inspect.iscoroutinefunction(original):

            async def run(*args: Any, **kwargs: Any) -> Any:
                return await self.acall(self.begin(begin, args, kwargs), original, args, kwargs)
        else:

            def run(*args: Any, **kwargs: Any) -> Any:
                return self.call(self.begin(begin, args, kwargs), original, args, kwargs)

        self.replace(owner, name, run)

    def replace(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        self.setup.patch(owner, name, functools.wraps(getattr(owner, name))(replacement))

    def begin(self, begin: Begin, args: Any, kwargs: Any) -> Call | None:
        with self:
            # Another tool may have wrapped our wrapper, and so still call it after `stop`.
            return begin(*args, **kwargs) if self.setup.is_on else None
        return None

    def end(self, call: Call, value: Any = None, error: BaseException | None = None) -> None:
        with self:
            return call.returned(value) if error is None else call.raised(error)
        return call.step.finish(error=error)

    def call(self, call: Call | None, function: Any, args: Any, kwargs: Any) -> Any:
        if call is None:
            return function(*args, **kwargs)
        try:
            with Inside(call.step):
                value = function(*args, **kwargs)
        except BaseException as error:
            self.end(call, error=error)
            raise
        self.end(call, value)
        return value

    async def acall(self, call: Call | None, function: Any, args: Any, kwargs: Any) -> Any:
        if call is None:
            return await function(*args, **kwargs)
        try:
            with Inside(call.step):
                value = await function(*args, **kwargs)
        except BaseException as error:
            self.end(call, error=error)
            raise
        self.end(call, value)
        return value

    def _generator(self, original: Any, begin: Begin) -> Callable[..., Any]:
        # The step is current only while the generator runs, never in its consumer.
        def run(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            items = original(*args, **kwargs)
            call = self.begin(begin, args, kwargs)
            if call is None:
                return (yield from items)
            resume, sent = items.send, None
            while True:
                try:
                    with Inside(call.step):
                        item = resume(sent)
                except StopIteration as stop:
                    self.end(call)
                    return stop.value
                except BaseException as error:
                    self.end(call, error=error)
                    raise
                with self:
                    call.yielded(item)
                try:
                    resume, sent = items.send, (yield item)
                except BaseException as thrown:
                    resume, sent = items.throw, thrown

        return run

    def _async_generator(self, original: Any, begin: Begin) -> Callable[..., Any]:
        async def run(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            items = original(*args, **kwargs)
            call = self.begin(begin, args, kwargs)
            resumed = _first_item(items)
            while True:
                try:
                    with Inside(call.step if call else None):
                        item = await resumed
                except BaseException as error:
                    exhausted = isinstance(error, StopAsyncIteration)
                    if call is not None:
                        self.end(call, error=None if exhausted else error)
                    if exhausted:
                        return
                    raise
                if call is not None:
                    with self:
                        call.yielded(item)
                try:
                    resumed = items.asend((yield item))
                except BaseException as thrown:
                    resumed = items.athrow(thrown)

        return run


def _first_item(items: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Starts a generator that its wrapper alone will close.

    If the event loop knew of both, it would close them at once when it shuts down, and log that
    one is already running.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return items.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


class Inside:
    """Makes a step current for a block. None changes nothing."""

    __slots__ = ("_step", "_token")

    def __init__(self, step: RunningStep | None) -> None:
        self._step = step

    def __enter__(self) -> None:
        if self._step is not None:
            self._token = make_current(self._step)

    def __exit__(self, *_: object) -> None:
        if self._step is not None:
            restore_current(self._token)


class RecordedBlock:
    """An async context manager whose step lasts for its block.

    The step is current while the manager enters and exits, and with `holds_block` in between.
    """

    def __init__(
        self,
        recorder: Recorder,
        manager: AbstractAsyncContextManager[Any],
        begin: Callable[[], Call | None],
        *,
        holds_block: bool,
    ) -> None:
        self._recorder, self._manager, self._begin = recorder, manager, begin
        self._holds_block = holds_block

    async def __aenter__(self) -> Any:
        call = self._call = self._recorder.begin(self._begin, (), {})
        if call is None:
            return await self._manager.__aenter__()
        self._token = make_current(call.step)
        try:
            value = await self._manager.__aenter__()
        except BaseException as error:
            restore_current(self._token)
            self._recorder.end(call, error=error)
            raise
        if not self._holds_block:
            restore_current(self._token)
        with self._recorder:
            call.yielded(value)
        return value

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        if self._call is None:
            return await self._manager.__aexit__(kind, error, traceback)
        if not self._holds_block:
            self._token = make_current(self._call.step)
        try:
            suppressed = await self._manager.__aexit__(kind, error, traceback)
            error = None if suppressed else error
            return suppressed
        except BaseException as raised:
            error = raised
            raise
        finally:
            restore_current(self._token)
            self._recorder.end(self._call, error=error)
