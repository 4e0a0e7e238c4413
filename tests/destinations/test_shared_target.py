"""Several observers of one folder, collector or provider record each run once."""

from contextlib import ExitStack

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from graphagent import Flow, State, subscribe
from graphagent_exporters import Journal, LiveSpans, Metrics, OtlpExporter
from graphagent_trace import instrument, load, runs_of
from support import node


def work(name="request"):
    state = State()
    with state.step(name), state.step("chat"):
        state.log("Ann asked")
        state["question"] = "Ann?"
    return state


def hide(text):
    return text.replace("Ann", "[name]")


def stored(folder):
    return "".join(path.read_text() for path in folder.glob("*.jsonl"))


@pytest.mark.posix
@pytest.mark.parametrize("redacting", [0, 1])
@pytest.mark.parametrize("with_content", [0, 1])
def test_two_journals_store_one_redacted_copy(tmp_path, redacting, with_content):
    (tmp_path / "link").symlink_to(tmp_path / "runs")
    (tmp_path / "runs").mkdir()
    with ExitStack() as stack:
        for number, name in enumerate(["runs", "link"]):
            journal = Journal(tmp_path / name, redact=hide if number == redacting else None)
            stack.enter_context(journal)
            stack.enter_context(subscribe(journal, content=number == with_content))
        work()
        assert journal.flush()  # whichever of them has the run
        [run] = load(tmp_path / "runs")
    assert [log.text for log in run.logs] == ["[name] asked"]
    assert run.steps[1].output == {"question": "[name]?"}
    assert stored(tmp_path / "runs").count('"status"') == 2


def test_a_cell_that_runs_again_stores_each_run_once_and_redacts_it_once(tmp_path):
    with ExitStack() as stack:
        for _ in range(3):
            journal = stack.enter_context(Journal(tmp_path, redact=lambda text: f"<{text}>"))
            stack.enter_context(instrument(observers=[journal]))
            work()
    assert [[log.text for log in run.logs] for run in load(tmp_path)] == [["<Ann asked>"]] * 3


async def test_a_run_stays_whole_and_each_journal_keeps_what_only_it_hears(tmp_path):
    nested, alone = State(), State()
    with Journal(tmp_path) as outer, Journal(tmp_path) as inner:
        flow = Flow([node("a")], observers=[inner])
        with subscribe(outer), nested.step("request"):
            await flow.run("a", nested)
        await flow.run("a", alone)
    assert set(load(tmp_path)) == {*runs_of(nested), *runs_of(alone)}
    assert (outer.stats.sent, inner.stats.sent) == (3, 2)


def test_a_run_that_either_sampler_wants_is_kept(tmp_path):
    first, second = (Journal(tmp_path, sample=lambda run, n=n: run.name == n) for n in "ab")
    with first, second, subscribe(first), subscribe(second):
        for name in "abc":
            work(name)
    assert sorted(run.name for run in load(tmp_path)) == ["a", "b"]


def test_two_exporters_send_each_span_once(receiver):
    first, second = OtlpExporter(receiver.url, redact=hide), OtlpExporter(receiver.url)
    with first, second, subscribe(first), subscribe(second):
        work()
    assert len(receiver.spans) == 2 and "Ann" not in str(receiver.spans)


def test_live_spans_and_metrics_that_are_made_again_count_once():
    memory, tracers, reader = InMemorySpanExporter(), TracerProvider(), InMemoryMetricReader()
    tracers.add_span_processor(SimpleSpanProcessor(memory))
    meters = MeterProvider([reader])
    with ExitStack() as stack:
        for redact in (None, hide):
            stack.enter_context(subscribe(LiveSpans(tracers, redact=redact)))
            stack.enter_context(subscribe(Metrics(meters)))
        work()
    events = [[event.name for event in span.events] for span in memory.get_finished_spans()]
    assert events == [["[name] asked"], []]
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert [point.count for each in metrics for point in each.data.data_points] == [1, 1]


def test_the_lower_max_bytes_holds_whichever_journal_writes(tmp_path):
    bounded, later = Journal(tmp_path, max_bytes=10_000), Journal(tmp_path)
    with bounded, later, subscribe(bounded), subscribe(later):
        for _ in range(100):
            work()
    assert (bounded.stats.skipped, later.stats.sent) == (200, 200)
    assert 0 < len(stored(tmp_path)) <= 10_000
