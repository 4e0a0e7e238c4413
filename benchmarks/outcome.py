"""Predicts simulated runs' outcomes from their prefixes: the GNN beside its rivals.

The models learn from the earliest runs, and are asked at the start of steps of the latest.
"""

import asyncio
import logging
import random
import statistics
import time
from collections import defaultdict

import numpy as np

from graphagent import Flow, Node, State
from graphagent_trace import OutcomeModel, prefix
from model_rivals import NETWORKS, SEEDS, auroc, edges_for, print_table, spread
from simulated_agent import simulate

TRAINING_RUNS, TEST_RUNS = 1500, 500
QUESTIONS = 4000


class NodeStatistics:
    """The failure rate, and the median time left, of the runs in which this node had just begun.

    A node's second visit in a run is counted apart from its first, and so on up to the third.
    """

    def __init__(self, runs):
        seen = defaultdict(list)
        for run in runs:
            for at, step in enumerate(run.steps):
                outcome = run.failed, seconds_left(run, step.start_ns)
                seen[self.key(run.steps[: at + 1])].append(outcome)
                seen[None].append(outcome)
        self.table = {
            key: (np.mean([failed for failed, _ in rows]), np.median([left for _, left in rows]))
            for key, rows in seen.items()
        }

    @staticmethod
    def key(steps):
        return steps[-1].node, min(sum(step.node == steps[-1].node for step in steps), 3)

    def predict(self, run, time_ns):
        return self.table.get(self.key(prefix(run, time_ns).steps), self.table[None])


def seconds_left(run, time_ns):
    return (run.root.end_ns - time_ns) / 1e9


def writing_begins(run):
    """By then a run is garbled or not, but shows no symptom: only its path gives it away."""
    return next((step.start_ns for step in run.steps if step.node == "write"), None)


def measure(model, questions, runs):
    failure, left = np.array([model.predict(*question) for question in questions]).T
    failed = np.array([run.failed for run, _ in questions])
    writing = [(run, time_ns) for run in runs if (time_ns := writing_begins(run))]
    true_left = np.array([seconds_left(*question) for question in questions])
    return (
        auroc(failed, failure),
        auroc([run.failed for run, _ in writing], [model.predict(*one)[0] for one in writing]),
        np.mean((failure - failed) ** 2),
        np.mean(abs(left - true_left)) * 1000,
    )


def row(name, results):
    columns = zip(zip(*results, strict=True), (3, 3, 3, 1), strict=True)
    return [name, *(spread(values, digits) for values, digits in columns)]


async def live_milliseconds(model):
    """The CPU time of a prediction from inside a node, by the number of steps so far."""
    costs = {}

    async def ask(state):
        began = time.process_time()
        for _ in range(100):
            model.predict(state)
        costs[len(state.trace)] = (time.process_time() - began) * 10
        return True

    async def idle(state):
        return True

    for count in (25, 1000):
        nodes = [Node(f"n{number}", idle) for number in range(count)] + [Node("ask", ask)]
        await Flow(nodes).run(" >> ".join(node.name for node in nodes), State())
    return costs


def main():
    logging.disable(logging.WARNING)  # each injected fault would log a line
    runs = asyncio.run(simulate(TRAINING_RUNS + TEST_RUNS, seed=1))
    training, test = runs[:TRAINING_RUNS], runs[TRAINING_RUNS:]
    starts = [(run, step.start_ns) for run in test for step in run.steps]
    questions = random.Random(0).sample(starts, QUESTIONS)
    for name, part in (("training", training), ("test", test)):
        failed = statistics.mean(run.failed for run in part)
        median = statistics.median(run.root.duration for run in part)
        print(
            f"{len(part)} simulated {name} runs: {failed:.0%} failed, median {median * 1000:.0f} ms"
        )

    rows = [row("Per-node statistics", [measure(NodeStatistics(training), questions, test)])]
    for rival in NETWORKS:
        results = []
        for seed in SEEDS:
            with edges_for(rival, seed):
                began = time.process_time()
                model = OutcomeModel.train(training, method="gnn", seed=seed)
                trained = time.process_time()
                results.append(measure(model, questions, test))
        rows.append(row(rival, results))
        print(f"{rival}: {trained - began:.0f} s of CPU to train")
    for steps, cost in asyncio.run(live_milliseconds(model)).items():
        print(f"A live prediction after {steps} steps: {cost:.2f} ms of CPU")
    headings = ["AUROC", "AUROC as writing begins", "Brier score", "Error in time left, ms"]
    print_table(f"{QUESTIONS} prefixes, mean ± s.d. over {len(SEEDS)} seeds", headings, rows)


if __name__ == "__main__":
    main()
