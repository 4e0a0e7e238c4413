"""Writes a Journal's steps, logs and scores to a folder."""

import math
from pathlib import Path

from graphagent_trace._journal import (
    MAX_LINE_BYTES,
    RotatingFiles,
    Score,
    ValueWriter,
    append_scores,
    fitting_line,
    own_header_line,
)

from ._delivery.ledger import Ledger
from ._delivery.records import (
    LineWithContent,
    OpenSteps,
    Record,
    chunks,
    content_of,
    count_steps,
    decode,
    marked_as_shed,
)

WRITE_BYTES = 2**20


class FolderWriter:
    """A `JournalWriter`. Each file holds all that its lines need, so that it reads alone."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self._folder, self._ledger, self._header = folder, ledger, own_header_line() + b"\n"
        self.limit(None, None)

    def limit(self, max_bytes: int | None, keep_days: float | None) -> None:
        self._files = RotatingFiles(self._folder, max_bytes, self._header, keep_days=keep_days)
        self._write_bytes = int(min(WRITE_BYTES, self._files.file_bytes // 4))
        self._content_bytes = math.inf if max_bytes is None else max_bytes // 4
        self._begin_file()

    def write(self, records: list[Record], open_steps: OpenSteps) -> None:
        if not records and self._has_room_for_starts(open_steps):
            self._write([], open_steps)
        for chunk in chunks(records, self._write_bytes):
            while chunk and not self._ledger.given_up:
                chunk = chunk[self._write(chunk, open_steps) :]

    def add_score(self, score: Score) -> None:
        append_scores(self._folder, [score])

    def close(self) -> None:
        """No file is open between writes."""

    def _begin_file(self) -> None:
        self._start_bytes: dict[tuple[str, int], int] = {}  # of the open steps that it names
        self._values = ValueWriter()

    def _write(self, records: list[Record], open_steps: OpenSteps) -> int:
        """Write as many of the records as make one write, and say how many that was."""
        lines = [line for _, _, _, line in records]
        has_content = LineWithContent in map(type, lines)
        taken, shed = len(records), 0
        try:
            if taken == 1 and len(lines[0]) > MAX_LINE_BYTES and not has_content:
                lines = [fitting_line(decode(lines[0]))]
            while True:
                if self._files.rotate():
                    self._begin_file()
                if has_content:
                    lines, taken, shed = self._lines_with_values(records)
                if self._files.append(b"\n".join([*self._starts(open_steps), *lines, b""])):
                    break
        except (OSError, ValueError) as error:
            self._files.end_file()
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
            if size > self._write_bytes:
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
            lines.append(fitting_line(open_steps[key]))
            self._start_bytes[key] = len(lines[-1])
            if (room := room - len(lines[-1])) <= 0:
                break
        return lines
