"""What an adapter is given: a way to start steps, and ways to patch that can be undone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from graphagent import State
from graphagent._adapting import RunningStep, begin_step, logger, working_step

from .imports import when_imported
from .patcher import Patcher

_CURRENT: Any = object()

ignored_scopes: list[str] = []

Continues = Callable[[], tuple[str | None, ...]]
"""Gives the trace id and the ``traceparent`` of a new run, and perhaps its ``tracestate``."""


class Handle(Protocol):
    """A `Tracing` that is on."""

    content: bool

    def new_state(self, continues: Continues | None = None) -> State: ...


class Setup(Patcher):
    """One adapter's share of the tracing that is on. `undo` takes back all that it did."""

    def __init__(self, name: str, handles: list[Handle]) -> None:
        """``handles`` is kept up to date by its owner. The latest supplies new runs' States."""
        super().__init__()
        self._name = name
        self._handles = handles

    @property
    def content(self) -> bool:
        """Whether a handle asked for content. A step's ``wants_content`` covers all who may ask."""
        return any(handle.content for handle in self._handles)

    def begin(
        self,
        name: str,
        *,
        parent: RunningStep | None = _CURRENT,
        continues: Continues | None = None,
        **options: Any,
    ) -> RunningStep:
        """Start a step in ``parent``'s run, or else in a new one. See `begin_step` for options."""
        handle = self._handles[-1] if self._handles else None
        parent = working_step() if parent is _CURRENT else parent
        step = begin_step(
            name, parent, lambda: handle.new_state(continues) if handle else State(), **options
        )
        if step.parent is None and handle is not None and handle.content:
            step.run.keeps_content = True
        return step

    def ignore_spans(self, *scope_prefixes: str) -> None:
        """Spans of these instrumentations would repeat this adapter's steps, so they make none."""
        for prefix in scope_prefixes:
            ignored_scopes.append(prefix)
            self.on_stop(partial(ignored_scopes.remove, prefix))

    def when_imported(self, module: str, install: Callable[[Setup], None]) -> None:
        """Call ``install`` once the module is there. If that fails, only its own work is undone."""
        part = Setup(module, self._handles)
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
