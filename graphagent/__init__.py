"""A small asyncio engine that records every step, and the steps that caused it.

This package needs only the standard library, and works when copied into a project alone.
"""

from ._edges import END
from ._errors import CycleError, FlowError, RouteError, StepLimitError
from ._flow import Flow
from ._graph import Graph
from ._map import Map
from ._node import Node
from ._observers import Observer, subscribe
from ._open_step import OpenStep
from ._outline import Outline
from ._own_steps import current, step
from ._router import Router
from ._staged import Staged
from ._state import State
from ._tasks import threaded

__all__ = [
    "END",
    "CycleError",
    "Flow",
    "FlowError",
    "Graph",
    "Map",
    "Node",
    "Observer",
    "OpenStep",
    "Outline",
    "RouteError",
    "Router",
    "Staged",
    "State",
    "StepLimitError",
    "current",
    "step",
    "subscribe",
    "threaded",
]
