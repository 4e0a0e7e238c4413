"""Stands where a program calls its models and runs its tools, and answers from the record."""

import _thread
import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import partial
from time import monotonic, sleep, time_ns
from typing import Any, NamedTuple, NoReturn
from weakref import WeakSet

from graphagent._adapting import CONVERTED_FROM, INTERRUPT, RunningStep, current_step, plain_content

from .._adapters.tools.calls import FUNCTION, ToolCall, fail_when_ended
from .._adapters.tools.functions import watch_function
from .._adapters.wire.attempts import Attempt
from .._adapters.wire.model_calls import ModelCall, Poll
from .._adapters.wire.sending import sending
from .._content import apis
from .._query.fields import REPLAY_TAG
from .._schema.genai import HOST, REPLAYED, TOOL_SEEN_BY, tool_name_of
from .connections import Guard
from .order import Order
from .record import Question, Record, Recorded, may_run, name_of, names_asked_by
from .replies import answer_from
from .stopping import Stop, Stopped
from .values import NotRestorable, check_whole, restored_error, restored_result

_HOLD_SECONDS = 0.02
_UNANSWERED = ("CANCELLED", "UNFINISHED")
_RUN_IT = "to let it run, name it in run_tools (--run-tool)"


class Options(NamedTuple):
    changed: str
    run_tools: Collection[str]
    allow: Collection[str]
    start: int | str | None


