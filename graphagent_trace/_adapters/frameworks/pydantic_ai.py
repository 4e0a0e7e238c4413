"""Records pydantic-ai: an agent's run, its model requests and its tool calls.

Its own instrumentation is not used. That keeps one setting for the whole process, which is the
program's to choose, and it adds baggage to outgoing requests.
"""

import inspect
from functools import partial
from importlib import import_module
from typing import Any

from graphagent._adapting import INTERRUPT, RunningStep, current_step

from ..._schema.genai import PROVIDER, RESPONSE_MODEL
from ..support.calls import Call, RecordedBlock, Recorder
from ..support.setup import Setup
from ..support.steps import (
    AgentLoops,
    Interrupts,
    begin_outermost,
    describe,
    tag_context,
    tag_session,
)
from ..tools.calls import ToolCall, begin_tool
from ..wire.reports import Begin, open_reports
from .model_calls import ModelReport, ReportedCall, capture_answer, capture_prompt


def install(setup: Setup) -> None:
    library = _PydanticAi(setup)
    library.wrap_runs(import_module("pydantic_ai.agent").Agent)
    library.wrap_models(import_module("pydantic_ai.models").Model)
    tools = import_module("pydantic_ai.tool_manager").ToolManager
    library.wrap(tools, "_raw_execute", library.begin_tool)
    setup.ignore_spans("pydantic-ai")


class _PydanticAi(Recorder):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "pydantic-ai")
        self._interrupts = Interrupts()
        self._loops = AgentLoops()
        # These only pass a request on to other models, whose calls are the steps.
        self._go_betweens = (
            import_module("pydantic_ai.models.wrapper").WrapperModel,
            import_module("pydantic_ai.models.fallback").FallbackModel,
        )

    def wrap_runs(self, agent_class: Any) -> None:
        """Every way to run an agent goes through `iter`."""
        original = agent_class.iter

        def iterate(agent: Any, *args: Any, **options: Any) -> RecordedBlock:
            if options.get("infer_name", True) and agent.name is None:
                # It takes the name of its caller's variable, and would now look in our frame.
                with self:
                    agent._infer_name(inspect.currentframe())
            prompt = args[0] if args else options.get("user_prompt")
            answers = options.get("deferred_tool_results")
            manager = original(agent, *args, **options)
            return RecordedBlock(
                self, manager, lambda: self._begin_run(agent, prompt, answers), holds_block=True
            )

        self.replace(agent_class, "iter", iterate)

    def _begin_run(self, agent: Any, prompt: Any, answers: Any) -> Call:
        call_ids = [*answers.approvals, *answers.calls] if answers else []
        caller = self._interrupts.find(call_ids[0]) if call_ids else None
        name = agent.name or "agent"
        step = begin_outermost(self.setup, "pydantic-ai", name, caller=caller, is_agent=True)
        step.capture_if_asked(input=prompt)
        return _AgentRun(self._loops.add(step), self._interrupts)

    def wrap_models(self, base: Any) -> None:
        """Each kind of model has its own methods, and its class may be defined at any time."""
        inherited = vars(base).get("__init_subclass__")

        def defined(model_class: Any, /, **options: Any) -> None:
            if inherited:
                inherited.__func__(model_class, **options)
            else:
                super(base, model_class).__init_subclass__(**options)
            with self:
                self._wrap_model(model_class)

        self.setup.patch(base, "__init_subclass__", classmethod(defined))
        for model_class in _subclasses(base):
            self._wrap_model(model_class)

    def _wrap_model(self, model_class: Any) -> None:
        if issubclass(model_class, self._go_betweens):
            return
        if "request" in vars(model_class):
            self.wrap(model_class, "request", self._begin_request)
        if original := vars(model_class).get("request_stream"):

            def request_stream(*args: Any, **kwargs: Any) -> RecordedBlock:
                manager = original(*args, **kwargs)
                return RecordedBlock(
                    self, manager, lambda: self._begin_request(*args, **kwargs), holds_block=False
                )

            self.replace(model_class, "request_stream", request_stream)

    def _begin_request(
        self,
        model: Any,
        messages: Any,
        model_settings: Any = None,
        model_request_parameters: Any = None,
        *_: Any,
        **__: Any,
    ) -> Call | None:
        if any(isinstance(report, ModelReport) for report in open_reports(current_step())):
            return None  # a subclass is calling its base
        begin = partial(self._loops.begin, self.setup.begin)
        return _Request(begin, model, list(messages), model_request_parameters)

    def begin_tool(self, _: Any, validated: Any, **__: Any) -> Call:
        call = self._loops.begin_tool(
            begin_tool,
            self.setup,
            validated.call.tool_name,
            validated.validated_args,
            layer="pydantic-ai",
            call_id=validated.call.tool_call_id,
            kind=_ToolCall,
            attempt=validated.ctx.retry + 1,
        )
        tool = validated.tool
        while hasattr(tool, "source_tool"):
            tool = tool.source_tool
        schema = getattr(getattr(tool, "call_func", None), "__self__", None)
        call.function = getattr(schema, "function", None)
        return call


