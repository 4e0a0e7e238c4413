"""OTLP collectors on loopback: a small receiver that keeps what it gets, and a real one."""

import gzip
import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import free_port


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def attributes_of(message):
    """The attributes of a protobuf span, event or resource, as a dict."""
    return {pair.key: _plain(pair.value) for pair in message.attributes}


def _plain(value):
    if value.HasField("array_value"):
        return [_plain(item) for item in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


def self_signed(folder, name):
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options += " -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *options.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def serve_tls(server, certificate, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)


class Receiver:
    """Takes OTLP over HTTP at `url`, inside a `with` block.

    `answer()` gives each request's status, headers and body; by default, success. It may block.
    A request is kept in `requests` only if its status is 200, or in `documents` if it is JSON.
    `tls` is the paths of a certificate and its key.
    """

    def __init__(self, answer=lambda: (200, {}, b""), tls=None):
        self.answer = answer
        self.requests = []
        self.documents = []
        self.heads = []  # the path and headers of every request
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        self._server.handle_error = lambda *_: None  # a client that gave up
        if tls is not None:
            serve_tls(self._server, *tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def resource_spans(self):
        return [group for request in list(self.requests) for group in request.resource_spans]

    @property
    def spans(self):
        groups = self.resource_spans
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        receiver = self.server.receiver
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        receiver.heads.append((self.path, self.headers))
        status, headers, reply = receiver.answer()
        if status == 200 and self.headers["Content-Type"] == "application/json":
            receiver.documents.append(json.loads(body))
        elif status == 200:
            receiver.requests.append(ExportTraceServiceRequest.FromString(body))
        self.send_response(status)
        ours = {"Content-Type": "application/x-protobuf", "Content-Length": len(reply)}
        for name, value in (ours | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@contextmanager
def refusing_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def rotel(receiver, ports=None):
    """A real collector that forwards to `receiver`. Gives its URL for each protocol."""
    ports = ports or {"grpc": free_port(), "http/protobuf": free_port()}
    command = [
        Path(find_spec("rotel").origin).with_name("rotel-agent"),
        "start",
        *("--otlp-grpc-endpoint", f"127.0.0.1:{ports['grpc']}"),
        *("--otlp-http-endpoint", f"127.0.0.1:{ports['http/protobuf']}"),
        *("--exporter", "otlp", "--otlp-exporter-protocol", "http"),
        *("--otlp-exporter-endpoint", receiver.url),
    ]
    with subprocess.Popen(command, env={}, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: process.poll() is not None or all(map(_listens, ports.values())))
            assert process.poll() is None, "rotel did not start"
            yield {protocol: f"http://127.0.0.1:{port}" for protocol, port in ports.items()}
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
