"""LangChain's tools and retrievers as steps, inside a graph or not."""

from importlib import import_module
from typing import Any

from graphagent._adapting import CONVERTED_FROM

from ...support.calls import Call, Recorder
from ...support.setup import Setup
from ...tools.calls import ToolCall, begin_retrieval, begin_tool, failure_of
from .signals import SteeredCall


def trace_tools(setup: Setup) -> None:
    def begin(tool: Any, tool_input: Any, *_: Any, **options: Any) -> Call:
        if isinstance(tool_input, dict) and hasattr(tool, "_filter_injected_args"):
            # Leave out what the graph adds for the tool, such as its state, store or runtime.
            tool_input = tool._filter_injected_args(tool_input)
        call_id = options.get("tool_call_id")
        call = begin_tool(
            setup, tool.name, tool_input, layer="langchain", call_id=call_id, kind=_ToolCall
        )
        call.function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        return call

    tool_class = import_module("langchain_core.tools.base").BaseTool
    recorder = Recorder(setup, "a LangChain tool")
    recorder.wrap(tool_class, "run", begin)
    recorder.wrap(tool_class, "arun", begin)


class _ToolCall(SteeredCall, ToolCall):
    """Of a tool that a model called, the result is the content of its message."""

    def as_returned(self, result: Any) -> Any:
        if self.call_id is None:
            return result
        message_class = import_module("langchain_core.messages").ToolMessage
        status = "error" if failure_of(self.step) else "success"
        return message_class(result, tool_call_id=self.call_id, name=self.name, status=status)

    def returned(self, value: Any) -> None:
        if not isinstance(value, import_module("langchain_core.messages").ToolMessage):
            return super().returned(value)
        self.capture_result(value.content)
        if value.artifact is not None and self.step.wants_content:
            self.step.annotate({CONVERTED_FROM["output"]: type(value).__name__})
        if value.status == "error":
            failure = import_module("langchain_core.tools.base").ToolException
            return self.finish(error=failure("the tool failed, and the model was told so"))
        return self.finish()


def trace_retrievers(setup: Setup) -> None:
    def begin(retriever: Any, input: Any, *_: Any, **options: Any) -> Call:
        call = begin_retrieval(setup, retriever.get_name(), input)
        call.function = retriever_class.invoke
        return call

    retriever_class = import_module("langchain_core.retrievers").BaseRetriever
    recorder = Recorder(setup, "a LangChain retriever")
    recorder.wrap(retriever_class, "invoke", begin)
    recorder.wrap(retriever_class, "ainvoke", begin)
