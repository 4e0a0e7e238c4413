"""Predicts, from what a run has done so far, whether it will fail and how long it has left."""

import os
import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Self, get_args

import msgspec
from msgspec.structs import replace

from graphagent import State

from .._model.assembly import as_run
from .._model.run import Run, Step
from .labels import Label, labelled_runs
from .outcome_linear import OutcomeLinear
from .outcome_network import OutcomeNetwork
from .prefix import prefix
from .storage import read_model, write_model

FORMAT = "graphagent-outcome-model"
Method = Literal["gnn", "linear"]


class Outcome(NamedTuple):
    """The probability that a run will fail, and the median of the time that it has left."""

    failure: float
    seconds_left: float


class LearnedOutcome(msgspec.Struct, omit_defaults=True):
    """Version 2 of the file. Version 1 is the GNN alone."""

    label: Label
    gnn: OutcomeNetwork | None = None
    linear: OutcomeLinear | None = None

    def __post_init__(self) -> None:
        if (self.gnn is None) == (self.linear is None):
            raise ValueError("it should hold either gnn or linear")

    def predict(self, known: Run, time_ns: int) -> tuple[float, float]:
        predictor = self.linear or self.gnn
        assert predictor is not None
        return predictor.predict(known, time_ns)


def fit_predictor(runs: Sequence[Run], label: Label, method: Method, seed: int) -> LearnedOutcome:
    if method == "linear":
        return LearnedOutcome(label, linear=OutcomeLinear.fit(runs, label, seed))
    return LearnedOutcome(label, gnn=OutcomeNetwork.fit(runs, label, seed))


class OutcomeModel:
    """Made by `train` or `load`. It never changes, so threads may share it."""

    def __init__(self, learned: LearnedOutcome) -> None:
        self._learned = learned

    @classmethod
    def train(
        cls,
        runs: Iterable[Run | State] | State,
        *,
        method: Method = "linear",
        label: str = "failed",
        seed: int = 0,
    ) -> Self:
        """Learn from finished runs. Only training a ``"gnn"`` needs the ``gnn`` extra.

        With the label ``"score:NAME"``, to fail is to score false, or below these runs' mean.
        Runs without that score are left out. Raises ValueError if the score is text, or there
        are fewer than 20 whole runs.
        """
        if method not in get_args(Method):
            raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}")
        history, meaning = labelled_runs(runs, label)
        if len(set(map(meaning.failed, history))) == 1:
            ending = "failed" if history[0].failed else "succeeded"
            warnings.warn(f"every run {ending}, so only the time left is learned", stacklevel=2)
        return cls(fit_predictor(history, meaning, method, seed))

    def predict(self, run: Run | State, time_ns: int | None = None) -> Outcome:
        """The outlook at ``time_ns`` (epoch nanoseconds), from only what was known by then.

        A State means the run in which the caller is, or else its latest, and by default now.
        For a Run the default is its last event. A run that had ended gives what happened,
        unless the label is a score, which is still predicted.
        """
        if isinstance(run, State):
            run, latest_ns = _live_run(run)
        else:
            latest_ns = _last_event_ns(as_run(run))
        return self._outlook(run, latest_ns if time_ns is None else time_ns)

    def success_if(self, state: State, node: str) -> float:
        """The probability that the live run succeeds if ``node`` starts now, in the current step.

        This fits a Router's ``scorer``. Raises ValueError outside a run of ``state``.
        """
        current = state.current_step
        if current is None:
            raise ValueError("success_if needs a live run: call it from a node of this State's")
        run, now_ns = _live_run(state)
        steps = (*run.steps, _next_step(run, current["id"], node, now_ns))
        return 1 - self._outlook(replace(run, steps=steps), now_ns).failure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file, atomically."""
        write_model(path, FORMAT, self._learned)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Runs no code from the file. Raises ValueError if it is damaged or of another kind."""
        shapes: dict[int, type[OutcomeNetwork | LearnedOutcome]]
        shapes = {1: OutcomeNetwork, 2: LearnedOutcome}
        found = read_model(path, FORMAT, shapes)
        return cls(LearnedOutcome(Label(), found) if isinstance(found, OutcomeNetwork) else found)

    def _outlook(self, run: Run, time_ns: int) -> Outcome:
        known = prefix(run, time_ns)
        end_ns = known.root.end_ns
        if end_ns is None:
            return Outcome(*self._learned.predict(known, time_ns))
        if self._learned.label.score is None:
            return Outcome(float(known.failed), 0.0)
        return Outcome(self._learned.predict(known, end_ns)[0], 0.0)


def _live_run(state: State) -> tuple[Run, int]:
    """The caller's run, since a State may have several at once, and the time."""
    runs = []
    if current := state.current_step:
        entries, open_steps = state.snapshot()
        runs = Run.from_entries(
            [entry for entry in entries if entry[2]["run"] == current["run"]],
            [known for known in open_steps if known["run"] == current["run"]],
        )
    run = runs[0] if runs else as_run(state)
    # The wall clock may have been set back since the run read it.
    return run, max(time.time_ns(), _last_event_ns(run))


def _last_event_ns(run: Run) -> int:
    return max(step.end_ns or step.start_ns for step in run.steps)


def _next_step(run: Run, parent: int, node: str, start_ns: int) -> Step:
    """The step as it would be recorded: after the last child to end, if one has."""
    step = Step(run.steps[-1].id + 1, "node", node, "UNFINISHED", None, start_ns, None, parent)
    ended = [child for child in run.steps if child.parent == parent and child.end_ns is not None]
    if not ended:
        return step
    last = max(ended, key=lambda child: child.end_ns or 0)
    via = "failure" if last.failed or last.result is False else "next"
    return replace(step, after=(last.id,), via=via)
