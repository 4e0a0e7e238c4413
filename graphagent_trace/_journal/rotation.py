"""One writer's files in a folder: their names, rotation and removal.

A Journal and the receiver both write this way. ``max_bytes`` covers the files of one kind.
"""

import os
import re
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

from .._files import make_folder, owner_only
from .budget import RUN_FILE, room_for_runs, with_limit
from .retention import Retention, file_seconds
from .rewriting import may_be_lost
from .scores import is_score_file

FILE_BYTES = 64 * 2**20

_START_NS = re.compile(rb'"start_ns":(\d{1,19})')
_HEAD_BYTES = 2 * 2**20


class RotatingFiles:
    """For one thread. A file is open only during a write, so there is nothing to close.

    Args:
        header: The line that begins each file.
        keep_days: How long the folder's files of every kind are kept.
        prefix: Begins the names of this kind of file.
        durable: Whether a write waits until the disk has it.
    """

    def __init__(
        self,
        folder: Path,
        max_bytes: int | None,
        header: bytes,
        *,
        keep_days: float | None = None,
        prefix: str = "",
        durable: bool = False,
    ) -> None:
        self.file_bytes = FILE_BYTES if max_bytes is None else min(FILE_BYTES, max_bytes // 8)
        self._folder = folder
        self._max_bytes = max_bytes
        self._retention = None if keep_days is None else Retention(folder, keep_days)
        self._file_seconds, self._began_at = file_seconds(keep_days), 0.0
        self._header = with_limit(header, max_bytes)
        self._prefix = prefix
        self._durable = durable
        began = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._writer = f"{prefix}{began}-{os.getpid()}-{os.urandom(4).hex()}"
        self._number = self._size = self._room_in_folder = 0

    def rotate(self, coming: int = 0) -> bool:
        """End the file if it is full or old. Returns whether the next write begins one."""
        is_old = time.time() - self._began_at >= self._file_seconds
        if is_old or self._size + coming >= self.file_bytes:
            self.end_file()
        return not self._size

    def end_file(self) -> None:
        self._size = 0

    def append(self, lines: bytes) -> bool:
        """Write all of the lines or, raising OSError, none.

        False if someone has moved, removed or emptied the file, as logrotate does. Nothing is
        written then, since the lines may need what the file held. The next write begins a file.
        False too if the file is being rewritten, which may or may not keep the lines.
        """
        size, self._size = self._size, 0  # unless this write succeeds, the next begins a file
        if not size:
            self._number, self._began_at = self._number + 1, time.time()
            lines = self._header + lines
            make_folder(self._folder)
        path = self._folder / f"{self._writer}-{self._number:08d}.jsonl"
        if self._retention is not None:
            self._retention.remove_expired()
        self._make_room(len(lines), path)
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        try:
            descriptor = owner_only(str(path), flags if size else flags | os.O_CREAT | os.O_EXCL)
        except (FileNotFoundError, PermissionError):
            if size:
                return False
            raise
        try:
            with FileIO(descriptor, "a") as file:
                if not self._append(file, size, lines):
                    return False
        except OSError:
            if not size:
                path.unlink(missing_ok=True)
            raise
        if may_be_lost(path, size + len(lines)):
            return False
        self._size = size + len(lines)
        return True

    def _append(self, file: FileIO, size: int, lines: bytes) -> bool:
        """Add to a file that holds ``size`` bytes, or leave it as it is."""
        if file.tell() != size:
            return False
        rest = memoryview(lines)
        try:
            while rest:
                rest = rest[file.write(rest) :]
            if self._durable:
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise
        if file.tell() != size + len(lines):  # emptied at that very moment
            file.truncate(0)
            return False
        return True

    def _make_room(self, size: int, current: Path) -> None:
        """Remove the oldest files of any writer, with some slack, so as not to list them often."""
        self._room_in_folder -= size
        if self._max_bytes is None or self._room_in_folder >= 0:
            return
        self._room_in_folder = self._max_bytes // 64
        files, score_files, has_received = [], [], False
        for path in self._listed():
            with suppress(FileNotFoundError):  # another writer was quicker
                if name := RUN_FILE.fullmatch(path.name):
                    has_received |= bool(name[1])
                    if name[1] == self._prefix:
                        status = path.stat()
                        files.append((status.st_mtime_ns, path, status.st_size))
                elif is_score_file(path) and path.suffix == ".jsonl":
                    score_files.append((path.stat().st_mtime_ns, path))
        excess = sum(held for *_, held in files) + size + self._room_in_folder
        excess -= room_for_runs(self._folder, self._max_bytes)
        kept = []
        for written_ns, path, held in sorted(files):
            if excess > 0 and path != current and _remove(path):
                excess -= held
            else:
                kept.append((written_ns, path))
        # Old scores may be those of received runs, whose age is not known here.
        if kept and len(kept) < len(files) and not has_received:
            _remove_scores_before(kept, score_files)

    def _listed(self) -> list[Path]:
        try:
            return list(self._folder.iterdir())
        except FileNotFoundError:  # the write will find that too, and make the folder again
            return []


def _remove_scores_before(
    journals: list[tuple[int, Path]], score_files: list[tuple[int, Path]]
) -> None:
    """Remove the files of scores that were all given before any of these journals' runs began."""
    old = [(written_ns, path) for written_ns, path in score_files if written_ns < journals[0][0]]
    first_run_ns = min(_first_start_ns(path) for _, path in journals) if old else 0
    for written_ns, path in old:
        if written_ns < first_run_ns:
            _remove(path)


def _remove(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        return False
    return True


def _first_start_ns(journal: Path) -> int:
    """When a file's earliest run began. Those that began before the file come at its top."""
    try:
        with journal.open("rb") as file:
            return min(map(int, _START_NS.findall(file.read(_HEAD_BYTES))), default=0)
    except OSError:
        return 0
