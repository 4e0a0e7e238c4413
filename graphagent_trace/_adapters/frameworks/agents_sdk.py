"""Records the OpenAI Agents SDK: each run, and the spans that the SDK makes inside it.

The spans' classes are wrapped, where a tracing processor would be the usual way. Programs replace
the list of processors, and many turn the SDK's tracing off to stop its uploads.
"""

import sys
from functools import partial
from importlib import import_module
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakSet

from graphagent._adapting import (
    INTERRUPT,
    RunningStep,
    current_step,
    make_current,
    named_arguments,
    restore_current,
)

from ..._content.apis.chat import parsed
from ..._schema.genai import OPERATION, RESPONSE_MODEL, TOOL_NAME
from ..support.calls import Call, Recorder
from ..support.setup import Setup
from ..support.steps import (
    AgentLoops,
    Interrupts,
    begin_outermost,
    describe,
    tag_context,
    tag_session,
)
from ..tools.calls import SPAN, ToolCall, begin_tool, failure_of
from ..wire.reports import Begin
from .model_calls import ReportedCall, capture_answer, capture_prompt

NAME = "openai-agents"
_OF_A_TRACE = ("name", "group_id", "metadata")


class SpanError(Exception):
    """A failure that the SDK handled, and noted on its span."""


def install(setup: Setup) -> None:
    if "agents.tracing.span_data" not in sys.modules:
        return  # the program has a package of its own with this name
    running = import_module("agents.run")
    spans, traces = import_module("agents.tracing.spans"), import_module("agents.tracing.traces")
    sdk = _Sdk(setup)
    sdk.wrap(running.AgentRunner, "run", sdk.begin_run)
    sdk.wrap(running, "start_streaming", sdk.begin_streamed_run)
    sdk.wrap_tools(import_module("agents.run_internal.tool_execution"))
    sdk.name_traces(import_module("agents.tracing.provider").DefaultTraceProvider)
    for trace_class in (traces.TraceImpl, traces.NoOpTrace):
        sdk.mirror(trace_class, sdk.begin_trace)
    for span_class in (spans.SpanImpl, spans.NoOpSpan):
        sdk.mirror(span_class, sdk.begin_span)
        sdk.note_errors(span_class)
    setup.ignore_spans(
        "openinference.instrumentation.openai_agents",
        "opentelemetry.instrumentation.openai_agents",
        "opentelemetry.instrumentation.genai.openai_agents",
    )


class _Opened:
    """A span or trace of the SDK's, while it is open."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.token: Any = None
        self.noted: BaseException | None = None
        self.handled_outside = sys.exception()


class _ModelSpan(ReportedCall):
    """The SDK fills in the span's data only as the call ends."""

    def __init__(self, begin: Begin, data: Any) -> None:
        super().__init__(begin, data.type)
        self._data = data

    def read_request(self, step: RunningStep) -> None:
        _describe_model_call(step, self._data)

    def read_answer(self, step: RunningStep, value: Any) -> None:
        pass


class _Span(Call):
    def __init__(self, step: RunningStep, data: Any = None) -> None:
        super().__init__(step)
        self.data = data

    def raised(self, error: BaseException) -> None:
        self._describe()
        super().raised(error)

    def returned(self, value: Any) -> None:
        self._describe()
        self.step.finish(error=failure_of(self.step))

    def _describe(self) -> None:
        step, data = self.step, self.data
        match data and data.type:
            case "function" if step.wants_content:
                step.capture_if_asked(input=parsed(data.input), output=data.output)
            case "handoff":
                describe(step, {"from_agent": data.from_agent, "to_agent": data.to_agent})
            case "guardrail":
                step.annotate({"triggered": data.triggered})


class _Invocation(ToolCall):
    """A function tool's own run, inside its span."""

    result_class: Any = None

    def as_returned(self, result: Any) -> Any:
        return result if self.result_class is None else self.result_class(result)

    def returned(self, value: Any) -> None:
        super().returned(value if self.result_class is None else value.output)


class _Run(Call):
    def __init__(self, step: RunningStep, interrupts: Interrupts, result: Any = None) -> None:
        super().__init__(step)
        self._interrupts, self._streamed_result = interrupts, result

    def returned(self, value: Any) -> None:
        result = self._streamed_result or value
        for approval in result.interruptions:
            self._interrupts.note(approval.call_id, self.step)
        self.step.capture_if_asked(output=result.final_output)
        self.step.finish(INTERRUPT if result.interruptions else True)


