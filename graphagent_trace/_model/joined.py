"""Puts each run inside the step that called it, whichever process stored it."""

from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from graphagent._adapting import INTERRUPT

from .._schema.ids import SPAN_ID, otel_ids_of, span_id
from .barriers import stored_waits, with_barrier_waits
from .index import RunIndex
from .run import Run, Step, Wait
from .wording import format_duration

CALLED_RUN = "called.run"
"""The attribute of a step that was the root of another run: that run's id."""
WENT_ON = "called.went_on_seconds"
"""How long that run went on after its caller had the answer."""


_CLOCK_ERROR_NS = 10_000_000  # a smaller shift needs no mention

_Place = tuple[str, int]
"""A run's id, and that of one of its steps."""


def join_calls(runs: Iterable[Run]) -> list[Run]:
    """Each outermost run, with the runs that it called inside the calling steps.

    A run keeps its steps' ids, and those of the called runs follow. Where two clocks disagree, a
    called run is moved into the step that waited for it. A run whose caller is not among these is
    outermost, as is one that resumed its caller or began after that had ended.
    """
    by_id = {run.id: run for run in runs}
    calls: dict[str, dict[int, list[Run]]] = {}
    callers = dict(_callers(by_id))
    for run_id, (caller, step_id) in callers.items():
        calls.setdefault(caller, {}).setdefault(step_id, []).append(by_id[run_id])
    placed: set[str] = set()
    outermost = [run for run in by_id.values() if run.id not in callers]
    # Damaged records may call each other in a circle, which then opens at the first of them.
    return [
        _with_calls(run, calls, placed)
        for run in (*outermost, *by_id.values())
        if run.id not in placed
    ]


def callers_of(runs: Iterable[Run]) -> dict[str, str]:
    """By a run's id, that of the run which `join_calls` would put it in."""
    return {run_id: caller for run_id, (caller, _) in _callers({run.id: run for run in runs})}


def _callers(runs: dict[str, Run]) -> Iterator[tuple[str, _Place]]:
    index_of = cache(lambda run_id: RunIndex(runs[run_id]))
    by_span = _places_by_span(runs.values())
    for run in runs.values():
        place = by_span.get(_parent_span(run))
        if run.caller is not None:
            place = run.caller["run"], run.caller["id"]
        if place is None or place[0] not in runs or place[0] == run.id:
            continue
        index = index_of(place[0])
        if (step := index.steps.get(place[1])) is None or step.result == INTERRUPT:
            continue
        if _is_remote(run, step) or run.root.start_ns < index.ends[step.id]:
            yield run.id, place


def _parent_span(run: Run) -> tuple[str, str]:
    trace, span = run.traceparent.split("-")[1:3] if run.traceparent else ("", "")
    return trace, span


def _places_by_span(runs: Iterable[Run]) -> dict[tuple[str, str], _Place]:
    runs = list(runs)
    wanted = {_parent_span(run)[0] for run in runs if run.traceparent and run.caller is None}
    places = {}
    for run in runs if wanted else ():
        for trace in wanted.intersection(otel_ids_of(run.trace_id, run.root.attributes)):
            for step in run.steps:
                places[trace, f"{span_id(run.id, step.id):016x}"] = run.id, step.id
                if span := step.attributes.get(SPAN_ID):
                    places[trace, str(span)] = run.id, step.id
    return places


def _is_remote(run: Run, caller: Step) -> bool:
    """Whether the run answered a request, by a clock that may not be the caller's."""
    kinds = run.root.attributes.get("span.kind"), caller.attributes.get("span.kind")
    if kinds[0] == "consumer" or kinds[1] == "producer":
        return False
    return run.traceparent is not None or kinds[0] == "server" or run.root.service != caller.service