class Answers:
    """The wire's `Answerer`, the tools' `StandIn`, and a listener for the names of tools.

    Attributes:
        on_stop: Called once, if the replay is stopped.
        has_sent: Whether any model call went to a provider.
    """

    on_stop: Callable[[], None]

    def __init__(self, record: Record, options: Options) -> None:
        self._record, self._options = record, options
        self.order = Order(record.calls)
        self._providers = {
            call.step.attributes.get(HOST, "")
            for call in record.calls
            if call.is_of_model and options.changed == "live"
        }
        self.guard = Guard(options.allow, self._providers, self._is_sending_live)
        self.stop: Stop | None = None
        self.has_sent = False
        self._live: WeakSet[RunningStep] = WeakSet()
        self._forced = _calls_at(record, options.start)
        self._layers: dict[str, set[str | None]] = {}
        for step in record.tools:
            self._layers.setdefault(name_of(step), set()).add(step.attributes.get(TOOL_SEEN_BY))
        self._unanswerable = {s.node for s in record.tools if TOOL_SEEN_BY not in s.attributes}
        self._handoffs = record.handoffs()
        self._checked: set[str] = set()
        self._answered_codes: set[object] = set()
        self._lock = _thread.RLock()

    # What `Wire` and `ToolCall` ask

    def answer(self, call: Attempt | ToolCall, run: Callable[[], Any] | None = None) -> Any:
        recorded, is_real = self._take(call)
        if recorded is None:
            return run() if run else None
        if is_real and run:
            try:
                return run()
            finally:
                self.order.wait(recorded)
        if _was_unanswered(recorded):
            since = monotonic()
            while self.order.may_be_cancelled(recorded, since):
                sleep(_HOLD_SECONDS)
            return self._outlived(call, recorded)
        give = self._prepare(call, recorded)
        self.order.wait(recorded)
        return give()

    async def answer_async(
        self, call: Attempt | ToolCall, run: Callable[[], Awaitable[Any]] | None = None
    ) -> Any:
        recorded, is_real = self._take(call)
        if recorded is None:
            return await run() if run else None
        if is_real and run:
            try:
                return await run()
            finally:
                await self.order.wait_async(recorded)
        if _was_unanswered(recorded):
            await self._hold(recorded)
            return self._outlived(call, recorded)
        give = self._prepare(call, recorded)
        if recorded.step.status in _UNANSWERED:  # a stream that the program left, or cancelled
            self.order.leave(recorded)
            return give()._replace(before_end=partial(self._hold, recorded))
        await self.order.wait_async(recorded)
        return give()

    # Finding a call

    def _take(self, call: Attempt | ToolCall) -> tuple[Recorded | None, bool]:
        """The recorded call, if it is to answer or to say when; and whether a tool is to run."""
        if not isinstance(call, ModelCall | ToolCall):
            return None, True
        with self._lock:
            if isinstance(call, ToolCall):
                recorded, is_real = self._take_tool_call(call)
            else:
                try:
                    recorded, is_real = self._take_model_call(call), False
                except Stopped:  # so it was never sent
                    call.step.annotate({"input_tokens": 0, "output_tokens": 0, "cost_usd": 0.0})
                    raise
            if original := self._record.originals.get(call.step.run.id):
                call.step.run.tags[REPLAY_TAG] = original.id
        if recorded is not None and not is_real:
            call.step.annotate({REPLAYED: True})
            recorded.is_answered = True
        return recorded, is_real

    def _take_tool_call(self, call: ToolCall) -> tuple[Recorded | None, bool]:
        self._raise_if_stopped()
        question = Question(_recorded_name(call), plain_content(call.arguments).value)
        recorded = self._record.take(question, call.step)
        self._answered_codes.add(getattr(call.function, "__code__", None))
        is_real = any(self._may_run(name) for name in (call.name, question.target))
        if recorded is None and not is_real:
            reason = f"{call.name} has no recorded result for these arguments; {_RUN_IT}"
            self._stop(call.step, reason, is_a_change=True)
        return recorded, is_real

    def _take_model_call(self, call: ModelCall) -> Recorded | None:
        self._raise_if_stopped()
        step, changed = call.step, self._options.changed
        question = Question.to_model(call.call.attributes, call.call.body)
        recorded = self._record.take(question, step)
        if recorded is not None and recorded not in self._forced:
            return recorded
        if not isinstance(call, Poll):
            recorded = recorded or self._record.take_place(question, step)
        if changed == "live":
            self._send(call, recorded)
            return None
        if changed == "stop":
            reason = "a model call has changed; to go on, set changed (--changed) to keep or live"
            self._stop(step, reason, recorded, is_a_change=True)
        if recorded is None:
            self._stop(step, "the record has no model call at this place", is_a_change=True)
        return recorded

    def _send(self, call: ModelCall, recorded: Recorded | None) -> None:
        host, port = call.request.host, call.request.real_port
        if host not in self._providers and not self.guard.allows(host, port):
            reason = f"no recorded call went to {host}; to send this one, allow (--allow) that host"
            self._stop(call.step, reason, recorded)
        if recorded is not None:
            self.order.leave(recorded)
            recorded.is_answered = False
        call.step.fields["attributes"].pop(REPLAYED, None)
        self._live.add(call.step)
        self.has_sent = True

    def _is_sending_live(self) -> bool:
        found = sending()
        return found is not None and found.step is not None and found.step in self._live

    # Answering it

    def _prepare(self, call: Attempt | ToolCall, recorded: Recorded) -> Callable[[], Any]:
        """What gives the answer. All slow work is done first, since it would spoil the order."""
        output = self._record.output_of(recorded)
        try:
            if isinstance(call, ModelCall):
                answer = answer_from(recorded.step, output, call.call)
                for name in names_asked_by(output):
                    self.asked_for(name, call.call)
            else:
                assert isinstance(call, ToolCall)
                answer = _result_from(call, recorded, output)
        except NotRestorable as why:
            remedy = f"; {_RUN_IT}" * isinstance(call, ToolCall)
            reason = f"{recorded.step.node} cannot be answered: {why}{remedy}"
            self._stop(call.step, reason, recorded)

        def give() -> Any:
            self._raise_if_stopped()
            if isinstance(answer, _Failure):
                raise answer.error
            return answer

        return give

    async def _hold(self, recorded: Recorded) -> None:
        since = monotonic()
        try:
            while self.order.may_be_cancelled(recorded, since):
                await asyncio.sleep(_HOLD_SECONDS)
        finally:
            self.order.leave(recorded)
        self._raise_if_stopped()

    def _outlived(self, call: Attempt | ToolCall, recorded: Recorded) -> None:
        self.order.leave(recorded)
        if not self.guard.is_on:
            raise Stopped
        if not (isinstance(call, ModelCall) and self._options.changed == "live"):
            reason = f"{recorded.step.node} never ended in the record, and is now waited for"
            self._stop(call.step, reason, recorded)
        self._send(call, recorded)

    # Tools for which nothing can answer

    def missed(self, name: str) -> None:
        if not self._may_run(name):
            self._stop(None, f"{name} could not be intercepted, and may have run")

    def before_block(self, name: str) -> None:
        if not self._may_run(name):
            self._stop(None, f"{name} is not a call that can be intercepted; {_RUN_IT}")

    def before_unasked(self, name: str, function: Callable[..., Any], is_awaited: bool) -> None:
        is_tool = is_awaited or function.__code__ in self._answered_codes
        if is_tool and not self._may_run(name):
            self._stop(None, f"{name} is called otherwise than a reply asked; {_RUN_IT}")

    def before_step(self, name: str) -> None:
        if name in self._unanswerable and self._layers.get(name, {None}) == {None}:
            self.before_block(name)

    def asked_for(self, name: str, request: apis.Request | None) -> None:
        """A reply asks for this tool. If it would run for real, the program must not hear of that.

        A recorded reply may ask for one that never ran, as a way to give structured output.
        """
        with self._lock:
            if name in self._checked:
                return
            is_watched = watch_function(name, request.tool_names if request else [])
            layers = self._layers.get(name, set())
            if not self._may_run(name):
                if None in layers or (layers == {FUNCTION} and not is_watched):
                    self._stop(
                        None,
                        f"the model asks for {name}, which cannot be intercepted. Put "
                        f'@step(operation="tool") on its function and record again, or, {_RUN_IT}',
                    )
                if not (layers or name in self._record.asked_names):
                    reason = f"the model asks for {name}, which has no recorded result; {_RUN_IT}"
                    self._stop(None, reason)
            self._checked.add(name)

    def _may_run(self, name: Any) -> bool:
        return may_run(name, self._options.run_tools) or name in self._handoffs

    # Stopping

    def _stop(
        self,
        step: RunningStep | None,
        reason: str,
        recorded: Recorded | None = None,
        *,
        is_a_change: bool = False,
    ) -> NoReturn:
        if is_a_change and self._record.has_lost_content():
            reason = "some of the record's content was not kept, so this call cannot be found"
            is_a_change = False
        with self._lock:
            if self.stop is None:
                step = step or current_step()
                run, now_ns = (step.run.id, step.run.now_ns()) if step else (None, time_ns())
                self.stop = Stop(reason, run, recorded, is_a_change, now_ns)
                self.order.close()
                self.on_stop()
        raise Stopped(self.stop.reason)

    def _raise_if_stopped(self) -> None:
        if self.stop is not None:
            raise Stopped(self.stop.reason)


