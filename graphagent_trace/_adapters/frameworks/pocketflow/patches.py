"""Puts wrappers on PocketFlow's classes and their subclasses, and takes them off again."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from importlib import import_module
from inspect import isfunction
from threading import RLock
from typing import Any, Self

from ...support.setup import Setup
from .attempts import Attempts
from .calls import Call, NodeCall, Walk, current_call

Method = Callable[..., Any]
Recorder = Callable[[Any], AbstractContextManager[Call | None]]
"""Given the node whose method was called, the block in which to run that method."""

_UNRECORDED = nullcontext()


class Patches:
    """The wrappers, which stay on while any handle or any recorded run needs them."""

    def __init__(self) -> None:
        self._lock = RLock()  # a finalizer may end an abandoned run at any moment
        self._holders = 0
        self._replaced: dict[tuple[type, str], tuple[object, object]] = {}
        self._pocketflow: Any = None

    def turn_on(self, setup: Setup) -> None:
        self._pocketflow = import_module("pocketflow")
        self._hold()
        self._setup = setup
        setup.on_stop(self._release)

    def _hold(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._install()
            self._holders += 1

    def _release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._remove()

    # What to record when a wrapped method is called

    def _running(self, node: Any) -> AbstractContextManager[Call | None]:
        outer = current_call.get()
        if outer is None:
            return _Root(self, node) if self._setup.is_on else _UNRECORDED
        if outer.node is node and not outer.ended:
            return _UNRECORDED  # an override is calling super()
        return NodeCall(self._pocketflow, self._setup, node, outer)

    def _walking(self, flow: Any) -> AbstractContextManager[Call | None]:
        outer = current_call.get()
        return Walk(outer) if isinstance(outer, NodeCall) and outer.node is flow else _UNRECORDED

    # Putting on and taking off

    def _install(self) -> None:
        pocketflow = self._pocketflow
        for cls in (pocketflow.Node, pocketflow.AsyncNode):
            self._wrap(cls, "_exec", _with_attempts)
        classes = [pocketflow.BaseNode]
        for cls in classes:
            self._wrap_class(cls)
            classes.extend(type.__subclasses__(cls))

        def on_subclass(cls: Any, /, **options: object) -> None:
            super(pocketflow.BaseNode, cls).__init_subclass__(**options)
            with self._lock:
                if self._holders:
                    self._wrap_class(cls)

        if "__init_subclass__" not in vars(pocketflow.BaseNode):
            self._replace(pocketflow.BaseNode, "__init_subclass__", classmethod(on_subclass))

    def _wrap_class(self, cls: type) -> None:
        self._wrap(cls, "_run", lambda method: _around(method, self._running))
        self._wrap(cls, "_run_async", lambda method: _around_async(method, self._running))
        self._wrap(cls, "_orch", lambda method: _around(method, self._walking))
        self._wrap(cls, "_orch_async", lambda method: _around_async(method, self._walking))

    def _wrap(self, cls: type, name: str, wrap: Callable[[Method], Method]) -> None:
        method = vars(cls).get(name)
        if isfunction(method) and (cls, name) not in self._replaced:
            self._replace(cls, name, wraps(method)(wrap(method)))

    def _replace(self, cls: type, name: str, ours: object) -> None:
        self._replaced[cls, name] = (vars(cls).get(name), ours)
        setattr(cls, name, ours)

    def _remove(self) -> None:
        for (cls, name), (original, ours) in list(self._replaced.items()):
            present = vars(cls).get(name)
            if present is ours and original is None:
                delattr(cls, name)
            elif present is ours:
                setattr(cls, name, original)
            elif present is not original:
                continue  # another tool has wrapped ours, which stays beneath it, idle
            del self._replaced[cls, name]


class _Root(NodeCall):
    """An outermost node or flow, which keeps the wrappers on until it ends."""

    def __init__(self, patches: Patches, node: Any) -> None:
        super().__init__(patches._pocketflow, patches._setup, node, None)
        self._patches = patches

    def __enter__(self) -> Self:
        self._patches._hold()
        super().__enter__()
        if self.setup.joins_any_run:  # among other frameworks, advice must know whose words to use
            self.step.annotate({"framework": "pocketflow"})
        return self

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        self._patches._release()


def _around(method: Method, recorder: Recorder) -> Method:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with recorder(self) as call:
            action = method(self, *args, **kwargs)
            if call is not None:
                call.returned(action)
            return action

    return wrapper


def _around_async(method: Method, recorder: Recorder) -> Method:
    async def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        with recorder(self) as call:
            action = await method(self, *args, **kwargs)
            if call is not None:
                call.returned(action)
            return action

    return wrapper


def _with_attempts(retry_loop: Method) -> Method:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = current_call.get()
        if isinstance(call, NodeCall) and call.node is self:
            self = Attempts.if_several(call)
        return retry_loop(self, *args, **kwargs)

    return wrapper


install = Patches().turn_on
