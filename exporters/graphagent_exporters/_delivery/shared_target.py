"""Lets several observers of one folder, collector or provider record each step once.

That is common: a notebook's cell runs again, or `graphagent run` starts a program that has a
Journal of its own.
"""

import os
from collections.abc import Hashable, Iterable, Mapping
from inspect import isfunction
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet, WeakValueDictionary

from graphagent_trace._model import Redact, Redactor

StepKey = tuple[str, int]


class Recorder(Protocol):
    redactor: Redactor


R = TypeVar("R", bound=Recorder)


class SharedTarget(Generic[R]):
    """The observers in this process that write to one place.

    Attributes:
        recorders: Which of them has taken each open step.
    """

    def __init__(self) -> None:
        self.members: WeakSet[R] = WeakSet()
        self.is_shared = False
        self.recorders: dict[StepKey, R] = {}

    def add(self, member: R) -> None:
        """From now on each applies the others' ``redact`` too, so that no copy escapes one."""
        for other in list(self.members):
            theirs, own = other.redactor.redacts, member.redactor.redacts
            if (both := _distinct(theirs + own)) != theirs:
                other.redactor = Redactor(*both)
            member.redactor = Redactor(*both)
            self.is_shared = True
        self.members.add(member)

    def takes_first(self, member: R, metadata: Mapping[str, Any]) -> bool:
        """Whether this member is to record a step that starts: the first to hear of a run does."""
        run = metadata["run"]
        outer = self.recorders.get((run, metadata["parent"])) or self.recorders.get((run, 0))
        return self.recorders.setdefault((run, metadata["id"]), outer or member) is member


_targets: WeakValueDictionary[Hashable, SharedTarget[Any]] = WeakValueDictionary()


def shared_target(place: Hashable) -> SharedTarget[Any]:
    return _targets.setdefault(place, SharedTarget())


def _distinct(redacts: Iterable[Redact]) -> tuple[Redact, ...]:
    """A function that is defined again counts once, or a pseudonym would be made of a pseudonym."""
    by_definition: dict[object, Redact] = {}
    for redact in redacts:
        definition: object = (
            id(getattr(redact, "__self__", redact)),
            getattr(redact, "__name__", ""),
        )
        if isfunction(redact) and not (redact.__closure__ or redact.__defaults__):
            definition = redact.__code__
        by_definition[definition] = redact
    return tuple(by_definition.values())


def _forget_open_steps() -> None:
    for target in list(_targets.values()):
        target.recorders.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_open_steps)
