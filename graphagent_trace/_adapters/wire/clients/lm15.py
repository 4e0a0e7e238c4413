"""lm15, the HTTP client that DSPy carries inside it, which opens its sockets itself."""

from dataclasses import replace
from types import ModuleType
from typing import Any

from ...support.patcher import Function
from ..exchange import Exchange, Wire
from ..messages import Answer, Request


def watch(wire: Wire, lm15: ModuleType) -> None:
    def open_exchange(request: Any) -> Exchange | None:
        return wire.open(_describe, _read_body, request, lambda data, _: data)

    def response(answer: Answer, cls: Any, body: Function, release: Function) -> Any:
        error = answer.error(lm15.ReadError, lm15)
        answer.raise_if_unanswered(error)
        return cls(
            status=answer.status,
            reason="",
            headers=list(answer.headers.items()),
            http_version="HTTP/1.1",
            chunks=body(error),
            release=release,
        )

    def watch_sync(send: Function) -> Function:
        def send_and_record(transport: Any, request: Any) -> Any:
            if (exchange := open_exchange(request)) is None:
                return send(transport, request)
            with exchange:
                if (answer := exchange.answer()) is None:
                    reply = send(transport, _prepared(request, exchange))
                else:
                    reply = response(answer, lm15.TransportResponse, answer.body, bool)
            exchange.guarded(_follow, exchange, reply, exchange.copying)
            return reply

        return send_and_record

    def watch_async(send: Function) -> Function:
        async def send_and_record(transport: Any, request: Any) -> Any:
            if (exchange := open_exchange(request)) is None:
                return await send(transport, request)
            with exchange:
                if (answer := await exchange.answer_async()) is None:
                    reply = await send(transport, _prepared(request, exchange))
                else:
                    reply = response(
                        answer, lm15.AsyncTransportResponse, answer.body_async, _nothing
                    )
            exchange.guarded(_follow, exchange, reply, exchange.copying_async)
            return reply

        return send_and_record

    wire.setup.wrap(lm15.StdlibTransport, "stream", watch_sync)
    wire.setup.wrap(lm15.StdlibAsyncTransport, "_do_stream", watch_async)


def _describe(request: Any) -> Request:
    return Request.to(request.method, request.url)


def _read_body(request: Any) -> object:
    return request.body


def _prepared(request: Any, exchange: Exchange) -> Any:
    added = exchange.context_headers()
    return replace(request, headers=[*request.headers, *added.items()]) if added else request


def _follow(exchange: Exchange, reply: Any, copying: Function) -> None:
    headers = {name.lower(): value for name, value in reply.headers}
    exchange.replied(reply.status, headers, is_decoded=True)
    release = reply._release

    def close_and_release(is_read: bool) -> Any:
        exchange.close()
        return release(is_read)

    reply._chunks, reply._release = copying(reply._chunks), close_and_release


async def _nothing(_is_read: bool) -> None:
    pass
