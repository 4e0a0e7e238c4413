"""A journal in ClickHouse: what writing costs beside a folder, and how soon answers come.

python benchmarks/clickhouse.py [STEPS] [--folder DIR]    5 million by default; then try 50000000

The server is the tests' stand-in, which is ClickHouse's engine in a process of its own. With
--folder its data is kept, and used again. The runs are simulated. A Journal writes the first
50,000 steps, whose size is the one given. The database then copies those over 30 days, with new
ids, times and tenants, and gives a tenth of the copies a score.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from agent_traffic import folder_bytes, simulate
from graphagent_exporters import Journal
from graphagent_trace._query.filters import Query
from graphagent_trace._store.sources import open_store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from clickhouse_server import sql, stand_in

WRITTEN_STEPS = 50_000
STEPS_A_RUN = 10
DAYS = 30
TENANTS = 1000

# `number` counts the copies, and the seed's row of the same `place` is the one that is copied.
NEW = f"""
    lower(hex(MD5(toString(number)))) AS new_run, lower(hex(MD5(new_run))) AS new_trace,
    toInt64({{start:Int64}} + number * {{gap:Int64}}) AS new_ns,
    toDate(intDiv(new_ns, 1000000000), 'UTC') AS new_day,
    'tenant-' || toString(intHash32(number) % {TENANTS}) AS tenant,
    0.5 + intHash64(number) % 1000 / 1000 AS slower"""
RENAMED = (
    "replaceAll(replaceAll(replaceAll({}, s.run, new_run), s.trace_id, new_trace), 'acme', tenant)"
)
KEY = "new_day AS day, new_ns AS first_ns, new_run AS run"
COPIES = {
    "runs": f"""s.* EXCEPT place REPLACE (
        {KEY}, new_ns AS start_ns, new_trace AS trace_id, [new_trace] AS otel_ids,
        toInt64(s.duration_ns * slower) AS duration_ns, s.duration * slower AS duration,
        arrayMap(ns -> toInt64(ns * slower), s.`steps.duration_ns`) AS `steps.duration_ns`,
        arrayMap(text -> if(text = 'acme', tenant, text), s.`own.text`) AS `own.text`,
        {RENAMED.format("s.summary")} AS summary)""",
    "records": f"{KEY}, 0, {RENAMED.format('s.lines')}, s.words",
}
SCORES = f"""
    INSERT INTO graphagent_scores SELECT new_day, new_trace, 'score.stars', '', new_ns, 1,
        toString(number % 7 AS stars), stars,
        '{{"format":"graphagent-scores","version":1,"time_ns":'
        || toString(new_ns) || ',"trace_id":"' || new_trace || '","name":"stars","value":'
        || toString(stars) || '}}'
    FROM (SELECT number, {NEW} FROM numbers({{count:UInt64}}) WHERE number % 10 = 0)"""


def write(where):
    """The steps, and the CPU microseconds a step of the program's thread and of all the others."""
    with Journal(where) as journal:
        simulate(journal, 100, rounds=2)  # so that no import is timed
        own, whole = time.thread_time(), time.process_time()
        steps = simulate(journal, WRITTEN_STEPS, rounds=2)
        own, whole = time.thread_time() - own, time.process_time() - whole
    return steps + 100, own / steps * 1e6, (whole - own) / steps * 1e6


def stored_bytes(url):
    parts = "system.parts WHERE active AND database = currentDatabase()"
    return int(sql(url, f"SELECT sum(bytes_on_disk) FROM {parts}")[0])


def measure_writing(url):
    with tempfile.TemporaryDirectory() as folder:
        _, folder_own, folder_rest = write(folder)
        size = folder_bytes(Path(folder))
    steps, own, rest = write(url)
    for table in COPIES:
        sql(url, f"OPTIMIZE TABLE graphagent_{table} FINAL")
    print(f"{'A step':28}{'folder':>10}{'ClickHouse':>12}")
    print(f"  {'µs of the program’s thread':26}{folder_own:10.1f}{own:12.1f}   target: no more")
    print(f"  {'µs of the writer’s thread':26}{folder_rest:10.1f}{rest:12.1f}")
    print(f"  {'bytes stored':26}{size / steps:10.0f}{stored_bytes(url) / steps:12.0f}")


