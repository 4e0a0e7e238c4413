"""Threads, thread pools and their futures.

Neither a thread nor a pool's job inherits a context, so each adopts its starter's step this_thread.
"""

import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor, _base
from concurrent.futures import thread as pools
from functools import partial
from time import perf_counter_ns as clock
from typing import Any

from graphagent._adapting import current_step, make_current, restore_current

from ..support.consumers import function_consumes
from ..support.patcher import Function, Patcher
from .futures import hear_all, hear_settler, note_settler
from .ownership import PlainSimpleQueue
from .strands import Strand, current_strand, local
from .wrappers import group_news_of, resource_of

_HAS_CONTEXT = sys.version_info >= (3, 14)
"""Whether a thread calls its target in a context that the Thread object holds."""


def _seeds_thread(start: Function) -> Function:
    def start_with_news(thread: Any) -> None:
        # A pool's worker serves many submitters, and so belongs to none of them.
        if thread.ident is None and getattr(thread, "_target", None) is not pools._worker:
            starter = current_strand()
            thread._graphagent_strand = Strand(starter.frontier, starter.step)
            step = current_step()
            # A context that the program gave the thread is the program's to fill.
            if not (_HAS_CONTEXT and thread._context is not None):
                thread._graphagent_step = None if step and _consumes_unseen(thread) else step
        start(thread)

    return start_with_news


def _consumes_unseen(thread: Any) -> bool:
    """Whether it reads a SimpleQueue from before the runtime, whose senders we cannot know."""
    own = vars(thread)
    given = own.get("_args")  # it may be an iterator, which only the thread may use up
    arguments = (
        *(given if isinstance(given, tuple | list) else ()),
        *own.get("_kwargs", {}).values(),
    )
    return function_consumes(own.get("_target") or thread.run, arguments, PlainSimpleQueue)


def _adopts_starter(bootstrap: Function) -> Function:
    def bootstrap_in_step(thread: Any) -> None:
        own = vars(thread)
        local.this_thread.strand = own.get("_graphagent_strand") or local.this_thread.strand
        if step := own.pop("_graphagent_step", None):
            if _HAS_CONTEXT:
                thread._context.run(make_current, step)
            else:
                make_current(step)
        bootstrap(thread)

    return bootstrap_in_step


def _hears_thread(join: Function) -> Function:
    def join_and_hear(thread: Any, timeout: float | None = None) -> None:
        since_ns = clock()
        join(thread, timeout)
        strand = vars(thread).get("_graphagent_strand")
        if strand is not None and (timeout is None or not thread.is_alive()):
            current_strand().hear(strand.news(), since_ns)

    return join_and_hear


class Job:
    """A function that runs in a pool, as a strand of its own inside its submitter's step."""

    def __init__(self, function: Function, pool: Any) -> None:
        submitter = current_strand()
        self.function = function
        self.strand = Strand(submitter.frontier, submitter.step)
        self.step = current_step()
        self.strand.left_run = submitter.left_run  # `to_thread` has already copied the context
        self.group_news = group_news_of(pool)
        self.resource = resource_of(pool, "ThreadPoolExecutor", pool._max_workers)
        self.pool_was_full = len(pool._threads) >= pool._max_workers
        self.submitted_ns = clock()
        if self.pool_was_full and submitter.step is not None:
            submitter.step.run.label(self.resource)  # so that the running jobs record their slots

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # The strand stays the thread's after the call, while the pool sets the future's result.
        previous, strand = local.this_thread.strand, self.strand
        local.this_thread.strand = strand
        if self.pool_was_full and previous.paused_ns > self.submitted_ns:
            giver = previous.last
            strand.queued(self.resource, self.submitted_ns, clock(), giver)
        else:
            strand.took_free_slot(self.resource)
        token = make_current(self.step)
        try:
            return self.function(*args, **kwargs)
        finally:
            restore_current(token)
            if strand.taker is not None:
                strand.taker.rejoin()  # the thread's context goes on to the next job
            strand.paused_ns = clock()
            self.group_news.add(strand.news())
            del self, args, kwargs  # an exception's traceback must not keep them alive

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.function,)  # a subclass may send its jobs elsewhere


def _submits_job(submit: Function) -> Function:
    def submit_job(pool: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, Job(function, pool), *args, **kwargs)

    return submit_job


def _hears_jobs(shutdown: Function) -> Function:
    def shut_down_and_hear(pool: Any, wait: bool = True, **options: Any) -> None:
        since_ns = clock()
        shutdown(pool, wait, **options)
        if wait:
            group_news_of(pool).tell(current_strand(), since_ns)

    return shut_down_and_hear


def _settles(settle: Function) -> Function:
    def settle_with_news(future: Any, *args: Any, **kwargs: Any) -> None:
        if "_graphagent_news" not in vars(future):
            note_settler(future, args[0] if args else None)
        settle(future, *args, **kwargs)

    return settle_with_news


def _reads(read: Function) -> Function:
    def read_and_hear(future: Any, timeout: float | None = None) -> Any:
        try:
            return read(future, timeout)
        finally:
            hear_settler(future)
            del future  # or it would be in a cycle with its exception

    return read_and_hear


def _isolates_callback(add: Function) -> Function:
    """A future's callbacks share the thread that finished it, but not what each of them hears."""

    def add_apart(future: Any, fn: Function) -> None:
        def call_apart(future: Any) -> None:
            finisher = local.this_thread.strand
            local.this_thread.strand = Strand(finisher.frontier, finisher.step)
            try:
                fn(future)
            finally:
                local.this_thread.strand = finisher

        add(future, call_apart)

    return add_apart


def _hears_the_done(new: Function) -> Function:
    """Programs import `wait` by name, so the hook is in what it returns."""

    def new_and_hear(cls: type, done: Any, not_done: Any) -> Any:
        hear_all(done)
        return new(cls, done, not_done)

    return new_and_hear


def patch_threads(patcher: Patcher) -> None:
    patcher.wrap(threading.Thread, "start", _seeds_thread)
    patcher.wrap(threading.Thread, "_bootstrap_inner", _adopts_starter)
    patcher.wrap(threading.Thread, "join", _hears_thread)
    patcher.wrap(ThreadPoolExecutor, "submit", _submits_job)
    patcher.wrap(ThreadPoolExecutor, "shutdown", _hears_jobs)
    for name in ("set_result", "set_exception"):
        patcher.wrap(Future, name, _settles)
    for name in ("result", "exception"):
        patcher.wrap(Future, name, _reads)
    patcher.wrap(Future, "add_done_callback", _isolates_callback)
    patcher.wrap(_base.DoneAndNotDoneFutures, "__new__", _hears_the_done)
