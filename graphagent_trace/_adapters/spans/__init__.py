"""Makes a step of each OpenTelemetry span in the process, and leaves the app's telemetry alone."""

from functools import wraps
from typing import Any

from opentelemetry import trace

from graphagent._adapting import follow_spans

from ..support.setup import Setup
from .private import PrivateTracer, without_private_span
from .steps import SpanStep, count_hidden_span


def install(setup: Setup) -> None:
    SpanStep.setup = setup
    setup.on_stop(lambda: follow_spans(None))
    _stand_in_for_a_missing_provider(setup)
    setup.when_imported("opentelemetry.sdk.trace", _watch_the_sdk)
    setup.when_imported("opentelemetry.trace.propagation.tracecontext", _hide_from_w3c_headers)
    setup.when_imported("opentelemetry.propagators.composite", _hide_from_all_headers)


def _stand_in_for_a_missing_provider(setup: Setup) -> None:
    """The global provider can be set only once, so it stays free for the app to set later."""
    find_tracer = vars(trace.ProxyTracer)["_tracer"].fget

    def tracer(proxy: Any) -> Any:
        found = find_tracer(proxy)
        if found is proxy._noop_tracer and setup.is_on:
            return PrivateTracer(proxy._instrumenting_module_name)
        return found

    setup.patch(trace.ProxyTracer, "_tracer", property(tracer))


def _watch_the_sdk(setup: Setup) -> None:
    """A span processor would miss the providers that exist already, and what a sampler drops."""
    from opentelemetry.sdk import trace as sdk

    start_span, end = sdk.Tracer.start_span, sdk.Span.end

    @wraps(start_span)
    def start_span_and_step(
        tracer: Any, name: str, context: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        span = start_span(tracer, name, without_private_span(context), *args, **kwargs)
        if setup.is_on:
            if isinstance(span, sdk.Span):
                scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
                start_ns = kwargs.get("start_time", args[3] if len(args) > 3 else None)
                SpanStep.start(span, scope, context, start_ns)
            else:
                count_hidden_span()
        return span

    @wraps(end)
    def end_span_and_step(span: Any, end_time: int | None = None) -> None:
        try:
            end(span, end_time)
        finally:
            SpanStep.end(span, end_time)

    setup.patch(sdk.Tracer, "start_span", start_span_and_step)
    setup.patch(sdk.Span, "end", end_span_and_step)


def _hide_from_w3c_headers(setup: Setup) -> None:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    _hide_private_spans(setup, TraceContextTextMapPropagator)


def _hide_from_all_headers(setup: Setup) -> None:
    from opentelemetry.propagators.composite import CompositePropagator

    _hide_private_spans(setup, CompositePropagator)


def _hide_private_spans(setup: Setup, propagator: Any) -> None:
    inject = propagator.inject

    @wraps(inject)
    def inject_only_the_apps(
        self: Any, carrier: Any, context: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        inject(self, carrier, without_private_span(context), *args, **kwargs)

    setup.patch(propagator, "inject", inject_only_the_apps)