class _AgentRun(Call):
    def __init__(self, step: RunningStep, interrupts: Interrupts) -> None:
        super().__init__(step)
        self._interrupts = interrupts

    def yielded(self, value: Any) -> None:
        self._run = value
        tag_session(self.step, getattr(value, "conversation_id", None))
        tag_context(self.step, {"user_id": getattr(value.ctx.state, "user_id", None)})
        tag_context(self.step, value.metadata)

    def returned(self, value: Any) -> None:
        output = self._run.result.output if self._run.result else None
        self.step.capture_if_asked(output=output)
        if isinstance(output, import_module("pydantic_ai").DeferredToolRequests):
            for call in (*output.approvals, *output.calls):
                self._interrupts.note(call.tool_call_id, self.step)
            self.step.finish(INTERRUPT)
        else:
            self.step.finish()


class _Request(ReportedCall):
    _stream: Any = None

    def __init__(self, begin: Begin, model: Any, messages: Any, parameters: Any) -> None:
        super().__init__(begin)
        self._model, self._messages, self._parameters = model, messages, parameters

    def read_request(self, step: RunningStep) -> None:
        describe(step, {"model": self._model.model_name, PROVIDER: self._model.system})
        if step.wants_content:
            _capture_request(step, self._messages, self._parameters)

    def yielded(self, value: Any) -> None:
        self._stream = value  # a model gives its stream once the first chunk has come
        super().yielded(value)

    def read_answer(self, step: RunningStep, value: Any) -> None:
        response = value if self._stream is None else self._stream.get()
        usage = response.usage
        reasoning = getattr(usage, "output_reasoning_tokens", 0)
        describe(
            step,
            {
                RESPONSE_MODEL: response.model_name,
                # It has 0 where it was told nothing.
                "input_tokens": usage.input_tokens or None,
                "output_tokens": usage.output_tokens or None,
                "cache_read_tokens": usage.cache_read_tokens or None,
                "cache_write_tokens": usage.cache_write_tokens or None,
                "reasoning_tokens": reasoning or usage.details.get("reasoning_tokens"),
            },
        )
        if step.wants_content:
            capture_answer(step, _as_genai([response]))


class _ToolCall(ToolCall):
    def raised(self, error: BaseException) -> None:
        errors = import_module("pydantic_ai.exceptions")
        if isinstance(error, errors.ApprovalRequired | errors.CallDeferred):
            self.finish(INTERRUPT)
        else:
            super().raised(error)


def _subclasses(base: Any) -> set[Any]:
    return {found for child in base.__subclasses__() for found in (child, *_subclasses(child))}


def _capture_request(step: RunningStep, messages: Any, parameters: Any) -> None:
    tools = [
        {"name": t.name, "description": t.description, "parameters": t.parameters_json_schema}
        for t in (*parameters.function_tools, *parameters.output_tools)
    ]
    instructions = [part.content for part in getattr(parameters, "instruction_parts", None) or ()]
    system = "\n\n".join(instructions) or getattr(messages[-1], "instructions", None)
    capture_prompt(step, _as_genai(messages), tools, system)


def _as_genai(messages: Any) -> Any:
    """pydantic-ai's own conversion. These settings serve nothing else, and report nowhere."""
    settings = import_module("pydantic_ai.models.instrumented").InstrumentationSettings(
        tracer_provider=import_module("opentelemetry.trace").NoOpTracerProvider(),
        meter_provider=import_module("opentelemetry.metrics").NoOpMeterProvider(),
    )
    return settings.messages_to_otel_messages(messages)
