"""What a Router has learnt of its nodes, and the choice that follows from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from random import Random

FAILURES_TO_REST = 3
FIRST_PROBE_GAP = 4
LEAST_WEIGHT = 0.25  # of the newest call in an average
NEGLIGIBLE_SECONDS = 0.001


class Choice(NamedTuple):
    node: str
    reason: str
    probability: float
    """That the Router would make this choice, given what it knew."""
    success: float
    """The estimated chance that the node succeeds."""


class Health:
    """One node's recent calls. Time is counted in the Router's calls, to suit any traffic."""

    def __init__(self) -> None:
        self.success = 1.0
        self.seconds: float | None = None
        self.failures = 0  # in a row
        self.chosen_at: int | None = None
        self.heard_at = 0

    def learn(self, succeeded: bool, seconds: float, now: int) -> None:
        # The longer a node went unused, the less its past says.
        weight = max(LEAST_WEIGHT, 1 - 0.9 ** (now - self.heard_at))
        self.heard_at = now
        if succeeded and self.failures >= FAILURES_TO_REST:
            weight = 1.0  # the outage is over
        self.success += weight * (succeeded - self.success)
        self.failures = 0 if succeeded else self.failures + 1
        if self.seconds is None:
            self.seconds = seconds if succeeded else None
        elif succeeded or seconds > self.seconds:  # failing quickly is no merit
            self.seconds += weight * (seconds - self.seconds)


class Chooser:
    """Chooses the node with the least expected time to a success. Safe across threads."""

    def __init__(
        self, names: Sequence[str], explore: float, probe_every: int, dice: Random
    ) -> None:
        self._health = {name: Health() for name in names}
        self._explore = explore
        self._probe_every = probe_every
        self._dice = dice
        self._calls = 0
        self._lock = Lock()

    def learn(self, name: str, succeeded: bool, seconds: float) -> None:
        with self._lock:
            health = self._health[name]
            health.learn(succeeded, seconds, self._calls)
            health.chosen_at = health.chosen_at or 0  # known from history, so not untried

    def learn_cancelled(self, name: str, seconds: float) -> None:
        """A call that was cut off is a failure, unless it had not yet had its usual time."""
        usual = self._health[name].seconds
        if usual is None or seconds > 2 * usual:
            self.learn(name, False, seconds)

    def choose(self, names: Sequence[str], scores: Mapping[str, float]) -> Choice:
        """One of ``names``, the nodes not yet tried in this call. ``scores`` override success."""
        with self._lock:
            success = {name: scores.get(name, self._health[name].success) for name in names}
            ranked = self._ranked(success)
            working = [name for name in ranked if self._health[name].failures < FAILURES_TO_REST]
            if len(names) == len(self._health):
                self._calls += 1
                name, reason, probability = self._first(ranked, working)
            elif working:
                name, reason, probability = working[0], "fallback", 1.0
            else:
                name, reason, probability = ranked[0], "last resort", 1.0
            self._health[name].chosen_at = self._calls
            return Choice(name, reason, round(probability, 4), round(success[name], 4))

    def _ranked(self, success: Mapping[str, float]) -> list[str]:
        timed = [health.seconds for health in self._health.values() if health.seconds is not None]
        unknown = max(timed, default=0.0)

        def successes_a_second(name: str) -> float:
            seconds = self._health[name].seconds
            return success[name] / ((unknown if seconds is None else seconds) + NEGLIGIBLE_SECONDS)

        return sorted(success, key=successes_a_second, reverse=True)

    def _first(self, ranked: list[str], working: list[str]) -> tuple[str, str, float]:
        for name, health in self._health.items():
            if health.chosen_at is None:
                return name, "untried", 1.0
            if health.failures and [name] != working[:1]:
                gap = min(self._probe_every, FIRST_PROBE_GAP << min(health.failures, 32))
                if self._calls - health.chosen_at >= gap:
                    return name, "probe", 1.0
        if not working:
            return ranked[0], "last resort", 1.0
        best, *others = working
        if others and self._dice.random() < self._explore:
            return self._dice.choice(others), "explore", self._explore / len(others)
        return best, "best", 1 - self._explore if others else 1.0
