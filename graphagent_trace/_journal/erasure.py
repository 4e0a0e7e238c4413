"""What a store is asked to erase. It holds ids alone, so it can be kept until the work is done."""

import msgspec

from .._schema.ids import otel_ids_meant_by
from .scores import Score


class Erasure(msgspec.Struct, frozen=True):
    """Some runs, with their content and their scores. Traces go by their OpenTelemetry ids.

    Attributes:
        runs: By trace, the ids of the runs to erase. A run with two trace ids is under both.
        kept: For those of the traces that have other runs too, the ids of those.
    """

    runs: dict[str, list[str]]
    kept: dict[str, list[str]] = {}

    @property
    def run_ids(self) -> set[str]:
        return {run_id for ids in self.runs.values() for run_id in ids}

    def takes(self, score: Score) -> bool:
        """Whether it was given to one of the traces, and belongs to no run that is kept."""
        traces = [trace for trace in otel_ids_meant_by(score.trace_id) if trace in self.runs]
        kept = (run_id for trace in traces for run_id in self.kept.get(trace, ()))
        return bool(traces) and not any(run_id.startswith(score.run or "") for run_id in kept)
