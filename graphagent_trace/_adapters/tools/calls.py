"""The one place through which every run of a tool or a retriever passes.

One run may pass several layers that we watch: a framework, its span, the program's function, an
MCP client. The outermost makes the step, and the others join it.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, ClassVar, Protocol
from weakref import WeakKeyDictionary

from graphagent._adapting import (
    MIRRORS_SPAN,
    RunningStep,
    current_step,
)
from graphagent._declared import FunctionCall
from graphagent._values import capture_value

from ..._schema.genai import OPERATION, TOOL_CALL_ID, TOOL_NAME, declared_kind, tool_name_of
from ..support.setup import Setup
from .turns import Ask, claim

SPAN, FUNCTION = "span", "function"


class _Passage:
    """The layers that one run of a tool has passed, and what the model asked of it."""

    error: Exception | None = None

    def __init__(self, ask: Ask | None) -> None:
        self.layers: set[str] = set()
        self.call_id = ask.id if ask else None
        self.named = set(ask.arguments) if ask else set()


_passages: WeakKeyDictionary[RunningStep, _Passage] = WeakKeyDictionary()


class StandIn(Protocol):
    """Answers in the place of tools and retrievers. ``run`` runs the real one."""

    def answer(self, call: "ToolCall", run: Callable[[], Any]) -> Any: ...

    def answer_async(
        self, call: "ToolCall", run: Callable[[], Awaitable[Any]]
    ) -> Awaitable[Any]: ...


class ToolCall(FunctionCall):
    """One layer's view of a run of a tool or a retriever. A framework's subclass reads its results.

    Attributes:
        function: The program's function behind it, if known, whose annotation types its result.
        owns_step: False if an outer layer made the step, and will end it.
        records: Whether this layer's values are the ones recorded. Only then may it be answered.
    """

    stand_in: ClassVar[StandIn | None] = None

    name: str
    arguments: Any = None
    function: Callable[..., Any] | None = None
    owns_step = True
    records = True

    def as_returned(self, result: Any) -> Any:
        """What this layer returns when the tool has given that result."""
        return result

    def run(self, function: Any, args: Any, kwargs: Any) -> Any:
        if self.stand_in is None or not self.records:
            return function(*args, **kwargs)
        return self.stand_in.answer(self, partial(function, *args, **kwargs))

    def arun(self, function: Any, args: Any, kwargs: Any) -> Awaitable[Any]:
        if self.stand_in is None or not self.records:
            return super().arun(function, args, kwargs)
        return self.stand_in.answer_async(self, partial(function, *args, **kwargs))

    def returned(self, value: Any) -> None:
        if self.records:
            self.capture_result(value)
        if self.owns_step:
            self.step.finish(error=failure_of(self.step))

    def raised(self, error: BaseException) -> None:
        if self.owns_step:
            super().raised(error)


def begin_tool(
    setup: Setup,
    name: str,
    arguments: Any,
    *,
    layer: str,
    call_id: str | None = None,
    kind: type[ToolCall] = ToolCall,
    if_asked: Callable[[Ask], bool] | None = None,
    **options: Any,
) -> ToolCall | None:
    """Start a tool's step, or join the one that an outer layer has started for this run of it.

    Args:
        layer: Names the caller. A tool that passes one layer twice has called itself.
        if_asked: Makes it a step only if a reply asked for it, in a way that this accepts.
        options: For `Setup.begin`.
    """
    parent = options.pop("parent") if "parent" in options else current_step()
    parent = parent if parent is not None and parent.run.is_open else None
    around = _tool_around(parent, name)
    passage = around and _passages.get(around)
    if around and _is_named(around, name) and not (passage and layer in passage.layers):
        passage = passage or _Passage(claim(around, name, call_id, arguments))
        call = kind(around)
        call.owns_step, call.records = False, passage.layers <= {SPAN}
    else:
        since_ns = around.start_ns if around else 0

        def may_be(ask: Ask) -> bool:
            # What a tool calls for itself is not what was asked for beside it.
            return ask.turn.step.start_ns >= since_ns and (if_asked is None or if_asked(ask))

        ask = claim(parent, name, call_id, arguments, may_be)
        if ask is None and if_asked is not None:
            return None
        passage = _Passage(ask)
        parent = parent or (ask.turn.parent if ask else None)
        call = kind(setup.begin(name, parent=parent, outlasts=True, **options))
    _passages[call.step] = passage
    passage.layers.add(layer)
    call.name, call.arguments = name, arguments
    if layer == FUNCTION and passage.named and passage.named <= arguments.keys():
        # The rest are defaults, or the program's own, such as a connection.
        call.arguments = {key: value for key, value in arguments.items() if key in passage.named}
    if call.records:
        call.step.annotate({OPERATION: "execute_tool", TOOL_NAME: name})
        if call_id := passage.call_id or call_id:
            call.step.annotate({TOOL_CALL_ID: call_id})
        if arguments is not None:
            capture_value(call.step, "input", call.arguments)
    return call


def begin_retrieval(setup: Setup, name: str, query: Any, **options: Any) -> ToolCall:
    call = ToolCall(setup.begin(name, **options))
    call.name, call.arguments = name, query
    call.step.annotate({OPERATION: "retrieval"})
    capture_value(call.step, "input", query)
    return call


def fail_when_ended(step: RunningStep, error: Exception) -> None:
    """An inner layer knows of a failure that the one which made the step may take for a result."""
    _passages[step].error = error


def failure_of(step: RunningStep) -> Exception | None:
    passage = _passages.get(step)
    return passage.error if passage else None


def _tool_around(step: RunningStep | None, name: str) -> RunningStep | None:
    """The tool that the caller runs in. Only spans may lie between."""
    while step is not None and step.is_open:
        is_span = MIRRORS_SPAN in step.fields
        if declared_kind(step.fields.get("attributes", {})) == "tool":
            return step
        if is_span and step.name == name and step.parent is not None:
            return step  # many spans say what they are only as they end
        step = step.parent if is_span else None
    return None


def _is_named(step: RunningStep, name: str) -> bool:
    """Frameworks put a server's or a toolset's name before a tool's own."""
    known = tool_name_of(step.fields.get("attributes", {})) or step.name
    return known == name or known.endswith((f"__{name}", f".{name}", f"-{name}"))
