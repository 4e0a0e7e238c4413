"""An index of some files' runs in SQLite. Its errors are SQLite's, for `IndexedFolder` to meet."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from .._analysis.summary import RunSummary
from .._journal.budget import INDEX_NAME, IndexRoom, remove_index
from .._model.run import Run
from .._query.filters import EVERY_RUN, Query
from .copies import part_with_id
from .index_places import LocationReader, RunLocation, SourcePaths, may_hold, runs_in_span_files
from .index_reads import Rows
from .index_tables import (
    JOURNAL,
    PAGE_BYTES,
    SPANS,
    SUMMARY_COLUMNS,
    connect_index,
    is_built,
    is_damage,
    stored_summary,
    transaction,
)
from .index_update import Updater
from .store import Progress, ignore

if TYPE_CHECKING:
    from .._analysis.usage.prices import Prices

T = TypeVar("T")

_LARGE_BACKLOG_BYTES = 16 * 2**20
_MOST_CALLERS_LOOKED_FOR = 20
_MOST_REMEMBERED = 64


class NoRoomError(sqlite3.OperationalError):
    """The index would take more than the folder's ``max_bytes`` allows."""

    sqlite_errorcode = sqlite3.SQLITE_FULL


class Index:
    """The runs in some sources, as of the last `update`. Any thread may call any method.

    Args:
        folder: Where to keep the index, which must be the only source. Without one it is temporary.

    Attributes:
        version: Changes whenever the answers may have.
        builds: How often it was built afresh. Within a build, no row's id is used twice.
        is_whole: False until an `update` has left no file unread.
    """

    def __init__(self, sources: Sequence[Path], folder: Path | None, prices: Prices | None) -> None:
        self.version, self.builds, self.is_whole = 0, 0, False
        self._paths, self._prices = SourcePaths(sources, folder), prices
        self._cleanup = ExitStack()
        if folder is None:
            folder = Path(self._cleanup.enter_context(TemporaryDirectory(prefix="graphagent-")))
        self._path = folder / INDEX_NAME
        # Two connections, so that answers wait only for an update's commit.
        self._reading, self._writing = threading.RLock(), threading.RLock()
        self._data_version, self._is_closed = 0, False
        self._room: IndexRoom | None = None
        self._remembered: dict[Hashable, Any] = {}
        self._span_runs: tuple[object, dict[str, Run]] = None, {}
        if not is_built(folder) and (room := IndexRoom.of(folder)) and not room.is_worth_trying:
            raise NoRoomError("max_bytes leaves no room for it")
        try:
            self._connect()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            remove_index(self._path)
            self._connect()

    def close(self) -> None:
        with self._writing, self._reading:
            self._db.close()
            self._writer.close()
            self._cleanup.close()
            self._is_closed = True

    def update(self, progress: Progress = ignore, only_for: Query = EVERY_RUN) -> None:
        """Takes in what the files have gained or lost.

        If ``only_for`` names a trace or runs, journals that don't mention it may be left unread.
        """
        with self._writing, self._within_room():
            try:
                self._update(progress, only_for.ids_alone())
            except Exception as error:
                if not is_damage(error):
                    raise
                self._rebuild(progress)

    def ask(self, question: Callable[[sqlite3.Connection], T], key: Hashable = None) -> T:
        """Answers from one state of the index, which is built again if it proves damaged.

        The answer is remembered under ``key``, if there is one, until the index changes.
        """
        try:
            return self._ask(question, key)
        except Exception as error:
            # Damage that SQLite does not see gives values of the wrong type or size.
            if not (is_damage(error) or isinstance(error, TypeError | ValueError | IndexError)):
                raise
        with self._writing, self._within_room():
            self._rebuild()
        return self._ask(question, key)

    def count(self, query: Query = EVERY_RUN) -> int:
        return self.ask(lambda db: Rows(db, query).count())

    def warnings(self) -> list[str]:
        """What was skipped in the files, as a scan would warn."""
        sql = "SELECT warnings FROM files WHERE length(warnings) > 2 ORDER BY path"
        return self.ask(
            lambda db: [w for (ws,) in db.execute(sql) for w in msgspec.json.decode(ws)]
        )

    def read(self, query: Query, among: Collection[int] | None = None) -> Iterator[Run]:
        """The runs of some `Rows`, read back from the files."""

        def locate(db: sqlite3.Connection) -> list[tuple[RunLocation, RunSummary]]:
            columns = f"origin, coalesce(unit, run), {SUMMARY_COLUMNS}"
            rows = Rows(db, query, among).select(columns, "summaries", "ORDER BY id").fetchall()
            return [(self._paths.locate(db, *row[:2]), stored_summary(*row[2:])) for row in rows]

        reader = LocationReader(ignore, content=True)
        for location, summary in self.ask(locate):
            if location.origin == SPANS:
                by_id = self._runs_in_span_files()
                runs = [by_id[summary.run]] if summary.run in by_id else list(by_id.values())
            else:
                runs = reader.read(location)
            if location.origin != JOURNAL:
                caller_id = summary.caller["run"] if summary.caller else ""
                runs = [*filter(None, (part_with_id(run, summary.run, caller_id) for run in runs))]
            for run in runs[:1]:
                yield msgspec.structs.replace(run, scores=summary.scores)

    @contextmanager
    def _within_room(self) -> Iterator[None]:
        """Empties the index if it outgrows its share of ``max_bytes``, rather than keep a part."""
        room = self._room = IndexRoom.of(self._path.parent)
        try:
            yield
            if room is not None:
                if (size := self._path.stat().st_size) > room.most_bytes:
                    raise NoRoomError("max_bytes leaves no room for it")
                room.note_size(size)
        except sqlite3.OperationalError as error:
            if room is not None and getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
                os.truncate(self._path, 0)  # which frees the disk even while another has it open
                room.note_too_little()
            raise

    def _ask(self, question: Callable[[sqlite3.Connection], T], key: Hashable) -> T:
        with self._reading, transaction(self._db):
            (seen,) = self._db.execute("PRAGMA data_version").fetchone()
            if seen != self._data_version:
                self.version, self._data_version, self._remembered = self.version + 1, seen, {}
            if key is None:
                return question(self._db)
            if key not in self._remembered:
                if len(self._remembered) >= _MOST_REMEMBERED:
                    del self._remembered[next(iter(self._remembered))]
                self._remembered[key] = question(self._db)
            return self._remembered[key]  # type: ignore[no-any-return]

    def _connect(self) -> None:
        self._db = connect_index(self._path)
        self._writer = connect_index(self._path)

    def _updater(self) -> Updater:
        pages = 2**30 if self._room is None else max(self._room.most_bytes // PAGE_BYTES, 1)
        self._writer.execute(f"PRAGMA max_page_count = {pages}")
        return Updater(self._writer, self._paths, self._prices, self._reading)

    def _update(self, progress: Progress, ids: Query) -> None:
        if not self._path.exists():
            raise sqlite3.DatabaseError("the index was deleted")
        updater = self._updater()
        if unrelated := self._unrelated_files(updater, ids):
            updater.update(progress, unrelated)
            # A partial run may go on in a file that does not mention its trace.
            if not self.ask(lambda db: any(run.partial for run in Rows(db, ids).summaries())):
                return
        updater.update(progress)
        self.is_whole = True
        self.ask(ignore)  # which notices any change

    def _unrelated_files(self, updater: Updater, ids: Query) -> list[Path]:
        if ids == EVERY_RUN or len(ids.callers or ()) > _MOST_CALLERS_LOOKED_FOR:
            return []
        new = [change for change in updater.changes() if change.stamp and not change.known]
        if sum(change.new_bytes for change in new) < _LARGE_BACKLOG_BYTES:
            return []
        return [change.path for change in new if not may_hold(change.path, ids)]

    def _rebuild(self, progress: Progress = ignore) -> None:
        with self._writing, self._reading:
            if self._is_closed:  # by another thread, which is no damage
                raise sqlite3.OperationalError("it was closed")
            self._db.close()
            self._writer.close()
            remove_index(self._path)
            self._connect()
            self.version, self.builds, self._remembered = self.version + 1, self.builds + 1, {}
            self._updater().update(progress)
            self.is_whole = True

    def _runs_in_span_files(self) -> dict[str, Run]:
        """These cannot be read singly, so they are kept in memory once one is needed."""
        sql = "SELECT path, stamp FROM files WHERE kind = ?"
        stamps = self.ask(lambda db: db.execute(sql, (SPANS,)).fetchall())
        if self._span_runs[0] != stamps:
            runs = list(runs_in_span_files(self.ask(self._paths.span_files), ignore))
            self._span_runs = stamps, {run.id: run for run in reversed(runs)}
        return self._span_runs[1]
