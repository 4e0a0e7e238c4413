"""Runs and names that the tests of the views and of their commands share."""

import asyncio

from graphagent import END, Flow, Graph, Map, Node, State
from graphagent_exporters import Journal
from graphagent_trace import Run, Step, runs_of
from support import node

MS = 10**6
EPOCH_NS = 1_700_000_000 * 10**9

AWKWARD_NAMES = [
    *["end", "click", "section", "title", "gantt", "graph", "subgraph", "class", "style", "call"],
    *["section one", "title x", "click here", "call me", "href x", "Excludes weekends", "topAxis"],
    *["dateFormat x", "weekday monday", "weekend friday", "accTitle: x", "accDescr", "done"],
    *["direction TB", "go direction LR", "todayMarker off", "gantt_x", "call_llm", "after s1"],
    *["a:b", "a;b", "a,b", "a#b", "#35;", "&amp;", "%%{init: {}}%%", "%% x", "a|b", "a-->b"],
    *["<b>x</b>", "<img src=x onerror=alert(1)>", "a<br>b", '"', "'", "\\", "\\n", "[x](y)"],
    *["`x`", "**x**", "_x_", "a _x_ b", "__init__", "$$x$$", "1. x", "- x", "# x", "---", "> x"],
    *["www.example.com", "a@example.com", "fa:fa-car", "style a:#b;", "2024-01-01", "42"],
    *["検索", "поиск", "🙂", "ﬂ°°35¶ß", "snake_case.item", "two words", "x", "o"],
]


def record(expr, nodes, data=None, *, journal=None, name="flow", **state_options):
    """Really run an expression. `nodes` may hold names, for nodes that give True."""
    state = State(data, **{"max_trace": 10**6, **state_options})
    nodes = [node(each) if isinstance(each, str) else each for each in nodes]
    if journal is None:
        asyncio.run(Flow(nodes, name=name).run(expr, state))
    else:
        with Journal(journal) as observer:
            asyncio.run(Flow(nodes, name=name, observers=[observer]).run(expr, state))
    return runs_of(state)[-1]


def scripted(name, *values, **options):
    """A node that returns, or raises, each value in turn."""
    remaining = iter(values)

    async def fn(state):
        value = next(remaining)
        if isinstance(value, Exception):
            raise value
        return value

    return Node(name, fn, register=False, **options)


def agent():
    """decide -search-> search --> decide -answer-> answer -error-> apologise"""
    decide, search = scripted("decide", "search", "answer"), node("search")
    answer, apologise = node("answer", False), node("apologise")
    edges = [
        decide - "search" >> search >> decide,
        decide - "answer" >> answer >> END,
        answer - "error" >> apologise,
    ]
    return Graph("agent", decide, edges, register=False)


def failing_map():
    """A Map over `items`, of which 7 and 27 fail twice."""

    async def embed(state, item):
        if item in (7, 27):
            raise KeyError(item)

    return Map("embed", embed, over="items", retries=1, register=False)


def step(step_id, name, start_ms, end_ms, parent=0, after=(), **fields):
    """A step with chosen times. One with no end is unfinished."""
    defaults = {
        "kind": "flow" if parent is None else "node",
        "status": "UNFINISHED" if end_ms is None else "OK",
        "result": None if end_ms is None else fields.get("status", "OK") == "OK",
        "start_ns": EPOCH_NS + round(start_ms * MS),
        "end_ns": None if end_ms is None else EPOCH_NS + round(end_ms * MS),
        "via": "next" if after else None,
    }
    return Step(id=step_id, node=name, parent=parent, after=after, **{**defaults, **fields})


def made_up(end_ms, *steps, **fields):
    return Run("0123456789abcdef", "trace", (step(0, "flow", 0, end_ms, None), *steps), **fields)


def diamond():
    """A >> (B & C) >> D, in which C ends 20 ms before B."""
    return made_up(
        50,
        step(1, "A", 0, 10),
        step(2, "B", 10, 40, after=(1,)),
        step(3, "C", 10, 20, after=(1,)),
        step(4, "D", 40, 50, after=(2, 3)),
    )


def chain(names):
    links = [
        step(i, name, i - 1, i, after=(i - 1,) if i > 1 else ()) for i, name in enumerate(names, 1)
    ]
    return made_up(len(links), *links)


def tower(depth):
    floors = [step(i, "recurse", i, 2 * depth - i + 1, i - 1) for i in range(1, depth + 1)]
    return made_up(2 * depth + 1, *floors)
