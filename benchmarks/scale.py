"""What a step costs each part of a pipeline, and from that, what a billion a day would.

    python benchmarks/scale.py [--steps 400000]

Needs `make tools`, and the libraries of `make test-all`. Every server listens on loopback.
"""

import argparse
import gzip
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

import psutil

from agent_traffic import folder_bytes, simulate
from graphagent_exporters import Journal, OtlpExporter, write_dataset

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

from collectors import Receiver, rotel, wait_until  # noqa: E402
from dask_cluster import dask_client  # noqa: E402
from jaeger_server import Jaeger, OverThrift, v1_command  # noqa: E402

STEPS_A_DAY = 10**9
WRITERS = 8


def cpu_seconds(*processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def show_bytes(what, total, steps):
    each = total / steps
    print(f"{what:<40}{each:7.0f} B  a step {each * STEPS_A_DAY / 1e9:7.0f} GB a day", flush=True)


def show_cpu(what, seconds, steps):
    each = seconds / steps
    cores = each * STEPS_A_DAY / 86400
    print(f"{what:<40}{each * 1e6:7.1f} µs a step {cores:7.2f} cores", flush=True)


def measure_journal(folder, steps):
    made = 0
    for _ in range(WRITERS):
        with Journal(folder) as journal:
            made += simulate(journal, steps // WRITERS)
    show_bytes("journal", folder_bytes(folder), made)
    zipped = sum(len(gzip.compress(path.read_bytes(), 6)) for path in folder.iterdir())
    show_bytes("journal, gzipped", zipped, made)
    return made


def measure_dataset(journal, dataset, steps):
    with dask_client() as client:
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        write_dataset(journal, dataset, scheduler=client.scheduler.address)  # pays for imports
        before = cpu_seconds(*workers), time.process_time()
        write_dataset(journal, dataset, scheduler=client.scheduler.address)
        show_cpu("dataset, Dask workers", cpu_seconds(*workers) - before[0], steps)
        show_cpu("dataset, Dask client and scheduler", time.process_time() - before[1], steps)
    show_bytes("dataset", folder_bytes(dataset), steps)


def measure_collector(steps):
    others = set(psutil.Process().children())
    with Receiver() as receiver, rotel(receiver) as urls:
        (collector,) = set(psutil.Process().children()) - others
        with OtlpExporter(urls["http/protobuf"], protocol="http/protobuf") as exporter:
            made = simulate(exporter, steps)
        wait_until(lambda: len(receiver.spans) == made)
        show_cpu("rotel, OTLP in and gzipped OTLP out", cpu_seconds(collector), made)
        print(f"{'rotel, memory':<40}{collector.memory_info().rss / 1e6:7.0f} MB")
    bodies = [request.SerializeToString() for request in receiver.requests]
    show_bytes("OTLP", sum(map(len, bodies)), made)
    show_bytes("OTLP, gzipped", sum(len(gzip.compress(body, 6)) for body in bodies), made)


def measure_jaeger(folder, steps):
    jaeger = Jaeger()
    command = v1_command(jaeger, Path(os.environ.get("GRAPHAGENT_TOOLS", ROOT / ".tools")))
    admin = re.search(r"--admin.http.host-port=(\S+)", " ".join(map(str, command)))[1]
    command += [
        "--badger.ephemeral=false",
        f"--badger.directory-key={folder / 'keys'}",
        f"--badger.directory-value={folder / 'values'}",
        f"--collector.queue-size={2 * steps}",  # so that it drops none
    ]

    def saved():
        time.sleep(0.5)  # asking costs Jaeger CPU time too
        with urlopen(f"http://{admin}/metrics", timeout=30) as response:
            metrics = response.read().decode()
        counts = re.findall(r'_spans_saved_by_svc_total\{.*result="ok".*\} (\S+)', metrics)
        return sum(map(float, counts))

    settings = {"JAEGER_DISABLED": "true", "SPAN_STORAGE_TYPE": "badger"}
    with subprocess.Popen(command, env=settings, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: jaeger.get("/"))
            with OtlpExporter(span_exporter=OverThrift(jaeger.collector)) as exporter:
                made = simulate(exporter, steps)
            wait_until(lambda: saved() >= made, seconds=600)
            show_cpu("Jaeger on Badger", cpu_seconds(psutil.Process(server.pid)), made)
        finally:
            server.terminate()  # Badger then writes what it holds in memory, and trims its files
    show_bytes("Jaeger on Badger", folder_bytes(folder), made)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400_000)
    steps = parser.parse_args().steps
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        made = measure_journal(folder / "journal", steps)
        measure_dataset(folder / "journal", folder / "dataset", made)
        measure_collector(steps)
        measure_jaeger(folder / "badger", steps // 5)  # the Thrift exporter is slow


if __name__ == "__main__":
    main()
