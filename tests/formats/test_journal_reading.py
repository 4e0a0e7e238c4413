import gzip
import os
import queue
import threading
import tracemalloc

import pytest

from graphagent_trace import load
from trace_files import HEADER, Span, journal_line, journal_run, otlp


def test_runs_come_as_they_end_and_open_ones_last(read):
    opened = journal_line("open", 0, ended=False) + journal_line("open", 1, ended=False)
    runs = read(HEADER + opened + journal_run("a") + journal_run("b"))
    assert [(run.id, run.partial) for run in runs] == [("a", False), ("b", False), ("open", True)]
    assert [step.status for step in runs[2].steps] == ["UNFINISHED", "UNFINISHED"]


def test_a_run_may_span_files_given_in_any_order(tmp_path):
    lines = journal_run("a").splitlines(keepends=True)
    paths = [tmp_path / f"{number}.jsonl" for number in range(len(lines))]
    for path, line in zip(paths, lines, strict=True):
        path.write_text(HEADER + line, "utf-8")
    [run] = load(*reversed(paths), tmp_path)
    assert (len(run.steps), run.partial) == (2, False)


def test_files_joined_by_cat_keep_their_services(read):
    named = HEADER.replace("}", ',"service":"search"}')
    runs = read(HEADER + journal_run("a") + "\n" + named + journal_run("b"))
    assert [run.root.service for run in runs] == [None, "search"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"oops\n", "malformed"),
        (b'{"kind":"node"\n', "truncated"),
        (b'{"kind":"node","run":"b"}\n', "missing required field"),
        (b"\0" * 100 + b"\n", "malformed"),
        (journal_line("b", 1).encode("latin-1"), "not UTF-8"),
        (journal_line("b", 1, parent=1), "step 1 cannot have the parent 1"),
        (journal_line("b", 1, after=[2]), "step 1 cannot come after step 2"),
        (journal_line("b", 1, duration=-1), "duration"),
        (journal_line("b", 1, duration=None), "a status or a duration"),
        (b'{"kind":"node","attributes":{"a":' + b"[" * 100_000 + b"\n", "nested too deeply"),
        (journal_line("b", 1, kind="a\nb"), "'a b' - at `..kind`$"),
        (journal_line("b", 1, status="x" * 5000), "'x{50,99}…x{50,99}' - at"),
        (HEADER.replace("1", "4"), "version 4 is unknown; upgrade"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_bad_line_is_refused_with_its_file_and_number(read, line, cause):
    line = line if isinstance(line, bytes) else line.encode()
    with pytest.raises(ValueError, match=rf"^\S*j\.jsonl:6: .*{cause}"):
        read((HEADER + journal_run("a")).encode() + line + journal_run("c").encode(), "j.jsonl")


def test_a_journal_without_its_header_says_so(read):
    with pytest.raises(ValueError, match=r":1: .*header, is missing"):
        read(journal_run("a"))


def test_a_journal_cut_at_any_byte_gives_all_its_whole_lines(read, recwarn):
    whole = (HEADER + journal_line("a", 0) + journal_line("b", 0)).encode()
    for size in range(len(whole) + 1):
        recwarn.clear()
        kept = whole[:size]
        torn = size > 0 and not kept.endswith((b"\n", b"}"))
        assert len(read(kept, f"{size}.jsonl")) == max(kept.count(b"}") - 1, 0)
        line = kept.count(b"\n") + 1
        expected = [f"{size}.jsonl:{line}: skipped a torn last line"] if torn else []
        assert [str(warning.message).rpartition(os.sep)[2] for warning in recwarn] == expected


def test_an_endless_line_is_refused(read):
    with pytest.raises(ValueError, match=r":2: longer than 16 MiB"):
        read(gzip.compress(HEADER.encode() + b"x" * 17 * 2**20, 1), "j.jsonl.gz")


def test_a_file_rotated_away_does_not_break_a_load(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.jsonl").write_text(HEADER + journal_run(name), "utf-8")
    runs = load(tmp_path)
    assert next(runs).id == "a"
    (tmp_path / "b.jsonl").unlink()
    with pytest.warns(UserWarning, match=r"b\.jsonl: skipped, as it was removed"):
        assert [run.id for run in runs] == ["c"]


def test_memory_does_not_follow_the_file(tmp_path):
    def peak_bytes(run_count):
        path = tmp_path / f"{run_count}.jsonl"
        path.write_text(HEADER + "".join(map(journal_run, map(str, range(run_count)))), "utf-8")
        tracemalloc.start()
        try:
            assert sum(1 for _ in load(path)) == run_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(6000) < 1.2 * peak_bytes(2000)


def test_the_command_reports_bad_journals_in_one_line(cli, tmp_path):
    missing = cli("list")
    assert (missing.returncode, missing.stderr.count("\n")) == (1, 1)
    assert ".graphagent" in missing.stderr

    (tmp_path / "j.jsonl").write_text(HEADER + journal_run("a") + "oops", "utf-8")
    torn = cli("list", "j.jsonl")
    assert (torn.returncode, torn.stderr) == (0, "Warning: j.jsonl:6: skipped a torn last line\n")

    (tmp_path / "j.jsonl").write_text(HEADER + "oops\n" + journal_run("a"), "utf-8")
    corrupt = cli("list", "j.jsonl")
    assert (corrupt.returncode, corrupt.stderr.count("\n")) == (1, 1)
    assert corrupt.stderr.startswith("Error: j.jsonl:2: ")


def start_next(runs):
    """Asks for the next run on a thread, so that a test fails instead of hanging."""
    box = queue.Queue()
    threading.Thread(target=lambda: box.put(next(runs)), daemon=True).start()
    return box


def append(path, content):
    with path.open("ab") as file:
        file.write(content if isinstance(content, bytes) else content.encode())


def test_following_survives_half_lines_rotation_and_new_writers(tmp_path):
    first, second = tmp_path / "w1-1.jsonl", tmp_path / "w1-2.jsonl"
    append(tmp_path / "old.jsonl.gz", gzip.compress((HEADER + journal_run("old")).encode()))
    append(tmp_path / "spans.json", otlp(Span("a", None, 0, 1)))
    cut = journal_line("long", 1).encode()
    middle = cut.index("é".encode()) + 1
    append(first, (HEADER + journal_run("a") + journal_line("long", 0, ended=False)).encode())
    append(first, cut[:middle])
    runs = load(tmp_path, follow=True)
    assert [start_next(runs).get(timeout=60).id for _ in range(2)] == ["old", "a"]

    waiting = start_next(runs)
    with pytest.raises(queue.Empty):
        waiting.get(timeout=0.3)
    append(first, cut[middle:])
    append(second, HEADER + journal_line("long", 0, step_count=2))
    long = waiting.get(timeout=60)
    assert ([step.node for step in long.steps], long.partial) == (["né0", "né1"], False)

    first.unlink()
    append(tmp_path / "w0-1.jsonl", HEADER + journal_run("other"))
    assert start_next(runs).get(timeout=60).id == "other"


def test_following_waits_for_a_folder_to_appear(tmp_path):
    with pytest.warns(UserWarning, match="does not exist yet"):
        runs = load(tmp_path / "journal", follow=True)
    waiting = start_next(runs)
    with pytest.raises(queue.Empty):
        waiting.get(timeout=0.3)
    (tmp_path / "journal").mkdir()
    append(tmp_path / "journal" / "w.jsonl", HEADER + journal_run("a"))
    assert waiting.get(timeout=60).id == "a"


def test_only_journals_can_be_followed(tmp_path):
    append(tmp_path / "spans.json", otlp(Span("a", None, 0, 1)))
    with pytest.raises(ValueError, match="only journals can be followed"):
        next(load(tmp_path / "spans.json", follow=True))
