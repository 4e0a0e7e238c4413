"""What the frameworks' adapters share: turning a call of the library's into a step."""

import functools
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from graphagent._adapting import Begin, Call, CallRecorder, Inside

from .setup import Setup

__all__ = ["Call", "Inside", "RecordedBlock", "Recorder"]


class Recorder(CallRecorder):
    """Wraps one library's functions, for as long as its adapter is on."""

    def __init__(self, setup: Setup, library: str) -> None:
        super().__init__(library)
        self.setup = setup

    def wrap(self, owner: Any, name: str, begin: Begin) -> None:
        """Makes a step of each call of a function, coroutine function or generator function."""
        self.replace(owner, name, self.recording(getattr(owner, name), begin))

    def replace(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        self.setup.patch(owner, name, functools.wraps(getattr(owner, name))(replacement))

    def begin(self, begin: Begin, args: Any, kwargs: Any) -> Call | None:
        # Another tool may have wrapped our wrapper, and so still call it after `stop`.
        return super().begin(begin, args, kwargs) if self.setup.is_on else None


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

    def _enter(self, call: Call) -> None:
        self._inside = call.inside()
        self._inside.__enter__()

    async def __aenter__(self) -> Any:
        call = self._call = self._recorder.begin(self._begin, (), {})
        if call is None:
            return await self._manager.__aenter__()
        self._enter(call)
        try:
            value = await self._manager.__aenter__()
        except BaseException as error:
            self._inside.__exit__(None, None, None)
            self._recorder.end(call, error=error)
            raise
        if not self._holds_block:
            self._inside.__exit__(None, None, None)
        with self._recorder:
            call.yielded(value)
        return value

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> Any:
        if self._call is None:
            return await self._manager.__aexit__(kind, error, traceback)
        if not self._holds_block:
            self._enter(self._call)
        try:
            suppressed = await self._manager.__aexit__(kind, error, traceback)
            error = None if suppressed else error
            return suppressed
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._inside.__exit__(None, None, None)
            self._recorder.end(self._call, error=error)
