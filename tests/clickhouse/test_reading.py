"""ClickHouse gives the answers of a scan, to every command."""

import json
import random
import subprocess
import sys
import time
from dataclasses import replace
from http.client import HTTPConnection
from itertools import islice
from urllib.parse import urlsplit

import pytest
from msgspec import structs

from clickhouse_server import Relay, new_database, sql
from collectors import self_signed
from dask_cluster import dask_client
from graphagent import State
from graphagent_exporters import Journal
from graphagent_trace import load, runs_of
from graphagent_trace._journal.scores import new_score
from graphagent_trace._query.filters import Query
from graphagent_trace._store.held import HeldRuns
from graphagent_trace._store.sources import open_store
from queried_runs import graphagent, random_tickets, record_tickets
from support import ROOT

pytestmark = pytest.mark.real

AWKWARD = [
    *("", " ", "'", '"', "\\", "\\N", "a\tb", "a\nb", "a\0b", "%", "%(x)s", "{p0:String}", "$1"),
    *("') OR 1=1 --", "Straße", "İ", "😀", "1e3", "007", "true", "null", "x" * 3000),
    *(0, -1, 2, 2.0, 0.1, 1e-7, 1e22, 2**53 + 1, 2**53, 2**70, True, False, None, [1, "a"]),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    record_tickets(folder, random_tickets(2, 30))
    return folder


@pytest.fixture(scope="module")
def copy(folder):
    with new_database() as url:
        assert "Copied 30 runs" in graphagent("send", folder, "--journal", url)
        yield url


def awkward_run(chance, number):
    name, value, text = (chance.choice(AWKWARD) for _ in range(3))
    state = State(trace_id=f"t{number}", tags={"k": value})
    with state.step(f"n{name}"[:50]), state.step("chat"):
        state.annotate(model=f"m{text}"[:50], input_tokens=number, size=chance.choice(AWKWARD))
        state.capture(input=[{"role": "user", "content": text}])
        state.log("gen_ai.evaluation.result")
    [run] = runs_of(state)
    shift = chance.randrange(200 * 86400) * 10**9
    steps = [
        structs.replace(s, start_ns=s.start_ns - shift, end_ns=s.end_ns - shift) for s in run.steps
    ]
    score = chance.choice([each for each in AWKWARD if isinstance(each, str | int | float)])
    scores = [new_score(run.trace_id, "s", score)] if number % 6 else []
    if number % 3 == 0:  # a score that comes with the run, and that a given one replaces
        logged = {"gen_ai.evaluation.name": "s", "gen_ai.evaluation.score.value": number}
        run = structs.replace(run, logs=(structs.replace(run.logs[0], attributes=logged),))
    return structs.replace(run, steps=tuple(steps)), scores


@pytest.fixture
def clocks_that_change(monkeypatch):
    from graphagent_trace._query.fields import _period

    def use(zone):
        monkeypatch.setenv("TZ", zone) if zone else monkeypatch.undo()
        time.tzset()
        _period.cache_clear()

    use("NST3:30NDT,M3.2.0,M11.1.0")
    yield
    use(None)


def test_any_names_and_values_give_the_answers_of_a_scan(url, tmp_path, clocks_that_change):
    chance = random.Random(0)
    runs = sorted((awkward_run(chance, n) for n in range(90)), key=lambda r: r[0].root.start_ns)
    with open_store([url]) as store, open_store([tmp_path]) as files:
        assert store.add_runs(runs) == files.add_runs(runs) == 90
        scan, sizes = HeldRuns(load(tmp_path)), set()
        assert all(run.scores for run in scan.runs())
        assert (store.stats(), store.fields()) == (scan.stats(), scan.fields())
        for field in ("tag.k", "score.s", "attribute.size", "name", "model", "tokens", "hour"):
            assert store.groups(Query(), field, "day") == scan.groups(Query(), field, "day"), field
            assert store.summaries(Query(), field) == scan.summaries(Query(), field), field
            assert store.values(field, limit=99) == scan.values(field, limit=99), field
        lately = replace(Query.parse("score.s>=0"), since_ns=runs[45][0].root.start_ns)
        assert store.groups(lately, "score.s") == scan.groups(lately, "score.s") != []
        for value in AWKWARD:
            field = chance.choice(["tag.k", "score.s", "attribute.size"])
            order = chance.choice(["!=", "<", "<=", ">", ">="])
            conditions = [Query.parse(f"{field}{op}{value}") for op in ("=", order)]
            for query in (*conditions, Query(search=str(value).upper() or None)):
                assert store.flows(query) == scan.flows(query), (field, order, value, query.search)
                sizes.add(scan.count(query))
    assert len(sizes) > 15


def test_many_steps_have_the_percentiles_of_a_scan_and_say_they_are_close(
    copy, folder, monkeypatch
):
    exact = HeldRuns(load(folder)).stats()
    for module in ("_analysis", "_store.clickhouse"):
        monkeypatch.setattr(f"graphagent_trace.{module}.stats.EXACT_VALUES", 10)
    with open_store([copy]) as store:
        found = store.stats()
    assert found == HeldRuns(load(folder)).stats()
    assert found.latency.p95 == pytest.approx(exact.latency.p95, rel=0.001)
    assert any("within 0.1%" in note for note in found.notes)


@pytest.mark.parametrize(
    "command",
    [
        "list --json --failed",
        "list --sort cost",
        "show --json --trace-id t3",
        "stats --json --by tag.user.id",
        "advise --json",
        "export --format openai-chat --search refund",
        "stats --json --prices {prices} --where cost>0.3",
    ],
)
def test_a_command_says_the_same_of_either_kind(command, folder, copy, tmp_path):
    (prices := tmp_path / "prices.toml").write_text("[unheard-of]\ninput = 9000\noutput = 1\n")
    name, *options = command.format(prices=prices).split()
    found, expected = (graphagent(name, source, *options) for source in (copy, folder))
    if name == "export":
        found, expected = sorted(found.splitlines()), sorted(expected.splitlines())
    assert found == expected


def test_a_list_of_many_runs_is_printed_as_it_is_read(copy, monkeypatch):
    def rows(*options):
        return [line.split() for line in graphagent("list", copy, *options).splitlines()]

    whole = rows(), rows("--sort", "duration")
    monkeypatch.setattr("graphagent_cli._commands.list.MEASURED_RUNS", 7)
    assert (rows(), rows("--sort", "duration")) == whole
    assert graphagent("list", copy, "--json") == graphagent("list", copy, "--json", "-n", 30)


def test_a_sheet_of_scores_names_the_traces_that_have_no_run(url, tmp_path, cli):
    record_tickets(url, [{"trace_id": "t0"}, {"trace_id": "t1"}])
    (tmp_path / "scores.csv").write_text("".join(f"t{n},stars,4\n" for n in range(3000)))
    warning = cli("score", "--from", "scores.csv", "--journal", url).stderr
    assert "has no run for the trace 't2', the trace 't3', the trace 't4' and 2,995 more" in warning
    assert [run.scores for run in load(url)] == [{"stars": 4}] * 2


def test_diff_takes_a_url_as_a_side_or_as_the_source_of_both(folder, copy):
    sides = "diff", "user.id=u1", "user.id=u2", "--json", "--source"
    assert graphagent(*sides, copy) == graphagent(*sides, folder)
    assert graphagent("diff", copy, folder, "--json") == graphagent(
        "diff", folder, folder, "--json"
    )


def test_runs_go_in_and_come_out_again_once(folder, copy, tmp_path):
    assert "it had 30 already" in graphagent("send", folder, "--journal", copy)
    graphagent("send", copy, "--journal", tmp_path)
    assert set(load(tmp_path)) == set(load(copy)) == set(load(folder))
    shares = [
        run for index in range(3) for run in load(copy, shard=(index, 3), where="failed=true")
    ]
    assert sorted(r.id for r in shares) == sorted(r.id for r in load(folder, where="failed=true"))
    with pytest.warns(UserWarning, match="nearest: large"):
        assert list(load(copy, where="model=lareg")) == []


def test_a_dataset_is_the_same_from_a_folder_the_database_and_a_cluster(folder, copy, tmp_path):
    def written(source, name, *more):
        output = tmp_path / name
        graphagent("dataset", source, "-o", output, "--where", "model!=small", *more)
        return {p.relative_to(output): p.read_bytes() for p in output.rglob("*") if p.is_file()}

    with dask_client() as client:
        spread = written(copy, "spread", "--scheduler", client.scheduler.address)
    assert spread == written(copy, "here") == written(folder, "folder")


def test_a_replay_is_stored_beside_its_run_and_is_erased_with_it(url, cli, tmp_path):
    (tmp_path / "app.py").write_text("""
from graphagent import step

@step(operation="tool")
def refund(order):
    print("REFUNDED")
    return order

@step
def answer(order):
    return refund(order)

if __name__ == "__main__":
    with step("request", trace_id="r-17"):
        answer("A17")
""")
    env = {"GRAPHAGENT_JOURNAL": url}
    assert "REFUNDED" in cli("run", "--content", "app.py", env=env).stdout
    for how in (["--call", "app:answer"], ["app.py"]):
        said = cli("replay", "--trace-id", "r-17", *how, env=env).stdout
        assert said.startswith("Replayed 1 run: no difference.")
        assert "REFUNDED" not in said
    assert graphagent("stats", url, "--json")["runs"] == 1
    assert "Erased 3 runs" in graphagent("forget", url, "--trace-id", "r-17", "--yes")


def test_the_guides_sql_gives_each_users_cost(copy, folder):
    guide = (ROOT / "docs/scale.md").read_text("utf-8")
    rows = [row.split("\t") for row in sql(copy, guide.partition("```sql")[2].partition("```")[0])]
    found = sum(float(dollars) for _, user, dollars in rows if user == "u1" and dollars != "\\N")
    expected = graphagent("stats", folder, "--tag", "user.id=u1", "--json")["cost_usd"]
    assert found == pytest.approx(expected) != 0


def test_follow_gives_each_run_once_as_it_ends(url):
    record_tickets(url, [{"trace_id": "first"}])
    runs = load(url, follow=True)
    assert next(runs).trace_id == "first"
    record_tickets(url, [{"trace_id": "second"}, {"trace_id": "third"}])
    assert [run.trace_id for run in islice(runs, 2)] == ["second", "third"]


def test_the_page_lists_new_runs_takes_scores_and_shows_no_password(url, monkeypatch):
    def ask(path, **question):
        page.request("POST", path, json.dumps(question), {"Content-Type": "application/json"})
        return json.load(page.getresponse())

    monkeypatch.setenv("GRAPHAGENT_JOURNAL", url)
    record_tickets(url, [{"trace_id": "first"}])
    command = [sys.executable, "-m", "graphagent_cli", "ui", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            page = HTTPConnection(urlsplit(ui.stdout.readline().split()[-1]).netloc)
            record_tickets(url, [{"trace_id": "second"}])
            assert ask("/api/runs")["count"] == ask("/api/totals")["stats"]["runs"] == 2
            ask("/api/score", run="first", name="stars", text="4")
            assert ask("/api/state")["place"] == "clickhouse://default@" + url.rpartition("@")[2]
            assert "needs a folder" in ask("/v1/traces")["error"]
        finally:
            ui.terminate()
    graphagent("score", "second", "stars=2")
    assert {r.trace_id: r.scores["stars"] for r in load(url)} == {"first": 4, "second": 2}


def test_the_engine_in_this_process_needs_no_server(cli, tmp_path):
    pytest.importorskip("chdb")
    (tmp_path / "app.py").write_text("from graphagent import step\nwith step('work'): pass")
    env = {"GRAPHAGENT_JOURNAL": f"chdb://{tmp_path}/engine"}
    assert "did not reach" not in cli("run", "app.py", env=env).stderr
    assert [run["name"] for run in json.loads(cli("list", "--json", env=env).stdout)] == ["work"]


def test_tls_trusts_only_the_certificate_that_is_named(url, tmp_path):
    certificate, key = self_signed(tmp_path, "server")
    with Relay(url, tls=(certificate, key)) as relay:
        trusting = f"{relay.url}?secure=true&ca_cert={certificate}"
        record_tickets(trusting, [{"trace_id": "t"}])
        assert [run["trace_id"] for run in graphagent("list", trusting, "--json")] == ["t"]
        assert "certificate verify" in graphagent("list", f"{relay.url}?secure=true", status=1)


def test_tables_of_version_1_open_whole(url):
    """The sample has each table's definition and rows, and the same runs as a journal."""
    sample = ROOT / "tests/samples/clickhouse-v1"
    server, _, database = url.rpartition("/")
    sql(server, f"CREATE DATABASE {database}")
    for statement in (sample / "tables.sql").read_text("utf-8").split(";\n")[:-1]:
        sql(url, statement)
    scan = HeldRuns(load(sample / "journal"))
    with open_store([url]) as store:
        assert set(store.runs()) == set(scan.runs())
        assert (store.summaries(), store.stats()) == (scan.summaries(), scan.stats())
        assert store.groups(Query(), "score.stars") == scan.groups(Query(), "score.stars")
        assert store.count(Query.parse("tag.user.id=u1", "refund")) == 1
    record_tickets(url, [{"trace_id": "new"}])
    assert len(list(load(url))) == scan.count() + 1


def test_tables_of_a_later_version_are_neither_read_nor_written(url, caplog):
    assert "holds no runs" in graphagent("list", url, status=1)
    record_tickets(url, [{"trace_id": "t"}])
    sql(url, "ALTER TABLE graphagent_runs MODIFY COMMENT 'graphagent tables, version 2'")
    assert "upgrade graphagent" in graphagent("list", url, status=1)
    record_tickets(url, [{"trace_id": "more"}])
    assert "upgrade graphagent" in caplog.text
    assert sql(url, "SELECT count() FROM graphagent_runs FINAL") == ["1"]


@pytest.mark.parametrize(
    "bad",
    [
        "clickhouse://me:plan/ted@127.0.0.1/db",
        "clickhouse://me:plan#ted@127.0.0.1/db",
        "clickhouse://me:plan@127.0.0.1:port/db",
        "clickhouse://127.0.0.1/db?password=planted",
        "clickhouse://127.0.0.1/db?access_token=planted",
        "clickhouse://me:planted@127.0.0.1/db?secure=maybe",
        '"clickhouse://me:planted@127.0.0.1/db"',
        "clickhouse:/me:planted@127.0.0.1/db",
        "chdb://relative",
        "postgres://me:planted@127.0.0.1/db",
    ],
)
def test_a_malformed_url_is_refused_unquoted(bad):
    with pytest.raises(ValueError, match="://") as raised:
        Journal(bad)
    said = [graphagent("list", bad, status=1), graphagent("run", "--journal", bad, "-", status=2)]
    assert "plan" not in "".join([str(raised.value), *said])


@pytest.mark.parametrize(
    "command", ["{}", "run {}", "forget runs {}", "score {} a=1", "score t {}"]
)
def test_a_url_in_a_wrong_place_is_refused_without_its_password(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = command.format("clickhouse://me:planted@127.0.0.1/db").split()
    assert "planted" not in graphagent(*words, status=2)
