"""Puts wrappers on PocketFlow's classes and their subclasses, and takes them off again."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from inspect import isfunction
from threading import RLock
from typing import Any, Self

from ...support.patcher import Function, Patcher, Wrap
from ...support.setup import Setup
from .attempts import Attempts
from .calls import Call, NodeCall, Walk, current_call

Recorder = Callable[[Any], AbstractContextManager[Call | None]]
"""Given the node whose method was called, the block in which to run that method."""

_UNRECORDED = nullcontext()


class Wrappers:
    """The wrappers, which stay on while any handle or any recorded run needs them."""

    def __init__(self) -> None:
        self._lock = RLock()  # a finalizer may end an abandoned run at any moment
        self._holders = 0
        self._patcher = Patcher()
        self._pocketflow: Any = None

    def turn_on(self, setup: Setup) -> None:
        self._pocketflow = import_module("pocketflow")
        self.hold()
        self._setup = setup
        setup.on_stop(self.release)

    def hold(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._install()
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._patcher.undo()

    # What to record when a wrapped method is called

    def _running(self, node: Any) -> AbstractContextManager[Call | None]:
        outer = current_call.get()
        if outer is None or outer.is_in_a_run_left():
            if not self._setup.is_on:
                return _UNRECORDED
            return _Root(self, self._pocketflow, self._setup, node)
        if outer.node is node and not outer.ended:
            return _UNRECORDED  # an override is calling super()
        return NodeCall(self._pocketflow, self._setup, node, outer)

    def _walking(self, flow: Any) -> AbstractContextManager[Call | None]:
        outer = current_call.get()
        return Walk(outer) if isinstance(outer, NodeCall) and outer.node is flow else _UNRECORDED

    # Putting them on

    def _install(self) -> None:
        pocketflow, self._patcher = self._pocketflow, Patcher()
        for cls in (pocketflow.Node, pocketflow.AsyncNode):
            self._wrap(cls, "_exec", _with_attempts)
        classes = [pocketflow.BaseNode]
        for cls in classes:
            classes.extend(type.__subclasses__(cls))
        for cls in set(classes):
            self._wrap_class(cls)

        def on_subclass(cls: Any, /, **options: object) -> None:
            super(pocketflow.BaseNode, cls).__init_subclass__(**options)
            with self._lock:
                if self._holders:
                    self._wrap_class(cls)

        if "__init_subclass__" not in vars(pocketflow.BaseNode):
            self._patcher.patch(pocketflow.BaseNode, "__init_subclass__", classmethod(on_subclass))

    def _wrap_class(self, cls: type) -> None:
        self._wrap(cls, "_run", partial(_around, self._running))
        self._wrap(cls, "_run_async", partial(_around_async, self._running))
        self._wrap(cls, "_orch", partial(_around, self._walking))
        self._wrap(cls, "_orch_async", partial(_around_async, self._walking))

    def _wrap(self, cls: type, name: str, wrap: Wrap) -> None:
        if isfunction(vars(cls).get(name)):
            self._patcher.wrap(cls, name, wrap)


class _Root(NodeCall):
    """An outermost node or flow, which keeps the wrappers on until it ends."""

    def __init__(self, wrappers: Wrappers, pocketflow: Any, setup: Setup, node: Any) -> None:
        super().__init__(pocketflow, setup, node, None)
        self._wrappers = wrappers

    def __enter__(self) -> Self:
        self._wrappers.hold()
        super().__enter__()
        self.step.annotate({"framework": "pocketflow"})  # so that advice uses PocketFlow's words
        return self

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        self._wrappers.release()


def _around(recorder: Recorder, method: Function) -> Function:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with recorder(self) as call:
            action = method(self, *args, **kwargs)
            if call is not None:
                call.returned(action)
            return action

    return wrapper


def _around_async(recorder: Recorder, method: Function) -> Function:
    async def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with recorder(self) as call:
            action = await method(self, *args, **kwargs)
            if call is not None:
                call.returned(action)
            return action

    return wrapper


def _with_attempts(retry_loop: Function) -> Function:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = current_call.get()
        if isinstance(call, NodeCall) and call.node is self:
            self = Attempts.if_several(call)
        return retry_loop(self, *args, **kwargs)

    return wrapper


install = Wrappers().turn_on