def _with_calls(run: Run, calls: dict[str, dict[int, list[Run]]], placed: set[str]) -> Run:
    placed.add(run.id)
    if run.id not in calls:
        return run
    steps = {step.id: replace(step, waits=stored_waits(step)) for step in run.steps}
    logs, notes, partial = list(run.logs), list(run.notes), run.partial
    next_id = max(steps) + 1
    parts = [(run.id, 0)]  # each with what was added to its steps' ids
    for run_id, offset in parts:
        for step_id, called in sorted(calls.get(run_id, {}).items()):
            caller = steps[step_id + offset]
            called = sorted((r for r in called if r.id not in placed), key=_start)
            shifts = _clock_shifts(called, caller)
            waits = []
            for each in called:
                placed.add(each.id)
                parts.append((each.id, next_id))
                shift_ns = shifts.get(each.root.service, 0)
                root, *inner = (_moved(step, next_id, shift_ns) for step in each.steps)
                root = _inside(caller, root, each)
                steps |= {step.id: step for step in (root, *inner)}
                if root.end_ns is not None and root.end_ns <= (caller.end_ns or root.end_ns):
                    waits.append(Wait(root.id, "result", root.start_ns, root.end_ns))
                logs += (
                    replace(log, time_ns=log.time_ns + shift_ns, parent=log.parent + next_id)
                    for log in each.logs
                )
                notes += (*each.notes, *_clock_note(each, shift_ns))
                partial |= each.partial
                next_id += max(step.id for step in each.steps) + 1
            if caller.waits is not None:
                steps[caller.id] = replace(caller, waits=(*caller.waits, *waits))
    return replace(
        run,
        steps=with_barrier_waits(list(steps.values())),
        logs=tuple(sorted(logs, key=lambda log: log.time_ns)),
        notes=tuple(dict.fromkeys(notes)),
        partial=partial,
    )


def _start(run: Run) -> int:
    return run.root.start_ns


def _clock_shifts(called: list[Run], caller: Step) -> dict[str | None, int]:
    """By service, what brings its runs inside the step. Way there and way back count as equal."""
    periods: dict[str | None, tuple[int, int]] = {}
    for run in called:
        if _is_remote(run, caller):
            start_ns, end_ns = periods.get(run.root.service, (run.root.start_ns, 0))
            periods[run.root.service] = start_ns, max(end_ns, run.root.end_ns or start_ns)
    shifts = {}
    for service, (start_ns, end_ns) in periods.items():
        early_ns, late_ns = caller.start_ns - start_ns, end_ns - (caller.end_ns or end_ns)
        if caller.end_ns is None:
            shifts[service] = max(early_ns, 0)
        elif early_ns + late_ns > 0:  # it went on after it had answered
            shifts[service] = 0 if caller.start_ns <= start_ns <= caller.end_ns else early_ns
        elif early_ns > 0 or late_ns > 0:
            shifts[service] = (early_ns - late_ns) // 2
    return shifts


def _moved(step: Step, offset: int, shift_ns: int) -> Step:
    def moved_wait(wait: Wait) -> Wait:
        # Each process numbers its semaphores and pools from 1.
        is_numbered = wait.resource is not None and wait.resource[-1:].isdigit()
        return replace(
            wait,
            step=None if wait.step is None else wait.step + offset,
            start_ns=wait.start_ns + shift_ns,
            end_ns=wait.end_ns + shift_ns,
            resource=f"{wait.resource}-{offset}" if is_numbered else wait.resource,
        )

    waits = stored_waits(step)
    return replace(
        step,
        id=step.id + offset,
        parent=None if step.parent is None else step.parent + offset,
        after=tuple(cause + offset for cause in step.after),
        start_ns=step.start_ns + shift_ns,
        end_ns=None if step.end_ns is None else step.end_ns + shift_ns,
        waits=None if waits is None else tuple(map(moved_wait, waits)),
    )


def _inside(caller: Step, root: Step, run: Run) -> Step:
    """A request ends, for its caller, with the answer. Later steps outlast it."""
    attributes, end_ns = {**root.attributes, CALLED_RUN: run.id}, root.end_ns
    if _is_remote(run, caller) and end_ns and caller.end_ns and end_ns > caller.end_ns:
        attributes[WENT_ON], end_ns = (end_ns - caller.end_ns) / 1e9, caller.end_ns
    return replace(root, parent=caller.id, end_ns=end_ns, attributes=attributes, task=None)


def _clock_note(run: Run, shift_ns: int) -> Iterator[str]:
    if abs(shift_ns) >= _CLOCK_ERROR_NS:
        who, time = run.root.service or run.name, format_duration(abs(shift_ns) / 1e9)
        way = "behind" if shift_ns > 0 else "ahead of"
        yield f"The clock of {who} seems {time} {way} its caller's, so its steps were moved."
