"""Looks at what an openai or anthropic client sends, for the step of its instrumentation's span.

Instrumentations report a prompt only as the call ends, and leave out parts of it, such as a tool
result's ``is_error``. The two clients have the same base class, which sees the request whole.
"""

import sys
from functools import wraps
from typing import Any

from opentelemetry import trace

from graphagent._adapting import CONTENT_CUT, plain_content

from ..._content.apis.chat import request_input
from ..._schema.genai import PREVIOUS_RESPONSE_ID, is_model_call
from ..support.setup import Setup
from .steps import SpanStep, never_raising

_CHAT_PATHS = ("/chat/completions", "/responses", "/messages")


def watch_requests(module: str, setup: Setup) -> None:
    base = sys.modules[module]
    build = base.BaseClient._build_request

    @wraps(build)
    def note_and_build(client: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        if setup.is_on:
            _note_request(options)
        return build(client, options, *args, **kwargs)

    setup.patch(base.BaseClient, "_build_request", note_and_build)


@never_raising
def _note_request(options: Any) -> None:
    span: Any = trace.get_current_span()
    body, step = options.json_data, SpanStep.step_of(span)
    if step is None or not isinstance(body, dict) or not is_model_call(span.attributes):
        return
    if not options.url.partition("?")[0].endswith(_CHAT_PATHS):
        return
    if isinstance(previous := body.get("previous_response_id"), str):
        step.annotate({PREVIOUS_RESPONSE_ID: previous})
    if step.wants_content:
        copy = plain_content(body)
        request = request_input(copy.value, from_model_call=True)
        step.capture_if_asked(input=request if request["messages"] else None)
        if copy.cut:
            step.annotate({CONTENT_CUT: True})
