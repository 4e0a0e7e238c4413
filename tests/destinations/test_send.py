import pytest
from msgspec.structs import replace

from collectors import Receiver, attributes_of, refusing_url
from graphagent_exporters import Journal, OtlpExporter
from graphagent_trace import Log, Run, Step, load, to_spans

ROOT = Step(0, "flow", "flow", "OK", True, 1, 2)


@pytest.fixture
def journal(tmp_path, record):
    with Journal(tmp_path / ".graphagent") as journal:
        for _ in range(50):
            record(journal, "run", 100)
    return tmp_path / ".graphagent"


def test_every_stored_step_arrives(journal, receiver, cli):
    done = cli("send", "--otlp", receiver.url, "--service-name", "shop")

    assert (done.returncode, done.stdout, done.stderr) == (0, "Sent 5,000 steps.\n", "")
    expected = [span.context.span_id for run in load(journal) for span in to_spans(run)]
    assert [int.from_bytes(span.span_id) for span in receiver.spans] == expected
    assert attributes_of(receiver.resource_spans[0].resource)["service.name"] == "shop"


def test_a_refusal_midway_exits_1_and_says_how_far_it_got(journal, cli):
    answers = iter([(200, {}, b"")])
    with Receiver(lambda: next(answers, (401, {}, b""))) as receiver:
        done = cli("send", "--otlp", receiver.url)

    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert f"HTTP 401 Unauthorized; {len(receiver.spans):,} steps had arrived" in line


def test_a_collector_that_is_down_exits_1_and_shows_no_password(journal, cli):
    with refusing_url() as url:
        secret_url = url.replace("//", "//me:hunter2@")
        done = cli("send", "--otlp", secret_url, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "0.2"})
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and url in line and "hunter2" not in line


@pytest.mark.real
def test_links_too_many_for_a_request_yield_to_the_attribute(receiver):
    after = tuple(range(1, 120_001))
    join = replace(ROOT, id=120_001, parent=0, node="join", after=after)
    with OtlpExporter(receiver.url) as exporter:
        assert exporter.send([Run("r", "t", (ROOT, join), partial=True)]) == 2

    span = receiver.spans[-1]
    assert attributes_of(span)["graphagent.after"] == list(after)
    assert 0 < span.dropped_links_count == len(after) - len(span.links)
    assert max(request.ByteSize() for request in receiver.requests) < 4 * 2**20


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"logs": (Log(1, "x" * 4000, 0),) * 1000}, "too many logs"),
        ({"tags": {"huge": "x" * 5_000_000}}, "too large"),
        ({"tags": {"broken": "\ud800"}}, "cannot be encoded"),
    ],
)
def test_what_no_request_can_hold_is_an_error(receiver, changes, cause):
    with OtlpExporter(receiver.url) as exporter, pytest.raises(ConnectionError, match=cause):
        exporter.send([Run("r", "t", (ROOT,), **changes)])


def test_an_endpoint_that_is_no_url_is_bad_usage(journal, cli):
    done = cli("send", "--otlp", "no url")
    assert (done.returncode, "must be a URL" in done.stderr) == (2, True)
