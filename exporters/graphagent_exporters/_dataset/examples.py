"""An example: what a model may see of a run, and apart from that, how the run turned out."""

from dataclasses import dataclass
from math import inf

import msgspec
from msgspec.structs import replace

from graphagent_trace import Run, Step, prefix
from graphagent_trace._analysis import Usage, usage_of
from graphagent_trace._model import with_few_barrier_waits, without_credentials
from graphagent_trace._schema import hide_credentials, model_of
from graphagent_trace._views import USAGE


class Example(msgspec.Struct):
    seen: Run
    failed: bool
    had_errors: bool
    duration: float
    remaining: float
    scores: dict[str, bool | int | float | str]


def bare_run(run: Run) -> Run:
    """Only what a dataset holds, so that no content reaches even its scratch files.

    A step's attributes become its model's name and its own usage, under our names.
    """
    usages = usage_of(run, estimate=False)

    def bare(step: Step, usage: Usage | None) -> Step:
        if not (usage or step.attributes or step.error) and step.input is step.output is None:
            return step
        attributes = {key: getattr(usage, key) for key in USAGE} if usage else {}
        attributes["model"] = usage.model if usage else model_of(step.attributes)
        error = step.error and {key: text for key, text in step.error.items() if key == "type"}
        return replace(step, attributes=attributes, error=error, input=None, output=None)

    steps = tuple(bare(step, usages.get(step.id)) for step in with_few_barrier_waits(run.steps))
    return without_credentials(replace(run, steps=steps, logs=(), scores={}))


@dataclass(frozen=True)
class Moment:
    """When runs are looked at. With neither field, that is after their end."""

    at_step: int | None
    at_seconds: float | None

    def __post_init__(self) -> None:
        if self.at_step is not None and self.at_seconds is not None:
            raise ValueError("a prefix ends at a step or at a time, not at both")
        if self.at_step is not None and (type(self.at_step) is not int or self.at_step < 1):
            raise ValueError(f"at_step must be a whole number >= 1, not {self.at_step!r}")
        if self.at_seconds is not None and not 0 < self.at_seconds * 1e9 < inf:
            raise ValueError(f"at_seconds must be > 0 and finite, not {self.at_seconds!r}")

    def time_ns(self, run: Run) -> int | None:
        """None for whole runs, and for a run that has no such step."""
        if self.at_seconds is not None:
            return run.root.start_ns + round(self.at_seconds * 1e9)
        if self.at_step is not None and self.at_step < len(run.steps):
            return run.steps[self.at_step].start_ns
        return None

    def example(self, run: Run) -> Example | None:
        """None if the run was over by then, and so left nothing to predict."""
        start_ns, end_ns = run.root.start_ns, run.root.end_ns
        assert end_ns is not None, "a run with no end is partial"
        if self.at_step is None and self.at_seconds is None:
            seen, time_ns = run, end_ns
        elif (moment_ns := self.time_ns(run)) is not None and moment_ns < end_ns:
            time_ns = max(moment_ns, start_ns)
            seen = prefix(run, time_ns)
        else:
            return None
        duration, remaining = (end_ns - start_ns) / 1e9, (end_ns - time_ns) / 1e9
        scores = {name: hide_credentials(value) for name, value in run.scores.items()}
        labels = run.failed, run.had_errors, duration, remaining, scores
        return Example(bare_run(seen), *labels)
