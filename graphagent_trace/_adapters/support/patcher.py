"""Replaces parts of other libraries in a way that can be undone."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, update_wrapper
from inspect import getattr_static
from typing import Any

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]
"""Given a function, returns the one to call in its place."""

_ABSENT = object()

# Replacements that were undone while a later one covered them, with what each had replaced.
_covered: dict[tuple[int, str, int], tuple[object, object]] = {}


class Patcher:
    """A set of changes. `undo` takes them back, latest first.

    Attributes:
        is_on: False after `undo`. Another tool may have wrapped our wrapper, or the program may
            hold it, so a wrapper can still be called then, and should only pass the call on.
    """

    def __init__(self) -> None:
        self._undo = ExitStack()
        self.is_on = True

    def patch(self, owner: object, name: str, replacement: object) -> None:
        """Replace an attribute of a class or a module, which must have it."""
        getattr(owner, name)
        original = vars(owner).get(name, _ABSENT)
        setattr(owner, name, replacement)
        self.on_stop(partial(_restore, owner, name, original, replacement))

    def wrap(self, owner: object, name: str, wrap: Wrap) -> None:
        """Replace a function or a method with ``wrap(original)``, which takes on its name and docs.

        A class or static method stays one, and ``wrap`` is given the plain function inside it.
        """
        found = getattr_static(owner, name, None)
        if isinstance(found, classmethod | staticmethod):
            wrapper = update_wrapper(wrap(found.__func__), found.__func__)
            self.patch(owner, name, type(found)(wrapper))
        else:
            original = getattr(owner, name)
            self.patch(owner, name, update_wrapper(wrap(original), original))

    def on_stop(self, undo: Callable[[], object]) -> None:
        self._undo.callback(undo)

    def undo(self) -> None:
        self.is_on = False
        self._undo.close()


def _restore(owner: object, name: str, original: object, ours: object) -> None:
    if vars(owner).get(name) is not ours:  # whoever has wrapped ours may still call it
        _covered[id(owner), name, id(ours)] = ours, original
        return
    while covered := _covered.pop((id(owner), name, id(original)), None):
        original = covered[1]
    if original is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, original)
