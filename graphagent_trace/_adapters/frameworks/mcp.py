"""Records MCP's calls on both sides, and carries the trace's context between them in ``_meta``.

The SDK's own spans make no steps. They have no arguments or results, and would make a run of each
handshake and listing.
"""

from importlib import import_module
from typing import Any

from graphagent._adapting import RunningStep, capture_value, current_step, read_traceparent

from ..._schema.genai import OPERATION, TOOL_NAME
from ..._schema.ids import otel_trace_id
from ..support.callers import caller_in, headers_of
from ..support.calls import Call, Recorder
from ..support.setup import Setup
from ..tools.calls import MCP, ToolCall, begin_retrieval, begin_tool, fail_when_ended
from ..wire.hosts import sends_context

CALL_TOOL = "tools/call"
METHODS = (CALL_TOOL, "resources/read", "prompts/get")
METHOD = "mcp.method.name"


class ToolError(Exception):
    """An MCP server's result had ``isError``. Its text is the step's output."""


def install(setup: Setup) -> None:
    setup.when_imported("mcp.client.session", _trace_clients)
    setup.when_imported("mcp.server.lowlevel.server", _trace_servers)
    setup.ignore_spans("mcp-python-sdk")


def _trace_clients(setup: Setup) -> None:
    recorder = Recorder(setup, "an MCP client")
    session_class = import_module("mcp.client.session").ClientSession
    send = session_class.send_request

    def begin(request: Any, result_type: Any, *_: Any, **__: Any) -> Call | None:
        if (request := _unwrapped(request)).method not in METHODS:
            return None
        params, call = request.params, None
        if request.method == CALL_TOOL:
            call = begin_tool(setup, params.name, params.arguments or {}, layer=MCP, kind=_Sent)
        elif current_step() is not None:
            call = begin_retrieval(setup, request.method, _without_meta(_plain(params)), _Sent)
        if isinstance(call, _Sent):
            call.result_type = result_type
            call.step.annotate({METHOD: request.method})
        return call

    async def send_request(session: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if call := recorder.begin(begin, (request, *args), kwargs):
            with recorder, call.inside():
                request = _with_context(request, call.step)
        return await recorder.acall(call, send, (session, request, *args), kwargs)

    recorder.replace(session_class, "send_request", send_request)


class _Sent(ToolCall):
    result_type: Any

    def as_returned(self, result: Any) -> Any:
        validate = getattr(self.result_type, "validate_python", None)
        return (validate or self.result_type.model_validate)(result)

    def returned(self, value: Any) -> None:
        if failure := _failure_in(value):
            fail_when_ended(self.step, failure)
        super().returned(_plain(value) if self.records and self.step.wants_content else None)


def _with_context(request: Any, step: RunningStep) -> Any:
    """A copy of the request, unless the program has put a context of its own in it."""
    inner = _unwrapped(request)
    params = inner.params
    meta = _plain(params.meta) or {}
    if "traceparent" in meta or not sends_context():
        return request
    meta = meta | headers_of(step)
    params = params.model_copy(update={"meta": getattr(params, "Meta", dict)(**meta)})
    sent = inner.model_copy(update={"params": params})
    return sent if inner is request else type(request)(sent)


def _trace_servers(setup: Setup) -> None:
    recorder = Recorder(setup, "an MCP server")
    server = import_module("mcp.server.lowlevel.server")
    if hasattr(server, "OpenTelemetryMiddleware"):

        def begin(_: Any, context: Any, call_next: Any) -> Call | None:
            return _begin_served(setup, context.method, context.params or {})

        recorder.wrap(server.OpenTelemetryMiddleware, "__call__", begin)
        return

    # In version 1 of the SDK, the handler gives its result to the message, and returns nothing.
    def begin_handling(_: Any, message: Any, request: Any, *__: Any, **___: Any) -> Call | None:
        call = _begin_served(setup, request.method, _plain(request.params) or {})
        if call is not None:
            respond = message.respond

            async def note_and_respond(result: Any) -> None:
                recorder.end(call, _unwrapped(result))
                await respond(result)

            message.respond = note_and_respond
        return call

    recorder.wrap(server.Server, "_handle_request", begin_handling)


def _begin_served(setup: Setup, method: str, params: Any) -> Call | None:
    if method not in METHODS:
        return None
    meta = params.get("_meta") or {}
    header, members = read_traceparent(meta.get("traceparent")), meta.get("tracestate")
    members = members if isinstance(members, str) else None
    trace_id = header and header.split("-")[1]
    # The server's task may have inherited the step of whichever request began the session.
    around = current_step()
    is_inside = around is not None and otel_trace_id(around.run.trace.id) == trace_id
    name, caller = params.get("name"), caller_in(header, members)
    step = setup.begin(
        f"{method} {name}" if name else method,
        parent=around if is_inside else None,
        caller=caller,
        continues=lambda: (trace_id, header, members),
        outlasts=True,
    )
    step.annotate({METHOD: method, "span.kind": "server"})
    if method == CALL_TOOL and caller is None:  # or else the caller's step counts as the tool's
        step.annotate({OPERATION: "execute_tool", TOOL_NAME: name})
    given = params.get("arguments") if method == CALL_TOOL else _without_meta(params)
    capture_value(step, "input", given)
    return _Served(step)


class _Served(Call):
    def returned(self, value: Any) -> None:
        if self.step.is_open and self.step.wants_content:
            self.step.capture_if_asked(output=_plain(value))
        self.step.finish(error=_failure_in(value))


def _failure_in(result: Any) -> ToolError | None:
    fields = result if isinstance(result, dict) else getattr(result, "__dict__", {})
    if fields.get("isError") or fields.get("is_error") or type(result).__name__ == "ErrorData":
        return ToolError("the server said that the call failed")
    return None


def _unwrapped(message: Any) -> Any:
    return getattr(message, "root", message)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value


def _without_meta(params: Any) -> dict[str, Any]:
    return {key: value for key, value in params.items() if key != "_meta"}
