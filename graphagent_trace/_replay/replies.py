"""A recorded attempt of a model call, as the server's answer."""

from typing import Any

from .._adapters.wire.messages import Answer
from .._content import apis
from .._model.run import Step
from .._schema.conventions import HTTP_STATUS
from .values import NotRestorable, check_whole

# OpenAI's and Anthropic's clients then try again at once.
_FAILURE_HEADERS = {"content-type": "application/json", "retry-after-ms": "1"}


def answer_from(step: Step, body: Any, request: apis.Request) -> Answer:
    """``body`` is the step's output. Raises `NotRestorable`."""
    check_whole(step, body)
    status, error = step.attributes.get(HTTP_STATUS, 0), step.error or {}
    failure = error.get("type", ""), error.get("message", "the reply was cut short")
    broken = Answer(0, failure=failure)
    if not status:
        return broken
    if status >= 400:
        _, chunks = apis.write_reply(request._replace(framing=None), body or {})
        return Answer(status, _FAILURE_HEADERS, chunks)
    if body is None:
        if step.status == "OK":
            raise NotRestorable("its reply could not be read when it was recorded")
        return broken._replace(status=status)
    try:
        content_type, chunks = apis.write_reply(request, body)
    except ValueError as problem:
        raise NotRestorable(str(problem)) from None
    headers = {"content-type": content_type}
    if step.status == "OK" or _reports_error(request, chunks):
        return Answer(status, headers, chunks)
    while chunks and _is_finished(request, chunks):
        chunks.pop()
    return broken._replace(status=status, headers=headers, chunks=chunks)


def _reports_error(request: apis.Request, chunks: list[bytes]) -> bool:
    reply = apis.read_reply(request, b"".join(chunks))
    return reply is not None and reply.error is not None


def _is_finished(request: apis.Request, chunks: list[bytes]) -> bool:
    reply = apis.read_reply(request, b"".join(chunks))
    return reply is not None and reply.finished
