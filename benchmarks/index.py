"""The index: building it, and answering from it, beside a scan of the same journal.

python benchmarks/index.py [STEPS]...    a million by default; then try 5000000

The peer is a scan at 1.7 times `json.loads` of the journal's lines, which is what `stats` took in
release 0.1. It is measured beside each figure, since a machine's speed drifts. Times are CPU
seconds, the best of three, and a command's includes its start-up. The runs are simulated.
"""

import asyncio
import random
import sys
import tempfile
import time
from pathlib import Path

from agent_traffic import folder_bytes, json_seconds_a_line, multiply, write_journal
from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace._query.filters import Query
from graphagent_trace._store.sources import open_store
from graphagent_trace._store.store import StoreOptions
from start_up import process_seconds

SCAN_TO_JSON = 1.7
CONVERSATIONS_A_COPY = 100


def command(*args, repeats=3, status=0):
    argv = ["-m", "graphagent_cli", *map(str, args)]
    return min(process_seconds(*argv, status=status) for _ in range(repeats))


def call(function, *args, repeats=3, **options):
    def once():
        began = time.process_time()
        function(*args, **options)
        return time.process_time() - began

    return min(once() for _ in range(repeats))


def add_run(folder, trace_id):
    with Journal(folder) as journal:
        with subscribe(journal), State(trace_id=trace_id, tags={"user.id": trace_id}).step("ask"):
            pass
        journal.score(trace_id, trace_id, False)


def measure(folder, steps):
    steps = write_journal(folder, steps)
    add_run(folder, "wanted")
    size = folder_bytes(folder)
    print(f"{steps:,} steps in {size / 1e6:,.0f} MB")

    def show(what, seconds, target=""):
        scan = SCAN_TO_JSON * steps * json_seconds_a_line(folder)
        print(f"  {what:36}{seconds:7.2f} s {seconds / scan:7.3f}× of {scan:.1f} s   {target}")

    show("`stats`, which reads every line", command("stats", folder, repeats=1))
    show("a look-up before any index", command("show", folder, "--trace-id", "wanted", repeats=1))
    for index in folder.glob(".index*"):
        index.unlink()
    show("building", command("list", folder, "-n", 1, repeats=1), "target ≤ 2×")
    print(f"  the index holds {(folder_bytes(folder) - size) / 1e6:,.0f} MB")
    add_run(folder, "late")
    show("after one more run", command("show", folder, "--trace-id", "late", repeats=1))
    look_ups = {
        "show, by id": ["show", "--trace-id", "wanted"],
        "list, by id": ["list", "--trace-id", "wanted"],
        "list, by tag": ["list", "--tag", "user.id=wanted"],
        "list, by score": ["list", "--where", "score.wanted=false"],
    }
    for what, args in look_ups.items():
        show(what, command(*args, folder), "target ≤ 0.06× at a million, and no longer at five")
    for field in ("tag.tenant", "model", "hour"):
        show(f"stats --by {field}", command("stats", folder, "--by", field), "target ≤ 0.15×")

    print("  What the live page asks, in its own process; target ≤ 0.3 s at a million")
    with open_store([folder], StoreOptions(live=True)) as store:
        show("a refresh with nothing new", call(store.refresh))
        show("one run", call(store.run, store.summaries(offset=99, limit=1)[0].run))
        for where in ((), "error=ConnectionError", "tag.tenant=acme"):
            query = Query.parse(where)
            print(f"  {where or 'No filter'}: {store.count(query):,} runs")
            show("  the 50 costliest", call(store.summaries, query, "cost", limit=50))
            # Only once, since the store remembers these until it changes.
            show("  totals, nodes and errors", call(store.stats, query, repeats=1))
            show("  edges", call(store.edges, query, repeats=1))


async def converse(journal, conversations, turns=30):
    """Each call is given the whole history, as an agent's are."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(5000)]
    words[0] = "isn\N{RIGHT SINGLE QUOTATION MARK}t"  # so that some messages are not ASCII
    for _ in range(conversations):
        state, history = State(max_trace=0), []
        with state.step("agent"):
            for _ in range(turns):
                history.append({"role": "user", "content": " ".join(chance.choices(words, k=600))})
                with state.step("chat"):
                    state.capture(input=history, output="Go on.")
        journal.flush()


def measure_search(folder, conversations):
    with Journal(folder) as journal, subscribe(journal):
        asyncio.run(converse(journal, CONVERSATIONS_A_COPY))
    multiply(folder, max(conversations // CONVERSATIONS_A_COPY, 1))
    size = folder_bytes(folder) / 1e6
    took = command("list", folder, "--search", "no such text", status=1)
    print(f"--search in {size:,.0f} MB of conversations: {size / took:.0f} MB/s   target ≥ 100")


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [1_000_000]
    for count in sizes:
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name), count)
    with tempfile.TemporaryDirectory() as name:
        measure_search(Path(name), sizes[0] // 400)
