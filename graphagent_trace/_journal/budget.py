"""How a folder's runs and their index share ``max_bytes``, so that both stay within 1.25 times it.

A writer states its limit in each file's header. An index that needs more than a quarter of that
leaves a note in the folder, and from then on writers keep a quarter free for it.
An index that does not fit is not kept, and commands scan the files.
"""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from .._files import replace_file

RUN_FILE = re.compile(r"([a-z]+-|)\d{8}T\d{6}Z-\d+-[0-9a-f]{8}-\d{8,}\.jsonl")
"""The name of a writer's file. The group is the prefix of its kind."""

INDEX_NAME = ".index.sqlite"

_LARGE_INDEX = ".index-is-large"  # holds the share of the files' size that proved too little
_LEAST_INDEX_BYTES = 2**19
_MOST_HEADER_BYTES = 2**12


class _Limit(msgspec.Struct):
    max_bytes: float = 0


def with_limit(header: bytes, max_bytes: int | None) -> bytes:
    if max_bytes is None or max_bytes == math.inf:
        return header
    return msgspec.json.encode(msgspec.json.decode(header) | {"max_bytes": int(max_bytes)}) + b"\n"


def room_for_runs(folder: Path, max_bytes: int) -> int:
    return max_bytes * 3 // 4 if _number_in(folder / _LARGE_INDEX) is not None else max_bytes


def remove_index(path: Path) -> None:
    for suffix in ("-journal", "-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


class IndexRoom(NamedTuple):
    """What the index of a limited folder may take."""

    folder: Path
    limit: float
    run_bytes: int

    @staticmethod
    def of(folder: Path) -> "IndexRoom | None":
        """None if the folder may grow without limit."""
        latest: dict[str, tuple[int, Path]] = {}  # of each kind
        run_bytes = 0
        for path in folder.iterdir():
            if name := RUN_FILE.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    run_bytes += status.st_size
                    written = status.st_mtime_ns, path
                    latest[name[1]] = max(written, latest.get(name[1], written))
        limits = [_limit_in(path) for _, path in latest.values()]
        return IndexRoom(folder, sum(limits), run_bytes) if limits and all(limits) else None

    @property
    def most_bytes(self) -> int:
        return int(min(self.limit / 2, self.limit * 1.25 - self.run_bytes))

    @property
    def is_worth_trying(self) -> bool:
        too_little = (_number_in(self.folder / _LARGE_INDEX) or 0) * self.run_bytes
        return self.most_bytes > max(too_little * 1.1, _LEAST_INDEX_BYTES)

    def note_size(self, index_bytes: int) -> None:
        if index_bytes > self.limit / 4 and _number_in(self.folder / _LARGE_INDEX) is None:
            replace_file(self.folder / _LARGE_INDEX, [b"0"])

    def note_too_little(self) -> None:
        share = self.most_bytes / max(self.run_bytes, 1)
        replace_file(self.folder / _LARGE_INDEX, [str(share).encode()])


def _limit_in(path: Path) -> float:
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        return msgspec.json.decode(file.readline(_MOST_HEADER_BYTES), type=_Limit).max_bytes
    return 0


def _number_in(note: Path) -> float | None:
    with suppress(OSError, ValueError):
        return float(note.read_bytes())
    return None
