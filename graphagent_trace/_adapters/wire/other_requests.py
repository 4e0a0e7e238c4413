"""A request inside a run that is no model call. Neither its body nor its query is recorded."""

import sys
from contextvars import ContextVar

from graphagent._adapting import RunningStep, plain_text

from ..._schema.conventions import HTTP_METHOD, RESEND_COUNT
from ..support.setup import Setup
from .attempts import Attempt
from .hosts import is_billed, is_telemetry, without_tokens
from .messages import Request
from .reports import open_reports
from .unread import UNKNOWN_API, count_unread


class OtherRequest(Attempt):
    latest = ContextVar("graphagent.request", default=None)


def other_request(
    setup: Setup,
    request: Request,
    body: object,
    parent: RunningStep | None,
    clock_ns: int | None,
) -> Attempt | None:
    if is_telemetry(request) or _is_exporting():
        return None
    reports = list(open_reports(parent))
    # A framework may call a model whose API we don't read. The request then lies inside its call.
    call = next((r for r in reports if r.is_of_model and not r.seen_as), None)
    parent = parent if call is None else call.step()
    attempt = None
    if parent is not None and parent.run.is_open:
        attempt = OtherRequest(request, body)
        method = plain_text(request.method)
        attempt.begin(
            setup.begin, f"{method} {request.host}", parent, clock_ns, {HTTP_METHOD: method}
        )
        step = attempt.step
        if step.attempt > 1:
            step.annotate({RESEND_COUNT: step.attempt - 1})
        if step.wants_content:
            step.capture_if_asked(input=without_tokens(request.path))
        for report in reports:
            if not report.is_of_model:
                report.seen_as = step
                step.annotate(report.attributes() | step.fields["attributes"])
    if call is None and is_billed(request):
        count_unread(attempt.step if attempt else None, request.host, UNKNOWN_API)
    return attempt


def _is_exporting() -> bool:
    """OpenTelemetry's processors say so while they export, whatever the address."""
    context = sys.modules.get("opentelemetry.context")
    key = getattr(context, "_SUPPRESS_INSTRUMENTATION_KEY", None)
    return context is not None and key is not None and bool(context.get_value(key))
