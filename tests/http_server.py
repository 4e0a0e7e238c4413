"""A loopback HTTP server that gives scripted bytes, and one way to call it through each client."""

import asyncio
import json
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

CHAT = "/v1/chat/completions"
QUESTION = {"model": "m", "messages": [{"role": "user", "content": "planted question"}]}
USAGE = {"prompt_tokens": 20, "completion_tokens": 5}
SAID = {"role": "assistant", "content": "Smørrebrød."}
ANSWER = {
    "id": "c",
    "choices": [{"index": 0, "message": SAID, "finish_reason": "stop"}],
    "usage": USAGE,
}


def encoded(value):
    return json.dumps(value, ensure_ascii=False).encode()


def event(value):
    return b"data: " + encoded(value) + b"\n\n"


EVENTS = [
    event({"id": "c", "choices": [{"index": 0, "delta": SAID | {"content": "Smørre"}}]}),
    event({"id": "c", "choices": [{"index": 0, "delta": {"content": "brød."}}]}),
    event({"id": "c", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}),
    event({"id": "c", "choices": [], "usage": USAGE}),
    b"data: [DONE]\n\n",
]
SSE = {"content-type": "text/event-stream"}
BREAK = object()


@dataclass
class Canned:
    """`body` is bytes, or chunks. Among those, an Event is waited for, and BREAK hangs up."""

    body: bytes | Iterable = encoded(ANSWER)
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class Received(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes
    connection: int


class Server:
    """Gives the replies in turn, and goes on repeating the last."""

    def __init__(self, *replies):
        self.replies, self.received = list(replies) or [Canned()], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.script, self._server.handle_error = self, lambda *_: None
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        script, headers = self.server.script, {k.lower(): v for k, v in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        while "transfer-encoding" in headers:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        script.received.append(
            Received(self.command, self.path, headers, body, self.client_address[1])
        )
        reply = script.replies.pop(0) if script.replies[1:] else script.replies[0]
        self.send_response(reply.status)
        for name, value in {"content-type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        if isinstance(reply.body, bytes):
            self.send_header("content-length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)
        else:
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            self.send_chunks(reply.body)

    do_GET = do_POST

    def send_chunks(self, chunks):
        for chunk in chunks:
            if chunk is BREAK:
                self.close_connection = True
                return
            if isinstance(chunk, threading.Event):
                chunk.wait(60)
            else:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Ask(NamedTuple):
    """One request. `on_chunk` gets each chunk of the reply, and returns True to stop reading."""

    url: str
    body: bytes | list | None = None  # a list is sent by an iterator
    headers: Mapping[str, str] = {}
    on_chunk: object = None

    @property
    def method(self):
        return "GET" if self.body is None else "POST"

    def content(self, iterate=iter):
        return iterate(self.body) if isinstance(self.body, list) else self.body

    def read(self, chunks):
        got = []
        for chunk in chunks:
            if self.on_chunk is None:
                got.append(chunk)
            elif self.on_chunk(chunk):
                break
        return b"".join(got)

    async def read_async(self, chunks):
        got = []
        async for chunk in chunks:
            if self.on_chunk is None:
                got.append(chunk)
            elif self.on_chunk(chunk):
                break
        return b"".join(got)


async def _one_by_one(chunks):
    for chunk in chunks:
        yield chunk


def _httpx(name, *asks):
    with pytest.importorskip(name).Client(follow_redirects=True, verify=False) as client:
        for ask in asks:
            with client.stream(
                ask.method, ask.url, content=ask.content(), headers=ask.headers
            ) as reply:
                yield reply.status_code, ask.read(reply.iter_bytes())


async def _httpx_async(name, *asks):
    async with pytest.importorskip(name).AsyncClient(follow_redirects=True, verify=False) as client:
        for ask in asks:
            content = ask.content(_one_by_one)
            async with client.stream(
                ask.method, ask.url, content=content, headers=ask.headers
            ) as reply:
                yield reply.status_code, await ask.read_async(reply.aiter_bytes())


def _requests(*asks):
    with pytest.importorskip("requests").Session() as session:
        for ask in asks:
            options = {"data": ask.content(), "headers": ask.headers, "stream": True}
            with session.request(ask.method, ask.url, **options) as reply:
                yield reply.status_code, ask.read(reply.iter_content(2**16))


def _urllib3(*asks):
    with pytest.importorskip("urllib3").PoolManager() as pool:
        for ask in asks:
            options = {"body": ask.content(), "headers": ask.headers}
            reply = pool.request(
                ask.method, ask.url, preload_content=ask.on_chunk is None, **options
            )
            yield reply.status, reply.data if ask.on_chunk is None else ask.read(reply.stream())
            reply.close()


async def _aiohttp(*asks):
    async with pytest.importorskip("aiohttp").ClientSession() as session:
        for ask in asks:
            options = {"data": ask.content(_one_by_one), "headers": ask.headers}
            async with session.request(ask.method, ask.url, **options) as reply:
                yield reply.status, await ask.read_async(reply.content.iter_any())


def _send(client, *asks):
    """The status and the body of each reply, all through one session."""
    replies = client(*asks)

    async def gather():
        return [reply async for reply in replies]

    return asyncio.run(gather()) if hasattr(replies, "__aiter__") else list(replies)


def _client(name, client, marks=pytest.mark.real):
    return pytest.param(partial(_send, client), id=name, marks=marks)


through_requests = partial(_send, _requests)
each_client = pytest.mark.parametrize(
    "send",
    [
        _client("requests", _requests, marks=()),
        _client("urllib3", _urllib3),
        _client("aiohttp", _aiohttp),
        *(_client(name, partial(_httpx, name)) for name in ("httpx", "httpx2")),
        *(_client(f"{name}-async", partial(_httpx_async, name)) for name in ("httpx", "httpx2")),
    ],
)
