"""Lines the runs of a replay up with the recorded ones.

A program may be entered further in than it was: a request's run is replayed by calling the
function that its handler called. The new runs are then put under a copy of the recorded root.
"""

from collections.abc import Sequence
from os import urandom
from time import time_ns
from typing import NamedTuple

from msgspec.structs import replace

from graphagent._adapting import IS_TASK, plain_error, without_quoted_input

from .._analysis.compare.differences import Difference, differences
from .._model.index import RunIndex
from .._model.joined import CALLED_RUN
from .._model.redaction import Redactor
from .._model.run import Run, Step
from .._query.fields import REPLAY_TAG
from .._schema.genai import API, HOST, TOOL_SEEN_BY
from .record import Record
from .stopping import Stop

_OF_AN_END = ("error", "status", "route", "output")


class Result(NamedTuple):
    """``run`` is None if the program did nothing that belongs to ``original``."""

    original: Run
    run: Run | None
    differences: list[Difference]


def part_to_repeat(run: Run) -> Run:
    """Without what servers did for its requests, and the polls that found a call still running."""
    calls = (s for s in run.steps if API in s.attributes and isinstance(s.input, dict))
    polled = {f"GET {s.attributes.get(HOST)}" for s in calls if s.input.get("background")}
    kept: dict[int | None, Step] = {}
    for step in run.steps:
        is_served = CALLED_RUN in step.attributes and step.attributes.get("span.kind") == "server"
        is_own = not is_served and step.node not in polled
        if step.parent is None or (step.parent in kept and is_own):
            kept[step.id] = step
    is_whole = len(kept) == len(run.steps) or run.partial
    return run if is_whole else replace(run, steps=tuple(kept.values()))


def results_of(
    record: Record, runs: Sequence[Run], stop: Stop | None, error: BaseException | None
) -> list[Result]:
    """``error`` is the exception with which the program ended."""
    shares = _shares(record, runs)
    stopped = stop and _stopped_in(record, stop, shares)
    results = []
    for original in record.runs:
        own_error = error if len(record.runs) == 1 else None
        result = _result(record, original, shares[original.id], own_error)
        if stop is not None and original is stopped:
            result = Result(original, _as_stopped(result.run, stop), _up_to(stop, result))
        elif stop is not None and _was_cut_short(result, stop):
            cut = Difference("stopped", original.root, None, "the replay had stopped", first=False)
            result = Result(original, _as_stopped(result.run, stop), [cut])
        results.append(result)
    return results


