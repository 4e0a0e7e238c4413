"""Tells the spans that repeat a model call or a request, which the wire records itself."""

import re
from collections.abc import Mapping
from typing import Any
from weakref import ref

from opentelemetry.trace import SpanKind, get_current_span

from graphagent._adapting import RunningStep

from ..._schema.content import without_content
from ..._schema.conventions import ERROR_TYPE, HTTP_METHOD, SPAN_KIND
from ..._schema.genai import OPERATION, operation_of
from ..._schema.ids import SPAN_ID
from ..support.setup import Setup
from ..wire.reports import Begin, Report
from ..wire.sending import sending

HTTP_METHODS = frozenset((HTTP_METHOD, "http.method"))

# Instrumentations of models' clients. Many give a span its attributes only after its start.
_CLIENT_SCOPE = re.compile(
    r"(?:openinference|opentelemetry)\.instrumentation\.(?:genai\.)?(?:openai(?:_v2|\.v1)?|anthropic"
    r"|bedrock|cohere|google_genai|google_generativeai|groq|litellm|mistralai|ollama|together|vertexai)"
)
_ANTHROPIC_SCOPE = "com.anthropic.sdk.python"
_ADK_SCOPE = "gcp.vertex.agent"
# What the wire knows better, and would count twice.
_ABOUT_THE_CALL = (
    *("gen_ai.", "llm.", "ai.", "embedding.", "openinference.", "traceloop.", "input.", "output."),
    *("openai.", "anthropic.", "litellm.", f"{_ADK_SCOPE}.", ERROR_TYPE, SPAN_KIND),
    *("http.", "url.", "server.", "net.", "network.", "user_agent."),
)


def is_redundant(span: Any, scope: str) -> bool:
    """ADK adds a span for the results of tools that ran together, when they have all ended."""
    return scope == _ADK_SCOPE and span.name == "execute_tool (merged)"


def is_setup(span: Any) -> bool:
    """AutoGen, for one, makes a span whenever an agent's object is made."""
    return bool(span.attributes.get(OPERATION) == "create_agent")


def is_declared_call(attributes: Mapping[str, Any]) -> bool:
    """To name a model is not enough, since the app's span around a whole task may do that."""
    return operation_of(attributes) in ("chat", "embeddings")


def others_than_the_calls(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A span's attributes, without content and without its account of the call."""
    return without_content(
        {name: value for name, value in attributes.items() if not name.startswith(_ABOUT_THE_CALL)}
    )


def outgoing_id(span: Any) -> dict[str, str]:
    """The attribute that keeps the id of an app's span, which may have gone out in a header."""
    if span.kind not in (SpanKind.CLIENT, SpanKind.PRODUCER) or getattr(span, "is_private", False):
        return {}
    return {SPAN_ID: f"{span.get_span_context().span_id:016x}"}


class SpanReport(Report):
    def __init__(
        self,
        span: Any,
        setup: Setup,
        parent: RunningStep | None,
        start_ns: int | None,
        begin_own: Begin,
    ) -> None:
        super().__init__(setup.begin, span.name, parent, start_ns)
        self._span, self._begin_own = ref(span), begin_own
        self.is_exported = not getattr(span, "is_private", False)

    def attributes(self) -> dict[str, Any]:
        span = self._span()
        return {} if span is None else others_than_the_calls(span.attributes) | outgoing_id(span)

    def holds_caller(self) -> bool:
        return self.is_of_model and self.names_call and get_current_span() is self._span()

    def begin_own(self, **options: Any) -> RunningStep:
        return self._begin_own(**options)


def report_of(
    span: Any,
    scope: str,
    setup: Setup,
    parent: RunningStep | None,
    start_ns: int | None,
    begin_own: Begin,
) -> Report | None:
    """The span's report, if the wire may be about to record the same call or request."""
    is_client_kind = span.kind is SpanKind.CLIENT
    is_request = is_client_kind and not HTTP_METHODS.isdisjoint(span.attributes)
    is_clients_own = _CLIENT_SCOPE.fullmatch(scope) or (
        is_client_kind and scope == _ANTHROPIC_SCOPE
    )
    is_call = is_clients_own or _is_model_span(span, scope)
    if not is_call and not is_request:
        return None
    report = SpanReport(span, setup, parent, start_ns, begin_own)
    report.is_of_model, report.names_call = bool(is_call), not is_clients_own
    if parent and (outer := sending()) and outer.step is parent and (outer.is_call or not is_call):
        report.seen_as = parent  # the instrumentation of a transport, which lies beneath us
        parent.annotate(outgoing_id(span))
    return report


def _is_model_span(span: Any, scope: str) -> bool:
    """The conventions' name for such a span begins with its operation, but so may the app's own."""
    if is_declared_call(span.attributes) or (scope, span.name) == (_ADK_SCOPE, "call_llm"):
        return True
    is_conventional = span.kind is SpanKind.CLIENT or scope.startswith(
        (_ADK_SCOPE, "strands.", "agent_framework")
    )
    return is_conventional and is_declared_call({OPERATION: span.name.partition(" ")[0]})
