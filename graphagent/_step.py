"""A running step: the one place where steps get their ids and times, and become entries."""

from __future__ import annotations

from asyncio import CancelledError
from bisect import bisect_left
from collections.abc import Mapping
from enum import Enum
from itertools import count
from time import perf_counter_ns
from types import MappingProxyType
from typing import Any, NamedTuple

from ._content import Content
from ._current import GeneratorTie, current
from ._keys import KeyUse
from ._names import DROPPED_AFTER
from ._observers import NOBODY, Metadata, Observers, notify
from ._plain import add_attributes, plain_error, plain_log, plain_result, plain_text
from ._quotes import without_quoted_input
from ._run import OpenRun

Ids = tuple[int, ...]
Label = tuple[str, str, str]
"""A step's kind, its name, and its event if all goes well."""

SIBLINGS_REMEMBERED = 100_000  # so that a step that loops for ever has bounded memory


def make_label(kind: str, name: str) -> Label:
    return kind, name, f"{name}:OK"


class Phase(Enum):
    BARE = "open, and nothing has happened inside it; most nodes end in this phase"
    UNWATCHED = "open; nobody listens and no other task can end it, so nodes start with no lock"
    OPEN = "open"
    HALTED = "open, but being cancelled, so no more nodes start inside it"
    ENDED = "ended"


BARE, UNWATCHED, OPEN, HALTED, ENDED = Phase  # looking a member up on its class is slow
_NOTHING: Any = MappingProxyType({})


class FollowUpRun(NamedTuple):
    """Where the nodes of a flow go after its caller has ended, and so closed it."""

    root: RunningStep
    first_id: int


