"""A run that is stored more than once counts once.

The first copy stands for it: a journal's, or else that in a file of spans, or else the receiver's.
"""

from array import array
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import structs

from .._model.index import RunIndex
from .._model.run import Run, Step
from .._readers.foreign import foreign_run_id

_PLACE_GUESSED = "which step of its caller made this call is not known"


class Original(NamedTuple):
    """The run that stands for a copy.

    Attributes:
        is_one_process: Whether it is a journal's, and so lacks what other services did.
    """

    id: str
    is_one_process: bool


FindOriginal = Callable[[str, tuple[str, str] | None], Original | None]
"""Looks for a run with an id or else, if they are given, a journal's with a trace id and name."""


def has_one_service(run: Run) -> bool:
    service = run.root.service
    return all(step.service == service for step in run.steps)


def new_parts(run: Run, find_original: FindOriginal) -> Iterator[Run]:
    """A run that was read from spans or, if a journal has it, what other services did inside it."""
    pending = [(run, run.id == foreign_run_id(run.trace_id))]
    while pending:
        part, is_foreign = pending.pop()
        # Our own spans have their run's id. An app's spans, which `instrument` journals too, don't.
        original = find_original(part.id, (part.trace_id, part.name) if is_foreign else None)
        if original is None:
            yield part
        elif original.is_one_process:
            pending += ((inner, True) for inner in other_services(part, original.id))


def part_with_id(run: Run, run_id: str, caller_id: str) -> Run | None:
    """The run itself, or whichever of its `other_services`, at any depth, has that id."""
    pending = [run]
    while pending:
        if (part := pending.pop()).id == run_id:
            return part
        pending += other_services(part, caller_id)
    return None


def other_services(run: Run, caller_id: str) -> Iterator[Run]:
    """A run for each call from the root's service to another."""
    if has_one_service(run):
        return
    index, inside = RunIndex(run), set[int]()
    for step in run.steps:
        if step.id not in inside and step.service != run.root.service:
            own = index.with_descendants([step.id])
            inside |= own
            yield _called_run(run, [index.steps[each] for each in sorted(own)], caller_id)


def _called_run(run: Run, steps: list[Step], caller_id: str) -> Run:
    root, ids = steps[0], {step.id: number for number, step in enumerate(steps)}
    renumbered = (
        structs.replace(
            step,
            id=ids[step.id],
            parent=None if step is root else ids[step.parent or 0],
            after=(after := tuple(ids[cause] for cause in step.after if cause in ids)),
            via=step.via if after else None,
            waits=step.waits
            and tuple(structs.replace(w, step=ids.get(w.step or 0)) for w in step.waits),
        )
        for step in steps
    )
    # A journal numbers its steps otherwise than a reader of the app's spans does.
    is_placed = caller_id == run.id
    return Run(
        foreign_run_id(f"{run.trace_id} {root.service} {root.node} {root.start_ns} {root.end_ns}"),
        run.trace_id,
        tuple(renumbered),
        tuple(
            structs.replace(log, parent=ids[log.parent]) for log in run.logs if log.parent in ids
        ),
        run.tags,
        {"trace_id": run.trace_id, "run": caller_id, "id": root.parent or 0 if is_placed else 0},
        partial=any(step.end_ns is None for step in steps),
        notes=() if is_placed else (_PLACE_GUESSED,),
    )


class _Hashes:
    """A set of ids, as their hashes, in eight bytes each."""

    def __init__(self) -> None:
        self._sorted = [array("q") for _ in range(256)]

    def __contains__(self, run_id: str) -> bool:
        held = self._sorted[(number := hash(run_id)) % 256]
        return (at := bisect_left(held, number)) < len(held) and held[at] == number

    def add(self, run_id: str) -> None:
        insort(self._sorted[hash(run_id) % 256], hash(run_id))


class SeenRuns:
    """The runs that a scan has given. Of most it keeps only a hash, so that memory stays small."""

    def __init__(self, *, expects_spans: bool) -> None:
        self._ids = _Hashes()
        self._expects_spans = expects_spans
        self._journalled: dict[str | tuple[str, str], Original] = {}

    def is_new(self, run: Run) -> bool:
        """Notes a journal's run."""
        if run.id in self._ids:
            return False
        self._ids.add(run.id)
        if self._expects_spans:
            original = self._journalled[run.id] = Original(run.id, has_one_service(run))
            key = run.trace_id, run.name
            self._journalled[key] = min(original, self._journalled.get(key, original))
        return True

    def new_parts(self, run: Run) -> Iterator[Run]:
        """Notes a run that was read from spans."""
        for part in new_parts(run, self._find_original):
            self._ids.add(part.id)
            yield part

    def _find_original(self, run_id: str, root: tuple[str, str] | None) -> Original | None:
        if run_id in self._ids:
            return self._journalled.get(run_id) or Original(run_id, False)
        return None if root is None else self._journalled.get(root)
