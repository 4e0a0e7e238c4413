"""Gradient descent: the only part of a model that needs torch."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import numpy as np

from .extras import needs_extra
from .network import Array, Batch, SavedWeights, Shapes, Weights, join

with needs_extra("gnn"):
    import torch

BATCH_STEPS = 800
UPDATES_A_ROUND = 100
MAX_STEPS_A_ROUND = 400_000
ROUNDS = 12
PATIENCE = 3
LEAST_GAIN = 0.001
HELD_BACK = 0.15
FORGOTTEN_WORDS = 0.02

Loss = Callable[[Weights, Batch, Array], Array]


class Example(NamedTuple):
    graph: Batch
    targets: Array


def add_up(rows: Array, groups: Array, size: int) -> Array:
    return rows.new_zeros(size, rows.shape[1]).index_add(0, groups, rows)


def fit(runs: Sequence[Sequence[Example]], shapes: Shapes, loss: Loss, seed: int) -> SavedWeights:
    """Learn from the earlier runs' examples; keep the weights that do best on the latest runs'."""
    random = np.random.default_rng(seed)  # the global generators are the caller's
    split = len(runs) - math.ceil(len(runs) * HELD_BACK)
    earlier = [example for run in runs[:split] for example in run]
    latest = list(_batches([example for run in runs[split:] for example in run]))
    weights = {name: _initial(name, shape, random) for name, shape in shapes.items()}
    # The mean of recent weights predicts better, and varies less by seed, than the last.
    averaged = {name: weight.detach().clone() for name, weight in weights.items()}
    optimizer = torch.optim.AdamW(weights.values(), lr=5e-3, weight_decay=0.05, fused=True)
    stream = _endless(earlier, random)
    mean_steps = sum(len(example.graph.words) for example in earlier) / len(earlier)
    updates = min(UPDATES_A_ROUND, math.ceil(MAX_STEPS_A_ROUND / mean_steps))
    best, best_loss, best_round = _plain(averaged), math.inf, 0
    with _one_thread(), torch.enable_grad():
        for this_round in range(ROUNDS):
            for batch, targets in islice(stream, updates):
                optimizer.zero_grad()
                loss(weights, batch, targets).backward()
                torch.nn.utils.clip_grad_norm_(weights.values(), 1.0, foreach=True)
                optimizer.step()
                for name, weight in weights.items():
                    averaged[name].lerp_(weight.detach(), 0.03)
            losses = [float(loss(averaged, *part)) for part in latest]
            held_back_loss = np.average(losses, weights=[len(targets) for _, targets in latest])
            if held_back_loss < best_loss - LEAST_GAIN:
                best, best_loss, best_round = _plain(averaged), held_back_loss, this_round
            elif this_round - best_round >= PATIENCE:
                break
    return best


def _initial(name: str, shape: tuple[int, int], random: np.random.Generator) -> Array:
    spread = 0.0 if name.endswith(".bias") else 0.3 if name == "words" else 0.5 / shape[0] ** 0.5
    return torch.tensor(random.normal(0, spread, shape), dtype=torch.float32, requires_grad=True)


def _plain(weights: Weights) -> SavedWeights:
    return {name: weight.double().round(decimals=5).tolist() for name, weight in weights.items()}


def _endless(examples: list[Example], random: np.random.Generator) -> Iterator[tuple[Batch, Array]]:
    while True:
        for batch, targets in _batches([examples[at] for at in random.permutation(len(examples))]):
            # Hiding a few words teaches the network what to make of names it has never seen.
            known = torch.from_numpy(random.random(batch.words.shape) > FORGOTTEN_WORDS)
            yield batch._replace(words=batch.words * known), targets


def _batches(examples: list[Example]) -> Iterator[tuple[Batch, Array]]:
    first = steps = 0
    for end, example in enumerate(examples, 1):
        steps += len(example.graph.words)
        if steps >= BATCH_STEPS or end == len(examples):
            graphs, targets = zip(*examples[first:end], strict=True)
            batch = Batch(*map(torch.from_numpy, join(graphs)))
            yield batch, torch.from_numpy(np.concatenate(targets, dtype=np.float32))
            first, steps = end, 0


@contextmanager
def _one_thread() -> Iterator[None]:
    """At this size more threads only contend, and would make a seed's result vary."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
