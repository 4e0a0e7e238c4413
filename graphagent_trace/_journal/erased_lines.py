"""Which lines of each kind of file an erasure takes. A damaged line goes if it may be one."""

import re
from collections.abc import Iterable, Iterator
from typing import Protocol

import msgspec

from .erasure import Erasure
from .lines import JOURNAL_FORMAT, VERSION, OtherRecord, encode_line, header_of
from .received import trace_of_line, without_spans
from .scores import Score
from .values import number_given, numbers_needed

_RUN, _TRACE = (
    re.compile(rb'"%s":\s*("(?:[^"\\]++|\\.)*+")' % key) for key in (b"run", b"trace_id")
)


class ErasedLines(Protocol):
    def concerns(self, line: bytes) -> bool:
        """Quick, and true of at least one line in any file that must change."""

    def kept(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Raises ValueError for a version that is not known."""


class JournalLines:
    """The runs' own lines go, and so does each value that no other line needs."""

    def __init__(self, erasure: Erasure) -> None:
        self._names = set(map(encode_line, erasure.run_ids))

    def concerns(self, line: bytes) -> bool:
        return not self._names.isdisjoint(_RUN.findall(line))

    def kept(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        section: list[bytes] = []
        for line in lines:
            if _is_header(line):  # after which values are numbered afresh
                yield from _without_unused_values(section)
                section = []
            if not self._is_erased(line):
                section.append(line)
        yield from _without_unused_values(section)

    def _is_erased(self, line: bytes) -> bool:
        if line.endswith(b"\n") and not self.concerns(line):
            return False
        try:
            return encode_line(msgspec.json.decode(line, type=OtherRecord).run) in self._names
        except (ValueError, RecursionError):
            return True


def _is_header(line: bytes) -> bool:
    try:
        header = header_of(line) if JOURNAL_FORMAT.encode() in line else None
    except (ValueError, RecursionError):
        return True
    if header is not None and header.version > VERSION:
        raise ValueError(f"journal version {header.version} is unknown; upgrade graphagent")
    return header is not None


def _without_unused_values(section: list[bytes]) -> Iterator[bytes]:
    """From the end, since a value comes before all that refer to it."""
    kept, needed = [], set[int]()
    for line in reversed(section):
        if (number := number_given(line)) is None or number in needed:
            kept.append(line)
            needed |= numbers_needed(line)
    return reversed(kept)


class ScoreLines:
    def __init__(self, erasure: Erasure) -> None:
        self._erasure = erasure

    def concerns(self, line: bytes) -> bool:
        trace_id, run = (_text_found(key, line) for key in (_TRACE, _RUN))
        return bool(trace_id and self._erasure.takes(Score("", 0, 0, trace_id, "", None, run)))

    def kept(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        return (line for line in lines if line.rstrip().endswith(b"}") and not self.concerns(line))


def _text_found(key: re.Pattern[bytes], line: bytes) -> str | None:
    try:
        return msgspec.json.decode(found[1], type=str) if (found := key.search(line)) else None
    except ValueError:
        return None


class ReceivedLines:
    """A trace goes whole, unless ``spans`` says which of its spans do."""

    def __init__(self, erasure: Erasure, spans: dict[str, set[str]]) -> None:
        self._traces, self._spans = erasure.runs, spans

    def concerns(self, line: bytes) -> bool:
        return trace_of_line(line) in self._traces

    def kept(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        for line in lines:
            if (trace := trace_of_line(line)) in self._spans:
                yield without_spans(line, self._spans[trace])
            elif trace not in self._traces and line.endswith(b"\n"):
                yield line
