"""The server's answers are the commands', however the runs came and however it is reached."""

import json
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from graphagent_trace import Log, to_otlp_json
from page_driving import ROWS, ask, eventually, go, post, serving, stored, texts
from report_runs import diamond, shop
from support import run_command

pytestmark = pytest.mark.real


def several_days():
    """1,000 runs in a week. Only the oldest retry, so that the latest alone would mislead."""
    runs = shop(1000)
    for at, run in enumerate(runs[:300]):
        first = replace(run.steps[1], status="ERR", result=False)
        retry = replace(run.steps[3], node="plan", attempt=2, via="retry")
        runs[at] = replace(run, steps=(run.root, first, run.steps[2], retry, run.steps[4]))
    return runs


def complete(url, question, **parts):
    eventually(lambda: not ask(url, "runs", filter=parts.get("filter", {}))["isSearching"])
    return ask(url, question, **parts)


def assert_same_answers(url, folder, chosen, options):
    def command(*args):
        return json.loads(run_command(*args, *options, "--json", check=True).stdout)

    listed = command("list", folder, "--sort", "duration")[:200]
    rows = complete(url, "runs", filter=chosen, field="duration", limit=len(listed))["rows"]
    assert [row["id"] for row in rows] == [run["run"] for run in listed] != []

    stats, flow = command("stats", folder), ask(url, "flow", filter=chosen)
    for key in ("runs", "failed_runs", "latency", "cost_usd", "input_tokens", "scores"):
        assert flow["stats"][key] == stats[key]
    assert sorted(flow["nodes"], key=str) == sorted(stats["nodes"], key=str)
    savings = ask(url, "savings", filter=chosen)["savings"]
    assert savings == command("what-if", folder)["savings"] != []
    advice = ask(url, "advice", filter=chosen)["advice"]
    assert advice == command("advise", folder)
    return advice


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = stored(several_days(), tmp_path_factory.mktemp("week"))
    with serving(folder) as url:
        yield url, folder


def test_a_thousand_runs_over_several_days(week):
    assert [each["kind"] for each in assert_same_answers(*week, {}, ())] == ["retries"]
    assert_same_answers(*week, {"search": "QUOTA"}, ("--search", "QUOTA"))


def test_their_days_and_their_versions(week):
    url, folder = week

    def command(*args):
        return json.loads(run_command(*args, "--json", check=True).stdout)

    days = ask(url, "trends", field="day")["groups"]
    assert len(days) >= 7
    assert [(day["value"], day["runs"], day["latency"]) for day in days] == [
        (day["value"], day["runs"], day["latency"])
        for day in command("stats", folder, "--by", "day")
    ]
    found = ask(url, "compare", before="version=1", after="tag.version=2")["diff"]
    assert found == command("diff", "version=1", "version=2", "--source", folder)


def test_received_spans(tmp_path):
    with serving(tmp_path) as url:
        for run in shop(200)[150:] + shop(200)[:20]:
            post(f"{url}v1/traces", to_otlp_json(run))
        eventually(lambda: ask(url, "runs")["count"] == 70)
        options = "--tag", "version=2", "--where", "cost>1"
        assert_same_answers(url, tmp_path, {"where": ["tag.version=2", "cost>1"]}, options)


def test_too_many_runs_are_sampled_evenly_with_their_own_prices_and_no_credential(tmp_path):
    secret = "sk-" + "aB3" * 14
    runs = [diamond(n, slow_ms=60 if n < 750 else 260) for n in range(1500)]
    runs[-1] = replace(
        diamond(1499, error=("OSError", f"bad {secret}", "")), tags={"token": secret}
    )
    (prices := tmp_path / "prices.toml").write_text("[small]\ninput = 1000\noutput = 1\n")
    (folder := tmp_path / "runs").mkdir()
    with serving(stored(runs, folder), "--prices", prices) as url:
        found = ask(url, "savings")
        assert "sample of 1,000 runs stands for all 1,500" in found["notes"][0]
        assert found["before"]["mean"] == pytest.approx(0.2, abs=0.01)
        assert ask(url, "totals")["stats"]["cost_usd"] == pytest.approx(1500 * 0.007)
        for question in ("runs", "totals", "run", "download"):
            text = json.dumps(ask(url, question, run=runs[-1].id))
            assert "[secret]" in text
            assert secret not in text


