"""Calls an ASGI app inside its request's run."""

import re
from functools import partial
from typing import Any

from ..support.patcher import Function
from ..support.setup import Setup
from .request import HEADERS, SCOPE_KEY, Request, is_inside_server_span

_HEADERS = {name.encode(): name for name in HEADERS}


async def serve_asgi(
    setup: Setup, app: Function, scope: Any, receive: Any, send: Any, *, by_server: bool = False
) -> Any:
    if (outer := scope.get(SCOPE_KEY)) is not None and outer.is_open:
        outer.find_route = partial(_starlette_route, scope)  # a middleware may have made a copy
        return await app(scope, receive, send)
    if (
        scope.get("type") != "http"
        or not setup.is_on
        or (not by_server and is_inside_server_span())
    ):
        return await app(scope, receive, send)
    request = Request(setup, scope.get("method", ""), scope.get("path", ""), _headers_of(scope))
    request.find_route = partial(_starlette_route, scope)
    scope[SCOPE_KEY] = request

    async def send_and_note(message: Any) -> Any:
        if message.get("type") == "http.response.start" and "status" in message:
            request.responds(int(message["status"]))
        return await send(message)

    try:
        with request:
            return await app(scope, receive, send_and_note)
    finally:
        request.end()
        scope.pop(SCOPE_KEY, None)


def _headers_of(scope: Any) -> dict[str, str]:
    found: dict[str, str] = {}
    headers = scope.get("headers")
    # Any other iterable may give its items only once, and those are the app's.
    for name, value in headers if isinstance(headers, list | tuple) else ():
        if (key := _HEADERS.get(bytes(name).lower())) is not None:
            text = bytes(value).decode("latin-1")
            found[key] = f"{found[key]},{text}" if key in found else text
    return found


def _starlette_route(scope: Any) -> str | None:
    """A route knows only its own part of the path, and not that of the routers around it."""
    route, path = scope.get("route"), scope.get("path", "")
    pattern, regex = getattr(route, "path_format", None), getattr(route, "path_regex", None)
    if not isinstance(pattern, str) or not isinstance(regex, re.Pattern):
        return None
    starts = [slash.start() for slash in re.finditer("/|$", path)]
    start = next((start for start in starts if regex.match(path[start:])), 0)
    prefix = path[:start].split("/")
    for name, value in scope.get("path_params", {}).items():
        if name not in regex.groupindex:
            if prefix.count(str(value)) != 1:
                return pattern  # a value must not become part of a name
            prefix[prefix.index(str(value))] = f"{{{name}}}"
    return "/".join(prefix) + pattern
