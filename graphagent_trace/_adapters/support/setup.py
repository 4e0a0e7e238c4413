"""What an adapter is given: a way to start steps, and ways to patch that can be undone."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

from graphagent import State
from graphagent._adapting import RunningStep, begin_step, current_step, logger

from .imports import when_imported

_CURRENT: Any = object()
_ABSENT = object()

ignored_scopes: list[str] = []

Continues = Callable[[], tuple[str | None, str | None]]
"""Gives the trace id and the ``traceparent`` that a new run is to have."""


class Request(Protocol):
    """A handle that has asked for tracing."""

    content: bool
    joins_any_run: bool

    def new_state(self, continues: Continues | None = None) -> State: ...


class Setup:
    """One adapter's share of the tracing that is on. `undo` takes back all that it did."""

    def __init__(self, name: str, requests: list[Request]) -> None:
        """``requests`` is kept up to date by its owner. The latest supplies new runs' States."""
        self._name = name
        self._requests = requests
        self._undo = ExitStack()
        self.is_on = True

    @property
    def content(self) -> bool:
        """Whether a handle asked for content. A step's ``wants_content`` covers all who may ask."""
        return any(request.content for request in self._requests)

    @property
    def joins_any_run(self) -> bool:
        """Whether steps join the open run even if it is on a State of the program's own."""
        return any(request.joins_any_run for request in self._requests)

    def begin(
        self,
        name: str,
        *,
        parent: RunningStep | None = _CURRENT,
        continues: Continues | None = None,
        **options: Any,
    ) -> RunningStep:
        """Start a step in ``parent``'s run, or else in a new one. See `begin_step` for options."""
        request = self._requests[-1] if self._requests else None
        parent = current_step() if parent is _CURRENT else parent
        step = begin_step(
            name, parent, lambda: request.new_state(continues) if request else State(), **options
        )
        if step.parent is None and request is not None and request.content:
            step.run.keeps_content = True
        return step

    def patch(self, owner: object, name: str, replacement: object) -> None:
        """Replace an attribute of a class or a module, which must have it."""
        getattr(owner, name)
        original = vars(owner).get(name, _ABSENT)
        setattr(owner, name, replacement)
        self.on_stop(partial(_restore, owner, name, original, replacement))

    def ignore_spans(self, *scope_prefixes: str) -> None:
        """Spans of these instrumentations would repeat this adapter's steps, so they make none."""
        for prefix in scope_prefixes:
            ignored_scopes.append(prefix)
            self.on_stop(partial(ignored_scopes.remove, prefix))

    def on_stop(self, undo: Callable[[], object]) -> None:
        self._undo.callback(undo)

    def when_imported(self, module: str, install: Callable[[Setup], None]) -> None:
        """Call ``install`` once the module is there. If that fails, only its own work is undone."""
        part = Setup(module, self._requests)
        self.on_stop(part.undo)
        self.on_stop(when_imported(module, partial(part.attempt, install)))

    def attempt(self, install: Callable[[Setup], None]) -> None:
        try:
            install(self)
        except Exception as error:
            self.undo()
            self.warn(
                f"Cannot trace this version of {self._name}, so its order is inferred: {error!r}"
            )

    def warn(self, text: str) -> None:
        logger.warning("%s", text)

    def undo(self) -> None:
        self.is_on = False
        self._undo.close()


def _restore(owner: object, name: str, original: object, ours: object) -> None:
    if vars(owner).get(name) is not ours:
        return  # another tool has wrapped or replaced ours, and may still call it
    if original is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, original)
