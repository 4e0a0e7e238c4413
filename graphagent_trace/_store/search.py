"""A live store's search of whole runs, which goes on in a thread while the page shows its hits."""

import threading
from collections.abc import Callable, Iterator, Mapping

from .._model.run import Run
from .._query.filters import Query
from .._query.matching import RunMatcher

_FIRST_HITS_SECONDS = 0.15

Read = Callable[[Mapping[str, int]], Iterator[Run]]
"""Gives at least the runs with these ids, which map to their rows in the index."""


class BackgroundSearch:
    """Finds the rows whose runs meet a query's search and attributes.

    A run gets a new row whenever its steps change, so no row is read twice. Scores and all else
    are left to the index, which therefore has them fresh.

    Attributes:
        fault: Why it stopped early.
    """

    def __init__(self, query: Query) -> None:
        self.fault: str | None = None
        self._query = query
        self._hits: list[int] = []
        self._examined: set[int] = set()
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def hits(self, rows: Mapping[str, int], read: Read) -> tuple[tuple[int, ...], bool]:
        """The hits so far, and whether any of ``rows`` is yet to be examined."""
        with self._lock:
            if not self._is_running() and (new := self._unexamined(rows)):
                self._thread = threading.Thread(target=self._examine, args=(new, read), daemon=True)
                self._thread.start()
                self._thread.join(_FIRST_HITS_SECONDS)
            is_searching = not self._examined.issuperset(rows.values())  # before the hits are taken
            return tuple(self._hits), is_searching

    def stop(self) -> None:
        self._stopped.set()
        if self._thread is not None:
            self._thread.join()

    def _is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def _unexamined(self, rows: Mapping[str, int]) -> dict[str, int]:
        return {run_id: row for run_id, row in rows.items() if row not in self._examined}

    def _examine(self, rows: Mapping[str, int], read: Read) -> None:
        matcher = RunMatcher(self._query)
        try:
            for run in read(rows):
                if self._stopped.is_set():
                    return
                if run.id in rows and matcher.accepts(run):
                    self._hits.append(rows[run.id])
        except Exception as error:  # a thread has nobody to raise to, but the page must know
            self.fault = f"A search stopped early: {error}"
        self._examined.update(rows.values())
