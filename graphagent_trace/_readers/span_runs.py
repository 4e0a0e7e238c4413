"""Gathers spans and log records, from any number of lines and files, into runs."""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter, itemgetter

from .._model.run import Run, Step
from .._schema.conventions import ID, NODE, RUN, STEP_COUNT
from .._schema.raw_span import Event, RawLog, RawSpan, Record
from .files import cause_of
from .foreign import foreign_run, foreign_run_id, with_inner_spans
from .own_run import OwnRun, is_own

_CLOCK_ERROR_NS = 1_000_000  # between a span's clock and that of the step made from it


class Traces:
    def __init__(self) -> None:
        self._traces: defaultdict[str, Trace] = defaultdict(Trace)

    def add(self, records: Iterable[Record], damaged: Callable[[str], None]) -> None:
        for record in records:
            self._traces[record.trace_id].add(record, damaged)

    def runs(self) -> Iterator[Run]:
        stray_logs = 0
        for trace_id in list(self._traces):
            trace = self._traces.pop(trace_id)
            stray_logs += trace.stray_logs()
            yield from trace.runs()
        warn_of_stray_logs(stray_logs)


def warn_of_stray_logs(count: int) -> None:
    if count:
        warnings.warn(f"log records left out, as their span was not read: {count:,}", stacklevel=2)


class _Ours:
    """One of our runs, and where its steps are among the spans."""

    def __init__(self, run_id: str) -> None:
        self.run = OwnRun(run_id)
        self.step_ids: dict[str, int] = {}  # by span id
        self.starts: dict[str, tuple[int, str]] = {}  # with the step's name, by span id
        self.next_id = 0
        self.has_root = False
        self.root_parent_id: str | None = None


