"""What a request's address says: a model provider, telemetry, or a service to send context to."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from ipaddress import ip_address

from ..._content.apis import provider_at
from ..support.setup import Setup
from .messages import Request

# What providers bill for, beside the APIs that we read.
_BILLED_PATH = re.compile(
    r"/(completions|chat|embed|rerank|ocr|realtime|invoke(-with-response-stream)?|videos"
    r"|responses/compact|images/\w+|audio/\w+|interactions|batches|threads/(.+/)?runs|async-invoke)$"
    r"|:(predict\w*|\w*[rR]awPredict|batchGenerateContent)$"
)
_TELEMETRY_HOST = re.compile(
    r"""
    (.*\.)?(smith\.langchain\.com | langfuse\.com | posthog\.com | sentry\.io | datadoghq\.(com|eu)
    | honeycomb\.io | nr-data\.net | segment\.(io|com) | scarf\.sh | arize\.com | agentops\.ai
    | traceloop\.com | (logfire[\w-]*)\.pydantic\.dev | applicationinsights\.azure\.com)
    | telemetry\..*
    """,
    re.VERBOSE,
)
# OTLP, the Agents SDK, Zipkin, Jaeger, Langfuse, LangSmith, Sentry, Datadog and Pushgateway.
_TELEMETRY_PATH = re.compile(
    r"(/v1/(traces|metrics|logs)|/v1/traces/ingest|/api/v2/spans|^/api/traces"
    r"|/api/public/ingestion|/runs/multipart|^/api/\d+/envelope|^/v0\.\d/traces|^/metrics/job/.*)/?$"
)
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,19}(?![a-z])|[A-Z]{2,5}(?![A-Z])|[-_.~,:=@ ])+")
_SHORT_NAME = re.compile(r".{0,5}|\d{1,9}|v\d+(alpha|beta)\d*|\d{4}-\d\d-\d\d")

_propagation: list[tuple[str, ...] | None] = []


def is_billed(request: Request) -> bool:
    """Whether a provider charges for this request."""
    is_work = request.method == "POST" or request.scheme == "wss"
    return is_work and bool(provider_at(request.host) and _BILLED_PATH.search(request.path))


def is_telemetry(request: Request) -> bool:
    if request.method not in ("GET", "HEAD") and _TELEMETRY_PATH.search(request.path):
        return True
    return _TELEMETRY_HOST.fullmatch(request.host) is not None


def without_tokens(path: str) -> str:
    """A path keeps only its words and short names, since any other part may be a credential."""
    return "/".join(
        part
        if _SHORT_NAME.fullmatch(part) or (len(part) <= 64 and _WORDS.fullmatch(part))
        else "[secret]"
        for part in path.split("/")
    )


def checked_hosts(propagate: Iterable[str] | None) -> tuple[str, ...] | None:
    if propagate is None:
        return None
    hosts = (propagate,) if isinstance(propagate, str) else tuple(propagate)
    for host in hosts:
        if not isinstance(host, str) or not host or "/" in host:
            raise ValueError(
                f"propagate takes hosts, such as 'billing:8080' or '*.internal', not {host!r}"
            )
    return tuple(host.lower() for host in hosts)


def propagate_to(hosts: tuple[str, ...] | None, setup: Setup) -> None:
    """Send the trace's context to these hosts, or with None to loopback. The latest call counts."""
    _propagation.append(hosts)
    setup.on_stop(partial(_propagation.remove, hosts))


def sends_context() -> bool:
    return bool(_propagation) and _propagation[-1] != ()


def takes_context(request: Request) -> bool:
    hosts, host = _propagation[-1] if _propagation else (), request.host.lower()
    if hosts is None:
        return _is_loopback(host)
    with_port = f"{host}:{request.real_port}"
    return any(fnmatchcase(host, name) or fnmatchcase(with_port, name) for name in hosts)


@lru_cache(maxsize=1024)
def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
