import json
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from collectors import wait_until
from graphagent import Flow, Node, State, subscribe
from graphagent_exporters import Metrics
from graphagent_trace import runs_of, stats
from support import ROOT, free_port, node

GUIDE = (ROOT / "docs/guides/alerts.md").read_text("utf-8")
CONFIGURATION, RULES = re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)
CALL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 100,
}


class Collected:
    def __init__(self):
        self.reader = InMemoryMetricReader()
        self.provider = MeterProvider([self.reader], shutdown_on_exit=False)
        self.metrics = Metrics(self.provider)

    def __call__(self, name, *labels):
        """A histogram's counts or a counter's values, by those labels."""
        [resource] = self.reader.get_metrics_data().resource_metrics
        return {
            tuple(point.attributes[label] for label in labels): getattr(point, "count", None)
            or point.value
            for metric in resource.scope_metrics[0].metrics
            if metric.name == f"graphagent.{name}"
            for point in metric.data.data_points
        }


@pytest.fixture
def collected():
    return Collected()


async def test_runs_and_steps_are_timed_by_flow_node_and_status(collected):
    nodes = [node("ok"), node("no", False), node("bad", ValueError(), retries=1)]
    flow = Flow(nodes, name="ask", observers=[collected.metrics])
    for expression in ("ok", "bad | ok", "no"):
        await flow.run(expression, State())

    assert collected("run.duration", "flow", "failed") == {("ask", "false"): 2, ("ask", "true"): 1}
    assert collected("step.duration", "flow", "node", "status") == {
        ("ask", "ok", "OK"): 2,
        ("ask", "no", "OK"): 1,
        ("ask", "bad", "ERR"): 2,
    }


async def test_a_call_counts_once_under_the_node_that_made_it(collected):
    async def draft(state):
        with state.step("chat gpt-4o"):
            state.annotate(CALL)
        state.annotate(input_tokens=1000, output_tokens=100)
        return True

    state = State()
    await Flow([Node("draft", draft)], observers=[collected.metrics]).run("draft", state)

    assert collected("tokens", "node", "model", "type") == {
        ("draft", "gpt-4o", "input"): 1000,
        ("draft", "gpt-4o", "output"): 100,
    }
    assert stats(runs_of(state)).input_tokens == 1000
    assert collected("cost", "node") == {("draft",): pytest.approx(1000 * 2.5e-6 + 100 * 10e-6)}


def test_an_unknown_model_is_named_off_the_programs_thread_and_is_not_free(collected, caplog):
    state = State()
    for observer in (collected.metrics, Metrics(collected.provider)):
        with subscribe(observer), state.step("run"):
            with state.step("unknown"):
                state.annotate(model="home-made", input_tokens=5)
            with state.step("recorded"):
                state.annotate(model="our-own", input_tokens=5, cost_usd=0.25)
    assert not caplog.records  # so nothing was priced yet
    assert collected("cost", "model") == {("our-own",): 0.5}
    assert len(caplog.records) == 1 and "'home-made' has no known price" in caplog.text


def test_a_run_that_never_ends_is_counted_and_its_labels_are_bounded(collected, caplog):
    state = State(max_trace=0)
    with subscribe(collected.metrics), state.step("daemon"):
        for number in range(2000):
            with state.step(f"order {number}"):
                state.annotate(model=f"model {number}", cost_usd=1)
        steps, cost = collected("step.duration", "node"), collected("cost", "node", "model")
    assert (len(steps), steps["(other)",]) == (501, 1500)
    assert (len(cost), sum(cost.values())) == (501, 2000)
    assert sum("past 500 nodes" in line for line in caplog.messages) == 1


