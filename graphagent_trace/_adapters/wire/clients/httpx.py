"""httpx and httpx2, above their transports, so that a custom or a mock transport is seen too."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from types import ModuleType
from typing import Any

from ...support.patcher import Function
from ..exchange import Exchange, Wire
from ..messages import Answer, Request, Sink


def watch(wire: Wire, httpx: ModuleType) -> None:
    class SyncCopy(_SyncCopy, httpx.SyncByteStream): ...  # type: ignore[name-defined,misc]

    class AsyncCopy(_AsyncCopy, httpx.AsyncByteStream): ...  # type: ignore[name-defined,misc]

    def decode(data: bytes, encoding: str) -> bytes:
        return bytes(
            httpx.Response(200, headers={"content-encoding": encoding}, content=data).read()
        )

    def describe(request: Any) -> Request:
        url = request.url
        return Request(request.method, url.scheme, url.host, url.port, url.raw_path.decode())

    def read_body(request: Any) -> bytes | None:
        return getattr(request, "_content", None)

    def open_exchange(request: Any) -> Exchange | None:
        return wire.open(describe, read_body, request, decode)

    def watch_sync(send: Function) -> Function:
        def send_and_record(client: Any, request: Any) -> Any:
            if (exchange := open_exchange(request)) is None:
                return send(client, request)
            with exchange, _prepared(request, exchange, SyncCopy):
                if (answer := exchange.answer()) is None:
                    response = send(client, request)
                else:
                    response = _response(httpx, request, answer, answer.body)
            exchange.guarded(_follow, exchange, response, SyncCopy)
            return response

        return send_and_record

    def watch_async(send: Function) -> Function:
        async def send_and_record(client: Any, request: Any) -> Any:
            if (exchange := open_exchange(request)) is None:
                return await send(client, request)
            with exchange, _prepared(request, exchange, AsyncCopy):
                if (answer := await exchange.answer_async()) is None:
                    response = await send(client, request)
                else:
                    response = _response(httpx, request, answer, answer.body_async)
            exchange.guarded(_follow, exchange, response, AsyncCopy)
            return response

        return send_and_record

    wire.setup.wrap(httpx.Client, "_send_single_request", watch_sync)
    wire.setup.wrap(httpx.AsyncClient, "_send_single_request", watch_async)


@contextmanager
def _prepared(request: Any, exchange: Exchange, copying: Any) -> Iterator[None]:
    """The changes are taken back, since a redirect or the program may use the request again."""
    stream = copy = request.stream
    if exchange.upload is not None and isinstance(stream, copying.__bases__[1]):
        copy = request.stream = copying(stream, exchange.upload)
    added = exchange.context_headers()
    for name, value in added.items():
        request.headers[name] = value
    try:
        yield
    finally:
        if request.stream is copy:
            request.stream = stream
        for name in added:
            with suppress(KeyError):
                del request.headers[name]


def _follow(exchange: Exchange, response: Any, copying: Any) -> None:
    if hasattr(response, "_content"):  # a mock's reply is whole, and decoded, from the start
        exchange.replied(response.status_code, response.headers, is_decoded=True)
        exchange.add(response.content)
        exchange.end()
        return
    exchange.replied(response.status_code, response.headers)
    if hasattr(response.stream, "_stream"):  # httpx's own wrapper, which times the response
        response.stream._stream = copying(response.stream._stream, exchange)
    else:
        response.stream = copying(response.stream, exchange)


class _Copy:
    """A stream that hands each chunk to a sink too."""

    def __init__(self, stream: Any, sink: Sink) -> None:
        self._stream, self._sink = stream, sink


class _SyncCopy(_Copy):
    def __iter__(self) -> Iterator[bytes]:
        return self._sink.copying(self._stream)

    def close(self) -> None:
        self._sink.close()
        self._stream.close()


class _AsyncCopy(_Copy):
    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._sink.copying_async(self._stream)

    async def aclose(self) -> None:
        self._sink.close()
        await self._stream.aclose()


def _response(httpx: Any, request: Any, answer: Answer, body: Function) -> Any:
    if error := answer.error(httpx.ReadError, httpx):
        error.request = request  # type: ignore[attr-defined]
    answer.raise_if_unanswered(error)
    chunks = body(error)
    response = httpx.Response(
        answer.status, headers=answer.headers, content=chunks, request=request
    )
    response.elapsed = timedelta()
    return response
