"""A step's metadata, checked, as the engine makes it and a journal stores it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from .step import DETAILS, FIELDS, Count, Holds, Nanoseconds, Step

CONTENT_FIELDS = tuple(field.name for field in FIELDS if field.holds is Holds.CONTENT)

Traceparent = Annotated[str, msgspec.Meta(pattern=r"^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$")]


class Failure(msgspec.Struct, gc=False):
    type: str
    message: str
    stack: str


class Caller(msgspec.Struct, gc=False):
    trace_id: str
    run: str
    id: Count


class StepRecord(msgspec.Struct, tag_field="kind", gc=False):
    """A step's metadata, at its start or at its end. A subclass for each kind adds `DETAILS`."""

    run: str
    id: Count
    node: str
    start_ns: Nanoseconds
    parent: Count | None
    after: tuple[Count, ...] = ()
    via: str | None = None
    attempt: Count = 1
    status: Literal["OK", "ERR", "TIMEOUT", "CANCELLED", "UNFINISHED"] = "UNFINISHED"
    result: bool | str | None = None
    duration: Annotated[float, msgspec.Meta(ge=0, le=8e9)] | None = None
    attributes: dict[str, Any] = {}
    error: Failure | None = None
    # What a root says of its run.
    trace_id: str | None = None
    tags: dict[str, Any] | None = None
    traceparent: Traceparent | None = None
    tracestate: str | None = None
    caller: Caller | None = None
    step_count: Count = 0
    notes: tuple[str, ...] = ()  # of a run that was copied from another format


STEP_RECORDS: dict[str, Any] = {
    kind: msgspec.defstruct(
        f"{kind.title()}Record",
        [(field.name, field.type, field.default) for field in DETAILS],
        bases=(StepRecord,),
        tag=kind,
    )
    for kind in ("node", "flow", "step")
}
AnyStepRecord: Any = STEP_RECORDS["node"] | STEP_RECORDS["flow"] | STEP_RECORDS["step"]

_KINDS = {record: kind for kind, record in STEP_RECORDS.items()}
_FIRST_DETAIL = len(StepRecord.__struct_fields__)


def step_from_record(record: StepRecord, service: str | None = None) -> Step:
    """Raises ValueError for edges that could form a cycle."""
    step_id, parent, after, duration = record.id, record.parent, record.after, record.duration
    if (step_id != 0) if parent is None else (parent >= step_id):
        raise ValueError(f"step {step_id} cannot have the parent {parent}")
    for cause in after:
        if cause >= step_id:
            raise ValueError(f"step {step_id} cannot come after step {max(after)}")
    if (duration is None) != (record.status == "UNFINISHED"):
        raise ValueError(f"step {step_id} has a status or a duration, but not both")
    end_ns = None if duration is None else record.start_ns + round(duration * 1e9)
    if end_ns is not None and end_ns >= 2**63:
        raise ValueError(f"step {step_id} has a duration that ends after the year 2262")
    fields = (
        step_id,
        _KINDS[type(record)],
        record.node,
        record.status,
        record.result,
        record.start_ns,
        end_ns,
        parent,
        after,
        record.via,
        record.attempt,
        service,
        record.attributes,
        None if record.error is None else msgspec.structs.asdict(record.error),
    )
    return Step(*fields + msgspec.structs.astuple(record)[_FIRST_DETAIL:])


def record_of(metadata: Mapping[str, Any]) -> StepRecord:
    """A step's metadata, checked. It shares the attributes' values and the content."""
    record: StepRecord = msgspec.convert(metadata, STEP_RECORDS[metadata["kind"]])
    return record


def step_of(metadata: Mapping[str, Any], service: str | None = None) -> Step:
    """One step from its metadata, at its start or its end, with nothing derived from its run."""
    return step_from_record(record_of(metadata), service)
