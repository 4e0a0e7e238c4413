"""One writer's files in a journal's folder: their names, rotation and removal."""

import os
import re
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

from graphagent_trace._files import PRIVATE
from graphagent_trace._journal.lines import CONTENT_VERSION, PLAIN_VERSION, header_line
from graphagent_trace._journal.scores import is_score_file

FILE_BYTES = 64 * 2**20
WRITE_BYTES = 2**20

_NAME = re.compile(r"\d{8}T\d{6}Z-\d+-[0-9a-f]{8}-\d{8,}\.jsonl")
_START_NS = re.compile(rb'"start_ns":(\d{1,19})')


class JournalFiles:
    """A file is open only during a write, so a Journal that nobody closes keeps none open."""

    def __init__(self, directory: Path, max_bytes: int | None) -> None:
        self.directory = directory
        self.max_bytes = max_bytes
        self.file_bytes = FILE_BYTES if max_bytes is None else min(FILE_BYTES, max_bytes // 8)
        self.write_bytes = int(min(WRITE_BYTES, self.file_bytes // 4))
        service = os.environ.get("OTEL_SERVICE_NAME")
        self._service = os.fsencode(service).decode(errors="replace") if service else None
        self._has_content = False
        self.become_new_writer()

    def become_new_writer(self) -> None:
        began = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._writer = f"{began}-{os.getpid()}-{os.urandom(4).hex()}"
        self._number = self._size = self._room_in_folder = 0

    def rotate(self, *, for_content: bool) -> bool:
        """Whether the next write begins a file. From the first content on, files are private."""
        if self._size >= self.file_bytes or (for_content and not self._has_content):
            self._size = 0
        self._has_content |= for_content
        return not self._size

    def abandon_file(self) -> None:
        self._size = 0

    def append(self, lines: list[bytes]) -> bool:
        """Write all of the lines or, raising OSError, none.

        False if someone has moved, removed or emptied the file, as logrotate does. Nothing is
        written then, since the lines may need what the file held.
        """
        size, self._size = self._size, 0  # unless this write succeeds, the next begins a file
        if not size:
            self._number += 1
            version = CONTENT_VERSION if self._has_content else PLAIN_VERSION
            lines = [header_line(version, self._service), *lines]
            self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"{self._writer}-{self._number:08d}.jsonl"
        data = b"\n".join([*lines, b""])
        self._make_room(len(data), path)
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        try:
            mode = PRIVATE if self._has_content else 0o666
            descriptor = os.open(path, flags if size else flags | os.O_CREAT | os.O_EXCL, mode)
        except (FileNotFoundError, PermissionError):
            if size:
                return False
            raise
        try:
            with FileIO(descriptor, "a") as file:
                if not _append(file, size, data):
                    return False
        except OSError:
            if not size:
                path.unlink(missing_ok=True)
            raise
        self._size = size + len(data)
        return True

    def _make_room(self, size: int, current: Path) -> None:
        """Remove the oldest files of any writer, with some slack, so as not to list them often."""
        self._room_in_folder -= size
        if self.max_bytes is None or self._room_in_folder >= 0:
            return
        self._room_in_folder = self.max_bytes // 64
        journals, score_files = [], []
        for path in self._listed():
            with suppress(FileNotFoundError):  # another writer was quicker
                if _NAME.fullmatch(path.name):
                    status = path.stat()
                    journals.append((status.st_mtime_ns, path, status.st_size))
                elif is_score_file(path) and path.suffix == ".jsonl":
                    score_files.append((path.stat().st_mtime_ns, path))
        excess = sum(held for *_, held in journals) + size + self._room_in_folder - self.max_bytes
        kept = []
        for written_ns, path, held in sorted(journals):
            if excess > 0 and path != current and _remove(path):
                excess -= held
            else:
                kept.append((written_ns, path))
        if kept and len(kept) < len(journals):
            old = [
                (written_ns, path) for written_ns, path in score_files if written_ns < kept[0][0]
            ]
            first_run_ns = min(_first_start_ns(path) for _, path in kept) if old else 0
            for written_ns, path in old:
                if written_ns < first_run_ns:
                    _remove(path)

    def _listed(self) -> list[Path]:
        try:
            return list(self.directory.iterdir())
        except FileNotFoundError:  # the write will find that too, and make the folder again
            return []


def _append(file: FileIO, size: int, data: bytes) -> bool:
    """Add to a file that holds ``size`` bytes, or leave it as it is."""
    if file.tell() != size:
        return False
    rest = memoryview(data)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError:
        with suppress(OSError):
            file.truncate(size)
        raise
    if file.tell() != size + len(data):  # emptied at that very moment
        file.truncate(0)
        return False
    return True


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
            return min(map(int, _START_NS.findall(file.read(2 * WRITE_BYTES))), default=0)
    except OSError:
        return 0
