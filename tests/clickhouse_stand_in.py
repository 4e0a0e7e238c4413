"""A stand-in for a ClickHouse server: chdb, the same engine, behind the server's HTTP interface.

    python tests/clickhouse_stand_in.py FOLDER PASSWORD     prints its port, and serves until EOF

It has one user, and holds requests to a server's default limits on size.
"""

import base64
import re
import sys
import tempfile
import threading
from contextlib import closing
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb
import zstandard

MOST_FIELD_BYTES = 128 * 1024
NOT_FOR_THE_ENGINE = re.compile(
    "query|query_id|database|wait_end_of_query|client_protocol_version|.*http.*|.*async_insert"
)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        try:
            status, body, code = 200, self.answer(), None
        except Exception as error:
            found = re.search(r"Code: (\d+)", str(error))
            status, body, code = 500, str(error).encode(), found[1] if found else "1001"
        self.send_response(status)
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if given.decode() != f"default:{self.server.password}":
            raise RuntimeError("Code: 516. DB::Exception: default: Authentication failed")
        fields = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        if (kind := self.headers.get("Content-Type", "")).startswith("multipart/"):
            form = message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + body)
            for part in form.get_payload():
                name = part.get_param("name", header="Content-Disposition")
                fields[name] = part.get_payload(decode=True).decode()
        if any(len(value.encode()) > MOST_FIELD_BYTES for value in fields.values()):
            raise RuntimeError("Code: 1000. Poco::Exception: Field value too long")
        sql = fields.get("query") or body.decode()
        parameters = {k[6:]: v for k, v in fields.items() if k.startswith("param_")}
        settings = [
            f"{name} = '{value}'"
            for name, value in fields.items()
            if not (name.startswith("param_") or NOT_FOR_THE_ENGINE.fullmatch(name))
        ]
        with closing(chdb.connect(self.server.folder)) as engine:
            if settings:
                engine.query(f"SET {', '.join(settings)}")
            if "database" in fields:
                engine.query("USE {name:Identifier}", params={"name": fields["database"]})
            if self.headers.get("Content-Encoding") != "zstd":
                named = re.search(r"FORMAT (\w+)\s*$", sql)
                return engine.query(sql, named[1] if named else "TSV", params=parameters).bytes()
            with tempfile.NamedTemporaryFile() as file:
                file.write(zstandard.decompress(body))
                file.flush()
                engine.query(sql.replace("FORMAT", f"FROM INFILE '{file.name}' FORMAT"))
            return b""

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.password = sys.argv[1:]
    server.handle_error = lambda *_: None
    with closing(chdb.connect(server.folder)):  # which keeps the engine up between requests
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(server.server_port, flush=True)
        sys.stdin.read()
