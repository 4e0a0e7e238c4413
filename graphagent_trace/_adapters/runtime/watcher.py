"""Turns frontiers into a step's ``after``, ``waits`` and ``blocking``, at its start and end."""

import sys
from asyncio import CancelledError
from contextlib import suppress
from time import perf_counter_ns as clock
from typing import Any

from graphagent._adapting import DROPPED_WAITS, RunningStep

from .frontier import NOTHING, Lost
from .steps import Heard, Slot, WatchedRun, WatchedStep
from .strands import Strand, current_strand

CLOCK_SKEW_NS = 1_000_000
"""How far a span's clock may be from the run's."""
EDGES_EARNED = 32
"""Each step may name this many causes, and leaves what it does not use to later ones."""
THREAD_CLOSING_NS = 1_000_000
"""A thread has no turns, so what it sends this shortly before a step's end counts as its result."""


def step_starts(step: RunningStep) -> None:
    run = step.run.watch
    if run is None:
        run = step.run.watch = WatchedRun(step.run.epoch_ns)
    strand = current_strand()
    strand.charge(clock())
    parent = None if step.parent is None else step.parent.watch
    watched = WatchedStep(run, step.id, parent, strand, step.start_ns - run.offset_ns)
    step.watch = watched
    if parent is not None:
        if strand.frontier is not parent.knows:
            _find_causes(step, watched, parent)
        slot = strand.free_slot
        if slot is not None and slot.step is strand.step and slot.end_ns >= strand.turn_ns:
            slot.start_ns = slot.end_ns = min(slot.end_ns, watched.start_ns)
            watched.note_free(slot)
    strand.free_slot = None
    strand.open.append(watched)
    strand.step = watched


def step_ends(step: RunningStep, is_recorded: bool) -> None:
    watched: WatchedStep | None = step.watch
    if watched is None or (owner := watched.strand) is None:
        return
    assert step.end_ns is not None
    watched.end_ns = step.end_ns - watched.run.offset_ns
    ender = current_strand()
    now_ns = clock()
    ender.charge(now_ns)
    was_cut_short = ender is not owner and not step.holder.is_open
    is_inline = ender is owner or (not was_cut_short and _was_made_to_end_step(ender, owner))
    _leave(watched, owner, keeps_waits=is_inline or was_cut_short)
    if not is_inline and not was_cut_short:
        watched.note(Heard(ender.frontier, watched.knows, watched.start_ns, watched.end_ns))
    if ender is owner and isinstance(sys.exception(), CancelledError):
        watched.forget_canceller()
    waits = watched.take_waits()
    watched.strand = None
    if is_recorded:
        step.fields["waits"] = (*step.fields.get("waits", ()), *waits)
        if owner.turn_ns or watched.blocking_ns:
            step.fields["blocking"] = watched.blocking_ns / 1e9
        if watched.dropped:
            step.fields.setdefault("attributes", {})[DROPPED_WAITS] = watched.dropped
    if step.parent is None:
        watched.knows = NOTHING
        watched.run.close()
        return
    alone = watched.happen(watched.knows)
    watched.run.add(watched)
    if was_cut_short:
        return
    ender.ended(watched, alone)
    if is_inline:
        if owner is not ender:
            owner.ended(watched, alone)
        watched.closing_ns = owner.turn_ns or now_ns - THREAD_CLOSING_NS
        outer = watched.parent
        while outer is not None and outer.strand is not owner:
            outer = outer.parent
        if outer is not None:
            outer.note(Heard(alone, NOTHING, watched.start_ns, watched.end_ns))


def _find_causes(step: RunningStep, watched: WatchedStep, parent: WatchedStep) -> None:
    """Give a step what its strand has heard of since the parent's start."""
    run = watched.run
    causes: list[WatchedStep] = []
    lost = 0
    members = watched.knows.members()
    for mark in parent.knows.new_among(members) if parent.strand else members:
        if mark.history is not run:
            continue
        if isinstance(mark, WatchedStep):
            was_over = mark.end_ns <= watched.start_ns + CLOCK_SKEW_NS  # a start may be backdated
            if was_over and not step.causes_given and not parent.is_within(mark):
                causes.append(mark)
        elif isinstance(mark, Slot):
            if mark.step is parent and parent.strand is not watched.strand:
                mark.claimed = True
                mark.end_ns = min(mark.end_ns, watched.start_ns)
                watched.note(mark)
        elif isinstance(mark, Lost) and not step.causes_given:
            lost += mark.count
    run.spare_edges += EDGES_EARNED
    if len(causes) > run.spare_edges:
        lost += len(causes) - run.spare_edges
        del causes[: -run.spare_edges]
    run.spare_edges -= len(causes)
    watched.dropped += lost
    siblings = [cause for cause in causes if cause.parent is parent]
    if siblings:
        step.after = tuple(sorted([sibling.id for sibling in siblings]))
        step.via = step.via or "next"
    if len(siblings) < len(causes):
        ready_ns = max([parent.start_ns, *(sibling.end_ns for sibling in siblings)])
        waits: list[dict[str, Any]] = [
            watched.wait(cause.id, ready_ns, min(max(ready_ns, cause.end_ns), watched.start_ns))
            for cause in causes
            if cause.parent is not parent
        ]
        step.fields["waits"] = (*step.fields.get("waits", ()), *waits)


def _was_made_to_end_step(ender: Strand, owner: Strand) -> bool:
    """Whether the owner has just made a task to end the step, as a shielded callback does."""
    is_new_task = ender.turn_ns != 0 and ender.paused_ns == 0
    return is_new_task and ender.inherited is owner.step and ender.frontier is owner.frontier


def _leave(watched: WatchedStep, owner: Strand, keeps_waits: bool) -> None:
    """Take a step off its strand's stack, and give what the strand heard to the right step."""
    if owner.step is not watched:
        # A step that it started is still open, as a stream may be, and has been getting its news.
        for inner in owner.open[-1:]:
            if inner.parent is watched:
                watched.occasions += (o for o in inner.occasions if isinstance(o, Heard))
    with suppress(ValueError):  # Ctrl-C may have cut its start short
        owner.open.remove(watched)
    owner.step = next(iter(owner.open[-1:]), owner.inherited)
    if not keeps_waits:
        # It was handed to another strand, so its owner's waits since then were not its own.
        heard = [occasion for occasion in watched.occasions if isinstance(occasion, Heard)]
        watched.occasions = [o for o in watched.occasions if not isinstance(o, Heard)]
        for outer in owner.open[-1:]:
            for occasion in heard:
                outer.note(occasion)
