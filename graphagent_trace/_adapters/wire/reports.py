"""A framework's or a span's report of a call, which gets a step only if the wire does not see it.

The wire's steps are the ones that count: they have the true tokens, and one for each attempt. But
a model may make no request, as a local, a scripted or a cached one doesn't. So a report waits, and
if no request comes, its step is made when it is needed, with the time at which it began.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from time import perf_counter_ns, time_ns
from typing import Any
from weakref import WeakSet

from graphagent._adapting import RunningStep

Begin = Callable[..., RunningStep]
"""Starts a step, as `Setup.begin` does."""

MOST_REPLIES = 1_000

_latest: ContextVar[Report | None] = ContextVar("graphagent.report", default=None)
_holders: WeakSet[RunningStep] = WeakSet()  # the steps that a call ran directly inside
_reply_ids: OrderedDict[str, None] = OrderedDict()


class Report:
    """Applies to what its context does inside ``parent``, from now until `close`.

    Attributes:
        seen_as: The latest step that recorded this call, if it was not the report's own.
        is_of_model: False for the report of a plain HTTP request.
        names_call: Whether the wire's step takes this report's name.
        is_exported: Whether it is a span that the app's own telemetry has.
    """

    is_of_model = names_call = True
    is_exported = False

    def __init__(
        self,
        begin: Begin,
        name: str,
        parent: RunningStep | None,
        start_ns: int | None = None,
    ) -> None:
        self.begin, self.name, self.parent = begin, name, parent
        self.seen_as: RunningStep | None = None
        self.own_step: RunningStep | None = None
        self.is_open = True
        self._given_start_ns, self._clock_ns = start_ns, perf_counter_ns()
        self._outer = next((report for report in open_reports(parent) if not report.seen_as), None)
        _latest.set(self)

    @property
    def seconds(self) -> float:
        return (perf_counter_ns() - self._clock_ns) / 1e9

    def attributes(self) -> dict[str, Any]:
        """What the wire's step gains from this report."""
        return {}

    def holds_caller(self) -> bool:
        """Whether what this context does just now is a part of the call."""
        return self.is_of_model

    def step(self) -> RunningStep:
        """The report's own step, which begins when it is first asked for."""
        if self.own_step is None:
            parent = self.parent
            epoch_ns = parent.run.epoch_ns if parent else time_ns() - perf_counter_ns()
            start_ns = self._given_start_ns or self._clock_ns + epoch_ns
            self.own_step = self.begin_own(parent=parent, start_ns=start_ns, outlasts=True)
        return self.own_step

    def begin_own(self, **options: Any) -> RunningStep:
        return self.begin(self.name, **options)

    def close(self) -> None:
        """A report around this one is of the same call, so it needs no step if this has one."""
        self.is_open = False
        outer, self._outer = self._outer, None
        if outer is not None and (self.is_of_model or not outer.is_of_model):
            outer.seen_as = outer.seen_as or self.seen_as or self.own_step
        if _latest.get() is self:
            _latest.set(outer)


def open_reports(parent: RunningStep | None) -> Iterator[Report]:
    """The reports around the caller with no step between, innermost first."""
    report = _latest.get()
    while report is not None:
        if report.is_open and (parent is report.parent or (parent and parent is report.own_step)):
            yield report
        report = report._outer


def step_holding(parent: RunningStep | None) -> RunningStep | None:
    """The parent for a step that begins now: a call's own step, if the wire has not seen that."""
    if _latest.get() is not None:
        for report in open_reports(parent):
            if report.seen_as is None and report.holds_caller():
                return report.step()
    return parent


def note_call(step: RunningStep, reports: Iterable[Report] = ()) -> None:
    """This step is a model call, or stands around one, and these are reports of that call."""
    for report in reports:
        report.seen_as = step
    if step.parent is not None:
        _holders.add(step.parent)


def note_reply(reply_id: str | None) -> None:
    if reply_id is not None:
        _reply_ids[reply_id] = None
        if len(_reply_ids) > MOST_REPLIES:
            _reply_ids.popitem(last=False)


def is_recorded(step: RunningStep, reply_id: object) -> bool:
    """For a span that is found to be a model call only as it ends: whether we have that call.

    Such a span may stand around the call, or be made afterwards, as LiteLLM's is.
    """
    return step in _holders or (isinstance(reply_id, str) and reply_id in _reply_ids)
