"""The handle that `instrument` and `trace_pocketflow` give, and what their handles share."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from threading import RLock
from typing import Self

from graphagent import State, subscribe
from graphagent._adapting import continue_trace, current_step, keep_all_content, logger

from .setup import Continues, Handle, Setup

Install = Callable[[Setup], None]

_lock = RLock()
_installed: dict[Install, tuple[Setup, list[Handle]]] = {}
_keeping_all_content: list["Tracing"] = []


class Tracing:
    """Tracing, which is on until `stop` or the end of a ``with`` block.

    Several handles may be on at once. Each adapter is then installed once, for all of them.
    """

    def __init__(
        self,
        adapters: dict[str, Install],
        state: State | Callable[[], State],
        observers: Iterable[object],
        *,
        content: bool = False,
    ) -> None:
        if not isinstance(state, State) and not callable(state):
            raise TypeError(f"state must be a State or a function, not {type(state).__name__}")
        self.content = content
        self._state = state
        self._latest: State | None = None
        observers = list(observers)
        with ExitStack() as undo, _lock:
            for observer in observers:
                undo.enter_context(subscribe(observer, content=content))
            if content and not observers:  # so it can only be meant for the States' own deques
                _keeping_all_content.append(self)
                keep_all_content(True)
                undo.callback(self._stop_keeping_content)
            for name, install in adapters.items():
                self._join(name, install)
                undo.callback(self._leave, install)
            self._undo = undo.pop_all()

    @property
    def state(self) -> State:
        """The State of the run that the caller is in, or else of the latest one that we opened."""
        step = current_step()
        state: State | None = self._latest if step is None else step.state
        return state or self.new_state()

    def stop(self) -> None:
        """Trace no new runs, and undo every patch. Runs under way keep their observers."""
        with _lock:
            self._undo.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def new_state(self, continues: Continues | None = None) -> State:
        try:
            state = self._state if isinstance(self._state, State) else self._state()
            if not isinstance(state, State):
                raise TypeError(f"it returned {type(state).__name__}, not a State")
        except Exception:
            logger.exception("The state function of the tracing failed; using a plain State")
            state = State()
        if continues is not None and state is not self._state:
            continue_trace(state, *continues())
        self._latest = state
        return state

    def _join(self, name: str, install: Install) -> None:
        if install in _installed:
            _installed[install][1].append(self)
        else:
            handles: list[Handle] = [self]
            setup = Setup(name, handles)
            _installed[install] = setup, handles
            setup.attempt(install)

    def _leave(self, install: Install) -> None:
        setup, handles = _installed[install]
        handles.remove(self)
        if not handles:
            del _installed[install]
            setup.undo()

    def _stop_keeping_content(self) -> None:
        _keeping_all_content.remove(self)
        keep_all_content(bool(_keeping_all_content))
