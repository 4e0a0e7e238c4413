"""Keeps one user's work out of another's run.

A task or thread is in the run during which it started. That is wrong for a worker that goes on to
serve other runs, so one that takes another run's item from a queue, or holds another run's job,
leaves its own run. It joins no other, since it may be gathering a batch from several.

Queues also lend connections and tokens, and bring replies. Taking those changes nothing.
"""

from __future__ import annotations

import queue
from time import perf_counter_ns as clock
from typing import Any

from graphagent._adapting import (
    RunningStep,
    current_step,
    leave_runs,
    rejoin_runs,
    runs_left,
)

from ..support.batches import holds_jobs_of_others, is_asking, outermost
from ..support.patcher import Function, Patcher
from .strands import Strand, current_strand
from .wrappers import attached

QUEUES_REMEMBERED = 64
_SENDERS = "_graphagent_senders"
_SEVERAL = "several runs"
_SIGNALS = (type(None), bool, object)


class Senders:
    """Who has put items in a queue since it was last empty.

    Attributes:
        run: The id of the one run that has, or `_SEVERAL`.
        outside_ns: When code outside any run last did.
        is_pool: Whether someone has put back what it took.
        is_for_replies: Whether its maker sent something elsewhere before it first took from here.
    """

    run: str | None = None
    outside_ns = 0
    is_pool = False
    is_for_replies: bool | None = None
    maker = made_ns = 0
    made_in: str | None = None

    def __init__(self, items: int = 0) -> None:
        self.items = items

    def note_maker(self) -> None:
        step = current_step()
        self.maker, self.made_ns = current_strand().key, clock()
        self.made_in = None if step is None else outermost(step).run.id

    def put(self, item: object) -> None:
        self.items += 1
        strand = current_strand()
        strand.sent_ns = now_ns = clock()
        if strand.taker is not None and strand.taker.gives_back(self, item):
            self.is_pool = True
        if (step := current_step()) is not None:
            run = outermost(step).run.id
            self.run = run if self.run in (None, run) else _SEVERAL
        elif runs_left():
            self.run = _SEVERAL
        else:
            self.outside_ns = now_ns

    def took(self, item: object) -> None:
        self.judge(item)
        self.items -= 1
        if self.items <= 0:
            self.items, self.run, self.outside_ns = 0, None, 0

    def judge(self, item: object) -> None:
        step = current_step()
        if step is None or _is_never_work(type(item)):
            return
        run = outermost(step).run
        # A run's own input may come from outside it: before it starts, or by I/O callbacks.
        is_from_outside = self.outside_ns > run.started_ns and self.made_in != run.id
        receive((id(item), self, is_from_outside or self.run not in (None, run.id)))


Taken = tuple[int, Senders, bool]
"""An item's id, its queue's senders, and whether it may be another run's."""


class Taker:
    """What a strand has taken from queues.

    Attributes:
        holds: For each queue, the id of the latest item, unless that was put back.
        serves: The queues at which it came for more without putting back what it had.
    """

    def __init__(self) -> None:
        self.latest: Taken | None = None
        self.holds: dict[Senders, int] = {}
        self.serves: set[Senders] = set()
        self._left_for: Senders | None = None
        self._way_back: Any = None

    def note(self, taken: Taken) -> None:
        if len(self.holds) > QUEUES_REMEMBERED:
            self.holds.clear()
            self.serves.clear()
        item_id, senders, _ = taken
        if self.holds.get(senders, item_id) != item_id:
            self.serves.add(senders)
        self.holds[senders] = item_id
        self.latest = taken

    def leave(self, senders: Senders) -> None:
        way_back = leave_runs()
        if self._way_back is None:
            self._left_for, self._way_back = senders, way_back

    def gives_back(self, senders: Senders, item: object) -> bool:
        """Whether it had only borrowed this item. If it left its run over that, it rejoins."""
        if self.holds.get(senders) != id(item) or senders in self.serves:
            return False
        del self.holds[senders]
        if self._left_for is senders:
            self.rejoin()
        return True

    def rejoin(self) -> None:
        if self._way_back is not None:
            rejoin_runs(self._way_back)
            self._left_for = self._way_back = None


