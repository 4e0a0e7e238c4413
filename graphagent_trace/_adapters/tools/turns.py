"""Model calls whose conversations are to go on, and the tool calls that their replies asked for."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from math import inf
from typing import Any, Protocol

from graphagent._adapting import IdleEnding, RunningStep

from ..._content import apis

MOST_WAITING = 10_000
_TIDY_EVERY = 64
_waits = count()

_PLAIN = (str, int, float, bool, list, dict, type(None))


class NameListener(Protocol):
    def asked_for(self, name: str, request: apis.Request | None) -> None:
        """A reply has asked for this tool, and the program is about to hear of it."""

    def missed(self, name: str) -> None:
        """The tool ran unseen."""


name_listeners: list[NameListener] = []


class Ask:
    """A tool call in a model's reply."""

    failed_attempt: RunningStep | None = None

    def __init__(self, turn: Turn, id: str | None, name: str, arguments: Any) -> None:
        self.turn, self.id, self.name = turn, id, name
        self.arguments: dict[str, Any] = arguments if isinstance(arguments, dict) else {}
        self.as_asked = arguments

    def await_retry(self, failed: RunningStep) -> None:
        """The program may call the function again before it answers the model."""
        self.failed_attempt = failed
        self.turn.unseen[self] = True
        self.turn.wait()

    def fits(self, arguments: dict[str, Any]) -> bool:
        """Whether a function that got these may be the tool, and not merely share its name."""
        asked = (self.arguments, *self.arguments.values())
        return self.arguments.keys() <= arguments.keys() or any(
            type(given) in _PLAIN and given in asked for given in arguments.values()
        )

    def is_surely(self, call_id: str | None, arguments: Any) -> bool:
        if call_id is not None and self.id is not None:
            return call_id == self.id
        if not isinstance(arguments, dict):
            return False
        # A framework may have made objects of some, and those are not compared.
        return all(
            name in arguments and (type(given := arguments[name]) not in _PLAIN or given == asked)
            for name, asked in self.arguments.items()
        ) or any(type(given) is dict and given == self.arguments for given in arguments.values())


@dataclass
class Task:
    """A run that a model call opened."""

    root: RunningStep
    ending: IdleEnding
    session: str
    question: str = ""


class Turn:
    """One model call.

    Attributes:
        parent: The step that the call goes in.
        task: The task whose run that is, if the program had opened none.
        length: How many messages its request had. ``last`` is the last of them, as it was sent.
        unseen: Those of ``asks`` that no step has run yet.
        previous: The turn that it continues, until it has a reply. ``request`` is kept as long.
    """

    step: RunningStep
    previous: Turn | None = None
    request: apis.Request | None = None
    failed = False
    after = None

    def __init__(self, parent: RunningStep, history: list[Any], task: Task | None) -> None:
        self.parent, self.task = parent, task
        self.length, self.last = len(history), history[-1:]
        self.asks: list[Ask] = []
        self.unseen: dict[Ask, bool] = {}

    def is_start_of(self, history: list[Any]) -> bool:
        return history[self.length - 1 : self.length] == self.last

    def wait(self) -> None:
        waiting = self._waiting()
        waiting[self] = True
        for ask in self.asks:
            _names_asked[ask.name] = None
            if len(_names_asked) > MOST_WAITING:
                _names_asked.popitem(last=False)
        if len(waiting) > MOST_WAITING or next(_waits) % _TIDY_EVERY == 0:
            _forget_ended(waiting)

    def stop_waiting(self) -> bool:
        """False if another thread came first."""
        return self._waiting().pop(self, False)

    def _waiting(self) -> dict[Turn, bool]:
        if self.task is not None:
            return _of_tasks
        return turns_of(self.parent)


latest_turn: ContextVar[Turn | None] = ContextVar("graphagent.turn", default=None)
_of_tasks: dict[Turn, bool] = {}
_names_asked: OrderedDict[str, None] = OrderedDict()  # spares other names a search of all tasks


def turns_of(step: RunningStep) -> dict[Turn, bool]:
    """Those that wait in a run of the program's. They hang on the run, so that they go with it."""
    with step.run.trace.lock:
        turns: dict[Turn, bool] = {} if step.run.turns is None else step.run.turns
        step.run.turns = turns
    return turns


def forget_ended_tasks() -> None:
    _forget_ended(_of_tasks)


def _forget_ended(waiting: dict[Turn, bool]) -> None:
    turns = list(waiting)
    too_many = turns[: len(turns) // 10] if len(turns) > MOST_WAITING else []
    for turn in too_many + [turn for turn in turns if not turn.parent.run.is_open]:
        waiting.pop(turn, None)


def is_asked_for(parent: RunningStep | None, name: str, before_ns: float = inf) -> bool:
    return name in _names_asked and any(
        ask.name == name and turn.step.start_ns < before_ns
        for turn in waiting_turns(parent)
        for ask in list(turn.unseen)
    )


def waiting_turns(parent: RunningStep | None) -> Iterator[Turn]:
    """Those of ``parent``'s run, or of all tasks. The caller's own comes first, then the oldest."""
    waiting = _of_tasks if parent is None else turns_of(parent)
    own = latest_turn.get()
    if own in waiting and own is not None and own.parent.run.is_open:
        yield own
    yield from (turn for turn in list(waiting) if turn is not own and turn.parent.run.is_open)


def claim(
    parent: RunningStep | None,
    name: str,
    call_id: str | None,
    arguments: Any,
    may_be: Callable[[Ask], bool] = lambda _: True,
) -> Ask | None:
    """Take the request that a tool's call answers, so that no other call does.

    If the program changed the arguments, the name will do, but never for another's task.
    """
    own, by_name = latest_turn.get(), []
    for turn in waiting_turns(parent):
        for ask in list(turn.unseen):
            if ask.name == name and may_be(ask):
                if ask.is_surely(call_id, arguments):
                    if _take(ask):
                        return ask
                elif (turn is own or parent is not None) and None in (call_id, ask.id):
                    by_name.append(ask)
    return next(filter(_take, by_name), None)


def _take(ask: Ask) -> bool:
    turn = ask.turn
    is_ours = turn.unseen.pop(ask, False)
    if not turn.unseen and turn.task is None:
        turn.stop_waiting()  # nothing is left to infer, and its run needs no finding
    return is_ours