class RunningStep:
    """A step from its start until its entry is made. Its methods work from any thread.

    Attributes:
        children: The open steps that end with this one.
        fields: More keys for its metadata, such as ``attributes`` or ``waits``.
        outlasts: Whether it stays open when its parent ends.
        causes_given: Whether ``after`` came from whoever started it, so that it needs no guess.
        watch: For the use of the run's watcher.
    """

    # `new_step` sets these. An __init__ would make each node a tenth slower.
    run: OpenRun
    parent: RunningStep | None
    id: int
    label: Label
    start_ns: int
    after: Ids
    via: str | None
    attempt: int
    phase: Phase
    state: Any

    # `prepare` sets these, once something may happen inside the step.
    children: dict[int, RunningStep] = _NOTHING
    fields: Metadata = _NOTHING
    observers = NOBODY

    # Few steps need these.
    outlasts = False
    causes_given = True
    end_ns: int | None = None
    watch: Any = None
    generator: GeneratorTie | None = None
    _keys: KeyUse | None = None
    _content: Content | None = None
    _follow_up: FollowUpRun | None = None
    _opened_ids: list[int] | None = None  # of the children that are not nodes, rising

    @property
    def kind(self) -> str:
        return self.label[0]

    @property
    def name(self) -> str:
        return self.label[1]

    @property
    def is_open(self) -> bool:
        return self.phase is not ENDED

    @property
    def has_follow_up(self) -> bool:
        return self._follow_up is not None

    def address(self) -> Metadata:
        return {"trace_id": self.run.trace.id, "run": self.run.id, "id": self.id}

    def is_inside(self, other: RunningStep) -> bool:
        """Whether this is ``other``, or runs within it, even in a run that it called."""
        step: RunningStep | None = self
        while step is not None and step is not other:
            step = step.parent or step.run.caller
        return step is other

    @property
    def holder(self) -> RunningStep | OpenRun:
        """What closes this step if it is left open."""
        return self.run if self.outlasts or self.parent is None else self.parent

    # Starting

    def prepare(self, observers: Observers, fields: Metadata) -> None:
        """Make this step ready for children and additions. The lock must be held."""
        self.observers, self.fields, self.children = observers, fields, {}
        if self.phase is BARE:
            self.phase = UNWATCHED

    def prepared(self) -> RunningStep:
        if self.children is _NOTHING:
            with self.run.trace.lock:
                if self.children is _NOTHING:
                    self.prepare(NOBODY, {})
        return self

    def start_node(self, label: Label, after: Ids, via: str | None, attempt: int) -> RunningStep:
        """Start one attempt of a node inside this step, and make it current."""
        with self.run.trace.lock:
            if self.phase is HALTED:
                raise CancelledError
            if self.phase is ENDED:
                root, first_id = self._follow_up or self._start_follow_up()
                after = tuple(cause for cause in after if cause >= first_id)
                return root.start_node(label, after, via if after else None, attempt)
            step = new_step(self.run, self, self, label, after, via, attempt)
            step.prepare(self.observers, {})
            current.set(step)
            step.announce()
            return step

    def _start_follow_up(self) -> FollowUpRun:
        run = OpenRun(self.run.trace, self, self.observers, self.state)
        root = run.root = new_step(run, run, None, make_label("flow", self.name), (), None, 1)
        fields = {key: self.fields[key] for key in ("expr", "task") if key in self.fields}
        root.prepare(self.observers, fields | {"caller": self.address()})
        # Continue the old run's ids, so that a cause below first_id is known to belong to that run.
        first_id = next(self.run.ids)
        self.run.skipped_ids += 1
        run.ids, run.skipped_ids = count(first_id), first_id - 1
        self._follow_up = FollowUpRun(root, first_id)
        root.announce()
        return self._follow_up

    def check_causes(self) -> None:
        """Keep only the causes that are ended siblings, and let later siblings name this step."""
        parent = self.parent
        assert parent is not None
        opened = parent._opened_ids = parent._opened_ids or []
        causes = tuple(
            cause
            for cause in self.after
            if opened[(at := bisect_left(opened, cause)) : at + 1] == [cause]
            and cause not in parent.children
            and cause not in self.run.children
        )
        if len(causes) < len(self.after):
            self.annotate({DROPPED_AFTER: len(self.after) - len(causes)})
        self.after, self.via = causes, (self.via or "next") if causes else None
        opened.append(self.id)
        if len(opened) == 2 * SIBLINGS_REMEMBERED:
            del opened[:SIBLINGS_REMEMBERED]

    def announce(self) -> None:
        """Tell whoever listens that this step has started. The lock must be held."""
        watcher, observers = self.run.watcher, self.observers
        if self.parent is not None or watcher is not None or observers.members:
            self.phase = OPEN
        if watcher is not None:
            watcher.before_start(self)
        if self.run.on_first_use is not None:
            if self.parent is None:
                return
            self.run.confirm()
        if observers.on_start:
            self.tell_observers_of_start()

    def tell_observers_of_start(self) -> None:
        metadata = self.so_far()
        notify(self.observers.on_start, self.state, metadata, metadata)

    def so_far(self) -> Metadata:
        """The metadata of this open step, as a copy that later events leave alone."""
        kind, name, _ = self.label
        metadata = {
            "kind": kind,
            "node": name,
            "start_ns": self.start_ns,
            "run": self.run.id,
            "id": self.id,
            "parent": None if self.parent is None else self.parent.id,
            "after": self.after,
            "via": self.via,
            "attempt": self.attempt,
        }
        if self.fields:
            self._copy_fields(metadata)
        if self.parent is None:
            metadata.update(self.run.labels())
        return metadata

    def _copy_fields(self, metadata: Metadata) -> None:
        metadata.update(self.fields)
        if attributes := metadata.pop("attributes", None):
            metadata["attributes"] = attributes.copy()

    # Adding to it. A finalizer may call these at any moment.

    def annotate(self, mapping: object) -> None:
        if self.phase is not ENDED:
            add_attributes(self.fields.setdefault("attributes", {}), mapping)

    def rename(self, name: str) -> None:
        if name != self.name:
            self.label = make_label(self.kind, plain_text(name) or self.name)

    def tag(self, tags: Mapping[str, object]) -> None:
        """Label this step's run. Its State's tags, and those given earlier, win."""
        if tags:
            self.run.tags = {**tags, **self.run.tags}

    @property
    def wants_content(self) -> bool:
        return self.run.keeps_content or bool(self.observers.content_readers)

    def capture(self, **values: object) -> None:
        """Record ``input`` or ``output``, for the State and all observers."""
        self._captured().add(values, for_all=True, explicit=True)

    def capture_if_asked(self, **values: object) -> None:
        """Record ``input`` or ``output``, only for whoever asked for content."""
        if self.wants_content:
            self._captured().add(values, for_all=self.run.trace.content, explicit=False)

    def key_use(self) -> KeyUse:
        if self._keys is None:
            self._keys = KeyUse()
        return self._keys

    def _captured(self) -> Content:
        self._content = self._content or Content()
        return self._content

    def log(self, text: object, attributes: object = None, time_ns: int | None = None) -> bool:
        """Add a custom entry under this step. False if its run is over."""
        if not self.run.is_open:
            return False
        self.run.trace.without_deadlock(self._add_log, *plain_log(text, attributes), time_ns)
        return True

    def _add_log(self, text: str, metadata: Metadata, time_ns: int | None) -> None:
        run = self.run
        if not run.is_open:  # another thread has just ended it
            run.trace.count_unplaced("log")
            run.trace.log_outside_runs(self.state, text, metadata)
            return
        if run.on_first_use is not None:
            run.confirm()
        metadata.update(run=run.id, parent=self.id)
        entry = ((time_ns or run.now_ns()) / 1e9, text, metadata)
        run.trace.add(entry)
        notify(self.observers.on_entry, self.state, entry, entry)

    # Ending

    def halt(self) -> None:
        """Start no more nodes here, even if the one being cancelled swallows that."""
        with self.run.trace.lock:
            if self.phase is not ENDED:
                self.phase = HALTED
            for child in list(self.children.values()):
                if child.kind == "node":  # what users' code opened may be shielded, or clean-up
                    child.halt()

    def finish(
        self, result: object = True, error: BaseException | None = None, end_ns: int | None = None
    ) -> None:
        """End with any value, or with an exception."""
        outcome: tuple[str, bool | str, Metadata | None] = "CANCELLED", False, None
        try:
            if error is None:
                outcome = "OK", plain_result(result), None
            # concurrent.futures has a CancelledError of its own, which is an Exception.
            elif isinstance(error, Exception) and type(error).__name__ != "CancelledError":
                outcome = "ERR", False, plain_error(error)
        finally:  # even if a signal handler has raised meanwhile
            self.end(*outcome, end_ns)

    def end(
        self,
        status: str,
        result: bool | str,
        error: Metadata | None = None,
        end_ns: int | None = None,
    ) -> None:
        """End this step, after any child that is still open, and add its entry."""
        run = self.run
        trace = run.trace
        try:
            # Half the cost of `with`. It is inside the `try` in case a signal handler raises.
            trace.lock.acquire()
            phase, self.phase = self.phase, ENDED
            if phase is ENDED:  # as when its parent ended first, and closed it
                if self._follow_up is not None:
                    self._follow_up.root.end(status, result, error)
                return
            if phase is not BARE and self.children:
                for child in reversed(list(self.children.values())):
                    child.end("CANCELLED", False)
            start_ns, parent = self.start_ns, self.parent
            if end_ns is None:
                end_ns = perf_counter_ns() + run.epoch_ns
            if phase is not BARE:
                end_ns = max(end_ns, start_ns)  # either may have been given
            kind, name, ok_event = self.label
            metadata: Metadata = {
                "kind": kind,
                "node": name,
                "status": status,
                "duration": (end_ns - start_ns) / 1e9,
                "result": result,
                "start_ns": start_ns,
                "run": run.id,
                "id": self.id,
                "parent": None if parent is None else parent.id,
                "after": self.after,
                "via": self.via,
                "attempt": self.attempt,
            }
            if error is not None:
                metadata["error"] = shown = without_quoted_input(error)
                if shown is not error:
                    self.capture_if_asked(error=error)
            if phase is BARE and status == "OK" and parent is not None:
                del parent.children[self.id]
                if len(trace.entries) == trace.limit:
                    trace.dropped += 1
                trace.entries.append((end_ns / 1e9, ok_event, metadata))
            else:
                del self.holder.children[self.id]
                self.end_ns = end_ns
                self._complete(metadata)
        except BaseException:  # a signal handler raised, and the run must still come to its end
            with trace.lock:
                if self.id in self.holder.children:
                    self.phase = OPEN
                    self.prepared().end(status, result, error, end_ns)
                run.close_if_done()
            raise
        finally:
            try:  # noqa: SIM105
                trace.lock.release()
            except RuntimeError:  # the signal came while we waited for the lock
                pass

    def _complete(self, metadata: Metadata) -> None:
        run = self.run
        try:
            if run.watcher is not None:
                run.watcher.before_end(self)
            if self._keys is not None:
                self._keys.add_to(self)
        finally:  # copying content takes long enough for a signal handler to raise in its midst
            if self.fields:
                self._copy_fields(metadata)
            if self.parent is None:
                run.root_ended(metadata)
            else:
                self.record(metadata)
                if self.outlasts:
                    run.close_if_done()

    def record(self, metadata: Metadata) -> None:
        """Add this ended step's entry to the trace, and tell the observers."""
        assert self.end_ns is not None
        _, name, ok_event = self.label
        status = metadata["status"]
        time, event = self.end_ns / 1e9, ok_event if status == "OK" else f"{name}:{status}"
        run, content = self.run, self._content
        entry = with_content = (time, event, metadata)
        if content is None:
            run.trace.add(entry)
        else:
            self._content = None
            entry, shared_size = content.added_to(entry, on_request=False)
            with_content, size = content.added_to(with_content, on_request=True)
            run.trace.add(with_content if run.keeps_content else entry)
            run.trace.count_content(size if run.keeps_content else shared_size)
        if self.observers.on_entry:
            notify(self.observers.on_entry, self.state, entry, with_content)

    def leave_to_parent_process(self) -> None:
        """In a forked child, count as ended. The parent process will make the entry."""
        self.phase = ENDED


def new_step(
    run: OpenRun,
    holder: RunningStep | OpenRun,
    parent: RunningStep | None,
    label: Label,
    after: Ids,
    via: str | None,
    attempt: int,
) -> RunningStep:
    """A bare step that starts now, and that ``holder`` will close if it is left open."""
    step = RunningStep()
    step.run = run
    step.parent = parent
    step.label = label
    step.after = after
    step.via = via
    step.attempt = attempt
    step.phase = BARE
    step.state = holder.state
    step.id = step_id = next(run.ids)
    step.start_ns = perf_counter_ns() + run.epoch_ns
    holder.children[step_id] = step
    return step
