"""One receiver's files in a folder: their names, rotation and removal."""

import os
import time
from contextlib import suppress
from pathlib import Path

from graphagent_trace._journal.received import RECEIVED_HEADER, is_received

_FILE_BYTES = 64 * 2**20


class ReceivedFiles:
    """For one thread. No file stays open, so there is nothing to close."""

    def __init__(self, folder: Path, max_bytes: int | None) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._file_bytes = _FILE_BYTES if max_bytes is None else min(_FILE_BYTES, max_bytes // 8)
        began = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._prefix = f"received-{began}-{os.getpid()}-{os.urandom(4).hex()}"
        self._number = 0
        self._size = 0  # of the current file; 0 if there is none

    def append(self, lines: bytes) -> None:
        """Put all of the lines on disk or, raising OSError, none."""
        if not self._can_append(len(lines)):
            lines = RECEIVED_HEADER + lines
            self._folder.mkdir(parents=True, exist_ok=True)
            self._make_room(max(len(lines), self._file_bytes))
            self._number += 1
            self._size = 0
        path, size = self._path(), self._size
        self._size = 0  # so that a file is never written to again after a failure
        try:
            with open(path, "ab", opener=_for_owner_alone) as file:
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                if size:
                    os.truncate(path, size)
                else:
                    path.unlink()
            raise
        self._size = size + len(lines)

    def _path(self) -> Path:
        return self._folder / f"{self._prefix}-{self._number:08d}.jsonl"

    def _can_append(self, length: int) -> bool:
        """Whether the current file has room, and nobody has removed, renamed or emptied it."""
        if not self._size or self._size + length > self._file_bytes:
            return False
        try:
            return self._path().stat().st_size == self._size
        except FileNotFoundError:
            return False

    def _make_room(self, length: int) -> None:
        """Remove the oldest files of any receiver, until a new one of this length would fit."""
        if self._max_bytes is None:
            return
        files = []
        for path in filter(is_received, self._folder.iterdir()):
            with suppress(FileNotFoundError):  # another receiver was quicker
                status = path.stat()
                files.append((status.st_mtime_ns, path, status.st_size))
        excess = sum(size for *_, size in files) + length - self._max_bytes
        for _, path, size in sorted(files):
            if excess > 0:
                path.unlink(missing_ok=True)
                excess -= size


def _for_owner_alone(path: str, flags: int) -> int:
    """Spans may hold prompts."""
    return os.open(path, flags, 0o600)