def receive(taken: Taken) -> None:
    """The calling strand has got an item, from the queue or from a helper that fetched it."""
    _, senders, is_foreign = taken
    strand = current_strand()
    taker = strand.taker = strand.taker or Taker()
    taker.note(taken)
    if senders.maker == strand.key:
        if senders.is_for_replies is None:
            senders.is_for_replies = strand.sent_ns > senders.made_ns
        if senders.is_for_replies:
            return
    if is_foreign and _may_be_working_for_others(strand, senders in taker.serves, senders):
        taker.leave(senders)


def _may_be_working_for_others(strand: Strand, serves: bool, senders: Senders) -> bool:
    if any(step.parent is None for step in strand.open):
        return False  # the program opened the run right here
    if strand.open and (step := current_step()) is not None and step.kind == "node":
        return False
    return serves or not (senders.is_pool or strand.open)


def serves_other_runs(step: RunningStep | None) -> bool:
    """Whether the caller only inherited this step's run, and now holds a job of another's."""
    if step is None or step.run.is_alone():
        return False
    strand = current_strand()
    if strand.left_run == step.run.id:
        return not is_asking()
    # A worker's own function may be a step, but what is deeper has been judged on the way in.
    if strand.open and (len(strand.open) > 1 or step.parent is None or step.kind == "node"):
        return False
    if not is_asking() and holds_jobs_of_others(step):
        strand.left_run = step.run.id
    return strand.left_run == step.run.id


def taken_by(strand: Strand, result: object) -> Taken | None:
    """If a helper's result is what it took, as in ``wait_for(jobs.get())``, it took it for us."""
    latest = None if strand.taker is None else strand.taker.latest
    return latest if latest is not None and latest[0] == id(result) else None


def _is_never_work(kind: type) -> bool:
    """Database and HTTP clients keep connections in queues, and give them back in other tasks."""
    return kind in _SIGNALS or "Connection" in kind.__name__


def _meet_older_queue(box: Any) -> Senders:
    return attached(box, _SENDERS, lambda: Senders(box.qsize()))


def _notes_maker(init: Function) -> Function:
    def initialize(box: Any, *args: Any, **kwargs: Any) -> None:
        init(box, *args, **kwargs)
        attached(box, _SENDERS, Senders).note_maker()

    return initialize


def _notes_sender(put: Function) -> Function:
    def put_as_sender(box: Any, item: object, *args: Any, **kwargs: Any) -> None:
        senders = box.__dict__.get(_SENDERS) or _meet_older_queue(box)
        senders.put(item)  # first, since another thread may take the item at once
        try:
            put(box, item, *args, **kwargs)
        except BaseException:
            senders.items -= 1
            raise

    return put_as_sender


def _judges_item(get: Function) -> Function:
    def get_and_judge(box: Any, *args: Any, **kwargs: Any) -> Any:
        senders = box.__dict__.get(_SENDERS) or _meet_older_queue(box)
        item = get(box, *args, **kwargs)
        senders.took(item)
        return item

    return get_and_judge


def watch_senders(patcher: Patcher, queue_type: type, put: str, get: str) -> None:
    patcher.wrap(queue_type, "__init__", _notes_maker)
    patcher.wrap(queue_type, put, _notes_sender)
    patcher.wrap(queue_type, get, _judges_item)


PlainSimpleQueue = queue.SimpleQueue


class _StandsInForBase(type):
    def __instancecheck__(cls, instance: object) -> bool:
        is_ours = cls.__base__ is PlainSimpleQueue
        return type.__instancecheck__(PlainSimpleQueue if is_ours else cls, instance)


def patch_simple_queue(patcher: Patcher) -> None:
    """It is written in C and cannot be changed, so new ones are of a subclass."""
    if queue.SimpleQueue is PlainSimpleQueue:
        stand_in = _StandsInForBase("SimpleQueue", (PlainSimpleQueue,), {"__module__": "_queue"})
        watch_senders(patcher, stand_in, "put", "get")
        patcher.wrap(stand_in, "put_nowait", _notes_sender)
        patcher.wrap(stand_in, "get_nowait", _judges_item)
        patcher.patch(queue, "SimpleQueue", stand_in)
