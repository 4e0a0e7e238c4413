"""Brings the index up to date with the files: reads what they gained, and forgets what is gone.

A file is taken in whole or not at all, together with the record of how far it was read. So a
command that is killed leaves a true index of fewer files, and the next one goes on from there.
"""

import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.json import decode

from .._journal.places import Tail
from .._journal.reading import OpenRuns, PlacedRun, is_journal
from .._journal.received import holds_received, received_pieces
from .._journal.scores import Score, is_score_file, latest_scores, read_scores
from .._model.run import Run
from .._query.fields import SCORE, keyed_values
from .._readers.compression import GZIP, ZSTD
from .._readers.files import Warn, find_files, open_trace_file, skipping_bad_file
from .._schema.ids import otel_ids_meant_by
from .index_places import Places, UnitReader, runs_in_span_files
from .index_tables import (
    JOURNAL,
    RECEIVED,
    SPANS,
    TRACE,
    NewRun,
    encode,
    hide_twins,
    insert_facts,
    insert_runs,
    stored_summary,
    transaction,
    twin_key,
)

SCORES = "scores"
_COMMIT_SECONDS = 1.0
_BATCH_STEPS = 1000
_END_BYTES = 512
_TORN = "skipped a torn last line"

Progress = Callable[[int, int], None]
"""Is told how many bytes have been read, and how many there are to read."""


class _Known(NamedTuple):
    """A row of ``files``.

    Attributes:
        stamp: The file's inode, size and time of change, when it was last read.
        ends: A checksum of its first and last bytes then, which tells growth from replacement.
    """

    id: int
    path: bytes
    kind: str
    stamp: bytes
    ends: int
    position: bytes
    warnings: bytes


class FileChange(NamedTuple):
    """A file that is new, has changed or, if it has no ``stamp``, is gone."""

    path: Path
    named: bool
    stamp: tuple[int, int, int] | None
    known: _Known | None

    @property
    def new_bytes(self) -> int:
        size = self.stamp[1] if self.stamp else 0
        before: int = decode(self.known.stamp)[1] if self.known else 0
        return size - before if size >= before else size


