"""How a step that the program declared with `step` begins, and what it records."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ._calls import Call
from ._current import working_step
from ._names import CONTENT_CUT, CONVERTED_FROM, FUNCTION_NAME
from ._open_step import begin_step
from ._state import State
from ._step import RunningStep
from ._values import capture_value, named_arguments

OPERATION = "gen_ai.operation.name"
OPERATIONS = {
    "tool": "execute_tool",
    "retrieval": "retrieval",
    "agent": "invoke_agent",
    "chat": "chat",
    "embeddings": "embeddings",
}
"""Each operation, with its name in OpenTelemetry's conventions."""

MOST_ITEMS = 10_000  # that are recorded of what a generator yields


class Declared(NamedTuple):
    """The arguments of `step`."""

    name: str
    operation: str | None
    trace_id: str | None
    tags: Mapping[str, object]

    def describe(self, step: RunningStep) -> None:
        if self.operation is not None:
            step.annotate({OPERATION: OPERATIONS[self.operation]})
        step.run.tags.update(self.tags)


class FunctionCall(Call):
    """Records a function's result. That of a generator is the list of what it yielded."""

    _items: list[Any] | None = None

    def describe(self, function: Callable[..., Any]) -> None:
        if name := getattr(function, "__qualname__", None):
            self.step.annotate({FUNCTION_NAME: f"{function.__module__}.{name}"})
        is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if is_generator and self.step.wants_content:
            self._items = []

    def yielded(self, value: Any) -> None:
        if self._items is not None and len(self._items) < MOST_ITEMS:
            self._items.append(value)
        elif self._items is not None:
            self.step.annotate({CONTENT_CUT: True})

    def capture_result(self, value: Any) -> None:
        if self._items is None:
            capture_value(self.step, "output", value)
        else:
            self.step.capture_if_asked(output=self._items)
            self.step.annotate({CONVERTED_FROM["output"]: "generator"})

    def returned(self, value: Any) -> None:
        self.capture_result(value)
        self.step.finish()

    def raised(self, error: BaseException) -> None:
        if self._items:
            self.capture_result(None)
        super().raised(error)


class Tracer:
    """Begins declared steps. While `instrument` is on, a subclass that knows of tools does."""

    def begin(self, declared: Declared, **options: Any) -> RunningStep:
        parent = working_step()
        if parent is not None and declared.trace_id not in (None, parent.run.trace.id):
            options["caller"], parent = parent.address() if parent.run.is_open else None, None
        step = self.begin_in(parent, declared, outlasts=True, **options)
        declared.describe(step)
        return step

    def begin_in(
        self, parent: RunningStep | None, declared: Declared, **options: Any
    ) -> RunningStep:
        return begin_step(
            declared.name, parent, lambda: State(trace_id=declared.trace_id), **options
        )

    def begin_call(
        self, declared: Declared, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Call | None:
        call = FunctionCall(self.begin(declared))
        call.describe(function)
        if call.step.wants_content:
            capture_value(call.step, "input", named_arguments(function, args, kwargs))
        return call


tracers = [Tracer()]
"""The last one is in charge."""
