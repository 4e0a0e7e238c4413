"""Makes steps of the program's own functions, when a model's reply has asked for them by name."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import partial
from threading import Lock
from time import monotonic, thread_time
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from graphagent._adapting import current_step

from ..._content import apis
from ..support.calls import Recorder
from ..support.setup import Setup
from .calls import FUNCTION, ToolCall, begin_if_asked
from .program import functions_defining, functions_named, functions_with
from .registries import note_functions, registered_as, tool_run_by, tools_by_code
from .trampolines import can_have_trampoline, original_of, trampoline
from .turns import Ask, is_asked_for, name_listeners

MOST_NAMES = 10_000
FREE_SECONDS = 1.0
SHARE_OF_TIME = 0.01
"""Searches may take this share of the program's time, beyond their first `FREE_SECONDS`."""

_ANNOTATIONS = "__annotate__" if sys.version_info >= (3, 14) else "__annotations__"  # unevaluated


def install(setup: Setup) -> None:
    functions = _Functions(setup)
    name_listeners.append(functions)
    setup.on_stop(functions.restore)
    setup.on_stop(partial(name_listeners.remove, functions))


def watch_function(name: str, offered: list[str]) -> bool:
    """Search now, whatever that costs. Returns whether a function of that name is watched."""
    return any(each.watch(name, offered) for each in name_listeners if isinstance(each, _Functions))


class _Functions(Recorder):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "a tool's function")
        self._misses: dict[str, int] = {}
        self._to_search: set[str] = set()
        self._changed: WeakKeyDictionary[FunctionType, tuple[CodeType, CodeType]]
        self._changed = WeakKeyDictionary()
        self._annotations: dict[CodeType, Any] = {}
        self._inner_trampolines: list[CodeType] = []
        self._earned_since = monotonic() - FREE_SECONDS / SHARE_OF_TIME
        self._lock = Lock()

    def asked_for(self, name: str, request: apis.Request | None) -> None:
        if name in self._misses and name not in self._to_search:
            return
        # Another thread's search may be for this very name. The limit is for a forked child.
        if self._earned_since < monotonic() and self._lock.acquire(timeout=FREE_SECONDS):
            started = thread_time()
            try:
                with self:
                    self._search(name, request.tool_names if request else [])
            finally:
                most_saved = monotonic() - FREE_SECONDS / SHARE_OF_TIME
                spent = (thread_time() - started) / SHARE_OF_TIME
                self._earned_since = max(self._earned_since, most_saved) + spent
                self._lock.release()

    def watch(self, name: str, offered: list[str]) -> bool:
        with self._lock:
            if not self._is_watched(name):
                self._to_search.add(name)
                self._search(name, offered)
            return self._is_watched(name)

    def _is_watched(self, name: str) -> bool:
        return any(_has_trampoline(ours, name) for _, ours in list(self._changed.values()))

    def missed(self, name: str) -> None:
        """Its function may be new, as in a notebook, so look again, ever more rarely."""
        if name in self._misses:
            misses = self._misses[name] = self._misses[name] + 1
            if misses.bit_count() == 1:
                self._to_search.add(name)

    def restore(self) -> None:
        tools_by_code.clear()
        for function, (original, ours) in list(self._changed.items()):
            if function.__code__ is ours:  # or it has been reloaded meanwhile
                function.__code__ = original
        for closure in functions_with(self._inner_trampolines):
            closure.__code__ = original_of(closure.__code__) or closure.__code__

    def _search(self, name: str, offered: list[str]) -> None:
        if name in self._misses and name not in self._to_search:
            return
        if len(self._misses) >= MOST_NAMES:
            self._misses.clear()
            self._to_search.clear()
            tools_by_code.clear()
        inner: dict[CodeType, CodeType] = {}
        for function in functions_named(name) or self._otherwise_named(name, offered):
            self._change(function, self._hooked(function.__code__, name, inner, is_inner=False))
        for closure in functions_with(list(inner)):
            self._change(closure, inner[closure.__code__])
        self._misses.setdefault(name, 0)
        self._to_search.discard(name)

    def _otherwise_named(self, name: str, offered: list[str]) -> list[FunctionType]:
        """Those that are registered under a tool's name, or named like ``_handle_NAME``."""
        functions = registered_as(name, offered)
        if not functions:
            stem = re.escape(name)
            pattern = re.compile(
                rf"_(?:{stem})|_?(?:tool|handle|do)_{stem}|_?{stem}_(?:tool|handler)"
            )
            functions = functions_defining(lambda code: bool(pattern.fullmatch(code.co_name)))
            functions = [each for each in functions if pattern.fullmatch(each.__code__.co_name)]
            if len(set(functions)) != 1:
                return []
        codes = note_functions(name, functions)
        return functions + functions_defining(codes.__contains__)

    def _hooked(
        self, code: CodeType, name: str, inner: dict[CodeType, CodeType], is_inner: bool = True
    ) -> CodeType:
        """That code, with a trampoline for each function of that tool, even one that it defines.

        ``inner`` gets the inner codes that changed, since closures of them may exist already.
        """
        if original_of(code) is not None:
            return code
        is_tool = code.co_name == name or name in tools_by_code.get(code, ())
        if is_tool and can_have_trampoline(code):
            changed = trampoline(code, self._wrap)
            if is_inner:
                self._inner_trampolines.append(changed)
        else:
            constants = tuple(
                self._hooked(constant, name, inner) if type(constant) is CodeType else constant
                for constant in code.co_consts
            )
            if all(new is old for new, old in zip(constants, code.co_consts, strict=True)):
                return code
            changed = code.replace(co_consts=constants)
        if is_inner:
            inner[code] = changed
        return changed

    def _change(self, function: FunctionType, code: CodeType) -> None:
        if code is not function.__code__:
            original, ours = self._changed.get(function, (None, None))
            is_ours = original is not None and function.__code__ is ours
            self._changed[function] = original if original and is_ours else function.__code__, code
            self._annotations[function.__code__] = getattr(function, _ANNOTATIONS)
            function.__code__ = code

    def _wrap(self, function: FunctionType) -> Callable[..., Any]:
        run = self.acall if function.__code__.co_flags & inspect.CO_COROUTINE else self.call

        def call(*args: Any, **kwargs: Any) -> Any:
            tool = self.begin(self._begin_tool, (function, args, kwargs), {})
            return run(tool, function, args, kwargs)

        return call

    def _begin_tool(self, function: FunctionType, args: Any, kwargs: Any) -> ToolCall | None:
        code = function.__code__
        arguments = dict(zip(code.co_varnames[: code.co_argcount], args, strict=False))
        if code.co_argcount and code.co_varnames[0] in ("self", "cls"):
            del arguments[code.co_varnames[0]]
        arguments |= kwargs
        name = tool_run_by(code, args) or code.co_name

        def may_be(ask: Ask) -> bool:
            return ask.fits(arguments) if name == code.co_name else ask.is_surely(None, arguments)

        call = begin_if_asked(self.setup, name, arguments, may_be, layer=FUNCTION)
        if call is not None:
            setattr(function, _ANNOTATIONS, self._annotations.get(code))
            call.function = function
        elif ToolCall.stand_in is not None:
            ToolCall.stand_in.before_unasked(name, function, is_asked_for(current_step(), name))
        return call


def _has_trampoline(code: CodeType, name: str) -> bool:
    if (original := original_of(code)) is not None:
        return code.co_name == name or name in tools_by_code.get(original, ())
    return any(type(inner) is CodeType and _has_trampoline(inner, name) for inner in code.co_consts)
