"""OTLP over HTTP, in protobuf or JSON."""

import gzip
import zlib
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from time import time

import msgspec
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.sdk.resources import Resource
from requests import RequestException, Response, Session
from requests.exceptions import InvalidHeader, SSLError

from graphagent_trace._schema import SpanFields
from graphagent_trace._views import json_request

from .collector import (
    MAX_ANSWER_BYTES,
    USER_AGENT,
    Accepted,
    Answer,
    NetworkCollector,
    Refused,
    TooLarge,
    Unavailable,
    acceptance_in,
    quoting,
)

PROTOBUF = "application/x-protobuf"
JSON = "application/json"

_RETRYABLE = (429, 502, 503, 504)
_COMPRESS = {"gzip": gzip.compress, "deflate": zlib.compress}
_COMPRESSION_LEVEL = 6  # gzip's default of 9 is far slower, and gains little


class _PartialSuccess(msgspec.Struct, rename="camel"):
    rejected_spans: int | None = None
    error_message: str | None = None


class _JsonAnswer(msgspec.Struct, rename="camel"):
    """A success may have the first field, and a failure the second."""

    partial_success: _PartialSuccess | None = None
    message: str | None = None


class HttpCollector(NetworkCollector):
    def encode(self, spans: list[SpanFields], resource: Resource) -> bytes:
        if self._settings.protocol == "http/json":
            return json_request(spans, resource.attributes)
        return super().encode(spans, resource)

    def _connect(self) -> Session:
        settings = self._settings
        session: Session = self._provided_credentials() or Session()
        session.headers.update({"User-Agent": USER_AGENT, **settings.headers})
        session.headers["Content-Type"] = JSON if settings.protocol == "http/json" else PROTOBUF
        if settings.compression in _COMPRESS:
            session.headers["Content-Encoding"] = settings.compression
        if "authorization" in settings.headers and session.auth is None:
            session.auth = lambda request: request  # or a ~/.netrc would replace that header
        if settings.client_certificate:
            key = settings.client_key or settings.client_certificate
            session.cert = (settings.client_certificate, key)
        return session

    def _post(self, connection: Session, body: bytes) -> Answer:
        settings = self._settings
        if settings.compression in _COMPRESS:
            body = _COMPRESS[settings.compression](body, _COMPRESSION_LEVEL)  # type: ignore[operator]
        try:
            with connection.post(
                settings.url,
                body,
                timeout=settings.timeout,
                verify=settings.certificate,  # on the session, REQUESTS_CA_BUNDLE would beat it
                allow_redirects=False,
                stream=True,
            ) as response:
                return _answer(response)
        # Their text is left out, since it quotes the URL or the header, secrets and all.
        except InvalidHeader:
            return Refused("a header in OTEL_EXPORTER_OTLP_HEADERS is not valid")
        except RequestException as error:
            if isinstance(error, SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
                return Refused("its certificate is not trusted; see OTEL_EXPORTER_OTLP_CERTIFICATE")
            return Unavailable(f"no answer ({type(error).__name__})")


def _answer(response: Response) -> Answer:
    status = response.status_code
    content_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    content = bytearray()
    for chunk in response.iter_content(2**16):
        content += chunk
        if len(content) > MAX_ANSWER_BYTES:
            return Refused(f"the answer, HTTP {status}, is too long to be a collector's")
    if 200 <= status < 300:
        return _success(content_type, bytes(content))
    cause = f"HTTP {status} {response.reason or ''}".strip()
    cause = quoting(cause, _complaint(content_type, bytes(content)))
    if status in _RETRYABLE:
        return Unavailable(cause, _seconds_until(response.headers.get("Retry-After", "")))
    if status == 413:
        return TooLarge(cause)
    return Refused(f"{cause}, and redirects are not followed" if status < 400 else cause)


def _success(content_type: str, content: bytes) -> Answer:
    if content_type == "text/html":
        return Refused("the answer was a web page, not a collector's")
    if content_type != JSON:
        return acceptance_in(content)
    partial = _from_json(content).partial_success or _PartialSuccess()
    return Accepted(partial.rejected_spans or 0, partial.error_message or "")


def _complaint(content_type: str, content: bytes) -> str | None:
    """A collector explains a failure in a Status message, and a proxy often in plain text."""
    if content_type == JSON and (message := _from_json(content).message):
        return message
    if content_type in (JSON, "text/plain"):
        return content.decode(errors="replace").strip()
    try:
        return str(Status.FromString(content).message)
    except DecodeError:
        return None


def _from_json(content: bytes) -> _JsonAnswer:
    try:
        return msgspec.json.decode(content, type=_JsonAnswer, strict=False)  # counts are strings
    except (ValueError, RecursionError):
        return _JsonAnswer()


def _seconds_until(retry_after: str) -> float:
    """The header holds either seconds or a date."""
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(0, mktime_tz(date) - time())
    return 0
