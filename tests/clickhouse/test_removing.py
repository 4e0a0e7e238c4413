"""`forget` and `keep_days` take runs out of ClickHouse, and off its disk."""

import time
from itertools import count
from pathlib import Path

import pytest
from msgspec import structs

from clickhouse_server import server, sql
from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load
from graphagent_trace._journal.scores import new_score
from graphagent_trace._store.sources import open_store
from queried_runs import graphagent

pytestmark = pytest.mark.real

FORGET = "--tag", "user.id=GONE", "--yes"


def turn(journal, user):
    state = State(trace_id=f"of-{user}", tags={"user.id": user})
    with subscribe(journal), state.step("answer"):
        state.capture(input=["Hello, as everyone says", f"I am {user}"])
        state.log(f"{user} logged in")
    journal.score(state.trace_id, "helpful", False, comment=f"{user} was rude")


def holders(url, word):
    """The tables and files that have it. A file is compressed, so its part must be readable too."""
    own = "WHERE database = currentDatabase()"
    every_row = "SELECT * FROM {} SETTINGS apply_deleted_mask = 0"
    tables = sql(url, f"SELECT name FROM system.tables {own}")
    found = [table for table in tables if word in "".join(sql(url, every_row.format(table)))]
    if server().folder is not None:
        readable = set(map(Path, sql(url, f"SELECT path FROM system.parts {own} AND active")))
        for folder in sql(url, f"SELECT arrayJoin(data_paths) FROM system.tables {own}"):
            for file in Path(folder).rglob("*"):
                data = file.read_bytes() if file.is_file() else b""
                is_replaced = file.name == "data.bin" and file.parent not in readable
                if word.encode() in data or (data and is_replaced):
                    found.append(file)
    return found


@pytest.fixture
def kept(url):
    with Journal(url) as journal:
        turn(journal, "GONE")
        turn(journal, "kept")
    return list(load(url, where="tag.user.id=kept"))


def test_no_byte_is_left_and_a_run_that_is_being_written_stays_whole(url, kept):
    assert len(holders(url, "GONE")) > 3
    with Journal(url) as journal, subscribe(journal), (state := State()).step("open"):
        state.log("before")
        assert journal.flush()
        assert "Erased 1 run and 1 score" in graphagent("forget", url, *FORGET)
        assert holders(url, "GONE") == []
        state.log("after")
    first, second = load(url)
    assert [first] == kept
    assert ([log.text for log in second.logs], second.partial) == (["before", "after"], False)


@pytest.mark.parametrize("deletions", [1, 2])
def test_forget_that_is_cut_short_is_finished_by_the_next(url, kept, monkeypatch, deletions):
    from graphagent_trace._store.clickhouse.database import Database

    def dies(*args, command=Database.command, done=count()):  # noqa: B008
        if next(done) == deletions:
            raise KeyboardInterrupt
        command(*args)

    with monkeypatch.context() as patch:
        patch.setattr(Database, "command", dies)
        graphagent("forget", url, *FORGET, status=1)
    assert list(load(url)) == kept
    assert "graphagent_scores" in holders(url, "GONE")
    assert "Finished erasing 1 run" in graphagent("forget", url, *FORGET)
    assert (holders(url, "GONE"), list(load(url))) == ([], kept)


def test_keep_days_removes_older_runs_with_their_records_and_scores(url, kept):
    def aged(days):
        ns = days * 86400 * 10**9
        root = kept[0].root
        root = structs.replace(root, start_ns=root.start_ns - ns, end_ns=root.end_ns - ns)
        run = structs.replace(kept[0], id=f"{days:016x}", trace_id=f"aged-{days}", steps=(root,))
        score = new_score(run.trace_id, "stars", days)
        return run, [structs.replace(score, time_ns=time.time_ns() - ns)]

    with open_store([url]) as store:
        store.add_runs([aged(29), aged(32)])
    with Journal(url, keep_days=30) as journal:
        turn(journal, "new")
    assert [run.trace_id for run in load(url)] == ["aged-29", "of-GONE", "of-kept", "of-new"]
    left = {"records": "run", "scores": "text"}
    assert [
        sql(url, f"SELECT {column} FROM graphagent_{table} WHERE day < today() - 2")
        for table, column in left.items()
    ] == [[f"{29:016x}"], ["29"]]
