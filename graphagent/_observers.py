"""Who hears of steps as they start and end."""

import inspect
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

logger = logging.getLogger("graphagent")

Hook = tuple[object, Callable[..., object]]
"""An observer and one of its methods."""

_reported: deque[object] = deque(maxlen=256)


class Audience:
    """A fixed set of observers, each present once, with their hooks looked up."""

    __slots__ = ("observers", "on_entry", "on_start")

    def __init__(self, observers: Iterable[object] = ()) -> None:
        self.observers = {id(observer): observer for observer in observers}
        self.on_start = self._hooks("on_start")
        self.on_entry = self._hooks("on_entry")
        for observer in self.observers.values():
            if isinstance(observer, type):
                raise TypeError(f"an observer must be an instance, as in {observer.__name__}()")
            if not any(owner is observer for owner, _ in self.on_start + self.on_entry):
                raise TypeError(
                    "an observer must have on_start(state, metadata) or on_entry(state, entry); "
                    f"{type(observer).__name__} has neither"
                )

    def _hooks(self, name: str) -> tuple[Hook, ...]:
        hooks = []
        for observer in self.observers.values():
            hook = getattr(observer, name, None)
            if inspect.iscoroutinefunction(hook):
                raise TypeError(f"{type(observer).__name__}.{name} must not be async")
            if callable(hook):
                hooks.append((observer, hook))
        return tuple(hooks)

    def __or__(self, other: "Audience") -> "Audience":
        if not other.observers:
            return self
        if not self.observers:
            return other
        return Audience([*self.observers.values(), *other.observers.values()])


def notify(hooks: tuple[Hook, ...], state: object, news: object) -> None:
    """Call every hook. One that raises is logged the first time, and keeps being called."""
    for observer, hook in hooks:
        try:
            hook(state, news)
        except Exception:
            if not any(observer is known for known in tuple(_reported)):
                _reported.append(observer)
                name = type(observer).__name__
                logger.exception("Observer %s raised; its later errors are not logged", name)


class _Subscriptions:
    """The observers of every flow in the process."""

    def __init__(self) -> None:
        self.audience = Audience()
        self.track_keys = False
        self._active: dict[object, tuple[object, bool]] = {}
        self._lock = threading.Lock()

    def add(self, ticket: object, observer: object, track_keys: bool) -> None:
        with self._lock:
            self._become({**self._active, ticket: (observer, track_keys)})

    def remove(self, ticket: object) -> None:
        with self._lock:
            self._become({key: held for key, held in self._active.items() if key is not ticket})

    def _become(self, active: dict[object, tuple[object, bool]]) -> None:
        self.audience = Audience(observer for observer, _ in active.values())
        self.track_keys = any(track_keys for _, track_keys in active.values())
        self._active = active


NOBODY = Audience()
subscriptions = _Subscriptions()


class _Subscription:
    """Not a ``contextmanager``, which assigns to passing exceptions and so breaks frozen ones."""

    def __init__(self, observer: object, track_keys: bool) -> None:
        self._terms = observer, track_keys

    def __enter__(self) -> None:
        subscriptions.add(self, *self._terms)

    def __exit__(self, *exception: object) -> None:
        subscriptions.remove(self)


def subscribe(observer: object, *, track_keys: bool = False) -> AbstractContextManager[None, None]:
    """Show ``observer`` every run that starts in this process during the ``with`` block.

    It follows those runs to their end, even past the block. With ``track_keys``, each State
    made during the block tracks its keys.
    """
    return _Subscription(observer, track_keys)
