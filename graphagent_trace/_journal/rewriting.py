"""Takes lines out of a file that another process may be appending to. Neither waits for the other.

The one who rewrites makes a draft beside the file before reading it. A writer looks for that draft
after each write. So either the write is read, or the writer learns that it may not be, and makes it
again in a new file. Readers count once what is then stored twice.
"""

import gzip
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from .._files import owner_only
from .._readers.compression import GZIP, ZSTD
from .._readers.files import open_trace_file

DRAFTS = ".graphagent-*.tmp"
"""The names of these drafts, and of those that `replace_file` makes."""


def may_be_lost(path: Path, size: int) -> bool:
    """For a writer that has just brought its file to this size."""
    if _draft_of(path).exists():
        return True
    with suppress(FileNotFoundError):  # a file that was only moved still has the write
        return path.stat().st_size != size
    return False


def rewrite(path: Path, keep: Callable[[Iterator[bytes]], Iterable[bytes]]) -> None:
    """Leaves in the file what ``keep`` makes of its lines, or else all that was there.

    Its compression, owner and age stay. Its writer finds it shorter, and begins another.
    """
    path = path.resolve()
    draft = _draft_of(path)
    try:
        with open(draft, "xb", opener=owner_only) as stored:
            with _compressed_like(path, stored) as file:
                for line in keep(lines_of(path)):
                    file.write(line)
            stored.flush()
            os.fsync(stored.fileno())
        status, made = path.stat(), draft.stat()
        if (status.st_uid, status.st_gid) != (made.st_uid, made.st_gid):
            os.chown(draft, status.st_uid, status.st_gid)
        draft.chmod(stat.S_IMODE(status.st_mode))
        os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def lines_of(path: Path) -> Iterator[bytes]:
    with open_trace_file(path, named=False) as file:
        yield from split_lines(file.byte_blocks())


def split_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Lines with their ends, and then whatever follows the last."""
    begun: list[bytes] = []
    for block in blocks:
        for part in BytesIO(block):
            begun.append(part)
            if part.endswith(b"\n"):
                yield b"".join(begun)
                begun = []
    yield b"".join(begun)


def _draft_of(path: Path) -> Path:
    return path.with_name(DRAFTS.replace("*", path.name))


def _compressed_like(path: Path, stored: Any) -> AbstractContextManager[Any]:
    with path.open("rb") as file:
        start = file.read(len(ZSTD))
    if start.startswith(GZIP):
        return gzip.GzipFile("", "wb", 6, stored)
    if start == ZSTD:
        import zstandard

        return zstandard.ZstdCompressor().stream_writer(stored, closefd=False)
    return nullcontext(stored)
