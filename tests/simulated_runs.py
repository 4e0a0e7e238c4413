"""Runs made without a clock or the engine: an independent model for the analysis to agree with.

A plan is a node's name or a tuple:
    (">>", *plans), ("&", *plans)       as in an expression
    ("flow", name, plan)                a nested flow
    ("map", name, limit, count)         items named `<name>.item`
    ("code", name, *groups)             a node that opens each group of steps together, with no
                                        `after`, once the group before has ended
"""

import random
from itertools import count

from msgspec.structs import replace

from graphagent_trace import Run, Step

MS = 10**6


def step(id, node, start_ms, end_ms, parent=0, after=(), status="OK", kind="node", **more):
    """The root if `id` is 0. With no end, it is unfinished."""
    more = {"result": status == "OK", "via": "next" if after else None, **more}
    if end_ms is None:
        status, more["result"] = "UNFINISHED", None
    end_ns = None if end_ms is None else round(end_ms * MS)
    times = {"start_ns": round(start_ms * MS), "end_ns": end_ns}
    return Step(id, kind, node, status, parent=parent if id else None, after=after, **times, **more)


def flow(end_ms, *steps, status="OK", **root):
    partial = end_ms is None or len(steps) < max((s.id for s in steps), default=0)
    first = step(0, "flow", 0, end_ms, status=status, kind="flow", **root)
    return Run("0" * 16, "trace", (first, *steps), partial=partial)


def error(message, type="ValueError"):
    return {"status": "ERR", "error": {"type": type, "message": message, "stack": ""}}


def simulate(plan, milliseconds, fails=lambda name: False):
    """`milliseconds(name, n)` is the duration of the nth leaf of the plan, whatever the timing."""
    steps, leaves = [], count()

    def add(name, start, end, parent, after, **more):
        steps.append(step(len(steps), name, start, end, parent, after, **more))
        return len(steps) - 1

    def leaf(name, start, parent, after=()):
        end = start + milliseconds(name, next(leaves))
        outcome = error(f"{name} broke") if fails(name) else {}
        return end, (add(name, start, end, parent, after, **outcome),)

    def run(plan, start, parent, after):
        match plan:
            case str():
                return leaf(plan, start, parent, after)
            case ">>", *parts:
                for part in parts:
                    start, after = run(part, start, parent, after)
                return start, after
            case "&", *parts:
                ends = [run(part, start, parent, after) for part in parts]
                return max(end for end, _ in ends), tuple(i for _, ids in ends for i in ids)
            case "flow", name, inner:
                own = add(name, start, start, parent, after, kind="flow")
                end, last = run(inner, start, own, ())
                steps[own] = replace(steps[own], result=all(steps[i].result for i in last))
            case "map", name, limit, items:
                attributes = {"map.items": items, "map.concurrency": limit}
                own = add(name, start, start, parent, after, attributes=attributes)
                workers = [start] * limit
                for _ in range(items):
                    free = workers.index(min(workers))
                    workers[free], _ = leaf(f"{name}.item", workers[free], own)
                end = max(workers)
            case "code", name, *groups:
                own, end = add(name, start, start, parent, after), start
                for group in groups:
                    end = max([leaf(child, end, own)[0] for child in group])
        steps[own] = replace(steps[own], end_ns=round(end * MS))
        return end, (own,)

    run(("flow", "flow", plan), 0, None, ())
    steps.sort(key=lambda s: s.start_ns)
    ids = {s.id: new for new, s in enumerate(steps)}
    renumbered = (
        replace(s, id=ids[s.id], parent=ids.get(s.parent), after=tuple(map(ids.get, s.after)))
        for s in steps
    )
    return Run("0" * 16, "trace", tuple(renumbered))


def random_plan(chance, maps=True, depth=3, names=None):
    """Every leaf outside a Map has a name of its own."""
    names = names or (f"n{i}" for i in count())
    form = chance.choice([">>", ">>", "&", "&", "flow", "code", "map" if maps else "&"])
    if depth == 0 or chance.random() < 0.15:
        return next(names)
    if form == "map":
        return form, next(names), chance.randint(1, 3), chance.randint(1, 7)
    if form == "code":
        sizes = [chance.randint(1, 3) for _ in range(chance.randint(1, 3))]
        return form, next(names), *([next(names) for _ in range(size)] for size in sizes)
    parts = [random_plan(chance, maps, depth - 1, names) for _ in range(chance.randint(2, 3))]
    return (form, next(names), parts[0]) if form == "flow" else (form, *parts)


def agent_runs(seed, runs, slower=None, failing=None, web=0.3, last="answer"):
    """A noisy agent: long-tailed latency, a route, a Map, failures, and 20 rarely used tools."""
    chance = random.Random(seed)
    typical = {"plan": 200, "search": 300, "recall": 40, "answer": 500}
    rates = {"answer": 0.03, **(failing or {})}

    def milliseconds(name, _):
        factor = (slower or {}).get(name, 1)
        return round(typical.get(name, 50) * factor * busy * chance.lognormvariate(0, 0.35), 3)

    for _ in range(runs):
        busy = chance.lognormvariate(0, 0.2)  # all of a run's steps are slow together
        source = "web" if chance.random() < web else "cache"
        tools = [f"tool{i}" for i in range(20) if chance.random() < 0.03]
        read = "map", "read", 3, chance.randint(1, 8)
        plan = ">>", "plan", ("&", "search", "recall"), source, read, *tools, last
        yield simulate(plan, milliseconds, lambda name: chance.random() < rates.get(name, 0.01))


def large_map(size):
    """This and the other large runs write one key in every step."""
    limit = {"map.items": size, "map.concurrency": 8}
    items = (step(i + 2, "m.item", i // 8, i // 8 + 1, 1, writes=("k",)) for i in range(size))
    return flow(size / 8, step(1, "m", 0, size / 8, attributes=limit), *items)


def long_chain(size):
    causes = [(), *((i,) for i in range(1, size))]
    links = (step(i + 1, f"n{i}", i, i + 1, 0, causes[i], writes=("k",)) for i in range(size))
    return flow(size, *links)


def deep_nest(size):
    raised = error("no")
    levels = (step(i + 1, "n", i, 2 * size - i, i, writes=("k",), **raised) for i in range(size))
    return flow(2 * size, *levels, **raised)


def two_wide_gathers(size):
    starts = (2 * i // size for i in range(size))
    calls = (step(i, "call", at, at + 1, 1, writes=("k",)) for i, at in enumerate(starts, 2))
    return flow(2, step(1, "node", 0, 2), *calls)


LARGE_RUNS = [large_map, long_chain, deep_nest, two_wide_gathers]
