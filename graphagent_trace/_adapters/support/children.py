"""Hands `instrument` on to spawned `multiprocessing` children. A forked one has it already."""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any, NamedTuple

from graphagent import State
from graphagent._adapting import logger

from .setup import Setup
from .tracing import Tracing

Start = Callable[..., Tracing]


class Bequest(NamedTuple):
    """What a child needs to trace as its parent does, for one journal or collector."""

    start: Start
    state: Callable[[], State]
    destination_name: str
    remake_destination: Callable[[], object]
    options: dict[str, bool]


_bequests: list[Bequest] = []
_inherited: dict[str, Tracing] = {}


def hand_on(
    start: Start, state: Any, observers: Iterable[Any], options: dict[str, bool], setup: Setup
) -> None:
    """Until the tracing stops, spawned children call ``start`` too.

    Only an observer that writes outside the process is of use there. It has ``for_child_process``.
    """
    for observer in observers:
        if (remake := getattr(type(observer), "for_child_process", None)) is None:
            continue
        # The program traces this child itself, as at the top of a server's module.
        if (inherited := _inherited.pop(observer.target, None)) is not None:
            inherited.stop()
        new_state = State if isinstance(state, State) else state
        bequest = Bequest(start, new_state, observer.target, remake(observer), options)
        _bequests.append(bequest)
        setup.on_stop(partial(_bequests.remove, bequest))


def install(setup: Setup) -> None:
    setup.when_imported("multiprocessing.spawn", _send_with_each_child)


def _send_with_each_child(setup: Setup) -> None:
    import pickle
    from multiprocessing import spawn

    prepare = spawn.get_preparation_data
    unsent: set[str] = set()

    @wraps(prepare)
    def prepare_and_trace(name: str) -> dict[str, Any]:
        parcels = []
        for bequest in list(_bequests):
            try:
                parcels.append(pickle.dumps(bequest))
            except Exception as error:
                if bequest.destination_name not in unsent:
                    unsent.add(bequest.destination_name)
                    setup.warn(f"Spawned children do not reach {bequest.destination_name}: {error}")
        data = prepare(name)
        return {**data, "graphagent.instrument": _TracedOnArrival(parcels)} if parcels else data

    setup.patch(spawn, "get_preparation_data", prepare_and_trace)


class _TracedOnArrival(NamedTuple):
    parcels: list[bytes]

    def __reduce__(self) -> tuple[Any, ...]:
        return _trace_once_prepared, (self.parcels,)


def _trace_once_prepared(parcels: list[bytes]) -> None:
    """A function such as ``redact`` can be found only once the child has imported the program."""
    import pickle
    from multiprocessing import spawn

    prepare = spawn.prepare

    def prepare_and_trace(data: Any) -> None:
        spawn.prepare = prepare
        prepare(data)
        for parcel in parcels:
            try:
                _inherit(pickle.loads(parcel))
            except Exception as error:
                logger.warning("This child process is not traced: %r", error)

    spawn.prepare = prepare_and_trace


def _inherit(bequest: Bequest) -> None:
    name = bequest.destination_name
    if all(own.destination_name != name for own in _bequests):
        observers = [bequest.remake_destination()]
        _inherited[name] = bequest.start(bequest.state, observers=observers, **bequest.options)