def fill(url, steps):
    seeds = {
        "runs": "SELECT * FROM graphagent_runs FINAL",
        "records": """SELECT run, trace_id, lines, words FROM graphagent_runs FINAL JOIN (
            SELECT run, arrayStringConcat(arraySort(groupArray((piece, lines))).2) AS lines,
                arrayStringConcat(groupArray(words)) AS words
            FROM graphagent_records GROUP BY run) AS whole USING run""",
    }
    for table, seed in seeds.items():
        numbered = (
            f"SELECT *, toUInt64(row_number() OVER (ORDER BY run) - 1) AS place FROM ({seed})"
        )
        sql(url, f"CREATE TABLE seed_{table} ENGINE = Memory AS {numbered}")
    seeded = int(sql(url, "SELECT count() FROM seed_runs")[0])
    a_day = max(steps // STEPS_A_RUN - seeded, 0) // DAYS
    times = {"start": (int(time.time()) // 86400 - DAYS) * 86400 * 10**9}
    times["gap"] = 86400 * 10**9 // max(a_day, 1)
    for day in range(DAYS):
        new = (
            f"SELECT number, number % {seeded} AS place, {NEW} FROM numbers({day * a_day}, {a_day})"
        )
        for table, columns in COPIES.items():
            copies = (
                f"SELECT {columns} FROM ({new}) AS n JOIN seed_{table} AS s ON n.place = s.place"
            )
            sql(url, f"INSERT INTO graphagent_{table} {copies}", **times)
    sql(url, SCORES, count=DAYS * a_day, **times)
    while sql(url, "SELECT 1 FROM system.merges"):
        time.sleep(1)


def timed(server, function):
    """The best of two: seconds on the clock, and of CPU in the server and here together."""

    def cpu():
        return sum(psutil.Process(server.process).cpu_times()[:2]) + time.process_time()

    def once():
        clock, used = time.perf_counter(), cpu()
        function()
        return time.perf_counter() - clock, cpu() - used

    return map(min, zip(once(), once(), strict=True))


def peak_megabytes(url, *args):
    command = [sys.executable, "-m", "graphagent_cli", *args]
    environment = os.environ | {"GRAPHAGENT_JOURNAL": url}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def measure_reading(server, url):
    [steps] = sql(url, "SELECT sum(step_count) FROM graphagent_runs FINAL")
    print(f"{int(steps):,} steps in {stored_bytes(url) / 1e6:,.0f} MB, on {os.cpu_count()} cores")
    with open_store([url]) as store:
        [wanted] = store.summaries(Query(until_ns=time.time_ns() - 9 * 86400 * 10**9), limit=1)
        by_id, a_day = (
            Query(trace_id=wanted.trace_id),
            Query(since_ns=time.time_ns() - 86400 * 10**9),
        )

        def page(query, sort=None):
            return store.flows(query), store.summaries(query, sort, limit=50)

        questions = {
            "a run by trace id": (lambda: store.called_by([store.latest(by_id)]), 0.5),
            "stats --by a tag": (partial(store.groups, Query(), "tag.tenant"), 5),
            "the page's list": (partial(page, Query()), 1),
            "  by cost": (partial(page, Query(), "cost"), None),
            "  of one tenant": (partial(page, Query.parse("tag.tenant=tenant-7")), None),
            "  of one score": (partial(page, Query.parse("score.stars=1")), None),
            "  of a search": (partial(page, Query(search="no such text")), None),
            "stats": (store.stats, None),
            "  of the last day": (partial(store.stats, a_day), None),
        }
        for what, (function, target) in questions.items():
            clock, cpu = timed(server, function)
            aim = f"   target ≤ {target} s" if target else ""
            print(f"  {what:26}{clock:6.2f} s {cpu:6.2f} s of CPU{aim}", flush=True)
    commands = (
        ["show", "--trace-id", wanted.trace_id],
        ["list", "-n", "50"],
        ["stats", "--by", "tag.tenant"],
    )
    peak = max(peak_megabytes(url, *command) for command in commands)
    print(f"  show, list and stats --by hold at most {peak:.0f} MB   target < 200")
    began = time.perf_counter()
    peak = peak_megabytes(url, "forget", "--trace-id", wanted.trace_id, "--yes")
    print(f"  {'forget one run':26}{time.perf_counter() - began:6.2f} s, and {peak:.0f} MB")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("steps", type=int, nargs="?", default=5_000_000)
    parser.add_argument("--folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, stand_in(options.folder or scratch) as server:
        url = f"{server.url}/steps_{options.steps}"
        if sql(server.url, f"EXISTS DATABASE steps_{options.steps}") == ["0"]:
            measure_writing(url)
            began = sum(psutil.Process(server.process).cpu_times()[:2])
            fill(url, options.steps)
            took = sum(psutil.Process(server.process).cpu_times()[:2]) - began
            print(f"Copying took {took:.0f} s of CPU")
        measure_reading(server, url)


if __name__ == "__main__":
    main()
