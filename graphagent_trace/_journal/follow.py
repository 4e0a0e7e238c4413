"""Follows journals as they grow, across rotation and new writers."""

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .._model.run import Run
from .._readers.files import find_files, open_trace_file, reading_order, skipping_bad_file
from .places import Tail
from .reading import OpenRuns, is_journal
from .scores import Scores, is_score_file

POLL_SECONDS = 0.2
_START_CHARACTERS = 1000


class JournalFollower:
    """Looks at journals again and again, and reads only what they have gained.

    A file is known by its name before rotation and by its first record. So one that logrotate
    renames, copies or compresses is not read twice, and one that is used again is read afresh.

    Attributes:
        open_runs: The runs that have not ended; ``open_runs.peek()`` gives them.
        scores: All that were given by the latest look.
    """

    def __init__(self, paths: Sequence[Path], shard: tuple[int, int] = (0, 1)) -> None:
        self.open_runs = OpenRuns()
        self.scores = Scores()
        self._paths, self._shard = paths, shard
        self._seen: dict[Path, tuple[tuple[int, int, int], str]] = {}
        self._followed: dict[str, Tail] = {}
        self._absent: set[str] = set()

    def new_runs(self) -> Iterator[Run]:
        """The runs that have ended since the last call."""
        paths = [path for path in self._paths if path.exists()]
        # Listed before any is read: a writer has finished one file by the time its next appears.
        files = find_files(paths, self._shard)
        self.scores.update(files if self._shard == (0, 1) else find_files(paths, (0, 1)))
        self._seen = {path: seen for path, seen in self._seen.items() if path in files}
        for path, named in files.items():
            if not is_score_file(path):
                with skipping_bad_file(path, named), suppress(FileNotFoundError):
                    yield from map(self.scores.attach, self._gained(path, named))
        # A file that is being renamed may be missed by one look, but not by two.
        absent = self._followed.keys() - {identity for _, identity in self._seen.values()}
        for identity in absent & self._absent:
            del self._followed[identity]
        self._absent = absent - self._absent

    def _gained(self, path: Path, named: bool) -> Iterator[Run]:
        status = path.stat()
        stamp = status.st_ino, status.st_size, status.st_mtime_ns
        if path in self._seen and self._seen[path][0] == stamp:
            return
        is_replaced = path in self._seen and self._seen[path][0][0] != status.st_ino
        self._seen[path] = stamp, ""
        # Silent, since a file may be half compressed. Its Tail reports any damage.
        with open_trace_file(path, named=False, warn=lambda text: None) as file:
            if not is_journal(file.head):
                if named:
                    raise ValueError(f"{path}: only journals can be followed")
                return
        identity = _identity(path, file.head)
        if identity is None:
            return
        self._seen[path] = stamp, identity
        # A file that `forget` has replaced is shorter, so the place in it is lost.
        if identity not in self._followed or is_replaced:
            self._followed[identity] = Tail(path, self.open_runs, named=named)
        tail = self._followed[identity]
        tail.path = path
        for run, _ in tail.read():
            yield run


def _identity(path: Path, head: str) -> str | None:
    """The name before any rotation, and the first record; None while that is being written."""
    first, newline, _ = head.partition("\n")[2].partition("\n")
    if not newline and len(first) < _START_CHARACTERS:
        return None
    return f"{path.with_name(reading_order(path.name)[0])}\n{first[:_START_CHARACTERS]}"


def follow_journals(paths: Sequence[Path], shard: tuple[int, int]) -> Iterator[Run]:
    """The runs that have ended, and then each as it ends, for ever."""
    for path in paths:
        if not path.exists():
            warnings.warn(f"{path}: does not exist yet; waiting for it", stacklevel=4)
    return _poll(JournalFollower(paths, shard))


def _poll(follower: JournalFollower) -> Iterator[Run]:
    while True:
        yield from follower.new_runs()
        time.sleep(POLL_SECONDS)
