"""Reading from a simulated Jaeger, whose stores cut an answer short in their different ways."""

import json
import threading
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from http_server import Canned, Server
from queried_runs import graphagent
from trace_files import EPOCH_US, Span, otlp, otlp_span


def spans_of(traces, size, gap_us):
    for trace in range(traces):
        for number in range(size):
            start = trace * gap_us + number
            span = Span(f"s{number}", "s0" if number else None, start, trace * gap_us + size)
            yield otlp_span(span) | {"traceId": f"{trace + 1:032x}"}


@contextmanager
def simulated_jaeger(spans, rows_a_trace):
    """It looks at so many of the latest spans for each trace that is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            query = dict(parse_qsl(urlsplit(self.path).query))
            times = (query[f"query.start_time_{end}"] for end in ("min", "max"))
            since, until = (round(datetime.fromisoformat(t).timestamp() * 1e6) for t in times)
            rows = [(int(span["startTimeUnixNano"]) // 1000, span["traceId"]) for span in spans]
            rows = sorted((row for row in rows if since <= row[0] <= until), reverse=True)
            limit = int(query["query.search_depth"])
            ids = set([*dict.fromkeys(trace for _, trace in rows[: limit * rows_a_trace])][:limit])
            found = json.loads(otlp(*(span for span in spans if span["traceId"] in ids)))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"result": found}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("rows_a_trace", [3, 10**6], ids=["Cassandra", "in memory"])
@pytest.mark.parametrize(("traces", "size", "gap_us"), [(130, 8, 5), (4, 320, 1000), (230, 1, 0)])
def test_every_run_is_found_once(traces, size, gap_us, rows_a_trace):
    since = datetime.fromtimestamp(EPOCH_US / 1e6).isoformat()
    with simulated_jaeger(list(spans_of(traces, size, gap_us)), rows_a_trace) as url:
        runs = graphagent("list", url, "--since", since, "--where", "service=shop", "--json")
    assert [run["steps"] for run in runs] == [size] * traces


def test_a_proxy_that_wants_a_password_is_not_taken_for_another_server():
    with Server(Canned(b"<html>", 401)) as proxy:
        assert "access was refused" in graphagent("list", proxy.url, "--since", "1h", status=1)


def test_what_cannot_read_jaeger_says_what_can():
    with Server() as server:
        url = server.url.replace("//", "//me:hunter2@")
        page = graphagent("ui", url, "--port", "0", status=1)
        erasing = graphagent("forget", url, "--trace-id", "ticket-7", status=1)
    assert "graphagent send" in page
    assert "only a journal can forget" in erasing
    assert "hunter2" not in f"{page} {erasing}"
    assert server.received == []
