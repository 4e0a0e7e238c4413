"""The routes of `graphagent ui`, and the server around them."""

import errno
import gc
import json
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from graphagent_exporters._page import render_page
from graphagent_trace._store import Store

from .answers import Answers
from .guard import Guard
from .questions import Question
from .refresher import Refresher

MAX_QUESTION_BYTES = 2**18
NO_RECEIVER = "No OTLP is taken: that needs a folder as the first SOURCE."
_JSON = "application/json"


def listen(host: str, port: int) -> socket.socket:
    """Raises ValueError, naming the option to change, if that address cannot be had."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            cause = f"port {port} is taken, as by Jaeger, a collector or another `graphagent ui`"
            raise ValueError(f"{cause}; choose another with --port") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise ValueError(
            f"cannot listen on {host}:{port}: {cause}; see --host and --port"
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_page(
    listener: socket.socket,
    store: Store,
    folder: Path | None,
    receiver: list[Route] | None,
    allowed_hosts: Sequence[str],
    on_ready: Callable[[], object],
) -> None:
    """Serves until it is interrupted. ``receiver`` has the routes that put OTLP in ``folder``."""
    no_receiver = Route("/v1/{signal}", lambda _: _refusal(404, NO_RECEIVER), methods=["POST"])
    with closing(Refresher(store)) as refresher:
        answers = Answers(store, refresher, folder and folder.absolute())
        app = Starlette(routes=[*_page_routes(answers), *(receiver or [no_receiver])])
        config = uvicorn.Config(
            Guard(app, allowed_hosts),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        # An answer makes many short-lived rows, and looking for cycles took a fifth of its time.
        gc.freeze()
        gc.set_threshold(50_000)
        on_ready()
        uvicorn.Server(config).run([listener])


def _page_routes(answers: Answers) -> list[Route]:
    html, policy = render_page()

    async def page(_: Request) -> Response:
        headers = {"Content-Security-Policy": f"{policy}; frame-ancestors 'none'"}
        return HTMLResponse(html, headers=headers)

    async def answer(request: Request) -> Response:
        method = answers.by_name.get(request.path_params["name"])
        if method is None:
            return _refusal(404, "there is no such question")
        # No page of another site can send this type without the browser asking us first.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
            return _refusal(415, f"Content-Type must be {_JSON}")
        body = bytearray()
        with suppress(ClientDisconnect):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_QUESTION_BYTES:
                    return _refusal(413, f"a question may hold {MAX_QUESTION_BYTES:,} bytes")
        return await run_in_threadpool(_answer, method, bytes(body))

    return [Route("/", page), Route("/api/{name}", answer, methods=["POST"])]


def _answer(method: Callable[[Question], object], body: bytes) -> Response:
    try:
        found = method(msgspec.json.decode(body, type=Question))
    except ValueError as error:
        return _refusal(400, str(error))
    except OSError as error:
        return _refusal(503, str(error))
    return Response(json.dumps(found, allow_nan=False), media_type=_JSON)


def _refusal(status: int, cause: str) -> Response:
    return Response(json.dumps({"error": cause}), status, media_type=_JSON)
