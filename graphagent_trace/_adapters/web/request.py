"""The run of one request. Observers hear of it only once something is recorded inside it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from http import HTTPMethod
from weakref import WeakSet, WeakValueDictionary

from graphagent._adapting import (
    RunningStep,
    continue_trace,
    current_step,
    make_current,
    plain_text,
    read_traceparent,
    restore_current,
)

from ..._schema.ids import LIVE_TRACE_ID, otel_trace_id
from ..support.callers import caller_in
from ..support.setup import Setup

SCOPE_KEY = "graphagent.request"
"""In a scope or an environ, it tells an inner layer that an outer one has opened the run."""
HEADERS = ("traceparent", "tracestate", "x-request-id")

_LONGEST_REQUEST_ID = 200
# These may ask other services how they are, or come through a proxy that traces all requests.
_HEALTH_CHECK = re.compile(r"/_?(health|healthz|health-?check|livez|readyz)(/\w+)?/?$")
# The spans of these instrumentations describe the request itself, such as each chunk that it sent.
_WEB_SCOPES = frozenset(
    prefix + name
    for prefix in ("", "opentelemetry.instrumentation.")
    for name in ("asgi", "wsgi", "starlette", "fastapi", "flask", "django")
)

_current: ContextVar[Request | None] = ContextVar("graphagent.request", default=None)

_by_run: WeakValueDictionary[str, Request] = WeakValueDictionary()

server_spans: WeakSet[RunningStep] = WeakSet()
"""The steps of the spans that a middleware outside all our wrappers made for requests."""


def current_request() -> Request | None:
    request = _current.get()
    if request is None and _by_run and (step := current_step()) is not None:
        request = _by_run.get(step.run.id)  # a pool's job has the step, but not the context
    return request if request is not None and request.is_open else None


class Request:
    """A request that is being served. Inside a ``with`` block on it, its step is the current one.

    Attributes:
        step: None for a health check.
        find_route: Gives the pattern of the path, once the framework has matched it.
    """

    def __init__(self, setup: Setup, method: str, path: str, headers: Mapping[str, str]) -> None:
        self.is_open = True
        self.route: str | None = None
        self.find_route: Callable[[], str | None] = lambda: None
        self.step: RunningStep | None = None
        self._method = method if method in HTTPMethod.__members__ else "HTTP"
        self._status: int | None = None
        if not _HEALTH_CHECK.search(path):
            self._begin(setup, headers)

    def _begin(self, setup: Setup, headers: Mapping[str, str]) -> None:
        traceparent = read_traceparent(headers.get("traceparent"))
        trace_id = plain_text(headers.get("x-request-id", "").strip()[:_LONGEST_REQUEST_ID])
        if traceparent is not None:
            trace_id = traceparent.split("-")[1]
        # Whatever step the server's task or thread has inherited, it is not this request's caller.
        self.step = step = setup.begin(
            self._method,
            parent=None,
            continues=lambda: (trace_id or None, traceparent, headers.get("tracestate")),
            caller=caller_in(traceparent, headers.get("tracestate")),
            on_first_use=self._name_step,
        )
        _by_run[step.run.id] = self
        step.annotate({"span.kind": "server", "http.request.method": self._method})
        if traceparent is not None:
            step.run.confirm()

    def _name_step(self) -> None:
        self.route = self.route or self.find_route()
        if self.step is not None and self.route is not None:
            self.step.rename(f"{self._method} {self.route}")
            self.step.annotate({"http.route": self.route})

    def responds(self, status: int) -> None:
        self._status = status
        self._name_step()

    def is_described_by(self, scope: str, is_server_span: bool) -> bool:
        """Whether a span only repeats this request, and so is to make no step."""
        return is_server_span or scope in _WEB_SCOPES

    def share_trace(self, trace_id: str) -> None:
        """The app's own telemetry knows this request by that id."""
        if (step := self.step) is not None:
            if step.run.on_first_use is not None:
                continue_trace(step.state, trace_id, None)
            if otel_trace_id(step.run.trace.id) != trace_id:
                step.annotate({LIVE_TRACE_ID: trace_id})

    def __enter__(self) -> None:
        self._ways_back = _current.set(self), make_current(self.step)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        request, step = self._ways_back
        restore_current(step)
        restore_current(request)
        if error is not None and not isinstance(error, StopIteration):
            self.end(error)

    def end(self, error: BaseException | None = None) -> None:
        was_open, self.is_open = self.is_open, False
        if not was_open or (step := self.step) is None:
            return
        self._name_step()
        self.find_route = lambda: None  # it holds the scope, which holds this
        if self._status is not None:
            step.annotate({"http.response.status_code": self._status})
        if error is None and self._status is not None and self._status >= 500:
            described = {"type": str(self._status), "message": "", "stack": ""}
            step.run.trace.without_deadlock(step.end, "ERR", False, described)
        else:
            step.run.trace.without_deadlock(step.finish, True, error)


def is_inside_server_span() -> bool:
    step = current_step()
    return step is not None and step.is_open and step in server_spans
