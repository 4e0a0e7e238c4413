"""Durations, tokens and cost as OpenTelemetry metrics, with a bounded number of series."""

from threading import Lock
from weakref import WeakKeyDictionary

from opentelemetry.metrics import Meter, MeterProvider, get_meter, get_meter_provider

from graphagent import State
from graphagent_trace import Run
from graphagent_trace._schema import SCOPE, annotated_usage, has_conventional_usage, step_of

from .._delivery.records import Entry, Metadata
from .._delivery.shared_target import shared_target
from .labels import Labels
from .spending import RunUsage, Spending

BUCKET_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)

# A meter observes only the first counter of a name, so all its observers must share one.
_spending: WeakKeyDictionary[Meter, Spending] = WeakKeyDictionary()
_spending_lock = Lock()
# Until the global provider is set, each of its meters is another stand-in for the same one.
_first_stand_in: list[Meter] = []


def _spending_of(meter: Meter, is_global: bool) -> Spending:
    with _spending_lock:
        if is_global and _first_stand_in:
            meter = _first_stand_in[0]
        elif is_global and type(meter).__name__ == "_ProxyMeter":
            _first_stand_in.append(meter)
        if meter not in _spending:
            _spending[meter] = Spending(meter, Labels())
        return _spending[meter]


class Metrics:
    """An observer that feeds metrics of durations, tokens and cost, named ``graphagent.*``.

    Durations are recorded as steps end. Tokens are counted and priced when metrics are collected,
    in the collector's thread.

    Args:
        meter_provider: By default, the global one.
    """

    def __init__(self, meter_provider: MeterProvider | None = None) -> None:
        meter = get_meter(SCOPE, meter_provider=meter_provider)
        self._run_seconds, self._step_seconds = (
            meter.create_histogram(
                name, "s", text, explicit_bucket_boundaries_advisory=BUCKET_SECONDS
            )
            for name, text in (
                ("graphagent.run.duration", "How long runs took"),
                ("graphagent.step.duration", "How long the steps inside runs took"),
            )
        )
        self._spending = _spending_of(meter, meter_provider in (None, get_meter_provider()))
        self._labels = self._spending.labels
        self._shared = shared_target(self._spending)
        self._runs: dict[str, _WatchedRun] = {}

    def on_start(self, state: State, metadata: Metadata) -> None:
        if not self._shared.takes_first(self, metadata):
            return
        run = self._runs.get(metadata["run"])
        if run is None:  # a root, or else a nested flow that has this observer to itself
            flow = self._labels.flow(metadata["node"])
            run = self._runs[metadata["run"]] = _WatchedRun(flow, metadata["parent"])
        run.open_steps += 1

    def on_entry(self, state: State, entry: Entry) -> None:
        metadata = entry[2]
        if metadata["kind"] == "log" or (run := self._runs.get(metadata["run"])) is None:
            return
        if self._shared.recorders.get(key := (metadata["run"], metadata["id"])) is not self:
            return
        del self._shared.recorders[key]
        if metadata["parent"] == run.outer_step:
            labels = {"flow": run.flow, "status": metadata["status"]}
            failed = Run("", "", (step_of(metadata),)).failed
            self._run_seconds.record(metadata["duration"], labels | {"failed": str(failed).lower()})
        else:
            node = self._labels.node(run.flow, metadata["node"])
            labels = {"flow": run.flow, "node": node, "status": metadata["status"]}
            self._step_seconds.record(metadata["duration"], labels)
        self._note_usage(run, metadata)
        run.open_steps -= 1
        if not run.open_steps:
            del self._runs[metadata["run"]]
            if run.usage is not None:
                self._spending.add(run.usage, None)

    def _note_usage(self, run: "_WatchedRun", metadata: Metadata) -> None:
        """Keep the steps that report usage, and those around them, which may report it again."""
        attributes = metadata.get("attributes")
        reports = attributes and (has_conventional_usage(attributes) or annotated_usage(attributes))
        if reports or metadata["id"] in run.around_usage:
            run.around_usage.discard(metadata["id"])
            run.around_usage.add(metadata["parent"])
            run.usage = run.usage or RunUsage(run.flow)
            self._spending.add(run.usage, step_of(metadata))


class _WatchedRun:
    """``outer_step`` is the parent of the outermost step that was seen: None for a root."""

    def __init__(self, flow: str, outer_step: int | None) -> None:
        self.flow = flow
        self.outer_step = outer_step
        self.open_steps = 0
        self.around_usage: set[int | None] = set()
        self.usage: RunUsage | None = None
