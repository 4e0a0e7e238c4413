"""The journal: runs on disk, whole up to the last moments before a crash."""

import os
from pathlib import Path

from ._destination import Destination
from ._journal_files import JournalFiles
from ._records import Metadata, OpenSteps, Record, chunks, count_steps, decode, encode
from ._redaction import Redact
from ._sampling import Sample

LEAST_MAX_BYTES = 4096


class Journal(Destination):
    """An observer that appends runs to a folder of JSON Lines files, which `load` reads.

    Any number of processes may share the folder.

    Args:
        directory: Made on first use.
        max_bytes: Past this size of the folder's journal files, the oldest are removed.
        sample: Says of each ended run whether to keep it.
        redact: Rewrites error messages and stacks, logs, and the text in attributes and tags.
    """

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
        self._started_in_file: set[tuple[str, int]] = set()
        super().__init__(f"Journal {self._files.directory}", sample, redact)

    def _after_fork(self) -> None:
        super()._after_fork()
        self._files.become_new_writer()
        self._started_in_file = set()

    def _deliver(self, records: list[Record], open_steps: OpenSteps) -> None:
        if not records and not self._started_in_file.issuperset(open_steps):
            self._write([], open_steps)
        for chunk in chunks(records, self._files.write_bytes):
            if not self._ledger.given_up:
                self._write(chunk, open_steps)

    def _finish(self, open_steps: OpenSteps) -> None:
        self._files.close()

    def _write(self, records: list[Record], open_steps: OpenSteps) -> None:
        """Only open steps need their starts written. Each file repeats them, to stand alone."""
        steps = count_steps(records)
        lines = [line for _, _, _, line in records]
        if self._redactor is not None:
            lines = [self._line(decode(line)) for line in lines]
        try:
            if self._files.rotate():
                self._started_in_file = set()
            known = self._started_in_file
            starts = [self._line(step) for key, step in open_steps.items() if key not in known]
            self._files.append(starts, lines)
        except OSError as error:
            self._ledger.fail(str(error), steps=steps, logs=len(records) - steps)
        else:
            self._started_in_file = set(open_steps)
            self._ledger.settle(sent=steps)

    def _line(self, fields: Metadata) -> bytes:
        return encode(fields if self._redactor is None else fields | self._redactor.changes(fields))
