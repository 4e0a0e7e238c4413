"""A ClickHouse server for the tests, and a relay in front of it that can fail.

GRAPHAGENT_TEST_CLICKHOUSE, as in clickhouse://default:password@localhost:8123, names a real one.
Otherwise each process of the tests starts a stand-in.
"""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from collectors import serve_tls

PASSWORD = "planted/pass@word"


class Server(NamedTuple):
    url: str
    folder: Path | None = None
    process: int | None = None


@contextmanager
def stand_in(folder):
    command = [sys.executable, Path(__file__).with_name("clickhouse_stand_in.py"), folder, PASSWORD]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            address = f"127.0.0.1:{int(process.stdout.readline())}"
            url = f"clickhouse://default:{quote(PASSWORD, safe='')}@{address}"
            yield Server(url, Path(folder), process.pid)
        finally:
            process.kill()


@cache
def server():
    import pytest

    pytest.importorskip("clickhouse_connect")
    if url := os.environ.get("GRAPHAGENT_TEST_CLICKHOUSE"):
        return Server(url)
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(stand_in(stack.enter_context(tempfile.TemporaryDirectory())))


@contextmanager
def new_database():
    """The URL of one that does not exist yet."""
    name = f"test_{os.urandom(6).hex()}"
    try:
        yield f"{server().url}/{name}"
    finally:
        sql(server().url, f"DROP DATABASE IF EXISTS {name} SYNC")


def sql(url, statement, **parameters):
    """The lines of its answer, with tabs between the columns."""
    import clickhouse_connect

    with closing(clickhouse_connect.get_client(dsn=url, autogenerate_session_id=False)) as client:
        return client.raw_query(statement, parameters).decode().splitlines()


class Relay:
    """Passes requests on to the server of `url`, unless a test has it do otherwise.

    Attributes:
        url: That of the same database, through this relay.
        is_down: It hangs up on every request.
        lost_answers: How many more inserts it will pass on, and then hang up on.
        gate: Requests wait until this is set.
    """

    def __init__(self, url, tls=None):
        self.is_down, self.lost_answers, self.refused, self.inserts = False, 0, 0, 0
        self.gate, self.asked = threading.Event(), threading.Event()
        self.gate.set()
        self.target = urlsplit(url).netloc.rpartition("@")[2]
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.relay, self._server.handle_error = self, lambda *_: None
        if tls is not None:
            serve_tls(self._server, *tls)
        self.url = url.replace(self.target, f"127.0.0.1:{self._server.server_port}")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        relay, body = self.server.relay, self.rfile.read(int(self.headers["Content-Length"]))
        relay.asked.set()
        relay.gate.wait()
        if relay.is_down:
            relay.refused += 1
            return
        with closing(HTTPConnection(relay.target)) as connection:
            connection.request("POST", self.path, body, dict(self.headers))
            reply = connection.getresponse()
            answer = reply.read()
        if "INSERT" in self.path:
            relay.inserts += 1
            if relay.lost_answers:
                relay.lost_answers -= 1
                return
        self.send_response(reply.status)
        for name in ("X-ClickHouse-Exception-Code", "Content-Encoding"):
            if value := reply.getheader(name):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass
