"""The program's own `step`s while tracing is on: they use its States, and may be tools."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from graphagent._adapting import Call, Declared, RunningStep, Tracer, current_step, named_arguments

from ..support.setup import Setup
from .calls import ToolCall, begin_if_asked, begin_retrieval
from .registries import tool_run_by, tools_by_code
from .turns import claim, is_asked_for


class DeclaredSteps(Tracer):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def begin_in(
        self, parent: RunningStep | None, declared: Declared, **options: Any
    ) -> RunningStep:
        if declared.operation == "tool" and ToolCall.stand_in is not None:
            ToolCall.stand_in.before_block(declared.name)
        if declared.trace_id is not None:
            return self._setup.begin(
                declared.name, parent=parent, continues=lambda: (declared.trace_id, None), **options
            )
        if declared.operation == "tool" and (ask := claim(parent, declared.name, None, None)):
            parent = parent or ask.turn.parent
        return self._setup.begin(declared.name, parent=parent, **options)

    def begin_call(
        self, declared: Declared, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Call | None:
        call = None if declared.trace_id else self._begin_tool(declared, function, args, kwargs)
        if call is None:
            return super().begin_call(declared, function, args, kwargs)
        call.function = function
        call.describe(function)
        call.step.run.tags.update(declared.tags)
        return call

    def _begin_tool(
        self, declared: Declared, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> ToolCall | None:
        setup, name, operation = self._setup, declared.name, declared.operation
        if tools_by_code and type(function) is FunctionType and name == function.__name__:
            name = tool_run_by(function.__code__, args) or name
        if operation not in ("tool", "retrieval") and not is_asked_for(current_step(), name):
            return None
        arguments = named_arguments(function, args, kwargs)
        if operation == "retrieval" and not is_asked_for(current_step(), name):
            return begin_retrieval(setup, name, arguments, outlasts=True)
        if_asked = None if operation in ("tool", "retrieval") else lambda ask: ask.fits(arguments)
        return begin_if_asked(setup, name, arguments, if_asked, layer="step")