def _shares(record: Record, runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The new runs that belong to each recorded one: by the calls that they took, or by name."""
    shares: dict[str, list[Run]] = {original.id: [] for original in record.runs}
    unplaced = []
    for run in runs:
        ids = (run.id, *(s.attributes[CALLED_RUN] for s in run.steps if CALLED_RUN in s.attributes))
        original = next(filter(None, map(record.originals.get, ids)), None)
        if original is None and len(record.runs) > 1:
            unplaced.append(run)
        else:
            shares[(original or record.runs[0]).id].append(run)
    for run in unplaced:
        alike = [each for each in record.runs if record.is_same_name(each.name, run.name)]
        if original := next((each for each in alike if not shares[each.id]), None):
            shares[original.id].append(run)
        elif _has_calls(run):
            shares[(alike or record.runs)[-1].id].append(run)
    return shares


def _stopped_in(record: Record, stop: Stop, shares: dict[str, list[Run]]) -> Run:
    for original in record.runs:
        if any(run.id == stop.run for run in shares[original.id]):
            return original
    reached = [original for original in record.runs if shares[original.id]]
    return stop.recorded.run if stop.recorded else (reached or record.runs[:1])[-1]


def _result(record: Record, original: Run, runs: list[Run], error: BaseException | None) -> Result:
    if not runs and error is None:
        absent = Difference("absent", original.root, None, "no longer runs", first=True)
        return Result(original, None, [absent])
    before, added = original, []
    alike = (run for run in runs if _is_same_root(record, original.root, run.root))
    if run := max(alike, key=lambda run: run.id in record.originals, default=None):
        added = [other.root for other in runs if other is not run and _has_calls(other)]
    else:
        run = _under_root_of(original, runs, error)
        before = _part_entered(original, run)
    run = replace(run, tags={**run.tags, REPLAY_TAG: original.id})
    if run.trace_id == original.trace_id:  # that id is to find the original, and its scores
        run = replace(run, trace_id=run.id)
    if record.masks.marks:
        run = Redactor(record.masks.apply).run(run)
    if found := differences(before, run):  # a stored run has lost its credentials
        found = differences(Redactor().run(before), Redactor().run(run))
    found += [Difference("added", None, root, "runs only now", not found) for root in added]
    return Result(original, run, found)


def _has_calls(run: Run) -> bool:
    return any(API in step.attributes or TOOL_SEEN_BY in step.attributes for step in run.steps)


def _is_same_root(record: Record, old: Step, new: Step) -> bool:
    if IS_TASK in old.attributes or IS_TASK in new.attributes:  # named after whatever called
        return IS_TASK in old.attributes and IS_TASK in new.attributes
    return record.is_same_name(old.node, new.node)


def _under_root_of(original: Run, runs: list[Run], error: BaseException | None) -> Run:
    """One run, with a root like the original's. A root that the original lacks is left out."""
    names = {step.node for step in original.steps[1:]}
    steps: list[Step] = []
    tops: list[Step] = []
    logs = []
    for run in runs:
        root = run.root
        is_kept = IS_TASK not in root.attributes and (
            root.node in names or TOOL_SEEN_BY in root.attributes
        )
        shift = steps[-1].id + is_kept if steps else int(is_kept)
        ids = {step.id: step.id + shift for step in run.steps} | ({} if is_kept else {0: 0})
        ended = [top for top in tops if (top.end_ns or root.start_ns) <= root.start_ns]
        previous = tuple(top.id for top in ended[-1:])
        for step in run.steps[not is_kept :]:
            parent = ids.get(step.parent, 0) if step.parent is not None else 0
            after = tuple(ids[cause] for cause in step.after if cause in ids)
            after = after or (previous if parent == 0 else ())
            via = (step.via or "inferred") if after else None
            waits = step.waits and tuple(
                replace(wait, step=None if wait.step is None else ids.get(wait.step))
                for wait in step.waits
            )
            steps.append(
                replace(step, id=ids[step.id], parent=parent, after=after, via=via, waits=waits)
            )
            tops += steps[-1:] * (parent == 0)
        logs += [replace(log, parent=ids.get(log.parent, 0)) for log in run.logs]
    start_ns = runs[0].root.start_ns if runs else time_ns()
    root = Step(
        0,
        original.root.kind,
        original.name,
        "OK" if error is None else "ERR",
        error is None,
        start_ns,
        max((step.end_ns or step.start_ns for step in steps), default=start_ns),
        error=None if error is None else without_quoted_input(plain_error(error)),
        waits=runs[0].root.waits and () if runs else None,
    )
    first = runs[0] if runs else Run(urandom(8).hex(), urandom(16).hex(), ())
    return replace(first, steps=(root, *steps), logs=tuple(logs))


def _part_entered(original: Run, run: Run) -> Run:
    """What the program should have done again, if it was entered below the original's root."""
    root = replace(original.root, output=None, input=None)
    tops = RunIndex(run).children.get(0, [])
    entered = [step for step in original.steps[1:] if tops and step.node == tops[0].node]
    is_one_part = len({top.node for top in tops}) == 1 and API not in tops[0].attributes
    if not (is_one_part and entered and TOOL_SEEN_BY not in tops[0].attributes):
        # A request's run may know of a failure only by the status that it answered with.
        if root.failed and run.root.failed and not (root.error or {}).get("stack"):
            root = replace(root, status=run.root.status, error=run.root.error)
        elif not (root.failed or run.root.failed):
            root = replace(root, status=run.root.status, result=run.root.result)
        return replace(original, steps=(root, *original.steps[1:]))
    root = replace(root, status=run.root.status, result=run.root.result, error=run.root.error)
    kept: dict[int | None, Step] = {}
    for step in original.steps[1:]:
        if step.parent in kept:
            kept[step.id] = step
        elif step.node == tops[0].node:
            kept[step.id] = replace(step, parent=0, after=(), via=None, waits=None)
    return replace(original, steps=(root, *kept.values()), logs=())


def _as_stopped(run: Run | None, stop: Stop) -> Run | None:
    """A task's root ends as its last step did, so it would read as a success."""
    if run is None:
        return None
    root = replace(run.root, status="CANCELLED", result=False)
    notes = (*run.notes, f"The replay stopped: {stop.reason}.")
    return replace(run, steps=(root, *run.steps[1:]), notes=notes)


def _was_cut_short(result: Result, stop: Stop) -> bool:
    run = result.run
    return bool(result.differences) and (run is None or _ended_after(run.root, stop))


def _ended_after(step: Step, stop: Stop) -> bool:
    return step.end_ns is None or step.end_ns >= stop.time_ns or step.status == "CANCELLED"


def _up_to(stop: Stop, result: Result) -> list[Difference]:
    """Leaves out what differs only because the replay was stopped."""
    found = [
        each
        for each in result.differences
        if each.after is not None
        and not (each.kind in _OF_AN_END and _ended_after(each.after, stop))
    ]
    if found and not any(each.first for each in found):
        # Its cause may be a step that no longer runs.
        absent = [each for each in result.differences if each.first and each.after is None]
        found = absent[:1] + found if absent else [replace(found[0], first=True), *found[1:]]
    if not (found and stop.is_a_change):
        before = stop.recorded.step if stop.recorded else result.original.root
        found.append(Difference("stopped", before, None, stop.reason, first=not found))
    return found
