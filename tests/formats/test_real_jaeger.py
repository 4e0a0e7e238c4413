"""Our spans in a real Jaeger: its API, its UI, and its upload tab."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from wsgiref.simple_server import make_server

import pytest
import requests
from msgspec import structs

from graphagent import State, subscribe
from graphagent import step as own_step
from graphagent_trace import instrument, otel_trace_id, runs_of, to_jaeger_json
from graphagent_trace._query.filters import Query
from graphagent_trace._store.sources import open_store
from jaeger_server import running_jaeger
from support import free_port

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def jaeger(tools, tmp_path_factory):
    with running_jaeger(tools, tmp_path_factory.mktemp("jaeger")) as server:
        yield server


@pytest.fixture(scope="module")
def sent(jaeger, record_runs):
    """A run that was exported as it happened, and what Jaeger's API then says of it."""
    with jaeger.exporter(service_name="support") as exporter:
        run = record_runs(exporter)[0]
        assert exporter.flush(timeout=60)
    return run, jaeger.trace(otel_trace_id(run.trace_id), len(run.steps))


@pytest.fixture
def page(browser, jaeger):
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.set_default_timeout(90_000)
    page.route(lambda url: not url.startswith(jaeger.url), lambda route: route.abort())
    yield page
    page.close()


def tags_of(pairs):
    return {pair["key"]: pair["value"] for pair in pairs}


def test_the_api_has_the_tree_the_links_and_the_errors(sent):
    run, answer = sent
    [trace] = json.loads(answer)["data"]
    assert {process["serviceName"] for process in trace["processes"].values()} == {"support"}
    spans = {tags_of(span["tags"])["graphagent.id"]: span for span in trace["spans"]}
    step_ids = {span["spanID"]: step_id for step_id, span in spans.items()}
    assert len(trace["spans"]) == len(run.steps)
    for step in run.steps:
        span = spans[step.id]
        references = [(ref["refType"], step_ids[ref["spanID"]]) for ref in span["references"]]
        parent = [] if step is run.root else [("CHILD_OF", step.parent)]
        assert sorted(references) == parent + [("FOLLOWS_FROM", i) for i in sorted(step.after)]
        assert span["operationName"] == (step.node if parent else "invoke_workflow ask")
        assert tags_of(span["tags"]).get("error", False) is step.failed
        assert not span["warnings"]
        if step.failed:
            [exception] = (tags_of(log["fields"]) for log in span["logs"])
            assert exception["exception.message"] == step.error["message"]


def test_the_apis_answer_loads_as_the_run(sent, read):
    def outline(step):
        return step.node, step.status, step.result, step.parent, step.after, step.via, step.error

    run, answer = sent
    [loaded] = read(answer)
    assert (loaded.id, loaded.trace_id, loaded.tags) == (run.id, run.trace_id, run.tags)
    assert list(map(outline, loaded.steps)) == list(map(outline, run.steps))
    assert not loaded.partial


def test_a_run_comes_back_from_jaeger_by_our_trace_id(jaeger, sent, cli, read):
    run, answer = sent
    done = cli("export", jaeger.url, "--trace-id", run.trace_id, "--format", "otlp")
    assert done.returncode == 0, done.stderr
    assert read(done.stdout) == read(answer)
    assert "ask" in cli("show", jaeger.url, "--trace-id", run.trace_id).stdout
    missing = cli("show", jaeger.url, "--trace-id", "no such ticket")
    assert (missing.returncode, missing.stderr.count("\n")) == (1, 1)
    assert "matches the filters" in missing.stderr


def test_a_run_that_goes_in_comes_back_equal(jaeger):
    def untimed(step):
        resource = ("telemetry.", "service.")  # which the Thrift exporter copies to each span
        own = {key: value for key, value in step.attributes.items() if not key.startswith(resource)}
        return structs.replace(step, start_ns=0, end_ns=0, service=None, attributes=own)

    def without_times(run):
        steps = [structs.asdict(untimed(step)) for step in run.steps]
        return structs.asdict(structs.replace(run, steps=steps))

    state = State(trace_id="equal", tags={"user.id": "u1", "version": 2}, content=True)
    with jaeger.exporter() as exporter, subscribe(exporter):
        with state.step("ask"):
            with state.step("chat") as chat:
                state.annotate(model="gpt-4o", input_tokens=10, output_tokens=2, cost_usd=0.5)
                state.capture(input=[{"role": "user", "content": "Où?"}], output="Here.")
            with suppress(KeyError), state.step("look_up", after=[chat.id]):
                state.log("looking", {"order": 7})
                raise KeyError("A-1")
        assert exporter.flush(timeout=60)
    jaeger.trace(otel_trace_id("equal"), 3)
    with open_store([jaeger.url]) as store:
        [back], [sent] = store.runs(Query(trace_id="equal")), runs_of(state)
    assert [structs.replace(log, time_ns=0) for log in back.logs] == [
        structs.replace(log, time_ns=0) for log in sent.logs
    ]
    assert without_times(back) | {"logs": ()} == without_times(sent) | {"logs": ()}
    for step, original in zip(back.steps, sent.steps, strict=True):  # Jaeger keeps microseconds
        assert abs(step.start_ns - original.start_ns) <= 1000
        assert abs(step.end_ns - original.end_ns) <= 2000


