"""Writes runs that were read, from any format, as the lines of a journal."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._model.barriers import stored_waits
from .._model.run import Run, Step
from .._schema.records import CONTENT_FIELDS
from .._schema.step import DETAILS
from .lines import LogRecord, encode_line, fitting_line, header_line
from .rotation import RotatingFiles
from .values import ValueWriter

_WRITE_BYTES = 2**20


class RunWriter:
    """Adds whole runs to a folder. Raises OSError if they cannot be written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = RotatingFiles(folder, None, b"", durable=True)
        self._lines: list[bytes] = []
        self._size = 0
        self._section = RunLines()

    def add(self, run: Run) -> None:
        for line in self._section.of(run):
            self._lines.append(line)
            self._size += len(line)
        if self._size >= _WRITE_BYTES:
            self.flush()

    def flush(self) -> None:
        lines, self._lines, self._size = self._lines, [], 0
        if lines and not self._files.append(b"\n".join([*lines, b""])):
            raise OSError(f"{self._folder}: a file was moved while runs were being added to it")
        if self._files.rotate():
            self._section = RunLines()


class RunLines:
    """The lines of runs that are stored together, and so share headers and values."""

    def __init__(self) -> None:
        self._header: bytes | None = None
        self._values = ValueWriter()

    def of(self, run: Run) -> Iterator[bytes]:
        """Only a header can name a service, so the steps go by service. The root's end is last."""
        others = sorted(
            run.steps[1:], key=lambda s: (s.service == run.root.service, s.service or "")
        )
        for step in (*others, run.root):
            if (header := header_line(step.service)) != self._header:
                self._header, self._values = header, ValueWriter()
                yield header
            if step is run.root:
                for log in run.logs:
                    fields = log.parent, log.time_ns / 1e9, log.text, dict(log.attributes)
                    yield encode_line(LogRecord(run.id, *fields))
            content = {name: v for name in CONTENT_FIELDS if (v := getattr(step, name)) is not None}
            stored, values = self._values.store(content, math.inf)
            yield from values
            yield fitting_line(step_metadata(run, step) | stored)


def step_metadata(run: Run, step: Step) -> dict[str, Any]:
    """What the engine would have said of a step, but for its content."""
    fields = {"kind": step.kind, "run": run.id, "id": step.id, "node": step.node}
    fields |= {"start_ns": step.start_ns, "parent": step.parent}
    optional: dict[str, object] = {
        "status": None if step.end_ns is None else step.status,
        "duration": step.duration,
        "result": step.result,
        "after": step.after or None,
        "via": step.via,
        "attempt": None if step.attempt == 1 else step.attempt,
        "attributes": dict(step.attributes) or None,
        "error": step.error and {"type": "", "message": "", "stack": "", **step.error},
    }
    for field in DETAILS:
        if field.name not in CONTENT_FIELDS and getattr(step, field.name) != field.default:
            optional[field.name] = getattr(step, field.name)
    if step.waits is not None:
        optional["waits"] = stored_waits(step)
    if step is run.root:
        has_lost_steps = run.partial and all(each.end_ns is not None for each in run.steps)
        optional |= {
            "trace_id": run.trace_id,
            "tags": dict(run.tags) or None,
            "traceparent": run.traceparent,
            "tracestate": run.tracestate,
            "caller": run.caller and dict(run.caller),
            "notes": run.notes or None,
            "step_count": len(run.steps) + has_lost_steps,
        }
    return fields | {name: value for name, value in optional.items() if value is not None}
