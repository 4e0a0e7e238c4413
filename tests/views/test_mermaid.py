import re

import pytest

from graphagent import END, Graph
from graphagent_trace import to_mermaid
from support import node
from view_cases import agent, chain, diamond, failing_map, made_up, record, scripted, step, tower


def arrows(diagram):
    """As (source's name, line, label, target's name)."""
    names = dict(re.findall(r'(\w+)[(\[]+"([^"<·]*[^"<· ])', diagram))
    found = re.findall(r'^  (\w+) ([-=.]+>)(?:\|"(.*)"\|)? (\w+)$', diagram, re.MULTILINE)
    return [(names[a], line, label, names[b]) for a, line, label, b in found]


def labelled(diagram):
    return [(source, label, target) for source, _, label, target in arrows(diagram)]


def wearing(diagram, look):
    return re.search(rf"class (\S+) {look}\n", diagram)[1].split(",")


def test_the_critical_path_is_marked():
    diagram = to_mermaid(diamond())
    assert arrows(diagram) == [
        ("A", "==>", "", "B"),
        ("A", "-->", "", "C"),
        ("B", "==>", "", "D"),
        ("C", "-->", "", "D"),
    ]
    assert wearing(diagram, "critical") == ["s1", "s2", "s4"]


def test_each_status_has_its_colour():
    statuses = ["OK", "ERR", "TIMEOUT", "CANCELLED"]
    steps = [step(i, "n", 0, 1, status=status) for i, status in enumerate(statuses, 1)]
    diagram = to_mermaid(
        made_up(1, *steps, step(5, "n", 0, 1, result=False), step(6, "n", 0, None))
    )
    looks = ["ok", "err", "timeout", "cancelled", "warning", "unfinished"]
    assert [wearing(diagram, look) for look in looks] == [[f"s{i}"] for i in range(1, 7)]


def test_edges_are_labelled_and_children_nested():
    flaky = scripted("flaky", OSError(), False, retries=1)
    diagram = to_mermaid(record("flaky | agent", [flaky, agent()]))
    assert labelled(diagram) == [
        ("flaky", "retry", "flaky"),
        ("flaky", "failure", "agent"),
        ("decide", "search", "search"),
        ("search", "", "decide"),
        ("decide", "answer", "answer"),
        ("answer", "error", "apologise"),
    ]
    inside = re.search(r'subgraph s3\["agent.*?\n  end', diagram, re.DOTALL)[0]
    assert re.findall(r'\("(\w+)', inside) == ["decide", "search", "decide", "answer", "apologise"]


def test_an_action_that_no_edge_shows_is_in_its_box():
    decide = scripted("decide", "again", "stop")
    edges = [decide - "again" >> decide, decide - "stop" >> END]
    diagram = to_mermaid(record("g", [Graph("g", decide, edges, register=False)]))
    assert re.findall(r"→ (\w+)", diagram) == ["stop"]


@pytest.mark.parametrize("style", ["flowchart", "gantt"])
def test_only_a_large_map_is_folded(style):
    large = to_mermaid(record("embed", [failing_map()], {"items": range(1000)}), style)
    assert "1,000 items, 2 failed, 2 retried" in large
    assert "embed.item" not in large
    small = to_mermaid(record("embed", [failing_map()], {"items": range(3)}), style)
    assert small.count("embed.item") == 3


@pytest.mark.parametrize("style", ["flowchart", "gantt"])
def test_a_partial_run_says_so(style):
    assert "Partial run" in to_mermaid(record("A >> B >> C", "ABC", max_trace=2), style)
    assert "Partial run" in to_mermaid(made_up(None, partial=True), style)
    assert "Partial" not in to_mermaid(diamond(), style)


def test_a_guess_looks_like_one():
    run = made_up(2, step(1, "A", 0, 1), step(2, "B", 1, 2, after=(1,), via="inferred"))
    assert arrows(to_mermaid(run)) == [("A", "-.->", "", "B")]
    assert "inferred" in to_mermaid(run)
    assert "inferred" in to_mermaid(run, "gantt")


@pytest.mark.parametrize("style", ["flowchart", "gantt"])
def test_big_runs_are_folded_by_name(style):
    long = to_mermaid(chain("ab" * 5000), style)
    assert "10,001 steps, folded by node name" in long
    assert "×5,000" in long
    assert "×10,000" in to_mermaid(tower(10_000), style)


@pytest.mark.parametrize("style", ["flowchart", "gantt"])
def test_of_too_many_names_the_failed_ones_stay(style):
    steps = [step(i, f"n{i}{'!' * 50}", 0, 1) for i in range(1, 2000)]
    diagram = to_mermaid(made_up(1, *steps, step(2000, "culprit", 0, 1, status="ERR")), style)
    assert len(diagram) < 50_000
    assert "culprit" in diagram
    assert "of 2,000 names" in diagram


def test_many_runs_give_their_flow_graph():
    diagram = to_mermaid(record("agent", [agent()]) for _ in range(3))
    assert ("decide", "search ×3", "search") in labelled(diagram)
    assert "3 runs" in diagram


def test_a_timeline_keeps_its_proportions():
    bars = re.findall(
        r"^  (\w) .* :(\w+), s\d, (\d+), (\d+)ms", to_mermaid(diamond(), "gantt"), re.M
    )
    assert bars == [
        ("A", "active", "0", "10000"),
        ("B", "active", "10000", "30000"),
        ("C", "done", "10000", "10000"),
        ("D", "active", "40000", "10000"),
    ]


def test_an_expression_is_drawn_before_it_runs():
    assert set(labelled(to_mermaid("a ? (b <3> c)"))) == {
        ("a", "success", "b"),
        ("b", "", "c"),
        ("c", "loop", "b"),
    }
    assert "Too large" in to_mermaid(" >> ".join(f"n{i}" for i in range(2000)))


def test_a_graph_is_drawn_before_it_runs():
    first = node("first")
    diagram = to_mermaid(Graph("outer", first, [first - "next" >> agent()], register=False))
    assert re.search(r'subgraph \w+\["agent"\]', diagram)
    assert set(labelled(diagram)) == {
        ("START", "", "first"),
        ("first", "next", "agent"),
        ("START", "", "decide"),
        ("decide", "search", "search"),
        ("search", "", "decide"),
        ("decide", "answer", "answer"),
        ("answer", "", "END"),
        ("answer", "error", "apologise"),
    }


def test_bad_arguments():
    with pytest.raises(ValueError, match="'flowchart' or 'gantt'"):
        to_mermaid(diamond(), "pie")
    with pytest.raises(ValueError, match="one run"):
        to_mermaid([diamond()], "gantt")
    with pytest.raises(TypeError, match="not Node"):
        to_mermaid(node("A"))
