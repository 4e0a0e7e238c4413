"""Flow: runs expressions over a set of nodes."""

from collections.abc import Collection, Iterable

from ._checks import check_name
from ._errors import FlowError
from ._node import Node, registry, run_flow
from ._observers import Audience
from ._parser import compile_expr, point_at
from ._plain import plain_text
from ._record import Label
from ._state import State

_MOST_NAMES_LISTED = 20


class Flow:
    """Runs expressions such as ``"A >> (B & C) >> D"``. One Flow can serve many runs at once.

    Args:
        nodes: The nodes that expressions may name. By default, every registered Node.
        name: What traces call a run of this Flow.
        observers: Objects with ``on_start(state, metadata)``, ``on_entry(state, entry)`` or both.
    """

    def __init__(
        self,
        nodes: Iterable[Node] | None = None,
        *,
        name: str = "flow",
        observers: Iterable[object] = (),
    ) -> None:
        self._label = Label("flow", check_name("name", name))
        self._nodes = registry if nodes is None else by_name(nodes)
        self._audience = Audience(observers)
        self.name = name

    def __repr__(self) -> str:
        return f"<Flow {self.name!r}>"

    async def run(self, expr: str, state: State) -> bool:
        """Run an expression, and return its result. No task of the run outlives this call.

        Raises:
            FlowError: The expression is malformed or names an unknown node. Nothing has run.
        """
        compiled = compile_expr(expr)
        known = self._nodes
        try:
            nodes = {name: known[name] for name in compiled.offsets}
        except KeyError as error:
            name = error.args[0]
            problem = f"Node {plain_text(name, 80)!r} not found in registry"
            advice = _alternatives(name, known)
            raise FlowError(point_at(expr, compiled.offsets[name], problem, advice)) from None
        return await run_flow(
            state,
            self._label,
            compiled.recorded_expr,
            self._audience,
            lambda flow: compiled.plan.run(nodes, flow, state, (), None),
        )


def by_name(nodes: Iterable[object]) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for node in nodes:
        if not isinstance(node, Node):
            raise TypeError(f"expected a Node, not {type(node).__name__}")
        if named.setdefault(node.name, node) is not node:
            raise FlowError(f"Two nodes are named {node.name!r}")
    return named


def _alternatives(name: str, names: Collection[str]) -> str:
    from difflib import get_close_matches  # only a mistake pays for this import

    available = sorted(names)
    listed = ", ".join(map(repr, available[:_MOST_NAMES_LISTED])) or "none"
    if len(available) > _MOST_NAMES_LISTED:
        listed += f" and {len(available) - _MOST_NAMES_LISTED} more"
    nearest = "".join(f"Did you mean {n!r}? " for n in get_close_matches(name[:200], available, 1))
    return f"{nearest}Available nodes: {listed}"
