"""Credentials reach no destination and no export, and nothing else is spoilt."""

import dataclasses
import gzip
import json
import os
import stat
import subprocess
import time
from contextlib import suppress
from fractions import Fraction
from ipaddress import ip_address
from random import Random
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import graphagent_trace as trace
from graphagent import Flow, Node, State, subscribe, threaded
from graphagent_cli._main import main
from graphagent_exporters import Journal, LiveEvents, LiveSpans, Metrics, OtlpExporter
from graphagent_trace import load, runs_of
from graphagent_trace._schema.credentials import hide_credentials

# In each of these, ~ stands for the credential.
LEAK = "Leak1" * 8
TEXTS = [
    "postgres://app:~@db:5432/shop",
    "redis://:~@cache",
    "git clone https://~@example.com/app.git",
    "curl -s -u ann:~ https://example.com",
    "ALTER USER ann WITH PASSWORD '~';",
    "<login><user>ann</user><password>~</password></login>",
    "[(b'accept', b'*/*'), (b'x-api-key', b'~')]",
    "OPENAI_API_KEY_PROD=~ GROQ_KEY=~",
    "Client error '401' for url 'https://api.example.com/weather?q=Oslo&appid=~'",
    "https://example.com/v1/models?key=~&alt=sse",
    "https://b.example.com/f?X-Amz-Expires=60&X-Amz-Signature=~",
    "curl -H 'Authorization: Bearer ~' https://example.com",
    "Authorization: Basic ~\nAccept: */*",
    "Cookie: ~",
    "DEBUG=1\nOPENAI_API_KEY=~\nPORT=80",
    "db:\n  password: ~\n  host: db",
    "Server=db;Uid=sa;Pwd=~;",
    "deploy --api-key ~ --force",
    "Settings(user='ann', password='~')",
    "os.environ['GITHUB_TOKEN'] = '~'",
    'It said {"accessToken": "~", "expires": 60} and no more',
    'cut: {"arguments": "{\\"client_secret\\": \\"~\\", \\"a',
    '{"user":"ann","login":{"password":"~"}}',
]
SHAPES = [
    f"sk-proj-{LEAK}",
    f"sk-ant-api03-{LEAK}",
    f"AIza{LEAK[:35]}",
    f"ghp_{LEAK[:36]}",
    "AKIA" + "LEAK" * 4,
    f"xoxb-12-{LEAK}",
    f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{LEAK}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{LEAK}\n{LEAK}==\n-----END RSA PRIVATE KEY-----",
]
VALUES = [
    {"a": [{"b": {"Password": "~"}}]},
    {"X-Api-Key": "~", "aws_secret_access_key": "~", "refreshToken": "~", "token": "~"},
    {"http.request.header.authorization": ["~"], "process.command_args": ["~", "~"]},
    {"type": "mcp", "server_url": "u", "authorization": "~", "headers": {"X-Tenant-Pin": "~"}},
    {"headers": [["accept", "*/*"], ["x-auth-token", "~"]]},
    {"env": [{"name": "DB_PASSWORD", "value": "~"}], "argv": ["run", "--token", "~"]},
    {"password_confirmation": "~", "apiKeyValue": "~", "private_key_pem": "~"},
    {"session_cookie": "~", "secret": {"type": "string", "value": "~"}},
    {"credentials": {"id": "~"}, "url.query": "key=~&q=1"},
]
UNSPOILT = [
    {"max_tokens": 100, "input_tokens": 5, "time_to_first_token": 0.2, "eos_token": "</s>"},
    {"properties": {"password": {"type": "string", "description": "Yours"}}},
    {"required": ["password", "user"], "api_key": None, "secret": False, "password": ""},
    {"next_page_token": SHAPES[6], "NextToken": LEAK, "continuationToken": LEAK, "key": LEAK},
    {"signature": f"Eq{LEAK}-sk-{LEAK}+AIza{LEAK}", "id": f"call_{LEAK}", "cache_key": LEAK},
    {"has_password": "yes", "reset_password": {"reply": "Sent"}, "key_value": "a1", "hash": LEAK},
    "Use the --password flag, as sk-learn-is-a-fine-library-for-ML does at https://ann@example.com",
    "('password', 'username'), ('cookie', 'chocolate'), <password>${PASSWORD}</password>",
    {"token": "Wonderful", "logprob": -0.1},
    {"token": "USDC", "cookie": "oatmeal", "prior_authorization": "granted", "PWD": "/srv"},
    "Forgot your password? The secret: be kind. Your new password: must have 8 letters.",
    "The bearer of bad news used Bearer authentication, a task-oriented-design-pattern-2.",
    "def login(password: str, token=None):\n    go(password=password, api_key=os.environ['K'])",
    'token = get_token()\npassword = input("Password: ")\nsecret = settings.secret',
    "http://localhost:8080/users/ann@example.com?page=2&page_token=Cg8aDQ12&code=NO",
    'export API_KEY=$API_KEY; curl -H "Authorization: Bearer ${TOKEN}"',
    '{ "total":  1.50, "max_tokens": 5 }',
]


