"""Turns tracing on in spawned `multiprocessing` children. A forked one has it already."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from graphagent import State
from graphagent._adapting import logger

from .patcher import Function
from .setup import Setup
from .tracing import Tracing

Start = Callable[..., Tracing]


def call_in_spawned_children(make_call: Callable[[], partial[Any]], setup: Setup) -> None:
    """Each child makes the call that ``make_call`` gives, before it imports the program."""

    def adds_call(get_data: Function) -> Function:
        def get_data_with_call(name: str) -> dict[str, Any]:
            data: dict[str, Any] = get_data(name)
            if setup.is_on:
                data.setdefault("graphagent", []).append(_CalledWhenUnpickled(make_call()))
            return data

        return get_data_with_call

    def install(part: Setup) -> None:
        from multiprocessing import spawn

        part.wrap(spawn, "get_preparation_data", adds_call)

    setup.when_imported("multiprocessing.spawn", install)


class _CalledWhenUnpickled(NamedTuple):
    call: partial[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call, ()


class ChildTracingConfig(NamedTuple):
    """What a child needs to call `instrument` as its parent did, for one journal or collector."""

    start: Start
    state: Callable[[], State]
    target: str
    make_destination: Callable[[], object]
    options: dict[str, Any]


_traced_targets: list[str] = []
_inherited: dict[str, Tracing] = {}


def propagate_to_children(
    start: Start, state: Any, observers: Iterable[Any], options: dict[str, Any], setup: Setup
) -> None:
    """Until the tracing stops, spawned children call ``start`` too.

    Only an observer that writes outside the process is of use there.
    """
    new_state = State if isinstance(state, State) else state
    for observer in observers:
        if not hasattr(type(observer), "for_child_process"):
            continue
        target = observer.target
        if (inherited := _inherited.pop(target, None)) is not None:
            inherited.stop()  # the program traces this child itself, and its own options count
        _traced_targets.append(target)
        setup.on_stop(partial(_traced_targets.remove, target))
        config = ChildTracingConfig(start, new_state, target, observer.for_child_process(), options)
        call_in_spawned_children(partial(_call_for, config, set()), setup)


def _call_for(config: ChildTracingConfig, warned: set[str]) -> partial[Any]:
    import pickle

    try:
        return partial(_trace_after_import, pickle.dumps(config))
    except Exception as error:
        if config.target not in warned:
            warned.add(config.target)
            logger.warning("Spawned children do not reach %s: %s", config.target, error)
        return partial(bool)


def _trace_after_import(pickled_config: bytes) -> None:
    """A function such as ``redact`` can be found only once the child has imported the program."""
    import pickle
    from multiprocessing import spawn

    prepare = spawn.prepare

    def prepare_and_trace(data: Any) -> None:
        prepare(data)
        spawn.prepare = prepare
        try:
            _trace_like_parent(pickle.loads(pickled_config))
        except Exception as error:
            logger.warning("This child process is not traced: %r", error)

    spawn.prepare = prepare_and_trace


def _trace_like_parent(config: ChildTracingConfig) -> None:
    if config.target not in _traced_targets:
        observers = [config.make_destination()]
        _inherited[config.target] = config.start(
            config.state, observers=observers, **config.options
        )
