"""The request that a watched client is sending just now, for the layers beneath that client."""

from contextlib import suppress
from contextvars import ContextVar

from graphagent._adapting import RunningStep

from .messages import Request


class Sending:
    """``step`` is the current one meanwhile. A task that starts meanwhile may outlive it."""

    def __init__(self, request: Request | None, step: RunningStep | None, is_call: bool) -> None:
        self.request, self.step, self.is_call = request, step, is_call
        self.is_over = False

    def __enter__(self) -> None:
        self._way_back = _sending.set(self)

    def __exit__(self, *_: object) -> None:
        self.is_over, self.step = True, None
        with suppress(ValueError):  # a finalizer closes a coroutine in another context
            _sending.reset(self._way_back)
        del self._way_back


_sending: ContextVar[Sending | None] = ContextVar("graphagent.sending", default=None)


def sending() -> Sending | None:
    found = _sending.get()
    return None if found is None or found.is_over else found


def is_being_sent(request: Request, may_be_call: bool, step: RunningStep | None) -> bool:
    """Whether one watched client is passing this request to another, as a transport may.

    It may change a model call's address on the way. But an app that is called in process, through
    such a transport, makes requests of its own.
    """
    outer = sending()
    if outer is None or outer.request is None or outer.step is not step:
        return False
    ours = outer.request
    is_same = (ours.method, ours.host, ours.path) == (request.method, request.host, request.path)
    return is_same or (outer.is_call and may_be_call)
