import json
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load, otel_trace_id
from queried_runs import graphagent
from support import ROOT


def record_trace(journal, trace_id):
    with subscribe(journal), State(trace_id=trace_id).step("answer"):
        pass


@pytest.fixture
def journal(tmp_path):
    """The default journal, holding the traces "a", twice, and "b"."""
    with Journal(tmp_path / ".graphagent") as journal:
        for trace_id in "aab":
            record_trace(journal, trace_id)
    return journal


def scores_in(folder):
    return [dict(run.scores) for run in load(folder / ".graphagent")]


def test_a_score_reaches_its_trace_or_its_run_and_the_latest_wins(tmp_path, journal):
    folder = tmp_path / ".graphagent"
    first, _, _ = load(folder)
    journal.score("a", "helpful", True, run=first.id)
    journal.score("a", "helpful", False, comment="wrong order")
    journal.score("a", "stars", 2, run=first.id)
    journal.score(otel_trace_id("b"), "mood", "calm")
    journal.score("no such trace", "stars", 0.5)
    expected = [{"helpful": False, "stars": 2}, {"helpful": False}, {"mood": "calm"}]
    assert scores_in(tmp_path) == expected
    assert [run.scores for i in range(3) for run in load(folder, shard=(i, 3))] == expected
    following = load(folder, follow=True)
    assert next(following).scores == expected[0]


def test_scores_are_redacted_and_ignore_sampling(tmp_path):
    journal = Journal(tmp_path, sample=lambda run: False, redact=lambda t: t.replace("sk-1", "*"))
    journal.score("a", "note", "used sk-1", comment="sk-1 again")
    [line] = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    assert (line["value"], line["comment"], line["version"]) == ("used *", "* again", 1)
    assert list(load(tmp_path)) == []


def test_threads_and_journals_share_one_file(tmp_path, journal):
    together = threading.Barrier(4)

    def score(number):
        together.wait(60)
        Journal(tmp_path / ".graphagent").score("b", f"s{number}", number)

    journal.score("b", "s0", 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(score, range(12)))
    assert scores_in(tmp_path)[2] == {f"s{number}": number for number in range(12)}


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("a", "s", None), TypeError),
        (("a", "s", [1]), TypeError),
        (("a", "s", float("nan")), ValueError),
        (("a", "s", 10**400), ValueError),
        (("a", "", 1), ValueError),
        ((7, "s", 1), TypeError),
        (("a", "s", "x" * 100_000), ValueError),
    ],
)
def test_what_could_not_be_read_is_refused(tmp_path, arguments, error):
    with pytest.raises(error, match="a score"):
        Journal(tmp_path).score(*arguments)
    assert not list(tmp_path.iterdir())


def test_max_bytes_removes_only_scores_older_than_every_kept_run(tmp_path):
    def fill():
        for _ in range(200):
            record_trace(journal, "filler")
        journal.flush()

    with Journal(tmp_path, max_bytes=20_000) as journal:
        with subscribe(journal), State(trace_id="long").step("still going"):
            journal.score("long", "helpful", True)
            [path] = tmp_path.glob("scores-*")
            os.utime(path, ns=(json.loads(path.read_text())["time_ns"],) * 2)
            fill()
            assert [run.scores for run in load(tmp_path) if run.scores] == [{"helpful": True}]
        fill()
    assert not path.exists()


def test_the_command_types_values_and_warns_of_unknown_traces(tmp_path, journal, cli):
    done = cli("score", "b", "good=TRUE", "stars=4", "share=.5", "why=a=b", "odd=nan")
    assert (done.returncode, done.stderr) == (0, "")
    typed = {"good": True, "stars": 4, "share": 0.5, "why": "a=b", "odd": "nan"}
    assert json.dumps(scores_in(tmp_path)[2]) == json.dumps(typed)

    late = cli("score", "late", "good=false")
    assert late.returncode == 0 and "no run for the trace 'late'" in late.stderr
    assert "needs the whole trace id" in late.stderr
    with Journal(tmp_path / ".graphagent") as later:
        record_trace(later, "late")
    assert {run.trace_id: run.scores for run in load(tmp_path / ".graphagent")}["late"] == {
        "good": False
    }
    assert cli("score", "b", "good").returncode == 2


@pytest.mark.parametrize(
    "content",
    [
        b'a,good,true\nb,share,0.1\nb,share,0.5,,"late, but\nright"\n',
        "\ufeffValue;Trace ID;Name;Rater\r\nTRUE;a;good;é\r\n;;;\r\n0,5;b;share;\r\n".encode(),
        "sep=\t\r\ntrace_id\tname\tvalue\ra\tgood\t true \rb\tshare\t5E-01".encode("utf-16"),
    ],
    ids=["plain", "semicolons", "utf-16"],
)
def test_tables_as_spreadsheets_save_them(tmp_path, journal, cli, content):
    (tmp_path / "s.csv").write_bytes(content)
    done = cli("score", "--from", "s.csv")
    assert (done.returncode, done.stderr) == (0, "")
    assert scores_in(tmp_path) == [{"good": True}, {"good": True}, {"share": 0.5}]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b,share,0,5", "more than 3 cells"),
        ('b,share,"1,000"', "thousands or a fraction"),
        ("1.23457E+31,good,true", "rounded as a number"),
        ('b,why,"unclosed\nb,good,true', "check its quotes"),
    ],
)
def test_a_doubtful_row_is_refused_and_nothing_is_kept(tmp_path, journal, cli, row, cause):
    (tmp_path / "s.csv").write_text(f"trace_id,name,value\na,good,true\n{row}\n")
    done = cli("score", "--from", "s.csv")
    assert done.returncode == 1 and done.stderr.startswith("Error: s.csv:3: ")
    assert cause in done.stderr and scores_in(tmp_path) == [{}, {}, {}]


