"""A step's fields, stated once.

The journal, the span mapping and redaction all work from `FIELDS`. A field that is added at the
end of `Step` is stored, sent, read back and redacted with no change to any of them.
"""

from collections.abc import Mapping
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta, Struct, structs

from .genai import operation_of


class Holds(Enum):
    """What a field holds, which decides who may see it."""

    NAMES = "names and ids that the program's code chose, which `redact` does not see"
    TEXT = "free text, which `redact` sees; the default, so that a new field is safe"
    CONTENT = "prompts and state values: free text that is recorded only when asked for"


Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Nanoseconds = Annotated[int, Meta(ge=0, le=8 * 10**18)]  # so that a step's end fits 64 bits
Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class Wait(Struct, frozen=True, gc=False, omit_defaults=True):
    """Something other than its ``after`` that held a step up, before its start or in its midst.

    Attributes:
        step: The id of any step of the run, even a later one; None if the cause was no step.
        reason: ``"result"``, for that step's end; ``"limit"``, for a slot that it gave back; or
            ``"barrier"``, because the framework starts work in rounds.
        resource: Tells one semaphore, lock, pool or queue from another.
        capacity: The resource's size, where known.
    """

    step: Count | None
    reason: Literal["result", "limit", "barrier"]
    start_ns: Nanoseconds
    end_ns: Nanoseconds
    resource: str | None = None
    capacity: Count | None = None


class Step(Struct, frozen=True, gc=False):
    """One attempt of a node, one ``flow.run``, one ``state.step``, or another system's span.

    Attributes:
        id: Unique in the run, and rising in start order; 0 for the root.
        kind: ``"node"``, ``"flow"`` or ``"step"``.
        status: ``"OK"``, ``"ERR"``, ``"TIMEOUT"``, ``"CANCELLED"`` or ``"UNFINISHED"``.
        result: True, False or an action's name; None while unfinished.
        parent: The step that this one ran inside. In a partial run it may be missing.
        after: The siblings whose end let this one start. In a partial run some may be missing.
        via: Why they did; ``"inferred"`` if the order was guessed from timing.
        service: The program that ran the step, where its source names one.
        error: ``type``, ``message`` and ``stack``.
        updates: Those ``writes`` that were made only by atomic updates.
        task: With keys tracked, the task or thread in which users' code opened this step.
        waits: All else that held it up; None where nothing watched for that.
        blocking: Seconds for which it held the event loop; None where that was not watched.
        round: Where a framework starts siblings in rounds, the number of this step's round.
        input: What went in, as plain data, if that was captured. ``output`` is what came out.
    """

    id: Count
    kind: Annotated[str, Holds.NAMES]
    node: Annotated[str, Holds.NAMES]
    status: Annotated[str, Holds.NAMES]
    result: bool | str | None
    start_ns: Nanoseconds
    end_ns: int | None
    parent: Count | None = None
    after: Annotated[tuple[Count, ...], Holds.NAMES] = ()
    via: Annotated[str | None, Holds.NAMES] = None
    attempt: Count = 1
    service: Annotated[str | None, Holds.NAMES] = None
    attributes: Mapping[str, Any] = {}
    error: Mapping[str, str] | None = None
    expr: Annotated[str | None, Holds.NAMES] = None
    reads: Annotated[tuple[str, ...], Holds.NAMES] = ()
    writes: Annotated[tuple[str, ...], Holds.NAMES] = ()
    updates: Annotated[tuple[str, ...], Holds.NAMES] = ()
    task: Annotated[str | None, Holds.NAMES] = None
    waits: Annotated[tuple[Wait, ...] | None, Holds.NAMES] = None
    blocking: Seconds | None = None
    round: Count | None = None
    input: Annotated[Any, Holds.CONTENT] = None
    output: Annotated[Any, Holds.CONTENT] = None

    @property
    def duration(self) -> float | None:
        """Seconds, or None if no end was recorded."""
        return None if self.end_ns is None else (self.end_ns - self.start_ns) / 1e9

    @property
    def failed(self) -> bool:
        return self.status in ("ERR", "TIMEOUT")

    @property
    def operation(self) -> str | None:
        """``"chat"``, ``"embeddings"``, ``"tool"``, ``"retrieval"``, ``"agent"`` or None."""
        return operation_of(self.attributes)

    def __hash__(self) -> int:
        return hash((self.id, self.start_ns))


class Field(NamedTuple):
    name: str
    type: Any
    default: Any
    holds: Holds


def _describe(field: structs.FieldInfo) -> Field:
    marks = (mark for mark in get_args(field.type) if isinstance(mark, Holds))
    return Field(field.name, field.type, field.default, next(marks, Holds.TEXT))


FIELDS = tuple(map(_describe, structs.fields(Step)))

DETAILS = FIELDS[Step.__struct_fields__.index("error") + 1 :]
"""The fields that no format has a place of its own for. Each is stored under its name."""
