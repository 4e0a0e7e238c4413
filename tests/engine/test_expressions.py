"""The expression language, checked against a model that shares no code with the engine."""

import asyncio
import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphagent import CycleError, Flow, FlowError, Node, Outline, State
from recording import edges, events, scripted, steps
from support import node

RANKS = {">>": 1, "?": 2, "|": 2, "&": 3, "<1>": 4, "<2>": 4, "<3>": 4}


def trees(leaves, operators=tuple(RANKS), max_leaves=9):
    def join(inner):
        return st.tuples(inner, st.sampled_from(operators), inner)

    return st.recursive(leaves, join, max_leaves=max_leaves)


def named(tree, numbers):
    if isinstance(tree, tuple):
        return named(tree[0], numbers), tree[1], named(tree[2], numbers)
    return f"n{next(numbers)}"


def write(tree, least_rank=0):
    """With only the parentheses that precedence and left association need."""
    if isinstance(tree, str):
        return tree
    left, operator, right = tree
    text = f"{write(left, RANKS[operator])} {operator} {write(right, RANKS[operator] + 1)}"
    return f"({text})" if RANKS[operator] < least_rank else text


class Model:
    """A step is (name, how many times that name ran before)."""

    def __init__(self, scripts):
        self.scripts = scripts
        self.runs = Counter()
        self.causes = {}

    def run(self, tree, after=frozenset(), via=None):
        if isinstance(tree, str):
            this = tree, self.runs[tree]
            self.runs[tree] += 1
            self.causes[this] = after, via
            script = self.scripts[int(tree[1:])]
            return script[min(this[1], len(script) - 1)] is True, frozenset([this])
        left, operator, right = tree
        first, ends = self.run(left, after, via)
        if operator == "&":
            second, more = self.run(right, after, via)
            return first and second, ends | more
        if operator == "?":
            return self.run(right, ends, "success") if first else (first, ends)
        if operator == "|":
            return (first, ends) if first else self.run(right, ends, "failure")
        result, ends = self.run(right, ends, "next")
        for _ in range(0 if operator == ">>" else int(operator[1]) - 1):
            if not result:
                result, ends = self.run(right, self.run(left, ends, "loop")[1], "next")
        return result, ends


SCRIPT = st.lists(st.sampled_from([True, False, ValueError]), min_size=1, max_size=3)


@settings(max_examples=400)
@given(trees(st.none()), st.lists(SCRIPT, min_size=9, max_size=9), st.randoms())
def test_results_and_edges_match_the_model(shape, scripts, random):
    def make(name, script):
        values = [value() if value is ValueError else value for value in script]
        inner = scripted(name, *values).fn

        async def fn(state):
            for _ in range(random.randrange(3)):
                await asyncio.sleep(0)
            return await inner(state)

        return Node(name, fn, register=False)

    tree, model, state = named(shape, itertools.count()), Model(scripts), State(max_trace=10**6)
    flow = Flow(make(f"n{number}", script) for number, script in enumerate(scripts))
    assert asyncio.run(flow.run(write(tree), state)) is model.run(tree)[0]

    seen, names, causes = Counter(), {}, {}
    for m in sorted(steps(state), key=lambda m: m["id"])[1:]:
        names[m["id"]] = m["node"], seen[m["node"]]
        seen[m["node"]] += 1
        causes[names[m["id"]]] = frozenset(names[i] for i in m["after"]), m["via"]
    assert causes == model.causes
    outline = Outline(write(tree))
    drawn = {(outline.nodes[a], via, outline.nodes[b]) for a, b, via in outline.edges}
    assert set(edges(state)) <= drawn


def worlds(tree, ran, place, certain):
    """Every (result, names run) that may follow; `certain` gets what always precedes each leaf."""
    if isinstance(tree, str):
        certain[place] = certain.get(place, True) and tree in ran
        return {(True, ran | {tree}), (False, ran | {tree})}
    left, operator, right = tree
    found = set()
    for first, so_far in worlds(left, ran, place + "l", certain):
        if operator == "&":
            beside = worlds(right, ran, place + "r", certain)
            found |= {(first and second, so_far | more) for second, more in beside}
        elif operator == ("|" if first else "?"):
            found.add((first, so_far))
        else:
            found |= worlds(right, so_far, place + "r", certain)
    return found


