"""A real Jaeger on loopback.

The Jaeger that `make tools` installs is 1.31, which predates its OTLP receiver, so spans reach
it through the retired Thrift exporter. Set GRAPHAGENT_JAEGER_V2 to the path of a Jaeger v2
binary, and they go to that over OTLP instead.
"""

import json
import os
import subprocess
import warnings
from contextlib import contextmanager
from urllib.request import urlopen

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk import environment_variables
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter

from collectors import wait_until
from graphagent_exporters import OtlpExporter
from support import free_port

V2_BINARY = os.environ.get("GRAPHAGENT_JAEGER_V2")


class Jaeger:
    def __init__(self):
        self.query, self.collector = address(), address()
        self.url = f"http://{self.query}"

    def exporter(self, **options):
        if V2_BINARY:
            return OtlpExporter(f"http://{self.collector}", protocol="http/protobuf", **options)
        return OtlpExporter(span_exporter=OverThrift(self.collector), **options)

    def get(self, path):
        """The body, or None while there is none to be had."""
        try:
            with urlopen(self.url + path, timeout=30) as response:
                return response.read()
        except OSError:
            return None

    def trace(self, trace_id, span_count):
        """The API's answer, once that many spans have arrived."""
        path = f"/api/traces/{trace_id}"

        def has_arrived():
            body = self.get(path)
            return body and len(json.loads(body)["data"][0]["spans"]) >= span_count

        wait_until(has_arrived)
        return self.get(path)


@contextmanager
def running_jaeger(tools, folder):
    jaeger = Jaeger()
    command = v2_command(jaeger, folder) if V2_BINARY else v1_command(jaeger, tools)
    no_self_tracing = {"JAEGER_DISABLED": "true", "OTEL_TRACES_SAMPLER": "always_off"}
    with (folder / "jaeger.log").open("wb") as log:
        process = subprocess.Popen(command, env=no_self_tracing, stdout=log, stderr=log)
    try:
        # This API is the last part to be ready.
        wait_until(lambda: process.poll() is not None or jaeger.get("/api/v3/services"))
        assert process.poll() is None, (folder / "jaeger.log").read_text()
        yield jaeger
    finally:
        process.kill()
        process.wait()


def address():
    return f"127.0.0.1:{free_port()}"


def v1_command(jaeger, tools):
    collector_grpc = address()
    addresses = {
        "query.http-server.host-port": jaeger.query,
        "query.grpc-server.host-port": address(),
        "collector.http-server.host-port": jaeger.collector,
        "collector.grpc-server.host-port": collector_grpc,
        "reporter.grpc.host-port": collector_grpc,
        "admin.http.host-port": address(),
        "http-server.host-port": address(),
        "processor.jaeger-binary.server-host-port": address(),
        "processor.jaeger-compact.server-host-port": address(),
        "processor.zipkin-compact.server-host-port": address(),
    }
    return [tools / "jaeger/bin/jaeger-all-in-one", *(f"--{k}={v}" for k, v in addresses.items())]


def v2_command(jaeger, folder):
    config = {
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {
                "traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}
            },
            "telemetry": {"metrics": {"level": "none"}},
        },
        "extensions": {
            "jaeger_storage": {"backends": {"store": {"memory": {"max_traces": 1000}}}},
            "jaeger_query": {
                "storage": {"traces": "store"},
                "http": {"endpoint": jaeger.query},
                "grpc": {"endpoint": address()},
            },
        },
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": jaeger.collector}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "store"}},
    }
    (folder / "jaeger.yaml").write_text(json.dumps(config))
    return [V2_BINARY, "--config", folder / "jaeger.yaml"]


class OverThrift(SpanExporter):
    """The Thrift exporter, given what it expects of an older SDK."""

    def __init__(self, collector):
        settings = (
            "AGENT_HOST AGENT_PORT AGENT_SPLIT_OVERSIZED_BATCHES ENDPOINT PASSWORD TIMEOUT USER"
        )
        for name in (f"OTEL_EXPORTER_JAEGER_{setting}" for setting in settings.split()):
            setattr(environment_variables, name, name)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            from opentelemetry.exporter.jaeger.thrift import JaegerExporter

            endpoint = f"http://{collector}/api/traces?format=jaeger.thrift"
            self.thrift = JaegerExporter(collector_endpoint=endpoint)

    def export(self, spans):
        return self.thrift.export(list(map(for_thrift, spans)))


def for_thrift(span):
    """Arrays become JSON text and an event's name a field, as in Jaeger's OTLP receiver."""

    def flat(attributes):
        pairs = {k: json.dumps(v) if isinstance(v, tuple) else v for k, v in attributes.items()}
        return BoundedAttributes(attributes=pairs)

    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        flat(span.attributes),
        [Event(e.name, flat({"event": e.name, **e.attributes}), e.timestamp) for e in span.events],
        span.links,
        status=span.status,
        start_time=span.start_time,
        end_time=span.end_time,
    )