@pytest.mark.parametrize(
    ("delimiter", "cells", "values"),
    [
        (";", ["4,5", "1.250"], [4.5, 1250]),
        (";", ["0.5", "1.250"], [0.5, 1.25]),
        (";", ["1,250", "1.250,5", "1 250", "1\u202f250,5"], [1.25, 1250.5, 1250, 1250.5]),
        (",", ["1.250", '"1,250,000"', '"1,250.5"', "1'250"], [1.25, 1250000, 1250.5, 1250]),
        (";", ["\u22123", "\u22121 250,5", "WAHR", "FAUX"], [-3, -1250.5, True, False]),
        (";", ["1.250"], None),
        ("\t", ["1.250"], None),
        (";", ["0.5", "0,5", "1,250"], None),
    ],
)
def test_a_number_is_read_as_its_sheet_means_it_or_refused(
    tmp_path, journal, delimiter, cells, values
):
    rows = [delimiter.join(["b", f"s{at}", cell]) for at, cell in enumerate(cells)]
    (table := tmp_path / "s.csv").write_text("\n".join(rows), "utf-8")
    options = "--from", table, "--journal", tmp_path / ".graphagent"
    said = graphagent("score", *options, status=int(values is None))
    assert list(scores_in(tmp_path)[2].values()) == (values or [])
    assert ("thousands or a fraction" in said) == (values is None)


def test_a_name_with_no_value_removes_the_score(tmp_path, journal, monkeypatch):
    monkeypatch.setenv("GRAPHAGENT_JOURNAL", str(tmp_path / ".graphagent"))
    graphagent("score", "b", "good=true", "stars=4")
    assert "Removed 1 score" in graphagent("score", "b", "good=")
    assert scores_in(tmp_path)[2] == graphagent("list", "--json")[2]["scores"] == {"stars": 4}
    graphagent("score", "b", "good=false")
    assert scores_in(tmp_path)[2] == {"good": False, "stars": 4}


def test_a_correction_stands_though_the_clock_was_set_back(tmp_path, journal, monkeypatch, cli):
    tomorrow_ns = time.time_ns() + 86400 * 10**9
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: tomorrow_ns)
        journal.score("b", "stars", 1)
    journal.score("b", "stars", 2)
    assert scores_in(tmp_path)[2] == {"stars": 2}
    cli("score", "b", "stars=3")
    assert scores_in(tmp_path)[2] == {"stars": 3}


FULL_DISK = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
runpy.run_module("graphagent_cli", run_name="__main__")
"""


@pytest.mark.posix
@pytest.mark.parametrize("pairs", [["a=1"], ["a=1", "b=2", "c=3"]])
def test_a_full_disk_leaves_no_score_and_no_torn_line(tmp_path, journal, pairs):
    argv = [sys.executable, "-B", "-c", FULL_DISK, "score", "b", *pairs]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "File too large" in done.stderr
    with warnings.catch_warnings(action="error"):
        assert scores_in(tmp_path) == [{}, {}, {}]


def test_a_title_and_unrated_rows_are_skipped_with_a_warning(tmp_path, journal, cli):
    (tmp_path / "s.csv").write_text("Ratings\nname,trace_id,value\ngood,a,\ngood,b,false\n")
    done = cli("score", "--from", "s.csv")
    assert done.stderr == "Warning: s.csv: skipped 2 rows with no value\n"
    assert scores_in(tmp_path) == [{}, {}, {"good": False}]


def test_a_damaged_score_file_costs_only_its_damaged_lines(tmp_path, journal, recwarn):
    for number in range(6):
        journal.score("b", f"s{number}", number)
    [path] = tmp_path.glob(".graphagent/scores-*")
    whole = path.read_bytes()
    for seed in range(60):
        random = Random(seed)
        at = random.randrange(len(whole))
        path.write_bytes(
            whole[:at] + random.choice([b"\0", b'"', b"\xff", b"\n"]) + whole[at + 1 :]
        )
        recwarn.clear()
        warnings.simplefilter("always")
        kept = scores_in(tmp_path)[2]
        assert len(kept) >= 4 and all(name == f"s{value}" for name, value in kept.items()), seed
        assert len(kept) == 6 or path.name in str(recwarn[0].message), seed
    path.write_bytes(whole.replace(b'"version":1', b'"version":3'))
    with pytest.raises(ValueError, match=":1: scores version 3 is unknown; upgrade"):
        list(load(path))


def test_the_version_1_sample_still_reads():
    [run] = load(ROOT / "tests/samples/journal-v2")
    assert run.scores == {"helpful": False, "stars": 2.5, "topic": "refund"}


def test_the_version_2_sample_still_reads():
    [run] = load(ROOT / "tests/samples/journal-v2", ROOT / "tests/samples/scores-v2")
    assert run.scores == {"helpful": False, "stars": 2.5}
