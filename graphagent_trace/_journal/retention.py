"""Removes a folder's files once they are older than ``keep_days``."""

import time
from contextlib import suppress
from pathlib import Path

from .budget import INDEX_NAME, RUN_FILE, remove_index
from .scores import is_score_file

DAY_SECONDS = 86400
_LOOKS_IN_A_FILE = 24


def file_seconds(keep_days: float | None) -> float:
    """How long a writer adds to one file, and so how much longer than asked a run may be kept."""
    return DAY_SECONDS * (1 if keep_days is None else min(1, keep_days / 8))


class Retention:
    """Covers the runs and scores of every writer, even in files that logrotate has renamed."""

    def __init__(self, folder: Path, keep_days: float) -> None:
        self._folder = folder
        self._keep_seconds, self._file_seconds = keep_days * DAY_SECONDS, file_seconds(keep_days)
        self._looked_at = 0.0

    def remove_expired(self) -> None:
        """May be called at every write, since it seldom lists the folder. It never raises."""
        now = time.time()
        if abs(now - self._looked_at) < self._file_seconds / _LOOKS_IN_A_FILE:
            return
        self._looked_at, oldest, has_removed = now, now - self._keep_seconds, False
        with suppress(OSError):
            for path in self._folder.iterdir():
                if RUN_FILE.match(path.name):
                    has_removed |= _remove_if_before(path, oldest)
                elif is_score_file(path):  # later, so that no run outlasts its scores
                    has_removed |= _remove_if_before(path, oldest - self._file_seconds)
            # An index that is in use drops those runs itself. An idle one would keep their tags.
            index = self._folder / INDEX_NAME
            if index.stat().st_mtime < (now - self._file_seconds if has_removed else oldest):
                remove_index(index)


def _remove_if_before(path: Path, seconds: float) -> bool:
    with suppress(OSError):  # another writer was quicker, or it is another user's
        if path.stat().st_mtime < seconds:
            path.unlink()
            return True
    return False
