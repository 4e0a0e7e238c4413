"""How a folder's runs and their index share ``max_bytes``, so that both stay within 1.25 times it.

Writers and readers are different processes, so each leaves a note in the folder. A writer notes
its limit. An index that needs more than a quarter of that says so, and from then on writers leave
it another quarter. An index that does not fit is not kept, and commands scan the files.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._files import replace_file

RUN_FILE = re.compile(r"([a-z]+-|)\d{8}T\d{6}Z-\d+-[0-9a-f]{8}-\d{8,}\.jsonl")
"""The name of a writer's file. The group is the prefix of its kind."""

_LARGE_INDEX = ".index-is-large"  # holds the share of the files' size that proved too little
_LEAST_INDEX_BYTES = 2**17


def note_limit(folder: Path, prefix: str, max_bytes: int | None) -> None:
    with suppress(OSError):  # the write that follows reports a full or read-only disk
        if max_bytes is None:
            _limit_note(folder, prefix).unlink(missing_ok=True)
        elif _number_in(_limit_note(folder, prefix)) != max_bytes:
            replace_file(_limit_note(folder, prefix), [str(max_bytes).encode()])


def room_for_runs(folder: Path, max_bytes: int) -> int:
    return max_bytes * 3 // 4 if _number_in(folder / _LARGE_INDEX) is not None else max_bytes


class IndexRoom(NamedTuple):
    """What the index of a limited folder may take."""

    folder: Path
    limit: float
    run_bytes: int

    @staticmethod
    def of(folder: Path) -> "IndexRoom | None":
        """None if the folder may grow without limit."""
        prefixes, run_bytes = set(), 0
        for path in folder.iterdir():
            if name := RUN_FILE.fullmatch(path.name):
                prefixes.add(name[1])
                with suppress(FileNotFoundError):
                    run_bytes += path.stat().st_size
        limits = [_number_in(_limit_note(folder, prefix)) or 0 for prefix in prefixes]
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


def _limit_note(folder: Path, prefix: str) -> Path:
    return folder / f".{prefix}max-bytes"


def _number_in(note: Path) -> float | None:
    with suppress(OSError, ValueError):
        return float(note.read_bytes())
    return None
