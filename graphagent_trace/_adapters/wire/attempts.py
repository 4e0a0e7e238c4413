"""What all requests' steps share: their address and status, and how retries are told apart."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any, ClassVar, NamedTuple

from graphagent._adapting import RunningStep, plain_text

from ..._schema.conventions import HTTP_STATUS, SPAN_KIND
from ..._schema.genai import HOST, PORT
from .messages import Request
from .reports import Begin

_RETRIED_STATUSES = (408, 409, 425, 429)  # and those of 500 and more
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_WORD_WITH_A_SLASH = re.compile(r"(?<!\S)[^\s/]*/\S*")


Verdict = tuple[str, dict[str, str] | None]
"""A step's status and its error."""


class Outcome(NamedTuple):
    """How an exchange ended. ``status`` is 0 if no reply came."""

    status: int
    is_whole: bool
    error: BaseException | None


class Failure:
    """Filled in if a request fails in a way that clients try again."""

    key: tuple[Request, int] | None = None
    step: RunningStep


class Attempt:
    """One request's step. The same request, sent again by the same context, is its next attempt."""

    reads_reply: ClassVar[bool] = False
    latest: ClassVar[ContextVar[Failure | None]]

    step: RunningStep

    def __init__(self, request: Request, body: object) -> None:
        self.request, self._body = request, body

    def begin(
        self,
        begin: Begin,
        name: str,
        parent: RunningStep | None,
        clock_ns: int | None,
        attributes: Mapping[str, Any],
        **options: Any,
    ) -> None:
        """``clock_ns`` is the request's start by `time.perf_counter_ns`, unless that is now."""
        request, before = self.request, self.latest.get()
        if before and before.key and before.step.parent is parent and before.key == self._key():
            options.update(after=(before.step.id,), via="retry", attempt=before.step.attempt + 1)
        if clock_ns is not None and parent is not None:
            options["start_ns"] = clock_ns + parent.run.epoch_ns
        self._failure = Failure()
        self.latest.set(self._failure)
        # Observers are to know at its start what kind of step this is.
        address = {SPAN_KIND: "client", HOST: plain_text(request.host), PORT: request.real_port}
        options.setdefault("fields", {})["attributes"] = {**address, **attributes}
        # The program may go on reading a reply after the step that asked for it has ended.
        self.step = begin(name, parent=parent, outlasts=True, **options)

    def read(self, body: bytes, headers: Mapping[str, str], first_chunk_ns: int) -> None:
        """Take what the step needs from the reply, if `reads_reply`. The time is the run's."""

    def end(self, outcome: Outcome) -> None:
        status, error = self.verdict(outcome)
        if outcome.status:
            self.step.annotate({HTTP_STATUS: outcome.status})
        is_refused = 400 <= outcome.status < 500 and outcome.status not in _RETRIED_STATUSES
        if error is not None and not is_refused:
            self._failure.key, self._failure.step = self._key(), self.step
        # This may be a finalizer, which runs under any lock.
        self.step.run.trace.without_deadlock(self.step.end, status, status == "OK", error)

    def verdict(self, outcome: Outcome) -> Verdict:
        status, error = outcome.status, outcome.error
        if status >= 400:
            return "ERR", described(f"HTTP {status}", _PHRASES.get(status, ""))
        if isinstance(error, Exception):
            kind = type(error).__name__
            # A client's message may quote the path or the query, and either may be a credential.
            message = _WORD_WITH_A_SLASH.sub("[address]", plain_text(error))
            return "TIMEOUT" if "Timeout" in kind else "ERR", described(kind, message)
        return "OK" if status and error is None else "CANCELLED", None

    def _key(self) -> tuple[Request, int]:
        return self.request, hash(self._body) if isinstance(self._body, bytes | str) else 0


def described(kind: str, message: str) -> dict[str, str]:
    return {"type": plain_text(kind), "message": plain_text(message), "stack": ""}
