"""Where and how to send: an exporter's arguments, and the ``OTEL_EXPORTER_OTLP_*`` variables.

A wrong argument raises. A wrong variable never does, since no setting may stop the traced program.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import SplitResult, urlsplit

from opentelemetry.util.re import parse_env_headers

from .._delivery.ledger import logger

TRACES_PATH = "/v1/traces"
PROTOCOLS = ("http/protobuf", "http/json", "grpc")
COMPRESSIONS = ("none", "gzip", "deflate")
DEFAULT_TIMEOUT_SECONDS = 10.0
LONGEST_TIMEOUT_SECONDS = 86_400.0

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    """What a collector is reached with.

    Attributes:
        url: Whole, for HTTP. For gRPC it may lack a scheme.
        fault: Why nothing can be sent, if the environment names no usable endpoint.
        credential_provider: The name of an entry point that makes the session or credentials.
    """

    protocol: str
    url: str
    fault: str | None
    headers: dict[str, str]
    compression: str
    timeout: float
    insecure: bool
    certificate: str | None
    client_certificate: str | None
    client_key: str | None
    credential_provider: str | None

    @property
    def name(self) -> str:
        return f"{_without_secrets(self.url)} ({self.protocol})"


def read_settings(endpoint: str | None, protocol: str | None) -> Settings:
    protocol = _protocol(protocol) if protocol else _parsed("PROTOCOL", _protocol, PROTOCOLS[0])
    is_grpc = protocol == "grpc"
    url = endpoint or _variable("ENDPOINT") or f"http://localhost:{4317 if is_grpc else 4318}"
    fault = None
    if is_grpc:
        url = url.rstrip("/").removesuffix(TRACES_PATH)
    elif (parts := _http_parts(url)) is None:
        example = "a URL such as http://localhost:4318"
        fault = f"the OTLP endpoint must be {example}, not {_without_secrets(url)!r}"
        if endpoint:
            raise ValueError(fault)
    elif endpoint or not os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip():
        base = parts.path.rstrip("/").removesuffix(TRACES_PATH)  # only that variable is whole
        url = parts._replace(path=base + TRACES_PATH).geturl()
    scheme = url.lower().rpartition("://")[0]
    asked_insecure = (_variable("INSECURE") or "").lower() == "true"
    python_prefix = f"OTEL_PYTHON_EXPORTER_OTLP_{'GRPC' if is_grpc else 'HTTP'}_"
    return Settings(
        protocol=protocol,
        url=url,
        fault=fault,
        headers=dict(parse_env_headers(_variable("HEADERS") or "", liberal=True)),
        compression=_parsed("COMPRESSION", _compression, "none"),
        timeout=_parsed("TIMEOUT", _seconds, DEFAULT_TIMEOUT_SECONDS),
        insecure=scheme == "http" or (scheme != "https" and asked_insecure),
        certificate=_variable("CERTIFICATE"),
        client_certificate=_variable("CLIENT_CERTIFICATE"),
        client_key=_variable("CLIENT_KEY"),
        credential_provider=_variable("CREDENTIAL_PROVIDER", python_prefix),
    )


def _variable(name: str, prefix: str = "OTEL_EXPORTER_OTLP_") -> str | None:
    """The variable for traces, or else the general one. An empty one counts as unset."""
    values = (os.environ.get(prefix + signal + name, "").strip() for signal in ("TRACES_", ""))
    return next(filter(None, values), None)


def _parsed(name: str, parse: Callable[[str], T], default: T) -> T:
    text = _variable(name)
    try:
        return default if text is None else parse(text)
    except ValueError as error:
        logger.warning("OTEL_EXPORTER_OTLP_%s is ignored: %s. Using %s", name, error, default)
        return default


def _protocol(text: str) -> str:
    protocol = PROTOCOLS[0] if text.lower() == "http" else text.lower()
    if protocol not in PROTOCOLS:
        choices = "http/json, http/protobuf or grpc"
        raise ValueError(f"the OTLP protocol must be {choices}, not {text!r}")
    return protocol


def _compression(text: str) -> str:
    if text.lower() not in COMPRESSIONS:
        raise ValueError(f"the compression must be none, gzip or deflate, not {text!r}")
    return text.lower()


def _seconds(text: str) -> float:
    """The specification counts milliseconds, but Python's SDK, which shares it, seconds."""
    if not float(text) >= 0:
        raise ValueError(f"the timeout must be a number of seconds, not {text!r}")
    return min(float(text) or LONGEST_TIMEOUT_SECONDS, LONGEST_TIMEOUT_SECONDS)  # 0 is no limit


def _http_parts(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # such as a port that is no number
        return None
    return parts if usable else None


def _without_secrets(url: str) -> str:
    scheme, slashes, rest = url.partition("?")[0].rpartition("://")
    return scheme + slashes + rest.rpartition("@")[2]
