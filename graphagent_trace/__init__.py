"""Runs and their views: graphs, diagrams, spans, answers and training data."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._analysis.critical_path import Segment as Segment
    from ._analysis.critical_path import critical_path as critical_path
    from ._analysis.diff import Change as Change
    from ._analysis.diff import Diff as Diff
    from ._analysis.diff import diff as diff
    from ._analysis.failures import failure_origin as failure_origin
    from ._analysis.races import Race as Race
    from ._analysis.races import races as races
    from ._analysis.slack import slack as slack
    from ._analysis.stats import Stats as Stats
    from ._analysis.stats import stats as stats
    from ._analysis.what_if import WhatIf as WhatIf
    from ._analysis.what_if import what_if as what_if
    from ._assembly import runs_of as runs_of
    from ._formats.ids import otel_trace_id as otel_trace_id
    from ._formats.ids import traceparent as traceparent
    from ._formats.jaeger_json import to_jaeger_json as to_jaeger_json
    from ._formats.load import load as load
    from ._formats.otlp_json import to_otlp_json as to_otlp_json
    from ._formats.spans import to_spans as to_spans
    from ._learning.anomalies import AnomalyModel as AnomalyModel
    from ._learning.outcome import OutcomeModel as OutcomeModel
    from ._learning.prefix import prefix as prefix
    from ._learning.pyg import to_pyg as to_pyg
    from ._learning.pyg import to_temporal as to_temporal
    from ._pocketflow import trace_pocketflow as trace_pocketflow
    from ._run import Log as Log
    from ._run import Run as Run
    from ._run import Step as Step
    from ._views.edge_list import to_edge_list as to_edge_list
    from ._views.graphs import flow_graph as flow_graph
    from ._views.graphs import to_networkx as to_networkx
    from ._views.mermaid import to_mermaid as to_mermaid

# A name's module is imported on first use, so that nobody waits for a library they don't use.
_HOMES = {
    "Segment": "._analysis.critical_path",
    "critical_path": "._analysis.critical_path",
    "Change": "._analysis.diff",
    "Diff": "._analysis.diff",
    "diff": "._analysis.diff",
    "failure_origin": "._analysis.failures",
    "Race": "._analysis.races",
    "races": "._analysis.races",
    "slack": "._analysis.slack",
    "Stats": "._analysis.stats",
    "stats": "._analysis.stats",
    "WhatIf": "._analysis.what_if",
    "what_if": "._analysis.what_if",
    "runs_of": "._assembly",
    "otel_trace_id": "._formats.ids",
    "traceparent": "._formats.ids",
    "to_jaeger_json": "._formats.jaeger_json",
    "load": "._formats.load",
    "to_otlp_json": "._formats.otlp_json",
    "to_spans": "._formats.spans",
    "AnomalyModel": "._learning.anomalies",
    "OutcomeModel": "._learning.outcome",
    "prefix": "._learning.prefix",
    "to_pyg": "._learning.pyg",
    "to_temporal": "._learning.pyg",
    "trace_pocketflow": "._pocketflow",
    "Log": "._run",
    "Run": "._run",
    "Step": "._run",
    "to_edge_list": "._views.edge_list",
    "flow_graph": "._views.graphs",
    "to_networkx": "._views.graphs",
    "to_mermaid": "._views.mermaid",
}
__all__ = sorted(_HOMES)

if not TYPE_CHECKING:  # or type checkers would accept every misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return __all__
