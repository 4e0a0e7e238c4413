"""Finds trace files and opens them, compressed or not, and decides what damage to one costs."""

import codecs
import json
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, IncrementalNewlineDecoder
from itertools import chain
from pathlib import Path

from .compression import GZIP, ZSTD, gunzipped, joined, unzstd

MAX_SPAN_FILE_BYTES = 512 * 2**20
WHAT_IS_READ = (
    "a journal, OTLP (JSON or protobuf), Jaeger JSON, a Langfuse trace, console spans or span CSV"
)

# logrotate adds a number, which rises with age, or a date.
_TRACE_NAME = re.compile(
    r"(?P<base>[^.].*\.(?:json|jsonl|ndjson|csv|pb|binpb))"
    r"(?:\.(?P<age>\d{1,7})|[-.](?P<date>\d[\d_-]{7,}))?(?:\.gz|\.zst|\.zstd)?",
    re.IGNORECASE | re.DOTALL,
)
# A Journal names its files <start time>-<process id>-<random>-<number>.jsonl.
_WRITER = re.compile(r"\d{8}T\d{6}Z-\d+-[0-9a-f]{8}(?=-\d+\.jsonl)")
# A length in four bytes, and then zstd, protobuf or JSON: the Collector's file exporter.
_FRAMED = re.compile(rb"[\0-\x08]...(?:%s|\n|{)" % re.escape(ZSTD), re.DOTALL)
# An OTLP message starts with the byte of a newline. No text holds 0x12, the tag of a field 2.
_PROTOBUF = re.compile(rb"\n[^\0][^\x12]*\x12")
_HEAD_BYTES = 8192
_BLOCK_BYTES = 2**18
_WARNINGS_A_FILE = 3

Warn = Callable[[str], None]


class SkippedInputWarning(UserWarning):
    """Some input was passed over, so an answer may lack runs or steps."""


def warn_skipped(text: str) -> None:
    warnings.warn(text, SkippedInputWarning, stacklevel=2)


class OtherKindError(ValueError):
    """A file that is sound, but holds no traces."""

    def __init__(self, name: str, what: str) -> None:
        super().__init__(name, what)

    def __str__(self) -> str:
        return "{}: {}, so not {}".format(*self.args, WHAT_IS_READ)


def cause_of(error: Exception) -> str:
    """What a decoder's error says about the file."""
    if isinstance(error, UnicodeError):
        return "not UTF-8"
    if isinstance(error, RecursionError):
        return "JSON is nested too deeply"
    cause = " ".join(str(error).splitlines())  # it may quote any value, and ends with the place
    if re.search("surrogate|hex escape|Invalid UTF-8", cause) and "emoji" not in cause:
        return f"a text has half of a character, as when a program cuts an emoji: {cause}"
    return cause if len(cause) <= 200 else f"{cause[:100]}…{cause[-100:]}"


