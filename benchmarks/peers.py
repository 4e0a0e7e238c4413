"""Builds a workload on any engine, with or without tracing, checks it, and times it.

work = build("langgraph", "chain", 10)
await work.run()        # one whole run, which executes work.nodes nodes
"""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from workloads import PEERS, Body, Run, burr, names_of, noop

PEER_SHAPES = {"map": "fanout", "graph": "loop"}


@dataclass(frozen=True)
class Workload:
    run: Run
    nodes: int
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Enter this around calls to ``run``; it switches on process-wide tracing."""


def node_count(shape: str, size: int) -> int:
    return {"chain": size, "fanout": size + 2, "loop": 2 * size}[PEER_SHAPES.get(shape, shape)]


# Tracing.


def null_provider() -> tuple[Any, Any]:
    """An SDK provider with a default BatchSpanProcessor, and its exporter, which
    counts spans in ``.count`` and discards them without encoding."""
    from opentelemetry.sdk.trace import TracerProvider, export

    class NullExporter(export.SpanExporter):
        count = 0

        def export(self, spans):
            self.count += len(spans)
            return export.SpanExportResult.SUCCESS

    provider, exporter = TracerProvider(), NullExporter()
    provider.add_span_processor(export.BatchSpanProcessor(exporter))
    return provider, exporter


def spanned(tracer: Any, body: Body = noop) -> Body:
    """Wrap each node's body in one SDK span with five attributes."""

    def make(name: str) -> Run:
        work = body(name)

        async def traced() -> Any:
            attributes = {"node": name, "flow": "bench", "attempt": 1, "after": "n0"}
            with tracer.start_as_current_span(name, attributes=attributes) as span:
                result = await work()
                span.set_attribute("status", "OK")
                return result

        return traced

    return make


def rooted(tracer: Any, run: Run) -> Run:
    """Put one root span around a run, so that its nodes share a trace."""

    async def traced() -> Any:
        with tracer.start_as_current_span("run"):
            return await run()

    return traced


@contextmanager
def openinference(provider: Any) -> Iterator[None]:
    from openinference.instrumentation.langchain import LangChainInstrumentor

    instrumentor = LangChainInstrumentor()
    instrumentor.instrument(tracer_provider=provider)
    try:
        yield
    finally:
        instrumentor.uninstrument()


def build(
    peer: str,
    shape: str,
    size: int,
    *,
    tracing: str | None = None,
    provider: Any = None,
    body: Body = noop,
) -> Workload:
    """``tracing`` is None, "sdk" (a span per node and a root span, any peer) or
    "native" (OpenInference for LangGraph, OpenTelemetryBridge for Burr)."""
    make, nodes = PEERS[peer], node_count(shape, size)
    if peer != "graphagent":
        shape = PEER_SHAPES.get(shape, shape)
    if tracing is None:
        return Workload(make(shape, size, body), nodes)
    tracer = provider.get_tracer("bench")
    if tracing == "sdk":
        return Workload(rooted(tracer, make(shape, size, spanned(tracer, body))), nodes)
    if (tracing, peer) == ("native", "langgraph"):
        return Workload(make(shape, size, body), nodes, lambda: openinference(provider))
    if (tracing, peer) == ("native", "burr"):
        from burr.integrations.opentelemetry import OpenTelemetryBridge

        hooks = (OpenTelemetryBridge(tracer=tracer),)
        return Workload(burr(shape, size, body, hooks), nodes)
    raise ValueError(f"no {tracing!r} tracing for {peer}")


# Measuring.


async def check(peer: str, shape: str, size: int, **options: Any) -> None:
    """Raise unless one run executes exactly the nodes the shape promises, in order."""
    seen: list[str] = []

    def record(name: str) -> Run:
        async def body() -> None:
            seen.append(name)

        return body

    work = build(peer, shape, size, body=record, **options)
    with work.scope():
        await work.run()
    if shape in ("fanout", "map"):
        seen[1:-1] = sorted(seen[1:-1])
        expected = ["source", *sorted(names_of(size)), "join"]
    else:
        expected = names_of(size) if shape == "chain" else ["a", "b"] * size
    if seen != expected:
        raise AssertionError(f"{peer} {shape} {size} ran {seen}")


async def measure(
    workloads: Mapping[str, Workload],
    *,
    rounds: int = 11,
    seconds: float = 0.05,
    flush: Callable[[], Any] = lambda: None,
) -> dict[str, tuple[float, float]]:
    """(min, median) process-CPU microseconds per node, contenders interleaved.

    The collector stays on. Objects that exist beforehand are frozen, so that no
    contender pays to scan another's imports. ``flush`` is inside the timing.
    """

    async def sample(work: Workload, runs: int) -> float:
        with work.scope():
            gc.collect()
            start = time.process_time()
            for _ in range(runs):
                await work.run()
            flush()
            return (time.process_time() - start) / runs

    for work in workloads.values():
        await sample(work, 1)
    gc.collect()
    gc.freeze()
    try:
        runs = {}
        for name, work in workloads.items():
            guess = max(1, int(seconds / 5 / await sample(work, 1)))
            runs[name] = max(1, int(seconds / await sample(work, guess)))
        samples: dict[str, list[float]] = {name: [] for name in workloads}
        for _ in range(rounds):
            for name, work in workloads.items():
                samples[name].append(await sample(work, runs[name]) / work.nodes * 1e6)
    finally:
        gc.unfreeze()
    return {name: (min(s), statistics.median(s)) for name, s in samples.items()}
