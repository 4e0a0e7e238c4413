"""One writer's files in a journal's folder: their names, rotation and removal."""

import os
import re
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

from ._records import encode

FILE_BYTES = 64 * 2**20
WRITE_BYTES = 2**20

_NAME = re.compile(r"\d{8}T\d{6}Z-\d+-[0-9a-f]{8}-\d{8,}\.jsonl")


class JournalFiles:
    def __init__(self, directory: Path, max_bytes: int | None) -> None:
        self.directory = directory
        self._max_bytes = max_bytes
        self._file_bytes = FILE_BYTES if max_bytes is None else min(FILE_BYTES, max_bytes // 8)
        self.write_bytes = int(min(WRITE_BYTES, self._file_bytes // 4))
        header: dict[str, object] = {"format": "graphagent-journal", "version": 1}
        if service := os.environ.get("OTEL_SERVICE_NAME"):
            header["service"] = os.fsencode(service).decode(errors="replace")
        self._header = encode(header)
        self._file: FileIO | None = None  # unbuffered, so a forked child has nothing to repeat
        self.become_new_writer()

    def become_new_writer(self) -> None:
        self.close()
        began = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._writer = f"{began}-{os.getpid()}-{os.urandom(4).hex()}"
        self._number = self._room_in_file = self._room_in_folder = 0

    def rotate(self) -> bool:
        """Begin a file, and say so, if the last is full, broken, or was removed by someone."""
        file = self._file
        if file is not None and self._room_in_file > 0 and os.fstat(file.fileno()).st_nlink:
            return False
        self.close()
        self.directory.mkdir(parents=True, exist_ok=True)
        self._number += 1
        path = self.directory / f"{self._writer}-{self._number:08d}.jsonl"
        self._file = FileIO(str(path), "x")  # an error would quote a Path's repr
        self._room_in_file = self._file_bytes
        return True

    def append(self, starts: list[bytes], lines: list[bytes]) -> None:
        """Write all of the lines or, raising OSError, none."""
        file = self._file
        assert file is not None
        size = file.tell()
        data = b"\n".join([*([] if size else [self._header]), *starts, *lines, b""])
        self._make_room(len(data), Path(file.name))
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            self.close()
            if not size:
                Path(file.name).unlink(missing_ok=True)
            raise
        # Repeated starts take no room, or many open steps would rotate at every write.
        self._room_in_file -= len(data) - (0 if size else sum(map(len, starts)))

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()

    def _make_room(self, size: int, current: Path) -> None:
        """Remove the oldest files of any writer, with some slack, so as not to list them often."""
        self._room_in_folder -= size
        if self._max_bytes is None or self._room_in_folder >= 0:
            return
        self._room_in_folder = self._max_bytes // 64
        files = []
        for path in self.directory.iterdir():
            if _NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another writer was quicker
                    status = path.stat()
                    files.append((status.st_mtime_ns, path, status.st_size))
        excess = sum(held for *_, held in files) + size + self._room_in_folder - self._max_bytes
        for _, path, held in sorted(files):
            if excess > 0 and path != current:
                with suppress(PermissionError):
                    path.unlink(missing_ok=True)
                    excess -= held
