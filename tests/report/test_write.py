"""The file itself: what it keeps of a stream, and how it is written."""

import json
import os
import re
import stat
import weakref

import pytest
from msgspec.structs import replace

from graphagent import Flow, State
from graphagent_exporters import Journal, write_report
from report_runs import HOSTILE, chain, diamond, hostile, nest, refund, root, step
from support import node


def embedded(path):
    """The page's JSON blocks, by id."""
    found = re.findall(
        r'<script type="application/json" id="(.+?)">(.*?)</', path.read_text("utf-8")
    )
    return {name: json.loads(text) for name, text in found}


def rows(path):
    data = embedded(path)["data"]
    return [dict(zip(data["columns"], row, strict=True)) for row in data["rows"]]


def answer(path, *question):
    return next(found for asked, found in embedded(path)["data"]["answers"] if asked == [*question])


def traces_in_detail(path):
    return {row["traceId"] for row in rows(path) if row["detail"] is not None}


class Tags(dict):
    """Unlike a dict, it can be referred to weakly."""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.mark.real
def test_a_long_stream_keeps_the_telling_runs_and_counts_all(path):
    special = {
        3: diamond(3, slow_ms=900),
        5: diamond(5, error=("KeyError", "rare", "")),
        700: replace(diamond(700), partial=True),
        900: replace(diamond(900), steps=diamond(900).steps[:3]),
    }

    def runs():
        for number in range(4000):
            error = ("OSError", f"request {number} failed", "") if number % 4 == 2 else None
            yield special.get(number) or diamond(number, error=error)

    write_report(runs(), path)
    kept = traces_in_detail(path)
    assert len(kept) == 4000  # there is room for them all
    assert {f"ticket-{number}" for number in (*special, 2, 3998, 3999)} <= kept
    data = answer(path, "flow", "answer")
    assert (data["stats"]["runs"], data["stats"]["failed_runs"]) == (4000, 1001)
    assert len(rows(path)) == 4000
    assert ["plan", "quick", "next", "", 4000] in data["edges"]
    assert ["slow", "write", "next", "", 3999] in data["edges"]


@pytest.mark.real
def test_runs_are_let_go_as_the_stream_passes(path):
    alive = weakref.WeakValueDictionary()
    template = nest(1000)
    most = 0

    def runs():
        nonlocal most
        for number in range(35):
            alive[number] = tags = Tags()
            yield replace(template, id=str(number), tags=tags)
            most = max(most, len(alive))

    write_report(runs(), path)
    assert 0 < most <= 12
    assert not alive


@pytest.mark.real
def test_the_list_holds_the_latest_runs_and_those_in_detail(path):
    def runs():
        for number in range(21_000):
            only = root("tick", number, number + (500 if number == 7 else 1))
            yield replace(diamond(), id=str(number), trace_id=str(number), steps=(only,), logs=())

    write_report(runs(), path)
    listed = {row["traceId"] for row in rows(path)}
    assert answer(path, "totals", None)["stats"]["runs"] == 21_000
    assert listed == {str(number) for number in range(1000, 21_000)} | traces_in_detail(path)
    assert "7" in listed


def test_heavy_runs_make_a_file_of_bounded_size(path):
    attributes = {f"key{n}": "x" * 100_000 for n in range(200)}
    steps = (root("heavy", 0, 9), *(step(n, "a", 0, 1, attributes=attributes) for n in (1, 2, 3)))
    write_report((replace(diamond(n), steps=steps) for n in range(60)), path)
    assert path.stat().st_size < 12.5e6
    assert 20 < len(traces_in_detail(path)) < 60
    assert embedded(path)["detail-0"]["steps"][1]["attributes"] == [
        ["…", "200 more, left out of the report"]
    ]