class Trace:
    """Our spans go back to their runs, with all that was made inside. The rest make one more."""

    def __init__(self) -> None:
        self._ours: dict[str, _Ours] = {}
        self._foreign: list[RawSpan] = []
        self._logs: dict[str, list[Event]] = {}  # by span id
        self._recorded: dict[str | None, str] = {}  # our step's span, by the one it was made from

    def add(self, record: Record, damaged: Callable[[str], None]) -> None:
        if isinstance(record, RawLog):
            self._logs.setdefault(record.span_id, []).append(record.event)
        elif not is_own(record):
            self._foreign.append(record)
        else:
            try:
                self._add_own(record)
            except (ValueError, TypeError, RecursionError) as error:
                what = f"the span {record.name[:80]!r} has damaged graphagent attributes"
                damaged(f"{what}: {cause_of(error)}")

    def stray_logs(self) -> int:
        """How many log records belong to none of the spans."""
        if not self._logs:
            return 0
        known = {span.span_id for span in self._foreign} | self._own_span_ids()
        return sum(len(events) for span_id, events in self._logs.items() if span_id not in known)

    def runs(self) -> Iterator[Run]:
        inner = self._by_own_ancestor()
        if self._ours and None in inner and self._drop_recorded(inner[None]):
            inner = self._by_own_ancestor()
        logs = {span_id: _distinct(events) for span_id, events in self._logs.items()}
        for ours in self._ours.values():
            run = ours.run.build()
            spans = {key: inner[key] for key in ours.step_ids if key in inner}
            ids = [*ours.step_ids, *(span.span_id for some in spans.values() for span in some)]
            records = {span_id: logs[span_id] for span_id in ids if span_id in logs}
            if spans or records:
                run = with_inner_spans(run, ours.next_id, ours.step_ids, spans, records)
            yield run
        if outer := inner.get(None):
            yield foreign_run(outer, logs)

    def runs_by_span(self) -> dict[str, str | None]:
        """Once `runs` is exhausted: the id of each span's run. None for one that only logs name."""
        runs = {span_id: run for run, ours in self._ours.items() for span_id in ours.step_ids}
        runs |= {str(span_id): runs[own_id] for span_id, own_id in self._recorded.items()}
        for own_id, spans in self._by_own_ancestor().items():
            for span in spans:
                runs[span.span_id] = runs[own_id] if own_id else foreign_run_id(span.trace_id)
        return dict.fromkeys(self._logs) | runs

    def spans_timed_as(self, steps: Iterable[Step]) -> set[str]:
        """The ids of the other systems' spans that became these steps."""
        times = {(step.service, step.start_ns, step.end_ns) for step in steps}
        return {s.span_id for s in self._foreign if (s.service, s.start_ns, s.end_ns) in times}

    def _add_own(self, span: RawSpan) -> None:
        run_id, step_id = span.attributes[RUN], span.attributes[ID]
        ours = self._ours.get(run_id) or _Ours(run_id)
        ours.run.add(span)
        self._ours[run_id] = ours
        ours.step_ids[span.span_id] = step_id
        ours.next_id = max(ours.next_id, step_id + 1, span.attributes.get(STEP_COUNT, 0))
        ours.starts[span.span_id] = span.start_ns, span.attributes.get(NODE, span.name)
        if step_id == 0:
            ours.has_root, ours.root_parent_id = True, span.parent_id

    def _own_span_ids(self) -> set[str]:
        return {span_id for ours in self._ours.values() for span_id in ours.step_ids}

    def _by_own_ancestor(self) -> dict[str | None, list[RawSpan]]:
        """The other spans, by the id of the nearest of ours above each, or None."""
        if not self._ours:
            return {None: self._foreign}
        parents: dict[str | None, str | None] = {s.span_id: s.parent_id for s in self._foreign}
        nearest: dict[str | None, str | None] = {key: key for key in self._own_span_ids()}
        found: dict[str | None, list[RawSpan]] = {}
        for span in self._foreign:
            above, passed = span.parent_id, []
            while above not in nearest:
                nearest[above] = None  # which also ends a cycle
                passed.append(above)
                above = parents.get(above)
            nearest.update(dict.fromkeys(passed, nearest[above]))
            found.setdefault(nearest[above], []).append(span)
        return found

    def _drop_recorded(self, outer: list[RawSpan]) -> bool:
        """Let our steps stand for the spans that they were recorded from, and say if any do.

        Such a step has its span's name and starts during it. A run that is inside one of the
        spans was not recorded from them, whatever its steps are called.
        """
        outer_ids = {span.span_id for span in outer}
        candidates = (
            item
            for ours in self._ours.values()
            if ours.has_root and ours.root_parent_id not in outer_ids
            for item in ours.starts.items()
        )
        by_name: defaultdict[str, deque[tuple[int, str]]] = defaultdict(deque)
        for span_id, (start_ns, name) in sorted(candidates, key=itemgetter(1)):
            by_name[name].append((start_ns, span_id))
        own_ids = self._recorded
        for span in sorted(outer, key=attrgetter("start_ns")):
            steps = by_name[span.name]
            while steps and steps[0][0] < span.start_ns - _CLOCK_ERROR_NS:
                steps.popleft()
            latest_ns = (span.end_ns or span.start_ns) + _CLOCK_ERROR_NS
            if span.span_id not in own_ids and steps and steps[0][0] <= latest_ns:
                own_id = own_ids[span.span_id] = steps.popleft()[1]
                if logs := self._logs.pop(span.span_id, None):
                    self._logs.setdefault(own_id, []).extend(logs)
        self._foreign = [span for span in self._foreign if span.span_id not in own_ids]
        for span in self._foreign:
            span.parent_id = own_ids.get(span.parent_id, span.parent_id)
        return bool(own_ids)


def _distinct(events: list[Event]) -> list[Event]:
    """In time order, and each once, however often it was sent."""
    by_value = {(event.time_ns, event.name, repr(event.attributes)): event for event in events}
    return sorted(by_value.values(), key=lambda event: event.time_ns)
