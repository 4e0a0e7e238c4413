from math import log1p

import numpy as np
import pytest

from graphagent_trace import to_edge_list, to_networkx
from view_cases import agent, diamond, made_up, record, step, tower


def column(edges, name):
    return edges.x[:, edges.x_columns.index(name)].tolist()


def test_it_is_the_networkx_graph():
    run = record("A >> (agent & B) >> C", [agent(), *"ABC"])
    edges, graph = to_edge_list(run), to_networkx(run)
    assert edges.step_ids.tolist() == list(graph)
    assert edges.nodes == [name for _, name in graph.nodes(data="node")]
    kinds = [edges.edge_columns[i] for i in edges.edge_attr[:, :-1].argmax(axis=1)]
    found = zip(*edges.step_ids[edges.edge_index].tolist(), kinds, strict=True)
    assert set(found) == {(a, b, f"kind_{kind}") for a, b, kind in graph.edges(data="kind")}


def test_features_have_the_right_values():
    edges = to_edge_list(diamond())
    assert column(edges, "log_duration_us") == pytest.approx(np.log1p([1e4, 3e4, 1e4, 1e4]))
    assert column(edges, "critical_share") == pytest.approx([0.2, 0.6, 0, 0.2])
    assert column(edges, "log_causes") == pytest.approx(np.log1p([0, 1, 1, 2]))
    assert edges.edge_attr[:, -1].tolist() == pytest.approx([0, 0, 0, log1p(2e4)])


@pytest.mark.parametrize("features", ["all", "structure"])
@pytest.mark.parametrize("count", [0, 1])
def test_a_run_with_no_edges_has_the_usual_shapes(features, count):
    usual = to_edge_list(diamond(), features)
    edges = to_edge_list(made_up(None, *[step(1, "A", 0, None)][:count]), features)
    assert (edges.x_columns, edges.edge_columns) == (usual.x_columns, usual.edge_columns)
    assert edges.x.shape == (count, len(usual.x_columns))
    assert edges.edge_attr.shape == (0, len(usual.edge_columns))
    assert edges.edge_index.shape == (2, 0)
    assert edges.x.dtype == edges.edge_attr.dtype == np.float32
    assert edges.edge_index.dtype == edges.step_ids.dtype == edges.start_ns.dtype == np.int64


@pytest.mark.parametrize("odd", [float("nan"), float("inf"), -5, 10**400, "many", None, True])
def test_odd_usage_counts_as_none(odd):
    usage = {"input_tokens": odd, "output_tokens": 9}
    edges = to_edge_list(made_up(1, step(1, "A", 0, 1, attributes=usage)))
    assert column(edges, "log_input_tokens") == [0]
    assert column(edges, "log_output_tokens") == pytest.approx([log1p(9)])


def test_structure_is_what_was_known_at_each_start():
    early = made_up(None, step(1, "A", 0, 1), step(2, "B", 1, None, after=(1,)), partial=True)
    late = made_up(
        900,
        step(1, "A", 0, 300, status="ERR", attributes={"cost_usd": 2}),
        step(2, "B", 400, 800, after=(1,), status="TIMEOUT"),
        step(3, "inner", 500, 600, parent=2),
        step(4, "C", 800, 900, after=(1, 2)),
    )
    before, after = to_edge_list(early, "structure"), to_edge_list(late, "structure")
    assert np.array_equal(before.x, after.x[:2])
    assert np.array_equal(before.edge_attr, after.edge_attr[:1])
    assert not np.array_equal(to_edge_list(early).x, to_edge_list(late).x[:2])


def test_a_deep_run():
    assert column(to_edge_list(tower(10_000)), "log_depth")[-1] == pytest.approx(log1p(10_000))


def test_unknown_features_are_refused():
    with pytest.raises(ValueError, match="'all' or 'structure', not 'shape'"):
        to_edge_list(diamond(), "shape")