def filled(template, value):
    return json.loads(json.dumps(template).replace("~", value))


@pytest.mark.parametrize("template", [*TEXTS, *VALUES], ids=str)
def test_a_credential_is_hidden_and_all_around_it_stays(template):
    secret = f"id={LEAK}" if template == "Cookie: ~" else LEAK
    expected = filled(template, "[secret]")
    assert hide_credentials(filled(template, secret)) == expected
    assert hide_credentials(expected) is expected
    assert json.loads(hide_credentials(json.dumps([filled(template, secret)]))) == [expected]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_key_is_known_by_its_shape(shape):
    assert hide_credentials(f"Use {shape}, please") == "Use [secret], please"
    assert hide_credentials(repr(f"first\n{shape}")) == r"'first\n[secret]'"


@pytest.mark.parametrize("value", UNSPOILT, ids=str)
def test_what_only_resembles_a_credential_stays(value):
    assert hide_credentials(value) is value
    assert hide_credentials(text := json.dumps([value])) is text


def test_a_databases_password_may_hold_a_slash():
    assert hide_credentials("mysql://app:ab/c+d@db/shop") == "mysql://app:[secret]@db/shop"


async def test_our_warnings_quote_no_credential(caplog):
    def fail(*_):
        raise OSError(f"401 for https://example.com/?api_key={LEAK}")

    flow = Flow([Node("fail", threaded(fail))], observers=[SimpleNamespace(on_start=fail)])
    await flow.run("fail", State())
    assert caplog.text.count("?api_key=[secret]") == 2
    assert LEAK not in caplog.text


@pytest.mark.parametrize("is_journal", [False, True])
def test_lists_and_statistics_show_no_credential_of_an_unfiltered_file(tmp_path, is_journal):
    state = State(tags={"api_key": LEAK})
    with (
        Journal(tmp_path / "made") as journal,
        subscribe(journal),
        suppress(OSError),
        state.step("GET /?key~PLACE"),
    ):
        raise OSError("postgres~PLACE@db")
    if is_journal:  # which gets an index
        [path] = (tmp_path / "made").glob("*.jsonl")
        text = path.read_text()
    else:
        (tmp_path / "spans").mkdir()
        path, text = tmp_path / "spans" / "all.json", trace.to_otlp_json(runs_of(state)[0])
    text = text.replace("key~", "key=").replace("postgres~", "postgres://app:")
    path.write_text(text.replace("PLACE", LEAK).replace("[secret]", LEAK))
    for command in ["list", "list --json", "stats", "stats --json", "stats --by tag.api_key"]:
        result = CliRunner().invoke(main, [*command.split(), str(path.parent)])
        assert "[secret]" in result.output and LEAK[:8] not in result.output, command


def test_a_growing_history_is_hidden_as_each_of_its_messages_is():
    random, history, histories = Random(2), [], []
    for turn in range(300):
        said = SHAPES[0] if turn % 70 == 50 else f"turn {turn}"
        start = 20 if random.random() < 0.03 else 0
        histories.append(history := [*history[start:], {"role": "user", "content": said}])
    for history, hidden in zip(histories, hide_credentials(histories), strict=True):
        assert hidden == list(map(hide_credentials, history))
        assert (hidden is history) == (LEAK not in str(history))


def test_hiding_again_changes_nothing():
    random = Random(1)
    pieces = [*"\"'\\=:&?@ \n,{}[]", "://", "password", "token", "key", "Bearer ", "--", "cookie"]
    pieces += ["1234", "abc123xyz", "x", "[secret]", '": "', *SHAPES]
    for _ in range(4000):
        once = hide_credentials("".join(random.choices(pieces, k=random.randint(2, 12))))
        assert hide_credentials(once) == once


@pytest.mark.real
def test_real_conversations_stay_whole(public_traces):
    files = list(public_traces.glob("tau/*.json.gz"))
    assert files
    for path in files:
        conversations = json.loads(gzip.decompress(path.read_bytes()))
        assert hide_credentials(conversations) is conversations


def leak(state, flush=int):
    url = f"https://example.com/?api_key={LEAK}"
    with state.step("request"), state.step(f"GET {url}") as step:
        state.log(url, {"password": LEAK})
        state.annotate(model="gpt-4o", input_tokens=1, output_tokens=1, token=LEAK)
        state.capture(
            input=[{"role": "user", "content": url}], output={"role": "assistant", "content": url}
        )
        step.result = url
        state.start_step("call").end(error=OSError(url))
        flush()  # so that open steps are written too