def test_a_long_run_keeps_its_failure_and_says_what_is_left_out(path):
    run = chain(3000)
    needle = step(3001, "needle", 1, 1.001, status="ERR", error=("KeyError", "x", ""))
    write_report(replace(run, steps=(*run.steps, needle)), path)
    detail = embedded(path)["detail-0"]
    assert len(detail["steps"]) == 2000
    assert detail["steps"][-1]["node"] == detail["vertices"][-1]["name"] == "needle"
    assert detail["vertices"][0]["hidden"] + len(detail["vertices"]) == 3002
    assert "2,000 of 3,002 steps" in detail["notes"][0]


@pytest.mark.posix
def test_a_report_with_content_is_for_its_owner_alone(path):
    path.touch(0o644)
    write_report(refund(), path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_no_text_can_leave_its_json_block(path):
    write_report([hostile(number, text) for number, text in enumerate(HOSTILE)], path)
    page = path.read_text("utf-8")
    assert page.count("<script") == page.count("</script>") == len(HOSTILE) + 2
    assert "<!--" not in page
    short = {text for text in HOSTILE if len(text) < 200}
    assert short < traces_in_detail(path)


async def test_a_state_stands_for_all_of_its_runs(path):
    state = State()
    for _ in range(2):
        await Flow([node("a")]).run("a", state)
    for source in (state, [state]):
        write_report(source, str(path))
        assert answer(path, "totals", None)["stats"]["runs"] == 2


def test_a_failed_write_leaves_the_old_report(path):
    def broken():
        yield diamond()
        raise ValueError("bad line")

    path.write_text("old")
    for runs, error, message in (
        (broken(), ValueError, "bad line"),
        ([], ValueError, "no runs"),
        ("traces.json", TypeError, r"expected runs, such as load\(path\) gives, not str"),
    ):
        with pytest.raises(error, match=message):
            write_report(runs, path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_leaves_the_old_report_and_no_draft(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device: .*report\.html"):
        write_report(diamond(), path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.posix
def test_a_replaced_report_keeps_its_links_and_permissions(path):
    path.touch(0o600)
    link = path.with_name("latest.html")
    link.symlink_to(path)
    write_report(diamond(), link)
    assert link.is_symlink()
    assert traces_in_detail(path) == {"ticket-0"}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_bad_path_is_refused_before_any_run_is_read(tmp_path):
    runs = iter([diamond()])
    with pytest.raises(ValueError, match=r"r\.html: its folder does not exist"):
        write_report(runs, tmp_path / "missing" / "r.html")
    with pytest.raises(ValueError, match="not a regular file"):
        write_report(runs, tmp_path)
    assert next(runs) == diamond()


@pytest.fixture
async def journal(tmp_path):
    with Journal(tmp_path / ".graphagent") as destination:
        flow = Flow([node("good"), node("bad", False)], observers=[destination])
        for name in ("good", "bad"):
            await flow.run(name, State(trace_id=name))


def test_the_command_reports_on_the_filtered_journal(journal, cli, tmp_path):
    done = cli("report", "--failed", "-o", "out.html")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Wrote out.html")
    assert traces_in_detail(tmp_path / "out.html") == {"bad"}


def test_the_command_does_not_write_over_traces(cli, tmp_path):
    (tmp_path / "traces.json").write_text("{}")
    done = cli("report", "-o", "traces.json")
    assert done.returncode == 2
    assert "does not end in .html" in done.stderr
    assert (tmp_path / "traces.json").read_text() == "{}"


def test_the_command_names_a_bad_source_and_writes_nothing(cli, tmp_path):
    done = cli("report", "nowhere.json")
    assert done.returncode == 1
    assert "nowhere.json" in done.stderr
    assert done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_report_holds_no_credential(path):
    secret = "sk-" + "aB3" * 14
    run = diamond(error=("OSError", f"bad key {secret}", ""))
    write_report(replace(run, tags={"api_key": "hunter2hunter2"}), path)
    page = path.read_text("utf-8")
    assert "bad key [secret]" in page
    assert secret not in page
    assert "hunter2" not in page
