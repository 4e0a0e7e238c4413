"""The thread that keeps a live store up to date."""

import threading

from graphagent_trace._store import Store

REFRESH_SECONDS = 0.3


class Refresher:
    """Works from when it is made until it is closed.

    Attributes:
        progress: The share of the files that has been read, while a long refresh goes on.
        fault: Why the last refresh failed.
    """

    def __init__(self, store: Store) -> None:
        self.progress: float | None = 0.0
        self.fault: str | None = None
        self._store, self._closing = store, threading.Event()
        self._thread = threading.Thread(target=self._keep_fresh, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_fresh(self) -> None:
        while not self._closing.is_set():
            try:
                self._store.refresh(self._note_progress)
                self.fault = None
            except _ClosingError:
                return
            except Exception as error:  # the page says so, and the next round tries again
                self.fault = f"New runs cannot be read: {error}"
            self.progress = None
            self._closing.wait(REFRESH_SECONDS)

    def _note_progress(self, done_bytes: int, total_bytes: int) -> None:
        if self._closing.is_set():
            raise _ClosingError
        if self.progress is not None or total_bytes > 2**22:
            self.progress = done_bytes / max(total_bytes, 1)


class _ClosingError(Exception):
    """Ends a long refresh."""