def _recorded_name(call: ToolCall) -> str:
    """An inner layer may know it by a shorter name than the one that is recorded."""
    return tool_name_of(call.step.fields.get("attributes", {})) or call.step.name


class _Failure(NamedTuple):
    error: Exception


def _result_from(call: ToolCall, recorded: Recorded, output: Any) -> Any:
    step = recorded.step
    check_whole(step, output)
    if step.result == INTERRUPT:
        raise NotRestorable("it paused the run")
    kind = step.attributes.get(CONVERTED_FROM["output"])
    if step.failed:
        error = restored_error(step.error or {"type": step.status})
        if kind == "generator":
            return _failing_after(restored_result(output, kind, call.function), error)
        if output is None:
            return _Failure(error)
        fail_when_ended(call.step, error)  # its framework made a result of the failure
    return call.as_returned(restored_result(output, kind, call.function))


def _failing_after(items: list[Any], error: Exception) -> Iterator[Any]:
    yield from items
    raise error


def _was_unanswered(recorded: Recorded) -> bool:
    step = recorded.step
    return step.status in _UNANSWERED and not (recorded.is_of_model and step.output is not None)


def _calls_at(record: Record, start: int | str | None) -> set[Recorded]:
    """The model calls that are, or are inside, the steps of that id or name."""
    if start is None:
        return set()
    calls = {
        call
        for call in record.calls
        if call.is_of_model
        and any(str(start) in (str(s.id), s.node) for s in (call.step, *call.ancestors()))
    }
    if not calls:
        known = [f"{call.step.id} ({call.step.node})" for call in record.calls if call.is_of_model]
        listed = ", ".join(known[:10]) + ", …" * (len(known) > 10) or "none"
        raise ValueError(
            f"step {start!r} is no model call, and holds none; the calls are: {listed}"
        )
    return calls