class TraceFile:
    """An open file, whose ``head`` tells its format. It can be read once, so it may be a pipe.

    Attributes:
        named: Whether the user named it, rather than a folder that holds it.
        framed: Whether it is messages with a length before each.
        binary: Whether it is framed or protobuf.
        plain: Whether `byte_blocks` gives the bytes as they are stored.
    """

    def __init__(self, name: str, stored: BufferedReader, named: bool, warn: Warn) -> None:
        self.name = name
        self.named = named
        self.warn = warn
        self.damaged_parts = 0
        self._size = os.fstat(stored.fileno()).st_size
        self.compressed = stored.peek(4).startswith((GZIP, ZSTD))
        start, self._blocks = _with_start(self._decompressed(stored))
        self.framed = bool(_FRAMED.match(start))
        self.binary = self.framed or bool(_PROTOBUF.match(start))
        encoding = "utf-8" if self.binary else json.detect_encoding(start[:4])
        if encoding != "utf-8":
            start, self._blocks = _with_start(self._in_utf8(self._blocks, encoding))
        self.plain = encoding == "utf-8" and not self.compressed
        self.head = next(_decoded([start]))

    def blocks(self) -> Iterator[str]:
        """The text. Bytes that are not text become lone surrogates, for a reader to refuse."""
        return _decoded(self._blocks)

    def byte_blocks(self) -> Iterator[bytes]:
        """A binary file's bytes, or text in UTF-8."""
        return self._blocks

    def content(self) -> bytes:
        """All of `byte_blocks`. Raises ValueError if that is past the limit."""
        fits = self._size <= MAX_SPAN_FILE_BYTES
        content = joined(self.byte_blocks(), MAX_SPAN_FILE_BYTES) if fits else None
        if content is None:
            raise self.too_large()
        return content

    def too_large(self) -> ValueError:
        limit = f"{MAX_SPAN_FILE_BYTES // 2**20} MiB, the limit for a file of spans"
        return ValueError(f"{self.name}: holds more than {limit}; split it")

    def damaged(self, cause: str, line: int | None = None) -> None:
        """Raises ValueError for a named file. Otherwise it warns, and the reader goes on."""
        place = self.name if line is None else f"{self.name}:{line}"
        if self.named:
            raise ValueError(f"{place}: {cause}") from None
        self.damaged_parts += 1
        if self.damaged_parts <= _WARNINGS_A_FILE:
            self.warn(f"{place}: skipped a damaged part: {cause}")

    def report_other_damage(self) -> None:
        if (others := self.damaged_parts - _WARNINGS_A_FILE) > 0:
            self.warn(f"{self.name}: skipped more damaged parts: {others:,}")

    def _decompressed(self, stored: BufferedReader) -> Iterator[bytes]:
        if not self.compressed:
            yield from iter(partial(stored.read, _BLOCK_BYTES), b"")
            return
        try:
            yield from gunzipped(stored) if stored.peek(2).startswith(GZIP) else unzstd(stored)
        except ValueError as error:
            self.damaged(str(error))

    def _in_utf8(self, blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
        try:
            text = codecs.iterdecode(blocks, encoding, "surrogateescape")
            yield from codecs.iterencode(text, "utf-8", "surrogateescape")
        except UnicodeError:
            raise ValueError(f"{self.name}: not a text file") from None


def _with_start(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and all the blocks again."""
    start = b""
    while len(start) < _HEAD_BYTES and (block := next(blocks, b"")):
        start += block
    return start[:_HEAD_BYTES], chain([start], blocks)


def _decoded(blocks: Iterable[bytes]) -> Iterator[str]:
    characters = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    decoder = IncrementalNewlineDecoder(characters, translate=True)
    yield from map(decoder.decode, blocks)
    yield decoder.decode(b"", final=True)


@contextmanager
def open_trace_file(
    path: Path, named: bool = True, warn: Warn = warn_skipped
) -> Iterator[TraceFile]:
    with path.open("rb") as stored:
        file = TraceFile(str(path), stored, named, warn)
        yield file
        file.report_other_damage()


@contextmanager
def skipping_bad_file(path: Path, named: bool, warn: Warn = warn_skipped) -> Iterator[None]:
    """Turns what ends the reading of one file into a warning, unless the user named that file."""
    try:
        yield
    except FileNotFoundError:
        warn(f"{path}: skipped, as it was removed during reading")
    except (OSError, ValueError) as error:
        if named:
            raise
        warn(
            f"skipped {path}: {error.strerror}"
            if isinstance(error, OSError)
            else f"skipped {error}"
        )


def is_trace_name(name: str) -> bool:
    """Whether a file of this name is read when its folder is."""
    return _TRACE_NAME.fullmatch(name) is not None


def is_journal_name(name: str) -> bool:
    """Whether a Journal gave a file this name."""
    return _WRITER.match(name) is not None


def find_files(paths: Iterable[Path], shard: tuple[int, int]) -> dict[Path, bool]:
    """Each of the shard's files once, and whether it was named, rather than found in a folder.

    They are in order of name, which is the order in which a journal's writer made them.
    """
    found: dict[str, tuple[Path, bool]] = {}
    for path in paths:
        if path.is_dir():
            for file in _files_under(path):
                found.setdefault(os.path.realpath(file), (file, False))
        else:
            path.stat()  # a missing file is reported before any other is read
            found[os.path.realpath(path)] = (path, True)
    index, count = shard
    chosen = (item for item in found.values() if _writer_hash(item[0]) % count == index)
    return dict(sorted(chosen, key=lambda item: reading_order(item[0].name)))


def reading_order(name: str) -> tuple[str, int, str]:
    """By name, except that the rotated copies of a file come before it, the oldest first."""
    parts = _TRACE_NAME.fullmatch(name)
    if parts is None:
        return name, 1, ""
    if parts["age"] or parts["date"]:
        return parts["base"], -int(parts["age"] or 0), parts["date"] or ""
    return parts["base"], 1, ""


def _writer_hash(path: Path) -> int:
    """The same for all files that may hold parts of one run, in every process."""
    writer = _WRITER.match(path.name)
    return zlib.crc32(writer[0].encode()) if writer else 0


def _files_under(folder: Path) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        if error.filename == os.fspath(folder):
            raise error
        warn_skipped(f"skipped {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in names if is_trace_name(name)):
            # A pipe would block for ever. Unlike Path's methods, these functions never raise.
            if not os.path.isfile(path) and os.path.exists(path):  # noqa: PTH110, PTH113
                warn_skipped(f"skipped {path}: not a regular file")
            else:
                yield path
