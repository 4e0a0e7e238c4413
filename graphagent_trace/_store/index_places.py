"""Where in the files the index's runs lie, and how they are read back from there."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec.json import decode

from .._journal.places import RunReader
from .._journal.reading import Place, is_journal
from .._journal.received import Received, holds_received, received_runs
from .._model.run import Run
from .._query.filters import Query
from .._readers.files import Warn, open_trace_file, reading_order, skipping_bad_file
from .._readers.span_files import span_runs
from .._schema.ids import otel_ids_meant_by, otel_trace_id
from .index_tables import JOURNAL, SPANS

_TRACE_ID = re.compile(rb'trace_id": ?("(?:[^"\\\n]|\\.)*")')
_BLOCK_BYTES = 2**22

Note = Callable[[Path, str], None]
"""Takes a warning about a file."""


class ByteRange(NamedTuple):
    """Some bytes of a file, as its reader names them."""

    path: Path
    place: list[int]


class RunLocation(NamedTuple):
    """A journal's run or a received trace, with all of its ranges in the order of reading."""

    origin: int
    name: str
    ranges: list[ByteRange]


class SourcePaths:
    """The sources' files. An index inside ``folder`` names them from there, wherever it is run."""

    def __init__(self, sources: Sequence[Path], folder: Path | None) -> None:
        self.sources = sources
        self._folder = folder or Path()
        self.path_of = lru_cache(4096)(self._path_of)

    def existing_sources(self) -> list[Path]:
        return [source for source in self.sources if source.exists()]

    def key_of(self, path: Path) -> bytes:
        return os.fsencode(path.relative_to(self._folder) if self._folder.parts else path)

    def _path_of(self, key: bytes) -> Path:
        return self._folder / os.fsdecode(key)

    def locate(self, db: sqlite3.Connection, origin: int, name: str) -> RunLocation:
        rows = db.execute(
            "SELECT path, place FROM places JOIN files ON files.id = file"
            " WHERE origin = ? AND unit = ? ORDER BY places.rowid",
            (origin, name),
        )
        ranges = [ByteRange(self.path_of(key), decode(place)) for key, place in rows]
        if len({each.path for each in ranges}) > 1:
            ranges.sort(key=lambda each: (reading_order(each.path.name), each.path))
        return RunLocation(origin, name, ranges)

    def span_files(self, db: sqlite3.Connection) -> dict[Path, bool]:
        """As `find_files` gives them."""
        rows = db.execute("SELECT path FROM files WHERE kind = ?", (SPANS,))
        paths = sorted((self.path_of(key) for (key,) in rows), key=lambda p: reading_order(p.name))
        return {path: path in self.sources for path in paths}


class LocationReader:
    """Reads runs back. Those of one file, read in a row, share its content."""

    def __init__(self, note: Note, *, content: bool) -> None:
        self._note = note
        # Damage to a journal's lines was noted when they were first read.
        self._journals = RunReader(warn=lambda _: None, content=content)

    def read(self, unit: RunLocation) -> list[Run]:
        """Its runs; none if a file has gone or changed since the index was brought up to date."""
        if not unit.ranges:
            return []
        try:
            if unit.origin == JOURNAL:
                return [self._journal_run(unit)]
            pieces = [(path, offset, length) for path, (offset, length) in unit.ranges]
            return received_runs(pieces, partial(self._note, pieces[0][0]))
        except (OSError, ValueError):
            return []

    def _journal_run(self, unit: RunLocation) -> Run:
        """Reading stops at the root's end. Any lines that follow are those of a copy."""
        places = (Place(str(path), *place) for path, place in unit.ranges)
        return self._journals.read(unit.name, places)


def runs_in_span_files(files: Mapping[Path, bool], warn: Warn) -> Iterator[Run]:
    """Any of these files may hold any span of a trace, so they are read together."""
    packed = Received()  # the receiver's files, once something has compressed them
    others = dict(files)
    for path, named in files.items():
        if path.name.startswith("received-"):
            with skipping_bad_file(path, named, warn), open_trace_file(path, named, warn) as file:
                if holds_received(file):
                    del others[path]
                    packed.add(file)
    yield from span_runs(others, warn)
    yield from packed.runs()


def may_hold(path: Path, query: Query) -> bool:
    """False for a journal that never mentions the trace or runs. Far quicker than reading it."""
    wanted = set() if query.trace_id is None else otel_ids_meant_by(query.trace_id)
    run_ids = [query.run_id] if query.run_id is not None else query.callers or ()
    quoted = [f'"{run_id}'.encode(errors="replace") for run_id in run_ids]
    try:
        with open_trace_file(path, named=False, warn=lambda _: None) as file:
            if not file.plain or not is_journal(file.head) or holds_received(file):
                return True
        with path.open("rb") as stored:
            while block := stored.read(_BLOCK_BYTES) + stored.readline(_BLOCK_BYTES):
                if quoted:
                    if any(run_id in block for run_id in quoted):
                        return True
                    continue
                # This also finds the attribute otel.trace_id, whose name ends alike.
                names = (decode(name) for name in set(_TRACE_ID.findall(block)))
                if not wanted.isdisjoint(map(otel_trace_id, names)):
                    return True
    except (OSError, ValueError):
        return True
    return False
