"""aiohttp, as each request's innermost middleware.

A reply's bytes are taken as the program reads them, not as they arrive, so that the step ends in
the task that waited for it.
"""

import zlib
from asyncio import CancelledError, Transport, get_running_loop
from collections.abc import AsyncIterable
from io import BytesIO
from types import ModuleType, SimpleNamespace
from typing import Any

from ...support.patcher import Function
from ..exchange import Exchange, Wire
from ..messages import MAX_BODY_BYTES, Answer, Request

_GZIP_OR_ZLIB = (b"\x1f\x8b", b"\x78")

# By the id of the reply's StreamReader, which has no spare slot and takes no weak reference.
_exchanges: dict[int, Exchange] = {}


def watch(wire: Wire, aiohttp: ModuleType) -> None:
    if not hasattr(aiohttp, "ClientMiddlewareType"):
        raise ImportError("aiohttp 3.12 is needed")
    copying_reader = _copying_reader(aiohttp.StreamReader)

    def follow(exchange: Exchange, response: Any) -> None:
        reader = response.content
        exchange.replied(response.status, response.headers)
        if reader.is_eof() or type(reader) is not aiohttp.StreamReader:
            _stop_following(exchange, reader)
        else:
            _exchanges[id(reader)] = exchange
            reader.__class__ = copying_reader

    async def record(request: Any, send: Function) -> Any:
        if (exchange := wire.open(_describe, _read_body, request, _decode)) is None:
            return await send(request)
        with exchange:
            source = getattr(request.body, "_iter", None)
            if exchange.upload is not None and isinstance(source, AsyncIterable):
                request.body._iter = exchange.upload.copying_async(source)
            added = exchange.context_headers()
            request.headers.update(added)
            try:
                if (answer := await exchange.answer_async()) is None:
                    response = await send(request)
                else:
                    response = _response(aiohttp, request, answer)
            except CancelledError:
                if getattr(request._timer, "_cancelled", False):  # it will raise this in its place
                    exchange.fail(TimeoutError())
                raise
            finally:
                for name in added:  # an outer middleware may send it again
                    request.headers.pop(name, None)
        exchange.guarded(follow, exchange, response)
        return response

    def add_middleware(request: Function) -> Function:
        async def request_and_record(session: Any, *args: Any, **options: Any) -> Any:
            theirs = options.get("middlewares")
            theirs = session._middlewares if theirs is None else theirs
            options["middlewares"] = (*(theirs or ()), record)
            return await request(session, *args, **options)

        return request_and_record

    wire.setup.wrap(aiohttp.ClientSession, "_request", add_middleware)
    wire.setup.wrap(aiohttp.ClientResponse, "release", _watch_closing)
    wire.setup.wrap(aiohttp.ClientResponse, "close", _watch_closing)


def _describe(request: Any) -> Request:
    url = request.url
    return Request(request.method, url.scheme, url.host or "", url.port, url.raw_path_qs)


def _read_body(request: Any) -> object:
    value = getattr(request.body, "_value", request.body)
    return value.getvalue() if isinstance(value, BytesIO) and not value.tell() else value


def _decode(data: bytes, encoding: str) -> bytes:
    """aiohttp has decompressed a reply already, unless the program asked it not to."""
    if not data.startswith(_GZIP_OR_ZLIB):
        return data
    return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, MAX_BODY_BYTES)


def _copying_reader(base: Any) -> type:
    """A subclass that a reader can be turned into, since a proxy would fail ``isinstance``."""

    def _read_nowait_chunk(reader: Any, size: int) -> Any:
        data = base._read_nowait_chunk(reader, size)
        if exchange := _exchanges.get(id(reader)):
            exchange.add(data)
        return data

    def ending(read: Function) -> Function:
        async def read_and_end(reader: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return await read(reader, *args, **kwargs)
            except Exception as error:  # a cancelled read may be tried again
                if exchange := _exchanges.pop(id(reader), None):
                    exchange.fail(error)
                raise
            finally:
                if reader.at_eof():
                    _forget(reader)

        return read_and_end

    reads = {
        name: ending(getattr(base, name))
        for name in ("read", "readany", "readuntil", "readchunk", "readexactly")
    }
    members = {"__slots__": (), "_read_nowait_chunk": _read_nowait_chunk, "__del__": _forget}
    return type(base.__name__, (base,), members | reads)


def _forget(reader: Any) -> None:
    if exchange := _exchanges.pop(id(reader), None):
        _stop_following(exchange, reader)


def _stop_following(exchange: Exchange, reader: Any) -> None:
    """What has arrived counts, even if the program has not read it."""
    offset = getattr(reader, "_buffer_offset", 0)
    for chunk in getattr(reader, "_buffer", ()):
        exchange.add(chunk[offset:])
        offset = 0
    if reader.is_eof():
        exchange.end()
    else:
        exchange.close()


def _watch_closing(close: Function) -> Function:
    def end_and_close(response: Any) -> Any:
        if _exchanges:
            _forget(response.content)
        return close(response)

    return end_and_close


def _response(aiohttp: Any, request: Any, answer: Answer) -> Any:
    from multidict import CIMultiDict, CIMultiDictProxy

    error = answer.error(aiohttp.ClientPayloadError, aiohttp)
    answer.raise_if_unanswered(error)
    loop = get_running_loop()
    response = request.response_class(
        request.method,
        request.original_url,
        writer=None,
        continue100=None,
        timer=None,
        request_info=request.request_info,
        traces=[],
        loop=loop,
        session=request.session,
        stream_writer=SimpleNamespace(output_size=0),
    )
    response.status, response.reason, response.version = answer.status, "", request.version
    response._headers = CIMultiDictProxy(CIMultiDict(answer.headers))
    response._raw_headers = tuple((k.encode(), v.encode()) for k, v in answer.headers.items())
    protocol = aiohttp.base_protocol.BaseProtocol(loop)
    protocol.transport = Transport()  # a reader waits only while it is connected
    reader = response.content = aiohttp.StreamReader(protocol, MAX_BODY_BYTES, loop=loop)
    for chunk in answer.chunks:
        reader.feed_data(chunk)

    async def fail() -> None:
        try:
            if answer.before_end is not None:
                await answer.before_end()
        finally:
            reader.set_exception(error)

    if error is None:
        reader.feed_eof()
    else:  # later, since a reader that has failed gives none of what it holds
        response._failing = loop.create_task(fail())
    return response
