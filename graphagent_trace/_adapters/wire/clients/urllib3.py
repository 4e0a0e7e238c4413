"""urllib3, and so requests and botocore, at the place that each of its own retries passes."""

import http.client
from collections.abc import Iterator
from io import BufferedReader, BytesIO, RawIOBase
from types import ModuleType
from typing import Any, NamedTuple

from ...support.patcher import Function
from ..exchange import Exchange, Wire
from ..messages import Answer, Request, Sink
from ..unread import watched_connection

_SLOT = "_graphagent_exchange"


class _Outgoing(NamedTuple):
    pool: Any
    method: str
    url: str
    body: Any
    headers: Any


def watch(wire: Wire, urllib3: ModuleType) -> None:
    if urllib3.__version__.startswith("1."):
        raise ImportError("urllib3 2 is needed")

    def decode(data: bytes, encoding: str) -> bytes:
        return bytes(urllib3.HTTPResponse(BytesIO(data), {"content-encoding": encoding}).data)

    def follow(exchange: Exchange, response: Any) -> None:
        # A mocking library gives an object of its own, which holds the whole body.
        is_real = isinstance(response, urllib3.HTTPResponse)
        is_read = not is_real or response._body is not None or response.isclosed()
        is_decoded = is_real and is_read and response.decode_content
        exchange.replied(response.status, response.headers, is_decoded=is_decoded)
        if is_read or response.length_remaining == 0:
            exchange.add((response._body if is_real else response.data) or b"")
            exchange.end()
        else:
            setattr(response, _SLOT, exchange)

    def watch_requests(send: Function) -> Function:
        def send_and_record(
            pool: Any, conn: Any, method: str, url: str, *others: Any, **options: Any
        ) -> Any:
            outgoing = _Outgoing(
                pool, method, url, options.get("body"), options.get("headers") or {}
            )
            if others or (exchange := wire.open(_describe, _read_body, outgoing, decode)) is None:
                return send(pool, conn, method, url, *others, **options)
            with exchange:
                if exchange.upload is not None:
                    options["body"] = _copying(outgoing.body, exchange.upload)
                if added := exchange.context_headers():
                    options["headers"] = _with_headers(outgoing.headers, added)
                if (answer := exchange.answer()) is None:
                    response = send(pool, conn, method, url, **options)
                else:
                    response = _response(urllib3, outgoing, answer, options)
            exchange.guarded(follow, exchange, response)
            return response

        return send_and_record

    setup = wire.setup
    setup.wrap(urllib3.HTTPConnectionPool, "_make_request", watch_requests)
    setup.wrap(urllib3.HTTPSConnectionPool, "_prepare_proxy", watched_connection)
    setup.wrap(urllib3.HTTPResponse, "_raw_read", _watch_reads)
    setup.wrap(urllib3.HTTPResponse, "_handle_chunk", _watch_reads)
    setup.wrap(urllib3.HTTPResponse, "read_chunked", _watch_chunked_reads)
    setup.wrap(urllib3.HTTPResponse, "_update_chunk_length", _unwatched)
    setup.wrap(urllib3.HTTPResponse, "close", _watch_closing)


def _describe(outgoing: _Outgoing) -> Request:
    pool, method, url = outgoing[:3]
    if url.startswith("/"):
        return Request(method, pool.scheme, pool.host, pool.port, url)
    return Request.to(method, url)  # the pool is a proxy's


def _read_body(outgoing: _Outgoing) -> object:
    return b"" if outgoing.body is None else outgoing.body


def _with_headers(headers: Any, added: dict[str, str]) -> Any:
    """A copy of the same class, since some keep several values under one name."""
    copy = headers.copy() if hasattr(headers, "copy") else dict(headers)
    copy.update(added)
    return copy


def _copying(body: Any, sink: Sink) -> Any:
    if hasattr(body, "read"):
        return _CopyingFile(body, sink)
    return sink.copying(body) if isinstance(body, Iterator | list | tuple) else body


class _CopyingFile:
    def __init__(self, file: Any, sink: Sink) -> None:
        self._file, self._sink = file, sink

    def read(self, size: int) -> Any:
        data = self._file.read(size)
        self._sink.add(data)
        return data.encode() if isinstance(data, str) else data  # as urllib3 does for a text file


def _watch_reads(read: Function) -> Function:
    def read_and_copy(response: Any, *args: Any, **kwargs: Any) -> Any:
        if (exchange := vars(response).get(_SLOT)) is None:
            return read(response, *args, **kwargs)
        try:
            data = read(response, *args, **kwargs)
        except BaseException as error:
            exchange.fail(error)
            raise
        if data:
            exchange.add(data)
        if response.isclosed() or response.length_remaining == 0:
            exchange.end()
        return data

    return read_and_copy


def _watch_chunked_reads(read_chunked: Function) -> Function:
    def read_and_end(response: Any, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        exchange = vars(response).get(_SLOT) or Sink()
        try:
            yield from read_chunked(response, *args, **kwargs)
        except BaseException as error:
            exchange.fail(error)
            raise
        exchange.end()

    return read_and_end


def _unwatched(read: Function) -> Function:
    """This closes a broken reply before it raises, which is not the program losing interest."""

    def read_unwatched(response: Any) -> None:
        exchange = vars(response).pop(_SLOT, None)
        try:
            read(response)
        finally:
            if exchange is not None:
                setattr(response, _SLOT, exchange)

    return read_unwatched


def _watch_closing(close: Function) -> Function:
    def end_and_close(response: Any) -> None:
        if (exchange := vars(response).pop(_SLOT, None)) is not None:
            exchange.close()
        close(response)

    return end_and_close


def _response(urllib3: Any, outgoing: _Outgoing, answer: Answer, options: Any) -> Any:
    error = answer.error(urllib3.exceptions.ProtocolError, urllib3.exceptions, http.client)
    answer.raise_if_unanswered(error)
    response = urllib3.HTTPResponse(
        BufferedReader(_ChunkFile(answer.body(error))),
        dict(answer.headers),
        answer.status,
        request_method=outgoing.method,
        retries=options.get("retries"),
        preload_content=options.get("preload_content", True),
        decode_content=options.get("decode_content", True),
    )
    if options.get("response_conn") is not None:  # no byte will pass over it
        outgoing.pool._put_conn(options["response_conn"])
    return response


class _ChunkFile(RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
