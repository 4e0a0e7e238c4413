"""GraphML, a run at a time. NetworkX's writer would hold every run in memory, many times over."""

from collections.abc import Iterable, Iterator, Mapping
from html import escape

import graphagent_trace as trace

from ._terminal import printable

KEYS = {
    "node": {
        **dict.fromkeys(["run", "trace_id", "node", "kind", "status", "result"], "string"),
        **dict.fromkeys(["service", "error"], "string"),
        **dict.fromkeys(["step", "parent", "attempt", "start_ns"], "long"),
        "duration": "double",
        "partial": "boolean",
    },
    "edge": {"kind": "string", "action": "string"},
}


def graphml(runs: Iterable["trace.Run"]) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    for owner, types in KEYS.items():
        for name, kind in types.items():
            meaning = f'attr.name="{name}" attr.type="{kind}"'
            yield f'<key id="{owner}.{name}" for="{owner}" {meaning}/>\n'
    yield '<graph edgedefault="directed">\n'
    for run in runs:
        graph, prefix = trace.to_networkx(run), _text(run.id)
        shared = {"run": run.id, "trace_id": run.trace_id, "partial": str(run.partial).lower()}
        for step, data in graph.nodes(data=True):
            values = _data("node", {**data, **shared, "step": step})
            yield f'<node id="{prefix}:{step}">{values}</node>\n'
        for source, target, data in graph.edges(data=True):
            ends = f'source="{prefix}:{source}" target="{prefix}:{target}"'
            yield f"<edge {ends}>{_data('edge', data)}</edge>\n"
    yield "</graph>\n</graphml>\n"


def _data(owner: str, values: Mapping[str, object]) -> str:
    """GraphML has no null, so what is None is left out."""
    known = (name for name in KEYS[owner] if values[name] is not None)
    return "".join(f'<data key="{owner}.{name}">{_text(values[name])}</data>' for name in known)


def _text(value: object) -> str:
    """XML cannot hold control characters, even escaped."""
    return escape(printable(value)) if isinstance(value, str) else str(value)
