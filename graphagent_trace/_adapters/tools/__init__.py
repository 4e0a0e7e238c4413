"""Tools and tasks: what an agent does between its model calls, on any framework or none."""

from functools import partial

from graphagent._adapting import tracers

from ..support.setup import Setup
from .declared import DeclaredSteps
from .tasks import end_waiting_tasks


def install(setup: Setup) -> None:
    tracer = DeclaredSteps(setup)
    tracers.append(tracer)
    setup.on_stop(partial(tracers.remove, tracer))
    setup.on_stop(end_waiting_tasks)
