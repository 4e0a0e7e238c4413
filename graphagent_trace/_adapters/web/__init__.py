"""Makes a run of each request that an ASGI or WSGI app serves.

The app is wrapped where a server calls it, which serves any framework. The frameworks' own entry
points are wrapped too, which serves any server, and tells us the route.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ..support.patcher import Function
from ..support.setup import Setup
from .asgi import serve_asgi
from .request import current_request
from .wsgi import serve_wsgi


def install(setup: Setup) -> None:
    for module, (path, wrap) in _HOOKS.items():
        setup.when_imported(module, partial(_hook, module, path, wrap))


def _hook(module: str, path: str, wrap: Callable[..., Function], setup: Setup) -> None:
    class_name, method = path.split(".")
    setup.wrap(getattr(sys.modules[module], class_name), method, partial(wrap, setup))


def _asgi_app(setup: Setup, call: Function) -> Function:
    async def call_as_run(app: Any, scope: Any, receive: Any, send: Any) -> Any:
        return await serve_asgi(setup, partial(call, app), scope, receive, send)

    return call_as_run


def _wsgi_app(setup: Setup, call: Function) -> Function:
    def call_as_run(app: Any, environ: Any, start_response: Any) -> Any:
        return serve_wsgi(setup, partial(call, app), environ, start_response)

    return call_as_run


def _uvicorn_cycle(setup: Setup, run_asgi: Function) -> Function:
    async def run_as_run(cycle: Any, app: Any) -> Any:
        return await run_asgi(cycle, partial(serve_asgi, setup, app, by_server=True))

    return run_as_run


def _gunicorn_worker(setup: Setup, run: Function) -> Function:
    def run_with_runs(worker: Any) -> Any:
        worker.wsgi = partial(serve_wsgi, setup, worker.wsgi, by_server=True)
        return run(worker)

    return run_with_runs


def _django_routing(setup: Setup, resolve_request: Function) -> Function:
    def resolve_and_name(handler: Any, django_request: Any) -> Any:
        match = resolve_request(handler, django_request)
        if (request := current_request()) is not None and request.route is None:
            request.route = "/" + (match.route or "").removeprefix("^").removesuffix("$")
        return match

    return resolve_and_name


_HOOKS: dict[str, tuple[str, Callable[[Setup, Function], Function]]] = {
    "uvicorn.protocols.http.h11_impl": ("RequestResponseCycle.run_asgi", _uvicorn_cycle),
    "uvicorn.protocols.http.httptools_impl": ("RequestResponseCycle.run_asgi", _uvicorn_cycle),
    "gunicorn.workers.sync": ("SyncWorker.run", _gunicorn_worker),
    "gunicorn.workers.gthread": ("ThreadWorker.run", _gunicorn_worker),
    "starlette.applications": ("Starlette.__call__", _asgi_app),
    "fastapi.applications": ("FastAPI.__call__", _asgi_app),
    "flask.app": ("Flask.__call__", _wsgi_app),
    "django.core.handlers.asgi": ("ASGIHandler.__call__", _asgi_app),
    "django.core.handlers.wsgi": ("WSGIHandler.__call__", _wsgi_app),
    "django.core.handlers.base": ("BaseHandler.resolve_request", _django_routing),
}