async def test_no_destination_gets_a_credential(tmp_path):
    memory, provider, reader = InMemorySpanExporter(), TracerProvider(), InMemoryMetricReader()
    provider.add_span_processor(SimpleSpanProcessor(memory))
    journal, otlp, events = Journal(tmp_path), OtlpExporter(span_exporter=memory), LiveEvents()
    observers = [journal, otlp, events, LiveSpans(provider), Metrics(MeterProvider([reader]))]
    with journal, otlp, events, trace.instrument(observers=observers, runtime=False):
        leak(State(tags={"api_key": LEAK}), journal.flush)
        journal.score("t", "good", True, comment=f"password={LEAK}")
    assert len(memory.get_finished_spans()) == 6
    for sent in (
        "".join(path.read_text() for path in tmp_path.iterdir()),
        "".join(span.to_json() for span in memory.get_finished_spans()),
        repr([event async for event in events]),
        reader.get_metrics_data().to_json(),
    ):
        assert LEAK not in sent and "[secret]" in sent


@pytest.fixture
def old_journal(tmp_path):
    """As a release that hid nothing wrote it."""
    with Journal(tmp_path / "old") as journal, subscribe(journal):
        for _ in range(3):
            leak(State(tags={"api_key": LEAK}))
    for path in tmp_path.glob("old/*.jsonl"):
        path.write_text(path.read_text().replace("[secret]", LEAK))
    return tmp_path / "old"


@pytest.mark.parametrize(
    "export",
    [
        trace.to_otlp_json,
        trace.to_jaeger_json,
        trace.to_mermaid,
        lambda run: trace.to_mermaid([run, run]),
        lambda run: [span.to_json() for span in trace.to_spans(run)],
        lambda run: trace.to_networkx(run).nodes(data=True),
        lambda run: list(trace.to_examples([run], "openai-chat")),
    ],
)
def test_no_export_of_an_older_run_holds_a_credential(old_journal, export):
    run = next(load(old_journal))
    assert LEAK in run.steps[1].node
    assert "Leak" not in str(export(run)) and "secret" in str(export(run))


def test_export_send_and_report_take_redact(old_journal, tmp_path, cli, receiver):
    (tmp_path / "privacy_rules.py").write_text("def hide(t): return t.replace('.com', '.x')")
    redact = "--redact", "privacy_rules:hide"
    examples = cli("export", old_journal, "--format", "openai-chat", *redact).stdout
    assert "https://example.x/?api_key=[secret]" in examples and ".com" not in examples
    cli("send", old_journal, "--otlp", receiver.url, *redact)
    assert "example.x" in str(receiver.spans) and LEAK not in str(receiver.spans)
    cli("report", old_journal, *redact)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "example.x" in page and "Leak" not in page


def test_values_that_hide_themselves_stay_hidden():
    @dataclasses.dataclass
    class Connection:
        host: str
        pin: str = dataclasses.field(repr=False)

    class Masked(str):
        def __repr__(self):
            return "Masked('*****')"

    class Secret:
        def __str__(self):
            return LEAK

    with (state := State()).step("work"):
        state.capture(input=[Connection("db", LEAK), Masked(LEAK), Secret()])
        state.annotate(a=Masked(LEAK), b=[Secret()])
    [run] = runs_of(state)
    assert run.root.input == [{"host": "db", "pin": "[secret]"}, "[secret]", "[secret]"]
    assert run.root.attributes == {"a": "[secret]", "b": ["[secret]"]}


class OutputParserException(Exception):
    pass


def parse(answer):
    raise OutputParserException(f"Not what was asked for:\n    {answer}\n{answer}")


def read_date(answer):
    time.strptime(answer, "%Y")


def wrap(answer):
    try:
        int(answer)
    except ValueError as error:
        raise RuntimeError(f"gave up on {answer}") from error


@pytest.mark.parametrize("read", [parse, wrap, float, Fraction, ip_address, read_date])
def test_an_answer_that_an_error_quotes_is_content(tmp_path, read):
    answer = "Confidential"
    with (
        Journal(tmp_path / "with") as full,
        Journal(tmp_path / "without") as bare,
        subscribe(full, content=True),
        subscribe(bare),
        pytest.raises(Exception, match=answer),
        State().step("parse"),
    ):
        read(answer)
    [whole], [shown] = ([run.root for run in load(tmp_path / n)] for n in ("with", "without"))
    assert answer in whole.error["message"] and answer not in str(shown.error)
    assert "read(answer)" in shown.error["stack"] and shown.error["type"] == whole.error["type"]
    assert replace(shown, error=None) == replace(whole, error=None)


@pytest.mark.parametrize("name", ["MaxRetryError", "ValidationException", "ValueError"])
def test_other_errors_keep_their_messages(name):
    with (state := State()).step("work") as step:
        step.end(error=type(name, (Exception,), {})("no route to host"))
    assert runs_of(state)[0].root.error["message"] == "no route to host"


@pytest.mark.posix
def test_files_are_for_their_owner_and_git_ignores_our_folders(tmp_path, cli, record):
    before = os.umask(0o022)
    try:
        with Journal(tmp_path / ".graphagent") as journal:
            record(journal, "run")
            journal.score("t", "good", True)
        cli("list", "--since", "1d")
        cli("report")
        cli("export", "--format", "mermaid", "-o", "chart.md")
    finally:
        os.umask(before)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) > 4 and {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    new = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=tmp_path)
    assert new.split() == [b"chart.md", b"report.html"]
