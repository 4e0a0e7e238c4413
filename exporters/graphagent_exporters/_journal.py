"""The journal: runs on disk, whole up to the last moments before a crash."""

import math
import os
from pathlib import Path

from msgspec.structs import replace

from graphagent_trace._journal.lines import MAX_LINE_BYTES, fitting_line
from graphagent_trace._journal.scores import append_scores, new_score
from graphagent_trace._journal.values import ValueWriter

from ._delivery.destination import Destination
from ._delivery.records import (
    LineWithContent,
    Metadata,
    OpenSteps,
    Record,
    batches_in_time,
    chunks,
    content_of,
    count_steps,
    decode,
    encode,
    marked_as_shed,
    split_off_content,
    with_content,
)
from ._delivery.redaction import Redact
from ._delivery.sampling import Sample
from ._journal_files import JournalFiles

LEAST_MAX_BYTES = 4096


class Journal(Destination):
    """An observer that appends runs to a folder of JSON Lines files, which `load` reads.

    Any number of processes may share the folder.

    Args:
        directory: Made on first use.
        max_bytes: Past this size of the folder's journal files, the oldest are removed.
        sample: Says of each ended run whether to keep it.
        redact: Rewrites content, errors, logs, and the text in attributes, tags and scores.
    """

    _delivers_quickly = True

    def __init__(
        self,
        directory: str | os.PathLike[str] = ".graphagent",
        *,
        max_bytes: int | None = None,
        sample: Sample | None = None,
        redact: Redact | None = None,
    ) -> None:
        if max_bytes is not None and not max_bytes >= LEAST_MAX_BYTES:
            raise ValueError(f"max_bytes must be >= {LEAST_MAX_BYTES}, not {max_bytes!r}")
        # Absolute, since the program may change its working directory.
        self._files = JournalFiles(Path(directory).absolute(), max_bytes)
        self._content_bytes = math.inf if max_bytes is None else max_bytes // 4
        self._begin_file()
        super().__init__(f"Journal {self._files.directory}", sample, redact)
        self._options = {"directory": self._files.directory, "max_bytes": max_bytes}
        self._options |= {"sample": sample, "redact": redact}

    def score(
        self,
        trace_id: str,
        name: str,
        value: bool | float | str,
        *,
        run: str | None = None,
        comment: str | None = None,
    ) -> None:
        """Say how good a trace's runs were, or one of them, at any time and from any process.

        The score is on disk when this returns. Of several with one name, the latest wins.

        Raises:
            TypeError, ValueError: The value is not a bool, a finite number or text.
            OSError: The folder cannot be written.
        """
        score = new_score(trace_id, name, value, run, comment)
        if self._redactor is not None:
            texts = {"value": score.value, "comment": score.comment}
            hidden = {k: self._redactor.text(v) for k, v in texts.items() if isinstance(v, str)}
            score = replace(score, **hidden)
        append_scores(self._files.directory, [score])

    def _after_fork(self) -> None:
        super()._after_fork()
        self._files.become_new_writer()
        self._begin_file()

    def _begin_file(self) -> None:
        """Each file holds all that its lines need, so that it reads alone."""
        self._start_bytes: dict[tuple[str, int], int] = {}  # of the open steps that it names
        self._values = ValueWriter()

    def _deliver(self, records: list[Record], open_steps: OpenSteps) -> None:
        if not records and self._has_room_for_starts(open_steps):
            self._write([], open_steps)
        batches = (
            [records] if self._redactor is None else batches_in_time(map(self._redacted, records))
        )
        for batch in batches:
            for chunk in chunks(batch, self._files.write_bytes):
                while chunk and not self._ledger.given_up:
                    chunk = chunk[self._write(chunk, open_steps) :]
            if self._ledger.given_up:
                return

    def _finish(self, open_steps: OpenSteps) -> None:
        """No file is open between writes."""

    def _redacted(self, record: Record) -> Record:
        assert self._redactor is not None
        run, trace_id, is_step, line = record
        fields, content = decode(line), content_of(line)
        line = encode(fields | self._redactor.changes(fields))
        if content:
            line = with_content(line, content | self._redactor.changes(content))
        return run, trace_id, is_step, line

    def _write(self, records: list[Record], open_steps: OpenSteps) -> int:
        """Write as many of the records as make one write, and say how many that was."""
        lines = [line for _, _, _, line in records]
        has_content = LineWithContent in map(type, lines)
        taken, shed = len(records), 0
        try:
            if taken == 1 and len(lines[0]) > MAX_LINE_BYTES and not has_content:
                lines = [fitting_line(decode(lines[0]))]
            while True:
                if self._files.rotate(for_content=has_content):
                    self._begin_file()
                if has_content:
                    lines, taken, shed = self._lines_with_values(records)
                if self._files.append(self._starts(open_steps) + lines):
                    break
        except (OSError, ValueError) as error:
            self._files.abandon_file()
            steps = count_steps(records[:taken])
            self._ledger.fail(str(error), steps=steps, logs=taken - steps)
        else:
            self._ledger.settle(sent=count_steps(records[:taken]))
            self._ledger.shed("it is too large for the journal", shed)
        return taken

    def _lines_with_values(self, records: list[Record]) -> tuple[list[bytes], int, int]:
        """The lines of the first records; how many those are; and how many lost their content."""
        lines: list[bytes] = []
        size = taken = shed = 0
        for _, _, _, line in records:
            values: list[bytes] = []
            if content := content_of(line):
                try:
                    stored, values = self._values.store(content, self._content_bytes)
                    line = fitting_line(decode(line) | stored)
                except ValueError:
                    line, shed = fitting_line(marked_as_shed(decode(line))), shed + 1
            lines += (*values, line)
            size += len(line) + sum(map(len, values))
            taken += 1
            if size > self._files.write_bytes:
                break
        return lines, taken, shed

    def _has_room_for_starts(self, open_steps: OpenSteps) -> bool:
        """Whether an open step has no start in this file, and may have one."""
        known = self._start_bytes = {k: n for k, n in self._start_bytes.items() if k in open_steps}
        return len(known) < len(open_steps) and sum(known.values()) < self._files.file_bytes // 4

    def _starts(self, open_steps: OpenSteps) -> list[bytes]:
        """Only open steps need their starts written, and each file repeats them, roots first.

        They get a quarter of a file, so that many open runs cannot crowd out those that ended.
        """
        if not self._has_room_for_starts(open_steps):
            return []
        room = self._files.file_bytes // 4 - sum(self._start_bytes.values())
        lines = []
        for key in sorted(
            (k for k in open_steps if k not in self._start_bytes), key=lambda k: k[1] > 0
        ):
            lines.append(self._start_line(open_steps[key]))
            self._start_bytes[key] = len(lines[-1])
            if (room := room - len(lines[-1])) <= 0:
                break
        return lines

    def _start_line(self, metadata: Metadata) -> bytes:
        fields, _ = split_off_content(metadata)
        if self._redactor is not None:
            fields |= self._redactor.changes(fields)
        return fitting_line(fields)