def test_more_runs_than_one_answer_holds_become_training_data(jaeger, cli, tmp_path):
    states = [State(trace_id=f"chat-{number}", content=True) for number in range(230)]
    with jaeger.exporter(service_name="chats") as exporter, subscribe(exporter):
        for state in states:
            with state.step("ask"), state.step("chat"):
                state.annotate(model="gpt-4o", input_tokens=10, output_tokens=2)
                state.capture(input=f"Where is {state.trace_id}?", output="On its way.")
        assert exporter.flush(timeout=60)
    for state in states:
        jaeger.trace(otel_trace_id(state.trace_id), 2)
    source = jaeger.url, "--since", "1h", "--where", "service=chats"
    assert json.loads(cli("stats", *source, "--json").stdout)["input_tokens"] == 2300
    examples = cli("export", *source, "--format", "openai-chat").stdout.splitlines()
    asked = {json.loads(example)["messages"][0]["content"] for example in examples}
    assert asked == {f"Where is {state.trace_id}?" for state in states}
    assert "chat-229" in cli("list", jaeger.url, "--since", "1h").stdout
    for command in (["advise"], ["dataset", "-o", tmp_path / "data"]):
        done = cli(*command, *source)
        assert done.returncode == 0, done.stderr


def test_a_called_services_spans_lie_inside_the_step_that_called_it(jaeger, cli):
    flask = pytest.importorskip("flask")
    app = flask.Flask("orders")
    app.add_url_rule("/order", "order", own_step("query")(lambda: "shipped"))
    with (
        jaeger.exporter(service_name="shop") as exporter,
        make_server("127.0.0.1", 0, app) as server,
        ThreadPoolExecutor(1) as serving,
        instrument(observers=[exporter]),
    ):
        served = serving.submit(server.handle_request)
        with own_step("ask", trace_id="two-services"):
            requests.get(f"http://127.0.0.1:{server.server_port}/order", timeout=60)
        served.result()
        assert exporter.flush(timeout=60)
    [trace] = json.loads(jaeger.trace(otel_trace_id("two-services"), 4))["data"]
    names = {
        span["spanID"]: span["operationName"].removeprefix("invoke_workflow ")
        for span in trace["spans"]
    }
    parents = {
        names[span["spanID"]]: names[reference["spanID"]]
        for span in trace["spans"]
        for reference in span["references"]
        if reference["refType"] == "CHILD_OF"
    }
    assert (parents["query"], parents["GET /order"]) == ("GET /order", "GET 127.0.0.1")
    shown = cli("show", jaeger.url, "--trace-id", "two-services")
    assert re.search(r"^ {6}query ", shown.stdout, re.M), shown.stderr


def test_a_query_that_jaeger_cannot_answer_says_why(jaeger, cli):
    assert "only by --trace-id or --since" in cli("list", jaeger.url).stderr
    closed = f"http://me:hunter2@127.0.0.1:{free_port()}"
    refused = cli("list", closed, "--since", "1h").stderr
    assert "no answer from Jaeger" in refused
    assert "hunter2" not in refused
    elsewhere = cli("list", f"{jaeger.url}/search", "--since", "1h").stderr
    assert "not Jaeger's query API" in elsewhere


def check_timeline(page, run):
    page.locator(".span-row").first.wait_for()
    rows = page.locator(".span-row").evaluate_all(
        """rows => rows.map(row => [
            row.querySelector(".endpoint-name").textContent,
            row.querySelectorAll(".SpanTreeOffset--indentGuide").length - 1,
            row.querySelector(".SpanBarRow--errorIcon") !== null,
        ])"""
    )
    depths, expected = {0: 0}, [("invoke_workflow ask", 0, False)]
    for step in run.steps[1:]:
        depths[step.id] = depths[step.parent] + 1
        expected.append((step.node, depths[step.id], step.failed))
    assert Counter(map(tuple, rows)) == Counter(expected)


def test_the_ui_shows_a_sent_run(jaeger, sent, page):
    run, _ = sent
    page.goto(f"{jaeger.url}/trace/{otel_trace_id(run.trace_id)}")
    check_timeline(page, run)


def test_the_upload_tab_shows_an_exported_run(jaeger, record_runs, page, tmp_path):
    run = record_runs()[0]
    # Under an id that Jaeger's store has never seen, so that the page can only show the file.
    exported = to_jaeger_json(run).replace(otel_trace_id(run.trace_id), "ab" * 16)
    (tmp_path / "run.json").write_text(exported, "utf-8")
    page.goto(f"{jaeger.url}/search")
    page.get_by_role("tab").last.click()
    page.locator("input[type=file]").set_input_files(tmp_path / "run.json")
    page.get_by_text("invoke_workflow ask").click()
    check_timeline(page, run)