@settings(max_examples=600)
@given(trees(st.sampled_from("abcd"), (">>", "?", "|", "&", "<1>"), max_leaves=6))
def test_a_cycle_is_exactly_a_name_that_has_certainly_run(tree):
    certain = {}
    worlds(tree, frozenset(), "", certain)
    try:
        Outline(write(tree))
        refused = False
    except CycleError:
        refused = True
    assert refused == any(certain.values())


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (" ", "cannot be empty"),
        ("a >> ()", "cannot be empty at column 7"),
        ("a >> (b", "Unmatched opening parenthesis at column 6"),
        ("a >> b)", "Unmatched closing parenthesis at column 7"),
        ("a <0> b", "Loop count must be > 0"),
        ("a <-2> b", "Loop count must be > 0"),
        (f"a <{'9' * 5000}> b", "at most 18 digits"),
        ("a <x> b", "Unexpected '<' at column 3"),
        ("a > b", "Unexpected '>' at column 3"),
        ("a b", "Expected an operator before 'b' at column 3"),
        ("a (b)", "Expected an operator before '\\('"),
        ("a >>", "Expected a node name after '>>' at column 3"),
        ("a && b", "Expected a node name before '&' at column 4"),
        ("a >> serch", "Node 'serch' not found in registry at column 6. Did you mean 'search'"),
        ("a >> x", "Available nodes: 'a', 'b', 'search'"),
        ("a >> b >> a", "Cycle detected: 'a' has already run at column 11"),
        ("a ? a", "Cycle detected"),
        ("(a & b) >> a", "Cycle detected"),
        ("a <2> a", "Cycle detected"),
        ("(" * 101 + "a" + ")" * 101, "limit of 100 levels"),
        ("é" * 600_000, "limit of 1 MB"),
    ],
    ids=lambda value: value[:30],
)
async def test_a_bad_expression_fails_before_anything_runs(expr, message):
    state = State()
    with pytest.raises(FlowError, match=message) as caught:
        await Flow([node("a"), node("b"), node("search")]).run(expr, state)
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, RuntimeError) == ("Cycle" in message)
    assert not state.trace


async def test_bad_arguments():
    with pytest.raises(TypeError, match="expr must be str"):
        await Flow([]).run(["a"], State())
    with pytest.raises(TypeError, match="state must be a State, not dict"):
        await Flow([node("a")]).run("a", {})
    with pytest.raises(FlowError, match="Two nodes are named 'a'"):
        Flow([node("a"), node("a")])
    with pytest.raises(TypeError, match="expected a Node"):
        Flow("a")


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*"ab()<>?|& \n-0²\ud800", ">>", "<2>"])).map("".join) | st.text())
def test_any_text_runs_or_gets_our_own_error(expr):
    state = State()
    try:
        asyncio.run(Flow([node("a"), node("b", False)]).run(expr, state))
    except FlowError as error:
        str(error).encode()
        assert not state.trace
    else:
        assert events(state)[-1] == "flow:OK"


@pytest.mark.parametrize("expr", ["(a ? b) >> b", "a & a", "検索>>étape-2.x&🙂"])
async def test_these_are_fine(expr):
    assert await Flow(map(node, ["a", "b", "検索", "étape-2.x", "🙂"])).run(expr, State())


@pytest.mark.parametrize("operator", [">>", "?", "&", "<1>"])
async def test_ten_thousand_nodes_in_a_row(operator):
    names = [f"n{number}" for number in range(10_000)]
    state = State(max_trace=20_000)
    assert await Flow(map(node, names)).run(operator.join(names), state)
    assert events(state)[:-1] == [f"{name}:OK" for name in names]
    assert len(edges(state)) == (0 if operator == "&" else 9_999)


async def test_the_deepest_nesting_runs():
    expr, names = "z", ["z"]
    for level in range(100):
        names += [f"{letter}{level}" for letter in "abc"]
        expr = f"a{level} >> b{level} ? c{level} <1> ({expr})"
    assert await Flow(map(node, names)).run(expr, State())
    assert len(Outline(expr).nodes) == 301


async def test_the_latest_registered_node_wins_when_run_is_called():
    async def replace(state):
        Node("registered", node("x", False).fn)

    flow = Flow()
    Node("registered", node("x").fn)
    Node("replace", replace)
    assert await flow.run("replace >> registered", State()) is True
    assert await flow.run("replace >> registered", State()) is False
    with pytest.raises(FlowError, match="not found"):
        await Flow([node("a")]).run("registered", State())
