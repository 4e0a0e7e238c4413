"""``soak_collector.py PORT FILE`` takes OTLP, and writes down each span's id before it answers."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        groups = ExportTraceServiceRequest.FromString(body).resource_spans
        spans = [span for group in groups for scope in group.scope_spans for span in scope.spans]
        with Path(sys.argv[2]).open("ab", buffering=0) as file:
            file.write("".join(f"{span.span_id.hex()}\n" for span in spans).encode())
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
