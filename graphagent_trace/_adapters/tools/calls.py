"""The one place through which every run of a tool or a retriever passes.

One run may pass several layers that we watch: a framework, its span, the program's function, an
MCP client. The outermost makes the step, and the others join it.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import partial
from typing import Any, ClassVar, Protocol
from weakref import WeakKeyDictionary

from graphagent._adapting import (
    MIRRORS_SPAN,
    FunctionCall,
    RunningStep,
    capture_value,
    current_step,
)

from ..._schema.genai import (
    OPERATION,
    TOOL_CALL_ID,
    TOOL_NAME,
    TOOL_SEEN_BY,
    declared_kind,
    tool_name_of,
)
from ..support.setup import Setup
from .turns import Ask, claim, is_asked_for

SPAN, FUNCTION, MCP, RETRIEVER = "span", "function", "mcp", "retriever"


class _Passage:
    """The layers that one run of a tool has passed, and what the model asked of it."""

    is_claimed = False
    call_id: str | None = None
    error: Exception | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.layers: set[str] = set()
        self.asked_parameters: set[str] = set()

    def answers(self, ask: Ask | None) -> None:
        if ask is not None:  # which is not kept, since it leads back to the step
            self.is_claimed, self.call_id, self.asked_parameters = True, ask.id, set(ask.arguments)

    def takes(self, name: str, layer: str, call_id: str | None) -> bool:
        """Whether that is this run of the tool again, and not one that it makes in its turn."""
        is_other_call = None not in (call_id, self.call_id) and call_id != self.call_id
        is_recursion = layer in self.layers and (layer != SPAN or is_other_call)
        # Frameworks put a server's or a toolset's name before a tool's own.
        is_prefixed = layer == MCP and self.name.endswith(f"_{name}")
        return (self.name == name or is_prefixed) and not is_recursion


_passages: WeakKeyDictionary[RunningStep, _Passage] = WeakKeyDictionary()


class StandIn(Protocol):
    """Answers in the place of tools and retrievers. ``run`` runs the real one."""

    def answer(self, call: "ToolCall", run: Callable[[], Any]) -> Any: ...

    def answer_async(
        self, call: "ToolCall", run: Callable[[], Awaitable[Any]]
    ) -> Awaitable[Any]: ...

    def before_block(self, name: str) -> None:
        """A tool is about to run as a ``with`` block, for which nothing can answer."""

    def before_unasked(self, name: str, function: Callable[..., Any], is_awaited: bool) -> None:
        """A function of a tool's name is about to run, but not as any reply asked.

        ``is_awaited`` says whether a reply has asked for a tool of that name, which has yet to run.
        """


class ToolCall(FunctionCall):
    """One layer's view of a run of a tool or a retriever. A framework's subclass reads its results.

    Attributes:
        function: The program's function behind it, if known, whose annotation types its result.
        ask: What the model asked, if only that makes this a step.
        owns_step: False if an outer layer made the step, and will end it.
        records: Whether this layer's values are the ones recorded. Only then may it be answered.
    """

    stand_in: ClassVar[StandIn | None] = None

    name: str
    arguments: Any = None
    call_id: str | None = None
    function: Callable[..., Any] | None = None
    ask: Ask | None = None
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

    def iterate(self, items: Any) -> Any:
        if (stand_in := self.stand_in) is None or not self.records:
            return items

        def answered() -> Generator[Any, Any, Any]:
            return (yield from stand_in.answer(self, lambda: items))

        async def own_items() -> Any:
            return items

        async def answered_async() -> AsyncGenerator[Any]:
            answer = await stand_in.answer_async(self, own_items)
            if answer is items:
                async for item in items:
                    yield item
            else:
                for item in answer:
                    yield item

        return answered_async() if isinstance(items, AsyncGenerator) else answered()

    def returned(self, value: Any) -> None:
        if self.records:
            self.capture_result(value)
        self.finish()

    def finish(self, result: object = True, error: Exception | None = None) -> None:
        if self.owns_step:
            self.step.finish(result, error or failure_of(self.step))

    def raised(self, error: BaseException) -> None:
        if self.owns_step:
            super().raised(error)
        if self.ask is not None:
            self.ask.await_retry(self.step)


def begin_tool(setup: Setup, name: str, arguments: Any, **options: Any) -> ToolCall:
    """`begin_if_asked`, for a caller that knows this to be a tool."""
    call = begin_if_asked(setup, name, arguments, None, **options)
    assert call is not None
    return call


def begin_if_asked(
    setup: Setup,
    name: str,
    arguments: Any,
    if_asked: Callable[[Ask], bool] | None,
    *,
    layer: str,
    call_id: str | None = None,
    kind: type[ToolCall] = ToolCall,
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
    around, passage = _tool_around(parent, name) or (None, None)
    if around and passage and passage.takes(name, layer, call_id):
        if not passage.is_claimed and (call_id or arguments is not None):
            passage.answers(claim(around, name, call_id, arguments))
        call = kind(around)
        call.owns_step, call.records = False, passage.layers <= {SPAN}
    else:
        since_ns = around.start_ns if around else 0

        def may_be(ask: Ask) -> bool:
            # What a tool calls for itself is not what was asked for beside it.
            return ask.turn.step.start_ns >= since_ns and (if_asked is None or if_asked(ask))

        # With only a name to go by, an inner layer can tell better which call this is.
        is_blind = parent is not None and call_id is None and arguments is None
        ask = None if is_blind else claim(parent, name, call_id, arguments, may_be)
        if ask is None and if_asked is not None:
            return None
        passage = _Passage(name)
        passage.answers(ask)
        parent = parent or (ask.turn.parent if ask else None)
        if ask is not None and (failed := ask.failed_attempt) and failed.parent is parent:
            options = {
                "after": (failed.id,),
                "via": "retry",
                "attempt": failed.attempt + 1,
            } | options
        call = kind(setup.begin(name, parent=parent, outlasts=True, **options))
        call.ask = None if if_asked is None else ask
    _passages[call.step] = passage
    passage.layers.add(layer)
    passage.call_id = passage.call_id or call_id
    call.name, call.arguments, call.call_id = name, arguments, call_id
    asked = passage.asked_parameters
    if layer == FUNCTION and asked and asked <= arguments.keys():
        # The rest are defaults, or the program's own, such as a connection.
        call.arguments = {key: value for key, value in arguments.items() if key in asked}
    if call.records and layer != SPAN:
        call.step.annotate({OPERATION: "execute_tool", TOOL_NAME: passage.name})
        _capture_arguments(call, layer)
    if passage.call_id is not None:
        call.step.annotate({TOOL_CALL_ID: passage.call_id})
    return call


def begin_retrieval(
    setup: Setup, name: str, query: Any, kind: type[ToolCall] = ToolCall, **options: Any
) -> ToolCall:
    call = kind(setup.begin(name, **options))
    call.name, call.arguments = name, query
    call.step.annotate({OPERATION: "retrieval"})
    _capture_arguments(call, RETRIEVER)
    return call


def _capture_arguments(call: ToolCall, layer: str) -> None:
    if call.step.wants_content:
        call.step.annotate({TOOL_SEEN_BY: layer})
        capture_value(call.step, "input", call.arguments)


def fail_when_ended(step: RunningStep, error: Exception) -> None:
    """An inner layer knows of a failure that the one which made the step may take for a result."""
    if passage := _passages.get(step):
        passage.error = error


def failure_of(step: RunningStep) -> Exception | None:
    passage = _passages.get(step)
    return passage.error if passage else None


def _tool_around(step: RunningStep | None, name: str) -> tuple[RunningStep, _Passage] | None:
    """The tool that the caller runs in. Only spans may lie between."""
    while step is not None and step.is_open:
        if passage := _passages.get(step):
            return step, passage
        attributes, is_span = step.fields.get("attributes", {}), MIRRORS_SPAN in step.fields
        if declared_kind(attributes) == "tool":  # as the program may have said by hand
            return step, _Passage(tool_name_of(attributes) or step.name)
        if is_span and step.name == name and is_asked_for(step, name, before_ns=step.start_ns):
            return step, _Passage(name)  # many spans say what they are only as they end
        step = step.parent if is_span else None
    return None