class Updater:
    def __init__(self, db: sqlite3.Connection, places: Places) -> None:
        self._db, self._places = db, places
        self._stale: set[tuple[str, str]] = set()  # the origin and unit of runs to read again
        self._rescored: set[str] = set()
        self._twins: set[str] = set()  # the keys of runs that came or went
        self._batch: list[NewRun] = []
        self._batch_steps = 0
        self._has_scores = False
        self._advance: Callable[[int], None] = lambda _: None

    def changes(self) -> list[FileChange]:
        """The files that are gone, and then the rest in the order of reading."""
        known = {row[1]: _Known(*row) for row in self._db.execute("SELECT * FROM files")}
        changes = []
        for path, named in find_files(self._places.existing_sources(), (0, 1)).items():
            with suppress(FileNotFoundError):
                status = path.stat()
                stamp = status.st_ino, status.st_size, status.st_mtime_ns
                before = known.pop(self._places.key_of(path), None)
                if before is None or before.stamp != encode(stamp):
                    changes.append(FileChange(path, named, stamp, before))
        gone = [
            FileChange(self._places.path_of(key), False, None, was) for key, was in known.items()
        ]
        return gone + changes

    def update(self, progress: Progress, skipped: Iterable[Path] = ()) -> None:
        """Raises sqlite3.OperationalError if another is at it."""
        done, read = set(skipped), 0
        changes = [change for change in self.changes() if change.path not in done]
        total = sum(change.new_bytes for change in changes)
        self._advance = lambda part: progress(min(read + part, total), total)
        while changes:
            with transaction(self._db, "IMMEDIATE"):
                # Listed again, since another command may have come first.
                changes = [change for change in self.changes() if change.path not in done][::-1]
                self._stale, self._rescored, self._twins = set(), set(), set()
                self._has_scores = bool(self._db.execute("SELECT 1 FROM scores").fetchone())
                until = time.monotonic() + _COMMIT_SECONDS
                # Files of spans are read all together, which is not worth doing twice.
                while changes and (time.monotonic() < until or (SPANS, "") in self._stale):
                    change = changes.pop()
                    self._take(change)
                    done.add(change.path)
                    read += change.new_bytes
                    self._advance(0)
                self._settle()

    def _take(self, change: FileChange) -> None:
        path, named, stamp, known = change
        if known is not None and not (stamp and _has_only_grown(path, stamp, known)):
            self._forget(known)
            known = None
        if stamp is None:
            return
        if known is None:
            key = self._places.key_of(path)
            file_id = self._db.execute("INSERT INTO files (path) VALUES (?)", (key,)).lastrowid
            kind, position, warnings = _kind_of(path), None, []
        else:
            file_id, kind, position = known.id, known.kind, decode(known.position)
            # A torn line is read again, and so is all of a file of scores.
            warnings = [w for w in decode(known.warnings) if kind != SCORES and _TORN not in w]
        assert file_id is not None
        ends = None
        with skipping_bad_file(path, named, warnings.append):
            checksum = _checksum_of_ends(path, stamp[1])
            if kind != SPANS:
                readers = {JOURNAL: self._journal, RECEIVED: self._received, SCORES: self._scores}
                position = readers[kind](change, file_id, position, warnings.append)
                ends = checksum  # only now, since a reading that failed cannot be resumed
        self._db.execute(
            "UPDATE files SET (kind, stamp, ends, position, warnings) = (?, ?, ?, ?, ?)"
            " WHERE id = ?",
            (kind, encode(stamp), ends, encode(position), _encoded_texts(warnings), file_id),
        )
        if kind == SPANS:
            self._stale.add((SPANS, ""))

    def _forget(self, file: _Known) -> None:
        db, file_id = self._db, (file.id,)
        self._stale.update(db.execute("SELECT origin, unit FROM places WHERE file = ?", file_id))
        db.execute("DELETE FROM places WHERE file = ?", file_id)
        if file.kind == SCORES:
            traces = db.execute("SELECT trace FROM scores WHERE file = ?", file_id)
            self._rescored.update(trace for (trace,) in traces)
            db.execute("DELETE FROM scores WHERE file = ?", file_id)
        if file.kind == SPANS:
            self._stale.add((SPANS, ""))
        db.execute("DELETE FROM files WHERE id = ?", file_id)

    def _journal(self, change: FileChange, file_id: int, position: Any, warn: Warn) -> object:
        open_runs = OpenRuns()
        tail = Tail(
            change.path, open_runs, position or (), named=change.named, warn=warn, content=False
        )
        began, ended, steps = tail.bytes_read, [], 0
        try:
            for run, places in tail.read(to_end=True):
                ended.append((run, places))
                if (steps := steps + len(run.steps)) >= _BATCH_STEPS:
                    batch, ended, steps = ended, [], 0
                    self._add_parts(batch, file_id, ends_run=True)
                    self._advance(tail.bytes_read - began)
        finally:
            self._add_parts(ended, file_id, ends_run=True)
            self._add_parts(list(open_runs.peek()), file_id, ends_run=False)
        return tail.position

    def _add_parts(self, parts: Sequence[PlacedRun], file_id: int, *, ends_run: bool) -> None:
        """What a stretch of a journal holds of some runs. That is all, unless more is known."""
        query = "SELECT 1 FROM places WHERE origin = ? AND unit = ?"
        known = {r.id for r, _ in parts if self._db.execute(query, (JOURNAL, r.id)).fetchone()}
        rows = []
        for run, places in parts:
            unit = JOURNAL, run.id
            if run.id in known or unit in self._stale:
                self._stale.add(unit)
            else:
                known.add(run.id)
                self._add_runs(*unit, [run])
            for place in places:
                rows.append((*unit, file_id, encode(place[1:]), ends_run and place is places[-1]))
        self._db.executemany("INSERT INTO places VALUES (?, ?, ?, ?, ?)", rows)

    def _received(self, change: FileChange, file_id: int, position: Any, warn: Warn) -> object:
        for trace_id, offset, length in received_pieces(change.path, position or 0, warn):
            row = RECEIVED, trace_id, file_id, encode((offset, length))
            self._db.execute("INSERT INTO places VALUES (?, ?, ?, ?, 0)", row)
            self._stale.add((RECEIVED, trace_id))
            position = offset + length
        return position

    def _scores(self, change: FileChange, file_id: int, position: Any, warn: Warn) -> object:
        scores = read_scores(change.path, change.named, warn)
        for score in scores[position:]:
            stored = encode((score.time_ns, score.name, score.value, score.run))
            for trace in otel_ids_meant_by(score.trace_id):
                self._db.execute("INSERT INTO scores VALUES (?, ?, ?)", (trace, file_id, stored))
                self._rescored.add(trace)
                self._has_scores = True
        return len(scores)

    def _settle(self) -> None:
        """Reads again the runs whose places changed, and gives runs their changed scores."""
        db = self._db
        self._insert_batch()
        reader = UnitReader(self._note, content=False)
        stale, old = sorted(self._stale), "FROM runs WHERE origin = ? AND unit = ?"
        for unit in stale:
            if keys := db.execute(f"SELECT run, twin {old}", unit).fetchall():
                self._twins.update(*keys)
                db.execute(f"DELETE {old}", unit)
        for unit in stale:
            self._add_runs(*unit, self._runs_of(reader, *unit))
        self._insert_batch()
        if db.execute("SELECT 1 FROM files WHERE kind = ?", (RECEIVED,)).fetchone():
            hide_twins(db, self._twins)
        for trace in self._rescored:
            query = "SELECT id FROM facts WHERE field = ? AND value = ?"
            for (row_id,) in db.execute(query, (TRACE, trace)).fetchall():
                self._score(row_id)
        db.execute("PRAGMA incremental_vacuum").fetchall()

    def _runs_of(self, reader: UnitReader, origin: str, unit: str) -> Iterable[Run]:
        if origin == SPANS:
            self._db.execute("UPDATE files SET warnings = ? WHERE kind = ?", (b"[]", SPANS))
            files = self._places.span_files(self._db)
            return runs_in_span_files(files, lambda text: self._note(next(iter(files)), text))
        # If a file went meanwhile, the next update finds it gone and comes back to this unit.
        return reader.read(self._places.unit(self._db, origin, unit))

    def _note(self, path: Path, text: str) -> None:
        """Keeps a warning with its file, for every command that answers from the index."""
        key = self._places.key_of(path)
        (kept,) = self._db.execute("SELECT warnings FROM files WHERE path = ?", (key,)).fetchone()
        texts = _encoded_texts(dict.fromkeys([*decode(kept), text]))
        self._db.execute("UPDATE files SET warnings = ? WHERE path = ?", (texts, key))

    def _add_runs(self, origin: str, unit: str, runs: Iterable[Run]) -> None:
        for part, run in enumerate(runs):
            self._batch.append(NewRun(origin, unit, part, run))
            self._batch_steps += len(run.steps)
            self._twins.update((run.id, twin_key(run, origin)))
            if self._batch_steps >= _BATCH_STEPS:
                self._insert_batch()

    def _insert_batch(self) -> None:
        batch, self._batch, self._batch_steps = self._batch, [], 0
        if batch:
            for row_id, new in zip(insert_runs(self._db, batch), batch, strict=True):
                if new.run.scores or self._has_scores:
                    self._score(row_id)

    def _score(self, row_id: int) -> None:
        db = self._db
        stored = db.execute("SELECT summary, checksum, NULL FROM summaries WHERE id = ?", (row_id,))
        summary = stored_summary(*stored.fetchone())
        given = db.execute(
            "SELECT score FROM facts CROSS JOIN scores ON trace = value"
            " JOIN files ON files.id = file WHERE facts.id = ? AND +field = ?"
            " ORDER BY path, scores.rowid",
            (row_id, TRACE),
        )
        records = (decode(score) for (score,) in given)
        later = [Score("", 0, at, "", name, value, run) for at, name, value, run in records]
        scores: Mapping[str, object] = {**summary.scores, **latest_scores(later, summary.run)}
        db.execute(
            "UPDATE runs SET scores = ? WHERE id = ?", (encode(scores) if scores else None, row_id)
        )
        db.execute("DELETE FROM facts WHERE id = ? AND +field GLOB ?", (row_id, f"{SCORE}*"))
        insert_facts(db, ((*fact, row_id) for fact in keyed_values(SCORE, scores)))


