"""What every kind of store must do. A new kind joins `KINDS`."""

import gzip
import json
import random
import shutil
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import datetime

import pytest
from msgspec import structs

from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load, stats, to_otlp_json
from graphagent_trace._journal.scores import new_score, removed_score
from graphagent_trace._query.filters import Query
from graphagent_trace._store.held import HeldRuns
from graphagent_trace._store.sources import open_store
from graphagent_trace._store.store import StoreError, StoreOptions
from queried_runs import graphagent, random_tickets, record_tickets
from store_kinds import KINDS, settled

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
RUNS = 46


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """40 random tickets, two with accents, a replay, and three runs that call each other."""
    folder = tmp_path_factory.mktemp("runs")
    special = [
        {"trace_id": "nfc", "tags": {"shop": COMPOSED}, "question": f"Un {COMPOSED}"},
        {"trace_id": "nfd", "tags": {"shop": DECOMPOSED}, "question": f"UN {DECOMPOSED.upper()}"},
        {"trace_id": "again", "tags": {"replay.of": "0123"}},
    ]
    record_tickets(folder, [*random_tickets(1, 40), *special])
    with (
        Journal(folder) as journal,
        subscribe(journal),
        State(trace_id="outer").step("gateway"),
        State(trace_id="middle").step("agent"),
        State(trace_id="inner").step("tool"),
    ):
        pass
    return folder


