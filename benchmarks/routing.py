"""A Router beside ``primary | fallback``, through a simulated outage and a simulated slowdown.

Both providers are sleeps. The primary takes about 10 ms and the fallback 25; each fails 1% of its
calls. In the outage the primary hangs until its 150 ms timeout; in the slowdown it takes 100 ms.
"""

import asyncio
import logging
import random
import statistics
from dataclasses import dataclass

from graphagent import Flow, Node, Router, State

PHASES = ("healthy", "outage", "recovered", "slowdown", "recovered again")
RUNS = 1000
CLIENTS = 8
SEEDS = range(5)


@dataclass
class Phase:
    succeeded: int
    calls_to_primary: int
    p95_ms: float


def provider(name: str, seconds: dict[str, float], usual: float) -> Node:
    async def call(state: State) -> bool:
        # Drawn from the request, so that both strategies meet the same luck.
        luck = random.Random(f"{name} {state['request']}")
        await asyncio.sleep(seconds.get(state["phase"], usual) * luck.lognormvariate(0, 0.15))
        return luck.random() > 0.01

    return Node(name, call, timeout=0.15, register=False)


async def simulate(routed: bool, seed: int) -> dict[str, Phase]:
    primary = provider("primary", {"outage": 60, "slowdown": 0.1}, 0.01)
    fallback = provider("fallback", {}, 0.025)
    router = Router("router", [primary, fallback], seed=seed, register=False)
    flow = Flow([primary, fallback, router])

    async def client(states: list[State]) -> None:
        for state in states:
            await flow.run("router" if routed else "primary | fallback", state)

    phases = {}
    for phase in PHASES:
        states = [State({"phase": phase, "request": (seed, phase, n)}) for n in range(RUNS)]
        await asyncio.gather(*(client(states[first::CLIENTS]) for first in range(CLIENTS)))
        roots = [state.trace[-1][2] for state in states]
        phases[phase] = Phase(
            sum(root["result"] for root in roots),
            sum(m["node"] == "primary" for state in states for _, _, m in state.trace),
            statistics.quantiles([root["duration"] for root in roots], n=20)[-1] * 1e3,
        )
    return phases


async def main() -> None:
    logging.disable(logging.WARNING)
    trials = [await asyncio.gather(simulate(False, seed), simulate(True, seed)) for seed in SEEDS]
    print(f"Means of {len(SEEDS)} seeds, {RUNS} runs a phase: primary | fallback, then Router")
    print(f"{'':16}{'succeeded':>18}{'calls to primary':>18}{'p95 ms':>18}")
    for phase in PHASES:
        row = f"{phase:16}"
        for field in ("succeeded", "calls_to_primary", "p95_ms"):
            for strategy in zip(*trials, strict=True):
                row += f"{statistics.mean(getattr(t[phase], field) for t in strategy):9.1f}"
        print(row)


if __name__ == "__main__":
    asyncio.run(main())