class _Sdk(Recorder):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "the OpenAI Agents SDK")
        self._interrupts = Interrupts()
        self._loops = AgentLoops()
        self._runs: WeakSet[RunningStep] = WeakSet()
        self._open: dict[int, _Opened] = {}  # by the id of the SDK's object, which has no slot
        self._traces: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()

    def wrap_tools(self, execution: Any) -> None:
        """Later versions call another function, which wraps the tool's result."""
        result_class = getattr(import_module("agents.tool"), "_FunctionToolInvocationResult", None)

        def begin(*, function_tool: Any, context: Any, arguments: str, **_: Any) -> Call:
            name, call_id = function_tool.name, context.tool_call_id
            call: Any = begin_tool(
                self.setup, name, parsed(arguments), layer=NAME, call_id=call_id, kind=_Invocation
            )
            call.result_class = result_class
            call.function = getattr(function_tool, "__wrapped__", None)
            return cast(Call, call)

        name = "_invoke_function_tool_with_metadata" if result_class else "invoke_function_tool"
        self.wrap(execution, name, begin)

    def name_traces(self, provider_class: Any) -> None:
        """With its tracing off, the SDK keeps nothing of what a trace was given."""
        original = provider_class.create_trace

        def create_trace(*args: Any, **kwargs: Any) -> Any:
            trace = original(*args, **kwargs)
            with self:
                self._traces[trace] = named_arguments(original, args, kwargs)
            return trace

        self.replace(provider_class, "create_trace", create_trace)

    def begin_run(self, _: Any, starting_agent: Any, input: Any, **options: Any) -> Call:
        is_resumed = hasattr(input, "get_interruptions")
        step = self._begin_run(
            None if is_resumed else input, input if is_resumed else None, options
        )
        return _Run(step, self._interrupts)

    def begin_streamed_run(self, **options: Any) -> Call:
        step = self._begin_run(options["starting_input"], options.get("run_state"), options)
        return _Run(step, self._interrupts, options["streamed_result"])

    def _begin_run(self, input: Any, state: Any, options: Any) -> RunningStep:
        config = options.get("run_config")
        settings = config if isinstance(config, dict) else vars(config) if config else {}
        approvals = state.get_interruptions() if state else ()
        caller = self._interrupts.find(approvals[0].call_id) if approvals else None
        name = settings.get("workflow_name") or "Agent workflow"
        step = begin_outermost(self.setup, NAME, name, caller=caller)
        self._runs.add(self._loops.add(step))
        session = getattr(options.get("session"), "session_id", None)
        tag_session(step, settings.get("group_id") or options.get("conversation_id") or session)
        tag_context(step, settings.get("trace_metadata"))
        step.capture_if_asked(input=input)
        return step

    def begin_trace(self, trace: Any) -> _Span | None:
        """A `with trace(...)` of the program's. The one that a run makes for itself is skipped."""
        given = self._traces.get(trace) or {key: getattr(trace, key, None) for key in _OF_A_TRACE}
        if current_step() in self._runs or given["name"] == "no-op":
            return None
        step = begin_outermost(self.setup, NAME, given["name"])
        tag_session(step, given.get("group_id"))
        tag_context(step, given.get("metadata"))
        return _Span(step)

    def begin_span(self, span: Any) -> Call | None:
        data, setup, loops = span.span_data, self.setup, self._loops
        match data.type:
            case "task":  # it only repeats the run
                return None
            case "custom" if data.name == "Agent run":  # and so does this, with tracing off
                return None
            case "generation" | "response":
                return _ModelSpan(partial(loops.begin, setup.begin), data)
            case "function":
                tool = loops.begin_tool(begin_tool, setup, data.name, None, layer=SPAN)
                if not tool.owns_step:
                    return None
                step = tool.step
                step.annotate({OPERATION: "execute_tool", TOOL_NAME: data.name})
            case "agent":
                step = loops.add(loops.begin(setup.begin, data.name, kind="node"))
                step.annotate({OPERATION: "invoke_agent", "gen_ai.agent.name": data.name})
            case "turn" | "handoff":
                step = loops.add(loops.begin(setup.begin, data.type))
            case _:
                step = setup.begin(getattr(data, "name", None) or data.type)
        return _Span(step, data)

    def mirror(self, owner: Any, begin: Any) -> None:
        """Gives each span a step, which is current whenever the SDK makes the span current."""
        original_start, original_finish = owner.start, owner.finish

        def start(span: Any, mark_as_current: bool = False) -> None:
            if id(span) not in self._open and (call := self.begin(begin, (span,), {})):
                opened = self._open[id(span)] = _Opened(call)
                if mark_as_current and isinstance(call, _Span):
                    opened.token = make_current(call.step)
            original_start(span, mark_as_current)

        def finish(span: Any, reset_current: bool = False) -> None:
            if opened := self._open.pop(id(span), None):
                if opened.token is not None:
                    restore_current(opened.token)
                # `finish` is not told of the exception that is passing through its block.
                passing = sys.exception()
                is_new = passing is not None and passing is not opened.handled_outside
                self.end(opened.call, error=passing if is_new else opened.noted)
            original_finish(span, reset_current)

        self.replace(owner, "start", start)
        self.replace(owner, "finish", finish)

    def note_errors(self, owner: Any) -> None:
        original = owner.set_error

        def set_error(span: Any, error: Any) -> None:
            if opened := self._open.get(id(span)):
                with self:
                    reason = (error.get("data") or {}).get("error")
                    opened.noted = SpanError(error["message"] + (f": {reason}" if reason else ""))
            original(span, error)

        self.replace(owner, "set_error", set_error)


def _describe_model_call(step: RunningStep, data: Any) -> None:
    response = getattr(data, "response", None)
    usage = getattr(data, "usage", None) or {}
    cached = usage.get("input_tokens_details") or {}
    describe(
        step,
        {
            "model": getattr(data, "model", None),
            RESPONSE_MODEL: response and response.model,
            "input_tokens": usage.get("input_tokens"),
            "output_tokens": usage.get("output_tokens"),
            "cache_read_tokens": cached.get("cached_tokens"),
            "cache_write_tokens": cached.get("cache_write_tokens"),
            "reasoning_tokens": (usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        },
    )
    if not step.wants_content or data.input is None:
        return
    if response is None:
        capture_prompt(step, data.input, getattr(data, "tools", None))
        capture_answer(step, getattr(data, "output", None))
    else:
        reply = response.model_dump(warnings=False)
        capture_prompt(step, data.input, reply["tools"], reply["instructions"])
        capture_answer(step, reply)
