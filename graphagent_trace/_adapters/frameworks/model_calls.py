"""A framework's model call, which we read from the framework only if it makes no request."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from graphagent._adapting import RunningStep, current_step

from ..._content.apis.chat import model_input, model_output
from ..._schema.genai import OPERATION
from ..support.calls import Call
from ..support.steps import describe
from ..wire.reports import Begin, Report


class ModelReport(Report):
    """A framework's report, as against a span's."""


class ReportedCall(Call):
    """A subclass says how to read the framework's own account of the request and the answer."""

    def __init__(self, begin: Begin, name: str = "chat") -> None:
        self._report = ModelReport(begin, name, current_step())

    def read_request(self, step: RunningStep) -> None:
        raise NotImplementedError

    def read_answer(self, step: RunningStep, value: Any) -> None:
        raise NotImplementedError

    @property
    def step(self) -> RunningStep:  # type: ignore[override]
        return self._report.step()

    @property
    def is_on_the_wire(self) -> bool:
        return self._report.seen_as is not None

    def inside(self) -> AbstractContextManager[None]:
        return nullcontext()

    def yielded(self, value: Any) -> None:
        """With a stream's first item it is clear whether there is a request."""
        if self._report.is_open:
            seconds = self._report.seconds
            if self._settle() and not self.is_on_the_wire:
                describe(self.step, {"first_token_seconds": seconds})

    def returned(self, value: Any) -> None:
        if self._settle():
            if not self.is_on_the_wire:
                self.read_answer(self.step, value)
            self.step.finish()

    def raised(self, error: BaseException) -> None:
        parent = self._report.parent
        if parent is not None and isinstance(error, GeneratorExit):  # it may be a finalizer's
            parent.run.trace.without_deadlock(self._fail, error)
        else:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if self._settle():
            super().raised(error)

    def _settle(self) -> bool:
        """Stop waiting for a request. Returns whether the call has a step of its own."""
        report = self._report
        if report.is_open:
            try:
                if not self.is_on_the_wire:
                    self.step.annotate({OPERATION: "chat"})
                    self.read_request(self.step)
            finally:
                report.close()
        return report.own_step is not None


def capture_prompt(step: RunningStep, messages: Any, tools: Any = None, system: Any = None) -> None:
    step.capture_if_asked(input=model_input(messages, tools, system))


def capture_answer(step: RunningStep, reply: Any) -> None:
    step.capture_if_asked(output=model_output(reply))
