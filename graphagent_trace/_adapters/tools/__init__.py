"""Tools and tasks: what an agent does between its model calls, on any framework or none."""

from functools import partial

from graphagent._declared import tracers

from ..support.setup import Setup
from .declared import DeclaredSteps
from .turns import waiting_turns


def install(setup: Setup) -> None:
    tracer = DeclaredSteps(setup)
    tracers.append(tracer)
    setup.on_stop(partial(tracers.remove, tracer))
    setup.on_stop(_end_waiting_tasks)


def _end_waiting_tasks() -> None:
    for turn in waiting_turns(None):
        turn.stop_waiting()
        if turn.task is not None:
            turn.task.ending.wait_for(0)
