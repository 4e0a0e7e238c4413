"""The answers: how fast they come, and how right they are.

python benchmarks/analysis.py [stats] [large] [what-if] [diff] [STEPS]

All four by default. STEPS is the size of the journal for stats, a million by default.
"""

import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from agent_traffic import json_seconds_a_line, write_journal
from graphagent import Flow, Map, Node, State
from graphagent_trace import critical_path, diff, races, runs_of, slack, stats, what_if

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated_runs import LARGE_RUNS, agent_runs

# The command in a process of its own, which then reports its CPU time and peak memory.
STATS_COMMAND = """
import resource, sys
from graphagent_cli._main import main
main(["stats", "--json", sys.argv[1]], standalone_mode=False)
used = resource.getrusage(resource.RUSAGE_SELF)
megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(used.ru_utime + used.ru_stime, megabytes, file=sys.stderr)
"""


def cpu_seconds(fn, *args):
    began = time.process_time()
    fn(*args)
    return time.process_time() - began


def measure_stats(most_steps):
    print("`graphagent stats` on a journal of simulated 18-step runs; CPU time, best of 3")
    seconds = []
    for steps in (most_steps // 10, most_steps):
        with tempfile.TemporaryDirectory() as folder:
            written = write_journal(Path(folder), steps)
            ours, peers = [], []
            for _ in range(3):
                command = [sys.executable, "-c", STATS_COMMAND, folder]
                done = subprocess.run(command, capture_output=True, check=True)
                assert json.loads(done.stdout)["steps"] == written
                ours.append(tuple(map(float, done.stderr.split())))
                peers.append(written * json_seconds_a_line(Path(folder)))
        took, megabytes = min(ours)
        seconds.append(took)
        print(f"  {steps:>9,} steps: {took:.2f} s; json.loads of its lines: {min(peers):.2f} s")
    print(f"  against json.loads   {took / min(peers):5.2f}×    target ≤ 2×")
    print(f"  peak memory          {megabytes:5.0f} MB  target < 500 MB")
    print(f"  ten times the input  {seconds[1] / seconds[0]:5.1f}×    target ≤ 12×")


def measure_large():
    print("One run of 100,000 steps: CPU seconds (and the ratio to one of 10,000)")
    answers = [critical_path, slack, stats, what_if, races]
    print(f"  {'':18}" + "".join(f"{answer.__name__:>15}" for answer in answers) + f"{'diff':>15}")
    for make in LARGE_RUNS:
        small, large = make(10_000), make(100_000)
        cells = []
        for answer in [*answers, lambda run: diff(run, run)]:
            took = cpu_seconds(answer, large)
            cells.append(f"{took:.2f} ({took / cpu_seconds(answer, small):.0f}×)")
        print(f"  {make.__name__:18}" + "".join(f"{cell:>15}" for cell in cells))


async def record_with_delays(factors):
    """20 real runs. The nth run always has the same delays, but for the factors."""

    async def wait(state, name, milliseconds):
        jitter = random.Random(f"{state['number']} {name} {milliseconds}").uniform(0.7, 1.3)
        await asyncio.sleep(milliseconds * jitter * factors.get(name, 1) / 1000)
        return True

    async def read(state, milliseconds):
        with state.step("fetch"):
            await wait(state, "fetch", milliseconds)
        await wait(state, "parse", 60)

    delays = {"plan": 180, "search": 600, "recall": 450, "answer": 400}
    nodes = [Node(name, partial(wait, name=name, milliseconds=ms)) for name, ms in delays.items()]
    flow = Flow([*nodes, Map("read", read, over="pages", concurrency=3, register=False)])
    states = [State({"number": n, "pages": [270, 60, 90, 210, 75, 105, 150]}) for n in range(20)]
    expr = "plan >> (search & recall) >> read >> answer"
    await asyncio.gather(*(flow.run(expr, state) for state in states))
    return [run for state in states for run in runs_of(state)]


def measure_what_if():
    print("what_if against really changing a delay: the worst error of mean, p50 and p95")
    recorded = asyncio.run(record_with_delays({}))
    for story, changes in {
        "on the path": {"answer": 0.25},
        "the path moves to the other branch": {"search": 0.1},
        "the path moves to this branch": {"recall": 3},
        "off the path": {"recall": 0.2},
        "in a Map with a limit, faster": {"fetch": 0.25},
        "in a Map with a limit, slower": {"fetch": 4},
    }.items():
        found = what_if(recorded, changes)
        real = stats(asyncio.run(record_with_delays(changes))).latency
        error = max(
            abs(getattr(found.after, s) / getattr(real, s) - 1) for s in ("mean", "p50", "p95")
        )
        means = f"{found.before.mean:.3f} s → {real.mean:.3f} s, predicted {found.after.mean:.3f} s"
        print(f"  {story:36} {means}  {error:5.1%}  target ≤ 10%")


def measure_diff():
    print("diff of simulated agent runs: the share of trials that show…")
    chance, usual = random.Random(0), list(agent_runs(0, 5000))
    for before, after in [(5, 5), (30, 30), (10, 200), (100, 100)]:
        samples = (chance.sample(usual, before + after) for _ in range(500))
        alarms = sum(bool(diff(runs[:before], runs[before:]).changes) for runs in samples)
        story = f"anything, in one workload, {before:3} and {after:3} runs"
        print(f"  {story}  {alarms / 500:5.1%}  target ≤ 5%")
    sizes = (10, 30, 100, 300)
    print(f"  {'the change, with runs a side':34}" + "".join(f"{size:6}" for size in sizes))
    for story, wanted, change in [
        ("a node 1.25× slower", ("latency", "answer"), {"slower": {"answer": 1.25}}),
        ("a node 2× slower", ("latency", "answer"), {"slower": {"answer": 2}}),
        ("failures from 3% to 20%", ("failures", "answer"), {"failing": {"answer": 0.2}}),
        ("a route from 30% to 60%", ("routing", "web"), {"web": 0.6}),
        ("a new node", ("added", "reply"), {"last": "reply"}),
    ]:
        changed = list(agent_runs(1, 3000, **change))
        shares = []
        for size in sizes:
            trials = [
                diff(chance.sample(usual, size), chance.sample(changed, size)) for _ in range(50)
            ]
            shares.append(
                sum(any((c.kind, c.node) == wanted for c in t.changes) for t in trials) / 50
            )
        print(f"  {story:34}" + "".join(f"{share:6.0%}" for share in shares))


def main(words):
    steps = next((int(word) for word in words if word.isdigit()), 1_000_000)
    # stats always goes first: on Linux, a child's peak memory starts at its parent's.
    parts = {
        "stats": partial(measure_stats, steps),
        "large": measure_large,
        "what-if": measure_what_if,
        "diff": measure_diff,
    }
    named = [word for word in words if not word.isdigit()]
    for part in sorted(named or parts, key=list(parts).index):
        parts[part]()


if __name__ == "__main__":
    main(sys.argv[1:])
