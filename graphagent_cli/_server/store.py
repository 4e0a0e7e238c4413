"""The sources, their index, and the thread that keeps it up to date."""

import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from graphagent_trace._query.filters import Query
from graphagent_trace._store.index import Catalog, journal_folder

from .matches import Found, Indexed, Search

REFRESH_SECONDS = 0.3
MAX_SEARCHES = 3


class Store:
    """Any thread may call it.

    Attributes:
        folder: The first source, where spans and scores are kept; None if that is a file.
        progress: The share of the files that has been read, while a long refresh goes on.
        fault: Why the last refresh failed.
    """

    def __init__(self, sources: Sequence[Path]) -> None:
        self.sources = sources
        self.folder = None if sources[0].is_file() else sources[0]
        self.catalog = _catalog_of(sources)
        self.progress: float | None = 0.0
        self.fault: str | None = None
        self._searches: OrderedDict[Query, Search] = OrderedDict()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_fresh, daemon=True)
        self._thread.start()

    def matches(self, query: Query) -> Indexed | Found:
        if not query.needs_steps:
            return Indexed(self.catalog, query)
        with self._lock:
            search = self._searches.pop(query, None) or Search(self.catalog, query)
            self._searches[query] = search
            if len(self._searches) > MAX_SEARCHES:
                self._searches.popitem(last=False)[1].stop()
        return search.found()

    def forget_searches(self) -> None:
        """For a change to a run that a search would not read again."""
        with self._lock:
            while self._searches:
                self._searches.popitem()[1].stop()

    def close(self) -> None:
        self._closing.set()
        self.forget_searches()
        self._thread.join()
        self.catalog.close()

    def _keep_fresh(self) -> None:
        while not self._closing.is_set():
            try:
                self.catalog.refresh(self._note_progress)
                self.fault = None
            except _ClosingError:
                return
            except Exception as error:  # the page says so, and the next round tries again
                is_busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                self.fault = None if is_busy else f"New runs cannot be read: {error}"
            self.progress = None
            self._closing.wait(REFRESH_SECONDS)

    def _note_progress(self, done_bytes: int, total_bytes: int) -> None:
        if self._closing.is_set():
            raise _ClosingError
        if self.progress is not None or total_bytes > 2**22:
            self.progress = done_bytes / max(total_bytes, 1)


class _ClosingError(Exception):
    """Ends a long refresh."""


def _catalog_of(sources: Sequence[Path]) -> Catalog:
    """The index lies beside a journal, or in a folder that is still empty; else it is temporary."""
    with suppress(OSError, sqlite3.Error):
        folder = journal_folder(sources)
        if len(sources) == 1 and sources[0].is_dir() and not any(sources[0].iterdir()):
            folder = sources[0]
        return Catalog(sources, folder)
    return Catalog(sources)
