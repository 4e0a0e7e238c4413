"""A run without its steps or content: what lists, filters and groups work from."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from .._model.run import Run
from .._schema.ids import LIVE_TRACE_ID, otel_ids_of
from .failures import ErrorOrigin, error_origins
from .usage.spend import Calls, Spend, calls_of, spend_of


class RunSummary(Struct, gc=False, array_like=True):
    """One run.

    Attributes:
        status: The root's, or ``"False"`` if it ran well and gave that.
        nodes: The names of its steps, each once.
        causes: One for each step in which an error began.
        caller: As `Run.caller`.
        live_trace_id: The id that the application's own provider gave its trace.
    """

    run: str
    trace_id: str
    name: str
    status: str
    failed: bool
    partial: bool
    start_ns: int
    duration: float | None
    steps: int
    tags: Mapping[str, Any]
    scores: Mapping[str, bool | int | float | str]
    nodes: list[str]
    services: list[str]
    causes: list[ErrorOrigin]
    calls: list[Calls]
    caller: Mapping[str, Any] | None
    live_trace_id: str | None

    @property
    def spend(self) -> Spend:
        return spend_of(self.calls)

    @property
    def otel_ids(self) -> tuple[str, ...]:
        return otel_ids_of(self.trace_id, {LIVE_TRACE_ID: self.live_trace_id})


def summary_of(run: Run) -> RunSummary:
    root = run.root
    return RunSummary(
        run.id,
        run.trace_id,
        root.node,
        "False" if root.status == "OK" and root.result is False else root.status,
        run.failed,
        run.partial,
        root.start_ns,
        root.duration,
        len(run.steps),
        run.tags,
        run.scores,
        sorted({step.node for step in run.steps}),
        sorted({step.service for step in run.steps if step.service}),
        error_origins(run),
        calls_of(run),
        run.caller,
        live if isinstance(live := root.attributes.get(LIVE_TRACE_ID), str) else None,
    )
