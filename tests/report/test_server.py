"""`graphagent ui` as a server: what it refuses, and what it says when it cannot start."""

import http.client
import json
import socket
import time
from urllib.parse import urlsplit

import pytest

from graphagent_trace import load, to_otlp_json
from page_driving import serving
from report_runs import diamond

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served") / "runs"


@pytest.fixture(scope="module")
def address(folder):
    with serving(folder, "--allow-host", "Traces.example") as url:
        yield urlsplit(url).netloc


def request(address, path, body=None, headers=JSON):
    """Always to our own server, whatever the headers say."""
    connection = http.client.HTTPConnection(address, timeout=60)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers
    finally:
        connection.close()


def test_what_is_sent_appears_in_the_page_and_on_disk(address, folder):
    assert address.startswith("127.0.0.1:")
    assert request(address, "/v1/traces", to_otlp_json(diamond(7)))[0] == 200
    assert "ticket-7" in {run.trace_id for run in load(folder)}
    deadline = time.monotonic() + 60
    while "ticket-7" not in request(address, "/api/runs", "{}")[1]:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("path", ["/api/runs", "/api/score", "/v1/traces", "/v1/logs"])
def test_another_page_can_neither_read_nor_write(address, path):
    for headers, status in (
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
    ):
        answered, _, answer_headers = request(address, path, "{}", JSON | headers)
        assert answered == status, headers
        assert "Access-Control-Allow-Origin" not in answer_headers


def test_its_own_page_and_an_allowed_name_are_served(address):
    for headers in (
        {"Origin": f"http://{address}"},
        {"Host": "localhost:8000", "Origin": "http://localhost:8000"},
        {"Host": "traces.example", "Origin": "https://traces.example"},
        {"Origin": "https://traces.example"},
    ):
        assert request(address, "/api/runs", "{}", JSON | headers)[0] == 200, headers
    assert "--allow-host" in request(address, "/", None, {"Host": "other.example"})[1]
    from_a_link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    status, _, headers = request(address, "/", None, from_a_link)
    policy = headers["Content-Security-Policy"]
    assert status == 200
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_it_serves_no_file(address, folder):
    (folder / "notes.txt").write_text("private")
    for path in ("/notes.txt", "/runs/notes.txt", "/assets/page.html", "/api/../notes.txt"):
        assert request(address, path)[0] == 404
    assert request(address, "/api/run", json.dumps({"run": str(folder / "notes.txt")}))[1] == "null"


@pytest.mark.parametrize(
    ("name", "body", "status", "cause"),
    [
        ("runs", "{", 400, "truncated"),
        ("runs", '{"limit": -1}', 400, "limit"),
        ("runs", '{"filter": {"where": ["durration>1"]}}', 400, "did you mean duration"),
        ("trends", '{"field": "attribute.x"}', 400, "cannot sort or group"),
        ("score", '{"run": "none", "name": "a", "text": "1"}', 400, "there is no run"),
        ("compare", '{"before": "name=none", "after": "x"}', 400, "no run matches name=none"),
        ("_matches", "{}", 404, "no such question"),
    ],
)
def test_a_bad_question_gets_its_cause(address, name, body, status, cause):
    answered, text, _ = request(address, f"/api/{name}", body)
    assert answered == status
    assert cause in json.loads(text)["error"]


def test_a_taken_port_names_the_option(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("ui", "--port", taken.getsockname()[1])
    assert done.returncode == 1
    assert "is taken" in done.stderr
    assert "--port" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_mistyped_file_is_not_made_a_folder(cli, tmp_path):
    done = cli("ui", "traces.json", "--port", "0")
    assert (done.returncode, done.stderr) == (1, "Error: traces.json: No such file or directory\n")
    assert not list(tmp_path.iterdir())


def test_an_address_that_is_not_loopback_is_warned_of(cli):
    # The bad size ends the command after its warning, and before it has served anything.
    done = cli("ui", "--host", "0.0.0.0", "--port", "0", "--max-bytes", "1")
    assert "Warning: 0.0.0.0 is not loopback" in done.stderr
    assert "at least 65,536" in done.stderr
