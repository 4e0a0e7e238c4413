"""Gets spans to a collector: in requests that it takes, at its pace, and through an outage."""

from collections.abc import Callable, Iterable, Iterator
from random import SystemRandom
from threading import Event
from time import monotonic
from typing import Any, NamedTuple

from opentelemetry.sdk.resources import Resource

from graphagent._adapting import CONTENT_SHED, reraise_if_from_signal
from graphagent_trace._schema import SpanFields, remove_content

from .collector import Accepted, Answer, Collector, Refused, TooLarge, Unavailable, quoting

BATCH_BYTES = 2**19  # the aim, under the 1 MiB at which proxies often stop
BATCH_SECONDS = 0.5  # `redact` may be slow, and then what is ready must not wait for the rest
REQUEST_BYTES = 7 * 2**19  # the limit, under gRPC's 4 MiB
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 8
THROTTLE_SECONDS = 300  # for how long a request is kept while the collector asks for pauses
LONGEST_QUIET_SECONDS = 3600

_SPAN_BYTES = 300
_LINK_OR_EVENT_BYTES = 48
_jitter = SystemRandom().uniform  # the global generator is the program's, which may have seeded it


class Outcome(NamedTuple):
    """What became of some spans. If any or their logs were lost, ``cause`` says why."""

    sent: int = 0
    failed: int = 0
    lost_logs: int = 0
    cause: str = ""
    unreachable: bool = False
    shed_content: int = 0


class Sender:
    """Sends one request at a time.

    Args:
        patience: Gives the seconds for which to keep trying a collector that is down.
        abandoned: Set once nobody waits for the outcome any more.
        warn: Is told of trouble that has cost no step.
        silent_seconds: For how long an outage goes without such a warning.
    """

    def __init__(
        self,
        collector: Collector,
        resource: Resource,
        patience: Callable[[], float],
        abandoned: Event,
        warn: Callable[[str], None],
        silent_seconds: float = 0,
    ) -> None:
        self._collector = collector
        self._resource = resource
        self._patience = patience
        self._abandoned = abandoned
        self._warn = warn
        self._silent_seconds = silent_seconds
        self._quiet_until = 0.0
        self._quiet_ended = Event()

    def end_long_quiet(self) -> None:
        """Try again now, if the collector asked for a pause too long to keep a request for."""
        self._quiet_ended.set()

    def send(self, spans: Iterable[SpanFields]) -> Iterator[Outcome]:
        """Reads and sends only as far as the outcomes are taken."""
        batch: list[SpanFields] = []
        room, due = BATCH_BYTES, monotonic() + BATCH_SECONDS
        for span in spans:
            size = _rough_size(span)
            if batch and (size > room or monotonic() > due):
                yield from self._send_batch(batch)
                batch, room, due = [], BATCH_BYTES, monotonic() + BATCH_SECONDS
            batch.append(span)
            room -= size
        if batch:
            yield from self._send_batch(batch)

    def _send_batch(self, spans: list[SpanFields]) -> Iterator[Outcome]:
        """A batch that cannot go whole is halved, so that no span costs another its place."""
        answer = self._answer(spans)
        if isinstance(answer, TooLarge) and len(spans) > 1:
            yield from self._send_batch(spans[: len(spans) // 2])
            yield from self._send_batch(spans[len(spans) // 2 :])
            return
        shed = isinstance(answer, TooLarge) and remove_content(spans[0].attributes)
        if shed:
            spans[0].attributes[CONTENT_SHED] = True
            answer = self._answer(spans)
        while isinstance(answer, TooLarge) and _shrink(spans[0]):
            answer = self._answer(spans)
        if not isinstance(answer, Accepted):
            unreachable = isinstance(answer, Unavailable)
            yield Outcome(failed=len(spans), cause=answer.cause, unreachable=unreachable)
            return
        rejected = max(0, min(answer.rejected, len(spans)))
        lost_logs = spans[0].dropped_events  # only a span that went alone was shrunk
        cause = ""
        if rejected:
            cause = quoting("the collector rejected spans", answer.message)
        elif lost_logs:
            cause = f"the span {spans[0].name[:80]!r} has too many logs"
        elif answer.message:
            self._warn(quoting("the collector warns", answer.message))
        yield Outcome(len(spans) - rejected, rejected, lost_logs, cause, shed_content=int(shed))

    def _answer(self, spans: list[SpanFields]) -> Answer:
        try:
            body = self._collector.encode(spans, self._resource)
        except (TypeError, ValueError) as error:
            cause = f"a span cannot be encoded: {error}"
            return TooLarge(cause) if len(spans) > 1 else Refused(cause)  # halving will find it
        if len(body) > REQUEST_BYTES:
            return TooLarge(f"the span {spans[0].name[:80]!r} is too large for a request")
        if (quiet := self._quiet_until - monotonic()) > 0:
            self._warn(f"the collector asked for a pause, so spans wait for {quiet:.0f} s more")
            self._quiet_ended.wait(quiet)
            self._quiet_until = 0
        if self._abandoned.is_set():
            return Unavailable("closed with steps undelivered")
        return self._export_with_retries(spans, body)

    def _export_with_retries(self, spans: list[SpanFields], body: bytes) -> Answer:
        started, backoff = monotonic(), FIRST_PAUSE_SECONDS
        while True:
            try:
                answer = self._collector.export(spans, self._resource, body)
            except Exception as error:
                reraise_if_from_signal(error)  # `send` runs in the program's thread
                return Refused(f"the exporter raised {type(error).__name__}: {error}")
            if not isinstance(answer, Unavailable):
                return answer
            asked = answer.asked_pause
            pause = max(asked * _jitter(1, 1.1), backoff * _jitter(0.8, 1.2))
            left = started + (THROTTLE_SECONDS if asked else self._patience()) - monotonic()
            if left <= asked:
                self._quiet_until = monotonic() + min(asked, LONGEST_QUIET_SECONDS)
                self._quiet_ended.clear()
                return answer
            pause = min(pause, left)
            if asked or monotonic() - started >= self._silent_seconds:
                self._warn(f"{answer.cause}; trying again in {pause:.1f} s")
            if self._abandoned.wait(pause):
                return answer
            backoff = min(2 * backoff, LONGEST_PAUSE_SECONDS)


def _shrink(span: SpanFields) -> bool:
    """Drop the earlier half of its links or of its events. False if it has neither."""
    if span.events and len(span.links) * _LINK_OR_EVENT_BYTES <= _rough_size(span) // 2:
        span.dropped_events += _halve(span.events)
    elif span.links:
        span.dropped_links += _halve(span.links)  # an attribute repeats them anyway
    else:
        return False
    return True


def _halve(items: list[Any]) -> int:
    dropped = (len(items) + 1) // 2
    del items[:dropped]
    return dropped


def _rough_size(span: SpanFields) -> int:
    """Quick, and near enough to fill a batch. The request itself is measured exactly."""
    size = _SPAN_BYTES + _LINK_OR_EVENT_BYTES * (len(span.links) + len(span.events))
    for value in span.attributes.values():
        if type(value) is str:
            size += len(value)
    for event in span.events:
        size += len(event.name) + sum(len(str(value)) for value in event.attributes.values())
    return size