@pytest.fixture(scope="module")
def typed_at(tmp_path_factory):
    logs = {0: "upstream said status=500", 1: "caf\u00e9 opened", 2: "it failed twice"}
    runs = shop(20)
    for at, text in logs.items():
        runs[at] = replace(runs[at], logs=(Log(runs[at].root.start_ns, text, 0),))
    for at in (16, 18):
        runs[at] = replace(runs[at], trace_id=f"c0ffee{at}".ljust(32, "a"))
    with serving(stored(runs, tmp_path_factory.mktemp("typed"))) as url:
        yield url


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("failed", [15, 13, 5, 3]),
        ("Failed", [15, 13, 5, 3]),
        ('"failed"', [2]),
        ("“it failed”", [2]),
        ("failed version=1", [5, 3]),
        ("tenant=shop-1 duration > 120ms", [13]),
        ("tenant='shop-1' and version=2", [13]),
        ("status=500", [0]),
        ("cafe\u0301", [1]),
        ("RateLimitError in write", [15, 13, 5, 3]),
        ("t7", [7]),
        ("said, status=500", []),
        (diamond(7 * 600).id, [7]),
    ],
)
def test_the_filter_takes_what_is_typed(typed_at, text, found):
    meaning = ask(typed_at, "meaning", text=text)
    rows = complete(typed_at, "runs", filter=meaning)["rows"]
    assert [row["traceId"] for row in rows] == [f"t{n}" for n in found]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("durration>1", "did you mean duration>1"),
        ("tennant=shop-1", "did you mean tag.tenant=shop-1"),
        ("version:2", "did you mean tag.version=2"),
        ("tenant=shop", "no run has tag.tenant=shop"),
        ("status=404", "no field 'status'"),
    ],
)
def test_what_finds_nothing_gets_a_suggestion(typed_at, text, hint):
    meaning = ask(typed_at, "meaning", text=text)
    assert hint in " ".join(complete(typed_at, "runs", filter=meaning)["hints"])


def test_the_start_of_a_generated_trace_id_will_do_if_only_one_has_it(typed_at):
    ids = [f"c0ffee{at}".ljust(32, "a") for at in (16, 18)]
    assert ask(typed_at, "meaning", text="c0ffee16") == {"trace": ids[0]}
    assert ask(typed_at, "run", run="c0ffee18")["row"]["traceId"] == ids[1]
    pair = ask(typed_at, "compare", before="c0ffee16", after="c0ffee18")["pair"]
    assert pair == [diamond(at * 600).id for at in (16, 18)]
    assert ask(typed_at, "meaning", text="c0ffee") == {"find": "c0ffee"}


@pytest.mark.parametrize(
    ("question", "parts", "cause"),
    [
        ("compare", {"before": "0", "after": "version=2"}, "no condition such as version=2"),
        ("meaning", {"text": "version=1 or version=2"}, "one of these at a time"),
    ],
    ids=["one digit is not the start of an id", "or is not searched for"],
)
def test_what_would_be_misread_is_refused(typed_at, question, parts, cause):
    with pytest.raises(HTTPError) as refusal:
        ask(typed_at, question, **parts)
    with refusal.value as answer:
        assert cause in json.load(answer)["error"]


@contextmanager
def proxy_to(url):
    """Serves that page under /traces/, on another port, as a reverse proxy does."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream = HTTPConnection(urlsplit(url).netloc)
            upstream.request(self.command, self.path.removeprefix("/traces"), body, self.headers)
            response = upstream.getresponse()
            self.send_response_only(response.status if self.path.startswith("/traces/") else 404)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(response.read())
            upstream.close()

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/traces/"
        finally:
            server.shutdown()


def test_behind_a_proxy(week, visit):
    url, folder = week
    listed = json.loads(run_command("list", folder, "--failed", "--json", check=True).stdout)
    with proxy_to(url) as outside:
        assert_same_answers(outside, folder, {"where": ["failed=true"]}, ("--failed",))
        page = go(visit(outside), where="failed=true")
        assert texts(page, ROWS) == [run["trace_id"] for run in listed[:-16:-1]]
        page.locator(ROWS).first.click()
        assert "The failure began in write" in texts(page, "#run-notes")[0]
        assert page.url.startswith(outside)
        page.close()
