"""Reads traces from a running Jaeger, by version 3 of its query API, which Jaeger 2 keeps."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from statistics import median_low
from urllib.parse import urlsplit

import msgspec
import requests

from .._model.run import Run
from .._schema.raw_span import RawSpan
from .files import Warn, cause_of, warn_skipped
from .span_json import document_records
from .span_runs import Traces

TRACES_A_REQUEST = 100
TIMEOUT_SECONDS = 60

_MICROSECOND = 1000  # Jaeger's older stores keep no finer times
# With Cassandra, Jaeger looks at only this many of the latest spans for each trace asked for.
_SPANS_A_TRACE = 3
# Jaeger 2 answers these with 404, and Jaeger 1 the first with 500.
_NOTHING_FOUND = ("trace not found", "no traces found")


class _Error(msgspec.Struct):
    message: str = ""


class _Answer(msgspec.Struct):
    services: list[str] | None = None
    result: msgspec.Raw = msgspec.Raw()
    error: _Error | None = None


_decode_answers = msgspec.json.Decoder(_Answer).decode_lines


class JaegerServer:
    """Raises OSError where the server cannot be reached, and ValueError for a bad answer."""

    def __init__(self, url: str, warn: Warn = warn_skipped) -> None:
        parts = urlsplit(url)
        self._api = parts._replace(
            path=f"{parts.path.rstrip('/')}/api/v3", query="", fragment=""
        ).geturl()
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._warn = warn
        self._session = requests.Session()

    def runs_of_traces(self, otel_ids: Iterable[str]) -> Iterator[Run]:
        for otel_id in otel_ids:
            # Or Jaeger would move spans to make up for what it takes for clock skew.
            yield from self._runs(self._spans(f"traces/{otel_id}", {"raw_traces": "true"}))

    def runs_between(self, since_ns: int, until_ns: int, service: str | None) -> Iterator[Run]:
        """The runs of each trace in which a span of that service, or of any, began in that time."""
        seen: set[str] = set()
        for name in self._services() if service is None else [service]:
            for spans in self._pages(name, since_ns, until_ns):
                fresh = [span for span in spans if span.trace_id not in seen]
                seen.update(span.trace_id for span in fresh)
                yield from self._runs(fresh)

    def _services(self) -> list[str]:
        return [name for answer in self._get("services", {}) for name in answer.services or ()]

    def _pages(self, service: str, since_ns: int, until_ns: int) -> Iterator[list[RawSpan]]:
        """The API has no cursor, so a time whose answer may be short is asked for again."""
        windows = [(since_ns, until_ns, TRACES_A_REQUEST)]
        while windows:
            start_ns, end_ns, limit = windows.pop()
            query = {
                "service_name": service,
                "start_time_min": _rfc3339(start_ns),
                "start_time_max": _rfc3339(end_ns),
                "num_traces": str(limit),  # search_depth is its later name
                "search_depth": str(limit),
                "raw_traces": "true",
            }
            spans = self._spans("traces", {f"query.{key}": value for key, value in query.items()})
            yield spans
            traces = len({span.trace_id for span in spans})
            starts = [span.start_ns for span in spans if span.service == service]
            found = sum(start_ns - _MICROSECOND < t <= end_ns for t in starts)
            if traces < limit and found < limit * _SPANS_A_TRACE:
                continue
            inner = [t for t in starts if start_ns + _MICROSECOND <= t <= end_ns - _MICROSECOND]
            if inner and traces >= TRACES_A_REQUEST:
                middle_ns = median_low(inner)
                windows += [(middle_ns, end_ns, limit), (start_ns, middle_ns, limit)]
            else:  # they are few and large, or all began at one of its ends
                windows.append((start_ns, end_ns, max(limit * 2, found // _SPANS_A_TRACE + 1)))

    def _runs(self, spans: list[RawSpan]) -> Iterator[Run]:
        traces = Traces()
        traces.add(spans, self._skip)
        return traces.runs()

    def _spans(self, path: str, parameters: dict[str, str]) -> list[RawSpan]:
        spans: list[RawSpan] = []
        for answer in self._get(path, parameters):
            document = bytes(answer.result) or b"{}"
            found = [r for r in document_records(document, self._skip) if isinstance(r, RawSpan)]
            if b'"instrumentationLibrarySpans":' in document:
                _rename_events(found)
            spans += found
        return spans

    def _skip(self, cause: str) -> None:
        self._warn(f"{self.name}: skipped a span: {cause}")

    def _get(self, path: str, parameters: dict[str, str]) -> list[_Answer]:
        try:
            response = self._session.get(
                f"{self._api}/{path}", params=parameters, timeout=TIMEOUT_SECONDS
            )
        except requests.RequestException as error:  # whose text may hold the URL's password
            raise OSError(f"{self.name}: no answer from Jaeger ({type(error).__name__})") from None
        if response.status_code in (401, 403):
            raise ValueError(
                f"{self.name}: access was refused (status {response.status_code}); "
                "the URL may hold a user and a password, as in https://USER:PASSWORD@HOST"
            )
        try:
            answers = _decode_answers(response.content)
        except ValueError as error:
            cause = cause_of(error) if response.ok else f"status {response.status_code}"
            raise ValueError(
                f"{self.name}: not Jaeger's query API, which is usually on port 16686 ({cause})"
            ) from None
        for failure in filter(None, (answer.error for answer in answers)):
            if failure.message.lower().endswith(_NOTHING_FOUND):
                return []
            raise ValueError(f"{self.name}: Jaeger answered: {failure.message[:200]}")
        if not response.ok:
            raise ValueError(f"{self.name}: Jaeger answered with status {response.status_code}")
        return answers


def _rename_events(spans: list[RawSpan]) -> None:
    """Releases of 2022 name an event by its field ``message``, though its name is in ``event``."""
    for event in (event for span in spans for event in span.events):
        if "event" in event.attributes:
            message, event.name = event.name, str(event.attributes.pop("event"))
            if message not in ("", event.name):
                event.attributes["message"] = message


def _rfc3339(time_ns: int) -> str:
    seconds, nanoseconds = divmod(time_ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{nanoseconds:09}Z"
