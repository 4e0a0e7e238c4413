"""Where runs go: a journal, OpenTelemetry, live readers, datasets and a report."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._dataset.read import TraceDataset as TraceDataset
    from ._dataset.write import write_dataset as write_dataset
    from ._journal import Journal as Journal
    from ._live_events import LiveEvents as LiveEvents
    from ._live_spans import LiveSpans as LiveSpans
    from ._otlp import OtlpExporter as OtlpExporter
    from ._report.write import write_report as write_report
    from ._sampling import TailSampler as TailSampler

# A name's module is imported on first use, so that nobody waits for a library they don't use.
_HOMES = {
    "TraceDataset": "._dataset.read",
    "write_dataset": "._dataset.write",
    "Journal": "._journal",
    "LiveEvents": "._live_events",
    "LiveSpans": "._live_spans",
    "OtlpExporter": "._otlp",
    "write_report": "._report.write",
    "TailSampler": "._sampling",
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