@contextmanager
def prometheus(folder, target_port):
    """A real one, with the guide's files. Yields a function that answers a query."""
    quick = CONFIGURATION.replace("15s", "200ms").replace("9464", str(target_port))
    (folder / "prometheus.yml").write_text(quick)
    (folder / "alerts.yml").write_text(RULES)
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
        with suppress(OSError), urlopen(url) as answer:
            return [float(row["value"][1]) for row in json.load(answer)["data"]["result"]]
        return []

    files = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    command = ["prometheus", *files, f"--web.listen-address={address}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield query
        finally:
            process.kill()


@pytest.mark.real
def test_prometheus_scrapes_what_the_guides_alerts_ask_for(tmp_path):
    client = pytest.importorskip("prometheus_client")
    exporter = pytest.importorskip("opentelemetry.exporter.prometheus")
    provider = MeterProvider([exporter.PrometheusMetricReader()], shutdown_on_exit=False)
    server, _ = client.start_http_server(0, addr="127.0.0.1")
    failures, spend = re.findall(r"expr: >?(.*? > [\d.]+)", RULES, re.DOTALL)

    def serve(result, cost_usd):
        state = State()
        with state.step("ask") as run:
            state.annotate(model="m", input_tokens=7, cost_usd=cost_usd)
            run.result = result

    try:
        with subscribe(Metrics(provider)), prometheus(tmp_path, server.server_port) as query:
            serve(True, 0.01)
            serve(False, 0.01)
            wait_until(lambda: query('graphagent_tokens_total{type="input",model="m"}') == [14])
            assert not query(failures) and not query(spend)
            serve(False, 20)
            wait_until(lambda: query(failures) and query(spend))
    finally:
        server.shutdown()
        provider.shutdown()


@pytest.mark.real
@pytest.mark.parametrize(("failures", "dollars", "fires"), [(1, 0.1, False), (10, 1, True)])
def test_the_guides_alerts_fire_only_past_their_limits(tmp_path, failures, dollars, fires):
    def growing(name, labels, each_minute):
        return {
            "series": f'graphagent_{name}{{flow="ask"{labels}}}',
            "values": f"0+{each_minute}x70",
        }

    def expectation(alert, summary):
        firing = [{"exp_labels": {"flow": "ask"}, "exp_annotations": {"summary": summary}}]
        return {"eval_time": "65m", "alertname": alert, "exp_alerts": firing if fires else []}

    case = {
        "interval": "1m",
        "input_series": [
            growing("run_duration_seconds_count", ',failed="false"', 100),
            growing("run_duration_seconds_count", ',failed="true"', failures),
            growing("cost_total", "", dollars),
        ],
        "alert_rule_test": [
            expectation("RunsAreFailing", "Over 5% of the runs of ask fail"),
            expectation("SpendIsHigh", "ask spent over $10 in the last hour"),
        ],
    }
    (tmp_path / "alerts.yml").write_text(RULES)
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": ["alerts.yml"], "tests": [case]}))
    command = ["promtool", "test", "rules", "test.yml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_long_run_counts_no_call_again_for_its_agents_total(collected):
    state, calls = State(), 2500
    with subscribe(collected.metrics), state.step("job"), state.step("agent") as agent:
        for _ in range(calls):
            with state.step("chat"):
                state.annotate(CALL)
        total = {"gen_ai.usage.input_tokens": 1000 * calls}
        agent.annotate({"gen_ai.operation.name": "invoke_agent", **total})
    counted = collected("tokens", "node", "type")
    assert sum(counted.values()) == 1100 * calls


def test_a_long_run_counts_once_a_call_that_two_steps_report_in_turn(collected, monkeypatch):
    monkeypatch.setattr("graphagent_exporters._metrics.spending.LONG_RUN_SECONDS", -1)
    state, call = State(), CALL | {"gen_ai.response.id": "r1"}
    with subscribe(collected.metrics), state.step("job"):
        first, second = state.start_step("framework"), state.start_step("client")
        for step in (second, first):
            step.annotate(call)
            step.end()
            assert collected("tokens", "type") == {("input",): 1000, ("output",): 100}


def test_metrics_made_before_and_after_the_global_provider_count_a_run_once():
    program = """
from opentelemetry.metrics import set_meter_provider
from opentelemetry.sdk.metrics import MeterProvider, export
from graphagent import step
from graphagent_exporters import Metrics
from graphagent_trace import instrument

early = [Metrics(), Metrics()]
set_meter_provider(provider := MeterProvider([reader := export.InMemoryMetricReader()]))
with instrument(observers=[*early, Metrics(), Metrics(provider)]), step("ask"):
    pass
[metric] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
print(metric.data.data_points[0].count)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
