"""The report of 10,000 simulated runs: its size, and the time to write, open and narrow it.

python benchmarks/report.py [FOLDER]    keeps report.html in FOLDER
"""

import random
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from graphagent_exporters import write_report
from graphagent_trace import Log, Run, Step, stats

RUNS = 10_000
FIRST_NS = 1_772_355_600 * 10**9
# Until the page has settled, and then to the next frame, so that layout and painting count.
TIME_TO_SHOW = """async (address) => {
    const began = address === null ? 0 : performance.now();
    if (address !== null) location.hash = address;
    do await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    while (document.body.ariaBusy !== "false");
    return performance.now() - began;
}"""
FILTERS = ("where=tag.version=v2", "where=tag.tenant=shop-1", "where=failed=true", "")


class Simulation:
    """One run of a support agent, whose second version looks up orders more slowly."""

    def __init__(self, number, count):
        self.chance = random.Random(number)
        self.number = number
        self.version = 1 if number < 0.6 * count else 2
        self.start_ns = FIRST_NS + number * 8 * 3600 * 10**9 // count
        self.steps, self.logs = [], []

    def step(self, name, seconds, after=(), via="next", parent=0, result=True, error=None, **more):
        start_ns = max([self.start_ns, *(cause.end_ns for cause in after)]) + 40_000
        step = Step(
            id=len(self.steps) + 1,
            kind="node",
            node=name,
            status="OK" if not error else "TIMEOUT" if error[0] == "TimeoutError" else "ERR",
            result=result if not error else False,
            start_ns=start_ns,
            end_ns=start_ns + round(seconds * self.chance.lognormvariate(0, 0.35) * 1e9),
            parent=parent,
            after=tuple(cause.id for cause in after),
            via=via if after else None,
            error=error and {"type": error[0], "message": error[1], "stack": ""},
            **more,
        )
        self.steps.append(step)
        return step

    def model(self, name, seconds, *args, **more):
        read, written = self.chance.randint(400, 2400), self.chance.randint(20, 300)
        cost = round(read * 3e-7 + written * 12e-7, 6)
        usage = {"model": "small", "input_tokens": read, "output_tokens": written, "cost_usd": cost}
        return self.step(name, seconds, *args, attributes=usage, **more)

    def happens(self, rate):
        return self.chance.random() < rate

    def run(self):
        classify = self.model("classify", 0.22)
        search = self.step("search_docs", 0.3, [classify])
        self.logs.append(Log(search.end_ns - 1000, "found passages", search.id, {"count": 6}))
        limited = ("RateLimitError", "429: the orders API allows 50 calls a second")
        error = limited if self.happens(0.05) else None
        orders = self.step("get_orders", 0.25 * self.version, [classify], error=error)
        if orders.failed:
            self.logs.append(Log(orders.end_ns - 1000, "backing off", orders.id))
            orders = self.step("get_orders", 0.6, [orders], "retry", attempt=2)
        causes, via = [search, orders], "next"
        for _ in range(3):
            late = ("TimeoutError", "no answer within 5 s") if self.happens(0.015) else None
            last = self.model("draft", 5 if late else 0.9, causes, via, error=late)
            if late:
                break
            last = self.model("review", 0.35, [last], result=self.happens(0.75))
            causes, via = [last], "loop"
            if last.result:
                break
        if not last.failed:
            name, via = ("reply", "success") if last.result else ("escalate", "failure")
            last = self.step(name, 0.06, [last], via)
        status = last.status if not last.failed else "ERR"
        root = Step(
            0,
            "flow",
            "support",
            status,
            last.result,
            self.start_ns,
            last.end_ns + 9000,
            error=last.error,
        )
        run_id = f"{self.chance.getrandbits(64):016x}"
        tags = {"version": f"v{self.version}", "tenant": f"shop-{self.chance.randint(1, 20)}"}
        return Run(
            run_id, f"ticket-{40_000 + self.number}", (root, *self.steps), tuple(self.logs), tags
        )


def simulated_runs(count):
    return (Simulation(number, count).run() for number in range(count))


def cpu_seconds(work, *args):
    began = time.process_time()
    work(*args)
    return time.process_time() - began


def measure_page(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1360, "height": 846})
        loads = []
        for _ in range(5):
            page.goto("about:blank")
            page.goto(path.as_uri())
            loads.append(page.evaluate(TIME_TO_SHOW, None))
        rows = page.locator("#run-table tbody tr").all()[:9]
        run_ids = [row.get_attribute("data-key") for row in rows]
        filters = [page.evaluate(TIME_TO_SHOW, address) for address in FILTERS]
        opens = [page.evaluate(TIME_TO_SHOW, f"run={run_id}") for run_id in run_ids]
        browser.close()
    for label, times, target in (
        ("load the page", loads, 1000),
        ("narrow the list", filters, 300),
        ("open a run", opens, 100),
    ):
        typical = median(times)
        print(f"{label}: median {typical:.0f} ms, {typical / target:.2f} of {target} ms (target 1)")


def main(folder):
    path = Path(folder).resolve() / "report.html"
    runs = list(simulated_runs(RUNS))
    stats(runs[:1])  # imports
    peer = cpu_seconds(stats, runs)
    writing = cpu_seconds(write_report, runs, path)
    print(f"{RUNS:,} simulated runs, {sum(len(run.steps) for run in runs):,} steps")
    print(f"write: {writing:.1f} CPU s, {writing / peer:.1f} times stats alone")
    kept = path.read_text("utf-8").count('id="detail-')
    print(f"file: {path.stat().st_size / 1e6:.1f} MB, with the steps of {kept:,} runs")
    measure_page(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
