"""Calls us back when the program imports a library, from wherever the program keeps it."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[], None]]] = {}


def when_imported(module: str, callback: Callable[[], None]) -> Callable[[], None]:
    """Call back now, or just after the module's code has run. Returns a way to stop waiting."""
    imported = sys.modules.get(module)
    spec: Any = getattr(imported, "__spec__", None)
    if imported is not None and not getattr(spec, "_initializing", False):
        callback()
    else:
        if not _waiting:
            sys.meta_path.insert(0, _finder)
        _waiting.setdefault(module, []).append(callback)
        _watch(spec)
    return lambda: _forget(module, callback)


def _forget(module: str, callback: Callable[[], None]) -> None:
    if callback in _waiting.get(module, ()):
        _waiting[module].remove(callback)
        if not _waiting[module]:
            del _waiting[module]
        if not _waiting:
            with suppress(ValueError):
                sys.meta_path.remove(_finder)


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()  # another tool's finder may ask all the others in turn

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in list(sys.meta_path))
            spec = next(filter(None, specs), None)
        finally:
            self._searching.discard(name)
        _watch(spec)
        return spec


def _watch(spec: ModuleSpec | None) -> None:
    if type(spec) is ModuleSpec:
        spec.__class__ = _WatchedSpec


class _WatchedSpec(ModuleSpec):
    """Python sets ``_initializing`` on a module's spec while that module's code runs.

    A wrapped loader would be too late for a module whose import is already under way.
    """

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value:
            super().__setattr__("__class__", ModuleSpec)
            if self.name in sys.modules:  # and so its code did not fail
                for callback in list(_waiting.get(self.name, ())):
                    _forget(self.name, callback)
                    callback()


_finder = _Finder()
