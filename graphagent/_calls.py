"""Turns each call of a function, a coroutine or a generator into a step.

A mistake in recording, as with a library's version that an adapter has not met, never reaches the
program. It gives one warning, and the call goes on.
"""

import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

from ._current import current
from ._observers import logger
from ._open_step import leave, restore_current
from ._signals import reraise_if_from_signal
from ._step import RunningStep

Begin = Callable[..., "Call | None"]
"""Takes a call's arguments and starts its step, or gives None to leave the call alone."""


class Call:
    """One call's step. A subclass reads what the call gave."""

    def __init__(self, step: RunningStep) -> None:
        self.step = step

    def inside(self) -> AbstractContextManager[None]:
        """Is entered whenever the call's own code runs."""
        return Inside(self.step)

    def run(self, function: Any, args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def arun(self, function: Any, args: Any, kwargs: Any) -> Awaitable[Any]:
        awaitable: Awaitable[Any] = function(*args, **kwargs)
        return awaitable

    def iterate(self, items: Any) -> Any:
        """The generator, plain or async, to run in place of the function's own."""
        return items

    def returned(self, value: Any) -> None:
        self.step.finish()

    def raised(self, error: BaseException) -> None:
        # `leave` is safe in the garbage collector, which is what closes some abandoned streams.
        leave(self.step, current.set(self.step), False, error)

    def timed_out(self, error: BaseException) -> None:
        described = {"type": type(error).__name__, "message": str(error), "stack": ""}
        self.step.end("TIMEOUT", False, described)

    def yielded(self, value: Any) -> None:
        """Takes each item of a stream, or what a context manager gave."""


class CallRecorder:
    """Wraps functions. As a context manager, it contains the errors of recording them."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._warned = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        reraise_if_from_signal(error)
        if not self._warned:
            self._warned = True
            logger.warning("part of what %s did is not recorded: %r", self._subject, error)
        return True

    def recording(self, original: Any, begin: Begin) -> Callable[..., Any]:
        """Makes a step of each call of a function, coroutine function or generator function."""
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

        return run

    def begin(self, begin: Begin, args: Any, kwargs: Any) -> Call | None:
        with self:
            return begin(*args, **kwargs)
        return None

    def end(self, call: Call, value: Any = None, error: BaseException | None = None) -> None:
        with self:
            return call.returned(value) if error is None else call.raised(error)
        return call.step.finish(error=error)

    def call(self, call: Call | None, function: Any, args: Any, kwargs: Any) -> Any:
        if call is None:
            return function(*args, **kwargs)
        try:
            with call.inside():
                value = call.run(function, args, kwargs)
        except BaseException as error:
            self.end(call, error=error)
            raise
        self.end(call, value)
        return value

    async def acall(self, call: Call | None, function: Any, args: Any, kwargs: Any) -> Any:
        if call is None:
            return await function(*args, **kwargs)
        try:
            with call.inside():
                value = await call.arun(function, args, kwargs)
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
            items = call.iterate(items)
            resume, sent = items.send, None
            while True:
                try:
                    with call.inside():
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
            items = items if call is None else call.iterate(items)
            resumed = _first_item(items)
            while True:
                try:
                    with call.inside() if call else Inside(None):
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
            self._token = current.set(self._step)

    def __exit__(self, *_: object) -> None:
        if self._step is not None:
            restore_current(self._token)
