"""Records LlamaIndex workflows. A step's causes are the steps that made the events it was given."""

import asyncio
import functools
import sys
import weakref
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from graphagent._adapting import INTERRUPT, RunningStep

from ..support.calls import Call, Recorder
from ..support.setup import Setup
from ..support.steps import begin_outermost

_running: ContextVar["_StepCall | None"] = ContextVar("graphagent.workflow_step", default=None)


def install(setup: Setup) -> None:
    if "workflows.context.state_store" not in sys.modules:
        return  # the program has a package of its own with this name
    loop = import_module("workflows.runtime.control_loop")
    context = import_module("workflows.context.internal_context").InternalContext
    recorder = Recorder(setup, "a LlamaIndex workflow")
    send_event, finalize_step = context.send_event, context._finalize_step

    def send(self: Any, message: Any, *args: Any, **kwargs: Any) -> Any:
        if call := _running.get():
            with recorder:
                call.workflow.note_maker(message, call.step)
        return send_event(self, message, *args, **kwargs)

    async def finalize(self: Any) -> Any:
        # The step's function has returned. What it sent may start other steps during this wait.
        if call := _running.get():
            with recorder:
                results = import_module("workflows.runtime.types.results")
                call.returned(results.StepWorkerStateContextVar.get().returns.return_values)
        return await finalize_step(self)

    runner = getattr(loop, "runner", loop)._ControlLoopRunner
    recorder.wrap(runner, "run", functools.partial(_WorkflowRun, recorder))
    recorder.replace(context, "send_event", send)
    recorder.replace(context, "_finalize_step", finalize)


@dataclass
class _History:
    """What is known of one event, for as long as it lives."""

    event: weakref.ref[Any]
    maker: RunningStep | None
    takers: dict[str, RunningStep] = field(default_factory=dict)  # each step's latest call with it


class _WorkflowRun(Call):
    def __init__(
        self, recorder: Recorder, runner: Any, start_event: Any = None, *_: Any, **__: Any
    ) -> None:
        self._recorder = recorder
        self._histories: dict[int, _History] = {}
        self.failed: weakref.WeakSet[RunningStep] = weakref.WeakSet()
        workers = runner.step_workers.items()
        runner.step_workers = {name: functools.partial(self._work, work) for name, work in workers}
        self.step = begin_outermost(recorder.setup, "llamaindex", type(runner.workflow).__name__)
        if self.step.wants_content:
            self.step.capture_if_asked(input=_values_of(start_event))

    def returned(self, value: Any) -> None:
        if self.step.wants_content:
            self.step.capture_if_asked(output=_values_of(value))
        self.step.finish()

    def raised(self, error: BaseException) -> None:
        errors = import_module("workflows.errors")
        if isinstance(error, errors.WorkflowTimeoutError):
            self.timed_out(error)
        elif isinstance(error, errors.WorkflowCancelledByUser):
            super().raised(asyncio.CancelledError())
        else:
            super().raised(error)

    async def _work(self, work: Any, **arguments: Any) -> Any:
        call = self._recorder.begin(self._begin_step, (), arguments)
        _running.set(call if isinstance(call, _StepCall) else None)  # each has a task of its own
        return await self._recorder.acall(call, work, (), arguments)

    def _begin_step(self, state: Any, step_name: str, event: Any, **more: Any) -> Call:
        history = self._history_of(event)
        earlier = history.takers.get(step_name)
        is_retry = earlier in self.failed
        causes = [earlier] if is_retry else self._causes(state, step_name, event, more)
        after = sorted({cause for step in causes if step for cause in _ended(step)})
        step = history.takers[step_name] = self._recorder.setup.begin(
            step_name,
            parent=self.step,
            kind="node",
            after=tuple(after),
            via="retry" if is_retry else "route",
            attempt=earlier.attempt + 1 if earlier and is_retry else 1,
        )
        if step.wants_content:
            step.capture_if_asked(input=_values_of(event))
        return _StepCall(step, self)

    def _causes(self, state: Any, name: str, event: Any, more: Any) -> list[RunningStep | None]:
        history = self._history_of(event)
        joined = [*(more.get("bound_events") or {}).values()]
        if released := getattr(state, "collection_release_payload", None):
            joined += released.events
        # `wait_for_event` ends a step, and runs it again with the same event and the answer.
        joined += [w.resolved_event for w in state.collected_waiters if w.event is event]
        makers = [self._history_of(each).maker for each in joined if each is not None]
        # `collect_events` runs a step for each event. A call reads what the one before put by.
        put_by = [events[-1] for events in state.collected_events.values() if events]
        collectors = [self._history_of(each).takers.get(name) for each in put_by]
        return [history.takers.get(name) or history.maker, *makers, *collectors]

    def note_maker(self, event: Any, step: RunningStep) -> None:
        history = self._history_of(event)
        history.maker, history.takers = step, {}

    def _history_of(self, event: Any) -> _History:
        histories, key = self._histories, id(event)
        if key not in histories:
            histories[key] = _History(weakref.ref(event, lambda _: histories.pop(key, None)), None)
        return histories[key]


class _StepCall(Call):
    def __init__(self, step: RunningStep, workflow: _WorkflowRun) -> None:
        super().__init__(step)
        self.workflow = workflow

    def returned(self, value: Any) -> None:
        if not self.step.is_open:
            return
        outcomes = {type(outcome).__name__: outcome for outcome in value}
        events = [o.result for o in value if getattr(o, "result", None) is not None]
        for event in events:
            self.workflow.note_maker(event, self.step)
        if events and self.step.wants_content:
            values = [_values_of(event) for event in events]
            self.step.capture_if_asked(output=values if len(values) > 1 else values[0])
        if failure := outcomes.get("StepWorkerFailed"):
            self.workflow.failed.add(self.step)
            self.step.finish(error=failure.exception)
        else:
            self.step.finish(INTERRUPT if "AddWaiter" in outcomes else True)


def _ended(cause: RunningStep) -> tuple[int, ...]:
    """A step that sent an event and is still running is no cause, but its own causes are."""
    return cause.after if cause.is_open else (cause.id,)


def _values_of(event: Any) -> dict[str, Any] | None:
    """An event keeps what is not among its declared fields in private attributes."""
    if event is None:
        return None
    result = getattr(event, "_result", None)
    return {**vars(event), **event._data, **({} if result is None else {"result": result})}
