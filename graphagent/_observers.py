"""Who hears of steps as they start and end."""

import inspect
import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeVar

from ._signals import reraise_if_from_signal

logger = logging.getLogger("graphagent")


def _hide_credentials(record: logging.LogRecord) -> bool:
    """Our warnings quote the program's errors, and logs go to many more readers than a run."""
    try:
        from ._credentials import hide_in_prose  # its patterns take a while to compile

        message = record.getMessage()
    except Exception:  # the interpreter is exiting, or an argument cannot be shown
        record.args, record.exc_info = (), None
        return True
    if (hidden := hide_in_prose(message)) != message:
        record.msg, record.args = hidden, ()
    if record.exc_info:
        stack = logging.Formatter().formatException(record.exc_info)
        if (hidden := hide_in_prose(stack)) != stack:
            record.exc_info, record.exc_text = None, hidden
    return True


logger.addFilter(_hide_credentials)

T = TypeVar("T")
Metadata = dict[str, Any]
Entry = tuple[float, str, Metadata]

_reported: deque[object] = deque(maxlen=256)
_is_hidden = ContextVar("graphagent.hidden", default=False)


class Observer(Protocol):
    """Hears of each step as it starts and ends, and of each log.

    An object with only one of these methods will do. They may be called from any thread, with
    the trace's lock held, so they must be quick. They must not change their arguments.
    """

    def on_start(self, state: Any, metadata: Metadata, /) -> None:
        """Called once for each step, with its State and what is known of it so far."""

    def on_entry(self, state: Any, entry: Entry, /) -> None:
        """Called once for each step's end and each log. A run's last entry is its root's."""


class Hook(NamedTuple):
    observer: object
    call: Callable[..., object]
    wants_content: bool


class Observers:
    """A fixed set of observers, each present once, with their hooks looked up."""

    __slots__ = ("content_readers", "members", "on_entry", "on_start")

    def __init__(
        self, observers: Iterable[object] = (), content_readers: Iterable[int] = ()
    ) -> None:
        self.members = {id(observer): observer for observer in observers}
        self.content_readers = frozenset(content_readers)  # the ids of those that asked for it
        self.on_start = self._hooks("on_start")
        self.on_entry = self._hooks("on_entry")
        for observer in self.members.values():
            if isinstance(observer, type):
                raise TypeError(f"an observer must be an instance, as in {observer.__name__}()")
            if not any(hook.observer is observer for hook in self.on_start + self.on_entry):
                raise TypeError(
                    "an observer must have on_start(state, metadata) or on_entry(state, entry); "
                    f"{type(observer).__name__} has neither"
                )

    def _hooks(self, name: str) -> tuple[Hook, ...]:
        hooks = []
        for key, observer in self.members.items():
            method = getattr(observer, name, None)
            if inspect.iscoroutinefunction(method):
                raise TypeError(f"{type(observer).__name__}.{name} must not be async")
            if callable(method):
                hooks.append(Hook(observer, method, key in self.content_readers))
        return tuple(hooks)

    def __or__(self, other: "Observers") -> "Observers":
        if not other.members:
            return self
        if not self.members:
            return other
        members = [*self.members.values(), *other.members.values()]
        return Observers(members, self.content_readers | other.content_readers)


def notify(hooks: tuple[Hook, ...], state: object, news: object, with_content: object) -> None:
    """Call every hook. One that raises is logged the first time, and keeps being called.

    Ctrl-C, or another signal's exception, is raised once the other hooks have been called.
    """
    interruption = None
    for observer, call, wants_content in hooks:
        try:
            try:
                call(state, with_content if wants_content else news)
            except Exception as error:
                reraise_if_from_signal(error)
                _report(observer)
        except BaseException as error:
            interruption = error
    if interruption is not None:
        raise interruption


def _report(observer: object) -> None:
    if not any(observer is known for known in tuple(_reported)):
        _reported.append(observer)
        name = type(observer).__name__
        logger.exception("Observer %s raised; its later errors are not logged", name)


class _Subscription:
    """Not a ``contextmanager``, which assigns to passing exceptions and so breaks frozen ones."""

    def __init__(self, observer: object, track_keys: bool, content: bool) -> None:
        self.observer = observer
        self.track_keys = track_keys
        self.content = content

    def __enter__(self) -> None:
        subscriptions.add(self)

    def __exit__(self, *exception: object) -> None:
        subscriptions.remove(self)


class _Subscriptions:
    """The observers of every flow in the process."""

    def __init__(self) -> None:
        self._become([])
        self.renew_lock()

    @property
    def observers(self) -> Observers:
        return NOBODY if _is_hidden.get() else self._observers

    def renew_lock(self) -> None:
        self._lock = threading.RLock()  # a finalizer may end a subscription at any moment

    def add(self, subscription: _Subscription) -> None:
        with self._lock:
            self._become([*self._active, subscription])

    def remove(self, subscription: _Subscription) -> None:
        with self._lock:
            self._become([other for other in self._active if other is not subscription])

    def _become(self, active: list[_Subscription]) -> None:
        content_readers = (id(each.observer) for each in active if each.content)
        self._observers = Observers((each.observer for each in active), content_readers)
        self.track_keys = any(each.track_keys for each in active)
        self._active: list[_Subscription] = active


NOBODY = Observers()
subscriptions = _Subscriptions()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=subscriptions.renew_lock)


def call_unobserved(function: Callable[..., T], *arguments: object) -> T:
    """Hide the runs that this call starts from subscribers.

    A destination's ``redact`` or ``sample`` may call traced code. Each step of that would be
    redacted in its turn, without end.
    """
    token = _is_hidden.set(True)
    try:
        return function(*arguments)
    finally:
        _is_hidden.reset(token)


def subscribe(
    observer: object, *, track_keys: bool = False, content: bool = False
) -> AbstractContextManager[None, None]:
    """Show an `Observer` every run that starts in this process during the ``with`` block.

    It follows those runs to their end, even past the block.

    Args:
        track_keys: Each State made during the block tracks its keys.
        content: Capture prompts, tools' arguments and state values, for this observer alone.
    """
    return _Subscription(observer, track_keys, content)
