"""Calls a WSGI app inside its request's run, which lasts until the body has been sent."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from ..support.patcher import Function
from ..support.setup import Setup
from .request import HEADERS, SCOPE_KEY, Request, current_request, is_inside_server_span

_HEADERS = {"HTTP_" + name.upper().replace("-", "_"): name for name in HEADERS}


def serve_wsgi(
    setup: Setup, app: Function, environ: Any, start_response: Function, *, by_server: bool = False
) -> Any:
    if not by_server:
        # An ASGI app that mounts this one makes the environ anew, so only the context tells.
        if (outer := environ.get(SCOPE_KEY) or current_request()) is not None and outer.is_open:
            if outer.route is None:
                outer.find_route = partial(_flask_route, environ)
            return app(environ, partial(_responding, outer, start_response))
        if is_inside_server_span():
            return app(environ, start_response)
    if not setup.is_on:
        return app(environ, start_response)
    headers = {name: environ[key] for key, name in _HEADERS.items() if key in environ}
    method, path = environ.get("REQUEST_METHOD", ""), environ.get("PATH_INFO", "")
    request = environ[SCOPE_KEY] = Request(setup, method, path, headers)
    request.find_route = partial(_flask_route, environ)
    with request:
        body = app(environ, partial(_responding, request, start_response))
    # A server looks at a list's length, and sends a file by a call of its own.
    if isinstance(body, list | tuple) or type(body) is environ.get("wsgi.file_wrapper"):
        request.end()
        return body
    return _Body(body, request, is_sure_to_be_closed=by_server)


def _responding(
    request: Request, start_response: Function, status: str, *rest: Any, **named: Any
) -> Any:
    if isinstance(status, str) and status[:3].isdecimal():
        request.responds(int(status[:3]))
    return start_response(status, *rest, **named)


def _flask_route(environ: Any) -> str | None:
    rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
    return None if rule is None else str(rule)


class _Body:
    """Makes each chunk inside the run. A test client may neither finish a body nor close it."""

    def __init__(self, body: Iterable[bytes], request: Request, is_sure_to_be_closed: bool) -> None:
        self._body = body
        self._chunks: Iterator[bytes] | None = None
        self._request = request
        self._is_sure_to_be_closed = is_sure_to_be_closed

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        try:
            with self._request:
                if self._chunks is None:
                    self._chunks = iter(self._body)
                return next(self._chunks)
        except StopIteration:
            if not self._is_sure_to_be_closed:
                self._request.end()
            raise

    def close(self) -> None:
        with self._request:
            if hasattr(self._body, "close"):
                self._body.close()
        self._request.end()

    def __del__(self) -> None:
        self._request.end()
