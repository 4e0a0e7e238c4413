import asyncio

import networkx as nx
import pytest

from graphagent import Flow, State
from graphagent_trace import flow_graph, to_networkx
from support import node
from view_cases import agent, chain, diamond, made_up, record, scripted, step, tower


def named_edges(graph, *keys):
    names = dict(graph.nodes(data="node"))
    return [(names[a], names[b], *map(data.get, keys)) for a, b, data in graph.edges(data=True)]


def test_a_diamond_has_exactly_its_four_edges():
    graph = to_networkx(record("A >> (B & C) >> D", "ABCD"))
    assert sorted(named_edges(graph)) == [("A", "B"), ("A", "C"), ("B", "D"), ("C", "D")]
    assert len(graph) == 4


def test_edges_have_their_kind_and_action():
    flaky = scripted("flaky", OSError(), False, retries=1)
    graph = to_networkx(record("flaky | agent", [flaky, agent()]))
    assert nx.is_directed_acyclic_graph(graph)
    assert named_edges(graph, "kind", "action") == [
        ("flaky", "flaky", "retry", None),
        ("flaky", "agent", "failure", None),
        ("agent", "decide", "call", None),
        ("decide", "search", "route", "search"),
        ("search", "decide", "route", None),
        ("decide", "answer", "route", "answer"),
        ("answer", "apologise", "route", "error"),
    ]
    assert len({tuple(data) for _, data in graph.nodes(data=True)}) == 1
    assert (graph.nodes[1]["status"], graph.nodes[1]["error"]) == ("ERR", "OSError")


def test_a_root_that_is_no_flow_is_a_vertex():
    state = State()
    with state.step("outer"), state.step("inner"):
        pass
    assert named_edges(to_networkx(state), "kind") == [("outer", "inner", "call")]


def test_a_partial_run_gains_no_step():
    graph = to_networkx(record("A >> B >> C >> D", "ABCD", max_trace=3))
    assert named_edges(graph) == [("C", "D")]
    assert len(graph) == 2
    assert graph.graph["partial"]


def test_a_state_means_its_latest_run_or_all_of_them():
    state, flow = State(), Flow([node("A"), node("B")])
    for expr in ("A >> B", "A >> B", "B"):
        asyncio.run(flow.run(expr, state))
    assert dict(to_networkx(state).nodes(data="node")) == {1: "B"}
    graph = flow_graph(state)
    assert dict(graph.nodes(data="count")) == {"A": 2, "B": 3}
    assert list(graph.edges(data="count")) == [("A", "B", 2)]


def test_the_flow_graph_sums_up_failures_and_latency():
    bad = made_up(None, step(1, "A", 0, 40, status="TIMEOUT"), step(2, "E", 40, None), partial=True)
    graph = flow_graph(iter([diamond(), diamond(), bad]))
    assert graph.nodes["A"] == pytest.approx(
        {
            "count": 3,
            "failures": 1,
            "failure_rate": 1 / 3,
            "mean": 0.02,
            "p50": 0.01,
            "p95": 0.037,
            "max": 0.04,
        }
    )
    assert graph.nodes["E"]["p50"] is None
    assert graph.graph == {"runs": 3, "partial": True}


def test_the_flow_graph_breaks_an_edge_down():
    graph = flow_graph([record("agent", [agent()]) for _ in range(2)])
    expected = {"count": 2, "kinds": {"route": 2}, "actions": {"search": 2}}
    assert graph.edges["decide", "search"] == expected


def test_long_and_deep_runs():
    assert to_networkx(chain("ab" * 5000)).number_of_edges() == 9999
    assert flow_graph(tower(10_000)).edges["recurse", "recurse"]["count"] == 9999


def test_a_path_is_not_runs():
    with pytest.raises(TypeError, match="load"):
        flow_graph(".graphagent")
