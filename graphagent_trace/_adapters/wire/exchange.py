"""One request and its reply, whatever the client. No fault of ours here reaches the program."""

from __future__ import annotations

import re
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, Protocol

from graphagent._adapting import (
    RunningStep,
    current_step,
    logger,
    make_current,
    reraise_if_from_signal,
    restore_current,
)

from ..._content.apis import provider_at
from ..support.callers import headers_of
from ..support.setup import Setup
from .attempts import Attempt, Outcome
from .hosts import takes_context
from .messages import WHOLE_BODIES, Answer, Decode, Request, Sink, Upload, as_bytes, header_of
from .model_calls import may_be_model_call, model_call
from .other_requests import other_request
from .sending import Sending, is_being_sent

_DONE = (b"data: [DONE]\n\n", b"data: [DONE]\r\n\r\n")
_LAST_EVENT = re.compile(rb"event: (?:message_stop|response\.(?:completed|incomplete|failed))\r?\n")


class Answerer(Protocol):
    """May answer a request in the server's place, or give None to let it be sent.

    It is asked once the attempt's step has begun, and its answer is recorded as any reply is.
    What it raises reaches the program.
    """

    def answer(self, attempt: Attempt) -> Answer | None: ...

    async def answer_async(self, attempt: Attempt) -> Answer | None: ...


class Wire:
    """What the clients' modules share while tracing is on."""

    answerer: Answerer | None = None
    """Set on the class, for all clients."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._has_warned = False

    def open(
        self,
        describe: Callable[[Any], Request],
        read_body: Callable[[Any], object],
        outgoing: Any,
        decode: Decode,
    ) -> Exchange | None:
        """The exchange for a client's request, or None if there is nothing to do for it.

        Args:
            read_body: Gives the body as the client holds it. Any but text or bytes is a stream.
            outgoing: The client's own request, which has ``headers``.
        """
        try:
            if not self.setup.is_on:
                return None
            request, parent = describe(outgoing), current_step()
            may_be_call = may_be_model_call(request)
            if parent is None and not may_be_call and not provider_at(request.host):
                return None
            if is_being_sent(request, may_be_call, parent):
                return None
            exchange = Exchange(self, request, outgoing.headers, decode, parent, may_be_call)
            body = read_body(outgoing)
            if may_be_call and not isinstance(body, WHOLE_BODIES):
                exchange.upload = Upload()
            else:
                exchange.begin(body)
        except Exception as error:
            self.warn(error)
            return None
        return exchange

    def warn(self, error: Exception) -> None:
        reraise_if_from_signal(error)
        if not self._has_warned:
            self._has_warned = True
            logger.warning("A request could not be recorded", exc_info=error)


class Exchange(Sink):
    """A client sends inside ``with exchange``, calls `replied`, and hands over the reply's chunks.

    Attributes:
        upload: Set if the request's body must be copied as it is sent. Only then do we learn
            whether it is a model call.
    """

    upload: Sink | None = None
    _attempt: Attempt | None = None
    _has_events = _is_ending = False

    def __init__(
        self,
        wire: Wire,
        request: Request,
        headers: Any,
        decode: Decode,
        parent: RunningStep | None,
        may_be_call: bool,
    ) -> None:
        super().__init__(keeps=False)
        self._wire, self._request, self._headers, self._decode = wire, request, headers, decode
        self._parent, self._may_be_call = parent, may_be_call
        self._clock_ns = perf_counter_ns()
        self._status, self._encoding = 0, ""
        self._first_chunk_ns = 0

    def begin(self, body: object, clock_ns: int | None = None) -> None:
        setup, request, parent = self._wire.setup, self._request, self._parent
        if self._may_be_call and isinstance(body, WHOLE_BODIES):
            body = as_bytes(body)
            is_json = body.startswith(b"{")
            encoding = None if is_json else header_of(self._headers, "content-encoding")
            plain = self._decode(body, encoding) if encoding else body
            self._attempt = model_call(setup, request, plain, parent, clock_ns)
        if self._attempt is None:
            self._attempt = other_request(setup, request, body, parent, clock_ns)

    def guarded(self, function: Callable[..., object], *args: object) -> None:
        try:
            function(*args)
        except Exception as error:
            self._wire.warn(error)
            self._finish(is_whole=False)

    # Sending

    def __enter__(self) -> None:
        attempt = self._attempt
        step = None if attempt is None else attempt.step
        is_call = self.upload is not None or (attempt is not None and attempt.reads_reply)
        self._sending = Sending(self._request, step or self._parent, is_call)
        self._sending.__enter__()
        self._way_back = None if step is None else make_current(step)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._sending.__exit__()
        if self._way_back is not None:
            restore_current(self._way_back)
        self._way_back = None
        if self.upload is not None:
            self.guarded(self.begin, self.upload.take(), self._clock_ns)
        if error is not None:
            self.fail(error)

    def context_headers(self) -> dict[str, str]:
        """The headers to add, which carry the trace's context."""
        attempt = self._attempt
        if attempt is None or attempt.reads_reply or not takes_context(self._request):
            return {}
        ours = headers_of(attempt.step)
        free = {name: ours[name] for name in ours if header_of(self._headers, name) is None}
        return free if "traceparent" in free else {}

    def answer(self) -> Answer | None:
        answerer, attempt = Wire.answerer, self._attempt
        return answerer.answer(attempt) if answerer and attempt else None

    async def answer_async(self) -> Answer | None:
        answerer, attempt = Wire.answerer, self._attempt
        return await answerer.answer_async(attempt) if answerer and attempt else None

    # Receiving

    def replied(self, status: int, headers: Any, *, is_decoded: bool = False) -> None:
        self._status = status
        if self._attempt is not None and self._attempt.reads_reply:
            self._chunks, self._reply_headers = [], headers
            self._encoding = "" if is_decoded else headers.get("content-encoding") or ""
            self._has_events = "event-stream" in (headers.get("content-type") or "")

    def add(self, chunk: bytes) -> None:
        if self._chunks is None:
            return
        if not self._first_chunk_ns:
            self._first_chunk_ns = perf_counter_ns()
        Sink.add(self, chunk)
        # A program may act on the last event, and run its tools, before it closes the stream.
        if self._has_events and (
            self._is_ending or chunk.endswith(_DONE) or _LAST_EVENT.search(chunk)
        ):
            self._is_ending = True
            if chunk.endswith((b"\n\n", b"\n\r\n")):
                self.end()

    def end(self) -> None:
        self._finish(is_whole=True)

    def close(self) -> None:
        self._finish(is_whole=False)

    def fail(self, error: BaseException) -> None:
        self._finish(is_whole=False, error=None if isinstance(error, GeneratorExit) else error)

    __del__ = close  # the program dropped the reply

    def _finish(self, *, is_whole: bool, error: BaseException | None = None) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return
        outcome = Outcome(self._status, is_whole, error)
        try:
            try:
                if body := self.take():
                    body = self._decode(body, self._encoding) if self._encoding else body
                    first_chunk_ns = self._first_chunk_ns + attempt.step.run.epoch_ns
                    attempt.read(body, self._reply_headers, first_chunk_ns)
            finally:
                attempt.end(outcome)
        except Exception as problem:
            self._wire.warn(problem)
