"""Turns on an installed OpenTelemetry instrumentation for each model client that has none."""

import re
import sys
import warnings
from collections.abc import Iterator
from functools import partial, wraps
from typing import Any

from graphagent._adapting import CONTENT_CUT, plain_content

from .support.setup import Setup

CLIENTS = ("openai", "anthropic")
_OFFICIAL = "opentelemetry.instrumentation.genai."
_OPENAI_CLASSES = {
    "openai.resources.chat.completions": ("Completions", "AsyncCompletions"),
    "openai.resources.responses.responses": ("Responses", "AsyncResponses"),
}
_ANSWER_WRAPPERS = {
    "opentelemetry.util.genai.stream": ("SyncStreamWrapper", "AsyncStreamWrapper"),
    f"{_OFFICIAL}anthropic._raw_response": ("RawResponseProxy",),
}

uninstrumented: set[str] = set()
"""The clients that were imported, and for which no instrumentation is installed."""


def install(setup: Setup) -> None:
    instrumentations = _Instrumentations()
    setup.when_imported(
        "opentelemetry.instrumentation.instrumentor", instrumentations.watch_the_app
    )
    for module in _ANSWER_WRAPPERS:
        setup.when_imported(module, partial(_leave_the_span_early, module))
    for client in CLIENTS:
        setup.when_imported(client, partial(instrumentations.turn_on, client))


class _Instrumentations:
    def __init__(self) -> None:
        self._ours: dict[str, Setup] = {}
        self._turning_on: Any = None
        self._left_to_the_app: set[str] = set()

    def watch_the_app(self, setup: Setup) -> None:
        """Ours makes way for the app's own, which could not otherwise report to its exporter."""
        from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

        classes: list[Any] = [BaseInstrumentor]
        for cls in classes:
            classes.extend(cls.__subclasses__())
            if cls._instance is not None and cls._instance.is_instrumented_by_opentelemetry:
                self._leave_to(cls._instance)
        instrument = BaseInstrumentor.instrument

        @wraps(instrument)
        def make_way_and_instrument(instrumentor: Any, **options: Any) -> Any:
            if instrumentor is not self._turning_on:
                self._leave_to(instrumentor)
            return instrument(instrumentor, **options)

        setup.patch(BaseInstrumentor, "instrument", make_way_and_instrument)

    def _leave_to(self, instrumentor: Any) -> None:
        for requirement in instrumentor.instrumentation_dependencies():
            library = re.split(r"[^\w-]", requirement, maxsplit=1)[0]
            self._left_to_the_app.add(library)
            if library in self._ours:
                self._ours.pop(library).undo()

    def turn_on(self, client: str, setup: Setup) -> None:
        if client in self._left_to_the_app:
            return
        from importlib.metadata import entry_points

        installed = entry_points(group="opentelemetry_instrumentor", name=client)
        if not installed:
            uninstrumented.add(client)
            return
        chosen = max(installed, key=lambda entry: entry.module.startswith(_OFFICIAL))
        # The program did not ask for these imports, and may have made errors of their warnings.
        with warnings.catch_warnings(action="ignore"):
            self._instrument(chosen.load(), client, setup)

    def _instrument(self, cls: Any, client: str, setup: Setup) -> None:
        from opentelemetry._logs import NoOpLoggerProvider
        from opentelemetry.metrics import NoOpMeterProvider

        from .spans.private import PrivateProvider

        # The class's one instance is the app's, which must find it still turned off.
        instrumentor = self._turning_on = object.__new__(cls)
        cls.__init__(instrumentor)
        instrumentor.instrument(
            tracer_provider=PrivateProvider(),
            meter_provider=NoOpMeterProvider(),
            logger_provider=NoOpLoggerProvider(),
            completion_hook=_ContentHook(client),
            raise_exception_on_conflict=True,
        )
        self._ours[client] = setup
        setup.on_stop(instrumentor.uninstrument)
        if client == "openai":
            _protect_iterators(setup)


def _leave_the_span_early(module: str, setup: Setup) -> None:
    """The instrumentation for anthropic stays in a call's span until its answer has been read.

    The reader's own steps would fall inside that call, and its model calls would be suppressed.
    """

    def and_leave(init: Any) -> Any:
        @wraps(init)
        def init_and_leave(
            wrapper: Any, answer: Any, invocation: Any = None, *args: Any, **kwargs: Any
        ) -> None:
            init(wrapper, answer, invocation, *args, **kwargs)
            is_ours = getattr(getattr(invocation, "span", None), "is_private", False)
            if is_ours and hasattr(invocation, "suspend"):
                invocation.suspend()

        return init_and_leave

    for name in _ANSWER_WRAPPERS[module]:
        cls = getattr(sys.modules[module], name)
        setup.patch(cls, "__init__", and_leave(cls.__init__))


def _protect_iterators(setup: Setup) -> None:
    """The instrumentation would use up an iterator of messages or tools, and send none of them."""
    from wrapt import FunctionWrapper  # which instrumentations use, and keeps a method async

    for module, names in _OPENAI_CLASSES.items():
        for name in names if module in sys.modules else ():
            cls = getattr(sys.modules[module], name)
            for method in {"create", "parse"} & vars(cls).keys():
                setup.patch(cls, method, FunctionWrapper(vars(cls)[method], _call_with_lists))


def _call_with_lists(method: Any, _client: object, args: Any, kwargs: dict[str, Any]) -> Any:
    for name in {"messages", "tools"} & kwargs.keys():
        if isinstance(kwargs[name], Iterator | list | tuple):
            kwargs[name] = [_with_lists(item) for item in kwargs[name]]
    return method(*args, **kwargs)


def _with_lists(item: object) -> object:
    if not isinstance(item, dict):
        return item
    return {
        key: list(value) if isinstance(value, Iterator) else value for key, value in item.items()
    }


def _is_tool_call(part: object) -> bool:
    return getattr(part, "type", None) == "tool_call"


class _ContentHook:
    """Gets messages from the official instrumentations, which then need no variable set."""

    def __init__(self, client: str) -> None:
        self._client = client

    def on_completion(
        self,
        *,
        inputs: Any,
        outputs: Any,
        system_instruction: Any,
        tool_definitions: Any = None,
        span: Any = None,
        **_others: Any,
    ) -> None:
        from .._content.apis.chat import model_input, model_output
        from .spans.steps import SpanStep

        step = SpanStep.step_of(span)
        if step is None or not step.wants_content:
            return
        if self._client == "openai":  # its API has no order, and the instrumentation has two
            for message in (*inputs, *outputs):
                message.parts = sorted(message.parts, key=_is_tool_call)
        copy = plain_content([inputs, tool_definitions, system_instruction])
        step.capture_if_asked(
            input=model_input(*copy.value),
            output=model_output(plain_content(outputs).value) or None,
        )
        if copy.cut:
            step.annotate({CONTENT_CUT: True})
