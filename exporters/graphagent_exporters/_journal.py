"""The journal: runs on disk, whole up to the last moments before a crash."""

import math
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from graphagent_trace._journal import Score, new_score
from graphagent_trace._model import Redact
from graphagent_trace._schema import CredentialFilter, hide_credentials
from graphagent_trace._store import database_url

from ._delivery.destination import Destination
from ._delivery.ledger import Ledger
from ._delivery.records import (
    Metadata,
    OpenSteps,
    Record,
    batches_in_time,
    content_of,
    decode,
    encode,
    split_off_content,
    with_content,
)
from ._delivery.sampling import Sample
from ._journal_files import FolderWriter

LEAST_MAX_BYTES = 4096

_NAME = re.compile(rb'"node":"((?:[^"\\]++|\\.)*+)')


class JournalWriter(Protocol):
    """Stores what a Journal has queued, sampled and redacted. Each process has its own."""

    def write(self, records: list[Record], open_steps: OpenSteps) -> None:
        """Account for each record in the ledger. Called each tick, even with no records."""

    def add_score(self, score: Score) -> None:
        """Called in the program's thread. The score is stored when this returns."""

    def limit(self, max_bytes: int | None, keep_days: float | None) -> None:
        """Keep the journal within these from now on."""

    def close(self) -> None: ...


class Journal(Destination):
    """An observer that stores runs in a folder of JSON Lines files, or in ClickHouse, for `load`.

    Any number of processes may share either. Credentials are never stored.

    Args:
        directory: A folder, or a URL such as ``clickhouse://user@host:8123/db``. Made on first use.
        max_bytes: Past this size of the folder's journal files, the oldest are removed.
        keep_days: Runs and scores are removed this long after they were stored.
        sample: Says of each ended run whether to keep it.
        redact: Rewrites content, errors, logs, and the text in attributes, tags and scores.
    """

    _delivers_quickly = True

    def __init__(
        self,
        directory: str | os.PathLike[str] = ".graphagent",
        *,
        max_bytes: int | None = None,
        keep_days: float | None = None,
        sample: Sample | None = None,
        redact: Redact | None = None,
    ) -> None:
        if max_bytes is not None and not max_bytes >= LEAST_MAX_BYTES:
            raise ValueError(f"max_bytes must be >= {LEAST_MAX_BYTES}, not {max_bytes!r}")
        if keep_days is not None and not 0 < keep_days < math.inf:
            raise ValueError(f"keep_days must be a number above 0, not {keep_days!r}")
        self._max_bytes, self._keep_days = max_bytes, keep_days
        self._new_writer: Callable[[Ledger], JournalWriter]
        if url := database_url(directory):
            if max_bytes is not None:
                raise ValueError("max_bytes is for a folder; give a database keep_days")
            from graphagent_trace._store import Address

            from ._journal_database import DatabaseWriter

            address = Address(url)
            self._new_writer = partial(DatabaseWriter, address)
            super().__init__(f"Journal {address.name}", address.place, sample, redact)
        else:
            directory = folder = Path(directory).absolute()  # the program may move to another
            self._new_writer = partial(FolderWriter, folder)
            super().__init__(f"Journal {folder}", Path(os.path.realpath(folder)), sample, redact)
        self._options = {"directory": directory, "max_bytes": max_bytes, "keep_days": keep_days}
        self._options |= {"sample": sample, "redact": redact}
        # Any Journal on the folder may store a run, so the lowest limit holds for all.
        journals = [each for each in self._shared.members if isinstance(each, Journal)]
        lowest = min(filter(None, (each._max_bytes for each in journals)), default=None)
        shortest = min(filter(None, (each._keep_days for each in journals)), default=None)
        for journal in journals:
            journal._max_bytes, journal._keep_days = lowest, shortest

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

        The score is stored when this returns. Of several with one name, the latest wins.

        Raises:
            TypeError, ValueError: The value is not a bool, a finite number or text.
            OSError: The journal cannot be written.
        """
        score = new_score(trace_id, name, value, run, comment)
        texts = {"value": score.value, "comment": score.comment}
        hidden = {k: self.redactor.text(v) for k, v in texts.items() if isinstance(v, str)}
        self._writer.add_score(replace(score, **hidden))

    def _reset(self) -> None:
        super()._reset()
        self._writer = self._new_writer(self._ledger)
        self._writers_limits: tuple[int | None, float | None] = None, None
        self._starts: OpenSteps = {}  # redacted, so that each is redacted once

    def _deliver(self, records: list[Record], open_steps: OpenSteps) -> None:
        if self._writers_limits != (limits := (self._max_bytes, self._keep_days)):
            self._writers_limits = limits
            self._writer.limit(*limits)
        known = self._starts
        self._starts = {k: known.get(k) or self._start(step) for k, step in open_steps.items()}
        starts = self._starts
        if self._shared.is_shared and not self._closed:
            # Another Journal may be about to take over a step that has only just started.
            starts = {key: start for key, start in starts.items() if key in known}
        for batch in batches_in_time(self._redacted(records)):
            if self._ledger.given_up:
                return
            self._writer.write(batch, starts)

    def _finish(self, open_steps: OpenSteps) -> None:
        self._writer.close()

    def _start(self, metadata: Metadata) -> Metadata:
        fields, _ = split_off_content(metadata)
        return fields | self.redactor.changes(fields)

    def _redacted(self, records: list[Record]) -> Iterator[Record]:
        redactor, credentials = self.redactor, CredentialFilter()
        names = {found[1] for _, _, _, line in records if (found := _NAME.search(line))}
        checks_all = redactor.redacts or any(map(_holds_credential, names))
        for run, trace_id, is_step, line in records:
            content = content_of(line)
            # Most lines have no mapping, such as attributes or an error, and need no decoding.
            has_text = not is_step or line.find(b'":{"') > 0 or line.find(b'"result":"') > 0
            fields = decode(line) if checks_all or has_text else {}
            if fields or content:
                changes, hidden = split_off_content(redactor.changes(fields | content, credentials))
                line = encode(fields | changes) if changes else line
                line = with_content(line, content | hidden) if content else line
            yield run, trace_id, is_step, line


def _holds_credential(name: bytes) -> bool:
    text = name.decode()
    return hide_credentials(text) is not text
