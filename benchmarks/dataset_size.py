"""Peak memory and CPU time of `graphagent dataset` on a journal of simulated agent runs.

    python benchmarks/dataset_size.py [--steps 10000000] [--rounds 4]

It needs about 0.7 GB of temporary disk for each million steps.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from agent_traffic import folder_bytes, simulate
from graphagent_exporters import Journal

TARGET_BYTES = 10**9
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure(*args):
    """The output, CPU seconds and peak bytes of a Python process."""
    with subprocess.Popen([sys.executable, *map(str, args)], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{args} failed")
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=4, help="fewer make more, shorter runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        journal, dataset = Path(folder, "journal"), Path(folder, "dataset")
        with Journal(journal) as destination:
            steps = simulate(destination, options.steps, options.rounds)
        read = "import sys, graphagent_trace as t\nfor run in t.load(sys.argv[1]): pass"
        _, read_s, _ = measure("-c", read, journal)
        command = "-m", "graphagent_cli", "dataset", journal, "-o", dataset, "--json"
        output, write_s, peak = measure(*command)
        runs = sum(split["runs"] for split in json.loads(output)["splits"].values())
        print(f"{steps:,} steps in {runs:,} runs")
        print(f"peak memory  {peak / 1e6:,.0f} MB, {peak / TARGET_BYTES:.2f} of 1 GB (target: < 1)")
        print(f"CPU a step   {write_s / steps * 1e6:.1f} µs, {write_s / read_s:.1f} times reading")
        sizes = folder_bytes(dataset) / steps, folder_bytes(journal) / steps
        print("bytes a step {:.0f} in Parquet, {:.0f} in the journal".format(*sizes))


if __name__ == "__main__":
    main()