@pytest.fixture(scope="module", params=KINDS)
def store(request, folder, tmp_path_factory):
    with request.param(folder, tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def traces(store, query):
    return sorted(run.trace_id for run in store.summaries(settled(store, query)))


def random_query(chance, runs):
    start_ns = chance.choice(runs).root.start_ns
    started = datetime.fromtimestamp(start_ns // 10**9)
    values = {
        "name": ["support", "tool", "t"],
        "duration": ["0", "1ms", "1h"],
        "tokens": ["110", "300"],
        "cost": ["0.01", "0.2"],
        "failed": ["true", "false"],
        "node": ["chat", "look_up"],
        "model": ["small", "large"],
        "error": ["KeyError", "OSError"],
        "origin": ["KeyError in look_up"],
        "minute": [f"{started:%Y-%m-%dT%H:%M}"],
        "day": [f"{started:%Y-%m}", "2001"],
        "tag.user.id": ["u1", "2", "'2'", "2.5", "true", "none", "10"],
        "score.helpful": ["true", "0"],
        "score.stars": ["3"],
        "attribute.input_tokens": ["200"],
    }
    where = [
        field + chance.choice(["=", "=", "!=", "<", "<=", ">", ">="]) + chance.choice(values[field])
        for field in chance.sample(list(values), chance.choice([0, 1, 1, 1, 2]))
    ]
    query = Query.parse(where, chance.choice([None] * 4 + ["REFUND", "down"]))
    others = [{"since_ns": start_ns}, {"until_ns": start_ns}, {"outermost": True}, {}, {}, {}]
    return replace(query, **chance.choice(others)), chance.choice(list(values))


def test_it_answers_as_the_runs_themselves_do(store, folder):
    chance, runs = random.Random(0), list(load(folder))
    expected, sizes = HeldRuns(runs), set()
    for _ in range(40):
        query, field = random_query(chance, runs)
        paging = {"descending": chance.random() < 0.5, "offset": chance.randrange(3), "limit": 9}
        questions = {
            "runs": lambda s, q=query: sorted(s.runs(q), key=lambda run: run.id),
            "stats": lambda s, q=query: s.stats(q),
            "edges": lambda s, q=query: s.edges(q),
            "groups": lambda s, q=query, f=field: s.groups(q, f, "minute"),
            "summaries": lambda s, q=query, f=field, p=paging: s.summaries(q, f, **p),
            "sample": lambda s, q=query: s.sample(q, 7, 20),
        }
        assert store.flows(settled(store, query)) == expected.flows(query), query
        for name in chance.sample(list(questions), 2):
            assert questions[name](store) == questions[name](expected), (name, query, field)
        sizes.add(expected.count(query))
    assert len(sizes) > 10


def test_it_groups_by_every_field_as_the_runs_themselves_do(store, folder):
    expected = HeldRuns(list(load(folder)))
    for field in expected.fields():
        if not field.startswith("attribute."):
            assert store.groups(Query(), field, "day") == expected.groups(Query(), field, "day")


def test_its_statistics_are_those_of_all_runs_but_replays(store, folder):
    assert store.stats() == stats(run for run in load(folder) if run.trace_id != "again")
    assert store.flows() == Counter(support=43, gateway=1, agent=1, tool=1)
    assert sum(group.runs for group in store.groups(Query(), "name")) == RUNS - 1
    assert store.sample(Query()).total == RUNS - 1


def test_a_replay_counts_if_its_tag_or_its_id_is_named(store):
    [replay] = store.summaries(Query(trace_id="again"))
    assert store.stats(Query(trace_id="again")).runs == 0
    assert "replay.of" in str(store.no_runs(Query(trace_id="again").without_replays()))
    assert store.stats(Query.parse("tag.replay.of=0123")).runs == 1
    assert store.stats(Query(run_id=replay.run)).runs == 1
    assert {g.value: g.runs for g in store.groups(Query(), "tag.replay.of")}["0123"] == 1


def test_called_runs_are_told_apart_and_can_be_fetched(store):
    outer = store.latest(Query())
    assert outer.trace_id == "outer"
    assert [run.trace_id for run in store.called_by([outer])] == ["middle", "inner"]
    assert store.count(Query(outermost=True)) == RUNS - 2
    assert traces(store, Query.parse(f"caller={outer.id}")) == ["middle"]
    inner = store.latest(Query(trace_id="inner"))
    assert store.called_by([inner]) == []


def test_a_run_is_found_by_the_start_of_its_id(store, folder):
    runs = list(load(folder))
    assert store.run(runs[3].id) == store.run(runs[3].id[:10]) == runs[3]
    assert store.run("no such id") is None
    assert traces(store, Query(any_id=runs[3].id[:10])) == [runs[3].trace_id]
    assert traces(store, Query(any_id="nfc")) == ["nfc"]
    [(shared, _)] = Counter(run.id[0] for run in runs).most_common(1)
    with pytest.raises(ValueError, match="several runs"):
        store.run(shared)


@pytest.mark.parametrize("word", [COMPOSED, DECOMPOSED])
def test_either_form_of_an_accent_finds_both(store, word):
    assert traces(store, Query.parse(f"tag.shop={word}")) == ["nfc", "nfd"]
    assert traces(store, Query(search=f"un {word}")) == ["nfc", "nfd"]
    assert store.values("tag.shop", word) == [COMPOSED]


def test_it_knows_its_fields_and_values_and_explains_an_empty_answer(store):
    assert {"cost", "tag.user.id", "score.stars", "attribute.model"} <= set(store.fields())
    assert store.values("model", "L") == ["large", "small"]
    with pytest.raises(ValueError, match=f"none of the {RUNS} runs.*nearest: large"):
        next(store.matching(Query.parse("model=lareg")))


def test_a_sample_is_spread_over_the_runs_and_keeps_to_its_limits(store):
    drawn, total = store.sample(Query(), 30)
    starts = sorted(run.start_ns for run in store.summaries())
    assert (len(drawn), total) == (30, RUNS - 1)
    assert drawn[0].root.start_ns <= starts[16] and drawn[-1].root.start_ns >= starts[-17]
    few = store.sample(Query(), 30, 20).runs
    assert 16 < sum(len(run.steps) for run in few) <= 20 and set(few) < set(drawn)


def test_scores_reach_every_answer_even_a_search_that_had_ended(kind, folder, tmp_path):
    with kind(folder, tmp_path) as store:
        search = settled(store, Query(search=COMPOSED))
        for score, expected in [
            (new_score("nfc", "tone", "rude"), {"tone": "rude"}),
            (new_score("nfc", "tone", "calm"), {"tone": "calm"}),
            (removed_score("nfc", "tone"), {}),
        ]:
            store.add_scores([score])
            store.refresh()
            assert [run.scores for run in store.summaries(search)] == [{}, expected]
            assert store.latest(Query(trace_id="nfc")).scores == expected
            assert len(store.stats(search).scores) == len(expected)
            calm = replace(search, where=Query.parse("score.tone=calm").where)
            assert store.count(settled(store, calm)) == (expected == {"tone": "calm"})


def test_adding_runs_twice_is_the_same_as_once(kind, folder, tmp_path):
    record_tickets(tmp_path / "more", [{"trace_id": "new"}])
    copies = [(run, [new_score("new", "stars", 5)]) for run in load(tmp_path / "more")]
    with kind(folder, tmp_path) as store:
        for new in (1, 0):
            assert store.add_runs(copies) == new
            store.refresh()
            assert store.count() == RUNS + 1
            assert store.run(copies[0][0].id) == structs.replace(copies[0][0], scores={"stars": 5})


def test_a_run_that_is_stored_twice_counts_once(kind, folder, tmp_path):
    copies, expected = shutil.copytree(folder, tmp_path / "copies"), list(load(folder))
    for path in copies.glob("2*.jsonl"):
        data = path.read_bytes()
        path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(data))
        # As if it had been copied while it grew, with a run's log and not its end.
        start = data[: data.find(b"\n", data.find(b'"log"')) + 1]
        (copies / f"0-{path.name}").write_bytes(start)
    (copies / "exported.json").write_text(to_otlp_json(expected[5]))
    assert Counter(load(copies)) == Counter(expected)
    with kind(copies, tmp_path) as store:
        assert store.stats() == HeldRuns(expected).stats()
        assert [store.run(run.id) for run in expected[:6]] == expected[:6]


def span_line(trace, service, span, parent, name, tokens=0):
    usage = {"gen_ai.usage.input_tokens": tokens} if tokens else {}
    fields = [f"{span:016x}", parent and f"{parent:016x}", name, span, 99, None, None, usage, []]
    programs = [{"service": service, "resource": {}, "spans": [fields]}]
    return json.dumps({"trace": trace, "programs": programs}) + "\n"


def test_a_journalled_run_hides_its_own_spans_but_not_another_services(kind, tmp_path):
    trace, folder = f"{7:032x}", tmp_path / "both"
    with Journal(folder) as journal, subscribe(journal), State(trace_id=trace).step("request"):
        pass
    [gateway] = load(folder)
    (folder / "received-20260101T000000Z-1-0123abcd-00000001.jsonl").write_text(
        span_line(trace, "gateway", 1, None, "request")
        + span_line(trace, "node", 2, 1, "agent")
        + span_line(trace, "node", 3, 2, "chat", tokens=1000)
    )
    with kind(folder, tmp_path) as store:
        assert (store.stats().runs, store.stats().input_tokens) == (2, 1000)
        [called] = store.called_by([gateway])
        assert [(s.node, s.parent) for s in called.steps] == [("agent", None), ("chat", 0)]
        assert list(load(folder)) == [gateway, called]


def test_a_live_store_answers_from_any_thread_while_runs_arrive(tmp_path):
    counts, done = [], threading.Event()

    def ask():
        while not done.is_set():
            counts.append(store.stats().runs)

    with open_store([tmp_path], StoreOptions(live=True)) as store:
        asker = threading.Thread(target=ask)
        asker.start()
        for number in range(5):
            version = store.version
            record_tickets(tmp_path, [{"trace_id": f"t{number}"}])
            store.refresh()
            assert store.version != version and store.count() == number + 1
        done.set()
        asker.join()
    assert counts == sorted(counts) != []


def test_no_error_of_sqlite_leaves_a_store(tmp_path):
    record_tickets(tmp_path, [{"trace_id": "t"}])
    with open_store([tmp_path], StoreOptions(live=True)) as store:
        store.refresh()
        with closing(sqlite3.connect(tmp_path / ".index.sqlite", isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            with pytest.raises(StoreError, match="locked"):
                store.count()


@pytest.mark.parametrize(
    ("typed", "where", "search"),
    [
        ("failed", ["failed=true"], None),
        ("failed cost > 0.1 model=large", ["cost>0.1", "model=large", "failed=true"], None),
        ("tag.shop='Le Cafe' refund", ["tag.shop='Le Cafe'"], "refund"),
        ("payment failed", [], "payment failed"),
        ('"failed"', [], "failed"),
        ('"cost>1"', [], "cost>1"),
        ("status=500", [], "status=500"),
        ("isn't it", [], "isn't it"),
    ],
)
def test_what_is_typed_into_one_box(typed, where, search):
    assert Query.typed(typed) == Query.parse(where, search)


def test_the_commands_mark_called_runs_and_leave_replays_out(folder, monkeypatch):
    monkeypatch.setenv("GRAPHAGENT_JOURNAL", str(folder))
    listed = graphagent("list")
    assert listed.count("(called by ") == 2 and " again" in listed
    assert graphagent("stats", "--json")["runs"] == RUNS - 1
    assert "gateway" in graphagent("show").splitlines()[0]
    examples = "export", "--format", "openai-chat", "--trace-id", "again"
    assert "replays are left out" in graphagent(*examples, status=1)
    assert "Certainly" in graphagent(*examples, "--tag", "replay.of=0123")
    assert "ftp://" in (said := graphagent("list", "ftp://me:secret@localhost", status=1))
    assert "secret" not in said
