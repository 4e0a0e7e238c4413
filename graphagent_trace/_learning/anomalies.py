"""Learns what normal runs look like, without labels, and says what is wrong with another."""

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter
from statistics import median
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from graphagent import State

from .._model.assembly import as_run
from .._model.run import Log, Run, Step
from .blame import Reason, gather
from .history import crosses_services, step_names, training_runs
from .normal_logs import NormalLogs, learn_logs, unusual_turns
from .normal_network import NormalNetwork
from .normal_tables import NormalTables
from .observations import observe
from .storage import read_model, write_model

FORMAT = "graphagent-anomaly-model"
Seconds = Annotated[float, msgspec.Meta(ge=0)]
# A suspect is taken to have been in this many clean runs too, or one odd run would convict it.
BENEFIT_OF_DOUBT = 3

_METHODS: dict[str, type[NormalTables | NormalNetwork]] = {
    "statistics": NormalTables,
    "gnn": NormalNetwork,
}


class Anomaly(NamedTuple):
    """How unusual a run is, and why.

    Attributes:
        score: 0 for a run in which nothing stands out. Higher is worse.
        step: The step to blame, whose ``service`` is the service to blame. At score 0, the root.
        reason: ``"slow"``, ``"failed"``, ``"unusual path"`` or ``"unusual logs"``; None at 0.
        detail: What happened and what usually does, for people to read.
        shares: The score, divided among the run's services or, if it has only one, its nodes.
    """

    score: float
    step: Step
    reason: Reason | None
    detail: str
    shares: Mapping[str, float]


class Suspect(NamedTuple):
    """A service or node, about its mean share of the score, and how many runs it was in."""

    name: str
    score: float
    runs: int


class Learned(msgspec.Struct, omit_defaults=True):
    run_seconds: dict[str, Seconds]
    steps: NormalTables | NormalNetwork
    logs: dict[str, NormalLogs] = {}


class AnomalyModel:
    """Made by `train` or `load`. It never changes, so threads may share it."""

    def __init__(self, learned: Learned) -> None:
        self._learned = learned

    @classmethod
    def train(
        cls,
        runs: Iterable[Run | State] | State,
        *,
        method: Literal["statistics", "gnn"] = "statistics",
        seed: int = 0,
    ) -> Self:
        """Learn from runs, most of which are normal. Only ``"gnn"`` needs the ``gnn`` extra.

        The model holds the templates of the runs' log lines, with their values masked.
        Raises ValueError if there are fewer than 20 whole runs.
        """
        if method not in _METHODS:
            raise ValueError(f"method must be one of {', '.join(_METHODS)}, not {method!r}")
        history = training_runs(runs)
        durations = defaultdict(list)
        for run in history:
            durations[run.name].append(run.root.duration or 0.0)
        run_seconds = {name: median(seconds) for name, seconds in durations.items()}
        return cls(Learned(run_seconds, _METHODS[method].fit(history, seed), learn_logs(history)))

    def score(self, run: Run | State) -> Anomaly:
        """Judge one run; a State means its latest, as it stands now."""
        run = _as_of_now(run) if isinstance(run, State) else as_run(run)
        by_service = crosses_services(run) or self._usually_crosses_services(run)
        observations = observe(run, by_service=by_service)
        expectations = self._learned.steps.expect(run, observations)
        usual_seconds = self._learned.run_seconds.get(run.name, run.root.duration or 0)
        turns = unusual_turns(self._learned.logs, run, observations)
        found = gather(run, observations, expectations, turns, usual_seconds)

        owner = attrgetter("service" if by_service else "node")
        shares = {str(owner(step)): 0.0 for step in run.steps}
        if not found:
            return Anomaly(0.0, run.root, None, "nothing stands out", shares)
        for evidence in found:
            # Less than the sum, or many small doubts would outweigh one sure sign.
            name = str(owner(evidence.step))
            shares[name] = math.hypot(shares[name], evidence.strength)
        worst = max(
            found, key=lambda evidence: (shares[str(owner(evidence.step))], evidence.strength)
        )
        return Anomaly(sum(shares.values()), worst.step, worst.reason, worst.detail, shares)

    @staticmethod
    def suspects(anomalies: Iterable[Anomaly]) -> list[Suspect]:
        """Who is behind an incident, likeliest first, given the scores of the runs during it.

        A fault shows in most runs that reach it and noise only in some, so this ranks by the
        mean share, and a busy service is no more suspect than a quiet one.
        """
        totals: defaultdict[str, float] = defaultdict(float)
        runs: Counter[str] = Counter()
        for anomaly in anomalies:
            for name, share in anomaly.shares.items():
                totals[name] += share
                runs[name] += 1
        found = (
            Suspect(name, total / (runs[name] + BENEFIT_OF_DOUBT), runs[name])
            for name, total in totals.items()
            if total
        )
        return sorted(found, key=lambda suspect: (-suspect.score, suspect.name))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file, atomically."""
        write_model(path, FORMAT, self._learned)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Runs no code from the file. Raises ValueError if it is damaged or of another kind."""
        return cls(read_model(path, FORMAT, {1: Learned, 2: Learned}))

    def _usually_crosses_services(self, run: Run) -> bool:
        """In an outage a request may get no further than its first service."""
        knows = self._learned.steps.knows
        return not knows(run.name) and any(map(knows, step_names(run, by_service=True)))


def _as_of_now(state: State) -> Run:
    """Open steps last until their run was last heard of, so one that hangs needs word of now."""
    run = as_run(state)
    if run.root.end_ns is not None:
        return run
    return replace(run, logs=(*run.logs, Log(time.time_ns(), "still running", run.root.id)))