def _encoded_texts(texts: Iterable[str]) -> bytes:
    """A file's name need not be UTF-8."""
    return encode([os.fsencode(text).decode(errors="replace") for text in texts])


def _kind_of(path: Path) -> str:
    """As `load` tells them. Whatever cannot be read in parts is among the files of spans."""
    if is_score_file(path):
        return SCORES
    with suppress(OSError, ValueError), open_trace_file(path, False, lambda _: None) as file:
        if holds_received(file):
            return RECEIVED if file.plain else SPANS
        if is_journal(file.head):
            return JOURNAL
    return SPANS


def _has_only_grown(path: Path, stamp: tuple[int, int, int], known: _Known) -> bool:
    inode, size, _ = decode(known.stamp)
    # The kind of a file that had hardly begun may have been mistaken.
    if stamp[0] != inode or not _END_BYTES <= size < stamp[1]:
        return False
    try:
        return known.ends is not None and _checksum_of_ends(path, size) == known.ends
    except OSError:
        return False


def _checksum_of_ends(path: Path, size: int) -> int | None:
    """Of the first ``size`` bytes. None for a compressed file, which is read again whole."""
    with path.open("rb") as file:
        head = file.read(min(size, _END_BYTES))
        file.seek(max(size - _END_BYTES, 0))
        checksum = zlib.crc32(head + file.read(min(size, _END_BYTES)))
    return None if head.startswith((GZIP, ZSTD)) else checksum
